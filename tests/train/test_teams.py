"""Runs of several teams, of self-play and on mixtures, from the command line and from Python."""

import csv
import json
import shutil
import signal
from pathlib import Path

import pytest

import entity_marl
from entity_envs import EntityError, EntitySpec, Invariant, wrap
from entity_marl.restoring import resolve_teams
from entity_marl.settings.code import named
from entity_marl.settings.config import TrainConfig
from entity_marl.store.checkpoints import Checkpoints
from entity_marl.training.team import TeamRun
from tests.envs.contests import Duel, duel, fair_duel, shooting_range
from tests.envs.toys import LAYOUT, Squad, toy_spec
from tests.train.runs import assert_same_run
from train.cli import main

DUEL = "tests.envs.contests:duel"
LEARNS = {"algo": "ippo", "worlds": 16, "algo_arg": {"n_steps": 4, "learning_rate": 0.01}, "eval_episodes": 20}
QUICK = "--steps 600 --worlds 4 --eval-episodes 4 --eval-every 400 --no-gif"
TAG = "particles/simple_tag --env-arg max_cycles=7"
MAPPO = "--algo mappo --algo-arg n_steps=10 n_epochs=1 n_minibatches=2"
IQL_PREY = "--team-arg prey.algo=iql prey.algo-arg.batch_size=4 prey.frames=2"


def cli(line):
    return main(line.split())


def score(capsys, line):
    capsys.readouterr()
    assert cli(f"eval {line} --json") == 0
    return json.loads(capsys.readouterr().out)


def choice(run, team):
    model = run.model(team=team)
    return int(model.predict(model.get_env().reset(), deterministic=True)[0][0])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def rivals(tmp_path_factory):
    blue = {"algo": "ppo", "algo_arg": {"n_steps": 4, "batch_size": 32, "learning_rate": 0.01}}
    out = tmp_path_factory.mktemp("rivals")
    return entity_marl.train(duel, teams=["red", "blue"], team_arg={"blue": blue}, steps=6000, out=out, **LEARNS)


@pytest.fixture(scope="module")
def tag(tmp_path_factory):
    out = tmp_path_factory.mktemp("tag")
    assert cli(f"train {TAG} --teams adversary agent {MAPPO} {IQL_PREY} {QUICK} --gif --out {out}") == 0
    return out


@pytest.mark.slow
def test_two_teams_with_learners_of_their_own_reach_the_saddle_point(rivals):
    assert (choice(rivals, "red"), choice(rivals, "blue")) == (0, 0)
    assert [type(rivals.model(team=team)).__name__ for team in ("red", "blue")] == ["IPPO", "PPO"]
    scores = [rivals.evaluate(100, team=team) for team in ("red", "blue")]
    assert [each.mean_return for each in scores] == pytest.approx([1, -1], abs=0.1)
    assert [(each.team, each.opponent) for each in scores] == [("red", "rivals"), ("blue", "rivals")]
    assert rivals.evaluate(600, team="red", opponent="random").mean_return == pytest.approx(2, abs=0.15)
    assert entity_marl.Run(rivals.path, team="blue").metrics[-1]["mean_return"] < 0 < rivals.metrics[-1]["mean_return"]


@pytest.mark.slow
def test_a_team_finds_its_best_response_to_a_frozen_run_and_keeps_a_copy_of_it(rivals, capsys):
    shutil.copytree(rivals.path, "frozen")
    against = {
        opponent: entity_marl.train(duel, teams=["blue", "red"], opponent=opponent, steps=2000, **LEARNS)
        for opponent in ("frozen", "random")
    }
    shutil.rmtree("frozen")
    assert [choice(run, "blue") for run in against.values()] == [0, 1]
    assert against["frozen"].resume(2500).evaluate(100).mean_return == pytest.approx(-1, abs=0.1)
    line = f"{rivals.path} --env {DUEL} --team red --opponent {against['random'].path}"
    assert score(capsys, line)["mean_return"] == pytest.approx(2, abs=0.1)


