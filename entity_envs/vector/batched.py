"""The worlds of a batched game. Nothing here loops over them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from entity_envs.arrays import like, module_of, native, on_host
from entity_envs.errors import EntityError, keywords_of
from entity_envs.foreign.batched import BatchedGame
from entity_envs.foreign.mask_forms import MASK_NAMES
from entity_envs.hybrid import Hybrid
from entity_envs.layers import owner_of
from entity_envs.lineup import Lineup
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.vector.games import GameWorlds, Outcome
from entity_envs.vector.infos import BatchInfos, Infos
from entity_envs.vector.teams import Kind
from entity_envs.vector.worlds import WorldsStep
from entity_envs.wrappers.translation import Translation
from entity_envs.wrappers.translator import Translator, who


class BatchedWorlds(GameWorlds):
    """What `wrap` makes of a batched game. It shows all agents as one team, until `take_side` names some."""

    def __init__(self, game: BatchedGame, translation: Translation) -> None:
        agents = translation.agents
        super().__init__(
            game, game.n_worlds, agents, translation.teams, translation.roles(agents), translation.sides_alike
        )
        self.game = game
        self._translation = translation
        self._translators = translation.translators(agents, game.action_space)
        self._kinds = []
        for each in self._translators:
            if each.actions.to_action and each.spec.parts:
                raise EntityError(
                    "In a batched game, an action in parts takes no to_action: give it the game's own order."
                )
            if each.spec.continuous and not each.actions.is_flat:
                raise EntityError("In a batched game, each entry of a hybrid action must be a Discrete or a Box.")
            role = self.role_of.get(each.agents[0], "")
            self._kinds.append(Kind(each.ids.tolist(), role, each.space, each.actions.space))
        self.take_side(())

    def render(self) -> list[Any]:
        return [self.game.render(world) for world in range(self.n_worlds)]

    def get_attr(self, world: int, name: str) -> Any:
        return getattr(owner_of(self.game, name), name)

    def set_attr(self, world: int, name: str, value: Any) -> None:
        self.game.set_attr(name, value)

    def call(self, world: int, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.game.call_method(name, args, kwargs)

    def close(self) -> None:
        self.game.close()

    @property
    def can_stay_on_device(self) -> bool:
        """Several teams or roles are put together on the host."""
        return self.game.restarts_on_device and len(self._kinds) == 1 and not self.info.others

    def step_on_device(self, actions: Any, with_state: bool) -> tuple[WorldsStep, Any]:
        """A step that reads nothing from the device, and so checks nothing. Its shapes are always the same.

        It also gives whether each world's team has won, [worlds], as 1, 0 or NaN.
        """
        [translator], game = self._translators, self.game
        sent = self._game_actions(0, actions)
        raw, rewards, terminated, truncated = game.step(
            [translator.actions.of_one_agent(own) for own in sent.unbind(1)]
        )
        ended = terminated | truncated
        self._read(raw, final=ended, checked=False)
        [final_obs], final_state = self._obs, self._state_on_device(with_state)
        won = game.won()
        won = rewards.new_full(ended.shape, np.nan) if won is None else won[:, 0]

        self._read(game.restart(ended), final=False, checked=False)
        [obs], state = self._obs, self._state_on_device(with_state)
        # A copy, since a game may write into its own.
        step = WorldsStep(
            obs, rewards.float() + 0, terminated.clone(), ended & ~terminated, final_obs, state, final_state
        )
        return step, won

    def _state_on_device(self, with_state: bool) -> Arrays | None:
        read = self._state_readers[self.info.team]
        return read(self.game, self.n_worlds, checked=False) if read and with_state else None

    def _split(self, lineup: Lineup) -> dict[str, EntitySpace | None]:
        self._state_readers = self._translation.state_readers(lineup)
        return {team: reader.space if reader else None for team, reader in self._state_readers.items()}

    def _reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> None:
        seed = None if seeds[0] is None else int(np.random.SeedSequence(seeds[0]).generate_state(1)[0] >> 1)
        keywords = {}
        if any(options):
            if "options" not in keywords_of(self.game.reset):
                raise EntityError(f"The reset of {type(self.game).__name__} takes no options. Use set_attr.")
            if len(set(map(repr, options))) > 1:
                raise EntityError("The worlds of a batched game are reset together, so they need the same options.")
            keywords["options"] = options[0]
        self._read(self.game.reset(seed, **keywords), final=False)

    def _restart(self, ended: np.ndarray) -> None:
        worlds = like(ended, self._example) if self.game.restarts_on_device else ended
        self._read(self.game.restart(worlds), final=False)

    def _step(self, actions: Mapping[int, Any]) -> Outcome:
        by_agent: list[Any] = [None] * len(self._agents)
        for index, kind in enumerate(self._kinds):
            sent = self._game_actions(index, actions[index])
            for place, member in enumerate(kind.members):
                by_agent[member] = self._translators[index].actions.of_one_agent(sent[:, place])
        raw, *results = self.game.step(by_agent)
        rewards, terminated, truncated = self._results_on_host(*map(native, results))
        self._ended = terminated | truncated
        self._read(raw, final=self._ended)

        cut_short = ~terminated
        if self._alive is not None:  # A time limit doesn't stop those who are gone, unless it is what removed all.
            cut_short = cut_short[:, None] & (self._alive | ~self._alive.any(1, keepdims=True))
        return Outcome(rewards, self._ended, cut_short)

    def _observe(self) -> list[Arrays]:
        return self._obs

    def _infos(self, members: list[int]) -> Infos:
        by_agent = self.game.infos()
        won = self.game.won() if self._ended.any() else None
        if by_agent is None and won is None:
            return {}
        verdicts = {}
        if won is not None:
            of_members = on_host(native(won))[:, members] != 0
            verdicts = {world: of_members[world].tolist() for world in np.flatnonzero(self._ended).tolist()}
        return BatchInfos([by_agent[member] if by_agent else {} for member in members], verdicts, self.n_worlds)

    def _state(self, team: str, restarted: np.ndarray | None) -> Arrays:
        read = self._state_readers[team]
        assert read is not None
        return read(self.game, self.n_worlds)

    def _results_on_host(self, rewards: Any, terminated: Any, truncated: Any) -> tuple[np.ndarray, ...]:
        """Episodes are counted and restarted on the host, so these go there, in one transfer."""
        shape = self.n_worlds, len(self._agents)
        if rewards.shape != shape or terminated.shape != shape[:1] or truncated.shape != shape[:1]:
            shapes = [tuple(each.shape) for each in (rewards, terminated, truncated)]
            raise EntityError(
                f"A step's rewards must have the shape {shape}, and its endings {shape[:1]}. Got {shapes}."
            )
        arrays = module_of(rewards)
        columns = [rewards, like(terminated, rewards)[:, None], like(truncated, rewards)[:, None]]
        table = on_host(arrays.concatenate([arrays.asarray(each, dtype=arrays.float32) for each in columns], 1))
        rewards = table[:, :-2].copy()
        if not np.isfinite(rewards).all():
            world, agent = np.argwhere(~np.isfinite(rewards))[0]
            raise EntityError(f"The reward of {self._agents[agent]} in world {world} is {rewards[world, agent]}.")
        return rewards, table[:, -2] != 0, table[:, -1] != 0

    def _read(self, raw: Sequence[Any], final: Any, checked: bool = True) -> None:
        """Translate what the game shows now."""
        if len(raw) != len(self._agents):
            raise EntityError(f"Observations are a list with an entry for each of {self._agents}, not {len(raw)}.")
        example = raw[0]
        while isinstance(example, Mapping):
            example = next(iter(example.values()))
        self._example = native(example)
        alive = self.game.alive()
        self._alive = None if alive is None else native(alive) != 0
        if self._alive is not None and checked:
            self._alive = on_host(self._alive)
            self._alive = None if self._alive.all() else self._alive
        masks = self.game.action_masks()

        self._obs = []
        self._legal = []
        for translator, kind in zip(self._translators, self._kinds, strict=True):
            own = _of_members(raw, kind.members)
            obs, entities = translator.read_batch(own, self.n_worlds)
            told = [own[name] for name in MASK_NAMES if isinstance(own, Mapping) and name in own]
            if masks is not None:
                told.append(_of_members(masks, kind.members))
            self._legal.append(_narrow(translator, obs, told, given="action_mask" in entities))
            translator.complete(obs, self._alive_of(kind), final, checked)
            self._obs.append(obs)

    def _alive_of(self, kind: Kind) -> Any:
        if self._alive is None or len(self._kinds) == 1:
            return self._alive
        return self._alive[:, kind.members]

    def _game_actions(self, kind: int, actions: Any) -> Any:
        """[worlds, members, ...], as arrays of the game's kind. An agent that is out of play idles."""
        translator = self._translators[kind]
        if isinstance(actions, np.ndarray):
            _refuse_outside(translator, actions)
            actions = actions.copy()  # A game may write into them.
        actions = like(actions, self._example)
        if self._alive is not None:
            arrays = module_of(actions)
            gone = like(~self._alive_of(self._kinds[kind]), actions)
            legal = self._legal[kind]
            if legal is None:
                legal = arrays.ones((*gone.shape, translator.spec.n_actions), dtype=arrays.bool, device=gone.device)
            idle = arrays.asarray(translator.actions.all_idle(like(legal, actions)), dtype=actions.dtype)
            gone = gone.reshape(*gone.shape, *[1] * (actions.ndim - 2))
            actions = arrays.where(gone, idle, actions)
        return translator.actions.all_to_game(actions)


