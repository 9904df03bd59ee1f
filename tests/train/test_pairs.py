"""Every learner with every network that `entity-marl list` offers it."""

from contextlib import closing
from copy import deepcopy

import pytest
import torch as th

from entity_marl.models import make_envs, make_model
from entity_marl.settings.algorithms import ALGORITHMS
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import resolve
from policies.networks.registry import NETWORKS

SKIRMISH = "tests.policies.skirmish:Skirmish"
BRIEF = {
    **{"n_steps": 6, "chunk_length": 3, "n_epochs": 1, "n_minibatches": 2, "batch_size": 4, "learning_starts": 4},
    **{"buffer_size": 100, "steps_per_episode": 5, "train_freq": 2, "predictor_interval": 2, "predictor_epochs": 1},
}
PAIRS = [
    pytest.param(algo, net, recurrent, id=f"{algo}-{net}-{'recurrent' if recurrent else 'feed-forward'}")
    for algo, algorithm in ALGORITHMS.items()
    for net, network in NETWORKS.items()
    for recurrent in {False, algorithm.recurrent}
    if network.supports(recurrent)
]


def parts_of(policy):
    """The weights of each input layer, backbone, head, mixer and predictor that learns."""
    parts = {}
    for name, weight in policy.named_parameters():
        if "_target." not in name:
            path = [step for step in name.split(".") if step not in ("network", "shared")]
            parts.setdefault(".".join(path[: 3 if "heads" in path else 2]), []).append(weight.detach().flatten())
    return {name: th.cat(weights) for name, weights in parts.items()}


@pytest.mark.parametrize(("algo", "net", "recurrent"), PAIRS)
@pytest.mark.sampled(11)
def test_a_few_updates_change_every_part(algo, net, recurrent):
    brief = {name: value for name, value in BRIEF.items() if name in ALGORITHMS[algo].settings()}
    if algo == "dqn":
        del brief["n_steps"]  # There it means n-step returns.
    net_arg = {"recurrent": recurrent, "hidden_size": 16}
    config = resolve(TrainConfig(SKIRMISH, algo, net, worlds=2, algo_arg=brief, net_arg=net_arg, device="cpu"))
    with closing(make_envs(config)) as envs:
        model = make_model(config, envs)
        before = deepcopy(parts_of(model.policy))
        after = parts_of(model.learn(24 * envs.n_agents).policy)
    assert len(before) >= 5
    assert [name for name in before if th.equal(before[name], after[name])] == []
    assert all(weights.isfinite().all() for weights in after.values())
