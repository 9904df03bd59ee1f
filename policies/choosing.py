"""Choices that depend on each other: an action's parts in their order, and teammates in turn.

The entities are encoded once. Only the heads run again for each choice. Tensors are [seats, ...].
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch as th
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from entity_envs.exclusive import refuse_if_nothing_is_left, without_taken_rows
from policies.actions import Actions
from policies.layers.hearing import CHOSEN, TAKEN, spans_in
from policies.networks.network import EntityNetwork, Tensors

Pick = Callable[[th.Tensor, Tensors], th.Tensor]
"""From scores and observations to actions."""

IN_TURN = "The teammates chose in turn, so they must hear each other as they play."

_HEARD = {TAKEN, CHOSEN, "action_mask"}


class Choice(NamedTuple):
    """`obs` holds what each agent had heard, and its mask as teammates left it. From it the network gives `scores`."""

    actions: th.Tensor
    scores: th.Tensor
    obs: Tensors


def hears_teammates(network: EntityNetwork) -> bool:
    return network.in_turn or bool(network.spec.exclusive_actions)


def choose_parts(network: EntityNetwork, space: Actions, encoding: Any, obs: Tensors, pick: Pick) -> Choice:
    """Each agent's action. A part is picked from scores that know the parts before it."""
    if not network.in_order:
        scores = of_those_in_play(network.scores, encoding, obs)
        return Choice(pick(scores, obs), scores, obs)

    by_part: list[th.Tensor] = []
    actions = None
    for index, columns in enumerate(space.spec.part_columns):
        if actions is not None:
            obs = {**obs, CHOSEN: space.encoded(actions, obs)}
        by_part.append(of_those_in_play(partial(network.scores_of_parts, indices=[index]), encoding, obs))
        scores = th.cat(by_part, -1)
        # The later parts have no scores yet, so what is picked for them is dropped.
        scores = F.pad(scores, (0, obs["action_mask"].shape[-1] - scores.shape[-1]))
        picked = pick(scores, obs)
        actions = (
            picked if actions is None else th.cat([actions[..., : columns.start], picked[..., columns.start :]], -1)
        )
    assert actions is not None
    return Choice(actions, scores, obs)


def choose_in_turn(
    network: EntityNetwork, space: Actions, encoding: Any, obs: Tensors, pick: Pick, greedy: bool
) -> Choice:
    """For whole teams. Their order is drawn anew at each step, and in greedy play the surest agent goes first."""
    n_agents = space.spec.n_agents or 1
    own = obs["own"]
    if greedy:
        priority = space.sureness(of_those_in_play(network.scores, encoding, obs), obs)
    else:
        priority = th.rand(len(own), device=own.device)
    first_seats = th.arange(0, len(own), n_agents, device=own.device)
    order = first_seats + priority.view(-1, n_agents).argsort(dim=1, descending=True, stable=True).T

    taken = own.new_zeros(len(first_seats), space.spec.n_actions)
    turns = []
    for seats in order:
        its_encoding, its_obs = _selected((encoding, obs), seats)
        its_obs = after_teammates(its_obs, taken, space)
        if own.is_cpu and space.spec.exclusive_actions:  # A check would wait for a GPU.
            refuse_if_nothing_is_left(its_obs["action_mask"], space.spec)
        turns.append(choose_parts(network, space, its_encoding, its_obs, pick))
        taken = with_choice(taken, turns[-1].actions, its_obs, space)

    places = order.flatten().argsort()
    heard = {key: th.cat([turn.obs[key] for turn in turns])[places] for key in turns[0].obs.keys() & _HEARD}
    actions = th.cat([turn.actions for turn in turns])[places]
    scores = th.cat([turn.scores for turn in turns])[places]
    return Choice(actions, scores, {**obs, **dict(sorted(heard.items()))})


def after_teammates(obs: Tensors, taken: th.Tensor, space: Actions) -> Tensors:
    """The observation of an agent whose teammates have chosen `taken` [seats, actions] so far."""
    told = {**obs, TAKEN: taken}
    if space.spec.exclusive_actions:
        spans = spans_in(space.spec, obs)
        told["action_mask"] = without_taken_rows(obs["action_mask"], taken * obs["alive"], space.spec, spans)
    return told


def with_choice(taken: th.Tensor, actions: th.Tensor, obs: Tensors, space: Actions) -> th.Tensor:
    return taken + space.encoded(actions, obs) * obs["alive"]


def of_those_in_play(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, whose last is the observations, with zeros for the agents that have no decision to make.

    On a GPU it runs for all. To find those agents would wait for it, and change the shapes.
    """
    alive = arguments[-1].get("alive")
    if alive is None or not alive.is_cpu or th.compiler.is_compiling() or alive.numpy().all():
        return function(*arguments)
    seats = alive.flatten().nonzero().squeeze(1)
    if not len(seats):
        seats = seats.new_zeros(1)  # One is run, to learn the shapes.

    def spread(tensor: th.Tensor) -> th.Tensor:
        return tensor.new_zeros(len(alive), *tensor.shape[1:]).index_copy_(0, seats, tensor)

    return tree_map_only(th.Tensor, spread, function(*_selected(arguments, seats)))


def _selected(tree: Any, seats: th.Tensor) -> Any:
    return tree_map_only(th.Tensor, lambda tensor: tensor.index_select(0, seats), tree)
