"""Every registered network keeps what it promises."""

import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st

from entity_envs import EntityError, EntitySpec, Group, Pooled, Targeted
from policies import make_network
from policies.networks.registry import NETWORKS, needs_geometry, network_options, network_type
from policies.team.maddpg.policy import JointCritic, LocalCritic
from policies.team.ppo.critic import AgentCritic
from tests.policies.samples import battle_spec, fit_for, quick, random_obs, shuffled, specs

MIXED = ["attention+hpn", "mlp+hpn", "hpn+mlp", "hpn+sorted", "gnn+dpn", "updet+hpn", "updet+asn"]
KINDS = {name: network_type(name) for name in [*NETWORKS, *MIXED]}
every_network = pytest.mark.parametrize("name", NETWORKS)
either_backbone = pytest.mark.parametrize("recurrent", [False, True], ids=["feed-forward", "recurrent"])
quicker = settings(quick, max_examples=12)


def build(name, spec, recurrent=True):
    th.manual_seed(0)
    return make_network(name, fit_for(name, spec), recurrent, hidden_size=12).double().eval()


@pytest.mark.parametrize("name", [name for name, kind in NETWORKS.items() if kind.invariant])
@quicker
@given(spec=specs(), recurrent=st.booleans())
def test_symmetry_holds_on_any_spec(name, spec, recurrent):
    net, obs = build(name, spec, recurrent), random_obs(spec, 3, 4)
    reordered, actions = shuffled(spec, obs)
    promised = actions if NETWORKS[name].equivariant else th.arange(spec.n_actions)[spec.action_slices["move"]]
    columns = slice(None) if NETWORKS[name].equivariant else promised
    th.testing.assert_close(net(reordered)[0][..., columns], net(obs)[0][..., promised])


@pytest.mark.parametrize("name", KINDS)
@either_backbone
def test_no_claim_is_left_unmade_or_false(name, recurrent):
    spec = battle_spec()
    net, obs = build(name, spec, recurrent), random_obs(spec, 3, 4)
    reordered, actions = shuffled(spec, obs)
    before, after = net(obs)[0], net(reordered)[0]
    shapes = [[p.shape for p in n.parameters()] for n in (net, build(name, battle_spec(8, 9), recurrent))]
    kind = KINDS[name]
    assert th.allclose(after[..., :6], before[..., :6]) == kind.invariant
    assert th.allclose(after, before[..., actions]) == kind.equivariant
    assert (shapes[0] == shapes[1]) == kind.size_free


@every_network
@quicker
@given(
    spec=specs(),
    recurrent=st.booleans(),
    garbage=st.sampled_from([th.nan, th.inf, 1e30]),
    visible=st.sampled_from([0.5, 0]),
)
def test_hidden_rows_count_for_nothing(name, spec, recurrent, garbage, visible):
    net, obs = build(name, spec, recurrent), random_obs(spec, 2, 3, visible=visible)
    dirty = obs | {key: obs[key].masked_fill(obs[f"{key}_mask"].unsqueeze(-1) == 0, garbage) for key in spec.groups}
    scores = net(dirty)[0]
    assert scores.shape == (2, 3, spec.n_actions)
    th.testing.assert_close(scores, net(obs)[0])
    scores.sum().backward()
    assert all(p.grad.isfinite().all() for p in net.parameters() if p.grad is not None)


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.size_free])
def test_padding_changes_nothing(name):
    small, large = build(name, battle_spec(3, 4)), build(name, battle_spec(5, 7))
    large.load_state_dict(small.state_dict())
    obs = random_obs(large.spec, 2, 3)
    obs["allies_mask"][..., 2:] = obs["enemies_mask"][..., 4:] = 0
    cut = obs | {
        key: obs[key][:, :, :slots]
        for group, slots in [("allies", 2), ("enemies", 4)]
        for key in (group, f"{group}_mask")
    }
    th.testing.assert_close(large(obs)[0][..., :10], small(cut)[0])


@every_network
def test_a_sequence_equals_its_steps_and_an_episode_start_forgets(name):
    net, obs = build(name, battle_spec()), random_obs(battle_spec(), 4, 2)
    starts = th.tensor([[0, 0], [0, 0], [1, 0], [0, 0]], dtype=th.bool)
    whole, _ = net(obs, None, starts)
    hidden = None
    for time in range(4):
        scores, hidden = net({key: value[time, None] for key, value in obs.items()}, hidden, starts[time, None])
        th.testing.assert_close(scores[0], whole[time])
    fresh, _ = net({key: value[2:] for key, value in obs.items()})
    th.testing.assert_close(fresh[:, 0], whole[2:, 0])
    assert not th.allclose(fresh[:, 1], whole[2:, 1])


@every_network
@pytest.mark.sampled(2)
def test_no_tensor_is_made_on_the_wrong_device(name):
    net = build(name, battle_spec()).to("meta")
    obs = {key: value.to("meta") for key, value in random_obs(battle_spec(), 2, 3).items()}
    scores, hidden = net(obs, None, th.zeros(2, 3, dtype=th.bool, device="meta"))
    assert scores.is_meta and hidden.is_meta


@every_network
@either_backbone
def test_empty_and_featureless_groups_are_scored(name, recurrent):
    groups = {"none": Group(0, ["dx"]), "blank": Group(3, []), "some": Group(2, ["dx", "dy"])}
    actions = [kind(f"{kind.__name__} {group}", group, 2) for group in groups for kind in (Targeted, Pooled)]
    spec = EntitySpec(groups=groups, actions=actions)
    net, obs = build(name, spec, recurrent), random_obs(spec, 2, 3)
    scores, _ = net(obs)
    assert scores.shape == (2, 3, 16) and scores.isfinite().all()
    th.testing.assert_close(net.scores(net.features(obs)[0], obs), scores)


