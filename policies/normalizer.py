"""Running normalisation as a module of the policy, so that it is saved, moved and exported with the weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from torch import nn

from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.vector.moments import as_rows, standardized, visible_moments, visible_rows
from policies.kernels import loops_may_read
from policies.layers.base import ByName
from policies.networks.network import Tensors

_MOMENTS = ("count", "mean", "var")


class Normalizer(nn.Module):
    """`EntityNormalize`'s function: one mean and variance for each named feature, and zeros where nothing is seen.

    :param clip: the largest result, in deviations
    """

    def __init__(self, spec: EntitySpec, clip: float = 10.0, epsilon: float = 1e-8) -> None:
        super().__init__()
        widths = {"own": len(spec.own), **{name: group.width for name, group in spec.groups.items()}}
        self.keys, self.clip, self.epsilon = list(widths), float(clip), epsilon
        self.features = ByName({key: _Moments(width) for key, width in widths.items()})

    def forward(self, entities: Tensors) -> dict[str, th.Tensor]:
        """An observation or a state, with any leading axes."""
        normalized = dict(entities)
        compiled = (arrays := _as_arrays(entities)) is not None
        for key in self.keys:
            x, moments = entities[key], self.features[key].moments
            if compiled:
                _, mean, variance = moments.numpy()
                rows = as_rows(arrays[key], visible_rows(arrays, key), len(mean))
                scaled = standardized(*rows, mean, (variance + self.epsilon) ** -0.5, self.clip)
                normalized[key] = th.from_numpy(scaled.reshape(x.shape))
            else:
                scaled = ((x - moments[1]) * (moments[2] + self.epsilon).rsqrt()).clamp(-self.clip, self.clip)
                normalized[key] = th.where(visible_rows(entities, key).unsqueeze(-1), scaled, 0)
        return normalized

    @th.no_grad()
    def update(self, entities: Tensors) -> None:
        """Count what is visible toward the statistics."""
        arrays = _as_arrays(entities)
        for key in self.keys:
            moments = self.features[key].moments
            if arrays is not None:
                rows = as_rows(arrays[key], visible_rows(arrays, key), moments.shape[1])
                _merge(moments.numpy(), *visible_moments(*rows))
            else:
                visible = visible_rows(entities, key).reshape(-1, 1)
                x, count = entities[key].reshape(len(visible), moments.shape[1]), visible.sum()
                mean = th.where(visible, x, 0).sum(0) / count.clamp(min=1)
                _merge(moments, mean, th.where(visible, x - mean, 0).square().sum(0) / count.clamp(min=1), count)

    def statistics(self, prefix: str = "") -> Arrays:
        """Named arrays, as `EntityNormalize.statistics` gives them."""
        arrays: Arrays = {}
        for key in self.keys:
            count, mean, variance = self.features[key].moments.cpu().numpy().astype(np.float64)
            figures = np.array(count.max(initial=0)), mean, variance
            arrays |= {f"{prefix}{key}.{name}": figure for name, figure in zip(_MOMENTS, figures, strict=True)}
        return arrays

    def set_statistics(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
        """The inverse of `statistics`. Features that it has none for, as of another state, keep their own."""
        for key in self.keys:
            moments = self.features[key].moments
            if np.shape(arrays.get(f"{prefix}{key}.mean", 0)) == moments.shape[1:]:
                for row, name in zip(moments, _MOMENTS, strict=True):
                    row[:] = th.tensor(arrays[f"{prefix}{key}.{name}"])


class _Moments(nn.Module):
    """[3, features]: the count, mean and variance of each."""

    moments: th.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("moments", th.tensor([[0.0], [0.0], [1.0]]).repeat(1, width))


def _merge(moments: Any, mean: Any, variance: Any, count: Any) -> None:
    """Add a batch's figures in place, to an array or a tensor."""
    share, shift = count / (moments[0] + count).clip(min=1), mean - moments[1]
    moments[2] = (1 - share) * (moments[2] + share * shift**2) + share * variance
    moments[1] += share * shift
    moments[0] += count


def _as_arrays(entities: Tensors) -> Any:
    """Views for the compiled passes, or None if torch must do the work."""
    features = [tensor for tensor in entities.values() if tensor.is_floating_point()]
    if any(loops_may_read(tensor) for tensor in features) and not any(tensor.requires_grad for tensor in features):
        return {key: tensor.numpy() for key, tensor in entities.items()}
    return None
