"""Whether random moves go against the directions that a spec's geometry declares for them."""

from collections.abc import Iterator

import numpy as np

from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec, mask_key

_SURE = 5
"""Standard errors. An action that moves nobody, such as a look, stays well within them."""


class DirectionCheck:
    """For each feature of the offset and the position, compares the way it changes with the actions' directions."""

    def __init__(self, spec: EntitySpec) -> None:
        self._spec = spec
        self._last: np.ndarray = np.zeros(0)
        self._steps: list[tuple[np.ndarray, dict[str, np.ndarray]]] = []

    def record(self, before: Arrays, amounts: np.ndarray, after: Arrays, *, first: bool) -> None:
        """Take note of a step, which may be an episode's `first`. Arrays are [agents, ...], as are the `amounts`."""
        spec, geometry = self._spec, self._spec.geometry
        if not geometry or not geometry.directions:
            return
        # Where an action is a force, it may show only in the step after its own.
        recent, self._last = amounts + (0 if first else self._last), amounts
        votes = {name: np.zeros(len(amounts)) for name in (*geometry.offset, *geometry.position)}
        for key, features in spec.features.items():
            flag, names = ("alive", geometry.position) if key == "own" else (mask_key(key), geometry.offset)
            for name in set(names) & set(features):
                old, new = (obs[key][..., features.index(name)].reshape(len(amounts), -1) for obs in (before, after))
                change = (new > old).astype(int) - (new < old)
                votes[name] += (change * before.get(flag, 1) * after.get(flag, 1)).sum(1)
        self._steps.append((recent, votes))

    def doubts(self) -> Iterator[str]:
        if not (geometry := self._spec.geometry) or not self._steps:
            return
        amounts = np.concatenate([recent for recent, _ in self._steps])
        for action, directions in geometry.directions.items():
            pushes = (amounts - amounts.mean(0))[:, self._spec.action_slices[action]] @ np.array(directions)
            for names, sign, wrong in ((geometry.position, 1, "falls"), (geometry.offset, -1, "grows")):
                for axis, name in enumerate(names):
                    change = np.sign(np.concatenate([votes[name] for _, votes in self._steps]))
                    agreement = sign * pushes[:, axis] * (change - change.mean())
                    if agreement.sum() < -_SURE * np.linalg.norm(agreement):
                        yield (
                            f"The geometry's directions of {action!r} seem to be reversed: {name!r} {wrong} when the "
                            "agent moves in what they call its positive direction. Directions use the features' own "
                            "axes, even a y that points down, and an offset is the row's position less the agent's."
                        )
