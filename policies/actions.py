"""What learners do with an action space, in one object. Scores are [..., actions], with any leading axes."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from torch import nn

from entity_envs.arrays import Constant
from entity_envs.errors import EntityError
from entity_envs.hybrid import Hybrid
from entity_envs.spaces import Masked, resized_actions
from entity_envs.spec import EntitySpec, Paired, Targeted
from policies.layers.hearing import spans_in
from policies.masking import mask_scores
from policies.networks.network import Tensors

_WIDEST_BOUND = 1e9
_TINY = 1e-7
_LEAST_LOGIT = -1e4
_FIRST_DEVIATION = 0.5
_PACE_OF_DEVIATION = 4


class Actions(ABC):
    """A learner's actions are whole numbers [...] if Discrete, and else [..., choices and numbers]."""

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

    @abstractmethod
    def encoded(self, actions: th.Tensor, obs: Tensors) -> th.Tensor:
        """As a network takes them: [..., actions]."""

    @abstractmethod
    def sureness(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        """[...]: how strongly the best action is preferred."""

    @abstractmethod
    def noise_like(self, scores: th.Tensor, obs: Tensors, log_std: Any) -> th.Tensor:
        """With it added to the scores, the best action is a sample. It uses only what ONNX has."""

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
            elif isinstance(action, Paired):
                span, link = self.spec.action_slices[action.name], self.spec.links[action.link]
                by_pair = order[span].view(*self.spec.rows_of(action.link), action.size)
                order[span] = by_pair[rows[link.source]][:, rows[link.target]].flatten()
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
        return self.encoded(soft.argmax(-1), obs) + soft - soft.detach()

    def encoded(self, actions: th.Tensor, obs: Tensors) -> th.Tensor:
        return (actions.unsqueeze(-1) == th.arange(obs["action_mask"].shape[-1], device=actions.device)).float()

    def sureness(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        return mask_scores(scores, obs["action_mask"]).log_softmax(-1).amax(-1)

    def noise_like(self, scores: th.Tensor, obs: Tensors, log_std: Any) -> th.Tensor:
        return -(-th.rand_like(scores).clamp(_TINY, 1 - _TINY).log()).log()

    def reordered(self, actions: th.Tensor, order: th.Tensor) -> th.Tensor:
        return order.argsort()[actions]


class Continuous(Actions):
    """A Box. Actions are in the game's own units, and are clipped to its bounds only on their way to the game.

    :param scaled: scores of -1 and 1 stand for the bounds. If false, the scores are the actions themselves.
    """

    def __init__(self, space: Any, spec: EntitySpec, scaled: bool = False) -> None:
        super().__init__(space, spec)
        self._bounds = Constant(np.array([space.low, space.high], float))
        self._whole = bool(np.issubdtype(space.dtype, np.integer))
        middle, reach = _middle_and_reach(space)
        self._units = Constant([middle, reach]) if scaled and (middle.any() or (reach != 1).any()) else None

    def blank(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, spaces.flatdim(self.space)), np.float32)

    def greedy(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        if self._units is None:
            return scores
        middle, reach = self._units.beside(scores).to(scores.dtype)
        return middle + reach * scores

    def distribution(self, scores: th.Tensor, obs: Tensors, log_std: Any) -> Any:
        if self._units is not None:
            log_std = log_std + self._units.beside(scores)[1].to(scores.dtype).log()
        distribution = DiagGaussianDistribution(scores.shape[-1])
        # Torch's own checks would wait for a GPU.
        distribution.distribution = th.distributions.Normal(
            self.greedy(scores, obs), log_std.exp(), validate_args=False
        )
        return distribution

    def make_log_std(self, initial: float) -> nn.Parameter:
        return nn.Parameter(th.full((spaces.flatdim(self.space),), float(initial)))

    def encoded(self, actions: th.Tensor, obs: Tensors) -> th.Tensor:
        if self._units is None:
            return actions
        middle, reach = self._units.beside(actions).to(actions.dtype)
        return (actions - middle) / reach

    def sureness(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        return scores.square().sum(-1)

    def noise_like(self, scores: th.Tensor, obs: Tensors, log_std: Any) -> th.Tensor:
        return th.randn_like(scores) * log_std.exp()

    def for_env(self, actions: th.Tensor) -> th.Tensor:
        low, high = self._bounds.beside(actions).to(actions.dtype)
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
        if np.abs(self._bounds.values).max() > _WIDEST_BOUND:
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


class InParts(Actions):
    """A MultiDiscrete or a Hybrid space. Each part is a choice among its legal ones, or the numbers of a Box.

    While numbers are very noisy, the choices are learned that suit noise. So their deviation starts lower than that
    of a Box alone, and moves faster.
    """

    def __init__(self, space: Any, spec: EntitySpec, scaled: bool) -> None:
        super().__init__(space, spec)
        self._parts: list[Actions] = []
        self._deviations = []  # Where each part's lie in `log_std`.
        n_numbers = 0
        for part in space.parts if isinstance(space, Hybrid) else map(spaces.Discrete, space.nvec):
            is_box = isinstance(part, spaces.Box)
            self._parts.append(Continuous(part, spec, scaled) if is_box else Discrete(part, spec))
            self._deviations.append(slice(n_numbers, n_numbers + is_box * spaces.flatdim(part)))
            n_numbers = self._deviations[-1].stop

    def blank(self, *leading: int) -> np.ndarray:
        return np.zeros((*leading, *self.space.shape), np.float32 if self.spec.continuous else np.int32)

    def greedy(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        return self.joined([part.greedy(scores[..., span], own) for part, span, own in self._each(obs)])

    def distribution(self, scores: th.Tensor, obs: Tensors, log_std: Any) -> Any:
        parts = []
        for (part, span, own), deviations in zip(self._each(obs), self._deviations, strict=True):
            parts.append(part.distribution(scores[..., span], own, _log_deviation(log_std, deviations)))
        return _Joint(parts, self)

    def make_log_std(self, initial: float) -> nn.Parameter | None:
        if not self.spec.continuous:
            return None
        return nn.Parameter(th.full((self._deviations[-1].stop,), initial / _PACE_OF_DEVIATION))

    def encoded(self, actions: th.Tensor, obs: Tensors) -> th.Tensor:
        by_part = zip(self._each(obs), self.split(actions), strict=True)
        return th.cat([part.encoded(chosen, own) for (part, _, own), chosen in by_part], -1)

    def sureness(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        part, span, own = self._each(obs)[0]
        return part.sureness(scores[..., span], own)

    def noise_like(self, scores: th.Tensor, obs: Tensors, log_std: Any) -> th.Tensor:
        noises = []
        for (part, span, own), deviations in zip(self._each(obs), self._deviations, strict=True):
            noises.append(part.noise_like(scores[..., span], own, _log_deviation(log_std, deviations)))
        return th.cat(noises, -1)

    def reordered(self, actions: th.Tensor, order: th.Tensor) -> th.Tensor:
        moved = []
        for part, span, chosen in zip(self._parts, self.spec.part_slices, self.split(actions), strict=True):
            moved.append(part.reordered(chosen, order[span] - span.start))
        return self.joined(moved)

    def for_env(self, actions: th.Tensor) -> th.Tensor:
        if not self.spec.continuous:
            return actions
        by_part = [part.for_env(chosen) for part, chosen in zip(self._parts, self.split(actions), strict=True)]
        return th.cat([each.reshape(*actions.shape[:-1], -1).to(actions.dtype) for each in by_part], -1)

    def split(self, actions: th.Tensor) -> list[th.Tensor]:
        """Each part's own actions."""
        by_part = zip(self._parts, self.spec.part_columns, strict=True)
        return [
            actions[..., at.start].long() if isinstance(part, Discrete) else actions[..., at] for part, at in by_part
        ]

    def joined(self, by_part: list[th.Tensor]) -> th.Tensor:
        """The inverse of `split`."""
        columns = []
        for part, actions in zip(self._parts, by_part, strict=True):
            columns.append(actions.unsqueeze(-1) if isinstance(part, Discrete) else actions)
        return th.cat([column.float() for column in columns] if self.spec.continuous else columns, -1)

    def _each(self, obs: Tensors) -> list[tuple[Actions, slice, Tensors]]:
        """Each part, where its scores lie, and what it needs of the observation."""
        spans = spans_in(self.spec, obs)
        each: list[tuple[Actions, slice, Tensors]] = []
        for part, groups in zip(self._parts, self.spec.actions_by_part.values(), strict=True):
            span = slice(spans[groups[0].name].start, spans[groups[-1].name].stop)
            each.append((part, span, {"action_mask": obs["action_mask"][..., span]}))
        return each


def _log_deviation(log_std: th.Tensor | None, of_a_part: slice) -> th.Tensor | None:
    return None if log_std is None else _PACE_OF_DEVIATION * log_std[of_a_part] + math.log(_FIRST_DEVIATION)


class _Joint:
    """SB3's interface to a distribution for each part."""

    def __init__(self, parts: list[Any], actions: InParts) -> None:
        self._parts = parts
        self._actions = actions
        self.distribution = [part.distribution for part in parts]

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        by_part = zip(self._parts, self._actions.split(actions), strict=True)
        return th.stack([part.log_prob(chosen) for part, chosen in by_part]).sum(0)

    def entropy(self) -> th.Tensor:
        return th.stack([part.entropy() for part in self._parts]).sum(0)

    def get_actions(self, deterministic: bool = False) -> th.Tensor:
        return self._actions.joined([part.get_actions(deterministic) for part in self._parts])

    def sample(self) -> th.Tensor:
        return self.get_actions(deterministic=False)

    def mode(self) -> th.Tensor:
        return self.get_actions(deterministic=True)


def _middle_and_reach(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """For each number of a Box, where exploration starts and how far it goes. Without a bound, it goes 1."""
    low, high = (
        np.clip(bound.ravel().astype(float), -2 * _WIDEST_BOUND, 2 * _WIDEST_BOUND) for bound in (space.low, space.high)
    )
    bounded = np.maximum(abs(low), abs(high)) <= _WIDEST_BOUND
    middle = np.where(bounded, (low + high) / 2, np.clip(0, low + 1, high - 1))
    return middle, np.where(bounded & (high > low), (high - low) / 2, 1)


def actions_of(space: spaces.Space, spec: EntitySpec, *, squashed: bool = False, scaled: bool = True) -> Actions:
    fits = isinstance(space, spaces.Box) or (
        isinstance(space, Masked) and space.shape == resized_actions(space, spec).shape
    )
    if not fits or spaces.flatdim(space) != spec.n_actions:
        raise EntityError(f"The spec has {spec.n_actions} actions, but the space is {space}.")
    if isinstance(space, spaces.Box):
        return Squashed(space, spec) if squashed else Continuous(space, spec, scaled)
    return InParts(space, spec, scaled) if spec.parts else Discrete(space, spec)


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
        self._by_action = logits.movedim(-1, 0).contiguous().log_softmax(0)
        self._num_events = logits.shape[-1]
        th.distributions.Distribution.__init__(self, logits.shape[:-1], validate_args=False)

    @cached_property
    def logits(self) -> th.Tensor:
        return self._by_action.movedim(0, -1)

    @cached_property
    def probs(self) -> th.Tensor:
        return self.logits.exp()

    @property
    def _param(self) -> th.Tensor:  # type: ignore[override]
        return self.logits

    def log_prob(self, value: th.Tensor) -> th.Tensor:
        if value.shape != self.batch_shape:
            return super().log_prob(value)
        return self._by_action.gather(0, value.long().unsqueeze(0)).squeeze(0)

    def entropy(self) -> th.Tensor:
        finite = self._by_action.clamp(min=_LEAST_LOGIT)
        return -(self._by_action.exp() * finite).sum(0)

    def sample(self, sample_shape: Any = ()) -> th.Tensor:
        probs = self.probs.detach()
        return (probs / probs.new_empty(*sample_shape, *probs.shape).exponential_().clamp_(min=1e-20)).argmax(-1)


def _gumbel_like(scores: th.Tensor) -> th.Tensor:
    return -th.empty_like(scores).exponential_().clamp(min=1e-20).log()
