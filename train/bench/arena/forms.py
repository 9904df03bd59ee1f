"""A small game for each form that a spec can declare, and a script for it. Each takes its size as an option."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs import Category, EntitySpec, Geometry, Group, Invariant, Link, Paired, Targeted, wrap
from entity_envs.spaces import Arrays

_ROUNDS = 10
_KINDS = 12
_SHIFT = 40
_THROTTLES = np.linspace(0.2, 1, 17)


class _Rounds(gym.Env):
    """Ten unrelated questions. `deal` draws one's entities, and `pay` gives an answer's reward."""

    observation_space = spaces.Dict()

    def __init__(self, actions: spaces.Space, deal: Callable[[Any], Arrays], pay: Callable[[Arrays, Any], Any]) -> None:
        self.action_space, self._deal, self._pay = actions, deal, pay

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._left = _ROUNDS
        return self._next(), {}

    def step(self, action: Any) -> Any:
        reward = float(self._pay(self._dealt, action))
        self._left -= 1
        return self._next(), reward, not self._left, False, {}

    def _next(self) -> Arrays:
        self._dealt = self._deal(self.np_random)
        return self._dealt | {"own": np.r_[self._dealt.get("own", []), self._left]}


def orders(items: int = 8) -> Any:
    """Pick an item of the kind that is wanted."""

    def deal(rng: np.random.Generator) -> Arrays:
        kinds = rng.integers(_KINDS, size=items)
        return {"own": rng.choice(kinds, 1), "items": np.c_[rng.random(items), kinds]}

    kind = Category("kind", _KINDS)
    spec = EntitySpec([kind, "rounds left"], {"items": Group(items, ["x", kind])}, [Targeted("pick", "items")])
    game = _Rounds(spaces.Discrete(items), deal, lambda seen, item: seen["items"][item, 1] == seen["own"][0])
    return wrap(game, spec, dict)


def fill_orders(obs: Arrays) -> np.ndarray:
    return (obs["items"][..., 1] == obs["own"][:, :1]).argmax(1)


def lookout(ships: int = 4) -> Any:
    """Name the ship that will head most nearly for the lookout, once it has turned by its spin."""

    def deal(rng: np.random.Generator) -> Arrays:
        return {"ships": rng.uniform(-1, 1, (ships, 4)) * [1, 1, np.pi, 1.5]}

    geometry = Geometry(offset=("dx", "dy"), angles=["heading"], odd=["spin"], mirror=True)
    group = Group(ships, ["dx", "dy", "heading", "spin"])
    spec = EntitySpec(["rounds left"], {"ships": group}, [Targeted("name", "ships")], geometry=geometry)
    return wrap(_Rounds(spaces.Discrete(ships), deal, lambda seen, ship: _approach(seen["ships"][ship])), spec, dict)


def keep_lookout(obs: Arrays) -> np.ndarray:
    return _approach(obs["ships"]).argmax(1)


def _approach(ships: np.ndarray) -> np.ndarray:
    return -np.cos(ships[..., 2] + ships[..., 3] - np.arctan2(ships[..., 1], ships[..., 0]))


def throws(targets: int = 4) -> Any:
    """Choose a target, and then the force that its distance needs."""

    def deal(rng: np.random.Generator) -> Arrays:
        return {"targets": rng.random((targets, 2))}

    def pay(seen: Arrays, action: Any) -> float:
        worth, distance = seen["targets"][action["target"]]
        return worth * np.exp(-(((action["force"][0] - distance) / 0.2) ** 2))

    actions = {"target": [Targeted("aim", "targets")], "force": [Invariant("force")]}
    spec = EntitySpec(["rounds left"], {"targets": Group(targets, ["worth", "distance"])}, actions)
    return wrap(_Rounds(spaces.Dict(target=spaces.Discrete(targets), force=spaces.Box(0, 1)), deal, pay), spec, dict)


def throw(obs: Arrays) -> np.ndarray:
    best = obs["targets"][..., 0].argmax(1)
    return np.c_[best, obs["targets"][np.arange(len(best)), best, 1]]


class _Workshop(gym.Env):
    observation_space = spaces.Dict()

    def __init__(self, jobs: int, machines: int) -> None:
        self.action_space = spaces.Discrete(jobs * machines)
        self._shape = jobs, machines

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._times = self.np_random.uniform(0.1, 1, self._shape)
        draws = self.np_random.random(self._shape)
        self._fits = (draws > 0.25) | (draws == draws.max(1, keepdims=True))
        self._open = np.ones(self._shape[0], bool)
        self._loads = np.zeros(self._shape[1])
        return self._entities(), {}

    def step(self, action: Any) -> Any:
        job, machine = np.unravel_index(action, self._shape)
        before = self._loads.max()
        self._loads[machine] += self._times[job, machine]
        self._open[job] = False
        return self._entities(), before - self._loads.max(), not self._open.any(), False, {}

    def _entities(self) -> Arrays:
        return {
            "jobs": np.zeros((len(self._open), 0)),
            "jobs_mask": self._open,
            "machines": self._loads.max() - self._loads[:, None],
            "fit": self._times[..., None],
            "fit_mask": self._fits,
        }


def workshop(jobs: int = 6, machines: int = 4) -> Any:
    """Give each job to a machine that fits it, so that the last machine is done soon."""
    spec = EntitySpec(
        groups={"jobs": Group(jobs, []), "machines": Group(machines, ["slack"])},
        links={"fit": Link("jobs", "machines", ["time"])},
        actions=[Paired("assign", "fit")],
    )
    return wrap(_Workshop(jobs, machines), spec, dict)


def schedule(obs: Arrays) -> np.ndarray:
    """The job that would end last even on its best machine goes there first."""
    ends = np.where(obs["fit_mask"], obs["fit"][..., 0] - obs["machines"][:, None, :, 0], np.inf)
    job = np.where(obs["jobs_mask"], ends.min(2), -np.inf).argmax(1)
    return job * ends.shape[2] + ends[np.arange(len(job)), job].argmin(1)


class _Team(ParallelEnv):
    def __init__(self, n_agents: int, actions: spaces.Space) -> None:
        self.metadata = {"name": type(self).__name__}
        self.possible_agents = [f"agent_{index}" for index in range(n_agents)]
        self._actions = actions
        self._rng = np.random.default_rng()

    def action_space(self, agent: str) -> spaces.Space:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self._time = 0
        return self._start(), {}

    def _start(self) -> dict[str, Arrays]:
        raise NotImplementedError

    def _result(self, obs: dict[str, Arrays], rewards: dict[str, float], limit: int) -> Any:
        self._time += 1
        over = dict.fromkeys(self.agents, self._time == limit)
        self.agents = [] if self._time == limit else self.agents
        return obs, rewards, over, dict.fromkeys(over, False), {}


class _Claims(_Team):
    def __init__(self, agents: int, targets: int) -> None:
        super().__init__(agents, spaces.Discrete(targets))
        self._n_targets = targets

    def _start(self) -> dict[str, Arrays]:
        self._worth = self._rng.random(self._n_targets)
        return dict.fromkeys(self.agents, {"targets": self._worth[:, None]})  # noqa: RUF024

    def step(self, actions: dict[str, int]) -> Any:
        rewards = dict.fromkeys(self.agents, self._worth[list(set(actions.values()))].sum())
        return self._result(self._start(), rewards, limit=1)


def claims(agents: int = 5, targets: int = 8, exclusive: bool = True) -> Any:
    """Agents that all see the same each claim a target. The team gets each claimed target's worth once."""
    claim = Targeted("claim", "targets", exclusive=exclusive)
    return wrap(_Claims(agents, targets), EntitySpec([], {"targets": Group(targets, ["worth"])}, [claim]), dict)


