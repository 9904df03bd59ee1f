"""SB3's interface to a learner."""

import inspect
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from itertools import zip_longest
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecEnv

from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.spaces import boxes_in
from entity_envs.spec import EntitySpec
from entity_envs.vector import as_vec_env
from entity_envs.vector.mixture import MixedVecEnv
from entity_envs.vector.vec_env import entity_vec_env
from policies.defaults import Defaults
from policies.forms import refuse_forms, refuse_processes
from policies.loading import SavedSafely
from policies.migrations import saved_learner_state
from policies.networks.registry import AUTO, shared_options
from policies.ranks import Ranks
from policies.sb3.actor_critic import EntityPolicy
from policies.sb3.base import resolve_spec
from policies.team.common.collector import Collector
from policies.team.common.learner import Figures, Learner
from policies.team.common.mixture import MixedCollector, policy_for
from policies.team.common.policy import TeamPolicy
from policies.team.common.reader import Reader
from policies.team.common.rivals import refuse_declared_rivals
from policies.team.common.settings import Settings
from policies.team.common.state import state_spec_for
from policies.training.team import TeamTrainee
from policies.training.trainer import Trainer

_OF_SB3 = ("policy_kwargs", "stats_window_size", "tensorboard_log", "verbose", "device", "seed")
_OF_THE_LEARNER = {
    "settings_class": "settings_class",
    "reads_state": "reads_state",
    "action_spaces": "action_spaces",
    "forms": "forms",
    "network_defaults": "network_defaults",
    "team_policy": "policy_class",
}
"""The algorithm's class attributes, and the learner's that they follow from."""
_NOT_IN_A_ZIP = ("optimizer", "generator", "episodes")  # SB3 saves the first, and a loaded model starts new episodes.