@pytest.mark.slow
def test_self_play_finds_what_nothing_beats_on_both_sides():
    run = entity_marl.train(fair_duel, teams=["red", "blue"], self_play=True, pool=3, steps=6000, **LEARNS)
    assert (choice(run, "red"), choice(run, "blue")) == (0, 0)
    assert run.evaluate(100, team="blue", opponent=run).mean_return == pytest.approx(0, abs=0.1)
    pool = Checkpoints(run.path / "checkpoints").latest()["training"]["pool"]
    assert [each["metrics"]["steps"] // 2000 for each in pool] == [0, 1, 2]


@pytest.mark.slow
def test_each_team_has_its_files_and_is_scored_and_exported_at_any_size(tag, capsys):
    for team in ("predators", "prey"):
        assert {"metrics.csv", "team.gif", "curve.png"} <= {path.name for path in (tag / f"team-{team}").iterdir()}
        recorded = json.loads((tag / f"team-{team}" / "evaluation.json").read_text())
        assert score(capsys, f"{tag} --team {team} --episodes 4")["mean_return"] == recorded["mean_return"]
    assert score(capsys, f"{tag}/team-predators --team agent --episodes 4")["mean_return"] == recorded["mean_return"]
    assert score(capsys, f"{tag} --team prey --env-arg num_good=2 num_adversaries=6 --episodes 2")["team"] == "prey"
    assert score(capsys, f"{tag} --opponent script --episodes 2")["opponent"] == "script"
    assert entity_marl.Run(tag).export(team="prey") == tag / "team-prey" / "actor.onnx"


def test_a_runs_config_file_repeats_it(tag):
    assert cli(f"train --config {tag}/config.toml --no-gif --out again") == 0
    for team in ("team-predators", "team-prey"):
        assert_same_run(Path("again", team), tag / team)


@pytest.mark.parametrize(
    "flags",
    [
        f"{TAG} --teams predators prey {MAPPO} {IQL_PREY}",
        f"{TAG} --teams prey predators --algo ppo --algo-arg n_steps=10 batch_size=20 n_epochs=1",
        f"{TAG} --teams predators --opponent OTHER {MAPPO} --last-action",
        f"smax/3m --env-arg max_steps=7 --self-play --pool 4 {MAPPO}",
        f"particles/simple_spread --mix N=2,4 --curriculum {MAPPO} --net-arg recurrent=true",
        "particles/simple_spread --mix N=2,3 --algo set-qmix --algo-arg batch_size=4",
        "particles/simple_spread --mix N=2,3 --algo-arg n_steps=10 batch_size=50 n_epochs=1",
    ],
    ids=["rivals", "stock rivals", "frozen", "self-play", "curriculum", "mixed replay", "stock mixture"],
)
@pytest.mark.slow
def test_a_run_that_dies_while_it_saves_resumes_exactly(flags, tag):
    flags = flags.replace("OTHER", str(tag))
    assert cli(f"train {flags} {QUICK} --out whole") == 0
    save = TeamRun.save

    def save_or_die(trainee, state, steps, **options):
        if steps[0] > 350 and trainee.config.teams[:1] == entity_marl.Run("whole").config.teams[-1:]:
            raise KeyboardInterrupt  # Any team before the last has its newer checkpoint.
        save(trainee, state, steps, **options)
        if steps[0] > 350 and len(steps) == 1:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TeamRun, "save", save_or_die)
        assert cli(f"train {flags} {QUICK} --out broken") == 128 + signal.SIGINT
    assert cli("resume broken") == 0
    folders = [path.parent for path in Path("whole").rglob("metrics.csv")]
    assert len(folders) == 1 + ("--teams p" in flags and "--opponent" not in flags)
    for folder in folders:
        assert_same_run(Path("broken", *folder.parts[1:]), folder)


@pytest.mark.slow
def test_a_callback_follows_each_team_and_may_end_the_whole_run():
    seen = set()

    def watch(locals, globals):
        seen.add(id(locals["self"]))
        return locals["self"].num_timesteps < 1000

    run = entity_marl.train(duel, teams=["red", "blue"], steps=9000, callback=watch, **LEARNS)
    assert len(seen) == 2
    assert run.finished
    assert 400 < run.config.steps <= 1008
    assert run.resume(1500, callback=[]).metrics[-1]["steps"] >= 1500


