"""Permutation-invariant and equivariant policies for Stable-Baselines3."""

from policies.evaluation import evaluate
from policies.loading import load
from policies.networks.registry import make_network
from policies.sb3.actor_critic import EntityPolicy, MaskableEntityPolicy
from policies.sb3.dqn import MaskedDQN
from policies.sb3.extractor import EntityExtractor

__all__ = [
    "EntityExtractor",
    "EntityPolicy",
    "MaskableEntityPolicy",
    "MaskedDQN",
    "evaluate",
    "load",
    "make_network",
]
