"""What a named network is, and the built-in ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from entity_envs.spec import EntitySpec, Invariant
from policies.layers.base import DirectionHead, Head, InputLayer
from policies.layers.flat import FlatHead, FlatInput
from policies.layers.geo import GeoInput, MoveHead, QueryHead
from policies.layers.graph import GraphInput
from policies.layers.hyper import HyperHead, HyperInput
from policies.layers.pooling import AttentionInput, DeepSetInput
from policies.layers.relations import has_too_many_rows, located_groups
from policies.layers.selection import SelectionHead, SelectionInput
from policies.layers.sorting import SortedHead, SortedInput
from policies.layers.transformer import RowHead, SelfAttentionInput
from policies.networks.asn import AsnFeedForward, AsnHead, AsnInput, AsnRecurrent
from policies.networks.backbones import Backbone, FeedForward, Gru
from policies.networks.updet import UpdetFeedForward, UpdetInput, UpdetRecurrent


@dataclass(frozen=True)
class NetworkType:
    """A choice of input layer and head, and what it promises.

    :param invariant: reordering a group leaves the scores of invariant actions unchanged
    :param defaults: options that differ from the parts' own defaults
    :param by_spec: for each option whose default is None, how it follows from the spec
    :param feed_forward: the backbone without memory, or None if the network has no such form
    :param recurrent: likewise, with memory
    :param critic: the network that stands in as its critic, if that is another
    :param direction_head: the head for actions that have directions, in a network that turns with the world
    """

    input_layer: type[InputLayer]
    head: type[Head]
    invariant: bool = False
    summary: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    feed_forward: Callable[..., Backbone] | None = FeedForward
    recurrent: Callable[..., Backbone] | None = Gru
    critic: str | None = None
    direction_head: type[DirectionHead] | None = None
    by_spec: Mapping[str, Callable[[EntitySpec], bool]] = field(default_factory=dict)

    @property
    def equivariant(self) -> bool:
        """Reordering a group also reorders the scores of actions aimed at it."""
        return self.invariant and self.head.equivariant

    @property
    def size_free(self) -> bool:
        """No weight depends on a count of slots or agents."""
        return self.input_layer.size_free and self.head.size_free

    @property
    def suits_critic(self) -> bool:
        return self.invariant

    def supports(self, recurrent: bool) -> bool:
        """Whether it has a recurrent form, or a feed-forward one."""
        return (self.recurrent if recurrent else self.feed_forward) is not None


def _can_relate(spec: EntitySpec) -> bool:
    return bool(located_groups(spec)) and not has_too_many_rows(spec)


def _may_turn(spec: EntitySpec) -> bool:
    """Without directions, nothing says whether a choice among plain actions means "north" or "forward"."""
    n_plain = sum(action.size for action in spec.actions if isinstance(action, Invariant))
    return n_plain < 2 or bool(spec.geometry and spec.geometry.directions)


def _may_mirror(spec: EntitySpec) -> bool:
    return bool(spec.geometry and spec.geometry.mirror)


PAPERS_FORM = {"row_bias": False, "squash_rows": False, "initial_gain": 1.0, "relations": False}
"""The options that give HPN, DPN and their baselines as published, as far as each has them."""

_SEES_ZEROS = {"row_bias": True}
"""In the papers' forms of these networks, a visible row of zeros looks like a hidden one."""

BUILT_IN = {
    "hpn": NetworkType(
        HyperInput,
        HyperHead,
        True,
        "hypernetworks generate each entity's weights",
        {"squash_rows": True, "initial_gain": 0.1, "relations": None, **_SEES_ZEROS},
        by_spec={"relations": _can_relate},
    ),
    "geo": NetworkType(
        GeoInput,
        QueryHead,
        True,
        "distances, angles and who is nearest; it turns with the world, and needs a geometry",
        {"relations": True, "layer_norm": True, "rotation": None, "mirror": None},
        direction_head=MoveHead,
        by_spec={"rotation": _may_turn, "mirror": _may_mirror},
    ),
    "dpn": NetworkType(SelectionInput, SelectionHead, True, "each entity selects its weights from a bank", _SEES_ZEROS),
    "deepset": NetworkType(DeepSetInput, FlatHead, True, "one embedding for all of a group's rows, summed"),
    "hpn-set": NetworkType(DeepSetInput, HyperHead, True, "Deep Set's input layer with HPN's head"),
    "gnn": NetworkType(GraphInput, FlatHead, True, "messages among all entities; PIC with pooling=max"),
    "attention": NetworkType(AttentionInput, FlatHead, True, "a softmax-weighted mean of each group"),
    "self-attention": NetworkType(SelfAttentionInput, FlatHead, True, "a transformer over the entities, pooled"),
    "updet": NetworkType(
        UpdetInput,
        RowHead,
        True,
        "a transformer whose tokens score the actions",
        {"hidden_size": 32, "blocks": 2},
        UpdetFeedForward,
        UpdetRecurrent,
        critic="self-attention",
    ),
    "asn": NetworkType(
        AsnInput,
        AsnHead,
        False,
        "an aimed action is scored from its target's row",
        {"hidden_size": 32, **_SEES_ZEROS},
        AsnFeedForward,
        AsnRecurrent,
        critic="mlp",
    ),
    "sorted": NetworkType(SortedInput, SortedHead, True, "rows sorted by type and distance, then joined", _SEES_ZEROS),
    "mlp": NetworkType(FlatInput, FlatHead, False, "all rows joined into one vector", _SEES_ZEROS),
    "big": NetworkType(FlatInput, FlatHead, False, "mlp at twice the width", {"hidden_size": 128, **_SEES_ZEROS}),
}
