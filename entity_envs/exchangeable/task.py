"""What the tasks share: one agent that moves in a round arena among sets of points."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from entity_envs.drawing import Marks, check_render_mode, draw_state
from entity_envs.errors import EntityError
from entity_envs.exchangeable.plane import COMPASS, MOVES, capped, to_pairs, to_points
from entity_envs.geometry import Geometry, Point
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import EntitySpec, Group, Invariant, mask_key
from entity_envs.vector.worlds import WorldsInfo

ARENA_RADIUS = 1.0
SPEED = 0.05
REACH = 0.1
"""The agent touches whatever is within this distance."""
MAX_OBJECTS = 1000
"""Of one kind."""

Scene = Arrays
"""All there is to some worlds: `agent` and `steps` [worlds], and each group's points and mask [worlds, slots]."""


class Outcome(NamedTuple):
    """Of one step, each [worlds]. `won` counts only where the episode ends."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    won: np.ndarray


def check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise EntityError(f"{name} must be True or False, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """Options and rules. It holds no world, so one world and a batch run the same code."""

    continuous_actions: bool = True
    render_mode: str | None = None

    colours: ClassVar[dict[str, str]]
    fixed: ClassVar[Sequence[Point]] = ()
    """The directions that the rules single out."""

    def __post_init__(self) -> None:
        check_switch("continuous_actions", self.continuous_actions)
        check_render_mode(self.render_mode)

    @property
    @abstractmethod
    def slots(self) -> dict[str, int]:
        """The size of each group."""

    @abstractmethod
    def _populate(self, rng: np.random.Generator) -> Scene:
        """One world's groups. All of an episode's chance is drawn here, so actions can't change later episodes."""

    @abstractmethod
    def _play(self, scene: Scene) -> Outcome:
        """The rest of a step, once the agent has moved."""

    def describe(self) -> WorldsInfo:
        """New spaces for the task."""
        action_space: spaces.Space
        if self.continuous_actions:
            action_space, actions = spaces.Box(-1, 1, (2,)), Invariant("velocity", 2, ("x", "y"))
            directions = np.eye(2)
        else:
            action_space, actions = spaces.Discrete(len(MOVES)), Invariant("move", len(MOVES), ("stay", *COMPASS))
            directions = to_pairs(MOVES).round(7)
        geometry = Geometry(
            ("dx", "dy"), [], {actions.name: directions.tolist()}, ("x", "y"), fixed=self.fixed, mirror=True
        )
        observation_space = EntitySpace(self._spec(geometry, actions), discrete=not self.continuous_actions)
        state_space = EntitySpace(self._state_spec())
        return WorldsInfo(["agent"], observation_space, action_space, state_space, self.render_mode)

    def start(self, rng: np.random.Generator) -> Scene:
        """A new episode of one world, without the axis of worlds."""
        return {"agent": np.array(0j), "steps": np.array(0), **self._populate(rng)}

    def step(self, scene: Scene, actions: np.ndarray) -> Outcome:
        """Change `scene` in place. Actions are [worlds, 2], or [worlds] if discrete."""
        scene["agent"] = capped(scene["agent"] + SPEED * self._velocities(actions), ARENA_RADIUS)
        scene["steps"] += 1
        return self._play(scene)

    def observe(self, scene: Scene) -> Arrays:
        """Observations [worlds, ...]."""
        obs = self._rows(scene, origin=scene["agent"][:, None])
        if not self.continuous_actions:
            obs["action_mask"] = np.ones((len(scene["agent"]), len(MOVES)), np.int8)
        return obs

    def state(self, scene: Scene) -> Arrays:
        """States [worlds, ...]."""
        return self._rows(scene, origin=0)

    def draw(self, state: Arrays) -> np.ndarray:
        """A picture of one world's state. Discs meet when the agent touches something."""
        marks = [Marks(key, REACH / 2, colour=colour) for key, colour in self.colours.items() if key in state]
        edge = ARENA_RADIUS + REACH
        return draw_state(self._state_spec(), state, marks, (-edge, edge, -edge, edge))

    def _spec(self, geometry: Geometry, *actions: Invariant) -> EntitySpec:
        groups = {name: Group(count, geometry.offset or geometry.position) for name, count in self.slots.items()}
        return EntitySpec(geometry.position, groups, actions, geometry=geometry)

    def _state_spec(self) -> EntitySpec:
        return self._spec(Geometry(position=("x", "y"), fixed=self.fixed, mirror=True))

    def _rows(self, scene: Scene, origin: np.ndarray | float) -> Arrays:
        rows = {"own": to_pairs(scene["agent"])}
        for name in self.slots:
            present = scene[mask_key(name)]
            rows[name] = to_pairs(np.where(present, scene[name] - origin, 0))
            rows[mask_key(name)] = present.astype(np.int8)
        return rows

    def _velocities(self, actions: np.ndarray) -> np.ndarray:
        shape = (2,) if self.continuous_actions else ()
        if actions.shape[1:] != shape or actions.dtype.kind not in "iuf":
            self._refuse(actions[0])
        legal = np.isfinite(actions).all(1) if self.continuous_actions else np.isin(actions, range(len(MOVES)))
        if not legal.all():
            self._refuse(actions[legal.argmin()])
        return capped(to_points(actions), 1) if self.continuous_actions else MOVES[actions.astype(np.intp)]

    def _refuse(self, action: np.ndarray) -> None:
        wanted = "two finite numbers" if self.continuous_actions else f"a whole number from 0 to {len(MOVES) - 1}"
        raise EntityError(f"An action must be {wanted}, not {action}.")
