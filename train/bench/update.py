"""One QMIX update on 128 episodes of uneven length, at 5m_vs_6m's size."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from entity_envs import EntitySpec, Group
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.vector.vec_env import EntityVecEnv
from entity_envs.vector.worlds import Worlds, WorldsInfo, WorldsStep
from policies import QMIX
from policies.masking import mask_scores
from policies.networks.catalogue import PAPERS_FORM
from policies.team.common.replay import EpisodeBatch
from policies.team.common.returns import lambda_returns
from policies.team.q_learning.mixers import Choices
from train.bench.literal import LiteralAgent, battle_spec
from train.bench.measure import MEGABYTE, Row, median_seconds, peak_bytes

EPISODES = 128


class NoiseBattles(Worlds):
    """Random features in battles of about 25 steps and at most 70, whose agents fall one by one in the last 60%."""

    def __init__(self, n_worlds: int) -> None:
        self.n_worlds, self._rng = n_worlds, np.random.default_rng(0)
        spec = battle_spec(5, 6, 5)
        state = EntitySpec(groups={"units": Group(11, [f"feature{index}" for index in range(9)])})
        space = EntitySpace(spec, discrete=True)
        self.info = WorldsInfo(list(range(5)), space, spaces.Discrete(spec.n_actions), EntitySpace(state), None)
        self._steps_left = np.zeros((n_worlds, 5), int)

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        return self._restart(np.ones(self.n_worlds, bool))

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        self._steps_left -= 1
        ended, final_obs, state = self._steps_left.max(1) <= 0, self._observe(), self.state()
        rewards = self._rng.random((self.n_worlds, 1), np.float32).repeat(5, 1)
        return WorldsStep(self._restart(ended), rewards, ended, np.zeros_like(ended), final_obs, state, state)

    def state(self) -> Arrays:
        assert self.info.state_space is not None
        return self._noise(self.info.state_space.zeros(self.n_worlds))

    def render(self) -> list[Any]:
        return [None] * self.n_worlds

    def _restart(self, ended: np.ndarray) -> Arrays:
        lengths = self._rng.lognormal(np.log(25), 0.3, (self.n_worlds, 1)).clip(10, 70)
        shares = self._rng.uniform(0.4, 1, self._steps_left.shape)
        self._steps_left[ended] = (lengths * shares / shares.max(1, keepdims=True))[ended]
        return self._observe()

    def _observe(self) -> Arrays:
        obs = self._noise(self.info.observation_space.zeros(self.n_worlds, 5))
        return obs | {"alive": (self._steps_left[..., None] > 0).astype(np.int8)}

    def _noise(self, blank: Arrays) -> Arrays:
        return {
            key: self._rng.random(array.shape, np.float32) if array.dtype == np.float32 else np.ones_like(array)
            for key, array in blank.items()
        }


class PaddedUpdate:
    """The literal loop: the literal agent at every step of every agent, up to the end of the longest episode."""

    def __init__(self, model: QMIX, batch: EpisodeBatch) -> None:
        self.agent, self.mixer = LiteralAgent(model.policy.actor), deepcopy(model.learner.policy.mixer)
        self.agent_target, self.mixer_target = deepcopy(self.agent), deepcopy(self.mixer)
        self.parameters = [*self.agent.parameters(), *self.mixer.parameters()]
        self.optimizer = th.optim.Adam(self.parameters)
        self.settings, self.is_step = model.settings, batch.is_step
        rows = th.cat([batch.rows[:1], batch.rows + 1])  # [time + 1, episodes]
        self.obs = {key: batch.unpack(packed)[rows].flatten(1, 2) for key, packed in batch.obs.items()}
        self.obs["action_mask"][..., 0] = 1
        self.state = {key: tensor[rows] for key, tensor in batch.state.items()}
        self.actions = batch.actions[rows].flatten(1, 2).long()
        self.reward, self.terminated = batch.reward[batch.rows], batch.terminated[batch.rows]

    def __call__(self) -> None:
        q_values = self.agent(self.obs)
        with th.no_grad():
            best = mask_scores(q_values, self.obs["action_mask"]).argmax(-1)
            targets = self._mix(self.mixer_target, self.agent_target(self.obs), best)
            returns = lambda_returns(
                self.reward, targets[1:], self.settings.gamma * ~self.terminated, self.settings.td_lambda * self.is_step
            )
        errors = (self._mix(self.mixer, q_values, self.actions)[:-1] - returns) * self.is_step
        self.optimizer.zero_grad()
        (errors.square().sum() / (2 * self.is_step.sum())).backward()
        th.nn.utils.clip_grad_norm_(self.parameters, 10)
        self.optimizer.step()

    def _mix(self, mixer: Any, q_values: th.Tensor, actions: th.Tensor) -> th.Tensor:
        chosen = q_values.gather(-1, actions.unsqueeze(-1)).view(len(actions), self.is_step.shape[1], -1)
        return mixer(Choices(chosen, chosen, actions), self.state).squeeze(-1)


def compare_updates(device: th.device, repeats: int) -> Iterator[Row]:
    """Ours includes drawing the batch from replay; the literal loop is handed a batch that is already padded."""
    env = EntityVecEnv(NoiseBattles(16))
    settings: dict[str, Any] = {"buffer_size": EPISODES, "batch_size": EPISODES, "train_freq": 10**6}
    as_in_the_paper = {"network": "hpn", "network_kwargs": PAPERS_FORM}
    model = QMIX("EntityPolicy", env, policy_kwargs=as_in_the_paper, device=device, seed=0, **settings)
    replay = model.learn(2 * 25 * EPISODES * env.n_agents).replay_buffer
    assert replay is not None
    batch = replay.batch_of(list(replay.episodes))
    contenders: dict[str, Any] = {
        "literal": PaddedUpdate(model, batch),
        "ours": lambda: model.learner.learn_from(replay),
    }
    agent_steps = {"literal": (len(batch.rows) + 1) * EPISODES * env.n_agents, "ours": sum(batch.batch_sizes)}
    seconds = median_seconds(contenders, device, repeats)
    for name, run in contenders.items():
        yield {
            "form": name,
            "agent steps": agent_steps[name],
            "ms": 1e3 * seconds[name],
            "times literal": seconds["literal"] / seconds[name],
            "peak MB": peak_bytes(run, device) / MEGABYTE,
        }
