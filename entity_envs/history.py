"""An agent's last action and its earlier observations, as further features and groups."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.spaces import Arrays, as_amounts
from entity_envs.spec import ActionGroup, Aimed, Category, EntitySpec, checked_count, mask_key

MAX_FRAMES = 128


def earlier(name: str, lag: int) -> str:
    """The name of a feature or a group, as it was `lag` steps ago."""
    return f"{name}[-{lag}]"


def holder_of(action: ActionGroup) -> str:
    """The key of the observation that has its features."""
    return action.group if isinstance(action, Aimed) else "own"


def with_action_features(spec: EntitySpec, prefix: str = "") -> EntitySpec:
    """With a feature for each action: in its row if it is aimed, else in own. Moves are the parts of a vector."""
    features = {key: list(names) for key, names in spec.features.items()}
    vectors: list[Any] = []
    for action in spec.actions:
        names = [f"{prefix}{action.name}[{index}]" for index in range(action.size)]
        features[holder_of(action)] += names
        # Actions that share a direction, such as a move with each of several words, go in different vectors.
        uses: Counter[Any] = Counter()
        moves: dict[int, dict[str, Any]] = defaultdict(dict)
        directions = spec.geometry.directions.get(action.name, ()) if spec.geometry else ()
        for name, direction in zip(names, directions, strict=False):
            if any(direction):
                moves[uses[direction]][name] = direction
                uses[direction] += 1
        vectors += moves.values()
    geometry = spec.geometry and replace(spec.geometry, vectors=[*spec.geometry.vectors, *vectors])
    return spec.with_features(features, geometry=geometry)


class History:
    """Of a batch of agents, [worlds, agents, ...].

    In own and in a stable group, an earlier frame repeats each feature as "name[-1]", and "(seen)[-1]" says whether
    the row was visible then. An earlier offset or position is given less the present one, which makes it a vector like
    any other. The rows of any other group can't be matched with earlier ones, so those make a group "group[-1]".
    A link goes as its groups do. The past of an agent that waits is that of its own last decisions.

    :param frames: observations that an agent is shown, counting the present one
    :param in_rows: take every group to be stable, as a policy does that was trained so
    :ivar spec: of the observations that it shows
    :ivar kept: all that it remembers
    """

    def __init__(
        self, spec: EntitySpec, action_space: Any, frames: int, last_action: bool, in_rows: bool = False
    ) -> None:
        checked_count("frames", frames, 1, MAX_FRAMES)
        self._bare = spec
        self._action_space = action_space
        self._unstable = {name for name, group in spec.groups.items() if not group.stable and not in_rows}
        self._unstable |= {name for name, link in spec.links.items() if {link.source, link.target} & self._unstable}

        # For each key, the action groups that it shows, and how many earlier frames.
        self._actions: dict[str, list[ActionGroup]] = {key: [] for key in spec.features}
        self._depth = dict.fromkeys(spec.features, frames - 1)
        for action in spec.actions if last_action else ():
            key = holder_of(action)
            self._actions[key].append(action)
            if key in self._unstable:  # The row that was aimed at is in the last frame.
                link = spec.links.get(key)
                for each in {key, *((link.source, link.target) if link else ())} & self._unstable:
                    self._depth[each] = max(frames - 1, 1)

        places = (*spec.geometry.offset, *spec.geometry.position) if spec.geometry else ()
        self._is_place = {key: np.isin([*names, "(seen)"], places) for key, names in spec.features.items()}
        self.spec = self._shown_spec(frames, last_action)
        self.kept: Arrays = {}

    def show(self, obs: Arrays, starts: np.ndarray) -> Arrays:
        """:param starts: [worlds], true where an episode begins with `obs`"""
        shown = dict(obs)
        goes_on = ~starts
        alive = obs.get("alive", np.ones((*obs["own"].shape[:-1], 1), np.int8))
        amounts = self.kept.get("actions", np.zeros((*alive.shape[:2], self._bare.n_actions), np.float32))
        self.kept["actions"] = amounts * goes_on[:, None, None]
        for key in self._bare.features:
            # The last column of `now` and of each frame of `past` says whether the row is visible.
            visible = alive if key == "own" else obs[mask_key(key)][..., None]
            now = np.where(visible, np.concatenate([obs[key], visible], -1, dtype=np.float32), 0)
            past = self.kept.get(f"past/{key}", np.zeros((self._depth[key], *now.shape), np.float32))
            past = past * goes_on.reshape(-1, *[1] * (now.ndim - 1))
            self.kept[f"now/{key}"] = now
            self.kept[f"past/{key}"] = past
            actions = self._last_actions(key, now.shape[:-1])

            if key in self._unstable:
                for lag, frame in enumerate(past, 1):
                    was_visible = frame[..., -1:] * _per_agent(alive, frame) != 0
                    columns = [frame[..., :-1], *actions] if lag == 1 else [frame[..., :-1]]
                    shown[earlier(key, lag)] = _rows(columns, was_visible)
                    shown[mask_key(earlier(key, lag))] = was_visible[..., 0].astype(np.int8)
            else:
                moved = past - past[..., -1:] * now * self._is_place[key]
                shown[key] = _rows([now[..., :-1], *actions, *moved], visible)
        return shown

    def remember(self, actions: np.ndarray) -> None:
        """The team has acted on what was last shown."""
        acted = self.kept["now/own"][..., -1:] != 0
        amounts = as_amounts(actions, self._bare, self._action_space)
        self.kept["actions"] = np.where(acted, amounts, self.kept["actions"])
        for key in self._bare.features:
            now, past = self.kept[f"now/{key}"], self.kept[f"past/{key}"]
            self.kept[f"past/{key}"] = np.where(_per_agent(acted, now), np.concatenate([now[None], past])[:-1], past)

    def _last_actions(self, key: str, shape: tuple[int, ...]) -> list[np.ndarray]:
        """Columns [*shape, size] for each action group that the key shows."""
        spans = self._bare.action_slices
        return [self.kept["actions"][..., spans[each.name]].reshape(*shape, each.size) for each in self._actions[key]]

    def _shown_spec(self, frames: int, last_action: bool) -> EntitySpec:
        bare = self._bare
        with_actions = with_action_features(bare, "last_") if last_action else bare
        features = {key: list(names) for key, names in with_actions.features.items()}
        groups, links = {}, {}
        for key, names in bare.features.items():
            lags = range(1, self._depth[key] + 1)
            if key not in self._unstable:
                features[key] += [earlier(name, lag) for lag in lags for name in (*names, "(seen)")]
                continue
            features[key] = list(names)
            for lag in lags:
                spec = with_actions if lag == 1 else bare
                if link := spec.links.get(key):
                    ends = [earlier(end, lag) if end in self._unstable else end for end in (link.source, link.target)]
                    links[earlier(key, lag)] = replace(link, source=ends[0], target=ends[1])
                else:
                    groups[earlier(key, lag)] = spec.groups[key]

        # An earlier feature is of the same sort as the present one.
        repeated = [name for key, names in bare.features.items() if key not in self._unstable for name in names]
        lags = range(1, frames)
        categories = [Category(earlier(name, lag), size) for name, size in bare.kinds.items() for lag in lags]
        geometry = with_actions.geometry
        if geometry and bare.geometry:
            vectors = list(geometry.vectors)
            for lag in lags:
                for vector in bare.geometry.among(repeated):
                    vectors.append({earlier(name, lag): along for name, along in geometry.components(vector).items()})
            angles, odd = (
                [*names, *(earlier(name, lag) for lag in lags for name in names if name in repeated)]
                for names in (geometry.angles, geometry.odd)
            )
            geometry = replace(geometry, vectors=vectors, angles=angles, odd=odd)
        shown = replace(with_actions, groups={**bare.groups, **groups}, links={**bare.links, **links}, geometry=None)
        return shown.with_features(
            features, categories=[*bare.categories, *categories], geometry=geometry, history=(frames, last_action)
        )


def followed_groups(spec: EntitySpec, frames: int, last_action: bool) -> list[str]:
    """Those in whose rows a history shows something of an earlier step."""
    aimed_at = {holder_of(action) for action in spec.actions if last_action}
    return [name for name, group in spec.groups.items() if group.stable and (frames > 1 or name in aimed_at)]


def has_frames_in_rows(spec: EntitySpec) -> bool:
    """Whether a spec with history has no group of earlier rows."""
    return not any(earlier(name, 1) in spec.groups for name in spec.groups)


def _rows(columns: list[np.ndarray], visible: np.ndarray) -> np.ndarray:
    return np.where(visible, np.concatenate(columns, -1, dtype=np.float32), 0)


def _per_agent(flags: np.ndarray, like: np.ndarray) -> np.ndarray:
    """[worlds, agents, 1], with as many axes as `like` has."""
    return flags.reshape(*flags.shape[:2], *[1] * (like.ndim - 2))