@every_network
@either_backbone
def test_packed_sequences_equal_padded_ones(name, recurrent):
    net, obs = build(name, battle_spec(), recurrent), random_obs(battle_spec(), 4, 3)
    kept = th.arange(4).unsqueeze(1) < th.tensor([4, 2, 1])
    packed = {key: value[kept] for key, value in obs.items()}
    th.testing.assert_close(net.scores(net.encode_packed(packed, [3, 2, 1, 1]), packed), net(obs)[0][kept])


@every_network
@either_backbone
@pytest.mark.parametrize("whole", [False, True], ids=["the option", "autocast"])
def test_every_weight_learns_in_bfloat16(name, recurrent, whole):
    net = make_network(name, fit_for(name, battle_spec()), recurrent, hidden_size=16, agent_id=True, bfloat16=not whole)
    obs = random_obs(battle_spec(), 2, 8, dtype=th.float32)
    with th.autocast("cpu", th.bfloat16, enabled=whole):
        scores, _ = net(obs, net(obs)[1])
    net.in_bfloat16 = False
    exact, _ = net(obs, net(obs)[1])
    assert not th.equal(scores.float(), exact) and (whole or scores.dtype == th.float32)
    # Not the largest difference: rounding may change which matrix a row of DPN selects.
    assert (scores - exact).abs().median() < 0.02
    scores.float().square().sum().backward()
    assert [key for key, p in net.named_parameters() if p.grad is None or not 0 < p.grad.norm() < th.inf] == []


@every_network
@pytest.mark.slow
def test_it_compiles_to_one_graph(name):
    net, obs = build(name, battle_spec()), random_obs(battle_spec(), 1, 3)
    th.compiler.reset()
    th.testing.assert_close(th.compile(net, fullgraph=True, backend="eager")(obs), net(obs))


@every_network
def test_scale_output_scales_every_score(name):
    net, obs = build(name, battle_spec()), random_obs(battle_spec(), 2, 3)
    before = net(obs)[0]
    net.scale_output(0.25)
    th.testing.assert_close(net(obs)[0], before / 4)


@pytest.mark.parametrize("name", KINDS)
@either_backbone
def test_a_critic_reads_the_state_in_any_order_if_the_network_suits_one(name, recurrent):
    th.manual_seed(0)
    spec, state_spec = battle_spec(), EntitySpec(["time"], {"units": Group(4, ["x", "y"])})
    options = {key: option.default for key, option in network_options(name, recurrent).items()}
    critic = AgentCritic(
        name, fit_for(name, spec), state_spec, options | {"recurrent": recurrent, "hidden_size": 12}
    ).double()
    obs, state, worlds = random_obs(spec, 2, 6), random_obs(state_spec, 2, 3), th.arange(6) // 2
    values, _ = critic(obs, state, worlds, None, None)
    reordered, _ = critic(shuffled(spec, obs)[0], shuffled(state_spec, state)[0], worlds, None, None)
    assert th.allclose(values, reordered) == KINDS[name].suits_critic
    assert not th.allclose(values, critic(obs, random_obs(state_spec, 2, 3), worlds, None, None)[0])


@every_network
def test_a_joint_critic_ignores_the_order_of_agents_if_the_network_suits_one(name):
    th.manual_seed(0)
    spec = battle_spec(3, 2, width=2)
    critic = (LocalCritic if needs_geometry(name, {}) else JointCritic)(
        name, fit_for(name, spec), {"hidden_size": 12}
    ).double()
    obs, actions = random_obs(spec, 4, 3) | {"alive": th.ones(4, 3, 1)}, th.randn(4, 3, spec.n_actions).double()
    rolled = critic({key: value.roll(1, 1) for key, value in obs.items()}, actions.roll(1, 1))
    assert th.allclose(critic(obs, actions), rolled) == NETWORKS[name].suits_critic


def test_a_pooled_action_takes_its_best_visible_row():
    spec = EntitySpec(groups={"mates": Group(2, ["x"])}, actions=[Pooled("pass", "mates")])
    net = build("mlp", spec, recurrent=False)
    net.scale_output(0)
    net.heads["pass"].linear.bias.data = th.tensor([-3.0, -5.0], dtype=th.float64)
    obs = random_obs(spec, 4) | {"mates_mask": th.tensor([[1, 1], [0, 1], [1, 0], [0, 0]])}
    assert net(obs)[0].flatten().tolist() == [-3, -5, -3, 0]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hnp", {}, "Did you mean 'hpn'"),
        ("hpn", {"head": 2}, "Did you mean 'heads'"),
        ("mlp", {"heads": 2}, "Unknown option of network 'mlp'"),
        ("hpn", {"heads": 0}, "heads must be above 0"),
        ("big", {"hidden_size": 0}, "hidden_size must be above 0"),
        ("dpn", {"temperature": 0.0}, "temperature must be above 0"),
        ("gnn", {"pooling": "maxi"}, "Did you mean 'max'"),
        ("sorted", {"distance_feature": "f1, ff2"}, "'ff2'. Did you mean 'f2'"),
        ("attention+hnp", {}, "Did you mean 'hpn'"),
        ("attention+", {}, "Unknown network ''"),
        ("hpn+hpn+hpn", {}, "at most two"),
        ("hpn+updet", {}, "a vector for each entity"),
        ("math:pi", {}, "what register_network returns"),
    ],
)
def test_wrong_names_and_options_are_refused(name, options, message):
    with pytest.raises(EntityError, match=message):
        make_network(name, battle_spec(), **options)
