"""The settings of IPPO and MAPPO. Their defaults are the one recipe for every game."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import FiniteFloat

from entity_envs.spec import EntitySpec
from policies.team.common.settings import Count, Fraction, Positive, Scheduled, Settings, Weight

_FIRST_RATE = 3e-3


@dataclass(frozen=True)
class PPOSettings(Settings):
    learning_rate: Scheduled | Literal["steered"] = "steered"  # type: ignore[assignment]
    """Adam's. Steered, it starts at 0.003, and the actor's then rises and falls to meet `steered_kl`."""
    steered_kl: Positive = 0.025
    """The divergence by which an update should move the policy, if the rate is steered. It is annealed with it."""
    n_steps: Count = 32
    """Steps of each world in a rollout."""
    n_minibatches: Count = 8
    """Gradient steps in an epoch."""
    n_epochs: Count = 3
    """Passes over each rollout."""
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction | None = None
    """0 gives one-step targets, and 1 whole returns. By default it is 0.95 for one agent, and 0.8 for a team."""
    clip_range: Scheduled = 0.2
    """How far an action's probability may move in an update, as a share. It may be a schedule."""
    ent_coef: FiniteFloat = 0.01
    """Weight of the entropy."""
    max_grad_norm: Positive = 10.0
    """It applies to the actor and the critic apart."""
    chunk_length: Count | None = None
    """Steps that a recurrent network is unrolled for. It must divide `n_steps`, and by default is near 10."""
    normalize_values: bool = True
    """Train the critic on returns scaled by their moving mean and deviation."""
    anneal: bool = True
    batch_size: Count | None = None
    """Seats in a minibatch, as in SB3. It takes the place of `n_minibatches`, and a team is never split."""
    vf_coef: Weight = 1.0
    """Weight of the critic's loss."""
    clip_range_vf: Scheduled | None = None
    """How far a value may move in an update, in the critic's own scale."""
    normalize_advantage: bool = True
    """Centre and scale the advantages of each rollout."""
    target_kl: Positive | None = None
    """An update stops once the policy has moved by 1.5 times this divergence."""
    own_rewards: bool = False
    """Each agent learns from what the game pays it, in place of the team's mean."""
    cloning_steps: Count = 1500
    """Gradient steps in which a learner that imitates first clones. With few lessons it takes fewer."""
    imitation_lasts: Positive = 0.1
    """The share of training over which imitation then fades."""

    @classmethod
    def by_spec(cls, spec: EntitySpec) -> dict[str, Any]:
        # Each teammate's exploration is noise in an agent's return, so a team leans more on its critic.
        return {"gae_lambda": 0.8 if (spec.n_agents or 1) > 1 else 0.95}

    @property
    def base_rate(self) -> Scheduled:
        return _FIRST_RATE if self.learning_rate == "steered" else self.learning_rate
