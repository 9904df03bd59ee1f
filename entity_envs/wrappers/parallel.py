"""A PettingZoo parallel environment in entity form."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from entity_envs.errors import no_state
from entity_envs.foreign.mask_forms import MASK_NAMES
from entity_envs.foreign.tuples import TupleGame
from entity_envs.lineup import Lineup
from entity_envs.results import WIN_KEYS, checked_reward, copied_info, verdicts
from entity_envs.spaces import Arrays
from entity_envs.team_env import TeamEnv, TeamStep
from entity_envs.wrappers.agents import Agent, observe
from entity_envs.wrappers.masks import GameMasks
from entity_envs.wrappers.roster import Roster, refuse_unless_by_agent
from entity_envs.wrappers.teams import OneTeam
from entity_envs.wrappers.translation import Translation


class EntityParallelEnv(TeamEnv):
    """What `wrap` makes of a PettingZoo environment. Agents may die, wait, or join late, in the game inside.

    :ivar teams: the agents of each team that was named
    :ivar role_of: each agent's key in the dict of specs, if there was one
    :ivar paid: the agents that the game has paid, since whoever reads this last cleared it
    :ivar waiting: the agents that are in play, but have no decision to make. They look like those out of play.
    """

    def __init__(self, env: ParallelEnv, translation: Translation) -> None:
        self._game = env.env if isinstance(env, OneTeam) else env
        self._translation = translation
        names = list(env.possible_agents)
        self.teams = translation.teams
        self.sides_alike = translation.sides_alike
        self.role_of = translation.roles(names)
        self.roster = Roster(self._game)
        self.paid: set[Any] = set()
        self.waiting: set[Any] = set()
        self._verdicts: dict[Any, dict[str, Any]] = {}

        masks = {name: GameMasks(self._game, name) for name in names}
        self._translators = translation.translators(names, lambda name: masks[name].space)
        translator_of = {name: translator for translator in self._translators for name in translator.agents}
        self.entity_agents = {name: Agent(translator_of[name], masks[name]) for name in names}

        first = self._translators[0]
        render_mode = getattr(env, "render_mode", None)
        super().__init__(
            names, first.space, first.actions.space, None, name=type(env).__name__, render_mode=render_mode
        )
        for name, translator in translator_of.items():
            self.observation_spaces[name] = translator.space
            self.action_spaces[name] = deepcopy(translator.actions.space)
        self.metadata = {**self.metadata, **getattr(env, "metadata", {})}
        self.env = env
        self.split({"": names})
        if isinstance(self._game, TupleGame):
            self._game.idle_action = self._named_idle_action

    def split(self, lineup: Lineup) -> None:
        """From now on each of these teams has its own state, kind of ending, verdict and mean reward."""
        self._lineup = list(lineup.values())
        self._state_readers = self._translation.state_readers(lineup)
        self.show_state_of(next(iter(lineup)))

    def show_state_of(self, team: str) -> None:
        self._read_state = self._state_readers[team]
        self.state_space = self._read_state.space if self._read_state else None

    def game_action(self, agent: Any, action: Any) -> Any:
        return self.entity_agents[agent].game_action(action)

    def state(self) -> Arrays:
        if self._read_state is None:
            raise no_state()
        return self._read_state(self._game)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[list[Arrays], list[dict[str, Any]]]:
        raw, infos = self.env.reset(seed=seed, options=options)
        refuse_unless_by_agent(observations=raw, infos=infos)
        self.roster.start(raw)
        self.waiting = self.roster.waiting
        self._verdicts = {}
        for agent in self.entity_agents.values():
            agent.start_episode()
        self._last_obs = self._observe(raw, infos, set(self.roster.playing), final=False)
        return list(self._last_obs.values()), list(self._own_infos(infos).values())

    def _step(self, actions: list[Any]) -> TeamStep:
        chosen = {agent: action for agent, action in self._by_agent(actions).items() if action is not None}
        acting = [agent for agent in self.env.agents if agent in chosen and agent not in self.waiting]
        sent = {agent: self.game_action(agent, chosen[agent]) for agent in acting}
        raw, rewards, terminations, truncations, infos = self.env.step(sent)
        refuse_unless_by_agent(
            observations=raw, rewards=rewards, terminations=terminations, truncations=truncations, infos=infos
        )
        were_in_play = self.roster.playing
        self.roster.update(raw, rewards, terminations, truncations)
        self.waiting = self.roster.waiting
        playing = set(self.roster.playing)
        ended = not playing
        self._cut_short: set[Any] = set()
        if ended:
            playing = self._last_in_play(raw)

        obs = self._observe(raw, infos, playing, final=ended)
        for agent in self.roster.cut_short if ended else ():
            if agent in obs and agent not in raw:  # Learners estimate the rest of the episode from it.
                obs[agent] = deepcopy(self._last_obs[agent])
        self._last_obs |= {agent: own for agent, own in obs.items() if agent not in self.waiting}
        own_infos = self._own_infos(infos)
        self._carry_verdicts(own_infos, playing, ended=ended)
        truncated = bool(self._cut_short)
        terminated = ended and not truncated
        rewards = self._rewards(rewards, were_in_play)
        return TeamStep(list(obs.values()), rewards, terminated, truncated, list(own_infos.values()))

    def _endings(self, step: TeamStep) -> tuple[dict[Any, bool], dict[Any, bool]]:
        if not step.truncated:
            return super()._endings(step)
        truncations = {agent: agent in self._cut_short for agent in self.possible_agents}
        return {agent: not truncated for agent, truncated in truncations.items()}, truncations

    def _last_in_play(self, raw: Mapping[Any, Any]) -> set[Any]:
        """Who is shown a final observation. A time limit cuts a team's episode short only if it stops a member."""
        shown: set[Any] = set()
        for team in self._lineup:
            if survivors := self.roster.cut_short.intersection(team):
                self._cut_short.update(team)
                shown |= survivors
            else:
                shown |= raw.keys() & team
        return shown

    def _carry_verdicts(self, infos: Mapping[Any, dict[str, Any]], playing: set[Any], *, ended: bool) -> None:
        """An agent that leaves early hears then whether it won. That holds unless the last step says otherwise."""
        if not ended:
            for agent, info in infos.items():
                if agent not in playing and verdicts([info]):
                    self._verdicts[agent] = {key: info[key] for key in WIN_KEYS if key in info}
            return
        for team in self._lineup:
            if not verdicts(infos[agent] for agent in team):
                for agent in team:
                    infos[agent].update(self._verdicts.get(agent, {}))

    def _rewards(self, rewards: Mapping[Any, Any], in_play: list[Any]) -> np.ndarray:
        """An agent that the game doesn't pay gets the mean of its teammates, which leaves that mean as is.

        But where agents wait, each is paid in its own time, so one that was in play gets nothing.
        """
        if self.roster.has_waits:
            rewards = dict.fromkeys(in_play, 0.0) | dict(rewards)
        by_agent: dict[Any, float] = {}
        for team in self._lineup:
            paid = {
                agent: checked_reward(rewards[agent], agent, self.roster.steps) for agent in team if agent in rewards
            }
            self.paid.update(paid)
            by_agent |= dict.fromkeys(team, sum(paid.values()) / max(len(paid), 1)) | paid
        return np.array([by_agent[agent] for agent in self.possible_agents])

    def _observe(
        self, raw: Mapping[Any, Any], infos: Mapping[Any, Any], playing: set[Any], *, final: bool
    ) -> dict[Any, Arrays]:
        obs: dict[Any, Any] = dict.fromkeys(self.possible_agents)
        for translator in self._translators:
            own_raw = {}
            own_infos = {}
            for index, agent in enumerate(translator.agents):
                if agent in playing and agent in raw:
                    own_raw[index] = raw[agent]
                    own_infos[index] = infos.get(agent)
            agents = [self.entity_agents[agent] for agent in translator.agents]
            obs.update(zip(translator.agents, observe(agents, own_raw, own_infos, final), strict=True))
        return obs

    def _own_infos(self, infos: Mapping[Any, Any]) -> dict[Any, dict[str, Any]]:
        own = {agent: copied_info(infos.get(agent), agent) for agent in self.possible_agents}
        for info in own.values():
            for name in MASK_NAMES:  # The game's mask is in the game's order of actions; the observation holds ours.
                info.pop(name, None)
        return own

    def _named_idle_action(self, agent: Any) -> Any:
        """In the game's form. None if the spec gives no action such a name."""
        if agent not in self.entity_agents:
            return None
        actions = self.entity_agents[agent].translator.actions
        if not actions.discrete or not actions.named_idle.any():
            return None
        return actions.to_game(actions.all_idle(np.ones(actions.spec.n_actions, bool)))
