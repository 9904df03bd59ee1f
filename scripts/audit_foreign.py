"""Check JaxMARL's games and VMAS's scenarios, as `wrap` gives them, step by step against the bare libraries.

    python scripts/audit_foreign.py             # all of them
    python scripts/audit_foreign.py hanabi vmas/balance

Each game is played at random, with its time limit shortened where it has an option for that.
"""

import sys
import time
import traceback
from pathlib import Path

import jax
import jaxmarl
import vmas

from entity_envs import EntityError

sys.path.append(str(Path(__file__).parents[1]))
from tests.envs.bare_libraries import JAXMARL_VARIANTS, compare_jaxmarl, compare_vmas


def cases():
    """The name of each case, and the function that checks it."""
    for name in [*jaxmarl.registered_envs, *JAXMARL_VARIANTS]:
        yield f"jaxmarl/{name}", lambda name=name: compare_jaxmarl(name)
    for name in [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]:
        yield f"vmas/{name}", lambda name=name: compare_vmas(name, continuous_actions=True)
        yield f"vmas/{name}, discrete", lambda name=name: compare_vmas(name, continuous_actions=False)


def main(wanted):
    n_faults = 0
    for name, compare in cases():
        if wanted and not any(part in name for part in wanted):
            continue
        jax.clear_caches()
        start = time.perf_counter()
        try:
            verdict = f"agrees: {dict(compare())}"
        except EntityError as refusal:
            verdict = f"is refused: {refusal}"
        except ImportError as error:
            verdict = f"isn't installed: {error}"
        except Exception:
            verdict = f"FAILS\n{traceback.format_exc()}"
            n_faults += 1
        print(f"{name} ({time.perf_counter() - start:.0f} s) {verdict}", flush=True)
    return n_faults


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
