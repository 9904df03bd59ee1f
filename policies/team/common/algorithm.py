"""A collector and a learner, as an SB3 algorithm."""

import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from itertools import count, zip_longest
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.spec import EntitySpec
from entity_envs.vector.mixture import MixedVecEnv
from entity_envs.vector.vec_env import EntityVecEnv, entity_vec_env
from entity_envs.vector.wrapped import WrappedWorlds
from policies.loading import SavedSafely
from policies.migrations import saved_learner_state
from policies.networks.registry import shared_options
from policies.sb3.actor_critic import EntityPolicy
from policies.sb3.base import resolve_spec
from policies.schedules import share_of_rate
from policies.team.common.collector import Collector
from policies.team.common.learner import Figures, Learner
from policies.team.common.mixture import MixedCollector, policy_for
from policies.team.common.policy import TeamPolicy
from policies.team.common.reader import Reader
from policies.team.common.rivals import refuse_declared_rivals
from policies.team.common.settings import Settings
from policies.team.common.state import state_spec_for

_OF_SB3 = (
    *("policy_kwargs", "stats_window_size", "tensorboard_log", "verbose", "device", "seed"),
    *("monitor_wrapper", "use_sde", "sde_sample_freq", "supported_action_spaces"),
)
_OF_THE_LEARNER = {name: name for name in ("settings_class", "reads_state", "action_spaces", "network_defaults")}
_OF_THE_LEARNER["team_policy"] = "policy_class"
_NOT_IN_A_ZIP = ("optimizer", "generator", "episodes")  # SB3 saves the first, and a loaded model starts new episodes.
_STEPS_BETWEEN_PAUSES = 500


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
    network_defaults: ClassVar[dict[str, Any]]

    policy: TeamPolicy
    settings: Any
    learner: Any
    learners: list[Any]
    """One for each variant of a mixture. The first is `learner`."""
    collector: Any
    _absent_slots = 0
    """Over all steps, the agents that a mixture's worlds had fewer than its largest."""
    _share_of_rate = 1.0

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

    def __init__(self, policy: Any, env: Any, *args: Any, **kwargs: Any) -> None:
        signature = _signature(self.settings_class)
        refuse_unknown(f"argument of {type(self).__name__}:", kwargs, signature.parameters)
        given = signature.bind(policy, env, *args, **kwargs).arguments
        names = [setting.name for setting in fields(self.settings_class)]
        self.settings = self.settings_class(**{name: given[name] for name in names if name in given})
        if policy in ("EntityPolicy", EntityPolicy):
            policy = self.team_policy
        if not (isinstance(policy, type) and issubclass(policy, self.team_policy)):
            raise EntityError(f'{type(self).__name__} takes the policy "EntityPolicy", not {policy!r}.')
        if given.get("use_sde"):
            raise EntityError(f"{type(self).__name__} has no state-dependent exploration: leave use_sde off.")
        if env is not None:
            self._check_actions((env := self._wrap_env(env)).action_space)
        common = {name: given[name] for name in _OF_SB3 if name in given}
        super().__init__(policy, env, self.settings.learning_rate, support_multi_env=True, **common)
        vars(self).update(vars(self.settings))
        self.algorithm_class: type = type(self)  # For `policies.load`.
        if type(self).__module__ == __name__:  # `of` made it, so it has no name to be saved by.
            vars(self).update(algorithm_class=TeamAlgorithm, learner_class=self.learner_class)
        self.state_spec: EntitySpec | None = None
        if given.get("_init_setup_model", True):
            self._setup_model()

    def __setattr__(self, name: str, value: Any) -> None:
        """The learner and the collector follow a change of a setting, the policy or the environment."""
        is_set_up = "learner" in vars(self)
        if is_set_up and name in self.settings_class.__dataclass_fields__:
            self.settings = replace(self.settings, **{name: value})
            self._tell_learners(settings=self.settings)
        super().__setattr__(name, value)
        if is_set_up and name == "learning_rate":
            self._setup_lr_schedule()
        if is_set_up and name in ("policy", "env"):
            self._connect()

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = env if isinstance(env, VecEnv) else EntityVecEnv(WrappedWorlds([env]))
        entity_vec_env(env)
        return env

    def _check_actions(self, space: spaces.Space) -> None:
        if not isinstance(space, self.action_spaces):
            kinds = " or ".join(kind.__name__ for kind in self.action_spaces)
            raise EntityError(f"{type(self).__name__} needs {kinds} actions, not {space}.")
        if isinstance(space, spaces.Box) and not space.is_bounded():
            raise EntityError(f"The actions {space} need finite bounds.")

    def _setup_model(self) -> None:
        # SB3's `load` has written what was saved straight into the attributes.
        self.settings = self.settings_class(**{name: getattr(self, name) for name in vars(self.settings)})
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        arguments = self._policy_arguments() | self.policy_kwargs
        if self.reads_state and self.env is not None:
            spec = resolve_spec(self.observation_space, arguments.get("spec"))
            self.state_spec = state_spec_for(entity_vec_env(self.env), spec)
        given = dict(arguments.get("network_kwargs") or {})
        suitable = shared_options(arguments.get("network", "hpn"), self.network_defaults | given)
        arguments["network_kwargs"] = suitable | given
        policy_class: Any = self.policy_class
        self.policy = policy_class(
            self.observation_space, self.action_space, self.lr_schedule, self.state_spec, **arguments
        ).to(self.device)
        self.learner = self.learner_class(self.policy, self.settings, np.random.default_rng(self.seed))
        self.learner.load_state_dict(self.learner.state_dict() | saved_learner_state(vars(self)))
        self._connect()

    def _policy_arguments(self) -> dict[str, Any]:
        """What the algorithm itself puts in `policy_kwargs`."""
        return {}

    def _connect(self) -> None:
        self.learner.policy, self.learners = self.policy, [self.learner]
        if (env := self.env) is not None:
            if isinstance(batch := entity_vec_env(env), MixedVecEnv):
                self.learner.policy, *others = (policy_for(part, env, self.policy) for part in batch.parts)
                self.learners += [self.learner_class(policy, self.settings, self.learner.rng) for policy in others]
            for learner, part in zip(self.learners, batch.parts, strict=True):
                learner.read, learner.endless_after = Reader(learner.policy, env), part.info.endless_after
                learner.n_worlds, learner.share = part.n_worlds, part.n_worlds / batch.n_worlds
            if isinstance(batch, MixedVecEnv):
                self.collector = MixedCollector(env, batch, self.learners)
            else:
                self.collector = Collector(env, self.learner)
        self._tell_learners(lead=self.learner, world_steps=self.world_steps)
        self._last_obs = None

    @property
    def n_worlds(self) -> int:
        return self.n_envs // self.policy.n_agents if self.env is None else entity_vec_env(self.env).n_worlds

    @property
    def world_steps(self) -> int:
        return (self.num_timesteps + self._absent_slots) // self.policy.n_agents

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
        self.reserve_memory()
        restarting = reset_num_timesteps or self._last_obs is None
        if reset_num_timesteps:
            self._absent_slots = 0
        slots = total_timesteps * self.policy.n_agents if in_world_steps else total_timesteps
        with self.collector.passing_raw():
            total_timesteps, callback = self._setup_learn(
                slots, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
            )
        total = total_timesteps + in_world_steps * self._absent_slots

        def progress() -> float:
            return (self.num_timesteps + in_world_steps * self._absent_slots) / total if total else 1

        self._tell_learners(world_steps=self.world_steps, progress_remaining=max(1 - progress(), 0))
        if restarting:
            self.collector.begin(self._last_obs)
        callback.on_training_start(locals(), globals())
        rounds, this_call = count(1), 1 - progress()
        while progress() < 1:
            self._set_training_mode(False)
            callback.on_rollout_start()
            before = progress()
            if not self._collect(callback, progress):
                break
            callback.on_rollout_end()
            self._current_progress_remaining = max(1 - progress(), 0)
            self._share_of_rate = share_of_rate(
                self._current_progress_remaining / this_call,
                (progress() - before) / this_call,
                anneal=self.settings.anneal and not callable(self.learning_rate),
            )
            if self._learners_due():
                self.train()
            if log_interval and next(rounds) % log_interval == 0:
                self.dump_logs()
        callback.on_training_end()
        for learner in self.learners:
            learner.finish()
        self.collector.finish()
        return self

    def _collect(self, callback: BaseCallback, progress: Callable[[], float]) -> bool:
        """Step until an update is due. False if a callback asked to stop."""
        batch = self.collector.batch
        self.collector.start_round(progress())
        for steps in count(1):
            with th.no_grad():
                shown = self.collector.step()
            self.num_timesteps += batch.slots_stepped
            self._absent_slots += batch.worlds_stepped * batch.n_agents - batch.slots_stepped
            self._tell_learners(world_steps=self.world_steps)
            self._last_obs, self._last_episode_starts = shown["new_obs"], shown["dones"]
            self._episode_num += len(batch.finished)
            self._update_info_buffer(shown["reports"], np.ones(len(shown["reports"]), bool))
            callback.update_locals(shown)
            if not callback.on_step():
                return False
            # However long an episode is, a run must get the chance to checkpoint and stop.
            pause = steps == _STEPS_BETWEEN_PAUSES or progress() >= 1
            if self._learners_due() or (pause and self.learner.can_pause):
                break
        return True

    def train(self) -> None:
        """Update the policy from what has been collected."""
        self._set_training_mode(True)
        rate = self._share_of_rate * self.lr_schedule(self._current_progress_remaining)
        update_learning_rate(self.policy.optimizer, rate)
        self.logger.record("train/learning_rate", rate)
        self._tell_learners(progress_remaining=self._current_progress_remaining)
        updates = [learner.update() or () for learner in self._learners_due() or self.learners]
        self._record(figures for turn in zip_longest(*updates, fillvalue={}) for figures in turn)

    def _learners_due(self) -> list[Learner]:
        return [learner for learner in self.learners if learner.update_due()]

    def _tell_learners(self, **values: Any) -> None:
        for learner in self.learners:
            vars(learner).update(values)

    def _set_training_mode(self, training: bool) -> None:
        for policy in {self.policy, *(learner.policy for learner in self.learners)}:
            policy.set_training_mode(training)

    def reserve_memory(self) -> None:
        """Make whatever training keeps, or refuse if it can't fit. `learn` calls this first."""
        if self.env is None:
            raise EntityError("This model has no environment: load it with env=, or call set_env.")
        for learner, part in zip(self.learners, entity_vec_env(self.env).parts, strict=True):
            if not learner.own_rewards:
                refuse_declared_rivals(part.info)
            learner.prepare()

    def episodes_snapshot(self) -> dict[str, Any]:
        """What the learner holds of the episodes under way."""
        return self.learner.state_dict()["episodes"]

    def restore_episodes(self, snapshot: dict[str, Any]) -> None:
        """Go on with those episodes, once the worlds have been put back."""
        self.learner.load_state_dict(self.learner.state_dict() | {"episodes": snapshot})
        self.collector.resume()
        self._last_obs = self.collector.batch.present_obs()

    def _record(self, steps: Iterable[Figures]) -> None:
        """Log the mean of each figure over an update's gradient steps. This alone waits for the device."""
        by_name = defaultdict(list)
        for figures in steps:
            for name, value in figures.items():
                by_name[name].append(th.as_tensor(value).detach().float())
        for name, values in by_name.items():
            if not np.isfinite(mean := th.stack(values).mean().item()):
                raise FloatingPointError(f"Training has diverged: {name} is {mean} after {self.world_steps} steps.")
            self.logger.record(name if "/" in name else f"train/{name}", mean)
        self._n_updates = self.learner.n_updates
        if by_name:
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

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

    def save(self, path: Any, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self.learner_state = {key: part for key, part in self.learner.state_dict().items() if key not in _NOT_IN_A_ZIP}
        super().save(path, exclude, include)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "settings", "learner", "learners", "collector", "_last_obs"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []


def _signature(settings_class: type[Settings]) -> inspect.Signature:
    """The settings, between SB3's first two arguments and its keywords."""
    parameter, of_sb3 = inspect.Parameter, inspect.signature(BaseAlgorithm).parameters
    parameters = [
        *(parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in ("policy", "env")),
        *inspect.signature(settings_class, eval_str=True).parameters.values(),
        parameter("_init_setup_model", parameter.POSITIONAL_OR_KEYWORD, default=True),
        *(of_sb3[name].replace(kind=parameter.KEYWORD_ONLY) for name in _OF_SB3),
    ]
    return inspect.Signature(sorted(parameters, key=lambda each: each.kind))
