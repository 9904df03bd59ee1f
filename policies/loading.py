"""Opening a model saved by `model.save`, at any number of entities."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import torch as th
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from entity_envs.errors import EntityError
from entity_envs.files import write_whole
from entity_envs.spaces import spec_of
from entity_envs.vector.normalize import EntityNormalize, Normalization, normalization_in
from policies.archive import UnreadSchedule, read_zip
from policies.defaults import Defaults
from policies.migrations import upgraded_attributes
from policies.transfer import check_same_features, put_statistics, put_weights

# Those whose policies extend another's come first.
_SB3_ALGORITHMS = (MaskablePPO, RecurrentPPO, QRDQN, TQC, CrossQ, SAC, TD3, DQN)


def load(
    path: str | Path, env: Any = None, device: th.device | str = "auto", *, trust: bool = False, **kwargs: Any
) -> Any:
    """Load a model of whichever algorithm saved it. Nothing that the file names is imported or run.

    :param env: may have other numbers of entities and agents than the model was trained with, if the
        network is size-free. Its features and action groups must have the same names. At another size
        the optimiser starts afresh.
    :param trust: let the file import and run code, as it must for classes that were defined in a script
    :param kwargs: `custom_objects`, and settings to change, as in SB3's `load`. Unless they give a `seed`,
        the worlds keep their own.
    """
    return _load(None, path, env, device, trust=trust, **kwargs)


class SavedSafely(BaseAlgorithm):
    """Our own algorithms open their files as `load` does, and never leave a part of one."""

    @classmethod
    def load(cls, path: Any, env: Any = None, device: Any = "auto", custom_objects: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        """As `policies.load`, for a model of this class."""
        return _load(cls, path, env, device, custom_objects=custom_objects, **kwargs)

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        if not isinstance(path, str | Path):
            super().save(path, exclude, include)
            return
        content = io.BytesIO()
        super().save(content, exclude, include)
        path = Path(path) if Path(path).suffix else Path(f"{path}.zip")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content.getvalue())

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """As in SB3. The model's statistics come along, and so does any `EntityNormalize` that it trained under."""
        env = _under(normalization_in(self.observation_space), self._wrap_env(env, self.verbose))
        wrapper, policy = unwrap_vec_normalize(env), self.policy
        if isinstance(wrapper, EntityNormalize) and wrapper.norm_obs and getattr(policy, "normalizer", None):
            policy.share_statistics_with(wrapper)  # type: ignore[operator]
            self.observation_space = policy.observation_space
        super().set_env(env, force_reset)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        for value in vars(self).values():
            if isinstance(value, UnreadSchedule):
                raise value.refusal()
        return super()._setup_learn(*args, **kwargs)


def _load(
    algorithm: Any,
    path: Any,
    env: Any,
    device: th.device | str,
    *,
    trust: bool = False,
    custom_objects: Mapping[str, Any] | None = None,
    force_reset: bool = True,
    print_system_info: bool = False,
    **changes: Any,
) -> Any:
    changes = {**(custom_objects or {}), **changes}
    known = {"algorithm_class": algorithm, "learner_class": None} if algorithm else {}
    saved, state_dicts, tensors = read_zip(path, device, known | changes, trust)
    saved = upgraded_attributes(saved)
    algorithm = algorithm or _algorithm_of(saved)
    saved.pop("learner_class", None)
    if shadowed := [name for name in saved if callable(getattr(algorithm, name, None)) and name not in changes]:
        raise EntityError(f"{path} would replace {algorithm.__name__}'s own {shadowed[0]}.")

    # A model that SB3's own `load` opened has lost track of its wrapper, but its last observation hasn't.
    last_obs = saved.get("_last_obs")
    normalization = normalization_in(last_obs.get("own")) if isinstance(last_obs, dict) else None
    normalization = normalization or normalization_in(saved["observation_space"])

    saved_spec, resized = None, False
    if env is not None:
        env = _under(normalization, algorithm._wrap_env(env, saved["verbose"]))
        _refuse_if_normalizer_is_missing(saved, env)
        if resized := not _has_the_saved_size(env, saved):
            saved_spec = _take_spec_from(saved)
            check_same_features(saved_spec, spec_of(env))
        space = Defaults.carried(saved["observation_space"], env.observation_space, saved.get("policy_kwargs"))
        if not unwrap_vec_normalize(env):
            saved["_last_original_obs"] = None
        saved |= {"observation_space": space, "action_space": env.action_space, "n_envs": env.num_envs}
        if force_reset or resized:
            saved["_last_obs"] = None
    elif normalization:
        saved["observation_space"] = copy(saved["observation_space"])
        saved["observation_space"].normalization = normalization

    with keeping_seed_of(env if changes.get("seed") is None else None):
        model = algorithm(policy=saved["policy_class"], env=env, device=device, _init_setup_model=False)
        vars(model).update(saved)
        model._setup_model()
    if saved_spec:
        carried = put_weights(model, state_dicts["policy"], saved_spec)
        carried.require_whole_actor()
        if carried.fresh:
            warnings.warn(f"These parts depend on the size and start afresh: {', '.join(carried.fresh)}.", stacklevel=3)
    else:
        model.set_parameters(state_dicts, exact_match=True, device=device)
        for name, tensor in tensors.items():  # Such as SAC's entropy coefficient.
            if tensor is not None:
                recursive_getattr(model, name).data = tensor.data
    if normalization:
        put_statistics(model, normalization.parts()[1])
    if model.use_sde:
        model.policy.reset_noise()
    return model


