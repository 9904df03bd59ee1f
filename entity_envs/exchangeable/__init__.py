"""The one-agent tasks of Mern, Sadigh and Kochenderfer (arXiv 1905.02698). Every constant is our choice."""

from typing import Any

import gymnasium as gym

from entity_envs.errors import keywords_of, match_name, refuse_unknown
from entity_envs.exchangeable.convoy import Convoy
from entity_envs.exchangeable.env import TaskEnv
from entity_envs.exchangeable.scavenger import Scavenger
from entity_envs.exchangeable.simulator import TaskSimulator
from entity_envs.exchangeable.task import Task

VERSION = 1
_TASKS: dict[str, type[Task]] = {"scavenger": Scavenger, "convoy": Convoy}


def names() -> list[str]:
    return list(_TASKS)


def make(name: str, /, **options: Any) -> TaskEnv:
    """One world of a task."""
    return TaskEnv(_task(name, options))


def make_worlds(name: str, n_worlds: int, /, **options: Any) -> TaskSimulator:
    """Worlds of a task that step as arrays."""
    return TaskSimulator(_task(name, options), n_worlds)


def register_with_gymnasium() -> None:
    for name in _TASKS:
        gym.register(f"exchangeable/{name}-v{VERSION}", f"{__name__}:_GymnasiumEnv", kwargs={"task": name})


class _GymnasiumEnv(TaskEnv):
    """What `gymnasium.make` calls. It is a class because Gymnasium reads the render modes from it."""

    def __init__(self, task: str, **options: Any) -> None:
        super().__init__(_task(task, options))


def _task(name: str, options: dict[str, Any]) -> Task:
    name = match_name("exchangeable task", name, _TASKS)
    refuse_unknown(f"option of exchangeable/{name}", options, keywords_of(_TASKS[name]))
    return _TASKS[name](**options)
