"""Games in which one team learns and the other agents follow a given policy."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.foreign.mask_forms import allows, sample_legal
from entity_envs.foreign.spaces import as_gymnasium
from entity_envs.lineup import starts_name
from entity_envs.wrappers.masks import GameMasks
from entity_envs.wrappers.roster import possible_agents_of

OthersPolicy = Callable[[Any, Any], Any]
"""(agent, its observation in the game's own form) -> its action in the game's own form"""


class OneTeam(ParallelEnv):
    """Shows only `team` as possible agents, and acts for the others.

    `agents` and the step's results still cover the whole game, so that its end can be seen
    after the team is gone.

    :param team: the agents that learn, or the prefix of their names
    :param others: a policy, or "random"
    """

    def __init__(self, env: ParallelEnv, team: str | Sequence[Any], others: OthersPolicy | str | None) -> None:
        self.env = env
        self.possible_agents = members(team, possible_agents_of(env))
        self._rest = [agent for agent in env.possible_agents if agent not in self.possible_agents]
        if self._rest and not (callable(others) or others == "random"):
            raise EntityError(
                f"{self._rest} are not in the team. Pass others='random', or a function (agent, observation) -> action."
            )
        self._others = others
        # Copies: a game may share one space among its agents, or make a new one at each call.
        self._samplers = {agent: deepcopy(as_gymnasium(env.action_space(agent))) for agent in self._rest}
        self._masks = {agent: GameMasks(env, agent) for agent in self._rest}
        self._done: set[Any] = set()
        self._raw: Mapping[Any, Any] = {}
        self._infos: Mapping[Any, Any] = {}
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)

    @property
    def agents(self) -> list[Any]:
        return self.env.agents

    @property
    def unwrapped(self) -> ParallelEnv:
        return self.env.unwrapped

    def observation_space(self, agent: Any) -> spaces.Space:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> spaces.Space:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is not None:
            for offset, sampler in enumerate(self._samplers.values(), start=1):
                sampler.seed(seed + offset)
        self._raw, self._infos = self.env.reset(seed=seed, options=options)
        self._done = set()
        return self._raw, self._infos

    def step(self, actions: dict[Any, Any]) -> tuple[Any, Any, Any, Any, Any]:
        acting = self._raw.keys() | self._done  # Any other is waiting.
        rest = {agent: self._act(agent) for agent in self._rest if agent in self.env.agents and agent in acting}
        self._raw, rewards, terminations, truncations, self._infos = self.env.step({**actions, **rest})
        self._done |= {agent for agent in self._rest if terminations.get(agent) or truncations.get(agent)}
        return self._raw, rewards, terminations, truncations, self._infos

    def _act(self, agent: Any) -> Any:
        # Some games leave finished agents in their list, and still expect an action from them.
        done, space = agent in self._done, self._samplers[agent]
        if agent not in self._raw:
            return space.sample()
        raw = self._raw[agent]
        flags = self._masks[agent].read(raw, self._infos.get(agent), optional=done or callable(self._others))
        if not callable(self._others):
            return sample_legal(flags, space)
        action = self._others(agent, raw)
        if not done and flags is not None and flags.any() and not allows(flags, space, action):
            mask = flags.astype(int).tolist()
            raise EntityError(f"others chose action {action!r} for {agent}, which the game's mask forbids: {mask}.")
        return action

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def members(team: str | Sequence[Any], agents: Sequence[Any]) -> list[Any]:
    """The agents that are listed, the one of that name, or else those whose names start so."""
    if not isinstance(team, str):
        refuse_unknown("agent", map(str, team), map(str, agents))
        found = [agent for agent in agents if agent in team]
    elif team in agents:
        found = [team]
    else:
        found = [agent for agent in agents if starts_name(team, agent)]
    if not found:
        raise EntityError(f"The team {team!r} has none of the agents {list(agents)}.")
    return found
