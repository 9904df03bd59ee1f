"""A PettingZoo parallel environment in entity form."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from entity_envs.errors import EntityError, no_state
from entity_envs.lineup import Lineup, entry_for, key_for
from entity_envs.results import WIN_KEYS, checked_reward, copied_info, verdicts
from entity_envs.spaces import Arrays, allow_one
from entity_envs.spec import EntitySpec
from entity_envs.team_env import TeamEnv, TeamStep
from entity_envs.wrappers.masks import MASK_NAMES, GameMasks
from entity_envs.wrappers.roster import Roster, refuse_unless_by_agent
from entity_envs.wrappers.teams import OneTeam
from entity_envs.wrappers.translator import StateReader, ToAction, ToEntities, Translator


class EntityParallelEnv(TeamEnv):
    """What `wrap` makes of a PettingZoo environment. Agents may die, or join late, in the game inside.

    :ivar teams: the agents of each team that was named
    :ivar role_of: each agent's key in the dict of specs, if there was one
    :ivar paid: the agents that the game has paid, since whoever reads this last cleared it
    """

    def __init__(
        self,
        env: ParallelEnv,
        spec: EntitySpec | Mapping[Any, EntitySpec],
        to_entities: ToEntities | Mapping[Any, ToEntities],
        to_action: ToAction | Mapping[Any, ToAction] | None = None,
        read_state: StateReader | Mapping[Any, StateReader] | None = None,
        teams: Lineup | None = None,
        sides_alike: bool = False,
    ) -> None:
        self.sides_alike = sides_alike
        self._game = env.env if isinstance(env, OneTeam) else env
        self.roster, self.teams = Roster(self._game), teams or {}
        agents = list(env.possible_agents)
        self.role_of = {
            a: str(key_for(a, spec, "spec", self._game.possible_agents, self.teams))
            for a in agents
            if isinstance(spec, Mapping)
        }
        self.translators = {
            agent: Translator(
                GameMasks(self._game, agent),
                replace(self._for_agent(agent, spec, "spec"), n_agents=len(agents)),
                self._for_agent(agent, to_entities, "to_entities"),
                self._for_agent(agent, to_action, "to_action"),
            )
            for agent in agents
        }
        first_of_role: dict[str | None, Any] = {}
        for agent, translator in self.translators.items():
            first = first_of_role.setdefault(self.role_of.get(agent), agent)
            if translator.action_space != self.translators[first].action_space:
                raise EntityError(
                    f"{agent} has actions {translator.action_space}, "
                    f"but {first} has {self.translators[first].action_space}. Give spec as a dict by team or role, "
                    "or name the team that learns with team=, and a policy for the rest with others=."
                )
        first = self.translators[agents[0]]
        render_mode = getattr(env, "render_mode", None)
        super().__init__(
            agents, first.observation_space, first.action_space, None, name=type(env).__name__, render_mode=render_mode
        )
        for agent in self.role_of:
            self.observation_spaces[agent] = self.translators[agent].observation_space
            self.action_spaces[agent] = deepcopy(self.translators[agent].action_space)
        self.metadata = {**self.metadata, **getattr(env, "metadata", {})}
        self.env = env
        self.paid: set[Any] = set()
        self._state_readers = read_state
        self._verdicts: dict[Any, dict[str, Any]] = {}
        self.take_side(agents)

    def take_side(self, team: Sequence[Any], name: str = "") -> None:
        """From now on the state, the kind of ending and the rewards of those out of play are this team's."""
        self._team = list(team)
        self._read_state = self._for_agent(team[0], self._state_readers, "state_spec")
        self.state_space = space = self._read_state and self._read_state.space
        if space and len(team) < len(self.possible_agents) and not isinstance(self._state_readers, Mapping):
            # In a state that all teams share, only its name can tell which group is this one.
            is_ours = name in space.spec.groups and space.spec.groups[name].slots == len(team)
            self.state_space = space.with_spec(replace(space.spec, team=name if is_ours else None))

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[list[Arrays], list[dict[str, Any]]]:
        raw, infos = self.env.reset(seed=seed, options=options)
        refuse_unless_by_agent(observations=raw, infos=infos)
        self.roster.start()
        self._verdicts = {}
        return self._observe(raw, infos, set(self.roster.playing), final=False)

    def _step(self, actions: list[Any]) -> TeamStep:
        chosen = {agent: action for agent, action in self._by_agent(actions).items() if action is not None}
        raw, rewards, terminations, truncations, infos = self.env.step(
            {agent: self.game_action(agent, chosen[agent]) for agent in self.env.agents if agent in chosen}
        )
        refuse_unless_by_agent(
            observations=raw, rewards=rewards, terminations=terminations, truncations=truncations, infos=infos
        )
        self.roster.update(raw, rewards, terminations, truncations)
        playing = set(self.roster.playing)
        ended, truncated = not playing, False
        if ended:
            # A time limit cuts the episode short only if it stops a member of the team.
            survivors = {a for a in self.possible_agents if truncations.get(a) and not terminations.get(a)}
            truncated = not survivors.isdisjoint(self._team)
            playing = survivors if truncated else set(raw)
        obs, infos_by_slot = self._observe(raw, infos, playing, final=ended)
        self._carry_verdicts(self._by_agent(infos_by_slot), playing, ended=ended)
        return TeamStep(obs, self._slot_rewards(rewards), ended and not truncated, truncated, infos_by_slot)

    def _carry_verdicts(self, infos: Mapping[Any, dict[str, Any]], playing: set[Any], *, ended: bool) -> None:
        """An agent that leaves early hears then whether it won. That holds unless the last step says otherwise."""
        if ended and verdicts(infos[agent] for agent in self._team):
            return
        for agent, info in infos.items():
            if ended:
                info |= self._verdicts.get(agent, {})
            elif agent not in playing and verdicts([info]):
                self._verdicts[agent] = {key: info[key] for key in WIN_KEYS if key in info}

    def _slot_rewards(self, rewards: Mapping[Any, Any]) -> np.ndarray:
        """An agent that the game doesn't pay gets the mean of its teammates, which leaves that mean as is."""
        paid = {a: checked_reward(rewards[a], a, self.roster.steps) for a in self.possible_agents if a in rewards}
        ours = [paid[agent] for agent in self._team if agent in paid]
        team_reward = sum(ours) / max(len(ours), 1)
        self.paid.update(paid)
        return np.array([paid.get(agent, team_reward) for agent in self.possible_agents])

    def _observe(
        self, raw: Mapping[Any, Any], infos: Mapping[Any, Any], playing: set[Any], *, final: bool
    ) -> tuple[list[Arrays], list[dict[str, Any]]]:
        observations = []
        for index, (agent, translator) in enumerate(self.translators.items()):
            if agent in playing and agent in raw:
                obs = translator.observation(raw[agent], infos.get(agent, {}), final=final)
                obs["alive"][0] = 1
            elif agent in playing and not final:
                raise EntityError(f"{agent} is in the environment's agents, but it got no observation.")
            else:
                obs = translator.observation_space.zeros()
                if "action_mask" in obs:
                    allow_one(obs["action_mask"], translator.observation_space.spec)
            obs["agent_id"][0] = index
            observations.append(obs)
        return observations, [_own_info(infos.get(agent), agent) for agent in self.possible_agents]

    def game_action(self, agent: Any, action: Any) -> Any:
        return self.translators[agent].action(action)

    def state(self) -> Arrays:
        if self._read_state is None:
            raise no_state()
        return self._read_state(self._game)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _for_agent(self, agent: Any, value: Any, name: str) -> Any:
        return entry_for(agent, value, name, self._game.possible_agents, self.teams)


def _own_info(info: Any, agent: Any) -> dict[str, Any]:
    # The game's mask is in the game's order of actions; the observation holds ours.
    return {key: value for key, value in copied_info(info, agent).items() if key not in MASK_NAMES}
