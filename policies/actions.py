"""What learners do with an action space, in one object. Scores are [..., actions], with any leading axes."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import (
    CategoricalDistribution,
    DiagGaussianDistribution,
    MultiCategoricalDistribution,
)
from torch import nn
from torch.nn import functional as F

from entity_envs.errors import EntityError
from entity_envs.spaces import Choices, choices_of
from entity_envs.spec import EntitySpec, Targeted
from policies.masking import mask_scores
from policies.networks.network import Tensors

_WIDEST_BOUND = 1e9


class Actions(ABC):
    """A learner's actions are whole numbers [...] if Discrete, [..., parts] if MultiDiscrete, and [..., n] in a Box."""

    def __init__(self, space: Any, spec: EntitySpec) -> None:
        self.space, self.spec = space, spec

    @abstractmethod
    def blank(self, *leading: int) -> np.ndarray:
        """Zeros, in the form in which actions are stored."""

    @abstractmethod
    def greedy(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        """The best legal action."""

    @abstractmethod
    def distribution(self, scores: th.Tensor, obs: Tensors, log_std: th.Tensor | None) -> Any:
        """One of SB3's distributions over the legal actions, for scores [batch, actions]."""

    def make_log_std(self, initial: float) -> nn.Parameter | None:
        """The weights that `distribution` needs besides the scores."""
        return None

    def encoded(self, actions: th.Tensor) -> th.Tensor:
        """As a network takes them: [..., actions]."""
        return actions

    def reordered(self, actions: th.Tensor, order: th.Tensor) -> th.Tensor:
        """The same choices after the actions have been put in another `order`, as `order_of` gives."""
        return actions

    def order_of(self, rows: Tensors) -> th.Tensor:
        """The order of all actions that follows from an order of each group's rows."""
        order = th.arange(self.spec.n_actions)
        for action in self.spec.actions:
            if isinstance(action, Targeted):
                span = self.spec.action_slices[action.name]
                order[span] = order[span].view(-1, action.size)[rows[action.group]].flatten()
        return order

    def for_env(self, actions: th.Tensor) -> th.Tensor:
        """As the environment takes them."""
        return actions

    def as_array(self, for_env: th.Tensor) -> np.ndarray:
        return for_env.cpu().numpy()


class Discrete(Actions):
    """A Discrete space, of which the observation's `action_mask` says what is legal."""

    def blank(self, *leading: int) -> np.ndarray:
        return np.zeros(leading, np.int32)

    def greedy(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        return mask_scores(scores, obs["action_mask"]).argmax(-1)

    def distribution(self, scores: th.Tensor, obs: Tensors, log_std: th.Tensor | None) -> Any:
        distribution = CategoricalDistribution(scores.shape[-1])
        distribution.distribution = _Categorical(mask_scores(scores, obs["action_mask"]))
        return distribution

    def explored(self, scores: th.Tensor, obs: Tensors, noise: float) -> th.Tensor:
        """A sample from the softmax."""
        return self.greedy(scores + _gumbel_like(scores), obs)

    def differentiable(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        """A sampled one-hot, with the gradient of a Gumbel softmax."""
        soft = mask_scores(scores + _gumbel_like(scores), obs["action_mask"]).softmax(-1)
        return self.encoded(soft.argmax(-1)) + soft - soft.detach()

    def encoded(self, actions: th.Tensor) -> th.Tensor:
        return F.one_hot(actions.long(), self.spec.n_actions).float()

    def reordered(self, actions: th.Tensor, order: th.Tensor) -> th.Tensor:
        return order.argsort()[actions]


class InParts(Actions):
    """A MultiDiscrete space. Each part is chosen on its own, among its legal choices."""

    def blank(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, len(self.spec.parts)), np.int32)

    def greedy(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        return th.stack([part.argmax(-1) for part in self._by_part(scores, obs)], -1)

    def distribution(self, scores: th.Tensor, obs: Tensors, log_std: th.Tensor | None) -> Any:
        distribution = MultiCategoricalDistribution(self.space.nvec.tolist())
        distribution.distribution = list(map(_Categorical, self._by_part(scores, obs)))
        return distribution

    def encoded(self, actions: th.Tensor) -> th.Tensor:
        return F.one_hot(actions.long() + self._starts(actions), self.spec.n_actions).sum(-2).float()

    def reordered(self, actions: th.Tensor, order: th.Tensor) -> th.Tensor:
        return order.argsort()[actions + self._starts(actions)] - self._starts(actions)

    def _starts(self, like: th.Tensor) -> th.Tensor:
        return like.new_tensor([part.start for part in self.spec.part_slices])

    def _by_part(self, scores: th.Tensor, obs: Tensors) -> list[th.Tensor]:
        """Their sizes come from the observation, so that an exported actor takes any number of rows."""
        legal, parts, start = mask_scores(scores, obs["action_mask"]), [], 0
        for actions in self.spec.actions_by_part.values():
            size = sum(a.size * (obs[a.group].shape[-2] if isinstance(a, Targeted) else 1) for a in actions)
            parts.append(legal[..., start : start + size])
            start = start + size
        return parts


class Continuous(Actions):
    """A Box. Actions are in the game's own units, and are clipped to its bounds only on their way to the game.

    :param scaled: scores of -1 and 1 stand for the bounds. If false, the scores are the actions themselves.
    """

    def __init__(self, space: Any, spec: EntitySpec, scaled: bool = False) -> None:
        super().__init__(space, spec)
        self._bounds = [space.low.tolist(), space.high.tolist()]
        self._whole = bool(np.issubdtype(space.dtype, np.integer))
        middle, reach = _middle_and_reach(space)
        self._units = [middle.tolist(), reach.tolist()] if scaled and (middle.any() or (reach != 1).any()) else None

    def blank(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, self.spec.n_actions), np.float32)

    def greedy(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        if self._units is None:
            return scores
        middle, reach = scores.new_tensor(self._units)
        return middle + reach * scores

    def distribution(self, scores: th.Tensor, obs: Tensors, log_std: Any) -> Any:
        if self._units is not None:
            log_std = log_std + scores.new_tensor(self._units[1]).log()
        return DiagGaussianDistribution(self.spec.n_actions).proba_distribution(self.greedy(scores, obs), log_std)

    def make_log_std(self, initial: float) -> nn.Parameter:
        return nn.Parameter(th.full((self.spec.n_actions,), float(initial)))

    def for_env(self, actions: th.Tensor) -> th.Tensor:
        low, high = th.tensor(self._bounds, dtype=th.float64).to(actions)
        actions = self._spread(actions.reshape(*actions.shape[:-1], *low.shape), low, high).clamp(low, high)
        return actions.round() if self._whole else actions

    def as_array(self, for_env: th.Tensor) -> np.ndarray:
        # In float32, a bound of a wider type may lie just outside the space.
        return for_env.cpu().numpy().clip(self.space.low, self.space.high).astype(self.space.dtype)

    def _spread(self, actions: th.Tensor, low: th.Tensor, high: th.Tensor) -> th.Tensor:
        return actions


class Squashed(Continuous):
    """A Box whose actions are the tanh of the scores: -1 and 1 stand for its bounds."""

    def __init__(self, space: Any, spec: EntitySpec) -> None:
        super().__init__(space, spec)
        if np.abs(self._bounds).max() > _WIDEST_BOUND:
            raise EntityError(
                f"This learner spreads its actions over the whole of {space}, whose bounds only stand for infinity. "
                "Give the game the bounds that make sense in it."
            )

    def greedy(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        return scores.tanh()

    def explored(self, scores: th.Tensor, obs: Tensors, noise: float) -> th.Tensor:
        return (scores.tanh() + noise * th.randn_like(scores)).clamp(-1, 1)

    def differentiable(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        return scores.tanh()

    def _spread(self, actions: th.Tensor, low: th.Tensor, high: th.Tensor) -> th.Tensor:
        return low + (actions + 1) / 2 * (high - low)


def _middle_and_reach(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """For each number of a Box, where exploration starts and how far it goes. Without a bound, it goes 1."""
    low, high = (
        np.clip(bound.ravel().astype(float), -2 * _WIDEST_BOUND, 2 * _WIDEST_BOUND) for bound in (space.low, space.high)
    )
    bounded = np.maximum(abs(low), abs(high)) <= _WIDEST_BOUND
    middle = np.where(bounded, (low + high) / 2, np.clip(0, low + 1, high - 1))
    return middle, np.where(bounded & (high > low), (high - low) / 2, 1)


def actions_of(space: spaces.Space, spec: EntitySpec, *, squashed: bool = False, scaled: bool = True) -> Actions:
    fits = isinstance(space, spaces.Box) or (isinstance(space, Choices) and space.shape == choices_of(spec).shape)
    if not fits or spaces.flatdim(space) != spec.n_actions:
        raise EntityError(f"The spec has {spec.n_actions} actions, but the space is {space}.")
    if isinstance(space, spaces.Box):
        return Squashed(space, spec) if squashed else Continuous(space, spec, scaled)
    return (InParts if spec.parts else Discrete)(space, spec)


class ActionDistribution(nn.Module):
    """Scores [batch, actions] to a distribution: categorical over the legal actions, or Gaussian in a Box."""

    def __init__(self, actions: Actions, log_std_init: float) -> None:
        super().__init__()
        self.actions, self.log_std = actions, actions.make_log_std(log_std_init)

    def forward(self, scores: th.Tensor, obs: Tensors) -> Any:
        return self.actions.distribution(scores, obs, self.log_std)


class _Categorical(th.distributions.Categorical):
    """Torch's, with the batch as the inner axis in memory, which is several times faster where actions are few.

    Sampling checks nothing, and so never waits for the device.
    """

    def __init__(self, logits: th.Tensor) -> None:
        self.logits = self._param = logits.movedim(-1, 0).contiguous().log_softmax(0).movedim(0, -1)
        self.probs, self._num_events = self.logits.exp(), logits.shape[-1]
        th.distributions.Distribution.__init__(self, logits.shape[:-1], validate_args=False)

    def entropy(self) -> th.Tensor:
        return -(self.probs * th.where(self.probs > 0, self.logits, 0)).sum(-1)

    def sample(self, sample_shape: Any = ()) -> th.Tensor:
        noise = self.probs.new_empty(*sample_shape, *self.probs.shape).exponential_().clamp_(min=1e-20)
        return (self.probs.detach() / noise).argmax(-1)


def _gumbel_like(scores: th.Tensor) -> th.Tensor:
    return -th.empty_like(scores).exponential_().clamp(min=1e-20).log()
