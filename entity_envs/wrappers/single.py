"""A Gymnasium environment in entity form."""

from dataclasses import replace
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from entity_envs.errors import no_state
from entity_envs.foreign.mask_forms import MASK_NAMES
from entity_envs.results import checked_reward, copied_info
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.wrappers.actions import ToAction
from entity_envs.wrappers.agents import Agent, observe
from entity_envs.wrappers.masks import GameMasks
from entity_envs.wrappers.translator import StateReader, ToEntities, Translator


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
        masks = GameMasks(env)
        translator = Translator({None: 0}, replace(spec, n_agents=None), masks.space, to_entities, to_action)
        self._agent = Agent(translator, masks)
        self.entity_agents = {"agent": self._agent}
        self._read_state = read_state
        self.last_obs: Arrays = {}
        self._steps = 0
        self.observation_space = translator.space
        self.action_space = translator.actions.space
        self.state_space = read_state.space if read_state else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arrays, dict[str, Any]]:
        raw, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        self._agent.start_episode()
        return self._observe(raw, info, final=False)

    def step(self, action: Any) -> tuple[Arrays, SupportsFloat, bool, bool, dict[str, Any]]:
        raw, reward, terminated, truncated, info = self.env.step(self.game_action(action))
        self._steps += 1
        if np.asarray(reward).ndim == 0:  # A wrapper above may make an array into a number.
            reward = checked_reward(reward, "the agent", self._steps)
        obs, info = self._observe(raw, info, final=terminated or truncated)
        return obs, reward, terminated, truncated, info

    def _observe(self, raw: Any, info: Any, *, final: bool) -> tuple[Arrays, dict[str, Any]]:
        info = copied_info(info, "the agent")
        [obs] = observe([self._agent], {0: raw}, {0: info}, bool(final))
        self.last_obs = obs
        if "action_mask" in obs:  # The game's mask is in the game's order of actions.
            info |= {name: obs["action_mask"] for name in MASK_NAMES if name in info}
        return obs, info

    def game_action(self, action: Any) -> Any:
        """What the game receives for `action`."""
        return self._agent.game_action(action)

    def action_masks(self) -> np.ndarray:
        """The legal actions, where MaskablePPO looks for them. Empty in a Box space."""
        return np.array(self.last_obs.get("action_mask", []), bool)

    def state(self) -> Arrays:
        if self._read_state is None:
            raise no_state()
        return self._read_state(self.env)
