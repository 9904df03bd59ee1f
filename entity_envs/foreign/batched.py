"""What a simulator of many worlds has to offer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces


class BatchedGame(ABC):
    """A simulator that steps many worlds at once. `wrap` puts it in entity form.

    Observations, actions and masks are lists with an entry [worlds, ...] for each agent. Arrays may be NumPy's,
    torch's, or any that speak DLPack. They stay on their device, and the game may reuse them.

    :ivar n_worlds: how many it has
    :ivar agents: their names
    :ivar render_mode: "rgb_array" if `render` works
    """

    n_worlds: int
    agents: Sequence[str]
    render_mode: str | None = None

    @abstractmethod
    def action_space(self, agent: str) -> spaces.Space:
        """Of that agent in one world: Discrete, MultiDiscrete or Box."""

    @abstractmethod
    def reset(self, seed: int | None) -> Sequence[Any]:
        """Start all worlds, and give the observations. Without a seed, its random numbers go on."""

    @abstractmethod
    def step(self, actions: Sequence[Any]) -> tuple[Sequence[Any], Any, Any, Any]:
        """Give observations, rewards [worlds, agents], terminated [worlds] and truncated [worlds]. No restarts."""

    @abstractmethod
    def restart(self, ended: Any) -> Sequence[Any]:
        """Start the worlds where NumPy's `ended` [worlds] is true, and give all worlds' observations."""

    def action_masks(self) -> Sequence[Any] | None:
        """The actions that are legal now, [worlds, actions] for each agent. None if all are."""
        return None

    def alive(self) -> Any:
        """[worlds, agents]: who is in play now. None if all are."""
        return None

    def won(self) -> Any:
        """[worlds, agents]: who has won, in the worlds that have just ended. None in a game without a winner."""
        return None

    def state(self) -> Any:
        """[worlds, ...], for a `to_state` that is a layout."""
        raise NotImplementedError(f"{type(self).__name__} has no state(). Give to_state a function of the game.")

    def render(self, world: int) -> Any:
        """A picture of that world, as uint8 [height, width, 3]."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds."""
