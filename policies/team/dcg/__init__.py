"""Q-learning on a coordination graph."""

from policies.team.dcg.casec import CASEC
from policies.team.dcg.dcg import DCG, DCGPolicy

__all__ = ["CASEC", "DCG", "DCGPolicy"]