def claim_by_rank(obs: Arrays) -> np.ndarray:
    ranked = np.argsort(-obs["targets"][..., 0])
    return ranked[np.arange(len(ranked)), obs["agent_id"][:, 0]]


class _Couriers(_Team):
    def __init__(self, couriers: int, parcels: int) -> None:
        super().__init__(couriers, spaces.Dict(target=spaces.Discrete(parcels), throttle=spaces.Box(0.2, 1)))
        self._n_parcels = parcels

    def _start(self) -> dict[str, Arrays]:
        self._trips: dict[str, tuple[int, float]] = {}
        return self._offers()

    def step(self, actions: dict[str, Any]) -> Any:
        for agent, action in actions.items():
            fee, distance = self._parcels[action["target"]]
            steps, pay = _trip(fee, distance, action["throttle"][0])
            self._trips[agent] = self._time + int(steps), float(pay)
        rewards = {agent: pay for agent, (end, pay) in self._trips.items() if end == self._time + 1}
        self._trips = {agent: trip for agent, trip in self._trips.items() if agent not in rewards}
        return self._result(self._offers(), rewards, _SHIFT)

    def _offers(self) -> dict[str, Arrays]:
        self._parcels = self._rng.uniform([0, 0.5], [2, 3], (self._n_parcels, 2))
        seen = {"own": np.array([self._time]), "parcels": self._parcels}
        return {agent: seen for agent in self.agents if agent not in self._trips}


def _trip(fee: Any, distance: Any, throttle: Any) -> tuple[Any, Any]:
    """Its steps, and its fee less the fuel."""
    return np.ceil(distance / throttle), fee - 0.5 * distance * throttle**2


def couriers(couriers: int = 3, parcels: int = 5) -> Any:
    """A courier picks a parcel and a throttle. It is then busy, sees nothing, and is paid when it arrives."""
    actions = {"target": [Targeted("fetch", "parcels")], "throttle": [Invariant("throttle")]}
    spec = EntitySpec(["time"], {"parcels": Group(parcels, ["fee", "distance"])}, actions)
    return wrap(_Couriers(couriers, parcels), spec, dict)


def deliver(obs: Arrays) -> np.ndarray:
    """The trip that pays most for each step that it takes."""
    steps, pay = _trip(obs["parcels"][..., :1], obs["parcels"][..., 1:].clip(0.5), _THROTTLES)
    parcel, throttle = np.unravel_index((pay / steps).reshape(len(pay), -1).argmax(1), pay.shape[1:])
    return np.c_[parcel, _THROTTLES[throttle]]
