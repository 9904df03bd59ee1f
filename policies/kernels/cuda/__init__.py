"""The back end for a CUDA GPU. `with_triton` is the larger one that `use_triton` chooses."""

from policies.kernels.cuda.gru import gru_sequence

__all__ = ["gru_sequence"]
