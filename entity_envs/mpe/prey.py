"""The rule by which simple_tag's prey flees."""

from typing import Any

import numpy as np

from entity_envs.mpe.actions import DIRECTIONS

_COAST = 0.3
"""A body is taken to travel on by this many seconds of its velocity."""
_REACH = 0.12
"""How far a move is taken to carry the prey from where it would coast to."""
_SOFTENING = 0.05
_EDGE = 0.8
_EDGE_COST = 200.0
_OBSTACLE_CLEARANCE = 0.3
_OBSTACLE_COST = 20.0


def flee(
    position: np.ndarray,
    velocity: np.ndarray,
    predator_position: np.ndarray,
    predator_velocity: np.ndarray,
    obstacle_position: np.ndarray,
    half_width: float = 1.0,
) -> np.ndarray:
    """Each prey's discrete move: the one that leads furthest from predators, obstacles and the edge.

    :param position, velocity: [..., prey, 2]
    :param predator_position, predator_velocity: [..., predators, 2]
    :param obstacle_position: [..., obstacles, 2]
    :param half_width: of the square arena
    :return: [..., prey]; 0 none, 1 left, 2 right, 3 down, 4 up
    """
    spots = (position + _COAST * velocity)[..., None, :] + _REACH * DIRECTIONS
    to_predators = _distances(spots, predator_position + _COAST * predator_velocity)
    into_obstacles = np.maximum(_OBSTACLE_CLEARANCE - _distances(spots, obstacle_position), 0)
    past_edge = np.maximum(np.abs(spots) - _EDGE * half_width, 0)
    cost = (
        (1 / (to_predators + _SOFTENING)).sum(-1)
        + _OBSTACLE_COST * into_obstacles.sum(-1)
        + _EDGE_COST * np.square(past_edge).sum(-1)
    )
    return cost.argmin(-1)


def flee_in_game(env: Any, agent: str, observation: Any) -> Any:
    """`flee` for one prey of an mpe2 game. It reads the world, so partial observation doesn't blind it."""
    world = env.world
    prey = world.agents[env.possible_agents.index(agent)].state
    predators = [body.state for body in world.agents if body.adversary]
    (move,) = flee(
        prey.p_pos[None],
        prey.p_vel[None],
        np.array([predator.p_pos for predator in predators]),
        np.array([predator.p_vel for predator in predators]),
        np.reshape([obstacle.state.p_pos for obstacle in world.landmarks], (-1, 2)),
    )
    return np.eye(len(DIRECTIONS), dtype=np.float32)[move] if env.continuous_actions else move


def _distances(spots: np.ndarray, bodies: np.ndarray) -> np.ndarray:
    """[..., prey, moves, 2] and [..., bodies, 2] -> [..., prey, moves, bodies]"""
    return np.linalg.norm(spots[..., None, :] - bodies[..., None, None, :, :], axis=-1)
