"""However a policy was trained, every way of playing it chooses the same actions, and a stopped run resumes exactly.

DRAWS=300 runs that many draws, and FIRST_DRAW says where they start.
"""

import os
import random
import shutil
from contextlib import closing

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

import entity_envs
import entity_marl
import policies
from entity_envs.spaces import concatenate, take
from entity_envs.vector.replayed import ReplayedWorlds
from entity_marl.settings.algorithms import ALGORITHMS
from entity_marl.store.checkpoints import Checkpoints
from entity_marl.trained import EVALUATION_SEED
from policies.player.loop import play
from tests.train.raid import SIDES

FIRST = int(os.environ.get("FIRST_DRAW", 0))
DRAWS = range(FIRST, FIRST + int(os.environ.get("DRAWS", 8)))
HARD_DRAWS = [1003, 1051, 1142]
"""A second team under a `VecEnv` wrapper, alone and in a mixture; and a geometry that the state lacks."""

RAID = "tests.train.raid:make"
BAZAAR = "tests.train.bazaar:make"
SIZE_FREE = ["hpn", "geo", "dpn", "hpn-set", "updet"]
OTHER_NETWORKS = ["mlp", "attention", "gnn", "asn", "sorted", "self-attention"]
TIED_TO_A_SIZE = ["qmix", "qplex", "cds", "maddpg"]
_ROLLOUT = {"n_steps": 9, "n_epochs": 1, "chunk_length": 3, "n_minibatches": 2}
_SHORT_RUN = {"steps": 200, "eval_every": 120, "eval_episodes": 1, "gif": False, "checkpoint_seconds": 0}
_REPLAY = {"buffer_size": 12, "steps_per_episode": 7, "batch_size": 2, "train_freq": 3, "learning_starts": 2}
BRIEF = {
    "ppo": {"n_steps": 6, "n_epochs": 1, "batch_size": 24},
    "maskable-ppo": {"n_steps": 6, "n_epochs": 1, "batch_size": 24},
    "a2c": {"n_steps": 4},
    "dqn": {"buffer_size": 200, "batch_size": 8, "learning_starts": 10, "train_freq": 3},
    "ippo": _ROLLOUT,
    "mappo": _ROLLOUT,
    "pqn": _ROLLOUT,
    "cds": _REPLAY | {"predictor_interval": 6, "predictor_epochs": 1},
}


def draw_game(rng):
    """The settings that choose the game, its kind of actions, and options that may be mixed."""
    short = {"max_cycles": 7}
    kind = rng.choice([gym.spaces.Discrete, gym.spaces.Discrete, gym.spaces.Box])
    moves = {"continuous_actions": kind is gym.spaces.Box}
    parts = rng.random() < 0.3
    raid = {"env": RAID, "env_arg": {"parts": parts, "specs": rng.random() < 0.4}, "teams": SIDES}
    of_raid = gym.spaces.MultiDiscrete if parts else gym.spaces.Discrete
    tag = {"env": "particles/simple_tag", "env_arg": short | moves, "teams": ["predators", "prey"]}
    talk = {"env": "mpe/simple_speaker_listener", "env_arg": short, "roles": ["speaker", "listener"]}
    return rng.choice(
        [
            ({"env": "particles/simple_spread", "env_arg": short | moves}, kind, {"N": [2, 3]}),
            ({"env": "exchangeable/scavenger", "env_arg": {"max_steps": 7} | moves}, kind, {"foods": [1, 2]}),
            (talk, gym.spaces.Discrete, {}),
            (tag, kind, {"num_obstacles": [1, 2]}),
            (raid, of_raid, {"chests": [2, 3]}),
            (
                raid | {"self_play": True, "pool": 3, "env_arg": {"parts": parts, "specs": False}},
                of_raid,
                {"size": [4, 8]},
            ),
            (raid | {"opponent": "random"}, of_raid, {"size": [4, 8]}),
        ]
    )


def draw_learner(rng, game, kind, mixed):
    able = [name for name, algorithm in ALGORITHMS.items() if kind in algorithm.action_spaces]
    if mixed:  # A critic or mixer on joined observations is tied to a size too.
        needs_a_state = ["mappo", "set-qmix"] if game["env"] == RAID else []
        able = [name for name in able if name not in TIED_TO_A_SIZE + needs_a_state]
    if "scavenger" in game["env"] or "tag" in game["env"]:  # One of their teams is a single agent.
        able = [name for name in able if name not in ("dcg", "casec", "cds", "set-qmix")]
    algo = rng.choice(able)
    networks = SIZE_FREE if mixed and ALGORITHMS[algo].for_teams else SIZE_FREE + OTHER_NETWORKS
    recurrent = ALGORITHMS[algo].recurrent and rng.random() < 0.5
    settings = {
        "algo": algo,
        "algo_arg": BRIEF.get(algo, _REPLAY) | {"learning_rate": 0.02},
        "net": rng.choice(networks),
        "net_arg": {"hidden_size": 8, "recurrent": recurrent, "share_roles": rng.random() < 0.3},
        "normalize_obs": rng.random() < 0.8,
        "normalize_reward": rng.random() < 0.3,
        "frames": rng.choice([1, 1, 2]),
        "last_action": rng.random() < 0.3,
    }
    if game["env"] == RAID and not game["env_arg"]["specs"]:
        settings["roles"] = rng.choice([[], ["scout", "guard"]])
    return settings


