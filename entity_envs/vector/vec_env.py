"""The Stable-Baselines3 view of a batch of worlds, with one seat per agent."""

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from entity_envs.arrays import on_host
from entity_envs.errors import EntityError, no_state, refuse_unknown
from entity_envs.results import verdicts
from entity_envs.spaces import Arrays, take
from entity_envs.vector.cast import with_cast
from entity_envs.vector.ledger import Episode as Episode
from entity_envs.vector.ledger import Ledger
from entity_envs.vector.opponents import Against
from entity_envs.vector.worlds import Worlds, WorldsStep


class EntityVecEnv(VecEnv):
    """Seat `world * n_agents + agent` holds one agent. All seats of a world end together.

    After each step, `finished` lists the episodes that ended, `last_step` holds the batch's own arrays (with the
    state if `with_state`), and `obs` the present observations [worlds, agents, ...]. `moves` counts steps and resets.
    `parts` are the batches of alike worlds that it is made of: only itself, unless it is a mixture.
    """

    last_step: WorldsStep
    has_own_seed = False

    def __init__(self, worlds: Worlds) -> None:
        self.worlds, self.info = worlds, worlds.info
        self.n_worlds = self.worlds_stepped = worlds.n_worlds
        self.n_agents = len(worlds.info.agents)
        self.seats_stepped, self.state_space = self.n_worlds * self.n_agents, worlds.info.state_space
        self.finished: list[Episode] = []
        self._ledger = Ledger(self.n_worlds)
        self._uncounted: list[th.Tensor] = []
        self.obs: Arrays = {}
        self.with_state, self.moves = False, 0
        self._episodes_scored: list[int] | None = None
        super().__init__(self.n_worlds * self.n_agents, with_cast(self.info, [self.info]), self.info.action_space)
        self.metadata: dict[str, Any] = {**self.metadata, "render_fps": 10}

    @property
    def parts(self) -> list["EntityVecEnv"]:
        return [self]

    @property
    def lengths(self) -> np.ndarray:
        """[worlds]: the steps of each one's episode so far."""
        return self._ledger.lengths

    @property
    def world_of_seat(self) -> np.ndarray:
        return np.arange(self.n_worlds).repeat(self.n_agents)

    def set_opponents(self, opponents: Any) -> None:
        """Say who plays the other teams, as `make_vec` takes it. An episode that is under way keeps its opponents."""
        if isinstance(opponents, Mapping):
            refuse_unknown("opposing team", opponents, {team for part in self.parts for team in part.info.others})
        for part in self.parts:
            if not isinstance(part.worlds, Against):
                raise EntityError("These worlds have no other team. Name the one that learns: make_vec(teams=[...]).")
            part.worlds.set_opponents(opponents)

    @property
    def opponents_are_changing(self) -> bool:
        """Whether some world has yet to end its episode against earlier opponents."""
        return isinstance(self.worlds, Against) and self.worlds.opponents_are_changing

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed the next reset. Unlike with seed + index, runs with neighbouring seeds share no world."""
        # SB3's `load` would put a model's own seed here, and so repeat the episodes that it was trained on.
        if self.has_own_seed and called_from_sb3("load"):
            return self._seeds
        world_seeds = np.random.SeedSequence(seed).generate_state(self.n_worlds) >> 1
        self._seeds = world_seeds[self.world_of_seat].tolist()
        return self._seeds

    def reset(self) -> Arrays:
        options = [option or None for option in self._options[:: self.n_agents]]
        self.obs = self.worlds.reset(self._seeds[:: self.n_agents], options)
        self.moves += 1
        self._reset_seeds()
        self._reset_options()
        self._ledger = Ledger(self.n_worlds)
        self._uncounted = []
        self.finished = []
        self._episodes_scored = [0] * self.n_worlds if called_from_sb3("evaluate_policy") else None
        return self._to_seats(self.obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.reshape(actions, (self.n_worlds, self.n_agents, *(self.action_space.shape or ())))
        self.announce(self._actions)

    def announce(self, actions: Any) -> None:
        self.worlds.announce(actions, self.with_state)

    def step_wait(self) -> tuple[Arrays, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        step = self.advance(self._actions)
        rewards = on_host(step.rewards).flatten()  # A copy, because SB3 adds bootstrapped values to them in place.
        if self._episodes_scored and not called_from_sb3("evaluate_policy"):
            self._episodes_scored = None
        infos = self.infos_per_seat(step, self.finished)
        return self._to_seats(step.obs), rewards, step.ended.repeat(self.n_agents), infos

    def advance(self, actions: Any) -> WorldsStep:
        """Take actions [worlds, agents, ...] and keep count of the episodes, but make nothing for each seat."""
        step = self.worlds.step(actions, self.with_state)
        self.last_step = step
        self.obs = step.obs
        self.moves += 1

        def has_won(world: int) -> bool | None:
            said = verdicts(step.infos[world]) if world in step.infos else None
            return bool(said[0]) if said else None

        self.finished = self._ledger.add(on_host(step.rewards), step.paid, step.ended, has_won)
        return step

    @property
    def can_stay_on_device(self) -> bool:
        return getattr(self.worlds, "can_stay_on_device", False)

    def advance_on_device(self, actions: th.Tensor) -> WorldsStep:
        """The same without waiting for the device. No episode is `finished` until `count_episodes`."""
        step, won = self.worlds.step_on_device(actions, self.with_state)  # type: ignore[attr-defined]
        self.last_step = step
        self.obs = step.obs
        self.moves += 1
        self.finished = []
        self._uncounted.append(th.column_stack([step.rewards, step.terminated | step.truncated, won]))
        return step

    def count_episodes(self) -> np.ndarray:
        """Read all of those steps at once. Gives their rewards [steps * worlds, agents]."""
        steps = on_host(th.stack(self._uncounted))
        self._uncounted = []
        for step in steps:
            said = [None if np.isnan(flag) else bool(flag) for flag in step[:, -1]]
            self.finished += self._ledger.add(step[:, :-2], None, step[:, -2] != 0, said.__getitem__)
        return steps[..., :-2].reshape(-1, self.n_agents)

    def infos_per_seat(self, step: WorldsStep, finished: list[Episode]) -> list[dict[str, Any]]:
        """SB3's infos for a step in which these episodes ended."""
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for world, team_infos in step.infos.items():
            infos[self._seats(world)] = map(dict, team_infos)
        final_obs, truncated = self._to_seats(step.final_obs) if finished else {}, on_host(step.truncated)
        for episode in finished:
            first = episode.world * self.n_agents
            for seat in range(first, first + self.n_agents):
                infos[seat]["terminal_observation"] = take(final_obs, seat)
                infos[seat]["TimeLimit.truncated"] = bool(truncated[episode.world])
            # On one seat only, so that SB3's statistics count the episodes of a world.
            infos[first + self._reporting_seat(episode.world)] |= self.report_of(episode, step)
        return infos

    def report_of(self, episode: Episode, step: WorldsStep) -> dict[str, Any]:
        """What SB3's statistics read of an episode that ended in `step`. A Monitor's own record stays."""
        said = step.infos.get(episode.world, [{}])[0]
        monitored = "episode" in said and isinstance(record := said["episode"], Mapping) and {"r", "l"} <= record.keys()
        report = {"episode": record if monitored else {"r": episode.team_return, "l": episode.length}}
        return report if episode.won is None else report | {"is_success": said.get("is_success", episode.won)}

    def _reporting_seat(self, world: int) -> int:
        """The first. But SB3's `evaluate_policy` wants as many episodes from each seat, and any more from the last."""
        if self._episodes_scored is None:
            return 0
        self._episodes_scored[world] += 1
        return -self._episodes_scored[world] % self.n_agents

    def state(self) -> Arrays:
        """The global state: [worlds, ...]."""
        if self.state_space is None:
            raise no_state()
        return self.worlds.state()

    def snapshot(self) -> dict[str, Any] | None:
        """What `restore` needs to go on in mid-episode, or None if these worlds can't be put back."""
        if (worlds := self.worlds.snapshot()) is None:
            return None
        counts = {name: array.copy() for name, array in vars(self._ledger).items()}
        return {"worlds": worlds, "obs": self.present_obs(), **counts}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.reset()
        self.worlds.restore(snapshot["worlds"])
        self.obs = {key: np.array(array).reshape(self.obs[key].shape) for key, array in snapshot["obs"].items()}
        self._ledger.returns[:] = snapshot["returns"]
        self._ledger.lengths[:] = snapshot["lengths"]
        self._ledger.sums[:] = snapshot.get("sums", self._ledger.returns * self.n_agents)

    def present_obs(self) -> Arrays:
        """[seats, ...]"""
        return self._to_seats(self.obs)

    def action_masks(self) -> np.ndarray:
        """The legal actions: [seats, actions]."""
        return self.present_obs()["action_mask"].astype(bool)

    def get_images(self) -> list[Any]:
        """A picture of each world."""
        return self.worlds.render()

    def close(self) -> None:
        for part in self.parts:
            part.worlds.close()

    def has_attr(self, attr_name: str) -> bool:
        if attr_name == "action_masks":
            return "action_mask" in self.info.observation_space.spaces
        return super().has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":
            return self._per_world(indices, lambda worlds, world: worlds.info.render_mode)
        return self._per_world(indices, lambda worlds, world: worlds.get_attr(world, attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._per_game(attr_name, indices, lambda worlds, world: worlds.set_attr(world, attr_name, value))

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name == "action_masks":
            return list(self.action_masks()[list(self._get_indices(indices))])
        return self._per_game(method_name, indices, lambda worlds, world: worlds.call(world, method_name, args, kwargs))

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        if wrapper_class is Monitor and called_from_sb3("evaluate_policy"):
            # Told no, SB3 would ignore our records of episodes, and take each agent's rewards for one.
            return self._per_world(indices, lambda worlds, world: True)
        return self._per_world(indices, lambda worlds, world: worlds.is_wrapped(world, wrapper_class))

    def _per_world(self, indices: VecEnvIndices, function: Callable[[Worlds, int], Any]) -> list[Any]:
        """Call `function` once for each world among the seats, and give each seat its world's result."""
        worlds, parts = self.world_of_seat[list(self._get_indices(indices))].tolist(), self.parts
        results = {w: function(parts[w % len(parts)].worlds, w // len(parts)) for w in dict.fromkeys(worlds)}
        return [results[world] for world in worlds]

    def _per_game(self, name: str, indices: VecEnvIndices, function: Callable[[Worlds, int], Any]) -> list[Any]:
        """The same, but only once for all the worlds of a batched simulator."""
        chosen = self.world_of_seat[list(self._get_indices(indices))]
        results = {}
        calls = []
        for index, part in enumerate(self.parts):
            worlds = np.arange(index, self.n_worlds, len(self.parts))
            is_chosen = np.isin(worlds, chosen)
            games = part.worlds.game_of_world()
            if np.isin(games[~is_chosen], games[is_chosen]).any():
                raise EntityError(f"The worlds of a batched game share {name!r}, so indices can't choose only some.")
            calls.append((part.worlds, worlds, games, np.flatnonzero(is_chosen)))
        for batch, worlds, games, places in calls:
            by_game = {}
            for place in places.tolist():
                if games[place] not in by_game:
                    by_game[games[place]] = function(batch, place)
                results[worlds[place]] = by_game[games[place]]
        return [results[world] for world in chosen]

    def _seats(self, world: int | np.integer) -> slice:
        return slice(world * self.n_agents, (world + 1) * self.n_agents)

    def _to_seats(self, obs: Arrays) -> Arrays:
        arrays = zip(obs, map(on_host, obs.values()), strict=True)
        return {key: array.reshape(self.num_envs, *array.shape[2:]) for key, array in arrays}


def called_from_sb3(function: str) -> bool:
    """Whether SB3's function of this name is running. Its loops tell an environment nothing of themselves."""
    named = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == function)
    return any(frame.f_globals.get("__name__", "").startswith(("stable_baselines3", "sb3_contrib")) for frame in named)


def entity_vec_env(env: VecEnv) -> EntityVecEnv:
    """The `EntityVecEnv` under any wrappers."""
    inner = getattr(env, "unwrapped", env)
    if not isinstance(inner, EntityVecEnv):
        raise EntityError(f"This needs a VecEnv made by entity_envs.make_vec, not a {type(inner).__name__}.")
    return inner
