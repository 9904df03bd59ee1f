"""A PettingZoo parallel environment in entity form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from entity_envs.errors import EntityError, no_state
from entity_envs.results import WIN_KEYS, checked_reward, copied_info, verdicts
from entity_envs.spaces import Arrays, stack
from entity_envs.spec import EntitySpec
from entity_envs.team_env import TeamEnv, TeamStep
from entity_envs.wrappers.masks import MASK_NAMES, GameMasks
from entity_envs.wrappers.roster import Roster, refuse_unless_by_agent
from entity_envs.wrappers.teams import OneTeam
from entity_envs.wrappers.translator import StateReader, ToAction, ToEntities, Translator


class EntityParallelEnv(TeamEnv):
    """What `wrap` makes of a PettingZoo environment. Agents may die, or join late, in the game inside."""

    def __init__(
        self,
        env: ParallelEnv,
        spec: EntitySpec,
        to_entities: ToEntities | Mapping[Any, ToEntities],
        to_action: ToAction | Mapping[Any, ToAction] | None = None,
        read_state: StateReader | None = None,
    ) -> None:
        self._game = env.env if isinstance(env, OneTeam) else env
        self.roster = Roster(self._game)
        agents = list(env.possible_agents)
        spec = replace(spec, n_agents=len(agents))
        self._translators = {
            agent: Translator(
                GameMasks(self._game, agent),
                spec,
                _for_agent(to_entities, agent, "to_entities"),
                _for_agent(to_action, agent, "to_action"),
            )
            for agent in agents
        }
        first = self._translators[agents[0]]
        for agent, translator in self._translators.items():
            if translator.action_space != first.action_space:
                raise EntityError(
                    f"{agent} has actions {translator.action_space}, "
                    f"but {agents[0]} has {first.action_space}. "
                    "Name the team that learns with team=, and a policy for the rest with others=."
                )
        super().__init__(
            agents,
            first.observation_space,
            first.action_space,
            read_state.space if read_state else None,
            name=type(env).__name__,
            render_mode=getattr(env, "render_mode", None),
        )
        self.metadata = {**self.metadata, **getattr(env, "metadata", {})}
        self.env = env
        self.translators = list(self._translators.values())
        self._read_state = read_state
        self._verdicts: dict[Any, dict[str, Any]] = {}

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Arrays, list[dict[str, Any]]]:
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
            playing, truncated = survivors or set(raw), bool(survivors)
        obs, infos_by_slot = self._observe(raw, infos, playing, final=ended)
        self._carry_verdicts(infos_by_slot, playing, ended=ended)
        return TeamStep(obs, self._slot_rewards(rewards), ended and not truncated, truncated, infos_by_slot)

    def _carry_verdicts(self, infos: list[dict[str, Any]], playing: set[Any], *, ended: bool) -> None:
        """An agent that leaves early hears then whether it won. That holds unless the last step says otherwise."""
        if ended and verdicts(infos):
            return
        for agent, info in zip(self.possible_agents, infos, strict=True):
            if ended:
                info |= self._verdicts.get(agent, {})
            elif agent not in playing and verdicts([info]):
                self._verdicts[agent] = {key: info[key] for key in WIN_KEYS if key in info}

    def _slot_rewards(self, rewards: Mapping[Any, Any]) -> np.ndarray:
        """An agent that the game doesn't pay gets the mean of its teammates, which leaves that mean as is."""
        paid = {a: checked_reward(rewards[a], a, self.roster.steps) for a in self.possible_agents if a in rewards}
        team_reward = sum(paid.values()) / max(len(paid), 1)
        return np.array([paid.get(agent, team_reward) for agent in self.possible_agents])

    def _observe(
        self, raw: Mapping[Any, Any], infos: Mapping[Any, Any], playing: set[Any], *, final: bool
    ) -> tuple[Arrays, list[dict[str, Any]]]:
        observations = []
        for index, (agent, translator) in enumerate(self._translators.items()):
            if agent in playing and agent in raw:
                obs = translator.observation(raw[agent], infos.get(agent, {}), final=final)
                obs["alive"][0] = 1
            elif agent in playing and not final:
                raise EntityError(f"{agent} is in the environment's agents, but it got no observation.")
            else:
                obs = translator.observation_space.zeros()
                if "action_mask" in obs:
                    obs["action_mask"][0] = 1
            obs["agent_id"][0] = index
            observations.append(obs)
        return stack(observations), [_own_info(infos.get(agent), agent) for agent in self.possible_agents]

    def game_action(self, agent: Any, action: Any) -> Any:
        return self._translators[agent].action(action)

    def state(self) -> Arrays:
        if self._read_state is None:
            raise no_state()
        return self._read_state(self._game)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def _for_agent(value: Any, agent: Any, name: str) -> Any:
    if not isinstance(value, Mapping):
        return value
    if agent not in value:
        raise EntityError(f"{name} has no entry for {agent}.")
    return value[agent]


def _own_info(info: Any, agent: Any) -> dict[str, Any]:
    # The game's mask is in the game's order of actions; the observation holds ours.
    return {key: value for key, value in copied_info(info, agent).items() if key not in MASK_NAMES}
