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
        options = self.network_kwargs
        actor = network_type(self.network)
        if critic_network is None and self.state_spec and not actor.suits_critic:
            critic_network = "hpn"
            options = {"row_bias": actor.defaults.get("row_bias", False)} | options
        critic_network = critic_network or self.network
        options = shared_options(critic_network, options) | dict(critic_kwargs or {})
        options = self.defaults.of_network(critic_network, options)
        super().build(log_std_init)
        self.critic = AgentCritic(critic_network, self.spec, self.state_spec, options)
        self.value_normalizer = ValueNormalizer()