def _narrow(translator: Translator, obs: Arrays, told: list[Any], given: bool) -> Any:
    """Take out of the observations' mask what the game's masks forbid. Gives what those allow, or None if all.

    :param given: whether `to_entities` gave a mask, which stands in for one that can't be applied or allows nothing
    """
    legal = None
    for flags in told:
        try:
            allowed = translator.actions.all_legal(flags)
        except EntityError as error:
            if given or ("action_mask" not in obs and (flags != 0).all()):
                continue
            raise EntityError(
                f"The game's mask for {who(translator.agents[0])} {error}. "
                "Mend it, or have to_entities give 'action_mask'."
            ) from error
        legal = allowed if legal is None else legal & allowed
    if legal is not None:
        legal = like(legal, obs["own"])
        obs["action_mask"] *= legal | ~legal.any(-1)[..., None] if given else legal
    return legal


def _refuse_outside(translator: Translator, actions: np.ndarray) -> None:
    """An array library may take an index that is out of range, and say nothing."""
    space: Any = translator.actions.space
    if translator.actions.discrete:
        if isinstance(space, Hybrid):
            outside = space.outside(actions)
        else:
            outside = (actions < 0) | (actions >= (space.nvec if translator.spec.parts else space.n))
        if outside.any():
            world, place = np.argwhere(outside)[0, :2]
            raise EntityError(f"Action {actions[world, place]} of {who(translator.agents[place])} is outside {space}.")


def _of_members(by_agent: Any, members: list[int]) -> Any:
    """[worlds, ...] for each of the game's agents -> [worlds, members, ...]"""
    if hasattr(by_agent, "shape") and len(by_agent) == len(members):
        return native(by_agent).swapaxes(0, 1)
    return _stacked([by_agent[member] for member in members])


def _stacked(by_agent: Sequence[Any]) -> Any:
    if isinstance(by_agent[0], Mapping):
        return {key: _stacked([each[key] for each in by_agent]) for key in by_agent[0]}
    arrays = list(map(native, by_agent))
    shapes = {tuple(each.shape) for each in arrays}
    if len(shapes) > 1:
        raise EntityError(f"The agents' arrays have the shapes {sorted(shapes)}. Give spec as a dict by team or role.")
    return module_of(arrays[0]).stack(arrays, 1)
