import textwrap
from dataclasses import dataclass
from itertools import groupby

from entity_envs import env_ids


@dataclass(frozen=True)
class List:
    """List the environments, learners and networks."""

    def run(self) -> None:
        from policies.networks.registry import NETWORKS
        from train.algorithms import ALGORITHMS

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
