"""Time `bench runs` against an earlier commit: python scripts/compare-speed.py 714f8bf

Each side has a process of its own. They take turns, round by round, on one thread, and the median ratio is printed.
"""

import os
import runpy
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
ROUNDS = 15


def setups():
    return runpy.run_path(str(ROOT / "train" / "bench" / "runs.py"))["SETUPS"]


def serve(name):
    """Print the steps a second of one more round, for each line that is read."""
    import entity_envs
    import policies

    setup, options = setups()[name], {}
    if setup.policy_kwargs.get("normalize_obs") and not hasattr(policies, "Learner"):  # The first release's way.
        setup = replace(setup, policy_kwargs={k: v for k, v in setup.policy_kwargs.items() if k != "normalize_obs"})
        options = {"wrapper": lambda worlds: entity_envs.EntityNormalize(worlds, norm_reward=False)}
    one_round = setup.round(**options)
    for _ in sys.stdin:
        started = time.process_time()
        one_round()
        print(setup.steps_in_a_round / (time.process_time() - started), flush=True)


def timed(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(earlier, name):
    def start(root, name):
        environment = os.environ | {"PYTHONPATH": str(root), "OMP_NUM_THREADS": "1"}
        command = [sys.executable, __file__, "--serve", name]
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    # A commit that has no geo is timed with hpn.
    has_geo = Path(earlier, "policies", "layers", "geo.py").exists()
    with start(earlier, name if has_geo else name.replace("geo", "hpn")) as before, start(ROOT, name) as now:
        pairs = [(timed(before), timed(now)) for _ in range(2 + ROUNDS)][2:]  # The first rounds compile.
    speeds = " -> ".join(f"{median(side):,.0f}" for side in zip(*pairs, strict=True))
    print(f"{name}: {speeds} steps a second, {median(new / old for old, new in pairs):.2f} times", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(sys.argv[2])
    else:
        with TemporaryDirectory() as folder:
            archive = subprocess.run(["git", "archive", sys.argv[1]], cwd=ROOT, capture_output=True, check=True)
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
            for name in sys.argv[2:] or setups():
                compare(folder, name)
