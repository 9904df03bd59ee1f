"""Settings under the dotted names that a TOML file may give them."""

from collections.abc import Mapping
from typing import Any

from entity_marl.settings.config import TABLES


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """{"env_arg": {"N": 3}} -> {"env_arg.N": 3}"""
    flat = {key: value for key, value in settings.items() if key not in TABLES}
    for table in (key for key in settings if key in TABLES):
        flat |= {f"{table}.{key}": value for key, value in settings[table].items()}
    return flat
