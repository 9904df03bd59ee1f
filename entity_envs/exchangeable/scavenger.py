"""Reach any food quickly, and touch no poison."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from entity_envs.exchangeable.plane import in_ring
from entity_envs.exchangeable.task import ARENA_RADIUS, MAX_OBJECTS, REACH, Outcome, Scene, Task, check_switch
from entity_envs.spec import checked_count, mask_key

_CLEARING = 0.3
"""Nothing starts this near to the agent."""
_FOOD_REWARD = 1.0
_POISON_REWARD = -1.0
_STEP_REWARD = -0.05


@dataclass(frozen=True, kw_only=True)
class Scavenger(Task):
    """The paper's scavenger task 1, or with `poison` task 2, which has one poison for each food."""

    foods: int = 5
    poison: bool = False
    max_steps: int = 50

    colours: ClassVar = {"poisons": "#c53030", "foods": "#2f855a", "own": "#2b6cb0"}

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_count("foods", self.foods, 1, MAX_OBJECTS)
        check_switch("poison", self.poison)
        checked_count("max_steps", self.max_steps, 1)

    @property
    def slots(self) -> dict[str, int]:
        return dict.fromkeys(("foods", "poisons") if self.poison else ("foods",), self.foods)

    def _populate(self, rng: np.random.Generator) -> Scene:
        scene = {}
        for name, count in self.slots.items():
            scene[name] = in_ring(rng, count, _CLEARING, ARENA_RADIUS)
            scene[mask_key(name)] = np.ones(count, bool)
        return scene

    def _play(self, scene: Scene) -> Outcome:
        touched = {name: abs(scene[name] - scene["agent"][:, None]).min(1) <= REACH for name in self.slots}
        fed, poisoned = touched["foods"], touched.get("poisons", False)
        rewards = np.where(fed, _FOOD_REWARD, np.where(poisoned, _POISON_REWARD, _STEP_REWARD))
        terminated = fed | poisoned
        return Outcome(rewards, terminated, (scene["steps"] >= self.max_steps) & ~terminated, won=fed)
