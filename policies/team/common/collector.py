"""Between a batch of worlds and the learner that plays on it."""

from collections import UserList
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from entity_envs.arrays import on_host
from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, stack
from entity_envs.vector.mixture import MixedVecEnv
from entity_envs.vector.vec_env import EntityVecEnv, entity_vec_env
from policies.forms import refuse_waiting
from policies.team.common.experience import Step, View, as_tensor, as_tensors
from policies.team.common.learner import Learner
from policies.team.common.rivals import CancellingRewards

Locals = dict[str, Any]
"""What SB3's callbacks look for among their `locals`, for each seat, and the "reports" of episodes that ended."""


class Collector:
    """Has a learner act on a batch of worlds, and shows it what came of that.

    It reads the batch's own arrays. If the user has wrapped the `VecEnv`, it steps through those wrappers instead.
    Either way the learner gets raw values: the work of an `EntityNormalize` is left to its reader.

    :param batch: the part of a mixture that it plays (default: all worlds)
    :ivar direct: whether there are no wrappers to step through
    :ivar actions: the latest, [worlds, agents, ...], as the worlds take them
    """

    view: View

    def __init__(self, env: VecEnv, learner: Learner, batch: EntityVecEnv | None = None) -> None:
        self.env = env
        self.batch = batch or entity_vec_env(env)
        steps_itself = type(env).step_wait in (EntityVecEnv.step_wait, MixedVecEnv.step_wait)
        self.direct = steps_itself and type(env).step is VecEnv.step
        self._learner = learner
        self._reader = learner.read
        self._cancelling = CancellingRewards()
        self._moves: int | None = None
        self._on_device = self.direct and learner.stays_on_device and self.batch.can_stay_on_device

    @property
    def disturbed(self) -> bool:
        """Whether someone else has played on these worlds."""
        return self.batch.moves != self._moves

    def passing_raw(self) -> AbstractContextManager[None]:
        return self._reader.wrapper.passing_raw() if self._reader.wrapper else nullcontext()

    def begin(self, obs: Any) -> None:
        """Take over worlds that have just been reset, and gave `obs`."""
        self._learner.start_episodes()
        self._look(self.batch.obs if self.direct else self._by_world(obs))
        self._reader.count(self.view, not self._learner.keeps_statistics)

    def resume(self) -> None:
        """Take over worlds that have been put back in mid-episode."""
        self._look(self.batch.obs)

    def start_round(self, progress: float) -> None:
        """A round of collecting begins, with this share of training done."""

    def act(self) -> None:
        if self.disturbed:
            with self.passing_raw():
                self.begin(self.env.reset())
        batch, space = self.batch, self._learner.policy.actions
        self._chosen = self._learner.act(self.view, self._starts)
        self.actions: Any = space.for_env(self._chosen)
        if not (self.direct and th.is_tensor(batch.obs["own"])):
            self.actions = space.as_array(self.actions)
        batch.with_state = self._reader.reads_state
        batch.announce(self.actions)

    def observe(self) -> Locals:
        if self._on_device:
            return self._step_on_device()
        if self.direct:
            return self._step_directly()
        with self.passing_raw():
            return self.observe_wrapped(*self.env.step(per_seat(self.actions)))

    def observe_wrapped(self, new_obs: Any, rewards: Any, dones: Any, infos: Any) -> Locals:
        """Take in what came out of the wrappers' step."""
        batch = self.batch
        if not np.array_equal(dones, batch.last_step.ended.repeat(batch.n_agents)):
            raise EntityError("A VecEnv wrapper changed when episodes end. Wrap each environment instead.")
        obs = final_obs = self._by_world(new_obs)
        endings = [infos[seat] for seat in np.flatnonzero(dones)]
        if endings:
            last = {key: array.copy() for key, array in new_obs.items()}
            for key, array in stack([info["terminal_observation"] for info in endings]).items():
                last[key][dones] = array
            final_obs = self._by_world(last)
        self._show_learner(obs, final_obs, np.array(rewards, np.float32).reshape(batch.n_worlds, -1))
        return {
            "actions": per_seat(self.actions),
            "new_obs": new_obs,
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
            "reports": endings,
        }

    def finish(self) -> None:
        self._cancelling.refuse_if_seen()

    def _step_directly(self) -> Locals:
        batch = self.batch
        step = batch.advance(self.actions)
        self._show_learner(step.obs, step.final_obs, step.rewards)
        return {
            "actions": per_seat(self.actions),
            "new_obs": {key: per_seat(array) for key, array in step.obs.items()},
            "rewards": per_seat(step.rewards),
            "dones": step.ended.repeat(batch.n_agents),
            "infos": InfosOnDemand(partial(batch.infos_per_seat, step, batch.finished)),
            "reports": [batch.report_of(episode, step) for episode in batch.finished],
        }

    def _step_on_device(self) -> Locals:
        """Episodes are counted once in a round, at its last step. Callbacks get tensors, and no infos."""
        batch = self.batch
        step = batch.advance_on_device(self.actions)
        ended: Any = step.terminated | step.truncated
        self._tell_learner(step.obs, _view_of(step.final_obs, step.final_state), step.rewards, step.terminated, ended)
        self._starts = ended
        if self._learner.update_due():
            rewards = batch.count_episodes()
            if not self._learner.own_rewards:
                self._cancelling.watch(rewards, len(batch.finished))
        return {
            "actions": per_seat(self.actions),
            "new_obs": {key: per_seat(array) for key, array in step.obs.items()},
            "rewards": per_seat(step.rewards),
            "dones": ended.unsqueeze(1).expand(-1, batch.n_agents).reshape(-1),
            "infos": [{}] * batch.num_envs,
            "reports": [batch.report_of(episode, step) for episode in batch.finished],
        }

    def _show_learner(self, obs: Arrays, final_obs: Arrays, rewards: Any) -> None:
        batch, step = self.batch, self.batch.last_step
        final = _view_of(final_obs, step.final_state) if batch.finished else None
        if not self._learner.own_rewards:
            self._cancelling.watch(step.rewards, len(batch.finished))
        ended = step.ended
        self._tell_learner(obs, final, rewards, on_host(step.terminated), ended)
        self._starts = th.from_numpy(ended)

    def _tell_learner(self, obs: Arrays, final: View | None, rewards: Any, terminated: Any, ended: Any) -> None:
        """:param final: None if no episode has ended"""
        learner, step = self._learner, self.batch.last_step
        acted_on = self.view
        self.view = _view_of(obs, step.state)
        self._moves = self.batch.moves
        rewards = as_tensor(rewards)
        own_rewards = rewards if step.paid is None else rewards * as_tensor(step.paid)
        waiting = step.waiting if step.waiting is not None and step.waiting.any() else None
        refuse_waiting(learner, waiting)

        self._reader.count(self.view, not self._learner.keeps_statistics)
        self._reader.count_rewards(own_rewards if learner.own_rewards else rewards.mean(1))
        final = final or self.view
        learner.observe(
            Step(acted_on, self._chosen, rewards, final, self.view, terminated, ended, own_rewards, waiting)
        )

    def _by_world(self, obs: Any) -> Arrays:
        """What came out of the wrappers, as [worlds, agents, ...]."""
        teams = (self.batch.n_worlds, self.batch.n_agents)
        return {key: np.array(array).reshape(*teams, *array.shape[1:]) for key, array in obs.items()}

    def _look(self, obs: Arrays) -> None:
        self.view = _view_of(obs, self.batch.state() if self._reader.reads_state else None)
        self._moves = self.batch.moves
        self._starts = th.from_numpy(self.batch.lengths == 0)


class InfosOnDemand(UserList):
    """A dict for each seat costs more than a fast simulator's step, so they are made only if a callback reads them."""

    def __init__(self, make: Callable[[], list[dict[str, Any]]]) -> None:
        self._make = make if callable(make) else lambda: list(make)  # A slice is made from a list.

    @cached_property
    def data(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return self._make()

    def __copy__(self) -> Any:
        return list(self)

    def __reduce__(self) -> Any:
        return list, (self.data,)  # Otherwise a deep copy would take the worlds along.


def _view_of(obs: Arrays, state: Arrays | None) -> View:
    tensors = as_tensors(obs)
    if "alive" not in tensors:  # A game for one agent.
        tensors["alive"] = tensors["own"].new_ones((*tensors["own"].shape[:2], 1), dtype=th.int8)
    return View(tensors, as_tensors(state or {}))


def per_seat(array: Any) -> Any:
    """[worlds, agents, ...] -> [seats, ...]"""
    array = array if isinstance(array, np.ndarray) else as_tensor(array)
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
