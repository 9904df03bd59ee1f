"""The compiled loops against plain torch. test_hpn.py holds both against the literal equations."""

import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from entity_envs import EntitySpec, Geometry, Group, Invariant, Pooled, Targeted
from policies import make_network
from policies.kernels import linear, norm_relu, plain_torch
from policies.layers.base import as_encoding
from policies.networks.backbones import Gru
from policies.networks.network import rows_of
from policies.networks.registry import BUILT_IN, needs_geometry
from tests.policies.samples import battle_spec, quick, random_obs
from train.bench import literal


def assert_same_with_plain_torch(function, inputs):
    def with_gradients():
        result = function()
        upstream = th.randn(result.shape, generator=th.Generator().manual_seed(0))
        return result, th.autograd.grad(result, inputs, upstream)

    compiled = with_gradients()
    with plain_torch():
        plain = with_gradients()
    assert not th.equal(compiled[0], plain[0]), "the compiled loops didn't run"
    th.testing.assert_close(compiled, plain, atol=1e-4, rtol=1e-4)


@quick
@given(size=st.sampled_from([64, 128]), time=st.integers(1, 5), batch=st.integers(1, 4), scale=st.sampled_from([1, 30]))
def test_the_gru_matches_torchs(size, time, batch, scale):
    th.manual_seed(0)
    gru, starts = Gru(size), th.rand(time, batch) < 0.3
    z, hidden = (scale * th.randn(time, batch, size)).requires_grad_(), th.randn(batch, size, requires_grad=True)

    def features_and_state():
        features, last = gru(as_encoding(z), hidden, starts)
        return th.cat([features.agent, last[None]])

    assert_same_with_plain_torch(features_and_state, [z, hidden, *gru.parameters()])


@quick
@given(batch_sizes=st.lists(st.integers(1, 6), min_size=1, max_size=6))
def test_the_gru_matches_torchs_on_sequences_of_uneven_length(batch_sizes):
    th.manual_seed(0)
    gru, z = Gru(64), th.randn(sum(batch_sizes), 64, requires_grad=True)
    assert_same_with_plain_torch(
        lambda: gru.packed(as_encoding(z), sorted(batch_sizes)[::-1]).agent, [z, *gru.parameters()]
    )


def test_the_gru_saturates_on_huge_inputs_and_passes_nan_on():
    gru, z = Gru(64), 1e20 * th.randn(2, 3, 64)
    z[0, 0, 0] = th.nan
    features = gru(as_encoding(z), None, None)[0].agent
    assert features[:, 0].isnan().all()
    assert features[:, 1:].abs().max() == 1


def test_a_hidden_state_of_the_wrong_size_is_refused():
    with pytest.raises(RuntimeError, match="size"):
        Gru(64)(as_encoding(th.zeros(2, 3, 64)), th.zeros(2, 64), None)


@quick
@given(n_in=st.sampled_from([1, 5, 64, 70]), n_out=st.sampled_from([64, 128]), relu=st.booleans())
def test_a_linear_layer_matches_torchs(n_in, n_out, relu):
    th.manual_seed(0)
    shapes = [(3, 1401, n_in), (n_out, n_in), (n_out,)]
    inputs = [(th.randint(-8, 9, shape) / 8).requires_grad_() for shape in shapes]  # Exact, so ReLUs switch alike.
    upstream = th.randint(-8, 9, (3, 1401, n_out)) / 8
    compiled = linear(*inputs, relu)
    with plain_torch():
        plain = linear(*inputs, relu)
    assert compiled.grad_fn.name() == "DenseBackward"
    th.testing.assert_close(*((y, th.autograd.grad(y, inputs, upstream)) for y in (compiled, plain)), atol=0, rtol=0)


@pytest.mark.parametrize("size", [64, 192])
def test_layer_normalisation_matches_torchs(size):
    norm, x = th.nn.LayerNorm(size), (3 + 5 * th.randn(2, 300, size)).requires_grad_()
    for parameter in norm.parameters():
        th.nn.init.normal_(parameter)
    assert_same_with_plain_torch(lambda: norm_relu(x, norm), [x, *norm.parameters()])


@pytest.mark.parametrize("hidden_value", [0, th.nan, 7])
def test_hpn_matches_plain_torch_over_many_tiles_whatever_hidden_rows_hold(hidden_value):
    spec = battle_spec(3, 40, width=17)
    net, obs = make_network("hpn", spec), random_obs(spec, 601, dtype=th.float32)
    obs["enemies"][obs["enemies_mask"] == 0] = hidden_value
    assert_same_with_plain_torch(lambda: net(obs)[0] / 100, list(net.parameters()))


def test_every_run_and_any_number_of_threads_give_the_same_bits():
    spec = battle_spec(40, 40)
    net, obs = make_network("hpn", spec), random_obs(spec, 4200, dtype=th.float32)
    features, upstream = th.randn(4200, 64), th.randn(4200, 104)
    layer, head = net.input_layer, net.heads["attack"]

    def results(threads):
        th.set_num_threads(threads)
        outputs = th.cat([net.embed(obs), head(features, rows_of(obs, "enemies")).squeeze(-1)], -1)
        return outputs, th.autograd.grad(outputs, [*layer.parameters(), head.generator.weight], upstream)

    for threads in (1, 2, 3):
        th.testing.assert_close(results(threads), results(1), atol=0, rtol=0)


def test_the_benchmarks_literal_agent_is_the_same_function():
    spec = literal.battle_spec(5, 6, 5)
    net, obs = make_network("hpn", spec, recurrent=True), random_obs(spec, 4, 3, visible=1, dtype=th.float32)
    th.testing.assert_close(literal.LiteralAgent(net)(obs), net(obs)[0], atol=1e-4, rtol=1e-4)


EMPTY_PARTS = {
    "no slots": (["a"], Group(0, ["x", "y"])),
    "no features": (["a"], Group(2, [])),
    "nothing of its own": ([], Group(2, ["x"])),
    "nothing at all": ([], Group(0, [])),
}


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize("empty", EMPTY_PARTS)
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_large_batch_with_an_empty_part_matches_torch(name, empty):
    own, group = EMPTY_PARTS[empty]
    spec = EntitySpec(own, {"foes": group}, [Invariant("move", 2), Targeted("hit", "foes"), Pooled("flee", "foes")])
    if needs_geometry(name, {}):
        groups = {**spec.groups, "located": Group(0, ["dx", "dy"])}
        spec = EntitySpec(
            own, groups, spec.actions, geometry=Geometry(("dx", "dy"), directions={"move": [(1, 0), (-1, 0)]})
        )
    th.manual_seed(0)
    network, obs = make_network(name, spec), random_obs(spec, 512, dtype=th.float32)

    def with_gradients():
        scores = network(obs)[0]
        return scores, th.autograd.grad(scores.mean(), [*network.parameters()], materialize_grads=True)

    compiled = with_gradients()
    with plain_torch():
        th.testing.assert_close(compiled, with_gradients(), atol=1e-3, rtol=1e-3)


def test_a_layer_without_outputs_takes_a_large_batch():
    x = th.randn(512, 3, requires_grad=True)
    linear(x, th.empty(0, 3), th.empty(0)).sum().backward()
    assert not x.grad.any()
