"""Reading SB3's files, which hold pickles, without importing or running anything that they name."""

import base64
import io
import json
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.save_util import load_from_zip_file

from entity_envs.errors import EntityError
from entity_envs.unpickling import HoldsCode, SafeUnpickler
from policies.migrations import MOVED_MODULES
from policies.networks.registry import is_imported

_PARTS = (th.nn.Module, th.optim.Optimizer, BaseBuffer)
"""The kinds of class that a model's settings may name. None of them opens a file or makes an environment."""
_SCHEDULES = ("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule")
_ADVICE = "If it is a class of yours, import it first. If you trust the file, give trust=True."


class UnreadSchedule:
    """Stands for a schedule that was saved as code, so that the model can still play."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, progress_remaining: float) -> float:
        if progress_remaining == 1:  # SB3 asks this while it builds the model.
            return 0.0
        raise self.refusal()

    def __reduce__(self) -> Any:
        raise self.refusal()

    def refusal(self) -> EntityError:
        return EntityError(
            f"This model's {self.name} was saved as code, which is never run from a file unasked. To train or save it, "
            f"load it with {self.name}=..., or with trust=True."
        )


def read_zip(
    path: Any, device: th.device | str, replaced: Mapping[str, Any], trust: bool
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """A model's attributes, its state dicts and its other tensors.

    :param replaced: attributes that aren't read from the file
    """
    path = _zip_named(path)
    try:
        with zipfile.ZipFile(path) as archive:
            saved = json.loads(archive.read("data"))
        _, state_dicts, tensors = load_from_zip_file(path, load_data=False, device=device)
    except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, pickle.UnpicklingError) as error:
        raise EntityError(f"{path} can't be read as a saved model: {error}") from error
    if "policy_class" not in saved:
        raise EntityError(f"{path} holds no Stable-Baselines3 model.")
    saved.pop("env", None)  # Given a name here, Gymnasium would import its module.
    attributes = {}
    for name, entry in saved.items():
        if name not in replaced:
            with _explaining(f"{path}'s {name}"):
                attributes[name] = _decoded(name, entry, trust)
    return attributes | dict(replaced), state_dicts, tensors or {}


def read_policy(path: Any, device: th.device, trust: bool) -> dict[str, Any]:
    """What a policy's own `save` wrote."""

    class Unpickler(SafeUnpickler):
        def __init__(self, file: Any, **options: Any) -> None:
            super().__init__(file, bases=_PARTS, moved=MOVED_MODULES, trust=trust, **options)

    with _explaining(str(path)):
        # Torch reads its oldest format and TorchScript without asking the unpickler.
        if not zipfile.is_zipfile(path) or any("constants.pkl" in name for name in zipfile.ZipFile(path).namelist()):
            raise HoldsCode("something other than a policy")
        with Path(path).open("rb") as file:
            if file.read(4) != b"PK\x03\x04":
                raise HoldsCode("something other than a policy")
        reader: Any = SimpleNamespace(Unpickler=Unpickler, __name__="pickle")
        saved = th.load(path, map_location=device, pickle_module=reader, weights_only=False)
        if not trust:
            _refuse_imports(saved["data"])
    return saved


def _decoded(name: str, entry: Any, trust: bool) -> Any:
    value = entry
    if isinstance(entry, dict) and ":serialized:" in entry:
        file = io.BytesIO(base64.b64decode(entry[":serialized:"]))
        bases: tuple[type, ...] = _PARTS
        if name == "algorithm_class":
            bases = (BaseAlgorithm,)
        elif name == "learner_class":
            bases = (object,)  # The loader checks it before it is called.
        try:
            value = SafeUnpickler(file, bases=bases, moved=MOVED_MODULES, trust=trust).load()
        except HoldsCode:
            if name not in _SCHEDULES:
                raise
            return UnreadSchedule("learning_rate" if name == "lr_schedule" else name)
    if not trust:
        _refuse_imports({name: value})
    return value


def _refuse_imports(settings: Any) -> None:
    """A network may be named as "package.module:name", at any depth."""
    if type(settings) is not dict and not (isinstance(settings, Mapping) and not hasattr(settings, "spaces")):
        return
    for name, value in settings.items():
        if isinstance(value, str) and str(name).endswith("network") and not is_imported(value):
            raise HoldsCode(f"the network {value}")
        _refuse_imports(value)


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except HoldsCode as error:
        raise EntityError(f"{what} holds {error}, which is never run from a file unasked. {_ADVICE}") from None
    except (pickle.UnpicklingError, EOFError) as error:
        raise EntityError(f"{what} can't be read: {error}") from error


def _zip_named(path: Any) -> Any:
    """SB3 lets the suffix be left out."""
    if not isinstance(path, str | Path) or Path(path).is_file():
        return path
    if Path(f"{path}.zip").is_file():
        return f"{path}.zip"
    if Path(path).is_dir():
        raise EntityError(f"{path} is a folder, not a saved model's zip. To open a run: entity_marl.Run(path)")
    return path
