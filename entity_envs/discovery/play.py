"""Random legal play of any game, kept as arrays."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from entity_envs.arrays import like, native, on_host
from entity_envs.errors import EntityError
from entity_envs.foreign.batched import BatchedGame
from entity_envs.random_play import random_actions
from entity_envs.spaces import Choices, as_amounts
from entity_envs.spec import EntitySpec
from entity_envs.wrappers.actions import ActionMap
from entity_envs.wrappers.masks import MASK_NAMES, GameMasks
from entity_envs.wrappers.roster import possible_agents_of
from entity_envs.wrappers.teams import members
from entity_envs.wrappers.translator import who

_LEAST_EPISODES = 20
"""Longer ones are cut short, since much of what a game leaves to chance is drawn once in an episode."""

Seen = dict[tuple[int, Any], tuple[np.ndarray, Any]]
"""The observation and the mask, or None, of each (world, agent) in play."""


class Steps(NamedTuple):
    """Episode by episode, and in each agent by agent.

    `before` and `after` are observations [steps, ...]. `actions` holds one-hots or a Box's numbers, and `legal` the
    masks, both [steps, actions].
    """

    before: np.ndarray
    after: np.ndarray
    actions: np.ndarray
    legal: np.ndarray

    @classmethod
    def of(cls, tracks: Iterable[list[Any]]) -> "Steps":
        return cls(*map(np.array, zip(*(step for track in tracks for step in track), strict=True)))


class Role(NamedTuple):
    """Agents with one shape of observation and one action space. `blank` is a spec that has only their actions."""

    agents: list[Any]
    blank: EntitySpec
    discrete: bool
    steps: Steps


def numbers_in(raw: Any) -> np.ndarray:
    """A copy of what a layout would read."""
    try:
        return np.array(raw["observation"] if isinstance(raw, Mapping) else raw, np.float32)
    except (KeyError, TypeError, ValueError) as error:
        found = f"a dict with keys {list(raw)}" if isinstance(raw, Mapping) else f"a {type(raw).__name__}"
        raise EntityError(f"discover reads the array of a game that isn't wrapped yet, but got {found}.") from error


def play(game: Any, n_steps: int, seed: int, team: str | Sequence[Any] | None = None) -> list[Role]:
    """Take `n_steps` in all, but at least 10 in each world of a game in standard form. Keep those of the `team`."""
    worlds = _ManyWorlds(game) if isinstance(game, BatchedGame) else _OneWorld(game)
    maps = {agent: ActionMap(who(agent), EntitySpec(), space, None) for agent, space in worlds.spaces.items()}
    forms = {agent: (actions.spec, actions.space) for agent, actions in maps.items()}
    watched = {agent: forms[agent] for agent in members(team or "", list(forms))}
    rng, seen, tracks = np.random.default_rng(seed), worlds.reset(seed), defaultdict(list)
    started = np.zeros(worlds.n_worlds, int)
    for now in range(1, max(n_steps // worlds.n_worlds, 10) + 1):
        sent, taken = {}, {}
        for (world, agent), (_, flags) in seen.items():
            spec, space = forms[agent]
            legal = np.ones(spec.n_actions, bool) if flags is None else maps[agent].all_legal(flags)
            action = random_actions({"own": np.zeros(0), "action_mask": legal}, spec, space, rng)
            taken[world, agent] = as_amounts(action, spec, space), legal
            sent[world, agent] = maps[agent].to_game(action)
        after, ended = worlds.step(sent)
        for key in seen:
            world, agent = key
            if key in after and agent in watched:
                tracks[world, started[world], agent].append((seen[key][0], after[key][0], *taken[key]))
        ended = ended | (now - started >= max(n_steps // _LEAST_EPISODES, 50))
        started[ended] = now
        seen = worlds.restart(ended) if ended.any() else worlds.in_play(after)
    return _roles(tracks, watched)


def _roles(tracks: Mapping[Any, list[Any]], forms: Mapping[Any, tuple[EntitySpec, Any]]) -> list[Role]:
    """:param tracks: the steps of each (world, episode, agent)"""
    alike = defaultdict(list)
    for agent in forms:
        shapes = {obs.shape for key in tracks if key[2] == agent for step in tracks[key] for obs in step[:2]}
        if len(shapes) > 1:
            raise EntityError(f"A layout needs observations of one shape, but {agent} got {sorted(shapes)[:3]}.")
        if shapes:
            alike[*shapes, *map(repr, forms[agent])].append(agent)
    order, roles = sorted(tracks, key=lambda key: key[:2]), []
    for agents in alike.values():
        blank, space = forms[agents[0]]
        steps = Steps.of(tracks[key] for key in order if key[2] in agents)
        roles.append(Role(agents, blank, isinstance(space, Choices), steps))
    return roles


class _OneWorld:
    """A Gymnasium or PettingZoo game, as a batch of one."""

    n_worlds = 1

    def __init__(self, env: Any) -> None:
        self._env, self._single = env, isinstance(env, gym.Env)
        agents = ["agent"] if self._single else possible_agents_of(env)
        self._masks = {agent: GameMasks(env, None if self._single else agent) for agent in agents}
        self.spaces = {agent: masks.space for agent, masks in self._masks.items()}

    def reset(self, seed: int | None) -> Seen:
        self._done: set[Any] = set()
        return self.in_play(self._seen(*self._env.reset(seed=seed)))

    def restart(self, ended: np.ndarray) -> Seen:
        return self.reset(None)

    def step(self, actions: Mapping[Any, Any]) -> tuple[Seen, np.ndarray]:
        sent = {agent: int(a) if isinstance(a, np.integer) else a for (_, agent), a in actions.items()}
        raw, _, *endings, infos = self._env.step(sent["agent"] if self._single else sent)
        self._done |= {a for each in endings for a in self.spaces if (each if self._single else each.get(a))}
        seen = self._seen(raw, infos)
        return seen, np.array([not self.in_play(seen).keys() - {(0, agent) for agent in self._done}])

    def in_play(self, seen: Seen) -> Seen:
        return {key: each for key, each in seen.items() if self._single or key[1] in self._env.agents}

    def _seen(self, raw: Any, infos: Any) -> Seen:
        raw, infos = ({"agent": raw}, {"agent": infos}) if self._single else (raw, infos)
        return {
            (0, agent): (numbers_in(raw[agent]), masks.read(raw[agent], infos.get(agent), optional=agent in self._done))
            for agent, masks in self._masks.items()
            if agent in raw
        }


class _ManyWorlds:
    """A batched game. Agents out of play act too, since it expects that, but see zeros."""

    def __init__(self, game: BatchedGame) -> None:
        self._game, self.n_worlds = game, game.n_worlds
        self.spaces = {agent: game.action_space(agent) for agent in game.agents}

    def reset(self, seed: int) -> Seen:
        return self._seen(self._game.reset(seed))

    def restart(self, ended: np.ndarray) -> Seen:
        return self._seen(self._game.restart(ended))

    def step(self, actions: Mapping[Any, Any]) -> tuple[Seen, np.ndarray]:
        by_agent = [np.array([actions[world, agent] for world in range(self.n_worlds)]) for agent in self.spaces]
        raw, _, terminated, truncated = self._game.step([like(each, self._example) for each in by_agent])
        return self._seen(raw), (_copied(terminated) + _copied(truncated)) != 0

    def in_play(self, seen: Seen) -> Seen:
        return seen

    def _seen(self, raw: Any) -> Seen:
        masks, alive, seen = self._game.action_masks(), self._game.alive(), Seen()
        alive = np.ones((self.n_worlds, len(raw))) if alive is None else _copied(alive)
        for index, agent in enumerate(self.spaces):
            own, flags = raw[index], None if masks is None else masks[index]
            if isinstance(own, Mapping):
                flags = next((own[name] for name in MASK_NAMES if name in own), flags)
                own = own.get("observation", own)
            obs = numbers_in(own) if isinstance(own, Mapping) else _copied(own)
            obs[alive[:, index] == 0] = 0
            legal = [None] * len(obs) if flags is None else _copied(flags) != 0
            seen |= {(world, agent): each for world, each in enumerate(zip(obs, legal, strict=True))}
        self._example = native(own)
        return seen


def _copied(array: Any) -> np.ndarray:
    return np.array(on_host(native(array)), np.float32)
