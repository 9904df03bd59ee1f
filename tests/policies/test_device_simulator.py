"""A simulator on the learner's device: its steps and the updates have fixed shapes, and read nothing back."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from entity_envs import BatchedGame, Block, EntitySpec, Geometry, Group, Layout, Targeted, make_vec, wrap
from policies import IPPO, MAPPO

STEPS = 6


class Nearest(BatchedGame):
    """An agent gets 1 for naming the nearest of three points. World w lasts w + 1 steps, and agents drop out."""

    agents = ("first", "second")

    def __init__(self, n_worlds, device, restarts_on_device):
        self.n_worlds, self.restarts_on_device = n_worlds, restarts_on_device
        self.index = th.arange(n_worlds, device=device)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed):
        self.time, self.deals = th.zeros_like(self.index), 17 * self.index
        return self._seen()

    def restart(self, ended):
        self.time = th.where(th.as_tensor(ended), 0, self.time)
        return self._seen()

    def step(self, actions):
        nearest = self._points().norm(dim=-1).argmin(-1)
        self.hits = (th.stack(actions, 1) == nearest) & self.alive()
        self.time, self.deals = self.time + 1, self.deals + 1
        over = self.time > self.index
        return self._seen(), self.hits.float(), over & (self.index % 2 == 1), over

    def alive(self):
        return th.stack([self.time >= 0, self.time < 2], 1)

    def won(self):
        return self.hits

    def _points(self):
        return (self.deals.view(-1, 1, 1, 1) * th.arange(1, 13, device=self.index.device).view(2, 3, 2) ** 2).sin()

    def _seen(self):
        return [th.cat([self.time[:, None], points.flatten(1)], 1) for points in self._points().unbind(1)]


def model_on(device, learner=MAPPO, network="hpn", restarts_on_device=True):
    geometry = Geometry(offset=("x", "y"))
    spec = EntitySpec(["time"], {"points": Group(3, ["x", "y"])}, [Targeted("name", "points")], geometry=geometry)

    def game(n_worlds):
        return wrap(Nearest(n_worlds, device, restarts_on_device), spec, Layout([Block("own"), Block("points")]))

    settings = {"n_steps": STEPS, "n_epochs": 1, "n_minibatches": 2, "policy_kwargs": {"network": network}}
    return learner("EntityPolicy", make_vec(game, 4, 0), seed=0, device=device, **settings)


class Shapes(TorchDispatchMode):
    """Each operation with the shapes of its results. That is what a CUDA graph records."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        self.seen.append((operation, [each.shape for each in tree_leaves(result) if th.is_tensor(each)]))
        return result


def without_data(model):
    """Move it and its game to torch's meta device, where any read by the host raises."""
    batch = model.collector.batch
    for holder in (model.collector, batch, batch.worlds, batch.worlds.game):
        tensors = {name: value for name, value in vars(holder).items() if name in ("view", "_starts", "obs")}
        tensors |= {name: value for name, value in vars(holder).items() if th.is_tensor(value)}
        vars(holder).update(tree_map_only(th.Tensor, lambda tensor: tensor.to("meta"), tensors))
    model.policy.to("meta")
    model.policy.optimizer = th.optim.SGD(model.policy.parameters(), 1e-3, foreach=False)
    model.learner.read.device = th.device("meta")


@pytest.mark.parametrize(("learner", "network"), [(IPPO, "mlp"), (MAPPO, "hpn"), (MAPPO, "geo")])
def test_a_round_has_fixed_shapes_and_reads_the_device_once(learner, network, monkeypatch):
    model = model_on("cpu", learner, network).learn(4 * 2 * STEPS)
    without_data(model)
    reads = []
    monkeypatch.setattr(model.collector.batch, "count_episodes", lambda: reads.append(1) or np.zeros((0, 2)))
    rounds = []
    for _ in range(3):
        with Shapes() as shapes:
            while not model.learner.update_due():
                with th.no_grad():
                    model.collector.act()
                    model.collector.observe()
            figures = list(model.learner.update())
        rounds.append(shapes.seen)
    assert rounds[1] == rounds[2] and len(reads) == 3
    assert figures[-1]["policy_loss"].is_meta


def test_staying_on_the_device_changes_no_result():
    def trained(restarts_on_device):
        model = model_on("cpu", restarts_on_device=restarts_on_device)
        model.policy.optimizer = th.optim.SGD(model.policy.parameters())  # Adam would magnify the rounding.
        return model.learn(3 * 4 * 2 * STEPS)

    stays, waits = trained(True), trained(False)
    assert stays.collector.batch.can_stay_on_device and not waits.collector.batch.can_stay_on_device
    th.testing.assert_close(stays.policy.state_dict(), waits.policy.state_dict(), atol=1e-6, rtol=1e-4)
    assert list(stays.ep_info_buffer) == list(waits.ep_info_buffer)
    assert list(stays.ep_success_buffer) == list(waits.ep_success_buffer) != []


@pytest.mark.cuda
def test_steps_on_the_gpu_never_wait_for_it():
    model = model_on("cuda").learn(4 * 2 * STEPS)
    th.cuda.set_sync_debug_mode("error")
    try:
        with th.no_grad():
            for _ in range(STEPS - 1):
                model.collector.act()
                model.collector.observe()
    finally:
        th.cuda.set_sync_debug_mode("default")
    assert len(model.learner.rollout) == STEPS - 1
