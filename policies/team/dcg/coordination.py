"""Coordination graphs: a team's value as utilities of agents plus payoffs of pairs, and its best joint action."""

from typing import NamedTuple

import torch as th

_TABLE_ENTRIES_AT_ONCE = 2**21


class Graph(NamedTuple):
    """Q(a) = mean over agents of utility_i(a_i) + mean over pairs of payoff_ij(a_i, a_j).

    Payoffs are kept as factors, payoff_ij(a, b) = left_i(a) . right_j(b), which must equal payoff_ji(b, a).
    Then only the search for the best actions needs their tables. An agent out of play adds 0 to every term.
    """

    utilities: th.Tensor  # [batch, agents, actions]
    left: th.Tensor  # [batch, agents, actions, factors]
    right: th.Tensor  # [batch, agents, actions, factors]
    legal: th.Tensor  # [batch, agents, actions], true at least once for each agent
    alive: th.Tensor  # [batch, agents]

    def pairs(self) -> th.Tensor:
        """The full graph on the agents in play: [batch, agents, agents]."""
        others = ~th.eye(self.alive.shape[1], dtype=th.bool, device=self.alive.device)
        return self.alive.unsqueeze(1) & self.alive.unsqueeze(2) & others

    def value(self, actions: th.Tensor) -> th.Tensor:
        """Q on the full graph: [batch, agents] -> [batch, 1]."""
        n_agents = actions.shape[1]
        utility, left, right = (
            th.where(self.alive.unsqueeze(-1), part.take_along_dim(actions[..., None, None], 2).squeeze(2), 0)
            for part in (self.utilities.unsqueeze(-1), self.left, self.right)
        )
        payoff = (left * (right.sum(1, keepdim=True) - right)).sum(-1, keepdim=True)
        return (utility + payoff / (n_agents - 1)).mean(1)

    @th.no_grad()
    def best_actions(self, edges: th.Tensor, rounds: int) -> th.Tensor:
        """Max-sum on the payoffs of symmetric `edges` [batch, agents, agents] -> [batch, agents]."""
        _, n_agents, n_actions = self.utilities.shape
        # In Q a pair weighs 2 / (agents - 1) of an agent.
        weights = edges * (2 / (n_agents - 1))
        parts = (self.utilities.masked_fill(~self.legal, -th.inf), self.left, self.right, weights)
        chunk = max(_TABLE_ENTRIES_AT_ONCE // (n_agents * n_actions) ** 2, 1)
        best = []
        for utilities, left, right, weight in zip(*(part.split(chunk) for part in parts), strict=True):
            payoffs = th.einsum("niak,njbk->niajb", left, right) * weight[:, :, None, :, None]
            best.append(max_sum(utilities, payoffs, rounds))
        return th.cat(best)

    def variances(self) -> th.Tensor:
        """Of payoff_ij(a, b) over j's legal actions b: [batch, i, a, j]. It is 0 if a is illegal or i, j no pair."""
        shares = (self.legal / self.legal.sum(-1, keepdim=True)).unsqueeze(-1)
        centred = self.right - (shares * self.right).sum(2, keepdim=True)
        covariances = (shares * centred).mT @ centred
        squares = self.left.unsqueeze(-1) * self.left.unsqueeze(-2)
        variances = th.einsum("niakl,njkl->niaj", squares, covariances)
        return th.where(self.legal.unsqueeze(-1) & self.pairs().unsqueeze(2), variances, 0)


def max_sum(utilities: th.Tensor, payoffs: th.Tensor, rounds: int) -> th.Tensor:
    """Actions [batch, agents] that seek the largest sum of all utilities and of each pair's payoff.

    Exact on a graph without cycles that has one best joint action, given as many rounds as its longest path.
    With cycles the messages may not settle, so the best joint action of any round is kept.

    :param utilities: [batch, agents, actions], minus infinity where illegal
    :param payoffs: [batch, i, i's action, j, j's action], symmetric; 0 where i = j or no edge joins them
    """
    messages = th.zeros_like(payoffs[:, :, 0])  # [batch, sender, receiver, receiver's action]
    beliefs, proposals = utilities, [utilities.argmax(-1)]
    for _ in range(rounds):
        without_receiver = beliefs.unsqueeze(-1) - messages.permute(0, 2, 3, 1)
        messages = (without_receiver.unsqueeze(-1) + payoffs).amax(2)
        messages = messages - messages.mean(-1, keepdim=True)
        beliefs = utilities + messages.sum(1)
        proposals.append(beliefs.argmax(-1))

    actions = th.stack(proposals, -1)  # [batch, agents, proposals]
    world = th.arange(len(actions), device=actions.device)[:, None, None, None]
    agent = th.arange(actions.shape[1], device=actions.device)[:, None]
    paid = payoffs[world, agent.unsqueeze(1), actions.unsqueeze(2), agent, actions.unsqueeze(1)]
    values = utilities.gather(-1, actions).sum(1) + paid.sum((1, 2)) / 2
    return actions.take_along_dim(values.argmax(-1)[:, None, None], -1).squeeze(-1)
