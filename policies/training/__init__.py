"""The one loop of training, and how each kind of model takes part in it."""

from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from policies.training.stock import OffPolicyTrainee, OnPolicyTrainee
from policies.training.team import TeamTrainee
from policies.training.trainer import Trainee, Trainer

__all__ = ["Trainee", "Trainer", "has_its_own_loop", "trainee_of"]


def trainee_of(model: Any) -> Trainee:
    if isinstance(model, OnPolicyAlgorithm):
        return OnPolicyTrainee(model)
    if isinstance(model, OffPolicyAlgorithm):
        return OffPolicyTrainee(model)
    return TeamTrainee(model)


def has_its_own_loop(model: Any) -> bool:
    """Whether its `learn` does more than run a `Trainer`, as those of SB3's learners and of a user's subclass may."""
    return not type(model).learn.__module__.startswith("policies.")
