"""The scenarios of SMACv2, on the adapter in `entity_envs.smac`. SMACv2 is imported when one is made."""

import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from entity_envs import smac
from entity_envs.errors import EntityError, refuse_unknown, unknown_name
from entity_envs.smac.package import checked_options, import_package

VERSION = smac.VERSION

_TEAMS: dict[str, dict[str, Any]] = {
    "protoss": {"unit_types": ["stalker", "zealot", "colossus"], "weights": [0.45, 0.45, 0.1]},
    "terran": {
        "unit_types": ["marine", "marauder", "medivac"],
        "weights": [0.45, 0.45, 0.1],
        "exception_unit_types": ["medivac"],
    },
    "zerg": {
        "unit_types": ["zergling", "baneling", "hydralisk"],
        "weights": [0.45, 0.1, 0.45],
        "exception_unit_types": ["baneling"],
    },
}
_SIZES = ("5_vs_5", "10_vs_10", "10_vs_11", "20_vs_20", "20_vs_23")
_NAME = re.compile(rf"({'|'.join(_TEAMS)})_([1-9][0-9]*)_vs_([1-9][0-9]*)")
# The benchmark's settings, which differ from the constructor's defaults.
_STANDARD = {"obs_own_pos": True, "use_unit_ranges": True, "min_attack_range": 2, "conic_fov": False}
_CAPABILITIES = ("team_gen", "start_positions", "attack", "health", "enemy_mask")


def names() -> list[str]:
    return [f"{race}_{size}" for race in _TEAMS for size in _SIZES]


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def make(
    name: str,
    /,
    *,
    render_mode: str | None = None,
    restore_rows: bool = False,
    capability_config: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Make `<race>_<allies>_vs_<enemies>`. It takes the options of SMACv2's `StarCraft2Env`.

    Each entry of `capability_config` is added to the standard ones, or replaces the one of its name.
    """
    if not (match := _NAME.fullmatch(name.lower())):
        raise unknown_name("SMACv2 scenario", name, names())
    race, n_allies, n_enemies = match.groups()
    changes = {} if capability_config is None else capability_config
    if not isinstance(changes, Mapping):
        raise EntityError(f"capability_config must be a dict, not {changes!r}.")
    refuse_unknown("capability (the scenario's name sets the sizes)", changes, _CAPABILITIES)
    config = {
        "n_units": int(n_allies),
        "n_enemies": int(n_enemies),
        "team_gen": {"dist_type": "weighted_teams", **_TEAMS[race], "observe": True},
        "start_positions": {"dist_type": "surrounded_and_reflect", "p": 0.5, "map_x": 32, "map_y": 32},
        **changes,
    }
    package = import_package("smacv2")
    options = checked_options(f"smacv2/{name}", options, package, ours=["render_mode", "restore_rows"])
    if options.get("obs_instead_of_state"):
        raise EntityError("obs_instead_of_state=True is not supported by SMACv2.")
    try:
        # A copy, since the wrapper writes into its configuration.
        env = package.StarCraftCapabilityEnvWrapper(
            map_name=f"10gen_{race}", capability_config=deepcopy(config), **_STANDARD | options
        )
    except AssertionError as error:
        raise EntityError(f"SMACv2 refuses {name} with these settings: {error}") from error
    return smac.from_smac(env, render_mode=render_mode, restore_rows=restore_rows)
