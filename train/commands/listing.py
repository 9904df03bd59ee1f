import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from gymnasium import spaces

from entity_envs import env_ids
from entity_envs.hybrid import Hybrid
from train.tables import markdown_table


@dataclass(frozen=True)
class List:
    """List the environments, learners and networks, and which go together."""

    def run(self) -> None:
        from entity_marl.settings.algorithms import ALGORITHMS
        from policies.networks.registry import NETWORKS

        print("Environments (or package.module:factory)")
        for _, ids in groupby(env_ids(), lambda env_id: env_id.partition("/")[0]):
            print(textwrap.fill("  ".join(ids), 100, initial_indent="  ", subsequent_indent="  "))
        print("\nLearners (--algo)")
        for name, algorithm in ALGORITHMS.items():
            print(f"  {name:<16}{algorithm.summary}")
        print("\nNetworks (--net)")
        for name, network in NETWORKS.items():
            claims = {
                "invariant": network.invariant,
                "equivariant": network.equivariant,
                "size-free": network.size_free,
            }
            held = ", ".join(claim for claim, holds in claims.items() if holds) or "order-sensitive"
            print(f"  {name:<16}{network.summary} ({held})")
        print("\nWhat goes together (F: feed-forward, R: recurrent, with --net-arg recurrent=true or false)\n")
        print(markdown_table([_pairs_of(name, algorithm, NETWORKS) for name, algorithm in ALGORITHMS.items()]))
        print("\nINPUT+HEAD, such as attention+hpn, goes with the learners of its INPUT.")
        print(
            "\nWhat each learner can train with. Every network reads all of these, but updet and asn score no pairs.\n"
        )
        print(markdown_table([_forms_of(name, algorithm) for name, algorithm in ALGORITHMS.items()]))


def _pairs_of(name: str, algorithm: Any, networks: Mapping[str, Any]) -> dict[str, str]:
    forms = {"F": False, "R": True} if algorithm.recurrent else {"F": False}
    cells = {
        net: "".join(letter for letter, recurrent in forms.items() if network.supports(recurrent)) or "-"
        for net, network in networks.items()
    }
    return {"--algo": name, **cells}


def _forms_of(name: str, algorithm: Any) -> dict[str, str]:
    from policies.forms import FORMS

    kinds = {"Box": spaces.Box, "parts": spaces.MultiDiscrete, "hybrid": Hybrid}
    takes = {title: kind in algorithm.action_spaces for title, kind in kinds.items()}
    takes |= {form: form in algorithm.forms for form in FORMS}
    return {"--algo": name} | {title: "yes" if taken else "no" for title, taken in takes.items()}
