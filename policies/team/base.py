"""The loop that all team learners share: step the worlds, then update."""

import inspect
import time
import warnings
from abc import abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.spaces import Arrays, stack
from entity_envs.spec import EntitySpec
from entity_envs.vector.vec_env import EntityVecEnv, entity_vec_env
from entity_envs.vector.wrapped import WrappedWorlds
from policies.devices import to_device
from policies.networks.registry import shared_options
from policies.sb3.actor_critic import EntityPolicy
from policies.sb3.base import resolve_spec
from policies.seeding import KeepsWorldsSeed
from policies.team.policy import TeamPolicy
from policies.team.settings import Settings
from policies.team.state import StateSource

_OF_SB3 = (
    *("policy_kwargs", "stats_window_size", "tensorboard_log", "verbose", "device", "seed"),
    *("monitor_wrapper", "use_sde", "sde_sample_freq", "supported_action_spaces"),
)
_STEPS_THAT_SHOW_RIVALS = 8


class View(NamedTuple):
    """Observations [worlds, agents, ...], and the state [worlds, ...] (empty if the learner doesn't read it)."""

    obs: Arrays
    state: Arrays


@dataclass
class Outcome:
    """What a step led to. The arrays are [worlds]; `final` covers only the worlds that ended."""

    reward: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    final: View | None
    stop: bool