def draw(number):
    """A run's settings, and whether to export it, which takes longer than all the rest."""
    rng = random.Random(number)
    game, kind, sizes = draw_game(rng)
    mix = sizes if rng.random() < 0.35 else {}
    mixed = bool(mix or game.get("self_play"))
    settings = game | draw_learner(rng, game, kind, mixed) | {"mix": mix, "worlds": 4, "seed": number}
    if "teams" in game and not (game.get("self_play") or game.get("opponent")):
        settings["team_arg"] = {game["teams"][1]: draw_learner(rng, game, kind, mixed)}
    settings["workers"] = 2 if game["env"] != RAID and not mixed and rng.random() < 0.1 else 0
    settings |= _SHORT_RUN
    return settings, rng.random() < 0.15 and settings["algo"] not in ("dcg", "casec")


def draw_forms(number):
    """The same for a game with any of categories, angles, links, and hybrid, exclusive or lasting actions."""
    rng = random.Random(number)
    forms = ["categories", "angles", "links", "exclusive", "stable", "hybrid", "waits"]
    mix = {"stalls": [2, 3]} if rng.random() < 0.35 else {}
    settings = {
        "env": BAZAAR,
        "env_arg": {form: rng.random() < 0.6 for form in forms},
        "algo": rng.choice(["mappo", "ippo"]),
        "algo_arg": _ROLLOUT | {"learning_rate": 0.02, "own_rewards": rng.random() < 0.3},
        "net": rng.choice(["auto", "hpn", "dpn" if mix else "mlp"]),
        "net_arg": {"hidden_size": 8, "recurrent": rng.random() < 0.4, "in_turn": rng.random() < 0.5},
        "normalize_obs": rng.random() < 0.8,
        "frames": rng.choice([1, 1, 2]),
        "last_action": rng.random() < 0.3,
        "roles": rng.choice([[], [], ["buyer", "seller"]]),
    }
    return settings | {"mix": mix, "worlds": 4, "seed": number} | _SHORT_RUN, rng.random() < 0.3


class Witness(BaseCallback):
    """Copies the run's folder as a power cut would leave it, and in the end saves the model's zip."""

    def __init__(self, root):
        super().__init__()
        self.root = root

    def _on_step(self):
        if self.n_calls == 38:
            shutil.copytree(self.root / "run", self.root / "cut")
        return True

    def _on_training_end(self):
        self.model.save(self.root / "model.zip")


class Still:
    def __init__(self, space):
        self.space = space

    def predict(self, obs, *_, **__):
        return np.zeros((len(obs["own"]), *self.space.shape), int), None


def one_world(settings, options):
    """Of the first variant. A built-in game's other team is its script."""
    teams = SIDES if settings["env"] == RAID else ()
    return entity_envs.make_vec(settings["env"], 1, EVALUATION_SEED + settings["seed"], options, teams=teams)


def in_a_batch(worlds, player):
    """One greedy episode: what the policy was shown at each step, and its actions."""
    shown, actions = [], []
    with closing(play(worlds, player, deterministic=True)) as moments:
        for moment in moments:
            if worlds.finished:
                return shown, np.array(actions)
            shown.append({key: array[0] for key, array in moment.players[0].shown.items()})
            actions.append(moment.actions)


def in_ones_own_loop(env, seed, player, show_env):
    """The same episode, on the game itself. Any other team stands still."""
    observations, _ = env.reset(seed=seed)
    player.play = "greedy"
    player.reset(env if show_env else None)
    actions = []
    while True:
        chosen = player.act(observations)
        if isinstance(env, gym.Env):
            actions.append([chosen])
            observations, _, terminated, truncated, _ = env.step(chosen)
            over = terminated or truncated
        else:
            actions.append(list(chosen.values()))
            still = {agent: np.zeros(env.action_space(agent).shape, int) for agent in env.agents}
            observations, *_ = env.step(still | chosen)
            over = not env.agents
        if over:
            return actions


