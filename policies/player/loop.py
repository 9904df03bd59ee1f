"""The one loop that plays a batch of worlds outside training."""

from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from entity_envs.errors import EntityError
from entity_envs.spaces import EntitySpace, take
from entity_envs.vector.mixture import MixedVecEnv
from entity_envs.vector.normalize import normalization_in, outermost_normalize
from entity_envs.vector.playing import TeamPlayer, team_player
from entity_envs.vector.vec_env import entity_vec_env
from policies.transfer import policy_of


class Moment(NamedTuple):
    """Between choosing actions and taking them."""

    players: list[TeamPlayer]  # One for each variant of a mixture
    actions: np.ndarray  # [seats, ...]
    rewards: np.ndarray  # [seats], of the step before


def play(env: VecEnv, player: Any, deterministic: bool | None = None) -> Generator[Moment, None, None]:
    """Reset the worlds and play on them, through any wrappers, until the generator is closed.

    The other teams are played by the worlds' own opponents, in the same step.

    :param player: a `Player`, a model, or anything else with SB3's `predict`
    """
    batch = entity_vec_env(env)
    with ExitStack() as playing:
        _hold_normalizer(env, player, playing)
        space = env.observation_space
        players = []
        for part in batch.parts:
            info = part.info
            if isinstance(space, EntitySpace) and space != batch.observation_space:  # A wrapper has changed it.
                info = replace(info, observation_space=space)
            players.append(team_player(player, info, deterministic))

        obs = env.reset()
        rewards = np.zeros(env.num_envs, np.float32)
        while True:
            if isinstance(batch, MixedVecEnv):
                actions = _act_in_each_variant(players, batch, obs)
            else:
                actions = _act(players[0], batch.lengths == 0, obs)
            yield Moment(players, actions, rewards)
            obs, rewards, _, _ = env.step(actions)


def _act(player: TeamPlayer, starts: np.ndarray, obs: Any) -> np.ndarray:
    """[seats, ...] -> [seats, ...]"""
    by_world = {
        key: array.reshape(len(starts), len(array) // len(starts), *array.shape[1:]) for key, array in obs.items()
    }
    actions = player.act(by_world, starts)
    return actions.reshape(-1, *actions.shape[2:])


def _act_in_each_variant(players: list[TeamPlayer], batch: MixedVecEnv, obs: Any) -> np.ndarray:
    actions = []
    for player, part, seats, embedding in zip(players, batch.parts, batch.seats, batch.embeddings, strict=True):
        own = _act(player, part.lengths == 0, embedding.cropped(take(obs, seats)))
        actions.append(embedding.union_actions(own))
    return batch.joined(actions)


def _hold_normalizer(env: VecEnv, player: Any, until: ExitStack) -> None:
    """Any normaliser over the worlds stands still, and leaves a player that has its own statistics to those."""
    wrapper = unwrap_vec_normalize(env)
    space = getattr(player, "observation_space", None)
    has_its_own = getattr(policy_of(player), "normalizer", None) or normalization_in(space)
    if wrapper:
        until.callback(setattr, wrapper, "training", wrapper.training)
        wrapper.training = False
    if has_its_own and (outermost := outermost_normalize(env)):
        until.enter_context(outermost.passing_raw())
    trained_under = player.get_vec_normalize_env() if hasattr(player, "get_vec_normalize_env") else None
    if trained_under and trained_under.norm_obs and not (wrapper or normalization_in(space)):
        raise EntityError("This model trained under VecNormalize: score it on worlds under a copy of that.")
