"""The worlds that the released models were trained on, and what a model does with a release's fixed observations."""

import numpy as np
import torch as th

from entity_envs import make_vec
from entity_marl import Run
from policies.networks.network import EntityNetwork
from tests.policies.skirmish import Skirmish

_SPREAD = {"env": "particles/simple_spread", "env_kwargs": {"max_cycles": 5}}
_TAG = {"env": "particles/simple_tag", "env_kwargs": {"max_cycles": 5}}
WORLDS = {
    "skirmish": {"env": Skirmish},
    "spread": _SPREAD,
    "spread-box": _SPREAD | {"env_kwargs": {"max_cycles": 5, "continuous_actions": True}},
    "spread-sizes": _SPREAD | {"env_kwargs": [{"max_cycles": 5, "N": 2}, {"max_cycles": 5, "N": 3}]},
    "spread-history": _SPREAD | {"frames": 2, "last_action": True},
    "roles": {"env": "mpe/simple_speaker_listener", "env_kwargs": {"max_cycles": 5}, "roles": ["speaker", "listener"]},
    "predators": _TAG | {"teams": ["predators", "prey"]},
    "prey": _TAG | {"teams": ["prey", "predators"]},
    "duel": {"env": "tests.released.duel:make", "teams": ["red", "blue"]},
}


def worlds_of(name):
    return make_vec(n_worlds=2, seed=0, **WORLDS[name])


def observations_of(release, worlds):
    """Four steps of two worlds."""
    with np.load(release / f"{worlds}.npz") as arrays:
        return [{key: array[step] for key, array in arrays.items()} for step in range(4)]


def behaviour_of(model, release, worlds, normalize=dict):
    """The greedy actions, and the scores behind them: a briefly trained model may choose one action throughout."""
    steps, actions, memory = list(map(normalize, observations_of(release, worlds))), [], None
    for obs in steps:
        chosen, memory = model.predict(obs, memory, deterministic=True)
        actions.append(chosen.tolist())
    policy = getattr(model, "policy", model)
    network = next(module for module in policy.modules() if isinstance(module, EntityNetwork))
    read = [policy.obs_to_tensor(obs)[0] for obs in steps]
    tensors = getattr(policy, "normalized", dict)({key: th.stack([obs[key] for obs in read]) for key in read[0]})
    scores, _ = network(tensors) if network.spec.actions else network.features(tensors)
    return {"actions": actions, "scores": [float(f"{score:.6g}") for score in scores[-1].flatten().tolist()]}


def behaviour_of_run(path, release, worlds="spread"):
    team = WORLDS[worlds].get("teams", [None])[0]
    env = WORLDS[worlds]["env"] if worlds == "duel" else None  # A factory must be named again.
    return behaviour_of(Run(path, env=env, team=team).model(), release, worlds)


def assert_alike(behaviour, expected):
    for part in ("actions", "scores"):
        np.testing.assert_allclose(behaviour[part], expected[part], rtol=1e-3, atol=2e-6)
