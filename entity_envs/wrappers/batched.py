"""A batched game in entity form. Nothing here loops over worlds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.arrays import like, module_of, native, on_host
from entity_envs.embedding import joined_roles
from entity_envs.errors import MAX_EPISODE_STEPS, EntityError, no_state
from entity_envs.foreign.batched import BatchedGame
from entity_envs.layers import layer_with, stated_limit
from entity_envs.lineup import Lineup, entry_for, key_for, sides_in
from entity_envs.spaces import Arrays, Choices, EntitySpace
from entity_envs.spec import ROLE_KEY, EntitySpec, Targeted
from entity_envs.vector.worlds import Worlds, WorldsInfo, WorldsStep
from entity_envs.wrappers.layout import Block, Gatherer, Layout, vector_in
from entity_envs.wrappers.mask_forms import part_sizes
from entity_envs.wrappers.masks import MASK_NAMES
from entity_envs.wrappers.packing import pack_batch
from entity_envs.wrappers.translator import resolve_actions


class Reader:
    """From a game's arrays to those of a space, both with `n_axes` leading axes."""

    def __init__(self, space: EntitySpace, to_entities: Any, n_axes: int, place: str) -> None:
        self.space, self._n_axes, self._place, self._read = space, n_axes, place, to_entities
        self.gatherer = Gatherer(to_entities, space.spec) if isinstance(to_entities, Layout) else None

    def __call__(self, raw: Any) -> Arrays:
        try:
            raw = vector_in(raw) if self.gatherer else raw
            entities = self.gatherer(raw.reshape(*raw.shape[: self._n_axes], -1)) if self.gatherer else self._read(raw)
            return pack_batch(self.space, entities, self._n_axes)
        except EntityError as error:
            raise EntityError(f"In the {self._place}: {error}") from error


class Role:
    """Agents of a team that have one spec, one layout and one action space.

    :param members: their indices in the game
    """

    def __init__(
        self, game: BatchedGame, members: list[int], spec: EntitySpec, to_entities: Any, to_action: Any
    ) -> None:
        first, *others = (game.agents[index] for index in members)
        self.members, self._theirs = members, game.action_space(first)
        if unlike := [agent for agent in others if game.action_space(agent) != self._theirs]:
            raise EntityError(f"{unlike[0]} has other actions than {first}. Give spec as a dict by team or role.")
        spec, self.action_space = resolve_actions(f"agent {first!r}", spec, self._theirs, translated=bool(to_action))
        if to_action and spec.parts:
            raise EntityError("In a batched game, an action in parts takes no to_action: give it the game's own order.")
        given = not isinstance(to_entities, Layout) or Block("action_mask") in to_entities.blocks
        self._may_lack_actions = given or any(isinstance(action, Targeted) for action in spec.actions)
        self._start = np.asarray(start) if np.any(start := getattr(self._theirs, "start", 0)) else None
        self._table = np.array([to_action(action) for action in range(spec.n_actions)]) if to_action else None
        self.read = Reader(
            EntitySpace(spec, discrete=isinstance(self.action_space, Choices)), to_entities, 2, "observations"
        )

    def observations(self, raw: Sequence[Any], masks: Sequence[Any] | None, alive: Any) -> Arrays:
        """[worlds, members, ...], without `agent_id`."""
        obs = self.read(own := self._own(raw))
        told = [own[name] for name in MASK_NAMES if isinstance(own, Mapping) and name in own]
        arrays, spec = module_of(obs["own"]), self.read.space.spec
        told += [] if masks is None else [self._own(masks)]
        for legal in (mask != 0 for mask in told if "action_mask" in obs):
            obs["action_mask"] *= legal if self._table is None else legal[..., like(self._flags(), legal)].all(-1)
        if alive is not None:
            here = native(alive)[:, self.members] != 0
            obs = {key: arrays.where(here.reshape(*here.shape, *[1] * (x.ndim - 2)), x, 0) for key, x in obs.items()}
        if "action_mask" in obs and (told or alive is not None or self._may_lack_actions):
            for part in spec.part_slices:
                obs["action_mask"][..., part.start] |= ~(obs["action_mask"][..., part] != 0).any(-1)
        return obs

    def _flags(self) -> np.ndarray:
        """For each of our actions, its flags in the game's mask: [actions, the game's parts]."""
        assert self._table is not None
        choices = (self._table - (0 if self._start is None else self._start)).reshape(len(self._table), -1)
        return choices + np.cumsum([0, *part_sizes(self._theirs)[:-1]])

    def _own(self, by_agent: Any) -> Any:
        """[worlds, members, ...]"""
        if hasattr(by_agent, "shape") and len(by_agent) == len(self.members):
            return native(by_agent).swapaxes(0, 1)
        return _stacked([by_agent[index] for index in self.members])

    def game_actions(self, actions: Any) -> Any:
        if self._table is not None:
            return like(self._table, actions)[actions]
        return actions if self._start is None else actions + like(self._start, actions)


