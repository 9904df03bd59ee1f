"""Context-aware sparse coordination graphs (Wang et al., 2022)."""

from dataclasses import dataclass

import torch as th

from entity_envs.errors import EntityError
from policies.team.common.replay import EpisodeBatch
from policies.team.common.settings import Count, Span, Weight
from policies.team.dcg.coordination import Graph
from policies.team.dcg.dcg import DCG, DCGLearner, DCGPolicy, DCGSettings
from policies.team.q_learning.policy import packed_scores


class CASECPolicy(DCGPolicy):
    """A payoff is both agents' utilities plus DCG's term. Messages pass only along the edges that matter most."""

    def build(  # type: ignore[override]
        self, payoff_rank: Count = 4, max_sum_rounds: Count = 5, edge_share: float = 0.3
    ) -> None:
        """
        :param edge_share: the directed edges kept, as a share of the squared number of agents
        """
        if not 0 < edge_share <= 1:
            raise EntityError(f"edge_share must be above 0 and at most 1, not {edge_share}.")
        self.edge_share = edge_share
        self.n_edges = max(2 * int(edge_share * self.n_agents**2 / 2), 1)
        super().build(payoff_rank, max_sum_rounds)

    def factors(self, utilities: th.Tensor, y: th.Tensor, z: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        fixed, one = utilities.detach(), th.ones_like(utilities)
        return th.cat([y, z, fixed, one], -1), th.cat([z, y, one, fixed], -1)

    def edges(self, graph: Graph) -> th.Tensor:
        """Edge (i, j) matters as much as j's action can vary i's payoff. One direction is enough to join a pair."""
        pairs = graph.pairs()
        influence = th.where(pairs, graph.variances().amax(2), -th.inf).flatten(1)
        kept = th.zeros_like(influence, dtype=th.bool).scatter(1, influence.topk(self.n_edges).indices, True)
        kept = kept.view_as(pairs)
        return (kept | kept.mT) & pairs


@dataclass(frozen=True)
class CASECSettings(DCGSettings):
    """Its authors' defaults."""

    buffer_size: Count = 5000
    exploration_steps: Span = 70_000
    sparsity_penalty: Weight = 1e-4
    """Weight of the payoffs' mean variance in the loss."""


class CASECLearner(DCGLearner):
    settings_class = CASECSettings
    policy_class = CASECPolicy

    def losses(self, batch: EpisodeBatch) -> dict[str, th.Tensor]:
        scores = packed_scores(self.policy.actor, batch)
        td_loss, _ = self._td_loss(batch, scores)
        graph = self.policy.graph_of(batch, scores)
        variance = graph.variances().sum() / (graph.legal.sum(-1) * graph.pairs().sum(-1)).sum().clamp(min=1)
        return {"loss": td_loss + self.settings.sparsity_penalty * variance, "payoff_variance": variance}


class CASEC(DCG):
    """DCG that learns on the full graph and chooses on a sparse one, picked anew at every step."""

    learner_class = CASECLearner
