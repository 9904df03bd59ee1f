"""IPPO and MAPPO."""

from policies.team.ppo.ppo import IPPO, MAPPO

__all__ = ["IPPO", "MAPPO"]
