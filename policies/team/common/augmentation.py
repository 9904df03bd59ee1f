"""Permutation augmentation (Ye et al., 2020): the same experience, with entities and agents in another order."""

from collections.abc import Mapping

import numpy as np
import torch as th

from entity_envs.spec import EntitySpec, mask_key
from policies.actions import Actions
from policies.devices import to_device
from policies.networks.network import Tensors
from policies.team.common.replay import EpisodeBatch, StepBatch


class Permutation:
    """A random order of the agents and of each group's rows. Entry k of an order is what moves to place k.

    The state's team group follows the agents. Any other group of the state follows the observation's group of
    the same name and size, or else has an order of its own. An agent takes its `agent_id` along.
    """

    def __init__(
        self, actions: Actions, state_spec: EntitySpec | None, rng: np.random.Generator, device: th.device
    ) -> None:
        def draw(count: int) -> th.Tensor:
            return to_device(rng.permutation(count), device)

        spec, state_spec = actions.spec, state_spec or EntitySpec()
        self._spec, self._state_spec = spec, state_spec
        self.agents = draw(spec.n_agents or 1)
        rows = {name: th.as_tensor(rng.permutation(group.slots)) for name, group in sorted(spec.groups.items())}
        self.rows = {name: to_device(order, device) for name, order in rows.items()}
        self.actions, self._space = to_device(actions.order_of(rows), device), actions
        self.state_rows = {}
        for name, group in sorted(state_spec.groups.items()):
            if name == state_spec.team:
                self.state_rows[name] = self.agents
            elif name in spec.groups and spec.groups[name].slots == group.slots:
                self.state_rows[name] = self.rows[name]
            else:
                self.state_rows[name] = draw(group.slots)

    def of_episodes(self, batch: EpisodeBatch) -> EpisodeBatch:
        # Packed observations stay where they are, and only say which agent they now belong to.
        agent = batch.positions % len(self.agents)
        return batch._replace(
            obs=self._of_obs(batch.obs),
            positions=batch.positions - agent + self.agents.argsort()[agent],
            state=_reordered(self._state_spec, batch.state, self.state_rows),
            actions=self._of_actions(batch.actions),
            reward=batch.reward[:, self.agents] if batch.reward.ndim > 1 else batch.reward,
        )

    def of_steps(self, batch: StepBatch) -> StepBatch:
        obs, next_obs = (
            {key: tensor[:, self.agents] for key, tensor in self._of_obs(part).items()}
            for part in (batch.obs, batch.next_obs)
        )
        return StepBatch(obs, batch.outcome | {"actions": self._of_actions(batch.outcome["actions"])}, next_obs)

    def _of_obs(self, obs: Tensors) -> dict[str, th.Tensor]:
        moved = _reordered(self._spec, obs, self.rows)
        if "action_mask" in obs:
            moved["action_mask"] = obs["action_mask"][..., self.actions]
        return moved

    def _of_actions(self, actions: th.Tensor) -> th.Tensor:
        """[batch, agents, ...]"""
        return self._space.reordered(actions[:, self.agents], self.actions)


def _reordered(spec: EntitySpec, entities: Tensors, orders: Mapping[str, th.Tensor]) -> dict[str, th.Tensor]:
    moved = dict(entities)
    for name, order in orders.items():
        moved[name] = entities[name].index_select(-2, order)
        moved[mask_key(name)] = entities[mask_key(name)].index_select(-1, order)
    for name, link in spec.links.items():
        sources, targets = orders[link.source], orders[link.target]
        moved[name] = entities[name].index_select(-3, sources).index_select(-2, targets)
        moved[mask_key(name)] = entities[mask_key(name)].index_select(-2, sources).index_select(-1, targets)
    return moved
