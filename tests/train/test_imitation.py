"""Recording episodes, and starting from them or from a teacher."""

import shutil
import signal
from functools import partial

import numpy as np
import pytest
import tomli_w
from gymnasium import spaces
from pettingzoo import ParallelEnv

import entity_marl
import policies
from entity_envs import EntityError, EntitySpec, make_vec, wrap
from entity_marl.settings.config import TrainConfig
from entity_marl.sweeps.job import Job
from entity_marl.training.attendant import Stopped
from policies import MAPPO
from policies.imitation.episodes import Episodes
from tests.policies.games import NonMonotonic
from tests.train import bazaar
from tests.train.runs import assert_same_weights
from tests.train.test_resume import at_step, start, stopped
from train.bench.arena import GAMES, forms
from train.cli import main

SCRIPT = "entity_envs.particles.baselines:Assignment"
SPREAD = "particles/simple_spread"
BRIEF = {"worlds": 4, "eval_episodes": 2, "eval_every": 0, "gif": False, "check": False}
FEW_STEPS = {"n_steps": 8, "n_minibatches": 2, "cloning_steps": 6, "imitation_lasts": 0.9}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded") / "episodes"
    assert main(["record", SPREAD, "--policy", SCRIPT, "--episodes", "5", "--out", str(folder)]) == 0
    return folder


def with_changed_episode(recorded, folder, change):
    shutil.copytree(recorded, folder)
    file = Episodes(folder).files()[2]
    arrays = dict(np.load(file))
    change(arrays)
    np.savez(file, **arrays)
    return folder


def test_recorded_episodes_hold_what_was_seen_done_and_paid(tmp_path):
    score = entity_marl.record(forms.orders, forms.fill_orders, tmp_path / "episodes", 20)
    files = sorted((tmp_path / "episodes").glob("*.npz"))
    episodes = [np.load(file, allow_pickle=False) for file in files]
    assert len(episodes) == 20
    assert np.mean([episode["rewards"].sum() for episode in episodes]) == pytest.approx(score.mean_return)
    for episode in episodes:
        wanted, kinds = episode["observations/own"][:-1, 0, 0], episode["observations/items"][:-1, 0, :, 1]
        assert (np.take_along_axis(kinds, episode["actions"].astype(int), 1)[:, 0] == wanted).all()


def test_recording_never_writes_over_episodes(recorded):
    with pytest.raises(EntityError, match="never overwrite"):
        entity_marl.record(SPREAD, "random", recorded, 1)
    assert len(Episodes(recorded)) == 5


def logs_of(game, n_episodes):
    """As a user's own loop would keep them."""
    for seed in range(n_episodes):
        (obs, _), is_over = game.reset(seed=seed), False
        log = {"observations": [], "actions": [], "rewards": []}
        while not is_over:
            log["observations"].append(obs)
            log["actions"].append(int((obs["items"][:, 1] == obs["own"][0]).argmax()))
            obs, reward, *endings, _ = game.step(log["actions"][-1])
            log["rewards"].append(reward)
            is_over = any(endings)
        yield log


def test_a_users_logs_of_a_small_game_teach_a_larger_one_and_the_clone_survives_training(tmp_path):
    assert policies.write_episodes(tmp_path, forms.orders(4), logs_of(forms.orders(4).unwrapped, 40)) == 40
    model = MAPPO("EntityPolicy", make_vec(partial(forms.orders, 12), 8, 0), seed=0, cloning_steps=150)
    worlds, scores = make_vec(partial(forms.orders, 12), 16, 1), []

    def test_each_round(*_):
        if len(model.learner.rollout) == 1:
            scores.append(policies.evaluate(model, worlds, 32).mean_return)
        return True

    model.imitate(tmp_path).learn(5 * 8 * 32, test_each_round)
    best, chance = (policies.evaluate(player, worlds, 32).mean_return for player in (forms.fill_orders, "random"))
    assert len(scores) == 5 and min(scores) > 0.9 * best > 2 * chance


