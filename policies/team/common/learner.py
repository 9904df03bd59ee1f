"""The base of every team learner, ours and yours."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import update_learning_rate
from torch import nn

from policies.devices import to_device
from policies.forms import USUAL_FORMS
from policies.ranks import Ranks
from policies.team.common.experience import Step, View, merge_axes
from policies.team.common.policy import StochasticPolicy, TeamPolicy
from policies.team.common.reader import Reader
from policies.team.common.settings import Scheduled, Settings

Figures = Mapping[str, th.Tensor | float]
"""What one gradient step has to log."""


class Learner(ABC):
    """It chooses actions and learns from what came of them, but never steps a world itself.

    Write `act`, `observe`, `update_due` and `update`. If the learner keeps anything from one update to the next
    besides its policy's weights and the optimiser, add that to `state_dict` and `load_state_dict`.

    :ivar policy: an instance of `policy_class`, with the `actor` and the `optimizer`
    :ivar settings: an instance of `settings_class`
    :ivar read: turns a raw `View` into what the networks take: on their device, and normalised
    :ivar rng: the generator for all of the learner's own random choices
    :ivar world_steps: the steps of a world so far
    :ivar progress_remaining: from 1 to 0 over a call of `learn`
    :ivar share: of a mixture's worlds. Each variant has a learner of its own, whose policy shares the weights.
    :ivar lead: the first of those learners, which keeps the counts of all. Without a mixture, itself.
    :ivar ranks: the processes of the run, over which `descend` averages
    :ivar keeps_statistics: the normaliser's statistics of observations stay as they are
    """

    settings_class: ClassVar[type[Settings]] = Settings
    policy_class: ClassVar[type[TeamPolicy]] = StochasticPolicy
    reads_state: ClassVar[bool] = False
    """Whether its views hold the global state."""
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]] = (spaces.Discrete, spaces.Box)
    forms: ClassVar[frozenset[str]] = USUAL_FORMS
    """Those of `policies.forms.FORMS` that it can train with."""
    network_defaults: ClassVar[dict[str, Any]] = {}
    can_pause: ClassVar[bool] = False
    """Whether `state_dict` is complete after any step, and not only after an update."""
    saves_rollout: ClassVar[bool] = False
    stays_on_device: ClassVar[bool] = False
    """Whether a `Step`'s endings may be tensors on the device."""

    read: Reader
    n_worlds: int
    endless_after: float
    lead: Any

    def __init__(self, policy: Any, settings: Any, rng: np.random.Generator) -> None:
        self.policy, self.settings, self.rng = policy, settings, rng
        self.n_updates = self.world_steps = 0
        self.progress_remaining, self.share, self.lead = 1.0, 1.0, self
        self.memory: th.Tensor | None = None
        self.ranks = Ranks()
        self.keeps_statistics = False

    @property
    def own_rewards(self) -> bool:
        """Whether each agent learns from what the game pays it, in place of the team's mean."""
        return getattr(self.settings, "own_rewards", False)

    @abstractmethod
    def act(self, view: View, starts: th.Tensor) -> th.Tensor:
        """Actions [worlds, agents, ...] for a raw view. `starts` [worlds] is true at an episode's first step."""

    @abstractmethod
    def observe(self, step: Step) -> None:
        """Keep what an update will need of a step."""

    @abstractmethod
    def update_due(self) -> bool:
        """Asked after each step."""

    @abstractmethod
    def update(self) -> Iterable[Figures]:
        """Learn. Returns or yields the figures of each gradient step, whose means are logged under "train/".

        If it yields them, the variants of a mixture take their gradient steps in turns.
        """

    def set_learning_rate(self, rate: float, share: float) -> None:
        """Before each update.

        :param share: what annealing and warm-up leave of the rate
        """
        update_learning_rate(self.policy.optimizer, rate * share)

    def prepare(self) -> None:  # noqa: B027
        """`learn` is about to begin: make whatever training keeps, or refuse if it can't fit."""

    def begin(self) -> None:  # noqa: B027
        """`learn` begins, and nothing of the worlds has been counted yet."""

    @property
    def is_cloning(self) -> bool:
        """Whether it still only imitates. No variant of a mixture sits out meanwhile, so that all finish together."""
        return False

    def finish(self) -> None:  # noqa: B027
        """`learn` is about to return."""

    def start_episodes(self) -> None:
        """Every world has just been reset, so any episodes that were under way have been cut off."""
        self.memory = None

    def state_dict(self) -> dict[str, Any]:
        """All on which further training depends, but for the policy's weights: tensors, arrays and plain values."""
        return {
            "n_updates": self.n_updates,
            "keeps_statistics": self.keeps_statistics,
            "optimizer": self.policy.optimizer.state_dict(),
            "generator": self.rng.bit_generator.state,
            "episodes": {"memory": self.memory},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.n_updates = state["n_updates"]
        self.keeps_statistics = state.get("keeps_statistics", False)
        self.policy.optimizer.load_state_dict(deepcopy(state["optimizer"]))
        self.rng.bit_generator.state = state["generator"]
        self.memory = self.on_device(state["episodes"]["memory"])

    def scores(self, obs: Mapping[str, th.Tensor], starts: th.Tensor) -> th.Tensor:
        """The actor's scores [seats, actions] for observations [worlds, agents, ...] that have been read.

        It moves a recurrent actor's `memory` on, so call it once in each `act`.
        """
        # A check would wait for a GPU. What it finds also makes the next loss NaN, which stops training.
        obs, checked = merge_axes(obs, 0), obs["own"].is_cpu
        scores, self.memory = self.policy.score_step(obs, self.memory, self.by_slot(starts), checked)
        return scores

    def descend(
        self,
        loss: th.Tensor,
        parts: Sequence[nn.Module | list[nn.Parameter]],
        max_grad_norm: float,
        counts: Sequence[th.Tensor] | None = None,
    ) -> None:
        """One gradient step on `parts`, each clipped on its own.

        :param counts: for each part, the samples that its loss is a mean over. They weigh the ranks' gradients.
        """
        listed = (part if isinstance(part, list) else part.parameters() for part in parts)
        parameters = [[p for p in part if p.requires_grad] for part in listed]
        for parameter in (p for group in self.policy.optimizer.param_groups for p in group["params"]):
            parameter.grad = None  # The optimiser's own zero_grad takes as long as a small layer.
        loss.backward(inputs=[p for group in parameters for p in group])
        if self.ranks.size > 1:
            self.ranks.average_gradients(parameters, counts or [th.ones_like(loss)] * len(parts))
        for group in parameters:
            _clip([p.grad for p in group if p.grad is not None], max_grad_norm)
        self.policy.optimizer.step()
        self.lead.n_updates += 1

    def now(self, setting: Scheduled) -> float:
        """The present value of a setting that may be a schedule."""
        return setting(self.progress_remaining) if callable(setting) else setting

    def by_slot(self, by_world: Any) -> th.Tensor:
        """[worlds] -> [seats], on the policy's device."""
        return self.on_device(by_world).unsqueeze(1).expand(-1, self.policy.n_agents).reshape(-1)

    def by_world(self, by_slot: th.Tensor) -> th.Tensor:
        """[seats, ...] -> [worlds, agents, ...]"""
        return by_slot.unflatten(0, (-1, self.policy.n_agents))

    def on_device(self, values: Any) -> Any:
        if values is None:
            return None
        # To ask the policy for its device takes longer than a small operation.
        return to_device(values, self.read.device if hasattr(self, "read") else self.policy.device)


def _clip(gradients: list[th.Tensor], max_norm: float) -> None:
    """As `clip_grad_norm_`, which takes as long to sort small tensors by their device as to clip them."""
    if gradients:
        norm = th.linalg.vector_norm(th.stack(th._foreach_norm(gradients)))
        th._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1))
