"""Proposing the spec and the layout of a flat observation, from random play."""

import math
import re
from collections.abc import Sequence
from typing import Any

from entity_envs.discovery.play import Role, play
from entity_envs.discovery.printing import as_code
from entity_envs.discovery.proposal import Proposal, check_shape, is_searched
from entity_envs.errors import EntityError
from entity_envs.foreign import standard_form
from entity_envs.lineup import name_for
from entity_envs.spec import checked_count

MAX_STEPS = 100_000
MAX_ACTIONS = 1024
MAX_NUMBERS = 500_000_000
"""Of observations and actions, over all steps and agents."""


class Discovery:
    """What `discover` proposes. As a string it is code to paste, with the evidence and the doubts as comments.

    :ivar spec: for `wrap`. Where agents differ in their observations' shape or in their actions, it is a dict by the
        start of their names, as is `layout`.
    :ivar layout: for `wrap`
    :ivar columns: for each group, its positions in the flattened observation, [slots, features]
    :ivar doubts: what a person should look at
    """

    def __init__(self, roles: Sequence[Role]) -> None:
        self._by_name: dict[Any, Proposal] = {}
        for role, names in zip(roles, _names_of(roles), strict=True):
            proposal = Proposal(role, f"{names[0]}_" if len(roles) > 1 else "")
            if len(stems := _stems(role)) > 1:
                proposal.doubts.append(f"{', '.join(stems)} are taken to share a layout. To look at one, give team.")
            self._by_name |= dict.fromkeys(names if len(roles) > 1 else [None], proposal)
        only, each = self._by_name.get(None), self._by_name.items()
        self.spec: Any = only.spec if only else {name: proposal.spec for name, proposal in each}
        self.layout: Any = only.layout if only else {name: proposal.layout for name, proposal in each}
        self.columns = {group: at for _, proposal in each for group, at in proposal.columns.items()}
        self.doubts = list(dict.fromkeys(doubt for _, proposal in each for doubt in proposal.doubts))

    def __str__(self) -> str:
        return as_code(self._by_name)


def discover(
    env: Any, steps: int = 3000, seed: int = 0, *, team: str | Sequence[Any] | None = None, n_worlds: int | None = None
) -> Discovery:
    """Play random legal actions, and propose the sets of entities in the observation. Print the result to see why.

    :param env: any game that `wrap` takes, and whose observation a `Layout` can read
    :param steps: of a world, in all
    :param team: the agents to look at, or the prefix of their names (default: all)
    :param n_worlds: for JaxMARL, as in `wrap`
    """
    checked_count("steps", steps, 100, MAX_STEPS)
    checked_count("seed", seed, 0)
    game = standard_form(env, n_worlds=n_worlds)
    roles = play(game, 0, seed, team)  # A glance first: thousands of images would fill the memory.
    if not roles or any(is_searched(role.steps.after.shape[1:]) for role in roles):
        _check_size(roles, steps)
        roles = play(game, steps, seed, team)
    if not roles:
        raise EntityError(f"None of the agents came into play in {steps} steps.")
    return Discovery(roles)


def _check_size(glanced: Sequence[Role], steps: int) -> None:
    """Refuse, before the long play, what would be too much to keep or to weigh."""
    per_step = 0
    for role in glanced:
        shape = role.steps.after.shape[1:]
        check_shape(shape)
        if role.blank.n_actions > MAX_ACTIONS:
            raise EntityError(f"discover takes up to {MAX_ACTIONS:,} actions, but got {role.blank.n_actions:,}.")
        per_step += len(role.agents) * (math.prod(shape) + role.blank.n_actions)
    if per_step * steps > MAX_NUMBERS:
        raise EntityError(
            f"discover keeps up to {MAX_NUMBERS:,} numbers, but {steps:,} steps have {per_step:,} each. "
            "Give fewer steps, or some of the agents as team."
        )


def _stems(role: Role) -> list[str]:
    return list(dict.fromkeys(re.sub(r"[_\W]*\d*$", "", str(agent)) for agent in role.agents))


def _names_of(roles: Sequence[Role]) -> list[list[Any]]:
    """The starts of each role's names, if `wrap` can tell the roles by those. Or else the names in full."""
    stems, agents = list(map(_stems, roles)), [agent for role in roles for agent in role.agents]
    every = [stem for each in stems for stem in each]
    by_stem = all(every) and len(set(every)) == len(every)
    for role, own in zip(roles, stems, strict=True):
        by_stem &= all(name_for(agent, every, agents, {}) in own for agent in role.agents)
    return stems if by_stem else [role.agents for role in roles]
