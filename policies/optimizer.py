"""Torch's Adam, without the import of its compiler."""

from inspect import unwrap

import torch as th


class Adam(th.optim.Adam):
    """Torch's own methods, less the decorators that keep `torch.compile` out of them.

    Those import the compiler, which takes as long as a tiny run trains for. No optimiser's step is compiled here.
    """

    step = th.no_grad()(unwrap(th.optim.Adam.step))
    add_param_group, zero_grad = unwrap(th.optim.Adam.add_param_group), unwrap(th.optim.Adam.zero_grad)
    state_dict, load_state_dict = unwrap(th.optim.Adam.state_dict), unwrap(th.optim.Adam.load_state_dict)
