"""Acting outside training."""

from policies.player.player import Player

__all__ = ["Player"]
