"""Numba's compiler, with a cache on disk that only ever saves time."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


class _ForgivingCache(FunctionCache):
    """Numba's own raises on a damaged file and on a full disk."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):  # A damaged pickle can raise anything.
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            try:
                super().save_overload(sig, data)
            except Exception:  # Saving reads the index, which may be the damaged file.
                self.flush()
                super().save_overload(sig, data)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`njit(cache=True, **options)`, which compiles anew whatever can't be read from the cache or kept in it."""
    dispatcher: Any = njit(**options)(function)
    with suppress(RuntimeError):  # There is no folder that Numba may write to.
        dispatcher._cache = _ForgivingCache(function)
    return dispatcher
