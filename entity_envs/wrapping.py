"""Turning a user's environment into entities."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from entity_envs.errors import EntityError
from entity_envs.foreign import standard_form
from entity_envs.foreign.batched import BatchedGame
from entity_envs.foreign.mask_forms import fits
from entity_envs.foreign.spaces import as_gymnasium
from entity_envs.foreign.tuples import has_tuples
from entity_envs.spec import EntitySpec
from entity_envs.vector.batched import BatchedWorlds
from entity_envs.wrappers.actions import ToAction, sizes_of_parts
from entity_envs.wrappers.parallel import EntityParallelEnv
from entity_envs.wrappers.roster import possible_agents_of
from entity_envs.wrappers.single import EntityEnv
from entity_envs.wrappers.teams import OneTeam, OthersPolicy, members
from entity_envs.wrappers.translation import Translation
from entity_envs.wrappers.translator import StateReader, ToEntities


def wrap(
    env: Any,
    spec: EntitySpec | Mapping[Any, EntitySpec],
    to_entities: ToEntities | Mapping[Any, ToEntities],
    *,
    to_action: ToAction | Mapping[Any, ToAction] | None = None,
    state_spec: EntitySpec | Mapping[Any, EntitySpec] | None = None,
    to_state: ToEntities | Mapping[Any, ToEntities] | None = None,
    team: str | Sequence[Any] | None = None,
    others: OthersPolicy | str | None = None,
    teams: Mapping[str, str | Sequence[Any]] | None = None,
    sides_alike: bool = False,
    time_limit: int | None = None,
    n_worlds: int | None = None,
) -> Any:
    """Put an environment in entity form: Gymnasium gives Gymnasium, PettingZoo gives a `ParallelEnv`.

    In that, an agent waits while it isn't its turn in an AEC game, or while a parallel game gives it no observation.
    A `ParallelEnv` also comes from a Gymnasium game whose Tuple spaces have an entry for each agent.
    A `BatchedGame`, or an environment of VMAS or JaxMARL, gives a batch of worlds, and its functions take and give
    arrays [worlds, agents, ...].

    With several agents, each of the specs and functions may be a dict. Its keys are agents, teams, or the starts of
    agents' names. Agents of one team whose specs have different keys are its roles.

    :param to_entities: a `Layout`, or a function from the game's observation to
        {"own": [features], group: [up to slots, features], ...}, which may also give "<group>_mask"
        and "action_mask". A link is [source's rows, target's rows, features], or a Gymnasium graph.
    :param to_action: a function from the spec's discrete action to the game's, where they differ.
    :param state_spec: the spec of the global state, which critics and mixers read
    :param to_state: a function from the environment to the state's entities, or the `Layout` of `env.state()`
    :param team: the agents that learn, or the prefix of their names (default: all)
    :param others: "random", or a function (agent, observation) -> action for agents outside the team,
        both in the game's own form
    :param teams: names for teams, each with its agents or the prefix of their names
    :param sides_alike: every team has the same goal, as its agents see it. In self-play they aren't told their side.
    :param time_limit: for a game with Tuple spaces or of JaxMARL that reports a timeout as a termination, the step
        at which it runs out. By default it is found from the game. With 0, every ending is taken as the game gives it.
    :param n_worlds: for JaxMARL, whose environments have no number of their own
    """
    if (state_spec is None) != (to_state is None):
        raise EntityError("state_spec and to_state go together: give both or neither.")
    if time_limit is not None or not _is_one_agent_in_parts(env, spec, to_action):
        env = standard_form(env, time_limit, n_worlds)

    if isinstance(env, gym.Env):
        if team or others or teams:
            raise EntityError("A Gymnasium environment has one agent: it takes no team.")
        return _wrap_one_agent(env, spec, to_entities, to_action, state_spec, to_state)

    agents = list(env.agents) if isinstance(env, BatchedGame) else possible_agents_of(env)
    declared = {name: members(each, agents) for name, each in (teams or {}).items()}
    translation = Translation(agents, spec, to_entities, to_action, state_spec, to_state, declared, sides_alike)

    if isinstance(env, BatchedGame):
        if team or others:
            raise EntityError("A batched game takes no team= or others=. Name the teams when you train: --teams.")
        return BatchedWorlds(env, translation)

    if isinstance(team, str):
        team = declared.get(team, team)
    if team is not None:
        env = OneTeam(env, team, others)
    elif others is not None:
        raise EntityError("others is the policy of the agents outside the team, so team must be given too.")
    return EntityParallelEnv(env, translation)


def _wrap_one_agent(env: gym.Env, spec: Any, to_entities: Any, to_action: Any, state_spec: Any, to_state: Any) -> Any:
    if any(isinstance(each, Mapping) for each in (spec, to_entities, to_action, state_spec, to_state)):
        raise EntityError("A Gymnasium environment has one agent: it takes no dict per agent.")
    read_state = StateReader(state_spec, to_state) if state_spec else None
    return EntityEnv(env, spec, to_entities, to_action, read_state)


def _is_one_agent_in_parts(env: Any, spec: Any, to_action: Any) -> bool:
    """Tuple spaces have an entry for each agent, unless the spec's actions fill the whole Tuple."""
    if not isinstance(env, gym.Env) or not has_tuples(env) or not isinstance(spec, EntitySpec):
        return False
    whole: Any = as_gymnasium(env.action_space)
    if not callable(to_action):
        sizes = [part.stop - part.start for part in spec.part_slices]
        return bool(spec.parts) and sizes == sizes_of_parts(whole)
    first_action = np.zeros(len(spec.parts), int) if spec.parts else 0
    try:
        return not fits(whole[0], to_action(first_action))
    except Exception:  # It may need an episode to be under way.
        return True
