"""Coordination graphs against brute force, and on a game that needs them."""

import itertools

import numpy as np
import pytest
import torch as th

import policies
from entity_envs import EntityError, make_vec
from entity_envs.spaces import take
from policies import VDN
from policies.team.dcg import DCG, coordination
from policies.team.dcg.casec import CASEC
from tests.envs.toys import squad
from tests.policies.games import NonMonotonic
from tests.policies.skirmish import briefly_trained, skirmish, stored_batch
from tests.policies.tasks import pick_weakest

WORLDS, AGENTS, ACTIONS = 60, 4, 3
JOINT = th.tensor(list(itertools.product(range(ACTIONS), repeat=AGENTS)))
PAIRS = list(itertools.combinations(range(AGENTS), 2))


def random_graph(alive=0.8):
    y, z = th.randn(2, WORLDS, AGENTS, ACTIONS, 2).double()
    legal = (th.rand(WORLDS, AGENTS, ACTIONS) < 0.7).scatter(-1, th.randint(ACTIONS, (WORLDS, AGENTS, 1)), True)
    utilities, alive = th.randn(WORLDS, AGENTS, ACTIONS).double(), th.rand(WORLDS, AGENTS) < alive
    return coordination.Graph(utilities, th.cat([y, z], -1), th.cat([z, y], -1), legal, alive)


def table(graph, i, j):
    return graph.left[:, i] @ graph.right[:, j].mT


def brute_force(graph, pairs):
    """The value of every joint action [worlds, joint], and whether it is legal."""
    values = sum(graph.alive[:, [i]] * graph.utilities[:, i, JOINT[:, i]] for i in range(AGENTS)) / AGENTS
    for i, j in pairs:
        both = graph.alive[:, [i]] & graph.alive[:, [j]]
        values = values + both * table(graph, i, j)[:, JOINT[:, i], JOINT[:, j]] / len(PAIRS)
    return values, th.stack([graph.legal[:, i, JOINT[:, i]] for i in range(AGENTS)]).all(0)


def shortfall(graph, pairs, rounds):
    """How far max-sum's joint action is below the best legal one, in each world."""
    edges = th.zeros(AGENTS, AGENTS, dtype=th.bool)
    edges[tuple(zip(*pairs, strict=True))] = True
    chosen = graph.best_actions((edges | edges.T) & graph.pairs(), rounds)
    values, legal = brute_force(graph, pairs)
    is_chosen = (chosen.unsqueeze(1) == JOINT).all(-1)
    assert legal[is_chosen].all()
    return values.masked_fill(~legal, -th.inf).amax(1) - values[is_chosen]


def test_the_teams_value_is_the_mean_utility_plus_the_mean_payoff():
    graph = random_graph()
    values = th.cat([graph.value(joint.expand(WORLDS, -1)) for joint in JOINT], 1)
    th.testing.assert_close(values, brute_force(graph, PAIRS)[0])


@pytest.mark.parametrize("tree", [[(0, 1), (1, 2), (2, 3)], [(0, 2), (1, 2), (2, 3)], [(0, 3)]])
def test_max_sum_is_exact_without_cycles(tree, monkeypatch):
    monkeypatch.setattr(coordination, "_TABLE_ENTRIES_AT_ONCE", 2000)
    assert shortfall(random_graph(), tree, rounds=3).max() < 1e-9


def test_on_the_full_graph_more_rounds_never_hurt_and_mostly_find_the_best():
    graph = random_graph(alive=1)
    none, few, many = (shortfall(graph, PAIRS, rounds) for rounds in (0, 2, 8))
    assert (many <= few + 1e-9).all() and (few <= none + 1e-9).all()
    assert (many < 1e-9).double().mean() > 0.85 > 0.5 > (none < 1e-9).double().mean()