def test_a_teacher_leads_to_an_optimum_that_is_missed_alone():
    def score_with(teacher):
        settings = {"n_steps": 12, "n_minibatches": 2, "cloning_steps": 90, "learning_rate": 5e-3}
        model = MAPPO("EntityPolicy", make_vec(NonMonotonic, 8, 0), seed=0, **settings)
        (model.imitate(teacher) if teacher else model).learn(4000)
        return policies.evaluate(model, model.env, 32).mean_return

    assert score_with(None) < 1
    assert score_with(lambda obs: np.zeros(len(obs["own"]), int)) == 8


@pytest.mark.slow
@pytest.mark.parametrize("game", ["workshop", "throws", "claims", "couriers"])
@pytest.mark.parametrize("from_episodes", [True, False])
def test_a_clone_comes_near_its_script_in_each_form_of_action(game, from_episodes, tmp_path):
    env, script = GAMES[game].env, GAMES[game].script
    if from_episodes:
        entity_marl.record(env, script, tmp_path, 60)
    model = MAPPO("EntityPolicy", make_vec(env, 8, 0), seed=0, cloning_steps=300)
    model.imitate(tmp_path if from_episodes else script).learn(3 * 8 * 32, in_world_steps=True)
    clone, best, chance = (
        policies.evaluate(player, make_vec(env, 16, 1), 128).mean_return for player in (model, script, "random")
    )
    assert (clone - chance) / (best - chance) > 0.7


@pytest.mark.parametrize("memory", [{}, {"frames": 2, "last_action": True}, {"net_arg": {"recurrent": True}}])
@pytest.mark.parametrize("from_episodes", [True, False])
@pytest.mark.sampled(2)
def test_all_forms_together_are_imitated_with_any_memory(memory, from_episodes, tmp_path):
    entity_marl.record(bazaar.make, "random", tmp_path / "episodes", 3, env_arg={"stalls": 2})
    source = tmp_path / "episodes" if from_episodes else "random"
    run = entity_marl.train(
        bazaar.make, steps=160, imitate=source, algo_arg=FEW_STEPS, out=tmp_path / "run", **BRIEF, **memory
    )
    assert np.isfinite(run.metrics[-1]["train/imitation_loss"])


@pytest.mark.slow
@pytest.mark.parametrize("source", ["episodes", SCRIPT])
def test_a_run_that_is_stopped_while_it_imitates_goes_on_as_if_unbroken(source, recorded, tmp_path):
    source = str(recorded) if source == "episodes" else source
    flags = f"{SPREAD} --imitate {source} --algo-arg n_steps=10 n_epochs=1 cloning_steps=6 imitation_lasts=0.9"
    assert start(flags, tmp_path / "whole") == 0
    assert main(["resume", str(stopped(flags, tmp_path / "broken")), "--imitate", source]) == 0
    assert_same_weights(tmp_path / "broken", tmp_path / "whole")


def illegal(arrays):
    arrays["observations/action_mask"][3, 1, arrays["actions"][3, 1]] = 0


def outside(arrays):
    arrays["actions"][3, 1] = 9


def cut_short(arrays):
    arrays["rewards"] = arrays["rewards"][:4]


@pytest.mark.parametrize(
    ("change", "message"), [(illegal, "step 3.*agent_1.*legal"), (outside, "agent_1 chose 9"), (cut_short, "rewards")]
)
def test_a_faulty_episode_is_refused_by_name_before_a_run_is_made(change, message, recorded, tmp_path):
    folder = with_changed_episode(recorded, tmp_path / "faulty", change)
    with pytest.raises(EntityError, match=message) as refusal:
        entity_marl.train(SPREAD, steps=64, imitate=folder, out=tmp_path / "run", **BRIEF)
    assert Episodes(folder).files()[2].name in str(refusal.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"env": "exchangeable/convoy"}, "another game.*landmarks"), ({"env": SPREAD, "algo": "qmix"}, "mappo")],
)
def test_episodes_that_cannot_be_used_are_refused(settings, message, recorded, tmp_path):
    with pytest.raises(EntityError, match=message):
        entity_marl.train(steps=64, imitate=recorded, out=tmp_path / "run", **settings, **BRIEF)
    assert not (tmp_path / "run").exists()


