"""Networks by name."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from entity_envs.errors import EntityError, match_name, refuse_unknown
from entity_envs.spec import EntitySpec, Invariant
from policies.layers.base import Head, InputLayer
from policies.layers.flat import FlatHead, FlatInput
from policies.layers.hyper import HyperHead, HyperInput
from policies.networks.backbones import Backbone, FeedForward, Gru
from policies.networks.network import EntityNetwork


@dataclass(frozen=True)
class NetworkType:
    """A choice of input layer and head, and what it promises.

    :param invariant: reordering a group leaves the scores of invariant actions unchanged
    :param equivariant: reordering a group also reorders the scores of actions aimed at it
    :param size_free: no weight depends on a count of slots or agents
    :param defaults: options that differ from the layers' own defaults
    """

    input_layer: Callable[..., InputLayer]
    head: Callable[..., Head]
    invariant: bool = False
    equivariant: bool = False
    size_free: bool = False
    summary: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def suits_critic(self) -> bool:
        return self.invariant


NETWORKS = {
    "hpn": NetworkType(HyperInput, HyperHead, True, True, True, "hypernetworks generate each entity's weights"),
    "mlp": NetworkType(FlatInput, FlatHead, summary="all rows joined into one vector"),
}


def network_name(name: str) -> str:
    """The registered spelling of `name`."""
    return match_name("network", name, NETWORKS)


def network_type(name: str) -> NetworkType:
    return NETWORKS[network_name(name)]


def network_options(name: str, recurrent: bool) -> dict[str, inspect.Parameter]:
    """The options that `make_network` takes for this network, with their types and defaults."""
    kind = network_type(name)
    parts = (make_network, kind.input_layer, _backbone(recurrent), kind.head)
    options = {key: option for part in parts for key, option in options_of(part).items()}
    return options | {key: options[key].replace(default=value) for key, value in kind.defaults.items()}


def make_network(
    name: str,
    spec: EntitySpec,
    recurrent: bool = False,
    *,
    hidden_size: int = 64,
    agent_id: bool = False,
    **options: Any,
) -> EntityNetwork:
    """Build a network for `spec`.

    :param recurrent: a GRU backbone, in place of a feed-forward one
    :param hidden_size: width of the backbone
    :param agent_id: add an embedding of the agent's index. It needs `spec.n_agents`, and ties the
        network to that team size.
    :param options: options of the input layer, backbone and head, such as `heads` or `layer_norm`
    """
    kind = network_type(name)
    refuse_unknown(f"option of network {name!r}:", options, network_options(name, recurrent))
    options = {**kind.defaults, **options}
    for key, value in {"hidden_size": hidden_size, **options}.items():
        if type(value) in (int, float) and value <= 0:
            raise EntityError(f"The network option {key} must be above 0, not {value}.")
    if agent_id and not spec.n_agents:
        raise EntityError("agent_id needs a multi-agent spec: this one has no n_agents.")

    input_layer = _build(kind.input_layer, options, spec, hidden_size)
    backbone = _build(_backbone(recurrent), options, hidden_size)
    aimed = [action for action in spec.actions if not isinstance(action, Invariant)]
    heads = {action.name: _build(kind.head, options, spec, action, hidden_size, input_layer) for action in aimed}
    n_agent_ids = (spec.n_agents or 0) if agent_id else 0
    return EntityNetwork(spec, input_layer, backbone, heads, hidden_size, n_agent_ids)


def make_critic(name: str, spec: EntitySpec, recurrent: bool = False, **options: Any) -> EntityNetwork:
    """The same network with one invariant output in place of the spec's actions."""
    return make_network(name, replace(spec, actions=[Invariant("value")]), recurrent, **options)


def make_input_layer(name: str, spec: EntitySpec, size: int, options: Mapping[str, Any]) -> InputLayer:
    """Only the network's input layer, with those of the network's options that concern it."""
    kind = network_type(name)
    return _build(kind.input_layer, {**kind.defaults, **options}, spec, size)


def shared_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of another network's options that this one has too."""
    known = network_options(name, bool(options.get("recurrent")))
    return {key: value for key, value in options.items() if key in known}


def _build(part: Callable[..., Any], options: Mapping[str, Any], *arguments: Any) -> Any:
    return part(*arguments, **{key: options[key] for key in options_of(part) if key in options})


def _backbone(recurrent: bool) -> Callable[..., Backbone]:
    return Gru if recurrent else FeedForward


def options_of(part: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """A part's options are its parameters that have a default."""
    parameters = inspect.signature(part).parameters
    return {key: option for key, option in parameters.items() if option.default is not option.empty}
