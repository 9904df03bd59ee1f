"""One line in place of an allocator's traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from entity_envs import EntityError

# Torch on the CPU and on a GPU, C++ and JAX all raise a RuntimeError.
_MARKS = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc", "size calculation overflowed")
_ADVICE = "Lower --worlds, the learner's n_steps, batch_size or buffer_size, or the network's hidden_size."


@contextmanager
def explaining_allocators(advice: str = _ADVICE) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or any(mark in str(error).lower() for mark in _MARKS)):
            raise
        explained = EntityError(f"There is not enough memory. {advice}")
        for note in getattr(error, "__notes__", ()):
            explained.add_note(note)
        raise explained from error
