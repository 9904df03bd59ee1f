"""Google Research Football in entity form. The engine is imported when a scenario is made."""

from typing import Any

from entity_envs.errors import keywords_of, match_name, refuse_unknown
from entity_envs.grf.env import Football
from entity_envs.grf.scenarios import STOCK

VERSION = 3


def names() -> list[str]:
    return list(STOCK)


def make(name: str, /, **options: Any) -> Football:
    """Make a scenario. `Football` lists the options."""
    name = match_name("football scenario", name, STOCK)
    refuse_unknown(f"option of grf/{name}", options, keywords_of(Football))
    return Football(name, **options)