class TeamAlgorithm(KeepsWorldsSeed):
    """A learner for a whole team, on the team's reward. `learn(total_timesteps)` counts slots, as SB3 does.

    :param policy: "EntityPolicy"
    :param env: a VecEnv from `make_vec`, under any VecEnv wrappers, or one wrapped environment
    """

    policy: TeamPolicy
    _hidden: Any
    team_policy: ClassVar[type[TeamPolicy]]
    reads_state: ClassVar[bool] = True
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (spaces.Discrete, spaces.Box)
    network_defaults: ClassVar[dict[str, Any]] = {}

    settings_class: ClassVar[type[Settings]]
    settings: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        generic = cls.__init__ is TeamAlgorithm.__init__ and hasattr(cls, "settings_class")
        cls.__signature__ = _signature(cls.settings_class) if generic else None  # type: ignore[attr-defined]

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
        env = None if env is None else self._wrap_env(env)
        if env is not None:
            self._check_actions(env.action_space)
        common = {name: given[name] for name in _OF_SB3 if name in given}
        super().__init__(policy, env, self.settings.learning_rate, support_multi_env=True, **common)
        vars(self).update(vars(self.settings))
        self.algorithm_class = type(self)  # For `policies.load`.
        self.state_spec: EntitySpec | None = None
        self._state_source: StateSource | None = None
        self._steps_that_cancel: float = 0
        self._prepare()
        if given.get("_init_setup_model", True):
            self._setup_model()

    def __setattr__(self, name: str, value: Any) -> None:
        """As in SB3, each setting is an attribute, which a callback may change."""
        if name in self.settings_class.__dataclass_fields__ and "settings" in vars(self):
            self.settings = replace(self.settings, **{name: value})
        super().__setattr__(name, value)

    def _prepare(self) -> None:
        """Set the learner's counters."""

    def _check_actions(self, space: spaces.Space) -> None:
        if not isinstance(space, self.action_spaces):
            raise EntityError(f"{type(self).__name__} needs Discrete actions, not {space}.")
        if isinstance(space, spaces.Box) and not space.is_bounded():
            raise EntityError(f"The actions {space} need finite bounds.")

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = env if isinstance(env, VecEnv) else EntityVecEnv(WrappedWorlds([env]))
        entity_vec_env(env)
        return env

    def _setup_model(self) -> None:
        # SB3's `load` writes the saved settings straight into the attributes.
        self.settings = self.settings_class(**{name: getattr(self, name) for name in vars(self.settings)})
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self._rng = np.random.default_rng(self.seed)
        self._connect_state()
        arguments = self._policy_arguments() | self.policy_kwargs
        given = dict(arguments.get("network_kwargs") or {})
        suitable = shared_options(arguments.get("network", "hpn"), self.network_defaults | given)
        arguments["network_kwargs"] = suitable | given
        policy_class: Any = self.policy_class
        self.policy = policy_class(
            self.observation_space, self.action_space, self.lr_schedule, self.state_spec, **arguments
        )
        self.policy.to(self.device)
        self._last_obs = None

    def _policy_arguments(self) -> dict[str, Any]:
        """What the learner itself puts in `policy_kwargs`."""
        return {}

    def _connect_state(self) -> None:
        if self.reads_state and self.env is not None:
            self._state_source = StateSource(
                self.env, resolve_spec(self.observation_space, self.policy_kwargs.get("spec"))
            )
            self.state_spec = self._state_source.spec

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._connect_state()

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 10,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train. `log_interval` counts rounds of collecting and updating."""
        if self.env is None:
            raise EntityError("This model has no environment: load it with env=, or call set_env.")
        self.reserve_memory()
        restarting = reset_num_timesteps or self._last_obs is None
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        if restarting:
            self._view = self._look()
            self._start_episodes()
        callback.on_training_start(locals(), globals())
        rounds = 0
        while self.num_timesteps < total_timesteps:
            self.policy.set_training_mode(False)
            callback.on_rollout_start()
            with th.no_grad():
                if not self._collect(callback):
                    break
            callback.on_rollout_end()
            self._current_progress_remaining = max(1 - self.num_timesteps / total_timesteps, 0)
            self.policy.set_training_mode(True)
            self._update_learning_rate(self.policy.optimizer)
            self.train()
            rounds += 1
            if log_interval and rounds % log_interval == 0:
                self.dump_logs()
        callback.on_training_end()
        self._finish_learning()
        return self

    def _finish_learning(self) -> None:
        """`learn` is about to return."""

    def reserve_memory(self) -> None:
        """Make whatever training keeps, or refuse if it can't fit. `learn` calls this first."""

    def episodes_snapshot(self) -> dict[str, Any]:
        """What the learner holds of the episodes under way."""
        return {"view": tuple(self._view), "hidden": self._hidden}

    def restore_episodes(self, snapshot: dict[str, Any]) -> None:
        self._start_episodes()
        self._view, hidden = View(*snapshot["view"]), snapshot["hidden"]
        if hidden is not None:
            self._hidden = hidden.to(self.device) if th.is_tensor(hidden) else [h.to(self.device) for h in hidden]

    @abstractmethod
    def _start_episodes(self) -> None:
        """Every world has just been reset."""

    @abstractmethod
    def _collect(self, callback: BaseCallback) -> bool:
        """Step the worlds until an update is due. False if a callback asked to stop."""

    @abstractmethod
    def train(self) -> None:
        """Update the policy from what has been collected."""

    @property
    def n_worlds(self) -> int:
        return self.n_envs // self.policy.n_agents

    @property
    def world_steps(self) -> int:
        return self.num_timesteps // self.policy.n_agents

    def _step_worlds(self, chosen: th.Tensor, callback: BaseCallback) -> Outcome:
        """Step through all of the user's wrappers, and move `_view` on."""
        assert self.env is not None
        actions, n_agents = self.policy.for_env(chosen), self.policy.n_agents
        new_obs, rewards, dones, infos = self.env.step(actions)
        assert isinstance(new_obs, dict)
        self._last_obs, self._last_episode_starts = new_obs, dones
        self.num_timesteps += self.n_envs
        inner = entity_vec_env(self.env).last_step
        ended, final = inner.terminated | inner.truncated, None
        if not np.array_equal(dones, ended.repeat(n_agents)):
            raise EntityError("A VecEnv wrapper changed when episodes end. Wrap each environment instead.")
        if ended.any():
            final_obs = self._by_world(stack([infos[slot]["terminal_observation"] for slot in np.flatnonzero(dones)]))
            final = View(final_obs, self._state_source.final(final_obs) if self._state_source else {})
            self._update_info_buffer(infos, dones)
        self._view = self._look()
        callback.update_locals(locals())
        team_reward = rewards.reshape(-1, n_agents).mean(1, dtype=np.float32)
        self._notice_rivals(inner.rewards)
        return Outcome(team_reward, inner.terminated, ended, final, stop=not callback.on_step())

    def _notice_rivals(self, rewards: np.ndarray) -> None:
        """Warn, once, if the first rewards [worlds, agents] that aren't 0 all cancel within their team."""
        if self._steps_that_cancel < _STEPS_THAT_SHOW_RIVALS and rewards.any():
            cancel = (abs(rewards.sum(1)) <= 1e-5 * abs(rewards).max(1)).all()
            self._steps_that_cancel += rewards.any(1).sum() if cancel else np.inf
            if cancel and self._steps_that_cancel >= _STEPS_THAT_SHOW_RIVALS:
                warnings.warn(
                    "The agents' rewards cancel, as in a zero-sum game, so the team's reward is 0 and nothing can be "
                    "learned. Give wrap the side that learns as team=, and a policy for the other as others=.",
                    stacklevel=2,
                )

    def _look(self) -> View:
        assert isinstance(self._last_obs, dict)
        obs = self._by_world(self._last_obs)
        return View(obs, self._state_source.present(obs) if self._state_source else {})

    def _by_world(self, obs: Arrays) -> Arrays:
        n_agents = self.policy.n_agents
        n_worlds = len(obs["own"]) // n_agents
        by_world = {key: array.reshape(n_worlds, n_agents, *array.shape[1:]) for key, array in obs.items()}
        return {"alive": np.ones((n_worlds, n_agents, 1), np.int8), **by_world}

    def _tensors(self, arrays: Arrays) -> dict[str, th.Tensor]:
        return {key: to_device(array, self.device) for key, array in arrays.items()}

    def _descend(self, loss: th.Tensor, parts: list[th.nn.Module], max_grad_norm: float) -> None:
        """One gradient step on `parts`, each clipped on its own."""
        parameters = [[p for p in part.parameters() if p.requires_grad] for part in parts]
        self.policy.optimizer.zero_grad()
        loss.backward(inputs=[p for group in parameters for p in group])
        for group in filter(None, parameters):
            th.nn.utils.clip_grad_norm_(group, max_grad_norm, foreach=True)
        self.policy.optimizer.step()
        self._n_updates += 1

    def _record(self, steps: list[dict[str, th.Tensor]]) -> None:
        """Log the mean of each figure over an update's gradient steps. This alone waits for the device."""
        means = th.stack([th.stack(list(step.values())).detach() for step in steps]).mean(0).tolist()
        for name, mean in zip(steps[0], means, strict=True):
            if not np.isfinite(mean):
                raise FloatingPointError(f"Training has diverged: {name} is {mean} after {self.world_steps} steps.")
            self.logger.record(f"train/{name}", mean)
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

    def _excluded_save_params(self) -> list[str]:
        return [
            *super()._excluded_save_params(),
            "settings",
            "_state_source",
            "_view",
            "_last_obs",
            "_hidden",
            "_rollout",
            "_staging",
        ]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []


def _signature(settings_class: type[Settings]) -> inspect.Signature:
    """The settings, between SB3's first two arguments and its keywords."""
    parameter, of_sb3 = inspect.Parameter, inspect.signature(BaseAlgorithm).parameters
    parameters = [
        *(parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in ("policy", "env")),
        *inspect.signature(settings_class).parameters.values(),
        parameter("_init_setup_model", parameter.POSITIONAL_OR_KEYWORD, default=True),
        *(of_sb3[name].replace(kind=parameter.KEYWORD_ONLY) for name in _OF_SB3),
    ]
    return inspect.Signature(sorted(parameters, key=lambda each: each.kind))


def merge_axes(tensors: dict[str, th.Tensor], first: int) -> dict[str, th.Tensor]:
    """Join axes `first` and `first + 1`, such as worlds and agents into slots."""
    return {key: tensor.flatten(first, first + 1) for key, tensor in tensors.items()}
