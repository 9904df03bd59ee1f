"""The critic's estimates, in the rewards' own scale."""

import math
from copy import deepcopy

import numpy as np
import torch as th

from policies.team.common.experience import Step, View, merge_axes, take
from policies.team.common.learner import Learner
from policies.team.ppo.critic import ValueNormalizer

_SEATS_AT_ONCE = 2000  # Their activations stay in the cache.


class ValueEstimator:
    """An agent out of play has the mean value of its living teammates, which is how the team's later reward reaches
    its earlier actions. With its own rewards, its value is 0.

    :ivar memory: a recurrent critic's
    :ivar own_normalizer: each variant of a mixture but the first has one. In one scale, the gaps between the
        variants would drown what actions change.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self.recurrent: bool = learner.policy.critic.network.recurrent
        self.memory: th.Tensor | None = None
        self.own_normalizer: ValueNormalizer | None = None

    @property
    def normalizer(self) -> ValueNormalizer:
        shared = self._learner.policy.value_normalizer
        if self._learner.lead is self._learner:
            return shared
        if self.own_normalizer is None:
            self.own_normalizer = deepcopy(shared)
        return self.own_normalizer

    def of_view(self, view: View, valued: th.Tensor | None = None) -> th.Tensor:
        """[worlds, agents], for a view that has been read. The memory stays as it is.

        :param valued: [worlds, agents], those that the critic is asked about, if some agents wait
        """
        return self._estimate(view, None, valued)[0]

    def step(self, view: View, starts: th.Tensor, valued: th.Tensor) -> th.Tensor:
        """The same, and it moves the memory on."""
        values, self.memory = self._estimate(view, starts, valued)
        return values

    def at_time_limits(self, step: Step, like: th.Tensor) -> th.Tensor:
        """[worlds, agents]: those of the final view where an episode was cut off. The others aren't used."""
        read = self._learner.read
        if isinstance(step.ended, th.Tensor):  # To learn which they are would wait for the device.
            return self.of_view(read(step.final))
        values = th.zeros_like(like)
        cut_off = np.flatnonzero(step.ended & ~step.terminated)
        if not len(cut_off):
            return values
        final = read(step.final)
        if self.recurrent or len(cut_off) == len(values):  # Its memory covers all worlds.
            return self.of_view(final)
        worlds = self._learner.on_device(cut_off)
        values[worlds] = self.of_view(View(take(final.obs, worlds), take(final.state, worlds)))
        return values

    def of_rollout(self, view: View, valued: th.Tensor) -> th.Tensor:
        """[time, worlds, agents], by a critic without memory."""
        _, n_worlds, n_agents = valued.shape
        obs, state = merge_axes(view.obs, 0), merge_axes(view.state, 0)
        by_world = valued.flatten(0, 1)
        at_once = math.ceil(_SEATS_AT_ONCE / n_agents) if view.obs["own"].is_cpu else n_worlds
        values = []
        for start in range(0, len(by_world), at_once):
            some = slice(start, start + at_once)
            values.append(self.of_view(View(take(obs, some), take(state, some)), by_world[some]))
        return th.cat(values).view(valued.shape)

    def _estimate(
        self, view: View, starts: th.Tensor | None, valued: th.Tensor | None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """The values, and the critic's next memory."""
        learner = self._learner
        valued = valued_agents(view.obs["alive"]) if valued is None else learner.on_device(valued)
        obs, state = merge_axes(view.obs, 0), view.state
        world_of_seat = learner.by_slot(th.arange(len(valued), device=valued.device))

        # On a CPU it pays to leave out the others. A GPU would have to be waited for.
        skips = valued.is_cpu and not self.recurrent and not valued.all()
        if skips:
            seats = valued.flatten().nonzero().squeeze(1)
            if not len(seats):
                return th.zeros(valued.shape), None
            worlds, world_of_seat = world_of_seat[seats].unique(return_inverse=True)
            obs, state = take(obs, seats), take(state, worlds)

        # The critic takes a first axis of time.
        if starts is not None:
            starts = learner.by_slot(starts)[None]
        obs = {key: tensor[None] for key, tensor in obs.items()}
        state = {key: tensor[None] for key, tensor in state.items()}
        values, memory = learner.policy.critic(obs, state, world_of_seat, self.memory, starts)
        if skips:
            values = values.new_zeros(valued.numel()).index_copy_(0, seats, values[0])

        values = th.where(valued, self.normalizer.denormalize(values.view_as(valued)), 0)
        if learner.own_rewards:
            return values, memory
        mean_of_the_living = values.sum(1, keepdim=True) / valued.sum(1, keepdim=True).clamp(min=1)
        return th.where(valued, values, mean_of_the_living), memory


def valued_agents(alive: th.Tensor, waiting: th.Tensor | None = None) -> th.Tensor:
    """The agents whose values the critic learns: [worlds, agents, 1] -> [worlds, agents]

    They are those that act or, while none does, those that aren't waiting.
    """
    acts = alive.squeeze(-1) != 0
    valued = acts | ~acts.any(-1, keepdim=True)
    return valued if waiting is None else valued & ~waiting.to(valued.device)
