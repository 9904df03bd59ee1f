"""What earlier releases saved, in today's form."""

from collections.abc import Mapping

import torch as th


def upgraded_weights(weights: Mapping[str, th.Tensor]) -> dict[str, th.Tensor]:
    upgraded = dict(weights)
    if (moments := upgraded.pop("value_normalizer.moments", None)) is not None:
        weight, mean, mean_square = moments[0], *moments[1:].double() / moments[0]
        upgraded["value_normalizer.statistics"] = th.stack([weight, mean, mean_square - mean**2]).float()
    return upgraded