class Side:
    """A team's roles, as one array of agents. Several roles are joined on the host."""

    def __init__(self, agents: list[Any], roles: Mapping[str, Role]) -> None:
        self.roles, self.members = roles, sorted(index for role in roles.values() for index in role.members)
        by_role = {name: (role.read.space, role.action_space) for name, role in roles.items()}
        seen, actions, self._embeddings = (
            joined_roles(by_role) if len(roles) > 1 else (*next(iter(by_role.values())), {})
        )
        self.info = WorldsInfo(agents, seen, actions, None, None)
        self._places = {name: list(map(self.members.index, role.members)) for name, role in roles.items()}

    def observations(self, *shown: Any) -> Arrays:
        by_role = {name: role.observations(*shown) for name, role in self.roles.items()}
        obs = next(iter(by_role.values()))
        if self._embeddings:
            obs = self.info.observation_space.zeros(len(obs["own"]), len(self.members))
            for index, (name, own) in enumerate(by_role.items()):
                padded = self._embeddings[name].padded({key: on_host(array) for key, array in own.items()})
                for key, array in (padded | {ROLE_KEY: index}).items():
                    obs[key][:, self._places[name]] = array
        arrays = module_of(obs["own"])
        obs["agent_id"][..., 0] = arrays.arange(len(self.members), device=obs["own"].device)
        return obs

    def game_actions(self, actions: Any, example: Any) -> dict[int, Any]:
        """[worlds, agents, ...] -> [worlds, ...] by each agent's index, as arrays of the `example`'s kind."""
        chosen: dict[int, Any] = {}
        for name, role in self.roles.items():
            own = actions
            if self._embeddings:
                own = self._embeddings[name].own_actions(on_host(actions)[:, self._places[name]], role.action_space)
            own = role.game_actions(like(own, example))
            chosen |= {member: own[:, place] for place, member in enumerate(role.members)}
        return chosen


