"""The back ends against plain torch. test_hpn.py holds both against the literal equations."""

import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from entity_envs import EntitySpec, Geometry, Group, Invariant, Pooled, Targeted
from policies import make_network
from policies.actions import actions_of
from policies.kernels import (
    add_hyper_sum,
    gru_sequence,
    plain_torch,
    relations,
    row_scores,
    row_sums,
    softmax_pool,
)
from policies.layers.base import as_encoding
from policies.networks.backbones import Gru
from policies.networks.catalogue import PAPERS_FORM
from policies.networks.network import rows_of
from policies.networks.registry import BUILT_IN, needs_geometry
from tests.policies.back_ends import CUDNN, TRITON, using
from tests.policies.samples import battle_spec, fit_for, quick, random_obs
from train.bench import literal


def backward_steps(result):
    """The names of the nodes in its graph, which tell a back end from plain torch."""
    nodes = [result.grad_fn]
    for node in nodes:
        nodes += {earlier for earlier, _ in node.next_functions if earlier and earlier not in nodes}
    return sorted(node.name() for node in nodes)


def assert_same_with_plain_torch(function, inputs, fused=True):
    def with_gradients():
        result = function()
        upstream = th.randn(result.shape, generator=th.Generator(result.device).manual_seed(0))
        return result, th.autograd.grad(result, inputs, upstream)

    compiled = with_gradients()
    with plain_torch():
        plain = with_gradients()
    assert (backward_steps(compiled[0]) != backward_steps(plain[0])) == fused
    th.testing.assert_close(compiled, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("back_end", ["cpu", CUDNN])
@quick
@given(size=st.sampled_from([64, 128]), time=st.integers(1, 5), batch=st.integers(1, 4), scale=st.sampled_from([1, 30]))
def test_the_gru_matches_torchs(back_end, size, time, batch, scale):
    with using(back_end):
        th.manual_seed(0)
        gru, starts = Gru(size), th.rand(time, batch) < 0.3
        z, hidden = (scale * th.randn(time, batch, size)).requires_grad_(), th.randn(batch, size, requires_grad=True)

        def features_and_state():
            features, last = gru(as_encoding(z), hidden, starts)
            return th.cat([features.agent, last[None]])

        assert_same_with_plain_torch(features_and_state, [z, hidden, *gru.parameters()], time > 1 or back_end == "cpu")


@pytest.mark.parametrize("back_end", ["cpu", CUDNN])
@quick
@given(batch_sizes=st.lists(st.integers(1, 6), min_size=1, max_size=6))
def test_the_gru_matches_torchs_on_sequences_of_uneven_length(back_end, batch_sizes):
    with using(back_end):
        th.manual_seed(0)
        gru, z = Gru(64), th.randn(sum(batch_sizes), 64, requires_grad=True)
        assert_same_with_plain_torch(
            lambda: gru.packed(as_encoding(z), sorted(batch_sizes)[::-1]).agent,
            [z, *gru.parameters()],
            fused=len(batch_sizes) > 1 or back_end == "cpu",
        )


@pytest.mark.parametrize("back_end", ["cpu", CUDNN])
@pytest.mark.filterwarnings("error")  # cuDNN's, of weights that are not end to end.
def test_a_start_within_uneven_sequences_cuts_off_all_that_came_before(back_end):
    with using(back_end):
        cell, batch_sizes, starts = th.nn.GRUCell(64, 64), [3, 3, 2, 1], th.arange(9) % 4 == 2
        x, hidden = th.randn(9, 64, requires_grad=True), th.randn(3, 64, requires_grad=True)

        def states():
            return gru_sequence(x, cell, batch_sizes, hidden, starts)

        assert_same_with_plain_torch(states, [x, hidden, *cell.parameters()])
        d_x, d_hidden = th.autograd.grad(states()[-1].sum(), [x, hidden])
        assert d_x.any(-1).nonzero().flatten().tolist() == [6, 8] and not d_hidden.any()


@pytest.mark.parametrize("back_end", ["cpu", CUDNN])
def test_the_gru_saturates_on_huge_inputs_and_passes_nan_on(back_end):
    with using(back_end):
        gru, z = Gru(64), 1e20 * th.randn(2, 3, 64)
        z[0, 0, 0] = th.nan
        features = gru(as_encoding(z), None, None)[0].agent
        assert features[:, 0].isnan().all()
        assert features[:, 1:].abs().max() == 1


@pytest.mark.parametrize("back_end", ["cpu", CUDNN])
def test_a_hidden_state_of_the_wrong_size_is_refused(back_end):
    with using(back_end), pytest.raises(RuntimeError, match="size"):
        Gru(64)(as_encoding(th.zeros(2, 3, 64)), th.zeros(2, 64), None)


@pytest.mark.parametrize("back_end", ["cpu", TRITON])
@pytest.mark.parametrize("hidden_value", [0, th.nan, 7])
def test_hpn_matches_plain_torch_over_many_tiles_whatever_hidden_rows_hold(back_end, hidden_value):
    with using(back_end):
        spec = battle_spec(3, 40, width=17)
        net, obs = make_network("hpn", spec), random_obs(spec, 601 if back_end == "cpu" else 2, dtype=th.float32)
        obs["enemies"][obs["enemies_mask"] == 0] = hidden_value
        assert_same_with_plain_torch(lambda: net(obs)[0] / 100, list(net.parameters()))


@pytest.mark.parametrize("back_end", [TRITON])
@pytest.mark.parametrize(("name", "options"), [("hpn", {"relations": True, "heads": 2}), ("attention", {})])
def test_a_whole_recurrent_network_matches_plain_torch(back_end, name, options):
    with using(back_end):
        spec = fit_for("geo", battle_spec())
        net, obs = make_network(name, spec, recurrent=True, **options), random_obs(spec, 2, 1, dtype=th.float32)
        assert_same_with_plain_torch(lambda: net(obs)[0] / 10, list(net.parameters()))


def pooled(x, mask, hidden):
    query = th.randn(len(hidden[1]) // 2, requires_grad=True)
    return lambda: softmax_pool(x, mask, hidden, query), [query]


def summed(x, mask, hidden):
    sizes = [(*x.shape[:-2], 64), (64, hidden[0].numel()), (64, x.shape[-1])]
    z, *generator = others = [(th.randn(size) / 30).requires_grad_() for size in sizes]
    return lambda: add_hyper_sum(z, x, mask, hidden, generator), others


def scored(x, mask, hidden):
    queries = th.randn(*x.shape[:-2], 3, len(hidden[1]), requires_grad=True)
    return lambda: row_scores(x, mask, queries, hidden), [queries]


def rows_and_layer(samples, slots, width, hyper):
    """The first sample sees nothing, and the second only its last row. Values are exact, so that ReLUs switch alike."""
    mask = th.rand(samples, slots) < 0.7
    mask[:2], mask[1, -1] = False, True
    x, *hidden = (th.randint(-8, 9, size) / 16 for size in [(samples, width, slots), (hyper, width), (hyper,)])
    return (x.mT * mask.unsqueeze(-1)).requires_grad_(), mask, [part.requires_grad_() for part in hidden]


on_rows = pytest.mark.parametrize("operation", [summed, scored, pooled])


@on_rows
@pytest.mark.parametrize("back_end", [TRITON])
@pytest.mark.parametrize(("slots", "width", "hyper"), [(1, 1, 2), (16, 15, 64), (35, 16, 100)])
def test_an_operation_on_rows_matches_torch_at_any_size(back_end, operation, slots, width, hyper):
    with using(back_end):
        x, mask, hidden = rows_and_layer(3, slots, width, hyper)
        function, others = operation(x, mask, hidden)
        assert_same_with_plain_torch(function, [x, *hidden, *others])


@on_rows
@pytest.mark.parametrize("back_end", [TRITON])
@pytest.mark.parametrize(("slots", "width"), [(0, 3), (2, 0), (2, 100)])
def test_empty_and_very_wide_rows_are_left_to_torch(back_end, operation, slots, width):
    with using(back_end):
        x, hidden = th.randn(2, slots, width), [th.randn(size, requires_grad=True) for size in [(64, width), (64,)]]
        function, others = operation(x, th.ones(2, slots, dtype=th.bool), hidden)
        assert_same_with_plain_torch(function, [*hidden, *others], fused=False)


@on_rows
@pytest.mark.parametrize("back_end", [TRITON])
def test_nan_spreads_from_a_visible_row_but_not_from_a_hidden_one(back_end, operation):
    with using(back_end):
        x, mask, hidden = rows_and_layer(2, 16, 15, 64)
        function, others = operation(x, mask, hidden)
        expected = function()
        x.data[~mask] = th.nan
        assert th.equal(function(), expected)
        assert all(gradient.isfinite().all() for gradient in th.autograd.grad(function().sum(), [x, *hidden, *others]))
        x.data[1, -1, 0] = th.nan
        assert function().isnan().flatten(1).any(1).tolist() == [False, True]


@on_rows
@pytest.mark.cuda
@pytest.mark.parametrize("back_end", [TRITON])
def test_more_samples_than_a_grids_second_axis_holds_give_the_same_bits_in_every_run(back_end, operation):
    with using(back_end):
        x, mask, hidden = rows_and_layer(70_000, 16, 15, 64)
        function, _ = operation(x, mask, hidden)
        assert_same_with_plain_torch(function, [x])
        th.testing.assert_close(*(th.autograd.grad(function().sum(), hidden) for _ in range(2)), atol=0, rtol=0)


@pytest.mark.parametrize("back_end", ["cpu", TRITON])
@pytest.mark.parametrize(("sizes", "dimensions"), [([1], 2), ([3, 0, 37], 3)])
def test_the_relations_are_torchs(back_end, sizes, dimensions):
    with using(back_end):
        points, visible = th.randn(2, 2, dimensions, sum(sizes)).mT, th.rand(2, 2, sum(sizes)) < 0.6
        visible[0, 0] = False
        found = relations(points, visible, sizes)
        with plain_torch():
            th.testing.assert_close(found, relations(points, visible, sizes))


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
    net = make_network("hpn", spec, recurrent=True, **PAPERS_FORM)
    obs = random_obs(spec, 4, 3, visible=1, dtype=th.float32)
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


@pytest.mark.parametrize(("k", "slots", "n"), [(1, 1, 32), (4, 3, 32), (2, 70, 96)])
def test_small_products_match_torchs(k, slots, n):
    rows = th.randn(2, 500, slots, n, requires_grad=True)
    weights = th.randn(slots, 2, 500, k, requires_grad=True)
    assert_same_with_plain_torch(lambda: row_sums(weights.movedim(0, -1), rows), [weights, rows])


def test_the_distribution_over_actions_is_torchs_and_samples_no_illegal_one():
    spec, scores = EntitySpec(actions=[Invariant("move", 4)]), th.randn(3, 4, requires_grad=True)
    mask, taken = th.tensor([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 1, 0]]), th.tensor([0, 3, 2])
    ours = actions_of(spaces.Discrete(4), spec).distribution(scores, {"action_mask": mask}, None).distribution
    theirs = th.distributions.Categorical(logits=scores.masked_fill(mask == 0, -th.inf))
    figures = [each.log_prob(taken) + each.entropy() / 2 for each in (ours, theirs)]
    th.testing.assert_close(*[(each, th.autograd.grad(each.sum(), scores)) for each in figures])
    shares = th.nn.functional.one_hot(ours.sample([20_000]), 4).float().mean(0)
    th.testing.assert_close(shares, theirs.probs.detach(), atol=0.015, rtol=0)
    assert not shares[mask == 0].any()
