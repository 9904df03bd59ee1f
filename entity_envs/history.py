"""An agent's last action and its earlier observations, as further features of own and of the rows."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.spaces import Arrays, as_amounts
from entity_envs.spec import ActionGroup, EntitySpec, Group, Targeted, mask_key


def with_action_features(spec: EntitySpec, prefix: str = "") -> EntitySpec:
    """With a feature for each action: in its row if it is aimed, else in own. Moves are the parts of a vector."""
    features = {key: list(names) for key, names in spec.features.items()}
    vectors: list[Any] = []
    for action in spec.actions:
        names = [f"{prefix}{action.name}[{index}]" for index in range(action.size)]
        features[holder_of(action)] += names
        # Actions that share a direction, such as a move with each of several words, go in different vectors.
        seen: Counter[Any] = Counter()
        moves: dict[int, dict[str, Any]] = defaultdict(dict)
        directions = spec.geometry.directions.get(action.name, ()) if spec.geometry else ()
        for name, direction in zip(names, directions, strict=False):
            if any(direction):
                moves[seen[direction]][name] = direction
                seen[direction] += 1
        vectors += moves.values()
    return _extended(spec, features, vectors)


def holder_of(action: ActionGroup) -> str:
    """The key of the observation that has its features."""
    return action.group if isinstance(action, Targeted) else "own"


class History:
    """Of a batch of agents, [worlds, agents, ...]. It takes a slot to hold the same entity from step to step.

    An earlier frame repeats each feature as "name[-1]", and "(seen)[-1]" says whether the row was visible then.
    An earlier offset or position is given less the present one, which makes it a vector like any other.

    :param frames: observations that an agent is shown, counting the present one
    :ivar spec: of the observations that it shows
    :ivar kept: all that it remembers
    """

    def __init__(self, spec: EntitySpec, action_space: Any, frames: int, last_action: bool) -> None:
        self._bare, self._action_space, self._frames, self._last_action = spec, action_space, frames, last_action
        geometry, shown = spec.geometry, with_action_features(spec, "last_") if last_action else spec
        places = (*geometry.offset, *geometry.position) if geometry else ()
        self._is_place = {key: np.isin(names, places) for key, names in spec.features.items()}
        features, vectors = {key: list(names) for key, names in shown.features.items()}, []
        for lag in range(1, frames):
            for key, names in spec.features.items():
                features[key] += [f"{name}[-{lag}]" for name in (*names, "(seen)")]
            for vector in geometry.all_vectors if geometry else ():
                assert geometry is not None
                vectors.append({f"{name}[-{lag}]": along for name, along in geometry.components(vector).items()})
        self.spec = replace(_extended(shown, features, vectors), history=(frames, last_action))
        self.kept: Arrays = {}

    def show(self, obs: Arrays, starts: np.ndarray) -> Arrays:
        """:param starts: [worlds], true where an episode begins with `obs`"""
        spec, shown, lead = self._bare, dict(obs), obs["own"].shape[:-1]
        goes_on = ~starts
        for key, names in spec.features.items():
            visible = obs.get("alive", np.ones((*lead, 1))) if key == "own" else obs[mask_key(key)][..., None]
            now = np.where(visible, np.concatenate([obs[key], visible], -1, dtype=np.float32), 0)
            past = self.kept.get(f"past/{key}", np.zeros((self._frames - 1, *now.shape), np.float32))
            past = past * goes_on.reshape(-1, *[1] * (now.ndim - 1))
            self.kept |= {f"now/{key}": now, f"past/{key}": past}
            moved = past - past[..., -1:] * now * np.append(self._is_place[key], False)
            parts = [now[..., : len(names)], *self._taken(key, now.shape[:-1], goes_on), *moved]
            shown[key] = np.where(visible, np.concatenate(parts, -1, dtype=np.float32), 0)
        return shown

    def remember(self, actions: np.ndarray) -> None:
        """The team has acted on what was last shown."""
        self.kept["actions"] = as_amounts(actions, self._bare, self._action_space)
        for key in self._bare.features:
            self.kept[f"past/{key}"] = np.concatenate([self.kept[f"now/{key}"][None], self.kept[f"past/{key}"]])[:-1]

    def _taken(self, key: str, shape: tuple[int, ...], goes_on: np.ndarray) -> list[np.ndarray]:
        spec = self._bare
        amounts = self.kept.get("actions", np.zeros((*shape[:2], spec.n_actions))) * goes_on[:, None, None]
        held = [action for action in spec.actions if self._last_action and holder_of(action) == key]
        return [amounts[..., spec.action_slices[action.name]].reshape(*shape, action.size) for action in held]


def _extended(spec: EntitySpec, features: dict[str, list[str]], vectors: list[Any]) -> EntitySpec:
    groups = {name: Group(group.slots, features[name]) for name, group in spec.groups.items()}
    geometry = spec.geometry and replace(spec.geometry, vectors=[*spec.geometry.vectors, *vectors])
    return replace(spec, own=features["own"], groups=groups, geometry=geometry)
