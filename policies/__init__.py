"""Permutation-invariant and equivariant policies for Stable-Baselines3."""

from policies.evaluation import evaluate
from policies.export import export_onnx
from policies.loading import load
from policies.networks.registry import make_network, register_network
from policies.sb3.actor_critic import EntityPolicy, MaskableEntityPolicy
from policies.sb3.dqn import MaskedDQN
from policies.sb3.extractor import EntityExtractor
from policies.team.casec import CASEC
from policies.team.cds import CDS
from policies.team.dcg import DCG
from policies.team.maddpg import MADDPG
from policies.team.ppo import IPPO, MAPPO
from policies.team.q_learning import IQL, PAPER_SETTINGS, QMIX, QPLEX, VDN, SetQMIX

__all__ = [
    "CASEC",
    "CDS",
    "DCG",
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
    "export_onnx",
    "load",
    "make_network",
    "register_network",
]
