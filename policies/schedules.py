"""The learning rate over a run."""


def share_of_rate(remaining: float, round_share: float, *, anneal: bool, warmup: float = 0) -> float:
    """The factor on the learning rate of an update.

    :param remaining: the share of training that is left once the update's round has been collected
    :param round_share: that round's own share of training
    :param anneal: fall linearly. At the last update nothing remains, so that one takes the mean over its round.
    :param warmup: the share of training over which it rises from zero
    """
    share = 1.0
    if anneal:
        share = max(remaining, min(round_share, 1) / 2)
    if warmup:
        share *= min((1 - remaining) / warmup, 1)
    return share
