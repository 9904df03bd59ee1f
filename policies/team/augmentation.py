"""Permutation augmentation (Ye et al., 2020): the same experience, with entities and agents in another order."""

from collections.abc import Mapping

import numpy as np
import torch as th

from entity_envs.spec import EntitySpec, Targeted, mask_key
from policies.devices import to_device
from policies.networks.network import Tensors
from policies.team.replay import EpisodeBatch, StepBatch
from policies.team.state import flat_names


class Permutation:
    """A random order of the agents and of each group's rows. Entry k of an order is what moves to place k.

    The state's team group follows the agents. Any other group of the state follows the observation's group of
    the same name and size, or else has an order of its own. An agent takes its `agent_id` along.
    """

    def __init__(
        self, spec: EntitySpec, state_spec: EntitySpec | None, rng: np.random.Generator, device: th.device
    ) -> None:
        def draw(count: int) -> th.Tensor:
            return to_device(rng.permutation(count), device)

        self.spec, self.state_spec = spec, state_spec or EntitySpec()
        self.agents = draw(spec.n_agents or 1)
        self.rows = {name: draw(group.slots) for name, group in sorted(spec.groups.items())}
        self.state_rows = {}
        for name, group in sorted(self.state_spec.groups.items()):
            if name == self.state_spec.team:
                self.state_rows[name] = self.agents
            elif name in spec.groups and spec.groups[name].slots == group.slots:
                self.state_rows[name] = self.rows[name]
            else:
                self.state_rows[name] = draw(group.slots)
        self.actions = th.arange(spec.n_actions, device=device)
        for action in spec.actions:
            if isinstance(action, Targeted):
                span = spec.action_slices[action.name]
                self.actions[span] = span.start + _row_by_row(self.rows[action.group], action.size)

    def of_episodes(self, batch: EpisodeBatch) -> EpisodeBatch:
        # Packed observations stay where they are, and only say which agent they now belong to.
        agent = batch.positions % len(self.agents)
        return batch._replace(
            obs=self._of_obs(batch.obs),
            positions=batch.positions - agent + self.agents.argsort()[agent],
            state=self._of_state(batch.state),
            actions=self._of_actions(batch.actions),
        )

    def of_steps(self, batch: StepBatch) -> StepBatch:
        obs, next_obs = (
            {key: tensor[:, self.agents] for key, tensor in self._of_obs(part).items()}
            for part in (batch.obs, batch.next_obs)
        )
        return StepBatch(obs, batch.outcome | {"actions": self._of_actions(batch.outcome["actions"])}, next_obs)

    def _of_obs(self, obs: Tensors) -> dict[str, th.Tensor]:
        moved = _reordered(obs, self.rows)
        if "action_mask" in obs:
            moved["action_mask"] = obs["action_mask"][..., self.actions]
        return moved

    def _of_actions(self, actions: th.Tensor) -> th.Tensor:
        """[batch, agents], or [batch, agents, numbers] from a Box, which are never aimed at a row."""
        actions = actions[:, self.agents]
        return actions if actions.is_floating_point() else self.actions.argsort()[actions]

    def _of_state(self, state: Tensors) -> dict[str, th.Tensor]:
        moved, team = _reordered(state, self.state_rows), self.state_spec.team
        if team and list(self.state_spec.groups[team].features) == flat_names(self.spec):
            moved[team] = moved[team][..., self._flat_order()]  # Joined observations stand in for the state.
        return moved

    def _flat_order(self) -> th.Tensor:
        """The order of the numbers of a flattened observation."""
        parts = [th.arange(len(self.spec.own), device=self.agents.device)]
        for name, order in self.rows.items():
            parts.append(sum(map(len, parts)) + _row_by_row(order, self.spec.groups[name].width))
        return th.cat(parts)


def _reordered(entities: Tensors, orders: Mapping[str, th.Tensor]) -> dict[str, th.Tensor]:
    moved = dict(entities)
    for name, order in orders.items():
        moved[name] = entities[name].index_select(-2, order)
        moved[mask_key(name)] = entities[mask_key(name)].index_select(-1, order)
    return moved


def _row_by_row(order: th.Tensor, width: int) -> th.Tensor:
    """From an order of rows to the order of their `width` entries each, laid end to end."""
    return (order.unsqueeze(-1) * width + th.arange(width, device=order.device)).flatten()
