"""Outputs of the real SMAC and SMACv2 code, replayed through the adapter."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from entity_envs import EntityError, spec_of
from entity_envs.smac import from_smac
from tests.envs.smac.oracle import check_observations, check_state

FOLDER = Path(__file__).parent / "recordings"


def load(case):
    return json.loads((FOLDER / f"{case}.json").read_text())


class Replay:
    timeouts = force_restarts = _episode_count = 0

    def __init__(self, recording):
        vars(self).update(recording["attributes"])
        for method, result in recording["methods"].items():
            setattr(self, method, lambda result=result: result)
        self.upcoming = iter(recording["situations"])

    def seed(self):
        return None

    def reset(self):
        self.now = next(self.upcoming)

    def step(self, actions):
        self.now = next(self.upcoming)
        assert actions == self.now["actions"]
        return tuple(self.now["step_result"][key] for key in ("reward", "terminated", "info"))

    def get_obs(self):
        return [np.array(obs, self.now["obs_dtype"]) for obs in self.now["obs"]]

    def get_state(self):
        return np.array(self.now["state"], self.now["state_dtype"])

    def get_avail_actions(self):
        return self.now["avail_actions"]


def replayed(recording):
    game = Replay(recording)
    if recording["package"] == "smac":
        return from_smac(game)
    return from_smac(SimpleNamespace(env=game, **{name: getattr(game, name) for name in dir(game) if name[0] != "_"}))


def our_action(env, agent, obs, number):
    (action,) = [a for a in np.flatnonzero(obs["action_mask"]) if env.game_action(agent, a) == number]
    return action


@pytest.mark.parametrize("case", sorted(path.stem for path in FOLDER.glob("*.json")))
def test_every_row_mask_and_action_agrees_with_the_unit_tables(case):
    recording = load(case)
    env = replayed(recording)
    obs, _ = env.reset()
    for index, situation in enumerate(recording["situations"]):
        if index:
            numbers = zip(env.agents, situation["actions"], strict=True)
            obs, rewards, *_ = env.step({a: our_action(env, a, obs[a], number) for a, number in numbers})
            assert rewards == dict.fromkeys(env.possible_agents, situation["step_result"]["reward"])
        check_observations(env, obs, situation)
        if not recording["kwargs"].get("obs_instead_of_state"):
            check_state(env, situation)


def test_observations_instead_of_a_state_leave_no_state():
    env = replayed(load("v1_5m_vs_6m_no_health"))
    assert env.state_space is None
    with pytest.raises(EntityError, match="obs_instead_of_state"):
        env.state()


def test_actions_come_as_invariant_ones_then_attacks_then_heals():
    names = spec_of(replayed(load("v1_MMM2"))).action_names()
    assert names[:3] == ["no_op", "stop", "move: north"]
    assert names[6:] == [f"attack enemies[{j}]" for j in range(12)] + [f"heal allies[{r}]" for r in range(9)]


@pytest.mark.parametrize(
    ("case", "part", "change", "message"),
    [
        ("v2_protoss_5_vs_5", "attributes", {"obs_starcraft": False}, "obs_starcraft"),
        ("v2_terran_5_vs_5", "attributes", {"map_type": "MMM", "map_name": "MMM"}, "Use smac/MMM"),
        ("v1_MMM2", "attributes", {"unit_type_bits": 0}, "unit_type_bits=0"),
        ("v1_MMM2", "methods", {"get_obs_own_feats_size": 6}, r"get_obs_own_feats_size\(\) is 6"),
    ],
)
def test_an_unsupported_setting_is_refused_by_name(case, part, change, message):
    recording = load(case)
    recording[part] |= change
    with pytest.raises(EntityError, match=message):
        replayed(recording)


def test_an_observation_of_another_length_is_refused():
    recording = load("v1_5m_vs_6m")
    for obs in recording["situations"][0]["obs"]:
        obs.append(0)
    with pytest.raises(EntityError, match="has 56 values"):
        replayed(recording).reset()
