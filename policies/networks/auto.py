"""The network "auto", which is chosen from the spec."""

from collections.abc import Mapping
from typing import Any

from entity_envs.errors import refuse_unknown
from entity_envs.spec import EntitySpec
from policies.layers.relations import has_too_many_rows
from policies.networks.registry import AUTO, network_options


def networks_for(spec: EntitySpec) -> dict[str, str]:
    """The networks that suit a spec, best first, each with the reason."""
    suitable = {}
    if spec.geometry and not has_too_many_rows(spec):
        suitable["geo"] = "the spec has a geometry"
    if spec.groups:
        suitable["hpn"] = "the spec has sets of entities"
    else:
        suitable["mlp"] = "the spec has no sets of entities"
        suitable["hpn"] = "it has the options that were given"
    return suitable


def first_with_options(networks: Mapping[str, str], options: Mapping[str, Any]) -> str:
    """The first that takes all of these options."""
    known: dict[str, Any] = {}
    for name in networks:
        its_own = network_options(name, bool(options.get("recurrent")))
        if options.keys() <= its_own.keys():
            return name
        known |= its_own
    refuse_unknown(f"option of network {AUTO} ({' or '.join(networks)}):", options, known)
    return next(iter(networks))  # No one network has them all, and this one will say which it lacks.
