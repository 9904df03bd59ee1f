from contextlib import closing
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import Field
from tabulate import tabulate
from tyro.conf import Positional

import entity_envs
from entity_envs.layers import layer_with
from entity_envs.random_play import random_actions
from entity_envs.registry import make_game
from entity_envs.spaces import Arrays, EntitySpace, concatenate
from entity_envs.spec import mask_key
from entity_envs.vector.world import World, each_side
from entity_envs.vector.worlds import WorldsInfo
from entity_marl.settings.values import Pairs


@dataclass(frozen=True)
class OnEnvironment:
    env: Positional[str]
    """An id from `entity-marl list`, or package.module:factory."""
    env_arg: Pairs = field(default_factory=dict)
    """Options of the environment, such as N=6."""
    teams: list[str] | None = None
    """Your game's teams, each the start of its agents' names (default: the keys of a dict of specs)."""

    def make(self) -> Any:
        return closing(make_game(self.env, self.env_arg))


@dataclass(frozen=True)
class Check(OnEnvironment):
    """Play random legal actions, and name whatever is wrong with an environment."""

    steps: Annotated[int, Field(ge=1)] = 200
    """Steps to play."""
    seeded: bool = True
    """Also check that a seed fixes the episode."""
    episodic: bool = True
    """Also check that an episode ends."""

    def run(self) -> None:
        with self.make() as env:
            entity_envs.check(env, self.steps, seeded=self.seeded, episodic=self.episodic, teams=self.teams)
        print(f"{self.env}: no fault found in {self.steps} steps.")


@dataclass(frozen=True)
class Inspect(OnEnvironment):
    """Show an environment's named layout, each feature's range, and what each action means."""

    steps: Annotated[int, Field(ge=0)] = 100
    """Steps of random play, from which the ranges come. With 0, the game isn't started."""

    def run(self) -> None:
        with self.make() as env:
            for team, world in each_side(env, self.teams):
                print(f"Team {team}\n" if team else "", end="")
                _print_team(world.env, world.info)
                try:
                    _print_ranges(world, self.steps)
                except Exception as error:  # The layout is worth seeing even of a game that can't be played here.
                    print(f"\nNo ranges, since the game can't be played: {type(error).__name__}: {error}")


def _print_team(env: Any, info: WorldsInfo) -> None:
    print(f"Agents: {', '.join(map(str, info.agents))}")
    _print_layout("Observation of each agent", info.observation_space)
    if info.state_space is not None:
        _print_layout("State", info.state_space)
    print(f"\nActions: {info.action_space}")
    spec = info.observation_space.spec
    names, as_is = spec.action_names(), isinstance(info.action_space, spaces.Discrete) and not spec.roles
    for part, span in zip(spec.actions_by_part, spec.part_slices, strict=True):
        print(f"  Part {part}\n" if spec.parts else "", end="")
        for action, name in enumerate(names[span]):
            sent = _sent_to_game(env, info.agents[0], action) if as_is else ""
            print(f"  {action:>3}  {name:<{max(map(len, names))}}  {sent}".rstrip())


def _print_layout(title: str, space: EntitySpace) -> None:
    print(f"\n{title}")
    for key, box in space.spaces.items():
        shape, kinds = str(list(box.shape or ())), space.spec.kinds
        features = space.spec.features.get(key, ())
        names = ", ".join(f"{name} ({kinds[name]} kinds)" if name in kinds else name for name in features)
        print(f"  {key:<{max(map(len, space))}}  {shape:<9} {box.dtype!s:<8} {names}".rstrip())
    if space.spec.geometry:
        print("  Geometry", *space.spec.geometry.describe(), sep="\n    ")


def _print_ranges(world: World, n_steps: int) -> None:
    """Hidden rows and agents out of play are left out."""
    if not n_steps:
        return
    rng, seen = np.random.default_rng(0), [obs := world.reset(0)]

    def random(obs: Arrays, info: WorldsInfo) -> np.ndarray:
        return random_actions(obs, info.observation_space.spec, info.action_space, rng)

    for _ in range(n_steps):
        world.others_actions = {team: random(world.others_obs[team], info) for team, info in world.info.others.items()}
        step = world.step(random(obs, world.info))
        seen.append(obs := world.reset() if step.terminated or step.truncated else step.obs)
    every, table = concatenate(seen), []
    for key, names in world.info.observation_space.spec.features.items():
        shown = every.get("alive", np.ones((len(every["own"]), 1)))[:, 0] if key == "own" else every[mask_key(key)]
        rows = every[key][shown != 0]
        for name, values in zip(names, rows.T, strict=True):
            numbers = (values.min(), values.max(), values[len(rows) // 2]) if len(rows) else (None,) * 3
            table.append([key, name, *numbers])
    print(f"\nFeatures in {n_steps} random steps. A group's sample is one row.")
    print(tabulate(table, ["", "feature", "least", "greatest", "sample"], floatfmt=".3g", missingval="never seen"))


def _sent_to_game(env: Any, agent: Any, action: int) -> str:
    """The game's own number for an action, if it is another. For a team, it is the first agent's."""
    translate = getattr(layer_with(env, "game_action"), "game_action", lambda *_: action)
    sent = translate(agent, action) if hasattr(env, "possible_agents") else translate(action)
    return "" if str(sent) == str(action) else f"(the game's {sent})"
