"""The actor and critic of IPPO and MAPPO."""

from collections.abc import Mapping
from typing import Any

from policies.networks.registry import network_type, shared_options
from policies.team.common.policy import StochasticPolicy
from policies.team.ppo.critic import AgentCritic, ValueNormalizer


class TeamPPOPolicy(StochasticPolicy):
    def build(  # type: ignore[override]
        self,
        critic_network: str | None = None,
        critic_kwargs: Mapping[str, Any] | None = None,
        log_std_init: float = 0.0,
    ) -> None:
        """
        :param critic_network: by default the actor's network; but "hpn" for a central critic that
            would otherwise depend on the order of entities
        :param critic_kwargs: the critic's options, where they differ from the actor's
        :param log_std_init: log of the first standard deviation of Box actions
        """
        if critic_network is None:
            critic_network = "hpn" if self.state_spec and not network_type(self.network).suits_critic else self.network
        options = shared_options(critic_network, self.network_kwargs) | dict(critic_kwargs or {})
        super().build(log_std_init)
        self.critic = AgentCritic(critic_network, self.spec, self.state_spec, options)
        self.value_normalizer = ValueNormalizer()
