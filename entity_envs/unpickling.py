"""Reading SB3's pickles without importing or running anything that they name."""

import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any

from entity_envs.errors import EntityError

_VALUES = {
    "builtins": "bytearray bytes complex frozenset range set slice",
    "_codecs": "encode",
    "collections": "OrderedDict deque",
    "pathlib": "PosixPath WindowsPath",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.random._mt19937": "MT19937",
    "numpy.random._pcg64": "PCG64",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
    "torch": "device",
    "torch._utils": "_rebuild_tensor_v2",
    "gymnasium.spaces.box": "Box",
    "gymnasium.spaces.dict": "Dict",
    "gymnasium.spaces.discrete": "Discrete",
    "gymnasium.spaces.multi_binary": "MultiBinary",
    "gymnasium.spaces.multi_discrete": "MultiDiscrete",
    "stable_baselines3.common.noise": "NormalActionNoise OrnsteinUhlenbeckActionNoise VectorizedActionNoise",
    "stable_baselines3.common.running_mean_std": "RunningMeanStd",
    "stable_baselines3.common.type_aliases": "TrainFreq TrainFrequencyUnit",
    "stable_baselines3.common.utils": "ConstantSchedule FloatSchedule LinearSchedule",
    "sb3_contrib.common.recurrent.type_aliases": "RNNStates",
    "entity_envs.geometry": "Geometry",
    "entity_envs.hybrid": "Hybrid",
    "entity_envs.spaces": "EntitySpace",
    "entity_envs.spec": "EntitySpec Group Invariant Pooled Targeted",
    "entity_envs.spec.actions": "Invariant Paired Pooled Targeted",
    "entity_envs.spec.entity_spec": "EntitySpec",
    "entity_envs.spec.sets": "Category Group Link",
    "entity_envs.vector.normalize": "EntityNormalize Normalization mark_as_normalized",
    "entity_envs.vector.scaling": "Scaling",
}
"""By module, all that a pickle may call. Each only builds a value."""


class HoldsCode(EntityError):
    """A pickle names something that is neither a plain value nor a class that it may refer to."""


@dataclass(frozen=True)
class _Reference:
    """Stands for a class while a pickle is read, so that the pickle can't call it."""

    target: type

    def __call__(self, *arguments: Any) -> Any:
        raise HoldsCode(f"an instance of {self.target.__qualname__}")


class SafeUnpickler(pickle.Unpickler):
    """
    :param bases: a pickle may refer to their subclasses, if this process has imported them already
    :param moved: the present name of each module that has moved
    :param trust: the pickle may import and run anything
    """

    def __init__(
        self,
        file: IO[bytes],
        *,
        bases: tuple[type, ...] = (),
        moved: Mapping[str, str] | None = None,
        trust: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(file, **options)
        self._bases = bases
        self._moved = moved or {}
        self._trust = trust

    def find_class(self, module: str, name: str) -> Any:
        module = self._moved.get(module, module)
        if self._trust:
            return super().find_class(module, name)
        if module == "__builtin__":  # Its name in the oldest protocols, which torch writes.
            module = "builtins"
        if name in _VALUES.get(module, "").split():
            return getattr(import_module(module), name)
        if (module, name) == ("builtins", "getattr"):
            return _dummy_schedule
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if isinstance(found, type) and issubclass(found, self._bases):
            return _Reference(found)
        if module.startswith("cloudpickle"):
            raise HoldsCode("the code of a function or class")
        raise HoldsCode(f"{module}.{name}")

    def load(self) -> Any:
        return _with_classes(super().load())


def _dummy_schedule(owner: Any, name: str) -> Any:
    """The one attribute that SB3 has a pickle look up, for a policy that is saved alone."""
    if name != "_dummy_schedule":
        raise HoldsCode(f"a call of getattr for {name!r}")
    return lambda progress_remaining: 0.0


def _with_classes(value: Any) -> Any:
    if isinstance(value, _Reference):
        return value.target
    if type(value) is dict:
        return {key: _with_classes(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_classes, value))
    return value


def read_values(file: IO[bytes], what: Any) -> Any:
    """A pickle that holds no class of the user's, and no code."""
    try:
        return SafeUnpickler(file).load()
    except HoldsCode as error:
        raise EntityError(f"{what} holds {error}, which is never run from a file.") from None
    except (pickle.UnpicklingError, EOFError) as error:
        raise EntityError(f"{what} is damaged: {error}") from error
