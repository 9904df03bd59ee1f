"""Score `entity_envs.discover` against true layouts, and print the table of docs/results.md.

    python scripts/score_discovery.py [--cache FOLDER] [--seed 0] [--verbose] [PART_OF_A_NAME ...]

A group counts if it has two rows or more, and is found if one proposed group has exactly its rows. Features that are
constant in every row are left out on both sides, since no play can tell whose they are.
"""

import argparse
import importlib
import pickle
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import entity_envs
from entity_envs.discovery.play import play
from entity_envs.discovery.proposal import Proposal
from entity_envs.foreign import standard_form

sys.path.append(str(Path(__file__).parents[1]))
from tests.envs.made_up import MadeUp, Noise


def truth(*blocks):
    """Blocks are a number of own features, or (group, rows, width)."""
    groups, start = {}, 0
    for block in blocks:
        name, rows, width = (None, 1, block) if isinstance(block, int) else block
        groups.setdefault(name, []).append(start + np.arange(rows * width).reshape(rows, width))
        start += rows * width
    return {name: np.hstack(parts) for name, parts in groups.items() if name and len(parts[0]) > 1}


def mpe(name, **options):
    return lambda: importlib.import_module(f"mpe2.{name}").parallel_env(**options)


def spread(n):
    return [truth(4, ("landmarks", n, 2), ("allies", n - 1, 2), ("allies", n - 1, 2))]


def tag(predators, prey, obstacles):
    return [
        truth(4, ("obstacles", obstacles, 2), ("predators", a, 2), ("prey", b, 2), ("prey", b, 2))
        for a, b in ((predators - 1, prey), (predators, prey - 1))
    ]


def adversary(n):
    return [truth(("landmarks", n, 2), ("agents", n, 2)), truth(2, ("landmarks", n, 2), 2, ("allies", n - 1, 2))]


def world_comm():
    things = 6, ("food", 2, 2), ("forests", 2, 2)
    hunters = truth(*things, ("allies", 3, 2), ("prey", 2, 2), ("prey", 2, 2), ("forests", 2, 1))
    return [hunters, hunters, truth(*things, ("adversaries", 4, 2), 2, ("forests", 2, 1))]


def jaxmarl(name, scenario=None):
    def make():
        import jaxmarl
        from jaxmarl.environments.smax import map_name_to_scenario

        env = jaxmarl.make(name, **{"scenario": map_name_to_scenario(scenario)} if scenario else {})
        return standard_form(env, n_worlds=20)

    return make


def smax(scenario, allies, enemies):
    return jaxmarl("HeuristicEnemySMAX", scenario), [truth(("allies", allies - 1, 13), ("enemies", enemies, 13))]


def flattened(env_id, **options):
    """A built-in task, as one vector of its own features and its groups."""

    def make():
        env = entity_envs.make(env_id, **options)
        keys = list(entity_envs.spec_of(env).features)
        return gym.wrappers.TransformObservation(env, lambda obs: np.hstack([obs[k].ravel() for k in keys]), None)

    spec = entity_envs.spec_of(entity_envs.make(env_id, **options))
    return make, [truth(len(spec.own), *((name, group.slots, group.width) for name, group in spec.groups.items()))]


def foraging(players, foods, side, sight=None):
    def make():
        from lbforaging.foraging import ForagingEnv

        levels = {"min_player_level": 1, "max_player_level": 2, "min_food_level": 1, "max_food_level": None}
        sizes = {"players": players, "max_num_food": foods, "field_size": (side, side), "sight": sight or side}
        return ForagingEnv(**levels, **sizes, max_episode_steps=50, force_coop=False)

    return make, [truth(("foods", foods, 3), 3, ("others", players - 1, 3))]


def highway():
    return gym.make("highway_env:highway-fast-v0", config={"simulation_frequency": 2, "vehicles_count": 8})


def vmas(scenario):
    return lambda: importlib.import_module("vmas").make_env(scenario, num_envs=60, max_steps=50, seed=0)


def zombies():
    from pettingzoo.butterfly import knights_archers_zombies_v11

    return knights_archers_zombies_v11.parallel_env(obs_method="vector")


def made_up(seed):
    return lambda: MadeUp(seed), [{f"crowd {i}": at for i, at in enumerate(MadeUp(seed).columns)}]


