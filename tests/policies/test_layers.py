"""Each baseline against its equations, written out entity by entity, and against published sizes."""

from dataclasses import replace

import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from entity_envs import EntitySpec, Group, Invariant, Targeted
from policies import make_network
from policies.layers.base import Rows, as_encoding
from policies.layers.transformer import Block
from policies.networks.network import read_entities
from policies.networks.registry import shared_options
from tests.policies.samples import battle_spec, names, quick, random_obs, shuffled, specs

SIZE = 8

# Agents, enemies, and the widths of own, ally and enemy features; then Table 3's plain, BIG, HPN and UPDeT.
TABLE_3 = {
    "5m_vs_6m": ((5, 6, 5, 5, 5), (30_412, 109_964, 72_647, 96_294)),
    "3s_vs_5z": ((3, 5, 6, 6, 6), (29_707, 108_555, 81_031, 96_246)),
    "8m_vs_9m": ((8, 9, 5, 5, 5), (32_911, 114_959, 72_839, 96_438)),
    "corridor": ((6, 24, 6, 6, 5), (39_262, 127_646, 76_999, 96_390)),
    "3s5z_vs_3s6z": ((8, 9, 8, 8, 8), (36_175, 121_487, 98_375, 96_582)),
    "6h_vs_8z": ((6, 8, 5, 5, 6), (32_206, 113_550, 76_935, 96_342)),
}


def build(name, spec, recurrent=False, **options):
    th.manual_seed(0)
    return make_network(name, spec, recurrent, hidden_size=SIZE, **options).double()


def count(name, spec, **options):
    options |= shared_options(name, {"row_bias": False})
    return sum(p.numel() for p in make_network(name, spec, True, agent_id=True, **options).parameters())


@pytest.mark.parametrize(("sizes", "published"), TABLE_3.values(), ids=TABLE_3)
def test_parameter_counts_match_table_3(sizes, published):
    n_agents, n_enemies, own, ally, enemy = sizes
    spec = battle_spec(n_agents, n_enemies, ally, own, enemy)
    with_last_action = replace(spec, own=names(own + spec.n_actions))
    # Less our attack head. And their agent's id takes up any padding of its own row, where ours is embedded apart.
    updet = count("updet", spec, hidden_size=48, shared_embedding=True) - 49 - 48 * (max(sizes[2:]) - own)
    assert (count("mlp", with_last_action), count("big", with_last_action), count("hpn", spec), updet) == published


def test_the_other_baselines_have_the_authors_counts_on_5m_vs_6m():
    assert count("deepset", battle_spec(), linear=True) == 27_084
    assert count("hpn-set", battle_spec(), linear=True) == 31_303
    assert count("gnn", battle_spec()) == 35_404


def straight_through(selector, x, temperature):
    soft = (selector.logits(x) / temperature).softmax(-1)
    return th.zeros_like(soft).scatter(-1, soft.argmax(-1, keepdim=True), 1) - soft.detach() + soft


