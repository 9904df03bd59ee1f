"""The compiled loops against plain torch. test_hpn.py holds both against the literal equations."""

import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from policies import make_network
from policies.kernels import plain_torch, pooled_outer, row_scores
from policies.networks.backbones import Gru
from policies.networks.network import rows_of
from tests.policies.samples import battle_spec, quick, random_obs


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
        features, last = gru(z, hidden, starts)
        return th.cat([features, last[None]])

    assert_same_with_plain_torch(features_and_state, [z, hidden, *gru.parameters()])


@quick
@given(batch_sizes=st.lists(st.integers(1, 6), min_size=1, max_size=6))
def test_the_gru_matches_torchs_on_sequences_of_uneven_length(batch_sizes):
    th.manual_seed(0)
    gru, z = Gru(64), th.randn(sum(batch_sizes), 64, requires_grad=True)
    assert_same_with_plain_torch(lambda: gru.packed(z, sorted(batch_sizes)[::-1]), [z, *gru.parameters()])


def test_the_gru_saturates_on_huge_inputs_and_passes_nan_on():
    gru, z = Gru(64), 1e20 * th.randn(2, 3, 64)
    z[0, 0, 0] = th.nan
    features = gru(z, None, None)[0]
    assert features[:, 0].isnan().all()
    assert features[:, 1:].abs().max() == 1


def test_a_hidden_state_of_the_wrong_size_is_refused():
    with pytest.raises(RuntimeError, match="size"):
        Gru(64)(th.zeros(2, 3, 64), th.zeros(2, 64), None)


def test_every_run_and_any_number_of_threads_give_the_same_bits():
    spec = battle_spec(40, 40)
    net, obs = make_network("hpn", spec), random_obs(spec, 1500, dtype=th.float32)
    hidden, queries, x = net.input_layer.hidden["enemies"], th.randn(1500, 1, 64), obs["enemies"].requires_grad_()
    upstream = th.randn(1500, 320)

    def results(threads):
        th.set_num_threads(threads)
        rows = rows_of(obs, "enemies")
        outputs = (
            pooled_outer(*rows, hidden.weight, hidden.bias)[0],
            row_scores(rows.x, queries, hidden.weight, hidden.bias),
        )
        return outputs, th.autograd.grad(outputs, [x, *hidden.parameters()], [upstream, outputs[1].detach()])

    for threads in (1, 2, 3):
        th.testing.assert_close(results(threads), results(1), atol=0, rtol=0)
