"""Replay of whole episodes, with no padding."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch as th

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays
from policies.devices import available_gpu_memory, to_device
from policies.memory import refuse_if_too_large

OBS, STATE = "obs/", "state/"
"""Prefixes of a row's keys. The others are "actions", "reward" and "terminated"."""

_SHARE_OF_GPU = 0.5
_LEAST_PRIORITY = 1e-8


@dataclass
class StoredEpisode:
    """`n_rows` is its steps plus one, for the final observation. Agent i is in play for its first `lifetimes[i]`."""

    first_row: int
    n_rows: int
    lifetimes: np.ndarray
    priority: float = np.inf


class EpisodeBatch(NamedTuple):
    """Episodes, one after another, as `n` rows. Agents' observations are packed, as for `nn.utils.rnn`.

    Packed entries go time step by time step, with the longest-lived agent first, and stop at each agent's death.
    """

    obs: dict[str, th.Tensor]  # [packed, ...]
    batch_sizes: list[int]  # packed entries at each time step
    positions: th.Tensor  # [packed], into a flattened [n, agents]
    state: dict[str, th.Tensor]  # [n, ...]
    actions: th.Tensor  # [n, agents]
    reward: th.Tensor  # [n], or [n, agents] if they are the agents' own
    terminated: th.Tensor  # [n]
    rows: th.Tensor  # [time, episodes]: each step's row, or 0 past the episode's end
    is_step: th.Tensor  # [time, episodes]

    def unpack(self, packed: th.Tensor) -> th.Tensor:
        """[packed, ...] -> [n, agents, ...], with zeros for the dead."""
        n, agents = self.actions.shape[:2]
        blank = packed.new_zeros(n * agents, *packed.shape[1:])
        return blank.index_copy(0, self.positions, packed).unflatten(0, (n, agents))

    def pack(self, per_agent: th.Tensor) -> th.Tensor:
        """[n, agents, ...] -> [packed, ...]"""
        return per_agent.flatten(0, 1).index_select(0, self.positions)


class StepBatch(NamedTuple):
    """Single steps of a world. Observations are [n, agents, ...]."""

    obs: dict[str, th.Tensor]
    outcome: dict[str, th.Tensor]  # "actions", "reward" and "terminated"
    next_obs: dict[str, th.Tensor]


