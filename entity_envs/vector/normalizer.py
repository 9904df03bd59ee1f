"""Running normalisation as a torch module, so that it is saved, moved and exported with a policy's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.vector.moments import as_rows, standardized, visible_moments, visible_rows
from entity_envs.vector.scaling import Scaling, spans_of

STATE_PREFIX = "state/"
"""What the names of a state's statistics start with."""
KEEPS_GEOMETRY = "keeps_geometry"
"""Among the statistics. Those of a spec that had no geometry go on treating every feature apart."""
MOMENTS = ("count", "mean", "var")

Tensors = Mapping[str, th.Tensor]


class Normalizer(nn.Module):
    """One mean and variance for each named feature, and zeros where nothing is seen.

    Its methods take an observation or a state, with any leading axes.

    :param clip: the largest result, in deviations
    """

    keeps_geometry: th.Tensor
    limits: th.Tensor

    def __init__(self, spec: EntitySpec, clip: float = 10.0, epsilon: float = 1e-8) -> None:
        super().__init__()
        self.spec = spec
        self._spans = spans_of(spec)
        self._moments = {key: _Moments(len(names)) for key, names in spec.features.items()}
        self.features = nn.ModuleDict({module_name(key): moments for key, moments in self._moments.items()})
        self.register_buffer("keeps_geometry", th.tensor(float(spec.geometry is not None)))
        self.register_buffer("limits", th.tensor([float(clip), epsilon]))
        for name, array in Scaling.of(spec)._asdict().items():
            self.register_buffer(name, th.from_numpy(array), persistent=False)

    def forward(self, entities: Tensors) -> dict[str, th.Tensor]:
        if arrays := _as_arrays(entities):
            scaled = self.normalize_arrays(arrays)
            return {**entities, **{key: th.from_numpy(scaled[key]) for key in self._spans}}
        normalized = dict(entities)
        for key, (shift, scale, limit) in self._affine(on_host=False).items():
            rows = ((entities[key] - shift) * scale).clamp(-limit, limit)
            normalized[key] = th.where(visible_rows(entities, key).unsqueeze(-1), rows, 0)
        return normalized

    def normalize_arrays(self, entities: Arrays) -> Arrays:
        normalized = dict(entities)
        for key, (shift, scale, limit) in self._affine(on_host=True).items():
            rows, visible = as_rows(entities[key], visible_rows(entities, key), len(shift))
            normalized[key] = standardized(rows, visible, shift, scale, limit).reshape(entities[key].shape)
        return normalized

    def restore_arrays(self, normalized: Arrays) -> Arrays:
        """The inverse of `normalize_arrays`, but for what was clipped."""
        restored = dict(normalized)
        for key, (shift, scale, _) in self._affine(on_host=True).items():
            visible = visible_rows(normalized, key)[..., None]
            restored[key] = np.where(visible, normalized[key] / scale + shift, 0).astype(np.float32)
        return restored

    @th.no_grad()
    def update(self, entities: Tensors) -> None:
        """Count what is visible toward the statistics."""
        arrays = _as_arrays(entities)
        for key, module in self._moments.items():
            width = module.moments.shape[1]
            if arrays:
                rows, shown = as_rows(arrays[key], visible_rows(arrays, key), width)
                _merge(module.moments.numpy(), *visible_moments(rows, shown))
                continue
            visible = visible_rows(entities, key).reshape(-1, 1)
            x = entities[key].reshape(len(visible), width)
            count = visible.sum()
            mean = th.where(visible, x, 0).sum(0) / count.clamp(min=1)
            variance = th.where(visible, x - mean, 0).square().sum(0) / count.clamp(min=1)
            _merge(module.moments, mean, variance, count)

    def statistics(self, prefix: str = "") -> Arrays:
        """Named arrays, such as "own.mean"."""
        arrays = {prefix + KEEPS_GEOMETRY: np.array(self.keeps_geometry.item())}
        for key, module in self._moments.items():
            count, mean, variance = module.moments.cpu().numpy().astype(np.float64)
            arrays[f"{prefix}{key}.count"] = np.array(count.max(initial=0))
            arrays[f"{prefix}{key}.mean"] = mean
            arrays[f"{prefix}{key}.var"] = variance
        return arrays

    def set_statistics(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
        """The inverse of `statistics`. Those of a state that has other features are left as they are."""
        # Released files have one flag, which is the state's too.
        keeps_geometry = bool(arrays.get(prefix + KEEPS_GEOMETRY, arrays.get(KEEPS_GEOMETRY)))
        if keeps_geometry and self.spec.geometry is None and prefix != STATE_PREFIX:
            raise EntityError("These statistics were made for a spec with a geometry, and this one has none.")
        self.keeps_geometry.fill_(keeps_geometry and self.spec.geometry is not None)
        for key, module in self._moments.items():
            if np.shape(arrays.get(f"{prefix}{key}.mean", 0)) == module.moments.shape[1:]:
                for row, name in zip(module.moments, MOMENTS, strict=True):
                    row[:] = th.tensor(arrays[f"{prefix}{key}.{name}"])
            elif prefix != STATE_PREFIX:
                raise EntityError(f"The saved statistics don't fit the features of {key!r}.")

    def _affine(self, *, on_host: bool) -> dict[str, tuple[Any, ...]]:
        """For each key that holds features: their shifts, scales and limits, as arrays or as tensors."""
        moments = th.cat([module.moments for module in self._moments.values()], 1)
        parts: list[Any] = [moments, self.limits, self.keeps_geometry]
        parts += [self._buffers[name] for name in Scaling._fields]
        if on_host:
            parts = [part.cpu().numpy() for part in parts]
        moments, limits, keeps_geometry, *scaling = parts
        shift, scale, limit = Scaling(*scaling)(moments, limits[0], limits[1], keeps_geometry)
        return {key: (shift[span], scale[span], limit[span]) for key, span in self._spans.items()}


class _Moments(nn.Module):
    """[3, features]: the count, mean and variance of each."""

    moments: th.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("moments", th.tensor([[0.0], [0.0], [1.0]]).repeat(1, width))


def module_name(name: str) -> str:
    """Torch would refuse a user's name such as `items` or `a.b` for a module."""
    return "of_" + name.replace("%", "%25").replace(".", "%2E")


def _merge(moments: Any, mean: Any, variance: Any, count: Any) -> None:
    """Add a batch's figures in place, to an array or a tensor."""
    share = count / (moments[0] + count).clip(min=1)
    shift = mean - moments[1]
    moments[2] = (1 - share) * (moments[2] + share * shift**2) + share * variance
    moments[1] += share * shift
    moments[0] += count


def _as_arrays(entities: Tensors) -> Arrays | None:
    """Views for the compiled passes, or None if torch must do the work."""
    own = entities["own"]
    traced = th.compiler.is_compiling() or th.jit.is_tracing()
    if traced or not own.is_cpu or own.dtype != th.float32 or any(x.requires_grad for x in entities.values()):
        return None
    return {key: tensor.numpy() for key, tensor in entities.items()}
