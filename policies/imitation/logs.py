"""A user's own logs as recorded episodes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.foreign.mask_forms import MASK_NAMES, flags_of
from entity_envs.spaces import Arrays, stack, take
from entity_envs.vector.world import World
from entity_envs.wrappers.translator import Translator
from policies.imitation.episodes import Episodes, Recording

_KEYS = ("observations", "actions", "rewards", "terminated")


def write_episodes(folder: str | Path, env: Any, episodes: Iterable[Mapping[str, Any]]) -> int:
    """Save logs of a game for `--imitate`, one episode at a time. Gives their number.

    :param env: the game from `entity_envs.wrap`, which translates the observations. It isn't played.
    :param episodes: each has lists with an entry for each step: "observations" in the game's own form or the wrapped
        one's, "actions" as the wrapped game takes them, and optionally "rewards". For a team, each entry is a dict of
        the agents that acted. "terminated" is false if a time limit ended the episode.
    """
    world = World(env)
    agents = getattr(world.wrapped, "entity_agents", None)
    if world.info.observation_space.spec.roles:
        raise EntityError("Logs of a team with several specs can't be translated. Use entity-marl record.")
    translators = [agents[name].translator if agents else None for name in world.info.agents]
    is_team = world.info.observation_space.spec.n_agents is not None

    def by_seat(entry: Any, missing: Any) -> list[Any]:
        if not is_team:
            return [entry]
        refuse_unknown("agent", map(str, entry), map(str, world.info.agents))
        return [entry.get(name, missing) for name in world.info.agents]

    saved = Episodes.create(folder, world.info)
    no_action = np.zeros(world.info.action_space.shape or ())
    for number, episode in enumerate(episodes):
        try:
            refuse_unknown("key of an episode:", episode, _KEYS)
            obs = []
            for step in episode["observations"]:
                seats = enumerate(zip(by_seat(step, None), translators, strict=True))
                obs.append(stack([_translated(raw, translator, world, seat) for seat, (raw, translator) in seats]))
            # An agent that was shown something, but has no action, is refused for this one.
            actions = np.array([by_seat(step, no_action + np.nan) for step in episode["actions"]], float)
            rewards = [by_seat(step, 0) for step in episode.get("rewards", ())] or np.zeros(actions.shape[:2])
            joined = stack(obs)
            if is_team:
                actions[joined["alive"][: len(actions), :, 0] == 0] = 0
        except (EntityError, KeyError, ValueError, TypeError, IndexError) as error:
            raise EntityError(f"Episode {number} can't be read: {error}") from error
        saved.add(Recording(joined, actions, np.array(rewards, float), bool(episode.get("terminated", True))))
    return len(saved)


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
