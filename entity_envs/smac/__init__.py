"""The maps of SMAC in entity form. SMAC is imported when one is made."""

from typing import Any

from entity_envs.errors import match_name
from entity_envs.smac.env import from_smac
from entity_envs.smac.package import checked_options, import_package

__all__ = ["from_smac"]

VERSION = 2

_MAPS = (
    *("3m", "8m", "25m", "5m_vs_6m", "8m_vs_9m", "10m_vs_11m", "27m_vs_30m", "MMM", "MMM2"),
    *("2s3z", "3s5z", "3s5z_vs_3s6z", "3s_vs_3z", "3s_vs_4z", "3s_vs_5z", "1c3s5z", "2m_vs_1z"),
    *("corridor", "6h_vs_8z", "2s_vs_1sc", "so_many_baneling", "bane_vs_bane", "2c_vs_64zg"),
)


def names() -> list[str]:
    return list(_MAPS)


def make(name: str, /, *, render_mode: str | None = None, **options: Any) -> Any:
    """Make a map. It takes the options of SMAC's `StarCraft2Env`."""
    name = match_name("SMAC map", name, _MAPS)
    package = import_package("smac")
    options = checked_options(f"smac/{name}", options, package, ours=["render_mode"])
    return from_smac(package.StarCraft2Env(map_name=name, **options), render_mode=render_mode)
