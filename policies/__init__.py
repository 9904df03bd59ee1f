"""Permutation-invariant and equivariant policies for Stable-Baselines3."""

from policies.compiling import compile_acting
from policies.evaluation import evaluate
from policies.export import export_onnx
from policies.imitation.logs import write_episodes
from policies.inspection import attention
from policies.loading import load
from policies.networks.registry import make_network, register_network
from policies.player import Player
from policies.sb3.actor_critic import EntityPolicy, MaskableEntityPolicy
from policies.sb3.dqn import MaskedDQN
from policies.sb3.extractor import EntityExtractor
from policies.team.cds import CDS
from policies.team.common.algorithm import TeamAlgorithm
from policies.team.common.learner import Learner
from policies.team.common.settings import Settings
from policies.team.dcg import CASEC, DCG
from policies.team.maddpg import MADDPG
from policies.team.ppo import IPPO, MAPPO
from policies.team.q_learning import IQL, PAPER_SETTINGS, QMIX, QPLEX, VDN, SetQMIX
from policies.team.q_learning.pqn import PQN

__all__ = [
    "CASEC",
    "CDS",
    "DCG",
    "IPPO",
    "IQL",
    "MADDPG",
    "MAPPO",
    "PAPER_SETTINGS",
    "PQN",
    "QMIX",
    "QPLEX",
    "VDN",
    "EntityExtractor",
    "EntityPolicy",
    "Learner",
    "MaskableEntityPolicy",
    "MaskedDQN",
    "Player",
    "SetQMIX",
    "Settings",
    "TeamAlgorithm",
    "attention",
    "compile_acting",
    "evaluate",
    "export_onnx",
    "load",
    "make_network",
    "register_network",
    "write_episodes",
]