KAZ = {"archers": 2, "knights": 2, "swords": 2, "arrows": 10, "zombies": 10}
TREASURE = [truth(own, ("agents", 7, 8), ("treasures", 6, 4)) for own in (6, 4)]
MASKED = {"radius": 1.2, "knn_mode": "masked"}
REAL = {
    "spread, N=3": (mpe("simple_spread_v4"), spread(3)),
    "spread, N=6": (mpe("simple_spread_v4", N=6), spread(6)),
    "spread, N=4, radius 1.2": (mpe("simple_spread_v4", N=4, **MASKED), spread(4)),
    "tag": (mpe("simple_tag_v4"), tag(3, 1, 2)),
    "tag, 4 on 3": (mpe("simple_tag_v4", num_good=3, num_adversaries=4, num_obstacles=3), tag(4, 3, 3)),
    "adversary": (mpe("simple_adversary_v3"), adversary(2)),
    "adversary, N=4": (mpe("simple_adversary_v3", N=4), adversary(4)),
    "push": (
        mpe("simple_push_v3"),
        [truth(2, ("landmarks", 2, 2)), truth(7, ("landmarks", 2, 2), ("landmarks", 2, 3))],
    ),
    "reference": (mpe("simple_reference_v3"), [truth(2, ("landmarks", 3, 2))]),
    "speaker_listener": (mpe("simple_speaker_listener_v4"), [{}, truth(2, ("landmarks", 3, 2))]),
    "line": (mpe("simple_line_v2"), [truth(4, ("ends", 2, 2))]),
    "world_comm": (mpe("simple_world_comm_v3"), world_comm()),
    "collect_treasure": (mpe("collect_treasure_v1"), TREASURE),
    "JaxMARL spread": (jaxmarl("MPE_simple_spread_v3"), spread(3)),
    "SMAX 3m": smax("3m", 3, 3),
    "SMAX 2s3z": smax("2s3z", 5, 5),
    "SMAX smacv2_5_units": smax("smacv2_5_units", 5, 5),
    "scavenger": flattened("exchangeable/scavenger"),
    "scavenger, poison": flattened("exchangeable/scavenger", foods=3, poison=True),
    "convoy": flattened("exchangeable/convoy"),
    "lbforaging 8x8-2p-2f": foraging(2, 2, 8),
    "lbforaging 10x10-3p-3f": foraging(3, 3, 10),
    "lbforaging 15x15-4p-5f": foraging(4, 5, 15),
    "lbforaging 2s-10x10-3p-3f": foraging(3, 3, 10, sight=2),
    "highway-fast": (highway, [truth(5, ("vehicles", 4, 5))]),
    "knights_archers_zombies": (zombies, [truth(5, *((name, rows, 5) for name, rows in KAZ.items()))]),
}
NO_SET = {
    **{
        name: lambda name=name: gym.make(name)
        for name in ("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0")
    },
    "simple": mpe("simple_v3"),
    "formation": mpe("simple_formation_v2"),
    "crypto": mpe("simple_crypto_v3"),
    "VMAS navigation": vmas("navigation"),
    "VMAS balance": vmas("balance"),
    "stacked CartPole": lambda: gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 4),
    "noise, all alike": lambda: Noise(unlike=False),
    **{f"noise {seed}": lambda seed=seed: Noise(seed) for seed in range(3)},
}
SUITES = {
    "real games": REAL,
    "no set": {name: (make, [{}] * 3) for name, make in NO_SET.items()},
    "made up": {f"made up {seed}": made_up(seed) for seed in range(20)},
    "held out": {f"held out {seed}": made_up(seed) for seed in range(100, 130)},
}
STEPS = {"highway-fast": 1000}


def roles_of(name, make, seed, cache):
    path = cache and cache / f"{name}-{seed}.pickle"
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    roles = play(standard_form(make()), STEPS.get(name, 3000), seed)
    if path:
        path.write_bytes(pickle.dumps(roles))
    return roles


def rows_of(columns, varies):
    return frozenset(map(frozenset, columns[:, varies[columns].any(0)].tolist()))


def score(roles, truths, verbose):
    """The names of the true groups that were found and missed, and how many proposed groups touch no true one."""
    found, missed, invented = [], [], 0
    for role, true in zip(roles, truths, strict=False):
        proposal = Proposal(role)
        varies = np.ptp(role.steps.after, axis=0).ravel() > 0
        proposed = [rows_of(columns, varies) for columns in proposal.columns.values()]
        for name, columns in true.items():
            (found if rows_of(columns, varies) in proposed else missed).append(name)
        in_sets = [position for columns in true.values() for position in columns.ravel()]
        invented += sum(not np.isin(columns, in_sets).any() for columns in proposal.columns.values())
        if verbose and (missed or invented):
            for title, groups in (("true", true), ("proposed", proposal.columns)):
                print(f"    {title}:", *(f"{len(at)} x {at[0].tolist()};" for at in groups.values()))
    return found, missed, invented


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""])
    parser.add_argument("--cache", type=Path, help="a folder of your own, to keep the sampled steps in")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="show the true and the proposed rows after a miss")
    options = parser.parse_args()
    for title, games in SUITES.items():
        totals, start = np.zeros(3, int), time.process_time()
        for name, (make, truths) in games.items():
            if any(part in f"{title}: {name}" for part in options.parts):
                roles = roles_of(name, make, options.seed, options.cache)
                found, missed, invented = score(roles, truths, options.verbose)
                totals += len(found), len(missed), invented
                print(f"| {name} | {len(found)} of {len(found + missed)} | {', '.join(missed)} | {invented} |")
        seconds = time.process_time() - start
        print(f"{title}: found {totals[0]} of {totals[:2].sum()}, invented {totals[2]} ({seconds:.0f} CPU-seconds)\n")


if __name__ == "__main__":
    main()
