"""Categories, angles, links and choices that depend on each other keep a network's symmetries, and can be learned."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch as th

import entity_marl
import policies
from entity_envs import EntityError, make_vec
from entity_envs.spec import Paired
from entity_marl.settings.algorithms import ALGORITHMS
from policies.actions import Discrete
from policies.layers.hearing import CHOSEN, TAKEN
from policies.networks.registry import NETWORKS
from tests.train import bazaar
from tests.train.test_pairs import BRIEF
from train.bench.arena import GAMES, forms, play_arena

PLAIN = dict.fromkeys(["categories", "angles", "links", "exclusive", "hybrid", "waits"], False)
SPEC = replace(bazaar.with_more_parts(bazaar.spec_of_bazaar(stalls=4)), n_agents=3)
HEARS = {"in_turn": True, "in_order": True}


def random_obs(spec, batch=6):
    obs = {}
    for key, names in spec.features.items():
        shape = (batch, *spec.rows_of(key))
        columns = [th.randint(bazaar.KINDS, shape) if name == "kind" else th.randn(shape) for name in names]
        obs[key] = th.stack(columns, -1).double()
        if key != "own":
            obs[f"{key}_mask"] = (th.rand(shape) < 0.8).to(th.int8)
    return obs | {key: th.randint(2, (batch, spec.n_actions)).double() for key in (TAKEN, CHOSEN)}


@pytest.mark.parametrize("name", ["hpn", "geo", "dpn", "hpn-set", "sorted"])
def test_scores_follow_their_rows_and_pairs_and_hidden_ones_count_for_nothing(name):
    network = policies.make_network(name, SPEC, **HEARS).double()
    obs = random_obs(SPEC)
    rows = {"stalls": th.tensor([2, 0, 3, 1]), "carts": th.tensor([1, 0])}
    order = Discrete(None, SPEC).order_of(rows)
    moved = obs | {key: obs[key][:, order] for key in (TAKEN, CHOSEN)}
    for key in SPEC.sets:
        ends = (SPEC.links[key].source, SPEC.links[key].target) if key in SPEC.links else (key,)
        moved[key] = th.where(obs[f"{key}_mask"].unsqueeze(-1) != 0, obs[key], th.nan)
        for axis, end in enumerate(ends, 1):
            for each in (key, f"{key}_mask"):
                moved[each] = moved[each].index_select(axis, rows[end])

    visible = th.ones(6, SPEC.n_actions, dtype=th.bool)
    for action in SPEC.actions:
        if hasattr(action, "group"):
            visible[:, SPEC.action_slices[action.name]] = (
                obs[f"{action.group}_mask"].flatten(1).repeat_interleave(action.size, 1) != 0
            )
    expected, found = network(obs)[0][:, order], network(moved)[0]
    th.testing.assert_close(found[visible[:, order]], expected[visible[:, order]])
    assert found.isfinite().all()


@pytest.mark.parametrize("mirrored", [False, True])
def test_geo_turns_and_mirrors_with_angles_odd_features_links_and_what_it_has_heard(mirrored):
    network = policies.make_network("geo", SPEC, **HEARS).double()
    obs = random_obs(SPEC)
    obs |= {f"{group}_mask": th.ones_like(obs[f"{group}_mask"]) for group in SPEC.groups}
    move, push = SPEC.action_slices["move"], SPEC.action_slices["push"]

    def of_actions(amounts):
        """A quarter turn to the left, after any mirror in the first axis."""
        amounts = amounts.clone()
        if mirrored:
            amounts[:, move] = amounts[:, move][:, [0, 3, 2, 1]]
            amounts[:, push] *= th.tensor([1, -1])
        amounts[:, move] = amounts[:, move].roll(1, 1)
        amounts[:, push] = amounts[:, push].flip(1) * th.tensor([-1, 1])
        return amounts

    sign = -1 if mirrored else 1
    turned = obs | {key: of_actions(obs[key]) for key in (TAKEN, CHOSEN)}
    for key in ("own", "stalls", "carts"):
        columns = dict(zip(SPEC.features[key], obs[key].unbind(-1), strict=True))
        columns |= {"heading": sign * columns["heading"] + th.pi / 2, "spin": sign * columns["spin"]}
        if key != "own":
            columns |= {"dx": -sign * columns["dy"], "dy": columns["dx"]}
        turned[key] = th.stack(list(columns.values()), -1)
    scores = network(obs)[0]
    th.testing.assert_close(network(turned)[0], of_actions(scores))
    spun = obs | {"own": obs["own"] * th.tensor([1, -1, 1])}
    assert not th.allclose(network(spun)[0], scores)


def test_a_part_depends_on_the_parts_before_it_and_on_no_other():
    network = policies.make_network("hpn", SPEC, in_order=True).double()
    obs = random_obs(SPEC)
    scores = network(obs)[0]
    for changed, span in enumerate(SPEC.part_slices):
        other = obs[CHOSEN].clone()
        other[:, span] = 1 - other[:, span]
        differs = (network(obs | {CHOSEN: other})[0] != scores).any(0)
        assert [bool(differs[part].any()) for part in SPEC.part_slices] == [index > changed for index in range(3)]


@pytest.mark.parametrize("name", ["hpn", "geo"])
def test_no_weight_depends_on_a_count(name):
    larger = replace(bazaar.with_more_parts(bazaar.spec_of_bazaar(stalls=9)), n_agents=7)
    policies.make_network(name, larger, **HEARS).load_state_dict(
        policies.make_network(name, SPEC, **HEARS).state_dict()
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_reads_the_forms_or_says_that_it_scores_no_pairs(name):
    spec = SPEC
    if name in ("updet", "asn"):
        with pytest.raises(EntityError, match=f"{name}' can't score pairs"):
            policies.make_network(name, spec)
        spec = spec.with_actions([action for action in spec.actions if not isinstance(action, Paired)])
    network = policies.make_network(name, spec, **HEARS).double()
    obs = random_obs(spec)
    other = obs | {"rival": obs["rival"] + 1}
    assert not th.allclose(network(obs)[0], network(other)[0])


def _model(algo="mappo", n_worlds=4, in_turn=True, **options):
    worlds = make_vec(bazaar.make, n_worlds, 0, options)
    arguments = {"network_kwargs": {"in_turn": in_turn}}
    return getattr(policies, algo.upper())("EntityPolicy", worlds, n_steps=8, seed=0, policy_kwargs=arguments)


def test_an_update_finds_the_probabilities_with_which_the_team_chose():
    model = _model()
    model.policy.actor.scale_output(100)
    model.learning_rate = 0.0
    model.learn(200, log_interval=None)
    assert model.logger.name_to_value["train/approx_kl"] < 1e-8


def test_the_order_of_the_agents_carries_no_meaning_and_the_encoder_runs_once():
    model = _model(waits=False)
    model.policy.actor.scale_output(100)
    obs = model.env.reset()
    seats = np.arange(12).reshape(4, 3)[:, [2, 0, 1]].ravel()
    moved = {key: array[seats] for key, array in obs.items()} | {"agent_id": obs["agent_id"]}
    calls = []
    model.policy.actor.input_layer.register_forward_hook(lambda *_: calls.append(1))
    actions, _ = model.predict(obs, deterministic=True)
    assert len(calls) == 1
    np.testing.assert_allclose(model.predict(moved, deterministic=True)[0], actions[seats], atol=1e-5)
    with pytest.raises(EntityError, match="whole teams"):
        model.predict({key: array[0] for key, array in obs.items()})


def test_a_waiting_agent_costs_no_forward_pass():
    model = _model(in_turn=False, exclusive=False)
    seen = []
    for network in (model.policy.actor, model.policy.critic.network):
        network.input_layer.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].reshape(-1, 3)))
    model.learn(400)
    is_blank = (th.cat(seen) == 0).all(1).float()
    assert is_blank.mean() < 0.05  # An episode may begin with nobody in play. Two fifths of the seats wait.


def test_more_agents_than_exclusive_rows_need_another_action():
    worlds = make_vec(forms.claims, 2, env_kwargs={"agents": 4, "targets": 3})
    for player in ("random", policies.MAPPO("EntityPolicy", worlds)):
        with pytest.raises(EntityError, match=r"taken every row.*Invariant"):
            policies.evaluate(player, worlds, 2)


def test_a_score_says_that_teammates_heard_each_other(tmp_path):
    run = entity_marl.train(forms.claims, steps=64, eval_episodes=4, gif=False, out=tmp_path / "run")
    run.player().save(tmp_path / "player")
    assert run.score["in_turn"]
    texts = [str(run.evaluate(2)), (tmp_path / "player/README.md").read_text(), *entity_marl.report(run.path).notes]
    assert sum("chose in turn" in text for text in texts) == 3


@pytest.mark.parametrize("form", ["categories", "links", "hybrid", "exclusive", "in_turn", "waits"])
@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.sampled(7)
def test_a_learner_trains_with_a_form_or_refuses_it_as_its_table_says(algo, form, tmp_path):
    brief = {name: value for name, value in BRIEF.items() if name in ALGORITHMS[algo].settings()}
    if algo == "dqn":
        del brief["n_steps"]
    if "permuted_copies" in ALGORITHMS[algo].settings():
        brief["permuted_copies"] = 1
    settings = {"algo": algo, "algo_arg": brief, "steps": 40, "worlds": 2, "eval_episodes": 1, "gif": False}
    settings |= (
        {"net_arg": {"in_turn": True}, "env_arg": PLAIN} if form == "in_turn" else {"env_arg": PLAIN | {form: True}}
    )
    in_table = {"waits": "waiting"}.get(form, form) in {*ALGORITHMS[algo].forms, "categories"}
    if in_table or algo in ("mappo", "ippo"):
        assert entity_marl.train(bazaar.make, out=tmp_path, **settings).finished
        return
    with pytest.raises(EntityError, match="mappo"):
        entity_marl.train(bazaar.make, out=tmp_path, **settings)


@pytest.mark.slow
def test_an_exported_team_takes_another_size_and_its_samples_keep_the_rules(tmp_path):
    model = _model()
    model.play = "sampled"
    policies.export_onnx(model, tmp_path / "actor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "actor.onnx")
    names = [output.name for output in session.get_outputs()]
    with closing(make_vec(bazaar.make, 1, 0, {"stalls": 2, "waits": False})) as worlds:
        obs = worlds.reset()
        for _ in range(30):  # The game asserts that no two take one stall.
            taken, actions = np.zeros((1, obs["action_mask"].shape[1]), np.float32), []
            for seat in range(3):
                given = {key: array[[seat]] for key, array in obs.items()} | {"taken": taken}
                inputs = {each.name: given[each.name] for each in session.get_inputs()}
                outputs = dict(zip(names, session.run(None, inputs), strict=True))
                taken = outputs["next_taken"]
                actions.append(outputs["sampled_action"][0])
            obs, *_ = worlds.step(np.array(actions))
    assert taken[0, : worlds.action_space.parts[0].n].sum() == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "steps"),
    [
        ("orders", 1000),
        ("lookout", 3000),
        ("workshop", 2000),
        ("claims", 1000),
        ("claims-in-turn", 2000),
        ("throws", 6000),
    ],
)
def test_a_form_is_learned_with_no_flags_and_holds_at_a_larger_size(game, steps, tmp_path):
    assert GAMES[game].larger
    [row] = play_arena([game], 1, tmp_path, steps=steps, eval_episodes=64)
    assert (row["score"] - row["random"]) / (row["script"] - row["random"]) > 0.85
    assert (row["larger"] - row["larger random"]) / (row["larger script"] - row["larger random"]) > 0.85
