"""Random play of one world, which is checked as it goes."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.checks.categories import CategoryCheck
from entity_envs.checks.directions import DirectionCheck
from entity_envs.checks.layouts import LayoutCheck
from entity_envs.errors import MAX_EPISODE_STEPS, EntityError, endless_episode
from entity_envs.foreign.mask_forms import fits
from entity_envs.layers import stated_limit
from entity_envs.random_play import random_actions
from entity_envs.results import verdicts
from entity_envs.spaces import Arrays, EntitySpace, as_amounts, boxes_in, take
from entity_envs.team_env import TeamStep
from entity_envs.vector.world import World
from entity_envs.vector.worlds import WorldsInfo
from entity_envs.wrappers.agents import Agent
from entity_envs.wrappers.parallel import EntityParallelEnv

_SECONDS_TO_END = 10


class Trial:
    """A random run that is checked as it goes. `doubts` holds a warning for each topic that gave cause for one."""

    _obs: Arrays

    def __init__(self, world: World, seed: int, *, strict: bool) -> None:
        self.world = world
        self.doubts: dict[str, str] = {}
        self._strict = strict
        self._rng = np.random.default_rng(seed)
        self._agents: Mapping[Any, Agent] = getattr(world.wrapped, "entity_agents", {})
        self._tried: set[tuple[Any, ...]] = set()
        self._steps = 0
        self._lengths = [0]
        self._anyone_paid = False
        self._team_paid = False
        self._masked = {"reset": False, "step": False}
        self._directions = DirectionCheck(world.info.observation_space.spec)
        self._layouts = LayoutCheck(world.info.agents, self._agents)
        self._categories = CategoryCheck(world.info.observation_space.spec)
        self._always_waiting = set(world.info.agents)
        for box in boxes_in(world.info.action_space):
            self._check_box(box)
        self._look(world.reset(seed), "reset", "after reset")
        self.outcome = self._obs

    def step(self, *, thorough: bool = True) -> Arrays:
        """Take a step, and reset if it ends the episode. Gives the observations, with the rewards and the ending."""
        actions = self._choose()
        self._steps += 1
        self._lengths[-1] += 1
        with _blaming(f"at step {self._steps}, on actions that no mask forbids", actions):
            step = self.world.step(actions)
        before = self._obs
        self._obs = step.obs
        self._anyone_paid |= bool(step.rewards.any())
        self._team_paid |= bool(abs(step.rewards.sum()) > 1e-6 * abs(step.rewards).max())
        if isinstance(self.world.wrapped, EntityParallelEnv) and self.world.wrapped.roster.breach:
            self._breach("agents", self.world.wrapped.roster.breach)
        ended = step.terminated or step.truncated
        if thorough or ended:
            self._look(step.obs, "step", f"at step {self._steps}")
        if thorough:
            amounts = as_amounts(actions, self.world.info.observation_space.spec, self.world.info.action_space)
            self._directions.record(before, amounts, step.obs, first=self._lengths[-1] == 1)
            self._categories.record(before, step.obs)
            self._layouts.record(amounts, before.get("action_mask", np.ones_like(amounts)) != 0)
        if ended:
            self._check_verdicts(step)
            self._lengths.append(0)
            with _blaming(f"in the reset after step {self._steps}"):
                obs = self.world.reset()
            self._look(obs, "reset", f"after the reset at step {self._steps}")
        self.outcome = self._obs | {
            "the reward": step.rewards,
            "the ending": np.array([step.terminated, step.truncated]),
        }
        return self.outcome

    def start_over(self) -> None:
        """Drop the episode under way, after another trial has used the world."""
        self._lengths[-1] = 0
        self._look(self.world.reset(), "reset", "after reset")

    def play_on(self) -> None:
        """Play until an episode ends. After one short episode, see another end: a reset may forget the clock."""
        limit = stated_limit(self.world.env)
        deadline = time.monotonic() + _SECONDS_TO_END
        n_started = len(self._lengths)
        if n_started > 2 or (limit or 0) > MAX_EPISODE_STEPS:
            return
        while len(self._lengths) == n_started:
            if self._lengths[-1] >= MAX_EPISODE_STEPS:
                error = endless_episode(MAX_EPISODE_STEPS)
                if n_started > 1:
                    raise EntityError(f"Does reset restart the game? After the first one: {error}")
                raise error
            if time.monotonic() > deadline:
                if limit is None:
                    self.doubts["end"] = f"The game may be endless. {endless_episode(self._lengths[-1])}"
                return
            self.step(thorough=False)

    def judge(self) -> None:
        """Weigh what only the whole run shows."""
        first, later = self._lengths[0], self._lengths[1:-1]
        if first > 3 and len(later) >= 10 and max(later) == 1:
            self._breach(
                "reset", f"The first episode took {first} steps and all others 1: reset must restart the game."
            )
        if self._anyone_paid and not self._team_paid:
            self.doubts["zero-sum"] = (
                f"The rewards of {self.world.info.agents} always cancel, as in a zero-sum game, so their team reward "
                "is 0 and team learners have nothing to learn. Train with --teams or own_rewards, or give wrap one "
                "side as team=, and others= for the rest."
            )
        if self._masked["reset"] != self._masked["step"] and max(self._lengths) > 1:
            given, lacking = ("reset", "step") if self._masked["reset"] else ("step", "reset")
            self.doubts["mask"] = (
                f"The game gives an action mask at {given} but none at {lacking}, where it doesn't hold."
            )
        if doubt := next(self._directions.doubts(), None):
            self.doubts["directions"] = doubt
        if doubt := next(self._layouts.doubts(), None):
            self.doubts["layout"] = doubt
        for doubt in self._categories.doubts():
            self.doubts[doubt] = doubt
        if self._always_waiting and len(self._lengths) > 1:
            self.doubts["waiting"] = (
                f"{sorted(self._always_waiting, key=str)} never got an observation, so they only ever wait."
            )

    def _look(self, obs: Arrays, call: str, when: str) -> None:
        self._obs = obs
        _check_world(self.world, obs, when)
        if getattr(self.world.wrapped, "agents", True):  # At the end of an episode nobody waits.
            self._always_waiting &= getattr(self.world.wrapped, "waiting", set())
        if call == "reset":
            self._layouts.start()
        self._masked[call] |= any(agent.masks.found for agent in self._agents.values())

    def _choose(self) -> np.ndarray:
        """The team's actions. The other teams' are handed to the world."""
        world = self.world
        for team, info in world.info.others.items():
            world.others_actions[team] = self._random(world.others_obs[team], info)
        if "action_mask" in self._obs:
            self._check_translations()
        return self._random(self._obs, world.info)

    def _random(self, obs: Arrays, info: WorldsInfo) -> np.ndarray:
        return random_actions(obs, info.observation_space.spec, info.action_space, self._rng)

    def _check_translations(self) -> None:
        """Translate each choice once, when it first is legal, beside the first legal ones of the other parts."""
        spec = self.world.info.observation_space.spec
        masks = self._obs["action_mask"] * self._obs.get("alive", 1)
        for name, mask in zip(self.world.info.agents, masks, strict=True):
            if name not in self._agents or spec.roles or spec.continuous:
                continue
            first = [int(mask[part].argmax()) for part in spec.part_slices]
            for index, part in enumerate(spec.part_slices):
                for choice in np.flatnonzero(mask[part]).tolist():
                    if (name, index, choice) not in self._tried:
                        self._tried.add((name, index, choice))
                        action = [*first[:index], choice, *first[index + 1 :]] if spec.parts else choice
                        self._check_translation(self._agents[name], action)

    def _check_translation(self, agent: Agent, action: Any) -> None:
        who = agent.masks.who
        with _blaming(f"in to_action, on the legal action {action} of {who}"):
            sent = agent.game_action(action)
        if not fits(agent.masks.space, sent):
            self._breach(
                "to_action", f"to_action turns action {action} of {who} into {sent!r}, outside {agent.masks.space}."
            )

    def _check_box(self, space: spaces.Box) -> None:
        if not space.is_bounded():
            self._breach("bounds", f"The action space {space} needs finite bounds: no learner takes it.")
        if not np.issubdtype(space.dtype or float, np.floating):
            self.doubts["box"] = (
                f"The action space {space} holds whole numbers, but learners treat a Box as continuous. "
                "Give the spec discrete actions, and wrap a to_action."
            )

    def _check_verdicts(self, step: TeamStep) -> None:
        said = verdicts(step.infos)
        if any(np.size(verdict) != 1 or verdict not in (0, 1) for verdict in said):
            self._breach("won", f"'won' and 'is_success' must be True or False, but the infos say {said}.")
        elif len(set(map(bool, said))) > 1:
            self.doubts["won"] = f"The agents' infos disagree on whether the team won: {said}. The first counts."

    def _breach(self, topic: str, message: str) -> None:
        if self._strict:
            raise EntityError(message)
        self.doubts.setdefault(topic, message)


@contextmanager
def _blaming(when: str, actions: np.ndarray | None = None) -> Iterator[None]:
    """Say what was being done when the user's code raised."""
    try:
        yield
    except EntityError:
        raise
    except Exception as error:
        taken = "" if actions is None else f" ({actions.tolist()})"
        raise EntityError(f"The game failed {when}{taken}: {type(error).__name__}: {error}") from error


