"""Every team learner that the package exports, and settings under which it updates within a few steps."""

import inspect

import pytest

import policies
from entity_envs import make_vec

_EXPORTED = [getattr(policies, name) for name in policies.__all__]
TEAM_LEARNERS = [each for each in _EXPORTED if hasattr(each, "learner_class")]
OFF_POLICY = [learner for learner in TEAM_LEARNERS if hasattr(learner, "save_replay_buffer")]
ON_POLICY = [learner for learner in TEAM_LEARNERS if learner not in OFF_POLICY]
every_learner = pytest.mark.parametrize("learner", TEAM_LEARNERS)

_ON_POLICY = {"n_steps": 10, "n_epochs": 1, "n_minibatches": 2}
_OFF_POLICY = {"buffer_size": 50, "batch_size": 4, "learning_starts": 4, "train_freq": 4}
_OFF_POLICY |= {"predictor_interval": 4, "predictor_epochs": 1}


def quick_model(learner, env, **changes):
    brief, known = _OFF_POLICY if learner in OFF_POLICY else _ON_POLICY, inspect.signature(learner).parameters
    settings = {name: value for name, value in brief.items() if name in known}
    return learner(policies.EntityPolicy, env, **{"seed": 0} | settings | changes)


def spread(n_agents=3, seed=None, **options):
    return make_vec("particles/simple_spread", 4, seed, {"N": n_agents, "max_cycles": 5, **options})


def first_rollout(model):
    """The steps that an on-policy model collects before its first update, which is left out."""
    model.learn(10**6, lambda *_: not model.learner.update_due())
    return model.learner.rollout