@pytest.mark.slow
def test_a_mixture_is_scored_and_reported_on_each_variant_and_on_others(capsys):
    assert cli(f"train particles/simple_spread --mix N=2,4 {MAPPO} {QUICK} --gif --out runs/mixed") == 0
    assert cli(f"train particles/simple_spread --env-arg N=4 {MAPPO} {QUICK} --out runs/four") == 0
    run = entity_marl.Run("runs/mixed")
    assert (run.metrics[-1]["steps"], run.metrics[-1]["episodes"]) == (600, 600 / 25)
    each = run.evaluate(4).variants
    assert each["N=4"].sum_return == pytest.approx(4 * each["N=4"].mean_return)
    assert list(score(capsys, "runs/mixed --mix N=3,7 --episodes 2")["variants"]) == ["N=3", "N=7"]
    assert "variants" not in score(capsys, "runs/mixed --env-arg N=4 --episodes 2")
    for flag, figure, remark in (("", "mean_return", ""), ("--sum", "sum_return", ", summed over agents")):
        assert cli(f"report runs {flag}") == 0
        rows = {
            (row["task"], row["method"]): row
            for row in csv.DictReader(Path("runs/report/scores.csv").read_text().splitlines())
        }
        four = f"particles/simple_spread (N=4){remark}"
        assert len(rows) == 4
        assert (four, "mappo geo") in rows
        assert float(rows[four, "mappo geo, mixed"]["mean_return"]) == pytest.approx(getattr(each["N=4"], figure), 1e-5)


def test_python_mixes_factories_and_any_sequence_of_options():
    def wide():
        return shooting_range(6)

    assert list(entity_marl.train([shooting_range, wide], steps=64, **LEARNS).evaluate(2).variants) == [
        "tests.envs.contests:shooting_range",
        named(wide),
    ]
    run = entity_marl.train(shooting_range, mix={"n_targets": range(2, 5)}, steps=64, **LEARNS)
    assert run.resume(128).config.mix == {"n_targets": [2, 3, 4]}


def test_a_report_keeps_the_teams_apart(tag, capsys):
    assert cli(f"report {tag} --out report") == 0
    rows = csv.DictReader(Path("report/scores.csv").read_text().splitlines())
    assert [(row["task"].partition(", ")[2], row["method"]) for row in rows] == [
        ("predators against iql geo", "mappo geo"),
        ("prey against mappo geo", "iql geo"),
    ]


@pytest.mark.slow
def test_crossplay_scores_every_pair(rivals, capsys):
    shutil.copytree(rivals.path, "=saddle")
    for team in ("red", "blue"):
        entity_marl.train(duel, teams=team, steps=2000, out=f"naive-{team}", **LEARNS)
    assert cli(f"crossplay =saddle naive-red --against =saddle naive-blue --env {DUEL} --episodes 50") == 0
    rows = list(csv.DictReader(Path("crossplay/crossplay.csv").read_text().splitlines()))
    assert [float(row["mean_return"]) for row in rows] == pytest.approx([1, 2, 0, 0], abs=0.3)
    assert [rows[1]["run"], rows[1]["opponent"]] == ["'=saddle", "naive-blue"]
    assert "Win rate of each row's red" in capsys.readouterr().out
    assert Path("crossplay/crossplay.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("particles/simple_spread --self-play", "only one team"),
        (f"{DUEL} --self-play", "Name the game's teams"),
        (f"{DUEL} --teams red green", "'green' has none of the agents"),
        (f"{TAG} --teams predators pray", "Did you mean 'prey'"),
        (f"{TAG} --self-play --algo mappo", "can't play both as predators and as prey"),
        (f"{TAG} --teams prey --opponent script", "no script that plays against prey"),
        ("mpe/simple_tag --env-arg team=prey --opponent script", "no script that plays against prey"),
        ("mpe/simple_tag --env-arg others=random --teams predators", "Give --opponent in its place"),
        ("--config OTHER/team-prey/config.toml", "only one team's settings"),
        (f"{TAG} --opponent absent", "absent is not a run folder"),
        (f"{TAG} --teams predators --opponent OTHER/team-predators", "can't play the team 'prey'"),
        (f"{TAG} --team-arg prey.algo=iql", "--team-arg is for teams that learn"),
        (f"{TAG} --teams predators prey --team-arg algo=iql", "a team and a setting"),
        (f"{TAG} --teams predators prey --team-arg prey.seed=1", "setting of one team: 'seed'"),
        ("particles/simple_spread --mix N=2,3 --env-arg N=4", "both --mix and --env-arg"),
        ("particles/simple_spread --mix N=2,3 max_cycles=5", "as many values"),
        ("particles/simple_spread --algo ppo --mix N=2,3 --curriculum", "needs a team learner"),
        ("particles/simple_spread --mix N=2,3 --algo mappo --net mlp", "can't train on these sizes"),
        (
            "tests.envs.contests:shooting_range --algo qmix",
            "MultiDiscrete: ppo, maskable-ppo, a2c, ippo, mappo",
        ),
    ],
)
def test_what_cannot_work_is_named_and_leaves_nothing(flags, message, tag, capsys):
    assert cli(f"train {flags.replace('OTHER', str(tag))} {QUICK} --out run") == 1
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_an_opponents_own_code_is_never_imported_from_its_folder():
    cautious = "tests.train.mine:Cautious"
    assert cli(f"train {TAG} --teams prey --algo {cautious} --steps 40 --eval-episodes 2 --no-gif --out mine") == 0
    with pytest.raises(EntityError, match=f"--algo {cautious}"):
        entity_marl.train("particles/simple_tag", opponent="mine", steps=40)


