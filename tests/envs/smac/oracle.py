"""What each named feature and action should be, worked out from tables of units one value at a time."""

import math

import numpy as np
import pytest

from entity_envs import spec_of

STEPS = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
POINTS = {name: (4 * x, 4 * y) for name, (x, y) in STEPS.items()} | {"here": (0, 0)}
POINTS |= {f"{a}_{b}": (2 * STEPS[b][0], 2 * STEPS[a][1]) for a in ("north", "south") for b in ("east", "west")}
GAME_ACTIONS = ["no_op", "stop", *STEPS]
LOOKS = ["look_0", "look_90", "look_180", "look_270"]


def walkable(x, y):
    x, y = int(x), int(y)
    return not ((8 <= x <= 15 and y == 11) or (x == 9 and 12 <= y <= 19))


def unit_feature(name, unit, situation):
    if name.startswith("is_"):
        return name == f"is_{unit['kind']}"
    if name.startswith("last_"):
        labels = GAME_ACTIONS + (LOOKS if situation["fov_directions"] else [])
        action = situation["actions"] and situation["actions"][unit["index"]]
        return action is not None and name == f"last_{labels[action] if action < len(labels) else 'target'}"
    if name.startswith("facing_"):
        return situation["fov_directions"][unit["index"]]["xy".index(name[-1])]
    if name in ("health", "shield"):
        return unit[name] / unit[f"{name}_max"]
    return unit[name]


def own_feature(name, me, situation, limit):
    if name == "timestep":
        return situation["episode_step"] / limit
    if not me["alive"]:
        return 0
    if name in ("x", "y"):
        return me[name] / 32
    kind, _, place = name.removeprefix("can_").partition("_")
    if kind == "move":
        return situation["avail_actions"][me["index"]][GAME_ACTIONS.index(place)]
    if kind in ("walkable", "height"):
        x, y = int(me["x"]) + POINTS[place][0], int(me["y"]) + POINTS[place][1]
        return walkable(x, y) if kind == "walkable" else (3 * x + 5 * y) / 255
    return unit_feature(name, me, situation)


def row_feature(name, me, unit, situation):
    dx, dy = ((unit[axis] - me[axis]) / me["sight_range"] for axis in "xy")
    attackable = [aim["index"] for aim in situation["targets"][me["index"]] if aim["side"] == "enemy"]
    known = {"visible": 1, "attackable": unit["index"] in attackable}
    known |= {"dx": dx, "dy": dy, "distance": math.hypot(dx, dy)}
    return known[name] if name in known else unit_feature(name, unit, situation)


def state_feature(name, unit, situation):
    if name in ("x", "y"):
        return (unit[name] - 16) / 28
    if name == "cooldown":
        return unit["energy" if unit["kind"] == "medivac" else "weapon_cooldown"] / unit["max_cooldown"]
    return unit_feature(name, unit, situation)


def assert_close(names, values, expected):
    assert dict(zip(names, values.tolist(), strict=True)) == pytest.approx(
        {name: float(value) for name, value in zip(names, expected, strict=True)}, abs=1e-6
    )


def check_observations(env, observations, situation):
    spec = spec_of(env)
    for i, (agent, me) in enumerate(zip(env.possible_agents, situation["allies"], strict=True)):
        obs = observations[agent]
        assert env.observation_space(agent).contains(obs)
        assert (obs["alive"][0], obs["agent_id"][0]) == (me["alive"], i)
        own = [own_feature(name, me, situation, env.game.episode_limit) for name in spec.own]
        assert_close(spec.own, obs["own"], own)

        units = {"allies": [u for u in situation["allies"] if u is not me], "enemies": situation["enemies"]}
        seen = {
            "allies": [situation["ally_in_sight"][i][unit["index"]] for unit in units["allies"]],
            "enemies": [
                int(in_sight and [i, j] not in situation["blanked_enemy_rows"])
                for j, in_sight in enumerate(situation["enemy_in_sight"][i])
            ],
        }
        for group in units:
            assert obs[f"{group}_mask"].tolist() == seen[group]
            names = spec.groups[group].features
            for row, unit, shown in zip(obs[group], units[group], seen[group], strict=True):
                assert_close(names, row, [shown and row_feature(n, me, unit, situation) for n in names])

        first_target = spec.action_slices["attack"].start
        assert obs["action_mask"][:first_target].tolist() == situation["avail_actions"][i][:first_target]
        assert [env.game_action(agent, a) for a in range(first_target)] == list(range(first_target))
        aims = []
        for name, group, side in [("attack", "enemies", "enemy"), ("heal", "allies", "ally")]:
            span = spec.action_slices.get(name, slice(0, 0))
            for row in np.flatnonzero(obs["action_mask"][span]):
                number = env.game_action(agent, span.start + row)
                aims.append({"action": number, "side": side, "index": units[group][row]["index"]})
        assert aims == situation["targets"][i]


def check_state(env, situation):
    state, spec = env.state(), env.state_space.spec
    assert env.state_space.contains(state)
    assert_close(spec.own, state["own"], [situation["episode_step"] / env.game.episode_limit] * len(spec.own))
    for group in ("allies", "enemies"):
        assert state[f"{group}_mask"].tolist() == [unit["alive"] for unit in situation[group]]
        names = spec.groups[group].features
        for row, unit in zip(state[group], situation[group], strict=True):
            if unit["alive"]:
                assert_close(names, row, [state_feature(name, unit, situation) for name in names])
