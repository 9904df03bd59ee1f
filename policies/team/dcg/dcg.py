"""Deep coordination graphs (Böhmer et al., 2020)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch as th

from entity_envs.errors import EntityError
from policies.networks.network import Tensors
from policies.networks.registry import make_network
from policies.team.common.replay import EpisodeBatch
from policies.team.common.settings import Count, Fraction, Scheduled, Span
from policies.team.dcg.coordination import Graph
from policies.team.q_learning.mixers import Mixer
from policies.team.q_learning.policy import TeamQPolicy, packed_scores
from policies.team.q_learning.q_learning import QLearner, QSettings, TeamQLearning


class DCGPolicy(TeamQPolicy):
    """The actor gives each action a utility and two vectors: payoff_ij(a, b) = y_i(a) . z_j(b) + z_i(a) . y_j(b).

    DCG's symmetrised linear table is the case where z is the action's one-hot. Here y and z come from the
    network's own heads, so payoffs are equivariant and size-free if the network is.
    """

    decentralised = False

    def build(self, payoff_rank: Count = 4, max_sum_rounds: Count = 8) -> None:  # type: ignore[override]
        """
        :param payoff_rank: length of y and z
        :param max_sum_rounds: rounds of messages in the search for the best joint action
        """
        if self.n_agents < 2:
            raise EntityError("A coordination graph needs a team of at least two agents.")
        self.payoff_rank = payoff_rank
        self.max_sum_rounds = max_sum_rounds
        widened = [replace(action, size=action.size * (1 + 2 * payoff_rank), labels=()) for action in self.spec.actions]
        self.actor = make_network(self.network, self.spec.with_actions(widened), **self.network_kwargs)
        super().build(Mixer)

    def graph(self, scores: th.Tensor, action_mask: th.Tensor, alive: th.Tensor) -> Graph:
        """From the actor's scores and the observation's flags, all [batch, agents, ...]."""
        parts = scores.unflatten(-1, (self.spec.n_actions, -1)).split([1, self.payoff_rank, self.payoff_rank], -1)
        legal = action_mask != 0
        legal = legal | ~legal.any(-1, keepdim=True)  # Nobody acts on such a mask, but messages must stay finite.
        return Graph(parts[0].squeeze(-1), *self.factors(*parts), legal, alive.squeeze(-1) != 0)

    def factors(self, utilities: th.Tensor, y: th.Tensor, z: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The graph's `left` and `right`, from tensors [batch, agents, actions, n]."""
        return th.cat([y, z], -1), th.cat([z, y], -1)

    def edges(self, graph: Graph) -> th.Tensor:
        """The pairs that exchange messages: [batch, agents, agents]."""
        return graph.pairs()

    def graph_of(self, batch: EpisodeBatch, scores: th.Tensor) -> Graph:
        return self.graph(*map(batch.unpack, (scores, batch.obs["action_mask"], batch.obs["alive"])))

    def choose(self, scores: th.Tensor, obs: Tensors, deterministic: bool) -> th.Tensor:
        if not self.holds_whole_teams(obs):
            ids = obs["agent_id"].flatten()
            raise EntityError(
                f"A coordination graph chooses for whole teams. Give it all {self.n_agents} agents of each world, "
                f"in order of agent_id, as make_vec does; this batch starts with {ids[: self.n_agents + 1].tolist()} "
                f"and has {len(ids)} in all."
            )
        graph = self.graph(*(x.unflatten(0, (-1, self.n_agents)) for x in (scores, obs["action_mask"], obs["alive"])))
        return graph.best_actions(self.edges(graph), self.max_sum_rounds).flatten()

    def team_values(self, batch: EpisodeBatch, scores: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        graph = self.graph_of(batch, scores)
        taken = graph.value(batch.actions.long())
        with th.no_grad():
            target = self.graph_of(batch, packed_scores(self.actor_target, batch))
            return taken, target.value(graph.best_actions(self.edges(target), self.max_sum_rounds))


@dataclass(frozen=True)
class DCGSettings(QSettings):
    """Its authors' defaults."""

    learning_rate: Scheduled = 5e-4
    buffer_size: Count = 500
    train_freq: Count = 1
    td_lambda: Fraction = 0.0
    exploration_steps: Span = 50_000


class DCGLearner(QLearner):
    policy: DCGPolicy
    settings_class: ClassVar[type[DCGSettings]] = DCGSettings
    policy_class: ClassVar[type[DCGPolicy]] = DCGPolicy
    forms = frozenset()


class DCG(TeamQLearning):
    """Q-learning of utilities and pairwise payoffs. The team chooses together, by max-sum on the full graph."""

    learner_class: ClassVar[type[DCGLearner]] = DCGLearner
    reads_state = False
