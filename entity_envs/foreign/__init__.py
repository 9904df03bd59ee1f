"""Other libraries' games, in one of the three forms that `wrap` reads. Importing this loads none of those libraries."""

from typing import Any

import gymnasium as gym
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel

from entity_envs.errors import EntityError
from entity_envs.foreign.batched import BatchedGame
from entity_envs.foreign.tuples import TupleGame, has_tuples
from entity_envs.foreign.turns import TurnGame
from entity_envs.spec import MAX_WORLDS, checked_count


def standard_form(
    env: Any, time_limit: int | None = None, n_worlds: int | None = None
) -> gym.Env | ParallelEnv | BatchedGame:
    """The options are those of `wrap`."""
    if time_limit is not None:
        checked_count("time_limit", time_limit, 0)
    libraries = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    if "jaxmarl" in libraries:
        if any(kind.__name__ == "JaxMARLWrapper" for kind in type(env).__mro__):
            raise EntityError(f"JaxMARL's {type(env).__name__} would be stepped past. Give the environment inside it.")
        from entity_envs.foreign.jaxmarl import JaxMARLGame

        return JaxMARLGame(
            env, 1 if n_worlds is None else checked_count("n_worlds", n_worlds, 1, MAX_WORLDS), time_limit
        )
    if n_worlds is not None:
        raise EntityError(f"n_worlds is for JaxMARL's environments, and this is a {type(env).__name__}.")
    if isinstance(env, gym.Env) and has_tuples(env):
        return TupleGame(env, time_limit)
    if time_limit is not None:
        raise EntityError(
            "time_limit is for games with Tuple spaces and JaxMARL's. Others tell a truncation themselves."
        )
    if isinstance(env, gym.Env | ParallelEnv | BatchedGame):
        return env
    if isinstance(env, AECEnv):
        is_simultaneous = getattr(env, "metadata", {}).get("is_parallelizable")
        return aec_to_parallel(env) if is_simultaneous else TurnGame(env)
    if "vmas" in libraries and hasattr(env, "reset_at"):
        from entity_envs.foreign.vmas import VMASGame

        return VMASGame(env)
    if "entity_envs" in libraries:
        raise EntityError("This batch is in entity form already. Give the game as it was before wrap.")
    if "gym" in libraries:
        raise EntityError(
            f"{type(env).__name__} is an environment of the old package gym, which Gymnasium has replaced. Convert it: "
            "shimmy.GymV26CompatibilityV0(env=...), or GymV21CompatibilityV0 if its step gives four values."
        )
    raise EntityError(
        "wrap takes a Gymnasium or PettingZoo environment, one of VMAS or JaxMARL, or a BatchedGame, "
        f"not {type(env).__name__}."
    )
