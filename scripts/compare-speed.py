"""Time `bench runs` against an earlier commit: python scripts/compare-speed.py ff4d6c3

Each side has a process of its own. They take turns, round by round, on one thread, and the median ratio is printed.
"""

import os
import runpy
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
ROUNDS = 15


def setups():
    return runpy.run_path(str(ROOT / "train" / "bench" / "runs.py"))["SETUPS"]


def serve(name):
    """Print the steps a second of one more round, for each line that is read."""
    setup = setups()[name]
    one_round = setup.round()
    for _ in sys.stdin:
        started = time.process_time()
        one_round()
        print(setup.steps_in_a_round / (time.process_time() - started), flush=True)


def timed(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(earlier, name):
    def start(root):
        environment = os.environ | {"PYTHONPATH": str(root), "OMP_NUM_THREADS": "1"}
        command = [sys.executable, __file__, "--serve", name]
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with start(earlier) as before, start(ROOT) as now:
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
