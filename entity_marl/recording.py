"""Playing a run, a player or a script: to record its episodes, or as a teacher."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from entity_envs import EntityError
from entity_envs.arrays import all_on_host, on_host
from entity_envs.errors import endless_episode
from entity_envs.spaces import Arrays, stack, take
from entity_envs.vector.playing import RANDOM
from entity_envs.vector.vec_env import entity_vec_env
from entity_envs.vector.worlds import WorldsInfo
from entity_marl.isolation import own_randomness, using_threads
from entity_marl.models import make_worlds
from entity_marl.restoring import with_declared_teams
from entity_marl.settings.code import Given, is_code, load, named, named_player
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.gate import admit, without_game
from entity_marl.settings.resolving import resolve
from entity_marl.settings.teams import usual_opponent, with_teams
from entity_marl.settings.values import Episodes as Count
from entity_marl.settings.values import Seed, validated
from entity_marl.store.players import open_trained
from entity_marl.trained import Trained
from policies.evaluation import Evaluation
from policies.imitation.episodes import INDEX, Episodes, Recording
from policies.player.loop import play

_RECORDING_SEED = 2**98
"""Added to a seed, it gives worlds on which no run is trained, tested or scored."""
_WORLDS = 16

_log = logging.getLogger(__name__)


def player_named(name: str, team: WorldsInfo, code: Sequence[str] = ()) -> Any:
    """What `policies.evaluate` takes, from a run, a player, a zip, "random" or "package.module:name".

    :param code: all that the caller has named
    """
    if name == RANDOM and not isinstance(name, Given):
        return RANDOM
    if is_code(name):
        found = load(name)
        return found() if isinstance(found, type) else found
    folder = open_trained(name).of(team.team or None)
    config = replace(admit(without_game(folder.config()), code), device="cpu")
    return Trained.read(folder, config).opponent(team)


def imitated(name: str, team: WorldsInfo, code: Sequence[str]) -> Any:
    """What `--imitate` names."""
    if not is_code(name) and Path(name, INDEX).is_file():
        return Episodes(name)
    return player_named(name, team.before_additions or team, code)


def record(
    env: Any,
    policy: Any,
    out: str | Path,
    episodes: int = 200,
    *,
    env_arg: Mapping[str, Any] | None = None,
    teams: Sequence[str] = (),
    seed: int = 0,
    net: Sequence[str] = (),
) -> Evaluation:
    """Save episodes for `imitate`, each as it ends, and give their score.

    :param env: as for `train`
    :param policy: a run, a player's folder, a zip, "random", or a function or a class with `predict`, or its name
    :param out: a new or empty folder
    :param teams: by default those that the game declares. The first is recorded, and the others
        are played by the game's script, or else at random.
    :param net: the policy's network, if it is your own "package.module:name"
    """
    episodes, seed = validated("episodes", episodes, Count), validated("seed", seed, Seed)
    config = TrainConfig.from_dict({"env": named(env), "env_arg": dict(env_arg or {}), "teams": list(teams)})
    config = with_declared_teams(config)
    if config.teams:
        config = replace(config, opponent=usual_opponent(with_teams(config)))
    config = resolve(replace(config, worlds=min(episodes, _WORLDS), workers=0))
    if len(config.variants()) > 1:
        raise EntityError("A folder holds the episodes of one environment. Record each on its own.")
    with using_threads(1), own_randomness(_RECORDING_SEED + seed), closing(make_worlds(config)) as worlds:
        batch = entity_vec_env(worlds)
        batch.seed(_RECORDING_SEED + seed)
        player = player_named(named_player(policy), batch.info, net)
        score = _play_into(Path(out), batch, player, episodes)
    _log.info(f"{score}\nThe episodes are in {out}.")
    return score


def _play_into(folder: Path, batch: Any, player: Any, episodes: int) -> Evaluation:
    """Each world plays a fixed share, since the first episodes to end are the short ones."""
    to_play = np.bincount(np.arange(episodes) % batch.n_worlds)
    under_way: list[list[Arrays]] = [[] for _ in to_play]
    played = []
    with closing(play(batch, player)) as moments:
        moment = next(moments)  # A player that doesn't fit is refused here, before a folder is made.
        saved = Episodes.create(folder, batch.info)
        while to_play.any():
            obs = all_on_host(batch.obs)
            actions = moment.actions.reshape(batch.n_worlds, batch.n_agents, *moment.actions.shape[1:])
            moment = next(moments)
            step = batch.last_step
            columns = obs | {"(actions)": actions, "(rewards)": on_host(step.rewards)}
            for world in np.flatnonzero(to_play):
                under_way[world].append({key: array[world].copy() for key, array in columns.items()})
                if len(under_way[world]) > batch.info.endless_after:
                    raise endless_episode(len(under_way[world]))
            for episode in batch.finished:
                if to_play[episode.world]:
                    final = take(all_on_host(step.final_obs), [episode.world])
                    saved.add(_recording_of(under_way[episode.world], final, bool(step.terminated[episode.world])))
                    under_way[episode.world] = []
                    to_play[episode.world] -= 1
                    played.append(episode)
    return Evaluation.of(played)


def _recording_of(steps: list[Arrays], final: Arrays, terminated: bool) -> Recording:
    columns = stack(steps)
    obs = {key: np.concatenate([columns[key], last]) for key, last in final.items()}
    return Recording(obs, columns["(actions)"], columns["(rewards)"], terminated)
