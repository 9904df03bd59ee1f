"""What a simulator of many worlds has to offer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from entity_envs.layers import owner_of


class BatchedGame(ABC):
    """A simulator that steps many worlds at once. `wrap` puts it in entity form.

    Observations, actions and masks are lists with an entry [worlds, ...] for each agent. Arrays may be NumPy's,
    torch's, or any that speak DLPack. They stay on their device, and the game may reuse them.

    :ivar n_worlds: how many it has
    :ivar agents: their names
    :ivar render_mode: "rgb_array" if `render` works
    :ivar restarts_on_device: its arrays are torch's, and `restart` takes a tensor, which may be all false. The team
        PPO then steps it without ever waiting for the device.
    """

    n_worlds: int
    agents: Sequence[str]
    render_mode: str | None = None
    restarts_on_device: bool = False

    @abstractmethod
    def action_space(self, agent: str) -> spaces.Space:
        """Of that agent in one world: Discrete, MultiDiscrete, Box, or a Dict or Tuple of Discretes and Boxes."""

    @abstractmethod
    def reset(self, seed: int | None) -> Sequence[Any]:
        """Start all worlds, and give the observations. Without a seed, its random numbers go on.

        If it also has a parameter `options`, it is given those of `VecEnv.set_options`.
        """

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

    def infos(self) -> Sequence[Mapping[str, Any]] | None:
        """What else the last step had to say: for each agent, a dict of arrays [worlds, ...]. None if nothing."""
        return None

    def set_attr(self, name: str, value: Any) -> None:
        """What `VecEnv.set_attr` calls. By default it writes to the game, or to what it holds as `env`."""
        setattr(owner_of(self, name), name, value)

    def call_method(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What `VecEnv.env_method` calls. It finds the method where `set_attr` would."""
        return getattr(owner_of(self, name), name)(*args, **kwargs)

    def state(self) -> Any:
        """[worlds, ...], for a `to_state` that is a layout."""
        raise NotImplementedError(f"{type(self).__name__} has no state(). Give to_state a function of the game.")

    def render(self, world: int) -> Any:
        """A picture of that world, as uint8 [height, width, 3]."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds."""
