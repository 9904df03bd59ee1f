"""The adapter on the real game. These run only where SC2PATH is set and SMAC or SMACv2 is installed."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT = """
import sys
import entity_envs
from pettingzoo.test import parallel_api_test

env = entity_envs.make(sys.argv[1])
try:
    env.reset(seed=0)
    scale = env.game.max_reward
    entity_envs.check(env, steps=300, seeded=False)
    parallel_api_test(env, num_cycles=50)
    env.reset(seed=0)
    assert env.game.max_reward == scale
finally:
    env.close()
"""


@pytest.mark.parametrize("env_id", ["smac/2s3z", "smac/MMM2", "smacv2/terran_5_vs_5"])
def test_the_real_game_passes_both_checkers(env_id):
    package = env_id.partition("/")[0]
    found = find_spec(package)
    # PyPI's unrelated smac has no such folder.
    if not (found and found.origin and (Path(found.origin).parent / "env" / "starcraft2").is_dir()):
        pytest.skip(f"oxwhirl's {package} is not installed")
    if "SC2PATH" not in os.environ:
        pytest.skip("SC2PATH does not point at StarCraft II")
    # A process each, since the two packages can't share one.
    subprocess.run([sys.executable, "-c", SCRIPT, env_id], check=True)
