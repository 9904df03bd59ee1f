"""Recorded episodes: a folder with episodes.json, and a NumPy .npz file for each. Reading them runs no code."""

import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from entity_envs.arrays import all_on_host
from entity_envs.errors import EntityError
from entity_envs.exclusive import without_taken_rows
from entity_envs.files import write_whole
from entity_envs.hybrid import Hybrid
from entity_envs.spaces import Arrays, EntitySpace, Masked, as_amounts, take
from entity_envs.spec import EntitySpec
from entity_envs.vector.cast import action_space_from, describe_actions
from entity_envs.vector.worlds import WorldsInfo
from entity_envs.wrappers.packing import first_not_finite, first_of_no_kind

INDEX = "episodes.json"
FORMAT = 1

_OBSERVATIONS = "observations/"


class Recording(NamedTuple):
    """One episode of one team.

    :param obs: [steps, agents, ...], as `make_vec` gives them. One more step, the last observation, is optional.
    :param actions: [steps, agents, ...]
    :param rewards: [steps, agents]
    :param terminated: false if a time limit ended it
    """

    obs: Arrays
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


class Episodes:
    """A folder of them. Only one is in memory at a time.

    :ivar info: of the team that played them
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not (self.folder / INDEX).is_file():
            raise EntityError(f"{folder} holds no recorded episodes: it has no {INDEX}.")
        try:
            index = json.loads((self.folder / INDEX).read_bytes())
            if index["format"] > FORMAT:
                raise EntityError(f"{folder} has format {index['format']}, but this release reads {FORMAT}. Upgrade.")
            spec = EntitySpec.from_dict(index["spec"])
            actions = action_space_from(index["action_space"], spec)
            space = EntitySpace(spec, discrete=isinstance(actions, Masked))
            self.info = WorldsInfo(index["agents"], space, actions, None, None, team=index["team"])
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise EntityError(f"{self.folder / INDEX} is damaged: {error!r}") from error
        self._count = len(self.files())

    @classmethod
    def create(cls, folder: str | Path, info: WorldsInfo) -> "Episodes":
        folder = Path(folder)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise EntityError(f"{folder} already exists, and episodes never overwrite anything. Choose another.")
        index = {
            "format": FORMAT,
            "spec": info.observation_space.spec.to_dict(),
            "action_space": describe_actions(info.action_space),
            "agents": list(map(str, info.agents)),
            "team": info.team,
        }
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / INDEX, json.dumps(index, indent=2).encode())
        return cls(folder)

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.npz"))

    def add(self, episode: Recording) -> None:
        """A wrong one is refused."""
        episode = self._checked(episode, f"Episode {self._count}")
        arrays = {_OBSERVATIONS + key: array for key, array in episode.obs.items()}
        content = io.BytesIO()
        np.savez_compressed(
            content,
            actions=episode.actions,
            rewards=episode.rewards,
            terminated=episode.terminated,
            **arrays,  # type: ignore[arg-type]
        )
        write_whole(self.folder / f"{self._count:06d}.npz", content.getvalue())
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Recording]:
        return map(self.read, self.files())

    def read(self, file: Path) -> Recording:
        try:
            with np.load(file, allow_pickle=False) as arrays:
                obs = {key: arrays[_OBSERVATIONS + key] for key in self.info.observation_space.spaces}
                episode = Recording(obs, arrays["actions"], arrays["rewards"], bool(arrays["terminated"]))
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise EntityError(f"{file} is damaged: {error}") from error
        return self._checked(episode, str(file))

    def _checked(self, episode: Recording, name: str) -> Recording:
        space, spec = self.info.observation_space, self.info.observation_space.spec
        leading = len(episode.actions), len(self.info.agents)
        if not leading[0]:
            raise EntityError(f"{name} has no steps.")
        n_observations = leading[0] + (len(episode.obs["own"]) > leading[0])
        shapes = {key: (n_observations, leading[1], *(box.shape or ())) for key, box in space.items()}
        shapes |= {"actions": (*leading, *(self.info.action_space.shape or ())), "rewards": leading}
        for key, array in (episode.obs | {"actions": episode.actions, "rewards": episode.rewards}).items():
            if array.shape != shapes[key] or array.dtype.kind not in "fiub":
                raise EntityError(f"In {name}, {key!r} is {array.dtype} {array.shape}, not numbers {shapes[key]}.")

        obs = {key: array.astype(space[key].dtype) for key, array in all_on_host(episode.obs).items()}
        if found := first_not_finite(spec, obs) or first_of_no_kind(spec, obs):
            raise EntityError(f"In {name}, at step {found[0][0]}: {found[1]}.")
        if fault := first_illegal(take(obs, slice(leading[0])), episode.actions, self.info):
            raise EntityError(f"In {name}, at step {fault[0]}: {fault[1]}")
        actions = episode.actions.astype(self.info.action_space.dtype)
        return Recording(obs, actions, episode.rewards.astype(np.float32), episode.terminated)


def first_illegal(obs: Arrays, actions: np.ndarray, info: WorldsInfo) -> tuple[int, str] | None:
    """Among actions [n, agents, ...], the first that an agent in play may not take: its index in n, and why."""
    spec = info.observation_space.spec
    space: Any = info.action_space
    in_play = obs["alive"][..., 0] != 0 if "alive" in obs else np.ones(actions.shape[:2], bool)

    def first(is_wrong: np.ndarray, why: str) -> tuple[int, str] | None:
        is_wrong = is_wrong.reshape(*in_play.shape, -1)
        for index, agent, column in np.argwhere(is_wrong & in_play[..., None])[:1].tolist():
            what = repr(spec.action_names()[column]) if "legal" in why else actions[index, agent]
            return index, f"{info.agents[agent]} chose {what}, {why}."
        return None

    if not isinstance(space, Masked):
        return first(~np.isfinite(actions), "which is not finite")
    if isinstance(space, Hybrid):
        outside = space.outside(actions) | ~np.isfinite(actions)
    else:
        n_choices = space.nvec if isinstance(space, spaces.MultiDiscrete) else np.array(space.n)
        outside = actions != np.clip(actions, 0, n_choices - 1).round()
    if fault := first(outside, f"which is outside {space}"):
        return fault

    chosen = np.zeros(obs["action_mask"].shape, bool)
    amounts = as_amounts(actions, spec, space) * in_play[..., None]
    for span in spec.choice_slices:
        chosen[..., span] = amounts[..., span] != 0
    fault = first(chosen & (obs["action_mask"] == 0), "which is not legal")
    if fault or not spec.exclusive_actions:
        return fault
    left = without_taken_rows(obs["action_mask"], amounts.cumsum(1) - amounts, spec)
    return first(chosen & (left == 0), "which is not legal, since a teammate took that row")
