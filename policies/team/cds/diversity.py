"""The two parts of CDS's reward: how much an agent's actions, and what it sees next, tell of who it is."""

from typing import NamedTuple, Self

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs.spec import EntitySpec
from policies.layers.base import Affine, mlp
from policies.networks.network import Tensors
from policies.team.cds.agent_heads import of_own_head
from policies.team.common.replay import EpisodeBatch
from policies.team.common.state import flat_names, flatten

_SHARPNESS = 0.5
"""The authors' beta_1: it scales an agent's own Q-values, and the log-likelihood that knows who it is."""


def action_diversity(q_by_head: th.Tensor, obs: Tensors) -> th.Tensor:
    """KL(softmax(Q_own / 2) || the mean over heads of softmax(Q)), on legal actions: [n, agents, actions] -> [n]."""
    legal = obs["action_mask"] != 0
    q_by_head = q_by_head.masked_fill(~legal.unsqueeze(1), -th.inf)
    own = (_SHARPNESS * of_own_head(q_by_head, obs)).log_softmax(-1)
    mean = q_by_head.log_softmax(-1).logsumexp(1) - np.log(q_by_head.shape[1])
    return th.where(legal, own.exp() * (own - mean), 0).sum(-1)


def observation_diversity(errors: th.Tensor) -> th.Tensor:
    """log q / 2 - log p, where a log-likelihood is minus the error that `Predictors` gives: [n, 2] -> [n]."""
    return errors[:, 0] - _SHARPNESS * errors[:, 1]


class Transitions(NamedTuple):
    """The packed entries of a batch that have a next one."""

    entries: th.Tensor  # [n], into the packed entries
    given: th.Tensor  # [n, ...]: the features of the step before, the flat observation and the one-hot action
    agent: th.Tensor  # [n, agents], one-hot
    following: th.Tensor  # [n, ...]: the next flat observation
    alive: th.Tensor  # [n]

    @classmethod
    def of(cls, batch: EpisodeBatch, features: th.Tensor, spec: EntitySpec) -> Self:
        sizes = np.array(batch.batch_sizes)
        # Each entry after the first time step lies one time step's worth of entries after its predecessor.
        predecessors = np.arange(sizes[0], sizes.sum()) - sizes[:-1].repeat(sizes[1:])
        entries, n_first = th.as_tensor(predecessors, device=features.device), batch.batch_sizes[0]
        earlier_features = th.cat([th.zeros_like(features[:n_first]), features[entries]])
        flat, actions = flatten(spec, batch.obs), F.one_hot(batch.pack(batch.actions).long(), spec.n_actions)
        return cls(
            entries,
            given=th.cat([earlier_features, flat, actions], -1)[entries],
            agent=F.one_hot(batch.obs["agent_id"][entries, 0].long(), batch.actions.shape[1]),
            following=flat[n_first:],
            alive=batch.obs["alive"][entries, 0] != 0,
        )


class Predictors(nn.Module):
    """Two models of an agent's next observation: p doesn't know which agent it is, and q does."""

    size_free = False

    def __init__(self, spec: EntitySpec, n_features: int, n_agents: int, size: int) -> None:
        super().__init__()
        width = len(flat_names(spec))
        self.p, self.q = (
            nn.Sequential(Affine(n_features + width + spec.n_actions + n_ids, size), nn.ReLU(), mlp(size, size, width))
            for n_ids in (0, n_agents)
        )

    def forward(self, steps: Transitions) -> th.Tensor:
        """The summed squared errors of p and q, [n, 2]; 0 for an agent out of play."""
        predicted = th.stack([self.p(steps.given), self.q(th.cat([steps.given, steps.agent], -1))], 1)
        return (predicted - steps.following.unsqueeze(1)).square().sum(-1) * steps.alive.unsqueeze(-1)
