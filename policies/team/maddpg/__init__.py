"""An actor that climbs a joint critic."""

from policies.team.maddpg.maddpg import MADDPG
from policies.team.maddpg.policy import MADDPGPolicy

__all__ = ["MADDPG", "MADDPGPolicy"]
