"""The values that a run gives each learner: its defaults, and those tuned for a family of environments."""

from typing import Any

import policies


def _config(steps: int, worlds: int, **algo_arg: Any) -> dict[str, Any]:
    return {"steps": steps, "worlds": worlds, "algo_arg": algo_arg}


# A team learner's class holds its own defaults. SB3's don't, so theirs are here.
_STOCK_ON_POLICY = {"normalize_reward": True, "anneal": True, "net_arg": {"layer_norm": True}}
_TEAM = {"normalize_reward": False}

_PAPERS_NETWORK = {"row_bias": False, "squash_rows": False, "initial_gain": 1.0}
PRESETS = {"paper": {"net_arg": _PAPERS_NETWORK}}
_RAW = {"normalize_obs": False, "policy_arg": {"scale_rewards": False}}
"""The papers' learners take features and rewards as they come."""

PPO = _STOCK_ON_POLICY | _config(100_000, 16, learning_rate=1e-3, n_steps=64, batch_size=256, n_epochs=4, ent_coef=0.01)
# Where a row is little more than an offset, the paper's HPN and DPN attend to the farthest entities.
_OFFSET_ROWS = {"squash_rows": True}
# Where rows are wide, their sum starts out far larger than the own features' term.
_WIDE_ROWS = {"initial_gain": 0.1}
_ON_PARTICLES = {"learning_rate": 3e-3, "gamma": 0.9, "gae_lambda": 0.8}
_PPO_ON_PARTICLES = {"net_arg": _OFFSET_ROWS | {"n_layers": 2}} | _config(
    128_000, 64, **_ON_PARTICLES, n_steps=25, batch_size=1600, n_epochs=8, clip_range=0.3
)
PPO_TUNED = {
    "mpe": _PPO_ON_PARTICLES | {"workers": 2},
    "particles": _PPO_ON_PARTICLES,
    "exchangeable": {"net_arg": _OFFSET_ROWS | {"n_layers": 2}}
    | _config(500_000, 128, learning_rate=3e-3, n_steps=32, batch_size=512, gamma=0.95, gae_lambda=0.9, ent_coef=0.0),
    "smax": _config(600_000, 64, learning_rate=2e-3, n_steps=32, batch_size=1280, n_epochs=3, gae_lambda=0.9),
}
_ON_PARTICLE_GEOMETRY = _ON_PARTICLES | {"learning_rate": 4e-3, "n_steps": 25, "n_epochs": 2}
PPO_GEOMETRIC = dict.fromkeys(["mpe", "particles"], _config(64_000, 32, **_ON_PARTICLE_GEOMETRY, batch_size=300))

MAPPO = _TEAM | _config(200_000, 16)
MAPPO_TUNED = {
    "mpe": {"net_arg": _OFFSET_ROWS} | _config(200_000, 16, **_ON_PARTICLES | {"learning_rate": 2e-3}),
    "particles": {"net_arg": _OFFSET_ROWS}
    | _config(1_280_000, 256, **_ON_PARTICLES | {"learning_rate": 4e-3}, n_steps=25, n_minibatches=8, n_epochs=2),
    "smax": {"net_arg": _WIDE_ROWS, "policy_arg": {"critic_network": "deepset"}}
    | _config(300_000, 64, learning_rate=2e-3, n_steps=30, n_minibatches=8, n_epochs=3, gae_lambda=0.9),
}
MAPPO_GEOMETRIC = dict.fromkeys(
    ["mpe", "particles"],
    _config(128_000, 32, **_ON_PARTICLE_GEOMETRY | {"learning_rate": 8e-3, "gae_lambda": 0.6}, n_minibatches=8),
)

Q = _TEAM | _config(200_000, 8)
Q_TUNED = {"smax": _RAW | {"net_arg": _WIDE_ROWS} | _config(800_000, 64, gradient_steps=2)}
Q_PRESETS = {
    "paper": _RAW
    | {"net_arg": _PAPERS_NETWORK | {"agent_id": True}}
    | _config(10_050_000, 8, **policies.PAPER_SETTINGS)
}

PQN = MAPPO | _config(200_000, 32)
PQN_TUNED = {
    "smax": {"net_arg": _WIDE_ROWS, "policy_arg": {"scale_rewards": False}}
    | _config(300_000, 64, learning_rate=2e-3, n_steps=16, chunk_length=8, td_lambda=0.7, reward_scale=10.0)
}

MADDPG = _TEAM | _config(200_000, 16)
MADDPG_TUNED = {"particles": _RAW | {"net_arg": _OFFSET_ROWS, "algo_arg": {"learning_rate": 6e-3}}}

DQN = {"normalize_reward": False, "anneal": False} | _config(
    100_000, 8, learning_rate=5e-4, buffer_size=200_000, batch_size=256, train_freq=1, exploration_fraction=0.3
)

A2C = _STOCK_ON_POLICY | _config(100_000, 16)
UNTUNED = _TEAM | _config(200_000, 16)
