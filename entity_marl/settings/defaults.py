"""What a run gives each learner besides the defaults of its class. Nothing here depends on the game."""

from typing import Any

import policies
from policies.networks.catalogue import PAPERS_FORM

STEPS = 200_000

PRESETS = {"paper": {"net_arg": PAPERS_FORM}}
Q_PRESETS = {
    "paper": {
        "steps": 10_050_000,
        "worlds": 8,
        "algo_arg": policies.PAPER_SETTINGS,
        "net_arg": PAPERS_FORM | {"agent_id": True},
        # The paper's learner takes features and rewards as they come.
        "normalize_obs": False,
        "policy_arg": {"scale_rewards": False},
    }
}

TEAM: dict[str, Any] = {"normalize_reward": False, "algo_arg": {}}
MAPPO = TEAM | {"policy_arg": {"deep_set": True}}
Q = TEAM | {"worlds": 8}
MADDPG = TEAM | {"worlds": 16}

# SB3's classes have defaults for one agent in one world, so theirs are here.
A2C = {"normalize_reward": True, "anneal": True, "net_arg": {"layer_norm": True}, "worlds": 16, "algo_arg": {}}
PPO = A2C | {
    "algo_arg": {
        "learning_rate": 3e-3,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 4,
        "gae_lambda": 0.8,
        "ent_coef": 0.01,
    }
}
DQN = {
    "normalize_reward": False,
    "anneal": False,
    "worlds": 8,
    "algo_arg": {
        "learning_rate": 5e-4,
        "buffer_size": 200_000,
        "batch_size": 256,
        "train_freq": 1,
        "exploration_fraction": 0.3,
    },
}


def worlds_for(steps: int) -> int:
    """More worlds step faster and give steadier gradients, but a short run needs its steps for many updates."""
    worlds = 4
    while worlds < 64 and steps >= 4000 * worlds:
        worlds *= 2
    return worlds
