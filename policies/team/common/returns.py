"""The lambda-return, which is both TD(lambda)'s target and GAE's advantage plus the value."""

import torch as th


def lambda_returns(rewards: th.Tensor, next_values: th.Tensor, discounts: th.Tensor, traces: th.Tensor) -> th.Tensor:
    """G_t = r_t + discount_t [(1 - trace_t) V_{t+1} + trace_t G_{t+1}], for tensors [time, ...].

    :param next_values: the value of what each step led to; at a time limit, of the final observation
    :param discounts: gamma, or 0 where the episode terminated
    :param traces: lambda, or 0 where the episode ended in either way
    """
    immediate = rewards + discounts * (1 - traces) * next_values
    carried = (discounts * traces).expand_as(immediate)
    returns = [next_values[-1]]
    for now, weight in zip(immediate.flip(0), carried.flip(0), strict=True):
        returns.append(th.addcmul(now, weight, returns[-1]))
    return th.stack(returns[:0:-1])