@quick
@given(spec=specs(), bank=st.integers(1, 4), temperature=st.sampled_from([0.5, 2.0]))
def test_dpn_matches_equations_4_to_6_in_outputs_and_gradients(spec, bank, temperature):
    aimed = [Targeted(a.name, a.group, a.size) for a in spec.actions if not isinstance(a, Invariant)]
    spec = replace(spec, actions=[Invariant("move", 2), *aimed])
    net, obs = build("dpn", spec, bank_size=bank, temperature=temperature, row_bias=False), random_obs(spec, 5)
    inputs = [*net.parameters(), *(obs[key].requires_grad_() for key in ["own", *spec.groups])]
    rows = {name: obs[name] * obs[f"{name}_mask"].unsqueeze(-1) for name in spec.groups}
    z = net.input_layer.own(obs["own"])
    for name, x in rows.items():
        choices = straight_through(net.input_layer.selectors[name], x, temperature)
        matrices = th.einsum("bjk,hkd->bjdh", choices, net.input_layer.banks[name].weight.view(SIZE, bank, x.shape[-1]))
        z = z + th.einsum("bjd,bjdh->bh", x, matrices)
    h = net.backbone(as_encoding(z), None, None)[0].agent
    scores = [net.heads["move"](h)]
    for action in aimed:
        head = net.heads[action.name]
        choices = straight_through(head.selector, rows[action.group], temperature)
        matrices = th.einsum("bjk,kah->bjah", choices, head.bank.weight.view(bank, action.size, SIZE))
        scores.append((th.einsum("bh,bjah->bja", h, matrices) + choices @ head.bank.bias.view(bank, -1)).flatten(1))
    ours, literal = net(obs)[0], th.cat(scores, -1)
    th.testing.assert_close(ours, literal)
    upstream = th.randn_like(ours)
    th.testing.assert_close(*(th.autograd.grad(s, inputs, upstream, materialize_grads=True) for s in (ours, literal)))


@pytest.mark.parametrize("name", ["dpn+hpn", "hpn+dpn"])
def test_dpn_is_noisy_only_while_exploring(name):
    net, obs = build(name, battle_spec()).train(), random_obs(battle_spec(), 16)
    calm = net(obs)[0]
    assert th.equal(net(obs)[0], calm)
    net.set_exploring(True)
    assert not th.equal(net(obs)[0], calm)
    net.set_exploring(False)
    assert th.equal(net(obs)[0], calm)


def test_dpns_unit_noise_samples_from_the_selectors_softmax():
    net = build("dpn", battle_spec(), noise=1.0, bank_size=3)
    net.set_exploring(True)
    selector, x = net.input_layer.selectors["enemies"], 5 * th.randn(5).double()
    th.testing.assert_close(selector(x.expand(10_000, 5)).mean(0), selector.logits(x).softmax(0), atol=0.02, rtol=0)


def one_sample(name, **options):
    """An input layer, its output on one observation, and that observation's own features and visible rows."""
    layer = build(name, battle_spec(), **options).input_layer
    own, groups = read_entities(battle_spec(), random_obs(battle_spec()))
    return layer, layer(own, groups), own, {name: x[mask] for name, (x, mask) in groups.items()}


def test_dpn_can_squash_each_row_and_select_a_bias_with_its_matrix():
    layer, z, own, rows = one_sample("dpn", squash_rows=True, row_bias=True)
    expected = layer.own(own)
    for name, visible in rows.items():
        bank = layer.banks[name].weight.view(SIZE, 8, -1)
        for x in visible.tanh():
            chosen = bank[:, layer.selectors[name].logits(x).argmax()]
            expected = expected + chosen[:, :-1] @ x + chosen[:, -1]
    th.testing.assert_close(z, expected)


def test_deep_set_sums_an_embedding_of_each_row():
    layer, z, own, rows = one_sample("deepset")
    embedded = [layer.outputs[name](layer.hidden[name](x).relu()) for name in rows for x in rows[name]]
    th.testing.assert_close(z, layer.own(own) + sum(embedded))


def test_attention_takes_a_softmax_weighted_mean_of_each_group():
    layer, z, own, rows = one_sample("attention")
    expected = layer.own(own)
    for name, x in rows.items():
        hidden = layer.hidden[name](x).relu()
        f, g = layer.logits[name](hidden[:, :64]), layer.outputs[name](hidden[:, 64:])
        expected = expected + (f.exp() * g).sum(0) / f.exp().sum()
    th.testing.assert_close(z, expected)