class BatchedWorlds(Worlds):
    """What `wrap` makes of a batched game. It shows all agents as one team, until `take_side` names some."""

    def __init__(self, game: BatchedGame, teams: Lineup, sides_alike: bool, **translation: Any) -> None:
        self.sides_alike = sides_alike
        self.game, self.n_worlds, self.teams, self._translation = game, game.n_worlds, teams, translation
        spec, agents = translation["spec"], list(game.agents)
        self.role_of = (
            {a: str(key_for(a, spec, "spec", agents, teams)) for a in agents} if isinstance(spec, Mapping) else {}
        )
        self.take_side(())

    def take_side(self, teams: Sequence[str]) -> None:
        """Show the first of these, and leave the others to the caller."""
        lineup = sides_in(teams, list(self.game.agents), self.teams, self.role_of)
        (first, self._side), *others = ((name, self._side_of(agents)) for name, agents in lineup.items())
        self._others, self._moves = dict(others), dict[int, Any]()
        state_spec, to_state = (self._for(self._side.info.agents[0], name) for name in ("state_spec", "to_state"))
        self._read_state = state_spec and Reader(EntitySpace(replace(state_spec, n_agents=None)), to_state, 1, "state")
        self.info = replace(
            self._side.info.as_team(first, self.teams, self.sides_alike),
            state_space=self._read_state.space if self._read_state else None,
            render_mode=self.game.render_mode,
            endless_after=max(stated_limit(self.game) or 0, MAX_EPISODE_STEPS),
            others={name: side.info.as_team(name, self.teams, self.sides_alike) for name, side in others},
        )

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        seed = None if seeds[0] is None else int(np.random.SeedSequence(seeds[0]).generate_state(1)[0] >> 1)
        return self._observe(self.game.reset(seed))

    def step(self, actions: Any, with_state: bool = False) -> WorldsStep:
        chosen = self._moves | self._side.game_actions(actions, self._example)
        raw, *results = self.game.step([chosen[index] for index in range(len(self.game.agents))])
        rewards, terminated, truncated = map(native, results)
        if (
            rewards.shape != (shape := (self.n_worlds, len(chosen)))
            or not terminated.shape == truncated.shape == shape[:1]
        ):
            shapes = [tuple(each.shape) for each in (rewards, terminated, truncated)]
            raise EntityError(
                f"A step's rewards must have the shape {shape}, and its endings {shape[:1]}. Got {shapes}."
            )
        # Episodes are counted and restarted on the host, so these go there, in the step's one wait for a device.
        arrays, columns = (
            module_of(rewards),
            (rewards, like(terminated, rewards)[:, None], like(truncated, rewards)[:, None]),
        )
        outcome = on_host(arrays.concatenate([arrays.asarray(each, dtype=arrays.float32) for each in columns], 1))
        paid, terminated, truncated = outcome[:, self._side.members], outcome[:, -2] != 0, outcome[:, -1] != 0
        if not np.isfinite(paid).all():
            world, agent = np.argwhere(~np.isfinite(paid))[0]
            raise EntityError(f"The reward of {self.info.agents[agent]} in world {world} is {paid[world, agent]}.")
        obs, state = self._observe(raw), self.state() if with_state else None
        step = WorldsStep(obs, paid, terminated, truncated & ~terminated, obs, state, state)
        if (ended := step.ended).any():
            if (won := self.game.won()) is not None:
                won = on_host(native(won))[:, self._side.members].tolist()
                step.infos = {
                    world: [{"won": bool(each)} for each in won[world]] for world in np.flatnonzero(ended).tolist()
                }
            step.obs, step.state = self._observe(self.game.restart(ended)), self.state() if with_state else None
        return step

    def state(self) -> Arrays:
        if not self._read_state:
            raise no_state()
        return self._read_state(native(self.game.state()) if self._read_state.gatherer else self.game)

    def observe_others(self) -> dict[str, Arrays]:
        return {name: side.observations(*self._shown) for name, side in self._others.items()}

    def move_others(self, actions: Mapping[str, np.ndarray]) -> None:
        for name, side in self._others.items():
            self._moves |= side.game_actions(actions[name], self._example)

    def render(self) -> list[Any]:
        return [self.game.render(world) for world in range(self.n_worlds)]

    def get_attr(self, world: int, name: str) -> Any:
        return getattr(layer_with(self.game, name), name)

    def set_attr(self, world: int, name: str, value: Any) -> None:
        setattr(layer_with(self.game, name), name, value)

    def close(self) -> None:
        self.game.close()

    def _observe(self, raw: Sequence[Any]) -> Arrays:
        if len(raw) != len(self.game.agents):
            raise EntityError(f"Observations are a list with an entry for each of {self.game.agents}, not {len(raw)}.")
        self._shown, first = (raw, self.game.action_masks(), self.game.alive()), raw[0]
        while isinstance(first, Mapping):
            first = next(iter(first.values()))
        self._example = native(first)
        return self._side.observations(*self._shown)

    def _side_of(self, agents: list[Any]) -> Side:
        members: dict[str, list[int]] = {}
        for agent in agents:
            members.setdefault(self.role_of.get(agent, ""), []).append(list(self.game.agents).index(agent))
        roles = {}
        for name, indices in members.items():
            spec, *functions = (
                self._for(self.game.agents[indices[0]], key) for key in ("spec", "to_entities", "to_action")
            )
            for key in ("to_entities", "to_action"):
                if len({id(self._for(self.game.agents[index], key)) for index in indices}) > 1:
                    raise EntityError(f"In a batched game, agents that share a spec share their {key} too.")
            roles[name] = Role(self.game, indices, replace(spec, n_agents=len(agents)), *functions)
        return Side(agents, roles)

    def _for(self, agent: Any, name: str) -> Any:
        return entry_for(agent, self._translation[name], name, self.game.agents, self.teams)


def _stacked(by_agent: Sequence[Any]) -> Any:
    """[worlds, ...] for each agent -> [worlds, agents, ...]"""
    if isinstance(by_agent[0], Mapping):
        return {key: _stacked([each[key] for each in by_agent]) for key in by_agent[0]}
    arrays = list(map(native, by_agent))
    if len(shapes := {tuple(each.shape) for each in arrays}) > 1:
        raise EntityError(f"The agents' arrays have the shapes {sorted(shapes)}. Give spec as a dict by team or role.")
    return module_of(arrays[0]).stack(arrays, 1)
