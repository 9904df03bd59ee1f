"""SMAC and SMACv2 as a PettingZoo environment in entity form."""

from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.drawing import Marks, check_render_mode, draw_state
from entity_envs.errors import EntityError, unknown_name
from entity_envs.smac.actions import NO_OP
from entity_envs.smac.battles import Battles
from entity_envs.smac.observer import Observer
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.team_env import TeamEnv, TeamStep

_MARKS = [Marks("allies", 0.015, health="health"), Marks("enemies", 0.015, health="health")]
_BOUNDS = (-0.55, 0.55, -0.55, 0.55)


def from_smac(env: Any, *, render_mode: str | None = None, restore_rows: bool = False) -> "SmacEnv":
    """Put a SMAC or SMACv2 environment in entity form, as a PettingZoo `ParallelEnv`.

    :param env: SMAC's `StarCraft2Env` or SMACv2's `StarCraftCapabilityEnvWrapper`
    :param render_mode: "rgb_array" for a top-down picture of the state
    :param restore_rows: show the enemies in sight whose rows SMACv2 zeroes. This changes the benchmark.
    """
    if isinstance(env, type) or not hasattr(env, "get_obs_enemy_feats_size"):
        raise EntityError(
            f"from_smac takes a StarCraft2Env of SMAC or a StarCraftCapabilityEnvWrapper of SMACv2, not {env!r}."
        )
    check_render_mode(render_mode)
    return SmacEnv(Battles(env, restore_rows=restore_rows), render_mode)


class SmacEnv(TeamEnv):
    """Agent `ally_i` is the game's agent i. `game` is the `StarCraft2Env` underneath."""

    def __init__(self, battles: Battles, render_mode: str | None) -> None:
        self.game = battles.game
        self._battles = battles
        self._observer = observer = Observer(self.game)
        self._legal: np.ndarray | None = None
        super().__init__(
            [f"ally_{index}" for index in range(self.game.n_agents)],
            EntitySpace(observer.spec, discrete=True),
            spaces.Discrete(observer.spec.n_actions),
            None if self.game.obs_instead_of_state else EntitySpace(observer.state_spec),
            name=self.game.map_name,
            render_mode=render_mode,
        )

    def game_action(self, agent: str, action: Any) -> int:
        if agent not in self.possible_agents:
            raise unknown_name("agent", agent, self.possible_agents)
        index = self.possible_agents.index(agent)
        return int(self._observer.actions.to_game[index, self._in_range(agent, action)])

    def state(self) -> Arrays:
        if self.state_space is None:
            raise EntityError("There is no state with obs_instead_of_state=True: use the observations.")
        return self._units()

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        return draw_state(self._observer.state_spec, self._units(), _MARKS, _BOUNDS)

    def close(self) -> None:
        self.agents = []
        self._battles.close()

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Arrays, list[dict[str, Any]]]:
        self.agents = []
        self._battles.start(seed)
        return self._observe(), [{} for _ in self.possible_agents]

    def _step(self, actions: list[Any]) -> TeamStep:
        outcome = self._battles.step(self._game_actions(actions))
        rewards = np.full(len(actions), float(outcome.reward))
        infos = [dict(outcome.info) for _ in actions]
        return TeamStep(self._observe(), rewards, outcome.terminated, outcome.truncated, infos)

    def _observe(self) -> Arrays:
        obs = self._observer.observations(*self._battles.view)
        self._legal = obs["action_mask"].copy()
        return obs

    def _units(self) -> Arrays:
        if self._legal is None:
            raise EntityError("There is no state yet: call reset() first.")
        if not self.game.obs_instead_of_state:
            return self._observer.state(self.game.get_state())
        parts = self.game.get_state_dict()
        keys = [key for key in ("allies", "enemies", "last_action", "timestep") if key in parts]
        return self._observer.state(np.concatenate([np.ravel(parts[key]) for key in keys]))

    def _game_actions(self, actions: list[Any]) -> list[int]:
        assert self._legal is not None
        chosen = [
            NO_OP if action is None and not alive else self._in_range(agent, action)
            for agent, action, alive in zip(self.possible_agents, actions, self._alive, strict=True)
        ]
        agents = np.arange(len(chosen))
        legal = self._legal[agents, chosen]
        if not legal.all():
            index = int(legal.argmin())
            raise EntityError(
                f"{self.possible_agents[index]} can't take action {chosen[index]} "
                f"({self._observer.spec.action_names()[chosen[index]]}) now: "
                f"its action_mask allows {np.flatnonzero(self._legal[index]).tolist()}."
            )
        return self._observer.actions.to_game[agents, chosen].tolist()

    def _in_range(self, agent: str, action: Any) -> int:
        whole = isinstance(action, int | np.integer)
        if (whole and 0 <= action < self._observer.spec.n_actions) or (
            not whole and self.action_spaces[agent].contains(action)
        ):
            return int(action)
        raise EntityError(f"The action of {agent} must be in {self.action_spaces[agent]}, but is {action!r}.")