@pytest.mark.parametrize(("pooling", "pool"), [("mean", th.mean), ("max", th.amax)])
def test_the_gnn_equals_its_form_with_an_adjacency_matrix(pooling, pool):
    layer, z, own, rows = one_sample("gnn", pooling=pooling, rounds=2)
    x = th.cat([layer.own(own)[None], *(layer.embeddings[name](rows[name]) for name in rows)]).relu()
    adjacency = 1 - th.eye(len(x), dtype=x.dtype)
    for convolution in layer.convolutions:
        x = (convolution.itself(x).relu() + (adjacency @ convolution.message(x)).relu()) / len(x)
    th.testing.assert_close(z, pool(x, 0))


def test_a_block_with_one_head_equals_torchs_encoder_layer():
    th.manual_seed(0)
    ours, torchs = Block(SIZE, 1), th.nn.TransformerEncoderLayer(SIZE, 1, 4 * SIZE, 0, batch_first=True)
    torchs.self_attn.in_proj_weight = ours.project.weight
    for theirs, mine in [
        (torchs.self_attn.out_proj, ours.merge),
        (torchs.linear1, ours.feed_forward[0]),
        (torchs.linear2, ours.feed_forward[2]),
    ]:
        theirs.load_state_dict(mine.state_dict())
    x, mask = th.randn(2, 4, SIZE), th.tensor([[1, 0, 1, 1], [1, 1, 0, 0]]).bool()
    th.testing.assert_close(ours(x, mask), torchs(x, src_key_padding_mask=~mask))


def test_asn_scores_an_attack_by_the_dot_product_of_two_memories():
    net, obs = build("asn", battle_spec(), recurrent=True), random_obs(battle_spec(), 3, 2)
    scores, hidden = net(obs)
    g, e = hidden.view(2, 7, SIZE).split([1, 6], 1)
    th.testing.assert_close(scores[-1, :, 6:], (g * e).sum(-1))
    obs["enemies"][:, :, 0] += 1
    obs["enemies_mask"][:, :, 0] = 1
    changed = (net(obs)[1] != hidden).view(2, 7, SIZE).any(-1)
    assert changed.tolist() == [[True, True, False, False, False, False, False]] * 2


@pytest.mark.parametrize(
    ("features", "options", "expected"),
    [
        (["dx", "dy", "is_tank"], {}, [2, 1, 0, 4, 3]),
        (["distance", "dy", "is_tank"], {}, [2, 0, 1, 4, 3]),
        (["dx", "dy", "tank"], {}, [1, 0, 2, 4, 3]),
        (["east", "north", "tank"], {"type_features": "tank", "offset_features": " east, north"}, [2, 1, 0, 4, 3]),
    ],
)
def test_rows_are_sorted_by_type_then_distance_and_scores_go_back_to_them(features, options, expected):
    spec = EntitySpec(groups={"units": Group(5, features)}, actions=[Targeted("attack", "units")])
    x = th.tensor([[-3.0, 0, 0], [1, 1, 0], [4, 4, 1], [0, 0, 0], [9, 9, 0]]).double()
    mask = th.tensor([1, 1, 1, 0, 1]).bool()
    net = build("sorted", spec, **options)
    assert th.equal(net.input_layer.orders["units"].sort(Rows(x, mask)).x, x[expected])
    net.scale_output(0)
    net.heads["attack"].linear.bias.data = th.arange(5).double()
    assert net({"own": x[0, :0], "units": x, "units_mask": mask})[0].argsort().tolist() == expected


def test_sorting_keeps_its_symmetry_among_equally_distant_and_equal_rows():
    spec = EntitySpec(groups={"units": Group(6, ["dx", "dy"])}, actions=[Invariant("go"), Targeted("hit", "units")])
    net, obs = build("sorted", spec), random_obs(spec, 50)
    obs["units"] = obs["units"].sign()
    reordered, actions = shuffled(spec, obs)
    th.testing.assert_close(net(reordered)[0], net(obs)[0][..., actions])
    x = obs["units"]
    kept = net.input_layer.orders["units"].sort(Rows(x, th.ones(50, 6).bool())).x
    assert [sorted(rows) for rows in kept.tolist()] == [sorted(rows) for rows in x.tolist()]
