"""Decisions that last several steps, because the agent waits after them. Tensors are [time, worlds, agents].

What an agent is paid while it waits goes to its last decision. If it is still waiting when the rollout ends, that
decision is pending: its return isn't known yet, so it is kept for the next update.
"""

from typing import NamedTuple

import torch as th

from policies.team.common.rollout import RolloutStep


class Waits(NamedTuple):
    after: th.Tensor  # the agent waits after this step
    unresolved: th.Tensor  # and it goes on waiting to the end of the rollout
    unlearned: th.Tensor  # no earlier update has learned from this step

    @classmethod
    def of(cls, rollout: list[RolloutStep]) -> "Waits | None":
        """None if nobody ever waits."""
        if all(step.waiting is None and step.pending is None for step in rollout):
            return None
        nobody = th.zeros_like(rollout[0].alive)
        after = [nobody if step.waiting is None else step.waiting & ~step.ended.unsqueeze(-1) for step in rollout]
        unlearned = [~nobody if step.pending is None else step.pending for step in rollout]
        return cls(th.stack(after), th.stack(after[::-1]).cummin(0).values.flip(0), th.stack(unlearned))

    def traces(self, usual: th.Tensor, alive: th.Tensor) -> th.Tensor:
        """Rewards are passed back whole through a wait. A pending decision stands for its return by its value."""
        next_is_pending = (self.unresolved & alive).roll(-1, 0)
        return th.where(self.after, 1, th.where(next_is_pending, 0, usual))

    def due(self) -> th.Tensor:
        """What this update learns from."""
        return self.unlearned & ~self.unresolved

    def kept(self, rollout: list[RolloutStep], alive: th.Tensor, chunk_length: int) -> list[RolloutStep]:
        """The steps from the first pending decision on, in whole chunks."""
        pending = self.unresolved & self.unlearned & alive
        if not pending.any():
            return []
        first = int(pending.flatten(1).any(1).nonzero()[0]) // chunk_length * chunk_length
        kept = []
        for step, own in zip(rollout[first:], pending[first:], strict=True):
            in_play = step.in_play & own.any(1, keepdim=True).to(step.in_play.device)
            kept.append(step._replace(pending=own, in_play=in_play))
        return kept
