"""Many worlds at once."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from entity_envs.errors import EntityError
from entity_envs.registry import find_adapter, is_factory_id, make
from entity_envs.spec import checked_count
from entity_envs.vector.workers import WorkerWorlds
from entity_envs.vector.worlds import Worlds
from entity_envs.vector.wrapped import WrappedWorlds

if TYPE_CHECKING:
    from entity_envs.vector.vec_env import EntityVecEnv

MAX_WORLDS = 65_536


def make_vec(
    env: str | Callable[..., Any],
    n_worlds: int = 1,
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    n_workers: int = 0,
    worker_timeout: float = 600,
) -> "EntityVecEnv":
    """Make an SB3 `VecEnv` with one slot for each agent of each world.

    :param env: an environment id, or a function that makes a new wrapped environment
    :param seed: gives distinct, reproducible worlds, the same for any number of workers
    :param env_kwargs: options of the environment, or arguments of the function
    :param n_workers: processes that share the worlds; with 0 they run in this one
    :param worker_timeout: seconds after which a silent worker counts as hung
    """
    from entity_envs.vector.vec_env import EntityVecEnv  # SB3 imports torch, which workers don't need.

    if not isinstance(env, str) and not callable(env):
        raise EntityError(f"make_vec takes an id or a function that makes an env, not a {type(env).__name__}.")
    checked_count("n_worlds", n_worlds, 1, MAX_WORLDS)
    checked_count("n_workers", n_workers, 0)
    make_batch = partial(make_worlds, env, dict(env_kwargs or {}))
    worlds = WorkerWorlds(make_batch, n_worlds, n_workers, worker_timeout) if n_workers else make_batch(n_worlds)
    venv = EntityVecEnv(worlds)
    venv.seed(seed)
    return venv


def make_worlds(env: str | Callable[..., Any], options: Mapping[str, Any], n_worlds: int) -> Worlds:
    """A batch in this process, on the family's own batched simulator if it has one."""
    if isinstance(env, str) and not is_factory_id(env):
        adapter, name = find_adapter(env)
        if hasattr(adapter, "make_worlds"):
            return adapter.make_worlds(name, n_worlds, **options)
    factory = partial(make, env) if isinstance(env, str) else env
    return WrappedWorlds([factory(**options) for _ in range(n_worlds)])
