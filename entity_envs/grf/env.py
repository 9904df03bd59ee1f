"""A football scenario as a PettingZoo environment."""

import math
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle

from entity_envs.drawing import check_render_mode
from entity_envs.errors import EntityError, match_name
from entity_envs.grf import rules
from entity_envs.grf.actions import GAME_ACTIONS, IDLE
from entity_envs.grf.engine import LEFT, RIGHT, Engine, Raw
from entity_envs.grf.observer import Observer
from entity_envs.grf.picture import draw_match
from entity_envs.grf.scenarios import PAPER
from entity_envs.spaces import Arrays
from entity_envs.spec import checked_count
from entity_envs.team_env import TeamEnv, TeamStep


class Football(TeamEnv, EzPickle):
    """Google Research Football (Kurach et al., 2020). The agents play for the left team and share a reward.

    They see the clock, so running out of time is a termination: nothing follows it that a critic should count.

    :param setting: "paper", the default where there is one, ties each agent to an outfield player and has
        the paper's rewards and endings. In "stock", an agent has whichever player the engine gives it.
    :param n_agents: in the stock setting; by default, as many as there are outfield players
    :param max_steps: of the engine, which end an episode sooner than the scenario does; 150 in the paper's setting
    :param checkpoint_reward: paid once for each of ten zones into which the ball is carried toward goal
    :param frame_skip: the engine's steps in one of ours. The action is sent in the first and the agents idle in the
        rest, so a move holds and a kick is pressed once. The rewards are summed.
    :param engine_units: observations and states keep the engine's own y, whose unit is 1.54 times that of x.
        It is for policies that were trained so.
    """

    def __init__(
        self,
        name: str,
        /,
        *,
        setting: str | None = None,
        n_agents: int | None = None,
        max_steps: int | None = None,
        checkpoint_reward: float = 0.0,
        frame_skip: int = 1,
        engine_units: bool = False,
        render_mode: str | None = None,
    ) -> None:
        EzPickle.__init__(
            self,
            name,
            setting=setting,
            n_agents=n_agents,
            max_steps=max_steps,
            checkpoint_reward=checkpoint_reward,
            frame_skip=frame_skip,
            engine_units=engine_units,
            render_mode=render_mode,
        )
        self._paper = _is_paper(name, setting)
        n_agents = _checked_agents(name, n_agents, paper=self._paper)
        default_steps = rules.PAPER_MAX_STEPS if self._paper else math.inf
        self._max_steps = default_steps if max_steps is None else checked_count("max_steps", max_steps, 1)
        self._checkpoint_reward = _checked_reward(checkpoint_reward)
        self._frame_skip = checked_count("frame_skip", frame_skip, 1)
        if not isinstance(engine_units, bool):
            raise EntityError(f"engine_units must be True or False, not {engine_units!r}.")
        check_render_mode(render_mode)

        self._engine = Engine(name, paper=self._paper, n_agents=n_agents)
        sizes = self._engine.n_agents, self._engine.n_left, self._engine.n_right
        self._observer = Observer(*sizes, engine_units=engine_units)
        self._raw: Raw = {}
        super().__init__(
            [f"player_{index}" for index in range(self._engine.n_agents)],
            self._observer.observation_space,
            spaces.Discrete(len(GAME_ACTIONS)),
            self._observer.state_space,
            name=f"grf/{name}",
            render_mode=render_mode,
        )

    def game_action(self, agent: Any, action: Any) -> int:
        if not self.action_space(agent).contains(action):
            raise EntityError(f"The action of {agent} must be in {self.action_space(agent)}, but is {action!r}.")
        return GAME_ACTIONS[action]

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Arrays, list[dict[str, Any]]]:
        self._raw = self._engine.reset(self.np_random)
        self._duration = min(self._max_steps, self._raw["steps_left"])
        self.episode_limit = math.ceil(self._duration / self._frame_skip)
        self._steps = self._zones_paid = 0
        return self._observer.observations(self._raw, self._time_left), [{} for _ in self.possible_agents]

    def _step(self, actions: list[Any]) -> TeamStep:
        chosen = zip(self.agents, actions, self._alive, strict=True)
        sent = [self.game_action(agent, action) if alive else IDLE for agent, action, alive in chosen]
        reward, ended = self._advance(sent)
        for _ in range(self._frame_skip - 1):
            if ended:
                break
            paid, ended = self._advance([IDLE] * len(sent))
            reward += paid
        info = {"won": self._raw["score"][LEFT] > self._raw["score"][RIGHT]} if ended else {}
        return TeamStep(
            self._observer.observations(self._raw, self._time_left),
            np.full(len(sent), reward),
            terminated=ended,
            truncated=False,
            infos=[dict(info) for _ in sent],
        )

    def _advance(self, sent: list[int]) -> tuple[float, bool]:
        """One step of the engine. Returns its reward, and whether it ends the episode."""
        self._raw, goals, ended = self._engine.step(sent)
        self._steps += 1
        ended = ended or self._time_left == 0 or (self._paper and rules.retreated(self._raw))
        reward = rules.paper_reward(goals, ended=ended) if self._paper else float(goals)
        return reward + self._pay_checkpoints(goals), ended

    @property
    def _time_left(self) -> float:
        """The share of the episode that remains, by the engine's clock or by `max_steps`."""
        return max(min(self._raw["steps_left"], self._max_steps - self._steps), 0) / self._duration

    def _pay_checkpoints(self, goals: int) -> float:
        new_zones = max(rules.zones_reached(self._raw, goals) - self._zones_paid, 0)
        self._zones_paid += new_zones
        return new_zones * self._checkpoint_reward

    def state(self) -> Arrays:
        if not self._raw:
            raise EntityError("There is no match yet: call reset() first.")
        return self._observer.state(self._raw, self._time_left)

    def render(self) -> np.ndarray:
        return draw_match(self._observer.state_space.spec, self.state(), self._observer.y_scale)

    def close(self) -> None:
        self._engine.close()


def _is_paper(name: str, setting: str | None) -> bool:
    if setting is None:
        return name in PAPER
    paper = match_name("setting", str(setting), ("paper", "stock")) == "paper"
    if paper and name not in PAPER:
        raise EntityError(f"The paper's setting exists only for {' and '.join(PAPER)}, not for {name}.")
    return paper


def _checked_agents(name: str, n_agents: int | None, *, paper: bool) -> int | None:
    if n_agents is None:
        return None
    n_agents = checked_count("n_agents", n_agents, 1)
    if paper and n_agents != len(PAPER[name].attackers):
        raise EntityError(
            f"The paper's setting of {name} has {len(PAPER[name].attackers)} agents. "
            f"For {n_agents}, also give setting='stock'."
        )
    return n_agents


def _checked_reward(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise EntityError(f"checkpoint_reward must be a number of at least 0, such as 0.1, not {value!r}.")
    return float(value)
