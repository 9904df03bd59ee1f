"""Every registered network keeps what it promises."""

import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from entity_envs import EntityError, EntitySpec, Group, Pooled
from policies import make_network
from policies.networks.registry import NETWORKS
from tests.policies.samples import battle_spec, quick, random_obs, shuffled, specs

every_network = pytest.mark.parametrize("name", NETWORKS)


def build(name, spec, recurrent=True):
    th.manual_seed(0)
    return make_network(name, spec, recurrent, hidden_size=12).double().eval()


@pytest.mark.parametrize("name", [name for name, kind in NETWORKS.items() if kind.invariant])
@quick
@given(spec=specs(), recurrent=st.booleans())
def test_symmetry_holds_on_any_spec(name, spec, recurrent):
    net, obs = build(name, spec, recurrent), random_obs(spec, 3, 4)
    reordered, actions = shuffled(spec, obs)
    promised = actions if NETWORKS[name].equivariant else th.arange(spec.n_actions)[spec.action_slices["move"]]
    columns = slice(None) if NETWORKS[name].equivariant else promised
    th.testing.assert_close(net(reordered)[0][..., columns], net(obs)[0][..., promised])


@every_network
def test_no_claim_is_left_unmade_or_false(name):
    spec = battle_spec()
    net, obs = build(name, spec), random_obs(spec, 3, 4)
    reordered, actions = shuffled(spec, obs)
    before, after = net(obs)[0], net(reordered)[0]
    shapes = [[p.shape for p in n.parameters()] for n in (net, build(name, battle_spec(8, 9)))]
    kind = NETWORKS[name]
    assert th.allclose(after[..., :6], before[..., :6]) == kind.invariant
    assert th.allclose(after, before[..., actions]) == kind.equivariant
    assert (shapes[0] == shapes[1]) == kind.size_free


@every_network
@quick
@given(spec=specs(), garbage=st.sampled_from([th.nan, th.inf, 1e30]), visible=st.sampled_from([0, 0.5]))
def test_hidden_rows_count_for_nothing(name, spec, garbage, visible):
    net, obs = build(name, spec), random_obs(spec, 2, 3, visible=visible)
    dirty = obs | {key: obs[key].masked_fill(obs[f"{key}_mask"].unsqueeze(-1) == 0, garbage) for key in spec.groups}
    scores = net(dirty)[0]
    assert scores.shape == (2, 3, spec.n_actions)
    th.testing.assert_close(scores, net(obs)[0])
    scores.sum().backward()
    assert all(p.grad.isfinite().all() for p in net.parameters() if p.grad is not None)


@pytest.mark.parametrize("name", [name for name, kind in NETWORKS.items() if kind.size_free])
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
def test_no_tensor_is_made_on_the_wrong_device(name):
    net = build(name, battle_spec()).to("meta")
    obs = {key: value.to("meta") for key, value in random_obs(battle_spec(), 2, 3).items()}
    scores, hidden = net(obs, None, th.zeros(2, 3, dtype=th.bool, device="meta"))
    assert scores.is_meta and hidden.is_meta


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
    ],
)
def test_wrong_names_and_options_are_refused(name, options, message):
    with pytest.raises(EntityError, match=message):
        make_network(name, battle_spec(), **options)
