"""A Gymnasium environment in entity form."""

from dataclasses import replace
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from entity_envs.errors import no_state
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.wrappers.translator import StateReader, ToAction, ToEntities, Translator


class EntityEnv(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """What `wrap` makes of a Gymnasium environment."""

    def __init__(
        self,
        env: gym.Env,
        spec: EntitySpec,
        to_entities: ToEntities,
        to_action: ToAction | None = None,
        read_state: StateReader | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self,
            spec=spec,
            to_entities=to_entities,
            to_action=to_action,
            read_state=read_state,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        spec = replace(spec, n_agents=None)
        self._translator = Translator("the agent", spec, env.action_space, to_entities, to_action)
        self._read_state = read_state
        self._obs: Arrays = {}
        self.observation_space = self._translator.observation_space
        self.action_space = self._translator.action_space
        self.state_space = read_state.space if read_state else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arrays, dict[str, Any]]:
        raw, info = self.env.reset(seed=seed, options=options)
        self._obs = self._translator.observation(raw, info)
        return self._obs, info

    def step(self, action: Any) -> tuple[Arrays, SupportsFloat, bool, bool, dict[str, Any]]:
        raw, reward, terminated, truncated, info = self.env.step(self.game_action(action))
        self._obs = self._translator.observation(raw, info, final=terminated or truncated)
        return self._obs, reward, terminated, truncated, info

    def game_action(self, action: Any) -> Any:
        """What the game receives for `action`."""
        return self._translator.action(action)

    def action_masks(self) -> np.ndarray:
        """The legal actions, where MaskablePPO looks for them."""
        return self._obs["action_mask"].astype(bool)

    def state(self) -> Arrays:
        if self._read_state is None:
            raise no_state()
        return self._read_state(self.env)
