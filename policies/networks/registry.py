"""Networks by name: a registered one, `package.module:name` for a user's, or `INPUT+HEAD` of any two."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args, get_origin

from entity_envs.errors import EntityError, match_name, refuse_unknown, unknown_name
from entity_envs.registry import import_object
from entity_envs.spec import EntitySpec, Invariant, Paired
from policies.layers.angles import WithAngles
from policies.layers.base import VALUE, Head, InputLayer, Preparing
from policies.layers.categories import WithCategories
from policies.layers.geo import QueryHead
from policies.layers.links import WithLinks
from policies.layers.relations import WithRelations
from policies.layers.vectors import geometry_for
from policies.networks.backbones import Backbone, FeedForward
from policies.networks.catalogue import BUILT_IN, NetworkType
from policies.networks.network import EntityNetwork
from policies.networks.roles import ByRole

NETWORKS = dict(BUILT_IN)
AUTO = "auto"


def register_network(
    name: str, input_layer: type[InputLayer], head: type[Head] | str = "hpn", *, invariant: bool = False
) -> NetworkType:
    """Make a network of your own known by `name`. The layers' parameters with defaults become its options.

    Assign the result to a variable, and `package.module:variable` names the network in any process.

    :param head: a subclass of `Head`, or the network whose head to use
    :param invariant: whether the input layer gives the same output for any order of a group's rows
    """
    if not re.fullmatch(r"[\w.-]+", name) or name.lower() in (AUTO, *BUILT_IN):
        raise EntityError(f"{name!r} can't name a network: use letters, digits, - and _, and no built-in name.")
    head = network_type(head).head if isinstance(head, str) else head
    for part, base in ((input_layer, InputLayer), (head, Head)):
        if not (isinstance(part, type) and issubclass(part, base)):
            raise EntityError(f"Network {name!r} needs a subclass of {base.__name__}, not {part!r}.")
    summary = (input_layer.__doc__ or "").strip().partition("\n")[0]
    NETWORKS[name.lower()] = NetworkType(input_layer, head, invariant, summary)
    return NETWORKS[name.lower()]


def is_network_code(name: str) -> bool:
    """Whether using this name imports a user's module. Of the functions here, only `network_name` doesn't."""
    return ":" in name


def is_imported(name: str) -> bool:
    """Whether this network can be built without importing anything."""
    modules = [part.strip().rpartition(":")[0] for part in name.split("+") if is_network_code(part)]
    return all(module in sys.modules and not module.endswith(".py") for module in modules)


def network_name(name: str) -> str:
    """The registered spelling of `name`. It imports nothing."""
    parts = [part.strip() for part in name.split("+")]
    if len(parts) == 1 and not is_network_code(name):
        return match_name("network", parts[0], [*NETWORKS, AUTO])
    if len(parts) > 2:
        raise EntityError(f"The network {name!r} has {len(parts)} parts. Give at most two, as INPUT+HEAD.")
    return "+".join(part if is_network_code(part) else match_name("network", part, NETWORKS) for part in parts)


def network_type(name: str) -> NetworkType:
    first, _, second = network_name(name).partition("+")
    if first == AUTO:
        raise EntityError(f'Only a policy or a run chooses a network for "{AUTO}". Name one here, such as hpn.')
    if second:
        summary = f"the input layer of {first} with the head of {second}"
        return replace(network_type(first), head=network_type(second).head, summary=summary)
    found = import_object(first) if is_network_code(first) else NETWORKS[first]
    if not isinstance(found, NetworkType):
        raise EntityError(f"{first} must be what register_network returns, not {found!r}.")
    return found


def network_options(name: str, recurrent: bool) -> dict[str, inspect.Parameter]:
    """The options that `make_network` takes for this network, with their types and defaults."""
    kind = network_type(name)
    parts = (make_network, _assemble, prepared, kind.input_layer, _backbone(name, recurrent), kind.head)
    options = {key: option for part in parts for key, option in options_of(part).items()}
    for key, value in kind.defaults.items():
        options[key] = options[key].replace(default=value)
    for key in kind.by_spec:
        options[key] = options[key].replace(annotation=bool | None)
    return options


def options_by_spec(name: str, spec: EntitySpec, options: Mapping[str, Any]) -> dict[str, Any]:
    """Values for the options that are left to the spec, by default or by None."""
    return {key: rule(spec) for key, rule in network_type(name).by_spec.items() if options.get(key) is None}


def make_network(name: str, spec: EntitySpec, recurrent: bool = False, **options: Any) -> EntityNetwork:
    """Build a network for `spec`.

    :param recurrent: a backbone with memory, in place of a feed-forward one
    :param options: `hidden_size`, the width of the backbone; `agent_id`, which adds an embedding of the
        agent's index and so ties the network to `spec.n_agents`; `bfloat16`; `relations`, which tells each row
        who is nearest to it; `share_roles`, for one set of weights where the spec has roles; `in_turn` and
        `in_order`, with which scores depend on teammates' choices and on an action's earlier parts; `link_size` and
        `link_rounds`; and those of the input layer, backbone and head, such as `heads` or `layer_norm`
    """
    _check_options(name, recurrent, options)
    options = {**network_type(name).defaults, **options, **options_by_spec(name, spec, options)}
    return _build(_assemble, options, name, spec, recurrent, options)


def make_critic(name: str, spec: EntitySpec, recurrent: bool = False, **options: Any) -> EntityNetwork:
    """The same network with one invariant output in place of the spec's actions. All roles share it."""
    kind = network_type(name)
    options = (
        _for_critic(kind, options) | options_by_spec(name, spec, options) | {"share_roles": True, "in_turn": False}
    )
    return make_network(kind.critic or name, spec.with_actions([VALUE]), recurrent, **options)


