"""Every CUDA test and benchmark, and short training runs, written to one file. It installs nothing.

With the device `cpu` it is a brief rehearsal, which says nothing about a GPU.
"""

import argparse
import csv
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch as th

ROOT = Path(__file__).resolve().parents[1]
SECONDS_IN_ALL = 470


class Step(NamedTuple):
    title: str
    arguments: str  # of Python
    seconds: float
    needs: str = ""  # an optional package
    with_triton: bool = False
    rehearsed: bool = True
    gpus: int = 1


class Result(NamedTuple):
    title: str
    outcome: str
    seconds: float = 0
    output: str = ""


def tests() -> list[Step]:
    pytest = "-m pytest -q --tb=short -p no:cacheprovider -m 'cuda or gpu_kernels'"
    return [
        Step("Tests of the kernels", f"{pytest} tests/policies/test_kernels.py", 150),
        Step("Tests of the learners", f"{pytest} tests/policies/test_devices.py tests/policies/test_sb3.py", 150),
        Step("Test of CUDA graphs", f"{pytest} tests/policies/test_compile_acting.py", 150),
        Step("Test of a simulator on the GPU", f"{pytest} tests/policies/test_device_simulator.py", 150),
    ]


def timings(device: str) -> list[Step]:
    """The most telling come first, in case time runs out."""
    steps, bench = 500 if device == "cpu" else 32_000, f"-m train bench --device {device} --repeats 3"
    train = f"-m train train --device {device} --steps {steps} --eval-every 0 --eval-episodes 8 --no-gif --out run"
    ppo, mappo, qmix = (f"{train} particles/simple_spread --algo {name}" for name in ("ppo", "mappo", "qmix"))
    return [
        Step("Kernels against plain torch", shlex.join([str(ROOT / "scripts/gpu-check-kernels.py"), device]), 90),
        Step("PPO", ppo, 60),
        Step("MAPPO", mappo, 60),
        Step("QMIX", qmix, 60),
        Step("MAPPO in two processes", f"{mappo} --processes 2", 60, gpus=2),  # NCCL needs a GPU for each.
        Step("MAPPO, compiled", f"{mappo} --compile", 120),
        Step("MAPPO with Triton", mappo, 60, "triton", with_triton=True),
        Step("QMIX with Triton", qmix, 60, "triton", with_triton=True),
        Step("bench", f"{bench} agent growth update", 60, rehearsed=False),
        Step("bench with Triton", f"{bench} agent growth update", 90, "triton", with_triton=True, rehearsed=False),
        Step("bench runs", f"{bench} runs scaling --repeats 1", 90, rehearsed=False),
        Step("bench training", f"{bench} training --repeats 1", 60, "supersuit", rehearsed=False),
        Step("MAPPO on SMAX", f"{train} smax/3m --algo mappo", 90, "jaxmarl", rehearsed=False),
    ]


def run(step: Step, deadline: float, rehearsal: bool) -> Result:
    if step.needs and not find_spec(step.needs):
        return Result(step.title, f"skipped: needs {step.needs}")
    if not rehearsal and th.cuda.device_count() < step.gpus:
        return Result(step.title, f"skipped: needs {step.gpus} GPUs")
    if rehearsal and not step.rehearsed:
        return Result(step.title, "skipped: not rehearsed")
    if (started := time.monotonic()) >= deadline:
        return Result(step.title, "FAILED: no time was left")
    variables = os.environ | {"PYTHONUNBUFFERED": "1", "ENTITY_MARL_TRITON": str(int(step.with_triton))}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+", errors="replace") as log:
        command = [sys.executable, *shlex.split(step.arguments.replace("--out run", f"--out '{folder}/run'"))]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, env=variables, start_new_session=True)
        try:
            status = process.wait(min(step.seconds, deadline - started))
            outcome = f"FAILED: exit status {status}" if status else "ok"
        except subprocess.TimeoutExpired:
            outcome = "FAILED: out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # With its workers and compilers.
                process.wait()
        log.seek(0)
        output = log.read() + pace_of(Path(folder, "run/metrics.csv"))
    missing = re.search(r"No module named '?(\w+)", output)
    if outcome != "ok" and missing and not (ROOT / missing[1]).exists() and not find_spec(missing[1]):
        outcome = f"skipped: needs {missing[1]}"
    return Result(step.title, outcome, time.monotonic() - started, f"$ python {step.arguments}\n{output}")


def pace_of(metrics: Path) -> str:
    """Over the second half of a training run, which leaves out compiling."""
    rows = list(csv.DictReader(metrics.read_text().splitlines())) if metrics.exists() else []
    if len(rows) < 2:
        return ""
    middle, last = rows[(len(rows) - 1) // 2], rows[-1]
    steps, seconds = (float(last[name]) - float(middle[name]) for name in ("steps", "seconds"))
    return f"{steps / max(seconds, 0.01):,.0f} world steps a second in the second half\n"


def main() -> bool:
    """Whether any step failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("report", type=Path)
    given, deadline = parser.parse_args(), time.monotonic() + SECONDS_IN_ALL
    rehearsal, results = given.device == "cpu", []
    given.report.parent.mkdir(parents=True, exist_ok=True)

    def record(result: Result) -> None:
        results.append(result)
        summary = [f"{each.title:<32}{each.seconds:4.0f} s  {each.outcome}" for each in results]
        outputs = [f"\n## {each.title}\n\n{each.output}" for each in results if each.output]
        given.report.write_text("\n".join([f"# gpu-check on {given.device}\n", *summary, *outputs]))
        print(summary[-1], flush=True)

    probe = shlex.join(["-c", f'import torch; print(torch.ones(1, device="{given.device}"))'])
    record(run(Step("The device", probe, 60), deadline, rehearsal))
    if results[0].outcome != "ok":  # Otherwise the tests would pass, on the CPU.
        sys.exit(results[0].output)
    with ThreadPoolExecutor(1 if rehearsal else None) as pool:  # Nothing in the tests is timed.
        for result in pool.map(lambda step: run(step, deadline, rehearsal), tests()):
            record(result)
    for step in timings(given.device):
        record(run(step, deadline, rehearsal))
    print(f"Written to {given.report}")
    return any(result.outcome.startswith("FAILED") for result in results)


if __name__ == "__main__":
    sys.exit(main())
