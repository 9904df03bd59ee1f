"""One ordinary environment, seen as the arrays of a team."""

from collections.abc import Generator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

from entity_envs.embedding import Embedding, joined_roles
from entity_envs.errors import MAX_EPISODE_STEPS, EntityError
from entity_envs.layers import layer_with, layers, stated_limit
from entity_envs.lineup import sides_in
from entity_envs.results import checked_reward, copied_info
from entity_envs.spaces import Arrays, Choices, choices_of, spec_of, stack
from entity_envs.spec import ROLE_KEY
from entity_envs.team_env import TeamStep
from entity_envs.vector.opponents import Against
from entity_envs.vector.simulated import SimulatedEnv
from entity_envs.vector.worlds import Worlds, WorldsInfo
from entity_envs.wrappers.masks import MASK_NAMES, GameMasks, keep_one_legal
from entity_envs.wrappers.parallel import EntityParallelEnv
from entity_envs.wrappers.single import EntityEnv

_WRAP_LAST = (
    "Every agent keeps its slot until its world ends: a wrapper that removes agents goes under entity_envs.wrap."
)


class Team:
    """Some of a game's agents, numbered from 0. If they have several roles, its spaces hold those of all.

    :param spaces: the observation and action spaces of each agent in the game
    """

    def __init__(self, agents: Sequence[Any], spaces: Mapping[Any, Any], role_of: Mapping[Any, str]) -> None:
        self.agents, self._spaces = list(agents), spaces
        self._roles = [role_of.get(agent, "") for agent in agents]
        self._embeddings: dict[str, Embedding] = {}
        seen, actions = spaces[agents[0]]
        if len(by_role := dict(zip(self._roles, map(spaces.get, agents), strict=True))) > 1:
            seen, actions, self._embeddings = joined_roles(by_role)  # type: ignore[arg-type]
        if len(agents) < len(spaces):
            seen = seen.with_spec(replace(seen.spec, n_agents=len(agents)))
        self.info = WorldsInfo(self.agents, seen, actions, None, None)

    def observations(self, by_agent: Mapping[Any, Arrays]) -> Arrays:
        each = [by_agent[agent] for agent in self.agents]
        if self._embeddings:
            each = [self._embeddings[role].padded(own) for role, own in zip(self._roles, each, strict=True)]
        obs = stack(each)
        if self._embeddings:
            obs[ROLE_KEY][:, 0] = list(map(list(self._embeddings).index, self._roles))
        if len(self.agents) < len(self._spaces):
            obs["agent_id"][:, 0] = range(len(each))
        return obs

    def actions(self, actions: np.ndarray) -> dict[Any, Any]:
        by_agent = dict(zip(self.agents, np.array(actions), strict=True))  # A copy, since a wrapper may write into it.
        for agent, role in zip(self.agents, self._roles, strict=True) if self._embeddings else ():
            by_agent[agent] = self._embeddings[role].own_actions(np.asarray(by_agent[agent]), self._spaces[agent][1])
        return by_agent


