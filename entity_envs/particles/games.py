"""Covering landmarks, chasing prey and escaping predators: who is in them, what is seen, what is rewarded."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from entity_envs.mpe.prey import flee
from entity_envs.particles.bodies import Bodies
from entity_envs.particles.physics import proximity
from entity_envs.particles.sight import Pool
from entity_envs.spec import EntitySpec

_COVERED_WITHIN = 0.1
_CATCH_REWARD = 10.0
_FREE_WITHIN = 0.9
_MOST_FOR_STRAYING = 10.0


@dataclass(frozen=True)
class Game(ABC):
    """A game as one team plays it.

    :param bodies: by their group in the state, where the team is "agents".
        They are in the world's order: those that move, other solid ones, the rest.
    :param agent_name: what mpe2 calls a member of the team
    """

    spec: EntitySpec
    state_spec: EntitySpec
    bodies: dict[str, Bodies]
    pools: Sequence[Pool]
    agent_name: str
    terminate_on_success: bool

    @abstractmethod
    def score(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewards [worlds, agents], and whether the world's first team has succeeded [worlds]."""

    def scripted_moves(self, motion: np.ndarray) -> np.ndarray:
        """The moves of the bodies outside the team: [worlds, bodies that move]."""
        return np.empty((len(motion), 0), int)


@dataclass(frozen=True)
class Cover(Game):
    """An agent pays for each landmark's distance to its nearest agent, and for touching others.

    :param own_contact_cost: for each agent that it touches
    :param team_contact_cost: for each ordered pair of agents that touch
    """

    distance_cost: float
    own_contact_cost: float = 0.0
    team_contact_cost: float = 0.0

    def score(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        agents, landmarks = self.bodies["agents"], self.bodies["landmarks"]
        distances, _ = proximity(motion, landmarks.span, agents.span)
        contacts = proximity(motion, agents.span, agents.span, 2 * agents.radius)[1] - 1
        shared = (self.distance_cost * distances + self.team_contact_cost * contacts).sum(1, keepdims=True)
        return -shared - self.own_contact_cost * contacts, distances.max(1) < _COVERED_WITHIN


@dataclass(frozen=True)
class Chase(Game):
    """Every predator is paid for each predator and prey that touch.

    :param distance_cost: charged to all, for each predator's distance to its nearest prey
    """

    distance_cost: float = 0.0

    def score(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predators, prey = self.bodies["agents"], self.bodies["opponents"]
        _, catches = proximity(motion, prey.span, predators.span, predators.radius + prey.radius)
        shared = _CATCH_REWARD * catches.sum(1, keepdims=True)
        if self.distance_cost:
            distances, _ = proximity(motion, predators.span, prey.span)
            shared -= self.distance_cost * distances.sum(1, keepdims=True)
        return shared.repeat(predators.count, 1), catches.min(1) > 0

    def scripted_moves(self, motion: np.ndarray) -> np.ndarray:
        predators, prey, obstacles = (motion[:, bodies.span] for bodies in self.bodies.values())
        return flee(
            prey[..., :2],
            prey[..., 2:],
            predators[..., :2],
            predators[..., 2:],
            obstacles[..., :2],
            self.bodies["opponents"].half_width,
        )


@dataclass(frozen=True)
class Escape(Game):
    """A chase as the prey play it. Each pays for the predators that touch it, and for straying along either axis."""

    def score(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prey, predators = self.bodies["agents"], self.bodies["opponents"]
        _, catches = proximity(motion, prey.span, predators.span, predators.radius + prey.radius)
        far = np.abs(motion[:, prey.span, :2])
        inside = np.maximum(far - _FREE_WITHIN, 0) / (1 - _FREE_WITHIN)
        outside = np.exp(np.minimum(2 * (far - 1), np.log(_MOST_FOR_STRAYING)))
        return -_CATCH_REWARD * catches - np.where(far < 1, inside, outside).sum(2), catches.min(1) > 0
