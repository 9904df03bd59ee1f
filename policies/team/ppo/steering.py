"""A learning rate that follows how far the policy moves."""

import torch as th

_GAIN = 0.25
_LARGEST_CHANGE = 1.3
_LEAST, _MOST = 0.1, 4.0


def steered(factor: th.Tensor | float, divergence: th.Tensor, target: float, share: float = 1) -> th.Tensor:
    """The next factor on the actor's learning rate, after an update that moved the policy by this KL divergence.

    No one rate suits all games: the best one for some ruins others. One divergence does.

    :param share: of a mixture's worlds. Its variants all steer one rate, each by its share.
    """
    change = (target / divergence.clamp(min=1e-8)) ** _GAIN
    change = change.clamp(1 / _LARGEST_CHANGE, _LARGEST_CHANGE)
    # A policy that is sure of itself hardly moves at any rate, so without a bound the rate would grow until it broke.
    return (factor * change**share).clamp(_LEAST, _MOST)