class World:
    """A Gymnasium or PettingZoo environment in entity form, as arrays [agents, ...].

    :param teams: it shows the first of these, and the caller acts for all other agents (default: they are one team)
    :ivar wrapped: its layer that `wrap` made, if any. The masks of the wrappers above that join the observation's.
    :ivar others_obs: the other teams' observations
    :ivar others_actions: theirs for the next step
    """

    def __init__(self, env: Any, teams: Sequence[str] = ()) -> None:
        self.env: Any = env
        if not isinstance(env, gym.Env | ParallelEnv):
            raise EntityError(f"Expected a Gymnasium Env or a PettingZoo ParallelEnv, not {type(env).__name__}.")
        spec_of(env)
        above = list(takewhile(lambda layer: not isinstance(layer, EntityEnv | EntityParallelEnv), layers(env)))
        self.wrapped: Any = next(iter(list(layers(env))[len(above) :]), None)
        self._single = isinstance(env, gym.Env)
        self._spaces: dict[Any, Any] = (
            {"agent": (self.env.observation_space, self.env.action_space)}
            if self._single
            else {a: (self.env.observation_space(a), self.env.action_space(a)) for a in self.env.possible_agents}
        )
        _check_actions(*next(iter(self._spaces.values())))
        role_of = getattr(self.wrapped, "role_of", {})
        (name, agents), *others = sides_in(
            teams, list(self._spaces), getattr(self.wrapped, "teams", {}), role_of
        ).items()
        self._team = Team(agents, self._spaces, role_of)
        self._others = {name: Team(agents, self._spaces, role_of) for name, agents in others}
        if isinstance(self.wrapped, EntityParallelEnv):
            self.wrapped.take_side(agents if others else self.wrapped.possible_agents, name)
        self._with_state = layer_with(env, "state_space")
        declared = getattr(self.wrapped, "teams", {}), getattr(self.wrapped, "sides_alike", False)
        self.info = replace(
            self._team.info.as_team(name, *declared),
            state_space=getattr(self._with_state, "state_space", None),
            render_mode=getattr(layer_with(env, "render_mode"), "render_mode", None),
            endless_after=max(stated_limit(env) or 0, MAX_EPISODE_STEPS),
            others={name: team.info.as_team(name, *declared) for name, team in self._others.items()},
        )
        self._masks = {a: GameMasks(env, None if self._single else a, len(above)) for a in self._spaces if above}
        self.others_actions: Arrays = {}
        self._steps = 0

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Arrays:
        obs, infos = self.env.reset(seed=seed, options=options)
        self._steps = 0
        return self._observe(obs, {"agent": infos} if self._single else infos, final=False)

    def step(self, actions: np.ndarray) -> TeamStep:
        agents, chosen = self.info.agents, self._team.actions(actions)
        for name, team in self._others.items():
            chosen |= team.actions(self.others_actions[name])
        getattr(self.wrapped, "paid", set()).clear()
        obs, rewards, terminations, truncations, infos = self.env.step(chosen["agent"] if self._single else chosen)
        self._steps += 1
        paid = self._by_agent(rewards, "reward")
        rewards = np.array([checked_reward(paid[agent], agent, self._steps) for agent in agents])
        terminations, truncations = (
            self._by_agent(terminations, "termination"),
            self._by_agent(truncations, "truncation"),
        )
        done = {agent: bool(terminations[agent] or truncations[agent]) for agent in self._spaces}
        ended, terminated = all(done.values()), all(terminations[agent] for agent in self._spaces)
        infos = {"agent": infos} if self._single else infos
        obs = self._observe(obs, infos, final=ended)
        if not ended and (early := [a for i, a in enumerate(agents) if done[a] and obs["alive"][i, 0]]):
            raise EntityError(f"{early[0]} was ended at step {self._steps}, before its team. {_WRAP_LAST}")
        infos = [copied_info(infos.get(agent), agent) for agent in agents]
        return TeamStep(obs, rewards, terminated, ended and not terminated, infos)

    def paid(self) -> list[bool]:
        """Whom the game itself paid in the last step."""
        paid = getattr(self.wrapped, "paid", self._spaces)
        return [agent in paid or agent not in getattr(self.wrapped, "translators", ()) for agent in self.info.agents]

    def state(self) -> Arrays:
        state = self._with_state.state()
        return state if self._with_state is self.wrapped else deepcopy(state)  # Others may reuse their arrays.

    def _observe(self, observations: Any, infos: Mapping[Any, Any], *, final: bool) -> Arrays:
        by_agent = dict(self._by_agent(observations, "observation"))
        passed_on = self.wrapped.last_obs.get("action_mask") if isinstance(self.wrapped, EntityEnv) else None
        for agent, masks in self._masks.items():
            own, info = by_agent[agent], infos[agent] if isinstance(infos.get(agent), Mapping) else {}
            told = {name: info[name] for name in MASK_NAMES if name in info and info[name] is not passed_on}
            raw = None if self.wrapped else own  # An environment that builds its own arrays has its mask there.
            if own.get("alive", 1) and (flags := masks.read(raw, told, optional=final)) is not None:
                by_agent[agent] = own = {**own, "action_mask": own["action_mask"] * flags}
                keep_one_legal(own["action_mask"], self._spaces[agent][0].spec, masks.who, final=final)
        self.others_obs = {name: team.observations(by_agent) for name, team in self._others.items()}
        return self._team.observations(by_agent)

    def _by_agent(self, values: Any, kind: str) -> Mapping[Any, Any]:
        if self._single:
            return {"agent": values}
        if missing := [agent for agent in self._spaces if agent not in values]:
            raise EntityError(f"{missing[0]} got no {kind} at step {self._steps}. {_WRAP_LAST}")
        return values


def each_side(env: Any, teams: Sequence[str] | None = None) -> Generator[tuple[str, World], None, None]:
    """Each team's name and view of an environment, or of a batch's first world.

    :param teams: by default, the keys of its dict of specs
    """
    if teams is None:
        teams = list(dict.fromkeys(getattr(layer_with(env, "role_of"), "role_of", {}).values()))
        teams = teams if len(teams) > 1 else []
    for side in ([*teams[index:], *teams[:index]] for index in range(len(teams) or 1)):
        try:
            if isinstance(env, Worlds) and side:
                env.take_side(side)
            world = World(SimulatedEnv(Against(env), "batch")) if isinstance(env, Worlds) else World(env, side)
            yield "".join(side[:1]), world
        finally:  # The caller gets it back as it was.
            if side and hasattr(wrapped := layer_with(env, "take_side"), "take_side"):
                wrapped.take_side(getattr(wrapped, "possible_agents", ()))


def _check_actions(seen: Any, actions: gym.Space) -> None:
    masked, spec = "action_mask" in seen.spaces, seen.spec
    if (
        masked != isinstance(actions, Choices)
        or gym.spaces.flatdim(actions) != spec.n_actions
        or (masked and actions.shape != choices_of(spec).shape)
    ):
        raise EntityError(
            f"The action space {actions} doesn't fit the spec's {spec.n_actions} "
            f"{'discrete' if masked else 'continuous'} actions. "
            "A wrapper that changes the action space goes under entity_envs.wrap, not over it."
        )
