"""The reordered HPN against equations 7 and 8, written out with a matrix for every entity."""

import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from entity_envs import Invariant, Pooled
from policies import make_network
from policies.layers.base import as_encoding
from policies.networks.catalogue import PAPERS_FORM
from tests.policies.samples import battle_spec, quick, random_obs, specs

SIZE = 64


def average_heads(layer, per_head):
    """[..., heads, n] -> [..., n]"""
    return (per_head * (1 if layer.head_logits is None else layer.head_logits.squeeze(-1).softmax(0))).sum(-2)


def literal_scores(net, obs, heads, options):
    spec, layer = net.spec, net.input_layer
    rows = {name: obs[name] * obs[f"{name}_mask"].unsqueeze(-1) for name in spec.groups}
    z = layer.own(obs["own"])
    for name, x in rows.items():
        x = x.tanh() if options.get("squash_rows", True) else x
        generated = layer.generators[name](layer.hidden[name](x).relu()).unflatten(-1, (heads, SIZE, -1))
        matrices, biases = generated[..., : x.shape[-1]], generated[..., x.shape[-1] :]
        assert biases.shape[-1] == options.get("row_bias", True)
        z = z + average_heads(layer, th.einsum("...jd,...jkhd->...kh", x, matrices))
        z = z + average_heads(layer, th.einsum("...j,...jkhb->...kh", obs[f"{name}_mask"].to(x.dtype), biases))
    h = net.backbone(as_encoding(z), None, None)[0].agent
    scores = []
    for action in spec.actions:
        head = net.heads[action.name]
        if isinstance(action, Invariant):
            scores.append(head(h))
            continue
        generated = head.generator(layer.hidden[action.group](rows[action.group]).relu())
        generated = generated.unflatten(-1, (heads, SIZE + 1, action.size))
        per_head = th.einsum("...h,...jkha->...jka", h, generated[..., :-1, :]) + generated[..., -1, :]
        per_row = average_heads(head, per_head)
        if isinstance(action, Pooled):
            visible = obs[f"{action.group}_mask"].flatten(0, 1).bool()
            pairs = zip(per_row.flatten(0, 1), visible, strict=True)
            best = [row[seen].amax(0) if seen.any() else row.sum(0) * 0 for row, seen in pairs]
            scores.append(th.stack(best).view(*h.shape[:2], -1))
        else:
            scores.append(per_row.flatten(-2))
    return th.cat(scores, -1)


@pytest.mark.parametrize(("dtype", "tolerance"), [(th.float64, 1e-10), (th.float32, 2e-4)])
@quick
@given(
    spec=specs(),
    heads=st.integers(1, 3),
    recurrent=st.booleans(),
    options=st.fixed_dictionaries(
        {"hyper_size": st.sampled_from([64, 128, 6])},
        optional={"squash_rows": st.booleans(), "row_bias": st.booleans()},
    ),
)
def test_outputs_and_gradients_match_the_literal_equations(dtype, tolerance, spec, heads, recurrent, options):
    th.manual_seed(0)
    net = make_network("hpn", spec, recurrent, hidden_size=SIZE, heads=heads, relations=False, **options).to(dtype)
    for name, parameter in net.named_parameters():
        if name.endswith("logits"):
            th.nn.init.normal_(parameter)
    obs = random_obs(spec, 3, 4, dtype=dtype)
    inputs = [*net.parameters(), *(obs[key].requires_grad_() for key in ["own", *spec.groups])]
    ours, literal = net(obs)[0], literal_scores(net, obs, heads, options)
    th.testing.assert_close(ours, literal, atol=tolerance, rtol=tolerance)
    upstream = th.randn_like(ours)
    gradients = [th.autograd.grad(scores, inputs, upstream, materialize_grads=True) for scores in (ours, literal)]
    th.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)


def test_the_initial_gain_scales_what_the_entities_add_and_not_the_own_features():
    spec = battle_spec(5, 6)
    obs = random_obs(spec, 2, 3, dtype=th.float32)
    added = {}
    for gain in (1.0, 0.1):
        th.manual_seed(0)
        net = make_network("hpn", spec, row_bias=True, initial_gain=gain)
        added[gain] = net.embed(obs) - net.input_layer.own(obs["own"])
    assert added[1.0].abs().max() > 0.1
    th.testing.assert_close(added[0.1], 0.1 * added[1.0])


@pytest.mark.parametrize(
    ("spec", "heads", "expected"),
    [
        (battle_spec(), 1, 72_647),
        (battle_spec(3, 5, width=6, own=6), 2, 135_306),
        (battle_spec(6, 8, enemy_width=6), 2, 127_050),
    ],
    ids=["5m_vs_6m", "3s_vs_5z", "6h_vs_8z"],
)
def test_the_recurrent_agent_has_the_authors_parameter_count(spec, heads, expected):
    net = make_network("hpn", spec, recurrent=True, agent_id=True, heads=heads, **PAPERS_FORM)
    assert sum(parameter.numel() for parameter in net.parameters()) == expected