def trio():
    agents = [f"{team}_{role}" for team in ("red", "blue", "green") for role in ("archer", "knight")]
    return wrap(Squad(agents), toy_spec(), LAYOUT)


def test_agents_that_no_team_names_are_refused_unless_all_others_are_to_be_random():
    options = {"teams": ["red", "blue"], "steps": 64, "out": "run", **LEARNS}
    for how in ({}, {"self_play": True}):
        with pytest.raises(EntityError, match=r"No team has the agents \['green_archer', 'green_knight'\]"):
            entity_marl.train(trio, **options, **how)
        assert not Path("run").exists()
    assert entity_marl.train(trio, opponent="random", **options).finished


def test_a_new_run_keeps_the_roles_and_history_of_its_origin():
    options = {"teams": ["red", "blue", "green"], "steps": 64, **LEARNS}
    first = entity_marl.train(trio, opponent="random", roles=["archer", "knight"], frames=2, **options)
    second = entity_marl.train(trio, init_from=first.path, opponent=first.path, **options)
    assert (second.config.roles, second.config.frames) == (["archer", "knight"], 2)
    assert sorted(path.name for path in (second.path / "opponents").iterdir()) == ["blue.pt", "green.pt"]


def declared(**one_side):
    """Red does best with 1, and blue with 0, whatever the other does."""
    spec = EntitySpec(["side"], actions=[Invariant("choose", 2)])
    return wrap(Duel([[0, 1], [2, 3]], ("a", "b")), spec, lambda obs: obs, teams={"red": "a", "blue": "b"}, **one_side)


def test_declared_teams_train_as_if_they_were_named():
    run = entity_marl.train(declared, steps=1500, team_arg={"blue": {"net": "mlp"}}, **LEARNS)
    assert (run.config.teams, run.config.opponent) == (["red", "blue"], "rivals")
    assert (choice(run, "red"), choice(run, "blue")) == (1, 0)


@pytest.mark.parametrize(
    ("settings", "teams"),
    [
        ({"algo": "ppo"}, ["red", "blue"]),
        ({"opponent": "random"}, ["red", "blue"]),
        ({"teams": ["blue", "red"]}, ["blue", "red"]),
        ({"algo": "ippo", "algo_arg": {"own_rewards": True}}, []),
        ({"env_arg": {"team": "red", "others": "random"}}, []),
    ],
)
def test_declared_teams_give_way_only_to_what_is_asked_for(settings, teams):
    assert resolve_teams(TrainConfig(named(declared), **settings))[0].teams == teams