class Duel(ParallelEnv):
    """Each agent sees its own number. The last one leaves after a step, and the others after three."""

    possible_agents = ("red_0", "red_1", "blue_0", "blue_1")

    def __init__(self):
        self.metadata = {}

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return self._seen(), {}

    def step(self, actions):
        self.time += 1
        seen, over = self._seen(), {agent: self.time == 3 or agent == "blue_1" for agent in self.agents}
        self.agents = [agent for agent in self.agents if not over[agent]]
        return seen, dict.fromkeys(over, 1.0), over, dict.fromkeys(over, False), {}

    def _seen(self):
        return {agent: {"own": [self.possible_agents.index(agent)]} for agent in self.agents}


def duel():
    teams = {"red": Duel.possible_agents[:2], "blue": Duel.possible_agents[2:]}
    return wrap(Duel(), EntitySpec(["number"]), dict, teams=teams)


def log_of_a_duel():
    game, log = Duel(), {"observations": [], "actions": []}
    obs, _ = game.reset()
    while game.agents:
        log["observations"].append(obs)
        log["actions"].append({agent: int("blue" in agent) for agent in game.agents})
        obs, *_ = game.step(log["actions"][-1])
    return log


def test_only_one_team_of_a_game_is_kept_and_an_agent_may_leave(tmp_path):
    policies.write_episodes(tmp_path / "red", duel(), [log_of_a_duel()])
    policies.write_episodes(tmp_path / "blue", duel(), [log_of_a_duel()], teams=["blue", "red"])
    entity_marl.record(duel, "random", tmp_path / "recorded", 1)
    [red], [blue], [played] = (Episodes(tmp_path / name) for name in ("red", "blue", "recorded"))
    assert red.obs["own"][0].ravel().tolist() == played.obs["own"][0].ravel().tolist() == [0, 1]
    assert blue.obs["own"][0].ravel().tolist() == [2, 3]
    assert blue.obs["alive"][..., 0].tolist() == blue.actions.tolist() == [[1, 1], [1, 0], [1, 0]]


def test_refused_logs_leave_room_for_the_mended_ones(tmp_path):
    with pytest.raises(EntityError, match="Episode 1"):
        policies.write_episodes(tmp_path, duel(), [log_of_a_duel(), {"moves": []}])
    assert policies.write_episodes(tmp_path, duel(), [log_of_a_duel()]) == 1


def test_a_teacher_is_asked_nothing_once_it_has_faded_whatever_the_curriculum_or_the_calls():
    asked_at = []

    def teacher(obs):
        asked_at.append(model.world_steps)
        return np.zeros(len(obs["own"]), int)

    worlds = make_vec(SPREAD, 4, 0, [{"N": 2}, {"N": 3}], curriculum=lambda done: [1, done > 0.7])
    settings = FEW_STEPS | {"imitation_lasts": 0.2, "n_epochs": 1}
    model = MAPPO("EntityPolicy", worlds, seed=0, **settings).imitate(teacher)
    model.learn(320, in_world_steps=True).learn(64, reset_num_timesteps=False, in_world_steps=True)
    assert 0 < max(asked_at) < 100
    asked_at.clear()
    model.learn(64, in_world_steps=True)
    assert not asked_at


@pytest.mark.slow
def test_a_run_resumes_with_episodes_that_have_moved(recorded, tmp_path):
    folder = shutil.copytree(recorded, tmp_path / "episodes")
    flags = f"{SPREAD} --imitate {folder} --algo-arg n_steps=10 n_epochs=1 cloning_steps=6 imitation_lasts=0.9"
    run = stopped(flags, tmp_path / "run")
    assert main(["resume", str(run), "--imitate", str(folder.rename(tmp_path / "moved"))]) == 0


@pytest.mark.slow
def test_a_sweep_starts_from_a_shipped_player_and_resumes_with_its_teacher(tmp_path):
    settings = BRIEF | {"env": SPREAD, "steps": 240, "imitate": SCRIPT, "init_from": "shipped/spread"}
    (tmp_path / "sweep.toml").write_text(tomli_w.dumps(settings))
    assert main(["sweep", str(tmp_path / "sweep.toml"), "--out", str(tmp_path / "sweep"), "--dry-run"]) == 0

    job = Job(TrainConfig.from_dict(settings | {"algo_arg": FEW_STEPS}), tmp_path / "run")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        at_step(patch, 112, lambda: signal.raise_signal(signal.SIGTERM))
        job.train()
    job.train()
    assert entity_marl.Run(tmp_path / "run").finished
