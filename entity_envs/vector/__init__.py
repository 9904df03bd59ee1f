"""Many worlds at once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from entity_envs.errors import EntityError
from entity_envs.history import MAX_FRAMES
from entity_envs.registry import canonical_team, find_adapter, is_factory_id, make_game
from entity_envs.spec import MAX_WORLDS as MAX_WORLDS
from entity_envs.spec import NO_HISTORY, checked_count, checked_names
from entity_envs.vector.additions import WithAdditions
from entity_envs.vector.opponents import Against
from entity_envs.vector.variants import first_to_last, variants_of
from entity_envs.vector.workers import WorkerWorlds
from entity_envs.vector.worlds import Worlds
from entity_envs.vector.wrapped import WrappedWorlds

if TYPE_CHECKING:
    from entity_envs.vector.vec_env import EntityVecEnv

Environment = str | Callable[..., Any]


def make_vec(
    env: Environment | Sequence[Environment],
    n_worlds: int = 1,
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    n_workers: int = 0,
    worker_timeout: float = 600,
    *,
    teams: str | Sequence[str] = (),
    opponents: Any = None,
    all_sides: bool = False,
    sides: Sequence[str] | None = None,
    roles: Sequence[str] = (),
    frames: int = 1,
    last_action: bool = False,
    curriculum: bool | Callable[[float], Sequence[float]] = False,
    frames_in_rows: bool = False,
) -> "EntityVecEnv":
    """Make an SB3 `VecEnv` with one seat for each agent of each world.

    :param env: an environment id, or a function that makes a new wrapped environment or, given `n_worlds`, a batch.
        A list makes a mixture, whose worlds take its entries in turn.
    :param seed: gives distinct, reproducible worlds, the same for any number of workers unless the game is batched
    :param env_kwargs: options of the environment, or arguments of the function. A list makes a mixture too.
    :param n_workers: processes that share the worlds; with 0 they run in this one
    :param worker_timeout: seconds after which a silent worker counts as hung
    :param teams: names that the game knows, or the starts of agents' names. The first team fills the seats.
    :param opponents: who plays the other teams: "random" (the default), a model, a list of these, which the worlds
        take in turn, or a dict by team
    :param all_sides: a mixture in which each of the `teams` fills the seats in turn, as for self-play
    :param sides: the teams that one policy plays. Each agent is shown which of them is its own. With `all_sides` they
        are the `teams` by default, unless the game says that its sides are alike.
    :param roles: the starts of agents' names. Each role gets an actor of its own.
    :param frames: observations that an agent is shown, counting the present one. At most 128
    :param last_action: also show an agent its last action
    :param curriculum: a team learner plays a mixture's first variant most at first, and its last in the end. A function
        from the share of training that is done to a weight for each variant takes the place of that rule.
    :param frames_in_rows: to play a policy that has an earlier frame in the rows of a group that isn't stable
    """
    # SB3 imports torch, which workers don't need.
    from entity_envs.vector.mixture import MixedVecEnv
    from entity_envs.vector.vec_env import EntityVecEnv

    teams = checked_names("The teams", [teams] if isinstance(teams, str) else teams)
    variants = variants_of(env, env_kwargs, teams, all_sides=all_sides)
    if all_sides and len(teams) < 2:
        raise EntityError("all_sides needs the names of at least two teams.")
    if wrong := [each.env for each in variants.values() if not isinstance(each.env, str) and not callable(each.env)]:
        raise EntityError(f"make_vec takes an id or a function that makes an env, not a {type(wrong[0]).__name__}.")
    if checked_count("n_worlds", n_worlds, 1, MAX_WORLDS) < len(variants):
        raise EntityError(f"A mixture of {len(variants)} variants needs at least as many worlds, not {n_worlds}.")
    if curriculum and len(variants) == 1:
        raise EntityError("A curriculum shifts a mixture, and this is a single environment.")
    checked_count("n_workers", n_workers, 0)
    roles = checked_names("The roles", roles)
    history = checked_count("frames", frames, 1, MAX_FRAMES), bool(last_action)

    with ExitStack() as unless_all_goes_well:
        batches: dict[str, Worlds] = {}
        for index, (name, variant) in enumerate(variants.items()):
            followed = NO_HISTORY if frames_in_rows else history
            make_batch = partial(make_worlds, variant.env, variant.options, teams=variant.teams, history=followed)
            count = len(range(index, n_worlds, len(variants)))
            if n_workers:
                own_seed = None if seed is None else seed * len(variants) + index
                batches[name] = WorkerWorlds(make_batch, count, n_workers, worker_timeout, own_seed)
            else:
                batches[name] = make_batch(count)
            unless_all_goes_well.callback(batches[name].close)

        if sides is None:
            alike = all(worlds.info.sides_alike for worlds in batches.values())
            sides = teams if all_sides and not alike else ()
        parts = {}
        for name, worlds in batches.items():
            own_sides = _canonical_sides(variants[name].env, checked_names("The sides", sides))
            if roles or own_sides or history != NO_HISTORY:
                worlds = WithAdditions(worlds, roles, history, own_sides, frames_in_rows)
            parts[name] = EntityVecEnv(Against(worlds) if teams else worlds)

        schedule = partial(first_to_last, len(parts)) if curriculum is True else curriculum or None
        venv = MixedVecEnv(parts, schedule) if len(parts) > 1 else parts[name]
        if opponents is not None:
            venv.set_opponents(opponents)
        unless_all_goes_well.pop_all()
    venv.seed(seed)
    venv.has_own_seed = seed is not None
    return venv


def as_vec_env(env: Any) -> Any:
    """A `VecEnv` from `make_vec` as it is, or one wrapped environment as a batch of one."""
    from stable_baselines3.common.vec_env import VecEnv

    from entity_envs.vector.vec_env import EntityVecEnv, entity_vec_env

    env = env if isinstance(env, VecEnv) else EntityVecEnv(WrappedWorlds([env]))
    entity_vec_env(env)
    return env


def make_worlds(
    env: Environment,
    options: Mapping[str, Any],
    n_worlds: int,
    teams: Sequence[str] = (),
    history: tuple[int, bool] = NO_HISTORY,
) -> Worlds:
    """A batch in this process, on the family's own batched simulator if it has one.

    :param history: what will be added to the first team's observations. Rows that it can't follow are refused.
    """
    if isinstance(env, str) and not is_factory_id(env):
        adapter, name = find_adapter(env)
        if teams:
            team, *_ = (canonical_team(env, team) for team in teams)
            worlds = adapter.make_side(name, n_worlds, team, **options)
            alike = getattr(adapter, "SIDES_ALIKE", False)
            others = {name: replace(info, sides_alike=alike) for name, info in worlds.info.others.items()}
            worlds.info = replace(worlds.info, sides_alike=alike, others=others)
            return worlds
        if hasattr(adapter, "make_worlds"):
            return adapter.make_worlds(name, n_worlds, **options)

    first = make_game(env, options, n_worlds)
    if not isinstance(first, Worlds):
        rest = [make_game(env, options) for _ in range(n_worlds - 1)]
        return WrappedWorlds([first, *rest], teams, history)
    if first.n_worlds != n_worlds:
        raise EntityError(
            f"The factory's batch has {first.n_worlds} worlds, not {n_worlds}. It must take n_worlds, and pass that on."
        )
    if teams:
        first.take_side(teams)
    return first


def _canonical_sides(env: Environment, sides: Sequence[str]) -> Sequence[str]:
    if isinstance(env, str):
        return [canonical_team(env, side) for side in sides]
    return sides
