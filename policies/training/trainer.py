"""The one loop of training, for one team or for several that share their worlds."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from entity_envs.vector.vec_env import entity_vec_env

State = dict[str, Any]
"""A tree of arrays, tensors and plain values. It shares memory with the model, so save it before training goes on."""


class Trainer:
    """At each step every team acts, the game moves once, and every team observes. A team updates when its round ends.

    :param trainees: one for each team, all of which have begun
    """

    def __init__(self, trainees: Sequence["Trainee"]) -> None:
        self.trainees = trainees

    def iterate(self) -> Iterator[None]:
        """Train to the end, or until a callback stops it. It yields wherever `state_dict` holds all that is needed."""
        unfinished = [trainee for trainee in self.trainees if trainee.progress < 1]
        while unfinished:
            if self._can_be_saved():
                yield
            for trainee in self.trainees:
                if not trainee.in_round:
                    trainee.start_round()
                trainee.act()
            goes_on = [trainee.observe() for trainee in self.trainees]
            if not all(goes_on):
                break
            for trainee in self.trainees:
                if trainee.round_is_over():
                    trainee.end_round()
                    if trainee.progress >= 1 and trainee in unfinished:
                        unfinished.remove(trainee)
        for trainee in self.trainees:
            trainee.finish()

    def state_dict(self) -> list[State]:
        """For each team, all on which the rest of training depends, but for the policy's weights."""
        return [trainee.state_dict() for trainee in self.trainees]

    def _can_be_saved(self) -> bool:
        first, *others = self.trainees
        return not first.in_round and all(trainee.can_be_saved for trainee in others)


class Trainee(ABC):
    """A model's part in the loop. A round is the steps from one of its updates to the next.

    :ivar in_round: whether a round has started and not yet ended
    :ivar stopped: whether a callback has stopped training, so that the model may not have seen the last step
    """

    callback: BaseCallback
    counters: tuple[str, ...] = ("num_timesteps", "_n_updates", "_episode_num", "_current_progress_remaining")
    """The model's attributes that are part of the state."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.batch = entity_vec_env(model.get_env())
        self.in_round = False
        self.stopped = False

    @abstractmethod
    def begin(self, total_timesteps: int, callback: Any = None, **options: Any) -> None:
        """Get ready, as the model's `learn` does with these arguments."""

    @property
    @abstractmethod
    def progress(self) -> float:
        """The share of training that is done."""

    @property
    def can_be_saved(self) -> bool:
        return True

    def start_round(self) -> None:
        self.in_round = True
        self.callback.on_rollout_start()

    @abstractmethod
    def act(self) -> None:
        """Choose actions, and announce them to the worlds."""

    @abstractmethod
    def observe(self) -> bool:
        """Take in the step. False if a callback asks to stop."""

    @abstractmethod
    def round_is_over(self) -> bool: ...

    def end_round(self) -> None:
        """A subclass goes on to update the policy."""
        self.in_round = False
        self.callback.on_rollout_end()

    def finish(self) -> None:
        self.callback.on_training_end()

    def state_dict(self) -> State:
        model = self.model
        learner = self._learner_state() | {
            "counters": {name: getattr(model, name) for name in self.counters},
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "torch": th.get_rng_state(),
            "cuda": th.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
        }
        wrapper = model.get_vec_normalize_env()
        return {
            "learner": learner,
            "worlds": None if self.stopped else self.batch.snapshot(),
            "normalizer": wrapper and wrapper.episodes_snapshot(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Call it before `begin`, on a model that has its weights. Without "worlds", new episodes will start."""
        model, learner = self.model, state["learner"]
        mid_episode = state["worlds"] is not None
        if mid_episode:
            self.batch.restore(state["worlds"])
            if wrapper := model.get_vec_normalize_env():
                wrapper.restore_episodes(state["normalizer"])
        self._load_learner_state(learner, mid_episode)
        vars(model).update({name: learner["counters"][name] for name in self.counters if name in learner["counters"]})
        random.setstate(learner["python"])
        np.random.set_state(learner["numpy"])
        th.set_rng_state(learner["torch"])
        if model.device.type == "cuda" and learner["cuda"] is not None:
            th.cuda.set_rng_state(learner["cuda"], model.device)

    @abstractmethod
    def _learner_state(self) -> State:
        """It has a "replay", which is None if the model keeps none."""

    @abstractmethod
    def _load_learner_state(self, state: Mapping[str, Any], mid_episode: bool) -> None:
        """If "replay" is None, the model's stays empty."""
