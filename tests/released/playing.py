"""The worlds that the released models were trained on, and what a model does with a release's fixed observations."""

import numpy as np
import torch as th

from entity_envs import make_vec
from entity_envs.spaces import stack
from entity_marl import Run
from policies.networks.network import EntityNetwork
from tests.policies.skirmish import Skirmish

WORLDS = {
    "skirmish": (Skirmish, {}),
    "spread": ("particles/simple_spread", {"max_cycles": 5}),
    "spread-box": ("particles/simple_spread", {"max_cycles": 5, "continuous_actions": True}),
}


def worlds_of(name):
    env, options = WORLDS[name]
    return make_vec(env, 2, seed=0, env_kwargs=options)


def observations_of(release, worlds):
    """Four steps of two worlds."""
    with np.load(release / f"{worlds}.npz") as arrays:
        return [{key: array[step] for key, array in arrays.items()} for step in range(4)]


def behaviour_of(model, release, worlds):
    """The greedy actions, and the scores behind them: a briefly trained model may choose one action throughout."""
    steps, actions, memory = observations_of(release, worlds), [], None
    for obs in steps:
        chosen, memory = model.predict(obs, memory, deterministic=True)
        actions.append(chosen.tolist())
    policy = getattr(model, "policy", model)
    network = next(module for module in policy.modules() if isinstance(module, EntityNetwork))
    tensors = getattr(policy, "normalized", dict)({key: th.as_tensor(array) for key, array in stack(steps).items()})
    scores, _ = network(tensors) if network.spec.actions else network.features(tensors)
    return {"actions": actions, "scores": [float(f"{score:.6g}") for score in scores[-1].flatten().tolist()]}


def behaviour_of_run(path, release):
    return behaviour_of(Run(path).model(), release, "spread")


def assert_alike(behaviour, expected):
    for part in ("actions", "scores"):
        np.testing.assert_allclose(behaviour[part], expected[part], rtol=1e-3, atol=2e-6)