def make_input_layer(name: str, spec: EntitySpec, size: int, options: Mapping[str, Any]) -> InputLayer:
    """Only the input layer of the network's critic, with those of the network's options that concern it."""
    kind = network_type(name)
    options = _for_critic(kind, options) | options_by_spec(name, spec, options)
    return _input_layer(network_type(kind.critic or name), spec, size, options)


def needs_geometry(name: str, options: Mapping[str, Any]) -> bool:
    kind = network_type(name)
    return bool(kind.direction_head or {**kind.defaults, **options}.get("relations"))


def shared_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of another network's options that this one has too."""
    known = network_options(name, bool(options.get("recurrent")))
    return {key: value for key, value in options.items() if key in known}


def options_of(part: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """A part's options are its parameters that have a default."""
    parameters = inspect.signature(part).parameters
    return {key: option for key, option in parameters.items() if option.default is not option.empty}


def _assemble(
    name: str,
    spec: EntitySpec,
    recurrent: bool,
    options: Mapping[str, Any],
    hidden_size: int = 64,
    agent_id: bool = False,
    bfloat16: bool = False,
    relations: bool = False,
    share_roles: bool = False,
    in_turn: bool = False,
    in_order: bool = False,
) -> EntityNetwork:
    if spec.roles and not share_roles:
        of_one = replace(spec, roles=())
        return ByRole(spec, {role: _build(_assemble, options, name, of_one, recurrent, options) for role in spec.roles})
    if agent_id and not spec.n_agents:
        raise EntityError("agent_id needs a multi-agent spec: this one has no n_agents.")
    kind = network_type(name)
    input_layer = _input_layer(kind, spec, hidden_size, options)
    backbone = _build(_backbone(name, recurrent), options, hidden_size, spec=spec)
    # Heads are built for the layer that does the work, and for the rows as it sees them.
    layer, seen = input_layer, spec
    while isinstance(layer, Preparing):
        seen = layer.spec
        layer = layer.layer
    heads: dict[str, Any] = {}
    for action in spec.actions:
        if isinstance(action, Paired):
            if kind.feed_forward is not FeedForward:
                raise EntityError(f"The network {name!r} can't score pairs, as {action.name!r} needs. Use hpn.")
            heads[action.name] = QueryHead(spec, action, hidden_size, input_layer)
        elif not isinstance(action, Invariant):
            if kind.head.reads_encoded_rows and action.group not in layer.row_sizes:
                raise EntityError(
                    f"The head of {name!r} needs a vector for each entity, which its input layer doesn't give."
                )
            reads_prepared = layer is not input_layer and not layer.row_sizes
            heads[action.name] = _build(
                kind.head, options, seen if reads_prepared else spec, action, hidden_size, layer
            )
            heads[action.name].reads_encoded_rows |= reads_prepared
        elif kind.direction_head and spec.geometry and action.name in spec.geometry.directions:
            heads[action.name] = kind.direction_head(spec, action, hidden_size, layer)
    n_agent_ids = (spec.n_agents or 0) if agent_id else 0
    return EntityNetwork(spec, input_layer, backbone, heads, hidden_size, n_agent_ids, bfloat16, in_turn, in_order)


def _input_layer(kind: NetworkType, spec: EntitySpec, size: int, options: Mapping[str, Any]) -> InputLayer:
    def build(spec: EntitySpec) -> InputLayer:
        return _build(kind.input_layer, options, spec, size)

    turns = kind.direction_head is not None
    if turns:
        geometry_for("The network geo", spec)
    return _build(
        prepared, options, spec, partial(WithRelations, build=build) if options.get("relations") else build, turns
    )


def prepared(
    spec: EntitySpec, build: Callable[[EntitySpec], InputLayer], turns: bool, link_size: int = 32, link_rounds: int = 2
) -> InputLayer:
    """An input layer that knows only rows of numbers, behind what reads the spec's categories, angles and links.

    :param turns: the layer turns with the world, and so reads angles itself
    """
    if spec.links:
        build = partial(WithLinks, build=build, size=link_size, rounds=link_rounds, invariant=turns)
    if spec.geometry and spec.geometry.angles and not turns:
        build = partial(WithAngles, build=build)
    return WithCategories(spec, build) if spec.categories else build(spec)


def _build(part: Callable[..., Any], options: Mapping[str, Any], *arguments: Any, **if_named: Any) -> Any:
    named = {key: value for key, value in if_named.items() if key in inspect.signature(part).parameters}
    return part(*arguments, **named, **{key: options[key] for key in options_of(part) if key in options})


def _backbone(name: str, recurrent: bool) -> Callable[..., Backbone]:
    kind = network_type(name)
    if (backbone := kind.recurrent if recurrent else kind.feed_forward) is None:
        raise EntityError(f"The network {name!r} has no backbone for recurrent={recurrent}.")
    return backbone


def _for_critic(kind: NetworkType, options: Mapping[str, Any]) -> dict[str, Any]:
    """A critic has no aimed actions, so the options that only its head would read are dropped."""
    for_head = options_of(kind.head).keys() - options_of(kind.input_layer).keys()
    return {key: value for key, value in {**kind.defaults, **options}.items() if key not in for_head}


def _check_options(name: str, recurrent: bool, options: Mapping[str, Any]) -> None:
    known = network_options(name, recurrent)
    refuse_unknown(f"option of network {name!r}:", options, known)
    for key, value in options.items():
        default, annotation = known[key].default, known[key].annotation
        # A user's layer may well have an option that starts at 0, such as a dropout rate.
        if type(value) in (int, float) and value <= 0 and type(default) in (int, float) and default > 0:
            raise EntityError(f"The network option {key} must be above 0, not {value}.")
        if get_origin(annotation) is Literal and value not in get_args(annotation):
            raise unknown_name(key, value, map(str, get_args(annotation)))
