"""The one loop that steps worlds for a team."""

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
from policies.team.common.experience import Step, View, as_tensor, as_tensors
from policies.team.common.learner import Learner
from policies.team.common.rivals import CancellingRewards


class Collector:
    """Has a learner act on a batch of worlds, and shows it what came of that.

    It reads the batch's own arrays. If the user has wrapped the `VecEnv`, it steps through those wrappers instead.
    Either way the learner gets raw values: the work of an `EntityNormalize` is left to its reader.

    :param batch: the part of a mixture that it plays (default: all worlds)
    """

    view: View

    def __init__(self, env: VecEnv, learner: Learner, batch: EntityVecEnv | None = None) -> None:
        self.env, self.batch = env, batch or entity_vec_env(env)
        self._learner, self._actions, self._reader = learner, learner.policy.actions, learner.read
        steps_itself = type(env).step_wait in (EntityVecEnv.step_wait, MixedVecEnv.step_wait)
        self.direct = steps_itself and type(env).step is VecEnv.step
        self._moves: int | None = None
        self.cancelling = CancellingRewards()

    @property
    def disturbed(self) -> bool:
        """Whether someone else has played on these worlds."""
        return self.batch.moves != self._moves

    def start_round(self, progress: float) -> None:
        """A round of collecting begins, with this share of training done."""

    def passing_raw(self) -> AbstractContextManager[None]:
        return self._reader.wrapper.passing_raw() if self._reader.wrapper else nullcontext()

    def finish(self) -> None:
        self.cancelling.refuse_if_seen()

    def begin(self, obs: Any) -> None:
        """Take over worlds that have just been reset, and gave `obs`."""
        self._learner.start_episodes()
        self._look(self.batch.obs if self.direct else self._by_world(obs))
        self._reader.count(self.view)

    def resume(self) -> None:
        """Take over worlds that have been put back in mid-episode."""
        self._look(self.batch.obs)

    def step(self) -> dict[str, Any]:
        """Returns what SB3's callbacks look for among their `locals`, by slot."""
        with self.passing_raw():
            if self.disturbed:
                self.begin(self.env.reset())
            actions = self.act()
            return self.finish_step(actions, None if self.direct else self.env.step(by_slot(actions)))

    def act(self) -> Any:
        """The learner's actions [worlds, agents, ...], as the worlds take them."""
        self._chosen = self._learner.act(self.view, th.from_numpy(self.batch.lengths == 0))
        self.batch.with_state, actions = self._reader.reads_state, self._actions.for_env(self._chosen)
        return actions if self.direct and th.is_tensor(self.batch.obs["own"]) else self._actions.as_array(actions)

    def finish_step(self, actions: Any, wrapped: tuple[Any, ...] | None) -> dict[str, Any]:
        """:param wrapped: what came out of the wrappers' step. If there are none, the batch is stepped here."""
        batch, view = self.batch, self.view
        obs, rewards, final_obs, shown = (
            self._read_wrappers(actions, *wrapped) if wrapped else self._step_batch(actions)
        )
        result, self._moves = batch.last_step, batch.moves
        self.view = _view_of(obs, result.state)
        final = _view_of(final_obs, result.final_state) if batch.finished else self.view
        self._reader.count(self.view)
        if not self._learner.own_rewards:
            self.cancelling.watch(result.rewards, len(batch.finished))
        rewards, endings = as_tensor(rewards), (on_host(result.terminated), result.ended)
        own = rewards if result.paid is None else rewards * as_tensor(result.paid)
        self._reader.count_rewards(own if self._learner.own_rewards else rewards.mean(1))
        self._learner.observe(Step(view, self._chosen, rewards, final, self.view, *endings, own))
        return shown

    def _step_batch(self, actions: Any) -> tuple[Any, Any, Any, dict[str, Any]]:
        batch = self.batch
        step = batch.advance(actions)
        shown = {
            "actions": by_slot(actions),
            "new_obs": {key: by_slot(array) for key, array in step.obs.items()},
            "rewards": by_slot(step.rewards),
            "dones": step.ended.repeat(batch.n_agents),
            "infos": InfosOnDemand(partial(batch.infos_by_slot, step, batch.finished)),
            "reports": [batch.report_of(episode, step) for episode in batch.finished],
        }
        return step.obs, step.rewards, step.final_obs, shown

    def _read_wrappers(self, actions: Any, new_obs: Any, rewards: Any, dones: Any, infos: Any) -> tuple[Any, ...]:
        step = self.batch.last_step
        if not np.array_equal(dones, step.ended.repeat(self.batch.n_agents)):
            raise EntityError("A VecEnv wrapper changed when episodes end. Wrap each environment instead.")
        obs = final_obs = self._by_world(new_obs)
        if ends := [infos[slot] for slot in np.flatnonzero(dones)]:
            assert isinstance(new_obs, dict)
            last = {key: array.copy() for key, array in new_obs.items()}
            for key, array in stack([info["terminal_observation"] for info in ends]).items():
                last[key][dones] = array
            final_obs = self._by_world(last)
        paid = np.array(rewards, np.float32).reshape(self.batch.n_worlds, -1)
        shown = {"actions": by_slot(actions), "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}
        return obs, paid, final_obs, shown | {"reports": ends}

    def _by_world(self, obs: Any) -> Arrays:
        """What came out of the wrappers, as [worlds, agents, ...]."""
        teams = (self.batch.n_worlds, self.batch.n_agents)
        return {key: np.array(array).reshape(*teams, *array.shape[1:]) for key, array in obs.items()}

    def _look(self, obs: Arrays) -> None:
        self.view = _view_of(obs, self.batch.state() if self._reader.reads_state else None)
        self._moves = self.batch.moves


class InfosOnDemand(UserList):
    """A dict for each slot costs more than a fast simulator's step, so they are made only if a callback reads them."""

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


def by_slot(array: Any) -> Any:
    array = array if isinstance(array, np.ndarray) else as_tensor(array)
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
