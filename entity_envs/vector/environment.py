"""One Gymnasium or PettingZoo environment in entity form, stepped through all of its wrappers."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
from pettingzoo import ParallelEnv

from entity_envs.errors import EntityError
from entity_envs.foreign.mask_forms import MASK_NAMES
from entity_envs.layers import layer_with, layers
from entity_envs.lineup import Lineup
from entity_envs.results import checked_reward, copied_info
from entity_envs.spaces import Arrays, EntitySpace, Masked, resized_actions, spec_of, take
from entity_envs.wrappers.masks import GameMasks
from entity_envs.wrappers.parallel import EntityParallelEnv
from entity_envs.wrappers.single import EntityEnv
from entity_envs.wrappers.translator import keep_one_legal

_WRAP_LAST = (
    "Every agent keeps its slot until its world ends: a wrapper that removes agents goes under entity_envs.wrap."
)


class Environment:
    """Its lists have an entry for each agent. A Gymnasium environment has one, called "agent".

    :ivar wrapped: its layer that `wrap` made, if any
    :ivar is_bare: whether that is the outermost layer, so that what it gives is checked and copied already
    :ivar spaces: each agent's observation and action spaces
    :ivar obs: the present observations. The masks of the wrappers above `wrapped` have joined theirs.
    :ivar rewards: of the last step, as are `paid`, `waiting`, `cut_short`, `ended` and `infos`
    """

    spaces: list[tuple[Any, Any]]

    def __init__(self, env: Any) -> None:
        _check_kind(env)
        self.env = env
        self.wrapped: Any = None
        depth = 0
        for layer in layers(env):
            if isinstance(layer, EntityEnv | EntityParallelEnv):
                self.wrapped = layer
                break
            depth += 1
        self.is_bare = depth == 0

        self._single = isinstance(env, gym.Env)
        if self._single:
            self.agents = ["agent"]
            self.spaces = [(self.env.observation_space, self.env.action_space)]
        else:
            self.agents = list(self.env.possible_agents)
            self.spaces = [(self.env.observation_space(agent), self.env.action_space(agent)) for agent in self.agents]
        _check_actions(*self.spaces[0])
        self._masks = [GameMasks(env, None if self._single else agent, depth) for agent in self.agents if depth]
        self._with_state = layer_with(env, "state_space")
        self._has_teams = isinstance(self.wrapped, EntityParallelEnv)
        self._steps = 0

    def split(self, lineup: Mapping[str, Sequence[int]]) -> dict[str, EntitySpace | None]:
        """Take note of each team's members, and give the space of its state."""
        if self._has_teams:
            names = self.wrapped.possible_agents
            by_name: Lineup = {team: [names[index] for index in members] for team, members in lineup.items()}
            self.wrapped.split(by_name)
        state_spaces = {}
        for team in lineup:
            if self._has_teams:
                self.wrapped.show_state_of(team)
            state_spaces[team] = getattr(self._with_state, "state_space", None)
        return state_spaces

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        obs, infos = self.env.reset(seed=seed, options=options)
        self._steps = 0
        self._observe(obs, self._infos_by_agent(infos), final=False)

    def step(self, actions: Sequence[Any]) -> None:
        if self._has_teams:
            self.wrapped.paid.clear()
        sent = actions[0] if self._single else dict(zip(self.agents, actions, strict=True))
        obs, rewards, terminations, truncations, infos = self.env.step(sent)
        self._steps += 1

        rewards = self._listed(rewards, "reward")
        self.rewards = [checked_reward(rewards[index], agent, self._steps) for index, agent in enumerate(self.agents)]
        self.paid = [not self._has_teams or agent in self.wrapped.paid for agent in self.agents]
        self.waiting = [self._has_teams and agent in self.wrapped.waiting for agent in self.agents]
        terminations = self._listed(terminations, "termination")
        truncations = self._listed(truncations, "truncation")
        done = [bool(each or truncations[index]) for index, each in enumerate(terminations)]
        self.ended = all(done)
        self.cut_short = [not each for each in terminations]

        self.infos = self._infos_by_agent(infos)
        self._observe(obs, self.infos, final=self.ended)
        if not self.is_bare:
            self.infos = [copied_info(info, agent) for info, agent in zip(self.infos, self.agents, strict=True)]
        if any(done) and not self.ended:
            for agent, own, is_done in zip(self.agents, self.obs, done, strict=True):
                if is_done and own["alive"][0]:
                    raise EntityError(f"{agent} was ended at step {self._steps}, before its team. {_WRAP_LAST}")

    def state(self, team: str) -> Arrays:
        if self._has_teams:
            self.wrapped.show_state_of(team)
        state = self._with_state.state()
        return state if self._with_state is self.wrapped else deepcopy(state)  # Others may reuse their arrays.

    def _observe(self, observations: Any, infos: list[Any], *, final: bool) -> None:
        self.obs = self._listed(observations, "observation")
        passed_on = self.wrapped.last_obs.get("action_mask") if self._masks and self._single and self.wrapped else None
        for index, masks in enumerate(self._masks):
            own = self.obs[index]
            if not own.get("alive", 1):
                continue
            info = infos[index] if isinstance(infos[index], Mapping) else {}
            told = {name: info[name] for name in MASK_NAMES if name in info and info[name] is not passed_on}
            raw = None if self.wrapped else own  # An environment that builds its own arrays has its mask there.
            flags = masks.read(raw, told, optional=final)
            if flags is not None:
                self.obs[index] = {**own, "action_mask": own["action_mask"] * flags}
                agent = None if self._single else self.agents[index]
                as_batch = take({"action_mask": self.obs[index]["action_mask"]}, (None, None))
                keep_one_legal(self.spaces[index][0].spec, as_batch, [agent], final)

    def _infos_by_agent(self, infos: Any) -> list[Any]:
        return [infos] if self._single else [infos.get(agent) for agent in self.agents]

    def _listed(self, values: Any, kind: str) -> list[Any]:
        if self._single:
            return [values]
        for agent in self.agents:
            if agent not in values:
                raise EntityError(f"{agent} got no {kind} at step {self._steps}. {_WRAP_LAST}")
        return [values[agent] for agent in self.agents]


def _check_kind(env: Any) -> None:
    if not isinstance(env, gym.Env | ParallelEnv):
        raise EntityError(f"Expected a Gymnasium Env or a PettingZoo ParallelEnv, not {type(env).__name__}.")
    spec_of(env)


def _check_actions(space: Any, actions: gym.Space) -> None:
    masked = "action_mask" in space.spaces
    spec = space.spec
    if (
        masked != isinstance(actions, Masked)
        or gym.spaces.flatdim(actions) != spec.n_actions
        or (masked and actions.shape != resized_actions(actions, spec).shape)
    ):
        raise EntityError(
            f"The action space {actions} doesn't fit the spec's {spec.n_actions} "
            f"{'discrete' if masked else 'continuous'} actions. "
            "A wrapper that changes the action space goes under entity_envs.wrap, not over it."
        )