class TeamAlgorithm(SavedSafely):
    """Trains a whole team with its `learner_class`. `learn(total_timesteps)` counts seats, as SB3 does.

    Its keywords are the fields of the learner's settings, and SB3's `policy_kwargs`, `seed`, `device`, `verbose`,
    `tensorboard_log` and `stats_window_size`. Each setting is also an attribute, which a callback may change.

    :param policy: "EntityPolicy"
    :param env: a VecEnv from `make_vec`, under any VecEnv wrappers, or one wrapped environment
    """

    learner_class: ClassVar[type[Learner]]
    # These follow from it, unless a subclass sets them.
    team_policy: ClassVar[type[TeamPolicy]]
    settings_class: ClassVar[type[Settings]]
    reads_state: ClassVar[bool]
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]]
    forms: ClassVar[frozenset[str]]
    network_defaults: ClassVar[dict[str, Any]]

    policy: TeamPolicy
    settings: Any
    learner: Any
    learners: list[Any]
    """One for each variant of a mixture. The first is `learner`."""
    collector: Any = None
    ranks = Ranks()
    share_of_rate = 1.0
    """What annealing leaves of the learning rate."""
    shares_of_a_run: Schedule | None = None
    """That share, by how much of a run remains. It covers the whole run, however often that is resumed."""
    _absent_slots = 0
    """Over all steps, the agents that a mixture's worlds had fewer than its largest."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if learner := vars(cls).get("learner_class"):
            # What it leaves as it was stays as the algorithm had it: MAPPO with another learner still reads the state.
            replaced = getattr(super(cls, cls), "learner_class", None)
            for name, its_name in _OF_THE_LEARNER.items():
                if name not in vars(cls) and getattr(learner, its_name) != getattr(replaced, its_name, None):
                    setattr(cls, name, getattr(learner, its_name))
        generic = cls.__init__ is TeamAlgorithm.__init__ and hasattr(cls, "settings_class")
        cls.__signature__ = _signature(cls.settings_class) if generic else None  # type: ignore[attr-defined]

    @staticmethod
    def of(learner_class: type[Learner]) -> "type[TeamAlgorithm]":
        """The algorithm that trains with a learner of your own."""
        if not (isinstance(learner_class, type) and issubclass(learner_class, Learner)):
            raise EntityError(f"{learner_class!r} is no subclass of policies.Learner.")
        attributes = {"learner_class": learner_class, "__doc__": learner_class.__doc__, "__module__": __name__}
        return type(learner_class.__name__, (TeamAlgorithm,), attributes)

    def __init__(self, policy: Any, env: Any, *, _init_setup_model: bool = True, **kwargs: Any) -> None:
        signature = _signature(self.settings_class)
        refuse_unknown(f"argument of {type(self).__name__}:", kwargs, signature.parameters)
        of_sb3 = {name: kwargs.pop(name) for name in _OF_SB3 if name in kwargs}
        self.settings = self.settings_class(**kwargs)
        if policy in ("EntityPolicy", EntityPolicy):
            policy = self.team_policy
        if not (isinstance(policy, type) and issubclass(policy, self.team_policy)):
            raise EntityError(f'{type(self).__name__} takes the policy "EntityPolicy", not {policy!r}.')
        if env is not None:
            env = self._wrap_env(env)
            self._check_actions(env.action_space)
        super().__init__(policy, env, self.settings.learning_rate, support_multi_env=True, **of_sb3)
        vars(self).update(vars(self.settings))
        self.algorithm_class: type = type(self)  # For `policies.load`.
        if type(self).__module__ == __name__:  # `of` made it, so it has no name to be saved by.
            vars(self).update(algorithm_class=TeamAlgorithm, learner_class=self.learner_class)
        self.state_spec: EntitySpec | None = None
        if _init_setup_model:
            self._setup_model()

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 10,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        in_world_steps: bool = False,
    ) -> Self:
        """Train. `log_interval` counts rounds of collecting and updating.

        :param in_world_steps: `total_timesteps` counts the steps of a world, whatever the size of its team
        """
        self._require_env()
        trainee = TeamTrainee(self)
        trainee.begin(
            total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar, in_world_steps
        )
        for _ in Trainer([trainee]).iterate():
            pass
        return self

    def train(self) -> None:
        """Update the policy from what has been collected."""
        self.set_training_mode(True)
        self.policy.pool_statistics(self.ranks)
        self.learner.set_learning_rate(self.lr_schedule(self._current_progress_remaining), self.share_of_rate)
        self.logger.record("train/learning_rate", self.policy.optimizer.param_groups[0]["lr"])
        for learner in self.learners:
            learner.progress_remaining = self._current_progress_remaining
        updates = [learner.update() or () for learner in self.learners_due() or self.learners]
        # The variants of a mixture take their gradient steps in turns.
        self._record(figures for turn in zip_longest(*updates, fillvalue={}) for figures in turn)

    def save(self, path: Any, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self.learner_state = {key: part for key, part in self.learner.state_dict().items() if key not in _NOT_IN_A_ZIP}
        super().save(path, exclude, include)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._connect()

    def train_among(self, ranks: Ranks) -> None:
        """From now on it is one of a data-parallel run's models. All start from the leader's weights.

        :meta private:
        """
        refuse_processes(type(self))
        self.ranks = ranks
        ranks.take_weights_of_the_leader(self.policy)
        self._connect()

    @property
    def n_worlds(self) -> int:
        return self.n_envs // self.policy.n_agents if self.env is None else entity_vec_env(self.env).n_worlds

    @property
    def world_steps(self) -> int:
        return (self.num_timesteps + self._absent_slots) // self.policy.n_agents

    def read_settings(self) -> None:
        """Take the settings from the attributes, which a user or `load` may have changed."""
        present = {setting.name: getattr(self, setting.name) for setting in fields(self.settings)}
        if all(value is getattr(self.settings, name) for name, value in present.items()):
            return
        new_rate = present["learning_rate"] is not self.settings.learning_rate
        self.settings = self.settings_class(**present)
        vars(self).update(vars(self.settings))
        if new_rate:
            self._setup_lr_schedule()
        for learner in getattr(self, "learners", ()):
            learner.settings = self.settings

    def reserve_memory(self) -> None:
        """Make whatever training keeps, or refuse if it can't fit. `learn` calls this first."""
        env = self._require_env()
        self.read_settings()
        if self._connected != (env, self.policy):
            self._connect()
        for learner, part in zip(self.learners, entity_vec_env(env).parts, strict=True):
            if not learner.own_rewards:
                refuse_declared_rivals(part.info)
            learner.prepare()

    def learners_due(self) -> list[Learner]:
        return [learner for learner in self.learners if learner.update_due()]

    def set_training_mode(self, training: bool) -> None:
        for policy in {self.policy, *(learner.policy for learner in self.learners)}:
            policy.set_training_mode(training)

    def dump_logs(self) -> None:
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", np.mean([episode["r"] for episode in self.ep_info_buffer]))
            self.logger.record("rollout/ep_len_mean", np.mean([episode["l"] for episode in self.ep_info_buffer]))
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", np.mean(self.ep_success_buffer))
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.record("time/world_steps", self.world_steps)
        self.logger.dump(self.num_timesteps)

    def _setup_model(self) -> None:
        spec = resolve_spec(self.observation_space, self.policy_kwargs.get("spec"))
        for name, value in self.settings_class.by_spec(spec).items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        self.read_settings()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        arguments = self._policy_arguments() | self.policy_kwargs
        if self.reads_state and self.env is not None:
            self.state_spec = state_spec_for(entity_vec_env(self.env), spec, join_views=not arguments.get("deep_set"))
        given = dict(arguments.get("network_kwargs") or {})
        defaults = Defaults(self.observation_space, arguments.get("spec"))
        arguments["network"] = defaults.network(arguments.get("network", AUTO), spec, given)
        suitable = shared_options(arguments["network"], defaults.of_learner(self.network_defaults) | given)
        arguments["network_kwargs"] = suitable | given
        refuse_forms(type(self).__name__, self.forms, spec, given)
        policy_class: Any = self.policy_class
        self.policy = policy_class(
            self.observation_space, self.action_space, self.lr_schedule, self.state_spec, **arguments
        ).to(self.device)
        self.learner = self.learner_class(self.policy, self.settings, np.random.default_rng(self.seed))
        self.learner.load_state_dict(self.learner.state_dict() | saved_learner_state(vars(self)))
        self.learners = [self.learner]
        self._connect()

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = FloatSchedule(self.settings.base_rate)

    def _policy_arguments(self) -> dict[str, Any]:
        """What the algorithm itself puts in `policy_kwargs`."""
        return {}

    def _connect(self) -> None:
        """Fit the learners and the collector to the present worlds. Those that have a replay keep it."""
        self._connected = (self.env, self.policy)
        self._last_obs = None
        if self.env is None:
            return
        batch = entity_vec_env(self.env)
        self.learners = self.learners[: len(batch.parts)]
        for index, part in enumerate(batch.parts):
            policy = policy_for(part, self.env, self.policy) if isinstance(batch, MixedVecEnv) else self.policy
            if index == len(self.learners):
                self.learners.append(self.learner_class(policy, self.settings, self.learner.rng))
            learner = self.learners[index]
            learner.policy = policy
            learner.read = Reader(policy, self.env)
            learner.endless_after = part.info.endless_after
            learner.n_worlds = part.n_worlds
            learner.share = part.n_worlds / batch.n_worlds
            learner.lead = self.learner
            learner.ranks = self.ranks
            learner.world_steps = self.world_steps
        if isinstance(batch, MixedVecEnv):
            self.collector = MixedCollector(self.env, batch, self.learners)
        else:
            self.collector = Collector(self.env, self.learner)

    def _record(self, steps: Iterable[Figures]) -> None:
        """Log the mean of each figure over an update's gradient steps."""
        by_name: dict[str, list[Any]] = defaultdict(list)
        for figures in steps:
            for name, value in figures.items():
                by_name[name].append(value.detach() if isinstance(value, th.Tensor) else value)
        means: dict[str, Any] = {}
        for name, values in by_name.items():
            means[name] = th.stack(values).float().mean() if th.is_tensor(values[0]) else np.mean(values)
        # Those on the device are read together, so that an update waits for it once.
        on_device = [name for name in means if th.is_tensor(means[name]) and means[name].device == self.policy.device]
        if on_device:
            means.update(zip(on_device, th.stack([means[name] for name in on_device]).tolist(), strict=True))
        for name, mean in zip(means, map(float, means.values()), strict=True):
            if not np.isfinite(mean):
                raise FloatingPointError(f"Training has diverged: {name} is {mean} after {self.world_steps} steps.")
            self.logger.record(name if "/" in name else f"train/{name}", mean)
        self._n_updates = self.learner.n_updates
        if by_name:
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _require_env(self) -> VecEnv:
        if self.env is None:
            raise EntityError("This model has no environment: load it with env=, or call set_env.")
        return self.env

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return as_vec_env(env)

    def _check_actions(self, space: spaces.Space) -> None:
        if not isinstance(space, self.action_spaces):
            kinds = " or ".join(kind.__name__ for kind in self.action_spaces)
            raise EntityError(f"{type(self).__name__} needs {kinds} actions, not {space}.")
        if not all(box.is_bounded() for box in boxes_in(space)):
            raise EntityError(f"The actions {space} need finite bounds.")

    def _excluded_save_params(self) -> list[str]:
        ours = ["settings", "learner", "learners", "collector", "_connected", "_last_obs", "shares_of_a_run", "ranks"]
        return [*super()._excluded_save_params(), *ours]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []


def _signature(settings_class: type[Settings]) -> inspect.Signature:
    """The settings, between SB3's first two arguments and its keywords."""
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("policy", "env")]
    settings = inspect.signature(settings_class, eval_str=True).parameters.values()
    parameters += [setting.replace(kind=inspect.Parameter.KEYWORD_ONLY) for setting in settings]
    of_sb3 = inspect.signature(BaseAlgorithm).parameters
    parameters += [of_sb3[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in _OF_SB3]
    return inspect.Signature(parameters)
