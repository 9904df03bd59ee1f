"""Permutation-invariant and equivariant policies for Stable-Baselines3."""

from policies.evaluation import evaluate
from policies.loading import load
from policies.networks.registry import make_network
from policies.sb3.actor_critic import EntityPolicy, MaskableEntityPolicy
from policies.sb3.dqn import MaskedDQN
from policies.sb3.extractor import EntityExtractor
from policies.team.maddpg import MADDPG
from policies.team.ppo import IPPO, MAPPO
from policies.team.q_learning import IQL, PAPER_SETTINGS, QMIX, QPLEX, VDN, SetQMIX

__all__ = [
    "IPPO",
    "IQL",
    "MADDPG",
    "MAPPO",
    "PAPER_SETTINGS",
    "QMIX",
    "QPLEX",
    "VDN",
    "EntityExtractor",
    "EntityPolicy",
    "MaskableEntityPolicy",
    "MaskedDQN",
    "SetQMIX",
    "evaluate",
    "load",
    "make_network",
]
