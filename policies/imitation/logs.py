"""A user's own logs as recorded episodes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.foreign.mask_forms import MASK_NAMES, flags_of
from entity_envs.layers import layers
from entity_envs.spaces import Arrays, stack, take
from entity_envs.vector.world import World, each_side
from entity_envs.wrappers.parallel import EntityParallelEnv
from entity_envs.wrappers.translator import Translator
from policies.imitation.episodes import INDEX, Episodes, Recording

_KEYS = ("observations", "actions", "rewards", "terminated")


def write_episodes(
    folder: str | Path, env: Any, episodes: Iterable[Mapping[str, Any]], teams: Sequence[str] | None = None
) -> int:
    """Save logs of a game for `--imitate`, one episode at a time. Gives their number. If one is refused, none is kept.

    :param env: the game from `entity_envs.wrap`, which translates the observations. It isn't played.
    :param episodes: each has lists with an entry for each step: "observations" in the game's own form or the wrapped
        one's, "actions" as the wrapped game takes them, and optionally "rewards". For a team, each entry is a dict by
        agent, and an agent without an action is out of play. "terminated" is false if a time limit ended the episode.
    :param teams: by default those that the game declares. Only the first one's agents are saved.
    """
    if teams is None:
        declared = [list(layer.teams) for layer in layers(env) if isinstance(layer, EntityParallelEnv)]
        teams = declared[0] if declared and len(declared[0]) > 1 else ()
    with closing(each_side(env, teams)) as sides:
        _, world = next(sides)
        if world.info.observation_space.spec.roles:
            raise EntityError("Logs of a team with several specs can't be translated. Use entity-marl record.")
        saved = Episodes.create(folder, world.info)
        try:
            for number, episode in enumerate(episodes):
                saved.add(_recording_of(episode, number, world))
        except EntityError:
            for file in (*saved.files(), saved.folder / INDEX):  # So that the mended logs can go to the same place.
                file.unlink()
            raise
    return len(saved)


def _recording_of(episode: Mapping[str, Any], number: int, world: World) -> Recording:
    agents = getattr(world.wrapped, "entity_agents", None)
    translators = [agents[name].translator if agents else None for name in world.info.agents]
    no_action = np.zeros(world.info.action_space.shape or ())
    try:
        refuse_unknown("key of an episode:", episode, _KEYS)
        actions = [_by_seat(step, world, None) for step in episode["actions"]]
        obs = []
        for time, step in enumerate(episode["observations"]):
            seen = _by_seat(step, world, None)
            if time < len(actions):  # An agent is shown one last observation as it leaves.
                seen = [None if action is None else raw for raw, action in zip(seen, actions[time], strict=True)]
            obs.append(stack([_translated(raw, translators[seat], world, seat) for seat, raw in enumerate(seen)]))
        chosen = np.array([[no_action if action is None else action for action in step] for step in actions], float)
        rewards = [_by_seat(step, world, 0) for step in episode.get("rewards", ())] or np.zeros(chosen.shape[:2])
        return Recording(stack(obs), chosen, np.array(rewards, float), bool(episode.get("terminated", True)))
    except (EntityError, KeyError, ValueError, TypeError, IndexError) as error:
        raise EntityError(f"Episode {number} can't be read: {error}") from error


def _by_seat(entry: Any, world: World, missing: Any) -> list[Any]:
    if world.info.observation_space.spec.n_agents is None:
        return [entry]
    refuse_unknown("agent", map(str, entry), map(str, world.env.possible_agents))
    return [entry.get(name, missing) for name in world.info.agents]


def _translated(raw: Any, translator: Translator | None, world: World, seat: int) -> Arrays:
    """One agent's observation. None stands for an agent out of play."""
    space = world.info.observation_space
    if isinstance(raw, Mapping) and raw.keys() == space.keys():
        return {key: np.asarray(raw[key]) for key in space}
    if translator is None:
        raise EntityError(f"an observation needs the keys {list(space)}")
    place = translator.ids.tolist().index(seat)
    obs, each, _ = translator.read_world({} if raw is None else {place: raw})
    for name in MASK_NAMES if isinstance(raw, Mapping) else ():
        if name in raw and (flags := flags_of(raw[name], translator.actions.game_space)) is not None:
            translator.actions.narrow(each[place]["action_mask"], flags)
    alive = np.zeros((1, len(each)), bool)
    alive[0, place] = raw is not None
    translator.complete(obs, alive, final=True)
    return take(obs, (0, place))
