"""The actor and critic of IPPO and MAPPO."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from policies.migrations import with_groups_of
from policies.networks.registry import network_type
from policies.team.common.policy import StochasticPolicy
from policies.team.ppo.critic import AgentCritic, ValueNormalizer


class TeamPPOPolicy(StochasticPolicy):
    def build(  # type: ignore[override]
        self,
        critic_network: str | None = None,
        critic_kwargs: Mapping[str, Any] | None = None,
        log_std_init: float = 0.0,
        deep_set: bool = False,
    ) -> None:
        """
        :param critic_network: by default the actor's network. One that is named reads the state too.
        :param critic_kwargs: the critic's options, where they differ from the actor's
        :param log_std_init: log of the first standard deviation of Box actions, in halves of their range
        :param deep_set: the critic reads the state through a Deep Set or, where there is none, its teammates' encoded
            observations. MAPPO has it on. Without it, the state goes through the critic's own input layer, which is
            then HPN's if the actor's depends on order, and the observations are joined end to end.
        """
        super().build(log_std_init)
        if critic_network is None and not deep_set and self.state_spec and not network_type(self.network).suits_critic:
            critic_network = "hpn"
        network = critic_network or self.network
        self.critic = AgentCritic(
            network,
            self.spec,
            self.state_spec,
            self.options_of_critic(network, critic_kwargs),
            sums_state=deep_set and critic_network is None,
            pools_views=deep_set and self.state_spec is None and self.spec.n_agents is not None,
        )
        self.value_normalizer = ValueNormalizer()

    def groups_of_weights(self, module: nn.Module) -> list[list[nn.Parameter]]:
        """Those that choose actions, and then the rest."""
        [weights] = super().groups_of_weights(module)
        acting = {*self.actor.parameters(), *self.distribution.parameters()}
        return [[each for each in weights if each in acting], [each for each in weights if each not in acting]]

    def make_optimizer(self, module: nn.Module, lr_schedule: Any) -> Any:
        optimizer = super().make_optimizer(module, lr_schedule)
        optimizer.register_load_state_dict_pre_hook(with_groups_of)
        return optimizer
