"""Running normalisation as a module of the policy, so that it is saved, moved and exported with the weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from torch import nn

from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.vector.moments import as_rows, standardized, visible_moments, visible_rows
from entity_envs.vector.scaling import KEEPS_GEOMETRY, Scaling, keeps_geometry, spans_of
from policies.kernels import back_end_for, cpu
from policies.layers.base import ByName
from policies.networks.network import Tensors

_MOMENTS = ("count", "mean", "var")


class Normalizer(nn.Module):
    """`EntityNormalize`'s function: one mean and variance for each named feature, and zeros where nothing is seen.

    :param clip: the largest result, in deviations
    """

    keeps_geometry: th.Tensor

    def __init__(self, spec: EntitySpec, clip: float = 10.0, epsilon: float = 1e-8) -> None:
        super().__init__()
        self.spec, self.keys, self.clip, self.epsilon = spec, spans_of(spec), float(clip), epsilon
        self.features = ByName({key: _Moments(len(names)) for key, names in spec.features.items()})
        self.register_buffer("keeps_geometry", th.tensor(float(spec.geometry is not None)))
        for name, array in Scaling.of(spec)._asdict().items():
            self.register_buffer(name, th.from_numpy(array), persistent=False)

    def forward(self, entities: Tensors) -> dict[str, th.Tensor]:
        """An observation or a state, with any leading axes."""
        normalized, arrays = dict(entities), _as_arrays(entities)
        moments = th.cat([self.features[key].moments for key in self.keys], 1)
        parts: list[Any] = [moments, self.keeps_geometry, *(self._buffers[name] for name in Scaling._fields)]
        moments, keeps, *constants = parts if arrays is None else (part.numpy() for part in parts)
        affine = Scaling(*constants)(moments, self.clip, self.epsilon, keeps)
        for key, span in self.keys.items():
            x, (shift, scale, limit) = entities[key], (part[span] for part in affine)
            if arrays is None:
                scaled = ((x - shift) * scale).clamp(-limit, limit)
                normalized[key] = th.where(visible_rows(entities, key).unsqueeze(-1), scaled, 0)
            else:
                rows = as_rows(arrays[key], visible_rows(arrays, key), len(shift))
                normalized[key] = th.from_numpy(standardized(*rows, shift, scale, limit).reshape(x.shape))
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
        arrays: Arrays = {} if prefix else {KEEPS_GEOMETRY: np.array(self.keeps_geometry.item())}
        for key in self.keys:
            count, mean, variance = self.features[key].moments.cpu().numpy().astype(np.float64)
            figures = np.array(count.max(initial=0)), mean, variance
            arrays |= {f"{prefix}{key}.{name}": figure for name, figure in zip(_MOMENTS, figures, strict=True)}
        return arrays

    def set_statistics(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
        """The inverse of `statistics`. Features that it has none for, as of another state, keep their own."""
        self.keeps_geometry.fill_(bool(arrays.get(KEEPS_GEOMETRY)) if prefix else keeps_geometry(arrays, self.spec))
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
    if any(back_end_for(tensor) is cpu for tensor in features) and not any(tensor.requires_grad for tensor in features):
        return {key: tensor.numpy() for key, tensor in entities.items()}
    return None