def _check_world(world: World, obs: Arrays, when: str) -> None:
    for index, agent in enumerate(world.info.agents):
        if problem := next(_problems(world.info.observation_space, take(obs, index), index), None):
            raise EntityError(f"In the observation of {agent} {when}: {problem}.")
    if world.info.state_space and (problem := next(_problems(world.info.state_space, world.state(), 0), None)):
        raise EntityError(f"In the state {when}: {problem}.")


def _problems(space: EntitySpace, arrays: Arrays, agent_index: int) -> Iterator[str]:
    blank = space.zeros()
    for key in sorted(blank.keys() ^ arrays.keys()):
        yield f"{key!r} is missing" if key in blank else f"{key!r} is not in the spec"
    for key, expected in blank.items():
        array = np.asarray(arrays[key])
        if array.shape != expected.shape or array.dtype != expected.dtype:
            yield f"{key!r} is {array.dtype} {array.shape}, not {expected.dtype} {expected.shape}"
        if expected.dtype == np.int8 and not np.isin(array, (0, 1)).all():
            yield f"{key!r} must hold only 0 and 1, but is {array.tolist()}"
    if "agent_id" in arrays and arrays["agent_id"][0] != agent_index:
        yield f"'agent_id' is {arrays['agent_id'][0]}, not {agent_index}"
    if "action_mask" in arrays:
        n_legal = math.prod(np.count_nonzero(arrays["action_mask"][part]) for part in space.spec.choice_slices)
        if n_legal == 0:
            yield "'action_mask' allows no action"
        if "alive" in arrays and not arrays["alive"][0] and n_legal != 1:
            yield f"it is out of play, so 'action_mask' must allow exactly one action, not {n_legal}"
