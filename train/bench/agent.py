"""Forward and backward of the recurrent agent, with every row visible."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch as th
from torch import nn

from entity_envs.geometry import Geometry
from entity_envs.spec import EntitySpec, mask_key
from policies import make_network
from policies.kernels import plain_torch
from policies.networks.catalogue import PAPERS_FORM
from train.bench.literal import LiteralAgent, battle_spec
from train.bench.measure import MEGABYTE, Row, kept_bytes, median_seconds, peak_bytes


class Shape(NamedTuple):
    agents: int
    enemies: int
    width: int
    batch: int
    time: int

    def __str__(self) -> str:
        return "{}, {}, {}; {} x {}".format(*self)


SHAPES = (Shape(5, 6, 5, 32, 40), Shape(8, 9, 8, 32, 40), Shape(27, 30, 5, 8, 30), Shape(100, 100, 5, 1, 16))
ENTITY_COUNTS = (10, 100, 1000)


class Contender(NamedTuple):
    module: nn.Module
    forward: Callable[[], th.Tensor]

    def both_passes(self) -> None:
        self.forward().square().mean().backward()
        self.module.zero_grad()


def compare_agents(device: th.device, repeats: int) -> Iterator[Row]:
    for shape in SHAPES:
        spec = battle_spec(shape.agents, shape.enemies, shape.width)
        obs = _random_obs(spec, shape.time, shape.batch * shape.agents, device)
        contenders = _contenders(spec, obs, device)
        seconds = median_seconds({name: each.both_passes for name, each in contenders.items()}, device, repeats)
        for name, contender in contenders.items():
            yield {
                "agents, enemies, width; batch x time": str(shape),
                "form": name,
                "ms": 1e3 * seconds[name],
                "times literal": seconds["literal"] / seconds[name],
                "times flat's cost": seconds[name] / seconds["flat"],
                "peak MB": peak_bytes(contender.both_passes, device) / MEGABYTE,
                "kept MB": kept_bytes(contender.forward, [*obs.values(), *contender.module.parameters()]) / MEGABYTE,
            }


def measure_growth(device: th.device, repeats: int) -> Iterator[Row]:
    """The cost of one step of one agent, as the entities that it sees grow in number."""
    time, batch = 16, 64
    for count in ENTITY_COUNTS:
        spec = battle_spec(count // 2 + 1, count // 2, 5)
        spec = replace(spec, geometry=Geometry(spec.groups["enemies"].features[:2]))
        obs = _random_obs(spec, time, batch, device)
        networks = {
            "": make_network("hpn", spec, recurrent=True, relations=False),
            ", with relations": make_network("hpn", spec, recurrent=True, relations=True),
            ", geo": make_network("geo", spec, recurrent=True, rotation=False),
        }
        runs = {
            name: Contender(net.to(device), partial(_scores, net, obs)).both_passes for name, net in networks.items()
        }
        row: Row = {"entities": count}
        for name, seconds in median_seconds(runs, device, repeats).items():
            row[f"microseconds{name}"] = 1e6 * seconds / (time * batch)
            row[f"peak kB{name}"] = peak_bytes(runs[name], device) / 1e3 / (time * batch)
        yield row


def _scores(network: nn.Module, obs: dict[str, th.Tensor]) -> th.Tensor:
    return network(obs)[0]


def _contenders(spec: EntitySpec, obs: dict[str, th.Tensor], device: th.device) -> dict[str, Contender]:
    """All are in the papers' forms, which have no bias for each row."""
    hpn = make_network("hpn", spec, recurrent=True, **PAPERS_FORM).to(device)
    flat = make_network("mlp", spec, recurrent=True, row_bias=False).to(device)
    literal = LiteralAgent(hpn)
    contenders = {
        "literal": Contender(literal, partial(literal, obs)),
        "plain torch": Contender(hpn, plain_torch()(lambda: hpn(obs)[0])),
        "fused": Contender(hpn, lambda: hpn(obs)[0]),
        "flat": Contender(flat, lambda: flat(obs)[0]),
    }
    return {name: each for name, each in contenders.items() if name != "fused" or device.type == "cpu"}


def _random_obs(spec: EntitySpec, time: int, batch: int, device: th.device) -> dict[str, th.Tensor]:
    obs = {"own": th.randn(time, batch, len(spec.own), device=device)}
    for name, group in spec.groups.items():
        obs[name] = th.randn(time, batch, group.slots, group.width, device=device)
        obs[mask_key(name)] = th.ones(time, batch, group.slots, dtype=th.int8, device=device)
    return obs