class EpisodeReplay:
    """The latest episodes, end to end in a ring of rows. It stays on the GPU if it takes at most half of the room.

    :param example: one row
    :param max_episodes: the oldest episode goes when there are more than this, or its rows are needed
    :param half_precision: store features as float16
    """

    def __init__(
        self, example: Arrays, max_episodes: int, n_rows: int, half_precision: bool, device: th.device
    ) -> None:
        blank = {key: th.as_tensor(array) for key, array in example.items()}
        for key, tensor in blank.items():
            if half_precision and key.startswith((OBS, STATE)) and tensor.is_floating_point():
                blank[key] = tensor.half()
        self.n_bytes = n_rows * sum(tensor.nbytes for tensor in blank.values())
        self.device = device
        advice = "Lower buffer_size or steps_per_episode, or set half_precision."
        refuse_if_too_large("The replay buffer", self.n_bytes, advice)  # Even from a GPU, a checkpoint copies it here.
        fits_gpu = device.type == "cuda" and self.n_bytes < _SHARE_OF_GPU * available_gpu_memory(device)
        self._home = device if fits_gpu else th.device("cpu")
        self.ring = {
            key: th.empty(n_rows, *row.shape, dtype=row.dtype, device=self._home) for key, row in blank.items()
        }
        self.n_rows = n_rows
        self.episodes: deque[StoredEpisode] = deque(maxlen=max_episodes)
        self.rows_written = 0
        self._proposed: list[tuple[list[StoredEpisode], th.Tensor]] = []

    def add(self, episode: Arrays) -> None:
        """Store arrays [steps + 1, ...]."""
        n_rows = len(episode["reward"])
        rows = th.arange(self.rows_written, self.rows_written + n_rows, device=self._home) % self.n_rows
        for key, array in episode.items():
            stored = th.as_tensor(array).to(self._home, self.ring[key].dtype)
            if stored.dtype == th.float16:
                _refuse_overflow(key, episode)
            self.ring[key].index_copy_(0, rows, stored)
        lifetimes = (episode[OBS + "alive"][..., 0] * np.arange(1, n_rows + 1)[:, None]).max(0)
        self.episodes.append(StoredEpisode(self.rows_written, n_rows, lifetimes.clip(min=1)))
        self.rows_written += n_rows
        while self.episodes[0].first_row < self.rows_written - self.n_rows:
            self.episodes.popleft()

    def sample_episodes(self, count: int, rng: np.random.Generator) -> list[StoredEpisode]:
        """Up to `count` different episodes, drawn uniformly."""
        chosen = rng.choice(len(self.episodes), min(count, len(self.episodes)), replace=False)
        return [self.episodes[index] for index in chosen]

    def sample_by_priority(self, count: int, exponent: float, rng: np.random.Generator) -> list[StoredEpisode]:
        """Episodes drawn in proportion to priority ** exponent. One that has none yet counts as the highest."""
        priorities = np.array([episode.priority for episode in self.episodes])
        highest = priorities.max(initial=_LEAST_PRIORITY, where=np.isfinite(priorities))
        weights = priorities.clip(_LEAST_PRIORITY, highest) ** exponent
        return [self.episodes[index] for index in rng.choice(len(weights), count, p=weights / weights.sum())]

    def propose_priorities(self, episodes: list[StoredEpisode], priorities: th.Tensor) -> None:
        """They take effect at `settle_priorities`, so that an update never waits for the device."""
        self._proposed.append((episodes, priorities.detach()))

    def settle_priorities(self) -> None:
        for episodes, priorities in self._proposed:
            for episode, priority in zip(episodes, priorities.tolist(), strict=True):
                episode.priority = priority
        self._proposed.clear()

    def batch_of(self, episodes: list[StoredEpisode]) -> EpisodeBatch:
        """All bookkeeping is done on the host, so that nothing waits for the device."""
        lengths = np.array([episode.n_rows for episode in episodes])
        starts = lengths.cumsum() - lengths
        ring_rows = (
            np.concatenate([episode.first_row + np.arange(episode.n_rows) for episode in episodes]) % self.n_rows
        )

        lifetimes = np.stack([episode.lifetimes for episode in episodes])
        n_agents = lifetimes.shape[1]
        longest_first = np.argsort(-lifetimes.ravel(), kind="stable")
        time, rank = np.nonzero(np.arange(lifetimes.max())[:, None] < lifetimes.ravel()[longest_first])
        episode, agent = np.divmod(longest_first[rank], n_agents)
        row = starts[episode] + time

        times = np.arange(lengths.max() - 1)[:, None]
        is_step = times < lengths - 1
        by_agent = {key: ring.flatten(0, 1) for key, ring in self.ring.items() if key.startswith(OBS)}
        return EpisodeBatch(
            obs=self._gather(by_agent, ring_rows[row] * n_agents + agent, OBS),
            batch_sizes=np.bincount(time).tolist(),
            positions=to_device(row * n_agents + agent, self.device),
            state=self._gather(self.ring, ring_rows, STATE),
            rows=to_device((starts + times) * is_step, self.device),
            is_step=to_device(is_step, self.device),
            **self._outcomes(ring_rows),
        )

    def sample_steps(self, count: int, rng: np.random.Generator) -> StepBatch:
        """Steps drawn uniformly."""
        first_rows, n_rows = np.array([(episode.first_row, episode.n_rows) for episode in self.episodes]).T
        chosen = rng.choice(len(n_rows), count, p=(n_rows - 1) / (n_rows - 1).sum())
        rows = first_rows[chosen] + rng.integers(n_rows[chosen] - 1)
        now, following = rows % self.n_rows, (rows + 1) % self.n_rows
        return StepBatch(
            self._gather(self.ring, now, OBS), self._outcomes(now), self._gather(self.ring, following, OBS)
        )

    def stored_episodes(self) -> list[tuple[Arrays, float]]:
        """Each as `add` takes it, with its priority; the oldest first."""
        spans = ((th.arange(e.first_row, e.first_row + e.n_rows) % self.n_rows, e.priority) for e in self.episodes)
        return [({key: ring[rows].cpu().numpy() for key, ring in self.ring.items()}, rank) for rows, rank in spans]

    def replace_episodes(self, episodes: list[tuple[Arrays, float]]) -> None:
        shapes = {key: ring.shape[1:] for key, ring in self.ring.items()}
        if any({key: array.shape[1:] for key, array in episode.items()} != shapes for episode, _ in episodes):
            raise EntityError("The saved episodes are of another environment, size or learner than this model's.")
        self.episodes.clear()
        self.rows_written = 0
        for episode, priority in episodes:
            if len(episode["reward"]) <= self.n_rows:
                self.add(episode)
                self.episodes[-1].priority = priority

    def snapshot(self) -> dict[str, Any]:
        """On the CPU, the rows are views of the ring."""
        columns = {
            field.name: np.array([getattr(e, field.name) for e in self.episodes]) for field in fields(StoredEpisode)
        }
        rows = {key: ring[: self.rows_written].cpu().numpy() for key, ring in self.ring.items()}
        return {"rows": rows, "rows_written": self.rows_written, "episodes": columns}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        for key, ring in self.ring.items():
            ring[: snapshot["rows_written"]] = th.as_tensor(snapshot["rows"][key])
        self.rows_written = snapshot["rows_written"]
        self.episodes.clear()
        self.episodes.extend(map(StoredEpisode, *(column.copy() for column in snapshot["episodes"].values())))

    def _outcomes(self, rows: np.ndarray) -> dict[str, th.Tensor]:
        return self._gather({key: self.ring[key] for key in ("actions", "reward", "terminated")}, rows, "")

    def _gather(self, source: Mapping[str, th.Tensor], rows: np.ndarray, prefix: str) -> dict[str, th.Tensor]:
        index = to_device(rows, self._home)
        gathered = {
            key.removeprefix(prefix): to_device(tensor.index_select(0, index), self.device)
            for key, tensor in source.items()
            if key.startswith(prefix)
        }
        return {key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in gathered.items()}


def _refuse_overflow(key: str, episode: Arrays) -> None:
    too_large = np.abs(episode[key]) > np.finfo(np.float16).max
    if too_large.any() and (too_large.any(-1) * episode.get(f"{key}_mask", 1)).any():
        raise EntityError(f"{key!r} holds a value beyond 65,504, which half_precision can't store. Normalise it.")
