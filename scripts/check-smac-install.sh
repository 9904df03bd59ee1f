#!/usr/bin/env bash
# Follows the SMAC install in a new environment, with pysc2 standing in for SMAC, and then uses the toolkit there.
set -euo pipefail
cd "$(dirname "$0")/.."
unset PYTHONDONTWRITEBYTECODE

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${1:-python3}" -m venv "$work/venv"
source "$work/venv/bin/activate"
export PIP_NO_COMPILE=0 # To pip, this means --no-compile.

pip install --quiet -c constraints.txt -e . pytest
commands=$(python -c 'from entity_envs.smac.package import install_commands as c; print(*c("pysc2"), sep="\n")')
PIP_QUIET=1 bash -exc "$commands"
pip check

python -c 'import pysc2.lib.sc_process, pygame; assert pygame.IS_CE'
tensorboard --version
pytest -q --disable-warnings tests/envs/smac/test_pysc2.py
entity-marl train mpe/simple_spread --algo a2c --net mlp --steps 100 --worlds 1 --workers 0 --eval-episodes 1 --out "$work/run"
ls "$work"/run/*.gif
[[ $(find "$work/run" -name 'events.out.tfevents.*') ]]