@contextmanager
def keeping_seed_of(env: VecEnv | None) -> Iterator[None]:
    """SB3 puts a model's own seed on its worlds, which would then repeat the episodes that it was trained on."""
    seeds = list(env.unwrapped._seeds) if env else []
    yield
    if env:
        env.unwrapped._seeds = seeds


def _under(normalization: Normalization | None, env: VecEnv) -> VecEnv:
    """Worlds that a model can go on training on, if it trained under an `EntityNormalize`."""
    if normalization is None or getattr(unwrap_vec_normalize(env), "norm_obs", False):
        return env
    return normalization.onto(env)


def _refuse_if_normalizer_is_missing(saved: dict[str, Any], env: VecEnv) -> None:
    """Where a zip has no statistics, SB3's copy of the raw observation is the only trace of a normaliser."""
    # SB3's off-policy learners keep that copy without a normaliser too.
    trained_under_one = saved.get("_last_original_obs") is not None and "replay_buffer_class" not in saved
    all_is_saved = hasattr(saved["observation_space"], "under_entity_normalize")
    if trained_under_one and not all_is_saved and not unwrap_vec_normalize(env):
        raise EntityError(
            "This model trained under a normaliser whose statistics aren't in its zip. Wrap the worlds with "
            "EntityNormalize.load(path, worlds), or with EntityNormalize(worlds, norm_obs=False) if it scaled only "
            "rewards."
        )


def _has_the_saved_size(env: Any, saved: dict[str, Any]) -> bool:
    if (env.observation_space, env.action_space) != (saved["observation_space"], saved["action_space"]):
        return False
    # The spaces of teams of one and two are alike, and the state is no part of them.
    state = getattr(getattr(env.unwrapped, "state_space", None), "spec", None)
    if state is not None and saved.get("state_spec") not in (None, state):
        return False
    then = getattr(saved["observation_space"], "spec", None)
    now = getattr(env.observation_space, "spec", None)
    return then is None or now is None or then.n_agents == now.n_agents


def _take_spec_from(saved: dict[str, Any]) -> Any:
    """The spec that the model was trained with. One that the user gave is for the old size, so it is removed."""
    arguments = saved["policy_kwargs"]
    given = arguments.pop("spec", None) or (arguments.get("features_extractor_kwargs") or {}).pop("spec", None)
    return getattr(saved["observation_space"], "spec", given) or spec_of(saved["observation_space"])


def _algorithm_of(saved: dict[str, Any]) -> Any:
    """Team learners record their class. SB3's don't, but the policy and the settings give it away."""
    from policies.sb3.dqn import MaskedDQN  # It extends SavedSafely.

    if saved.get("learner_class"):
        return saved["algorithm_class"].of(saved["learner_class"])
    if "algorithm_class" in saved:
        return saved["algorithm_class"]
    policy = saved["policy_class"]
    for algorithm in (MaskedDQN, *_SB3_ALGORITHMS):
        if issubclass(policy, tuple(algorithm.policy_aliases.values())):
            return DDPG if (saved.get("policy_delay"), saved.get("target_noise_clip")) == (1, 0) else algorithm
    if "n_steps" not in saved:
        raise EntityError(f"The model's policy is a {policy.__name__}: open it with its own algorithm's load.")
    if "cg_max_steps" in saved:
        return TRPO
    return PPO if "clip_range" in saved else A2C
