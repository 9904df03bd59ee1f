"""The built-in names, known without loading torch, so that a mistyped one is refused at once."""

import sys

from entity_envs.errors import match_name
from entity_envs.registry import canonical_id, is_factory_id
from entity_marl.settings.code import listed
from entity_marl.settings.config import TrainConfig

LEARNERS = "ppo maskable-ppo a2c dqn ippo mappo iql vdn qmix set-qmix qplex pqn dcg casec cds maddpg"
NETWORKS = "auto hpn geo dpn deepset hpn-set gnn attention self-attention updet asn sorted mlp big"


def refuse_mistyped(config: TrainConfig) -> None:
    if "policies" in sys.modules:  # Networks may have been registered, and nothing is saved by asking early.
        return
    for env in filter(None, listed(config.env)):
        canonical_id(env)
    nets = [("network", part.strip(), NETWORKS) for part in config.net.split("+")]
    for kind, name, known in [("learner", config.algo, LEARNERS), *nets]:
        if not is_factory_id(name):
            match_name(kind, name, known.split())