def test_variances_are_over_the_partners_legal_actions():
    graph = random_graph()
    expected = th.zeros(WORLDS, AGENTS, ACTIONS, AGENTS).double()
    for world, (i, j) in itertools.product(range(WORLDS), itertools.permutations(range(AGENTS), 2)):
        if graph.alive[world, i] and graph.alive[world, j]:
            variances = table(graph, i, j)[world][:, graph.legal[world, j]].var(1, correction=0)
            expected[world, i, :, j] = variances * graph.legal[world, i]
    th.testing.assert_close(graph.variances(), expected, atol=1e-6, rtol=1e-6)


def test_casec_joins_the_living_pairs_whose_payoffs_vary_most():
    policy = briefly_trained(CASEC, env=skirmish(n_agents=AGENTS), world_steps=0).policy
    graph = random_graph()
    graph.legal[..., :2] = True  # An agent with one legal action varies nothing, and its edges would tie.
    influence = graph.variances().amax(2)
    for world, edges in enumerate(policy.edges(graph)):
        living = itertools.permutations(graph.alive[world].nonzero().flatten().tolist(), 2)
        strongest = sorted(living, key=lambda edge: -influence[world][edge])[:4]  # 2 floor(0.3 x 16 / 2)
        assert set(map(frozenset, edges.nonzero().tolist())) == set(map(frozenset, strongest))
        assert th.equal(edges, edges.T)


def test_casecs_payoffs_add_both_utilities_without_training_them():
    sparse, full = (briefly_trained(learner, world_steps=0).policy for learner in (CASEC, DCG))
    scores, flags = th.randn(5, 3, 13, 9, requires_grad=True), th.ones(5, 3, 13)
    with_utilities, plain = (
        table(policy.graph(scores.flatten(2), flags, flags[..., :1]), 0, 2) for policy in (sparse, full)
    )
    th.testing.assert_close(with_utilities, plain + scores[:, 0, :, None, 0] + scores[:, 2, None, :, 0])
    assert not th.autograd.grad(with_utilities.sum(), scores)[0][..., 0].any()


def test_casecs_penalty_flattens_the_payoffs():
    free, flat = (briefly_trained(CASEC, world_steps=80, learning_rate=3e-3, sparsity_penalty=w) for w in (0, 100))
    batch = stored_batch(free)
    assert flat.learner.losses(batch)["payoff_variance"] < free.learner.losses(batch)["payoff_variance"] / 2


@pytest.mark.parametrize(("learner", "optimum"), [(DCG, 8), (CASEC, 8), (VDN, 0)])
@pytest.mark.slow
def test_relative_overgeneralisation(learner, optimum):
    settings = {"learning_rate": 5e-3, "batch_size": 32, "train_freq": 8, "exploration_final_eps": 1.0}
    env = make_vec(NonMonotonic, 8, seed=0)
    model = briefly_trained(learner, env=env, world_steps=1600, buffer_size=500, **settings)
    assert policies.evaluate(model, env, 8).mean_return == optimum


@pytest.mark.parametrize("learner", [DCG, CASEC])
def test_it_chooses_legal_actions_for_each_world_apart_and_only_for_whole_teams(learner):
    model, env = briefly_trained(learner), skirmish()
    assert policies.evaluate(model, env, 10).episodes == 10
    obs = env.reset()
    assert (model.predict(take(obs, slice(3, 6)))[0] == model.predict(obs)[0][3:]).all()
    for slots in (0, slice(4), slice(1, 4), np.array([0, 3, 1, 4, 2, 5])):
        with pytest.raises(EntityError, match="whole teams"):
            model.predict(take(obs, slots))


def test_bad_settings_are_refused():
    with pytest.raises(EntityError, match="at least two agents"):
        DCG("EntityPolicy", pick_weakest())
    for name, value in [("edge_share", 1.5), ("payoff_rank", 0), ("max_sum_rounds", 0)]:
        with pytest.raises(EntityError, match=name):
            briefly_trained(CASEC, policy_kwargs={name: value})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("learner", [DCG, CASEC])
def test_a_coordination_graph_asks_for_no_state(learner):
    assert learner("EntityPolicy", make_vec(squad)).state_spec is None
