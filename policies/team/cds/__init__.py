"""QMIX with a reward for diversity."""

from policies.team.cds.cds import CDS, CDSPolicy

__all__ = ["CDS", "CDSPolicy"]