def in_turn(run, obs, policy):
    """One agent after another, in the order of greedy play."""
    taken = np.zeros((len(obs["own"]), policy.spec.n_actions), np.float32)
    scores = th.as_tensor(run(obs | {"taken": taken})["action_scores"])
    sureness = policy.actions.sureness(scores, {key: th.as_tensor(array) for key, array in obs.items()})
    taken, by_seat = taken[:1], {}
    for seat in sureness.argsort(descending=True, stable=True).tolist():
        by_seat[seat] = run(take(obs, [seat]) | {"taken": taken})
        taken = by_seat[seat]["next_taken"]
    return concatenate([by_seat[seat] for seat in sorted(by_seat)])


def assert_onnx_agrees(path, policy, shown):
    session = onnxruntime.InferenceSession(path)
    inputs = {each.name for each in session.get_inputs()}
    hidden = np.zeros((len(shown[0]["own"]), policy.acting_network.state_size), np.float32)
    memory = None

    def run(given):
        results = session.run(None, {name: given[name] for name in inputs})
        return dict(zip([each.name for each in session.get_outputs()], results, strict=True))

    for obs in shown:
        obs = obs | {"hidden_state": hidden}
        outputs = in_turn(run, obs, policy) if "taken" in inputs else run(obs)
        hidden = outputs.get("next_hidden_state", hidden)
        expected, memory = policy.predict(obs, memory, deterministic=True)
        acting = np.flatnonzero(obs.get("alive", np.ones(len(expected))))
        expected, outputs = expected[acting], take(outputs, acting)
        if np.issubdtype(expected.dtype, np.floating) or expected.ndim > 1:
            np.testing.assert_allclose(outputs["best_action"], expected, atol=1e-3)
        else:  # Two scores may tie but for rounding.
            scores, seats = outputs["action_scores"], np.arange(len(expected))
            np.testing.assert_allclose(scores[seats, outputs["best_action"]], scores[seats, expected], atol=1e-4)


def final_weights(run):
    return [Checkpoints(folder).latest()["policy"] for folder in sorted(run.rglob("checkpoints"))]


CASES = [(draw, number) for number in dict.fromkeys([*DRAWS, *HARD_DRAWS])] + [(draw_forms, number) for number in DRAWS]


@pytest.mark.parametrize(("drawing", "number"), CASES)
@pytest.mark.sampled(4)
def test_every_way_of_playing_agrees_and_a_cut_run_resumes_exactly(drawing, number, tmp_path, monkeypatch):
    settings, exports = drawing(number)
    print(settings)
    if settings["env"] in (RAID, BAZAAR):  # Their episodes depend on one generator alone, so they can be put back.
        monkeypatch.setattr("entity_envs.vector.WrappedWorlds", lambda envs, teams, _: ReplayedWorlds(envs, teams))
    run = entity_marl.train(**settings, out=tmp_path / "run", callback=Witness(tmp_path))

    entity_marl.Run(tmp_path / "cut", env=settings["env"]).resume(callback=[])
    th.testing.assert_close(final_weights(tmp_path / "cut"), final_weights(tmp_path / "run"), atol=0, rtol=0)

    reopened = entity_marl.Run(tmp_path / "run", env=settings["env"])
    reopened.player().save(tmp_path / "player")
    players = {
        "the run": run.player(),
        "the zip": policies.Player.of(policies.load(tmp_path / "model.zip")),
        "the saved player": policies.Player.load(tmp_path / "player"),
    }

    variant = {key: values[0] for key, values in settings["mix"].items()}
    options = settings["env_arg"] | variant
    against = {"opponent": "random" if settings["env"] == RAID else "script"} if "teams" in settings else {}
    score = reopened.evaluate(1, env_arg=variant, stochastic=False, **against).mean_return
    for name, player in players.items():
        assert policies.evaluate(player, one_world(settings, options), 1, True).mean_return == score, name

    def worlds():
        made = one_world(settings, options)
        if settings["env"] == RAID:
            made.set_opponents(Still(made.action_space))
        return made

    shown, expected = in_a_batch(worlds(), players["the run"])
    [seed] = set(worlds().seed(EVALUATION_SEED + number))
    for name, player in players.items():
        env = entity_envs.make(settings["env"], **options)
        own = in_ones_own_loop(env, seed, player, show_env="size" in variant)
        np.testing.assert_allclose(np.array(own, float), expected, atol=1e-5, err_msg=name)

    if exports:
        fitted = players["the run"].for_team(worlds().info).policy
        policies.export_onnx(policies.Player(fitted), tmp_path / "actor.onnx")
        assert_onnx_agrees(tmp_path / "actor.onnx", fitted, shown)
