"""One world as one team sees it, for tools that play a game a step at a time."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from entity_envs.layers import layer_with, layers
from entity_envs.spaces import Arrays, take
from entity_envs.team_env import TeamStep
from entity_envs.vector.games import GameWorlds
from entity_envs.vector.opponents import Against
from entity_envs.vector.simulated import SimulatedEnv
from entity_envs.vector.worlds import Worlds
from entity_envs.vector.wrapped import WrappedWorlds
from entity_envs.wrappers.parallel import EntityParallelEnv


class World:
    """A Gymnasium or PettingZoo environment in entity form, as arrays [agents, ...]. It doesn't restart by itself.

    :param teams: it shows the first of these, and the caller acts for all other agents (default: they are one team)
    :ivar wrapped: its layer that `wrap` made, if any
    :ivar others_obs: the other teams' observations
    :ivar others_actions: theirs for the next step
    """

    def __init__(self, env: Any, teams: Sequence[str] = ()) -> None:
        self._worlds = WrappedWorlds([env], teams)
        self.env = env
        self.info = self._worlds.info
        self.wrapped = self._worlds.envs[0].wrapped
        self.others_obs: dict[str, Arrays] = {}
        self.others_actions: Arrays = {}

    def reset(self, seed: int | None = None) -> Arrays:
        return self._own(self._worlds.reset_teams([seed], [None]))

    def step(self, actions: np.ndarray) -> TeamStep:
        steps = self._worlds.advance(take({self.info.team: actions, **self.others_actions}, None))
        obs = self._own({team: step.obs for team, step in steps.items()})
        step = steps[self.info.team]
        return TeamStep(obs, step.rewards[0], bool(step.terminated[0]), bool(step.truncated[0]), step.infos.get(0, []))

    def state(self) -> Arrays:
        return take(self._worlds.state(), 0)

    def _own(self, by_team: dict[str, Arrays]) -> Arrays:
        self.others_obs = {team: take(obs, 0) for team, obs in by_team.items()}
        return self.others_obs.pop(self.info.team)


def each_side(env: Any, teams: Sequence[str] | None = None) -> Generator[tuple[str, World], None, None]:
    """Each team's name and view of an environment, or of a batch's first world.

    :param teams: by default, the keys of its dict of specs
    """
    if teams is None:
        role_of = getattr(layer_with(env, "role_of"), "role_of", {})
        teams = list(dict.fromkeys(role_of.values()))
        if len(teams) == 1:
            teams = []
    if not teams:
        yield "", _world_of(env, ())
        return
    try:
        for index, team in enumerate(teams):
            yield team, _world_of(env, [*teams[index:], *teams[:index]])
    finally:  # The caller gets it back as it was.
        if isinstance(env, GameWorlds):
            env.take_side(())
        for layer in layers(env):
            if isinstance(layer, EntityParallelEnv):
                layer.split({"": layer.possible_agents})


def _world_of(env: Any, teams: Sequence[str]) -> World:
    if not isinstance(env, Worlds):
        return World(env, teams)
    if teams:
        env.take_side(teams)
    return World(SimulatedEnv(Against(env), "batch"))
