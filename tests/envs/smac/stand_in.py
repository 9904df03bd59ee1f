"""A toy battle with SMAC's interface, layout and faults, for maps and events that aren't recorded."""

import math
import random

import numpy as np

from tests.envs.smac.oracle import STEPS

# Name: allies, enemies, map_type, whether allies have shields, whether enemies do.
MAPS = {
    **{name: (n, n, "marines", 0, 0) for name, n in [("3m", 3), ("8m", 8), ("25m", 25)]},
    **{f"{n}m_vs_{m}m": (n, m, "marines", 0, 0) for n, m in [(5, 6), (8, 9), (10, 11), (27, 30)]},
    **{f"3s_vs_{m}z": (3, m, "stalkers", 1, 1) for m in (3, 4, 5)},
    "MMM": (10, 10, "MMM", 0, 0),
    "MMM2": (10, 12, "MMM", 0, 0),
    "2s3z": (5, 5, "stalkers_and_zealots", 1, 1),
    "3s5z": (8, 8, "stalkers_and_zealots", 1, 1),
    "3s5z_vs_3s6z": (8, 9, "stalkers_and_zealots", 1, 1),
    "1c3s5z": (9, 9, "colossi_stalkers_zealots", 1, 1),
    "2m_vs_1z": (2, 1, "marines", 0, 1),
    "corridor": (6, 24, "zealots", 1, 0),
    "6h_vs_8z": (6, 8, "hydralisks", 0, 1),
    "2s_vs_1sc": (2, 1, "stalkers", 1, 0),
    "so_many_baneling": (7, 32, "zealots", 1, 0),
    "bane_vs_bane": (24, 24, "bane", 0, 0),
    "2c_vs_64zg": (2, 64, "colossus", 1, 0),
}
OTHER_MAPS = {f"10gen_{race}": (10, 10, f"{race}_gen", 0, 0) for race in ("terran", "zerg")}
OTHER_MAPS |= {"10gen_protoss": (10, 10, "protoss_gen", 1, 1), "MMM_outnumbering": (6, 3, "MMM", 0, 0)}
KINDS = {
    "stalkers_and_zealots": ["stalker", "zealot"],
    "colossi_stalkers_zealots": ["colossus", "stalker", "zealot"],
    "MMM": ["marauder", "marine", "medivac"],
    "bane": ["baneling", "zergling"],
    "protoss_gen": ["stalker", "zealot", "colossus"],
    "terran_gen": ["marine", "marauder", "medivac"],
    "zerg_gen": ["zergling", "hydralisk", "baneling"],
}
SIGHT, RANGE, FULL = 9, 6, 40


def distance(a, b):
    return math.hypot(a["x"] - b["x"], a["y"] - b["y"])


def near(a, b, limit):
    return a["alive"] and b["alive"] and distance(a, b) < limit


class V1:
    n_actions_no_attack, episode_limit, reward_death_value, reward_win = 6, 25, 10, 200
    obs_all_health = obs_own_health = True
    obs_pathing_grid = obs_terrain_height = obs_timestep_number = state_timestep_number = False
    map_x = timeouts = force_restarts = _episode_count = 0
    launches = running = crashing_resets = crashing_steps = 0
    launch_errors = ()
    enemy_damage, capabilities, position = 4, (), ()

    def __init__(
        self,
        map_name,
        seed=None,
        difficulty="7",
        obs_last_action=False,
        state_last_action=True,
        obs_instead_of_state=False,
        obs_timestep_number=False,
    ):
        self.obs_timestep_number = obs_timestep_number
        self.map_name, self._seed, self.difficulty = map_name, seed, difficulty
        self.obs_last_action, self.state_last_action = obs_last_action, state_last_action
        self.obs_instead_of_state = obs_instead_of_state
        n, m, self.map_type, self.shield_bits_ally, self.shield_bits_enemy = (MAPS | OTHER_MAPS)[map_name]
        self.kinds = KINDS.get(self.map_type, [])
        self.unit_type_bits = len(self.kinds)
        self.allies = self.foes = None
        self.resize(n, m)

    def resize(self, n, m):
        self.n_agents, self.n_enemies = n, m
        self.n_actions = 6 + (max(n, m) if self.map_type == "terran_gen" else m)
        self.max_reward = m * self.reward_death_value + self.reward_win

    def seed(self):
        return self._seed

    def launch(self):
        self.launches += 1
        self.running += 1
        if self.launch_errors:
            raise self.launch_errors.pop()
        self.map_x = 32
        self.dice = random.Random(self._seed)

    def close(self):
        self.running = max(self.running - 1, 0)

    def crash(self):
        self.close()
        self.launch()
        self.force_restarts += 1

    def reset(self, team=None):
        if self._episode_count == 0:
            self.launch()
        assert self.running
        if self.crashing_resets:
            self.crashing_resets -= 1
            self.crash()
            if self.allies is None:
                raise KeyError(0)
            return
        self.steps, self.actions = 0, None
        self.allies = [self.spawn(i, team and team[i], 10) for i in range(self.n_agents)]
        self.foes = [self.spawn(j, None, 14) for j in range(self.n_enemies)]
        if self._episode_count == 0:
            self.max_reward += FULL * self.n_enemies

    def spawn(self, index, kind, left):
        draw = self.dice.uniform
        return {
            **{"index": index, "kind": kind or self.dice.choice(self.kinds or ["marine"]), "alive": True},
            **{"x": draw(left, left + 9), "y": draw(11, 21), "sight_range": SIGHT},
            **{"health": FULL, "health_max": FULL, "shield": draw(0, 20), "shield_max": 20},
            **{"energy": draw(0, 9), "weapon_cooldown": draw(0, 9), "max_cooldown": 15},
            **{"attack_probability": draw(0, 1), "health_level": draw(0, 1)},
        }

    def step(self, actions):
        assert all(self.available(me)[action] for me, action in zip(self.allies, actions, strict=True))
        if self.crashing_steps:
            self.crashing_steps -= 1
            self.crash()
            return 0, True, {}
        self.steps, self.actions, reward = self.steps + 1, actions, 0
        for me, action in zip(self.allies, actions, strict=True):
            if action >= 6 and me["kind"] == "medivac":
                self.allies[action - 6]["health"] = FULL
            elif action >= 6:
                reward += self.hurt(self.foes[action - 6], 10)
            elif action >= 2:
                dx, dy = list(STEPS.values())[action - 2]
                me["x"], me["y"] = me["x"] + dx, me["y"] + dy
        for foe in self.foes:
            if victims := [me for me in self.allies if near(foe, me, RANGE)]:
                self.hurt(self.dice.choice(victims), self.enemy_damage)
        dead_allies, dead_foes = (sum(not u["alive"] for u in side) for side in (self.allies, self.foes))
        won = dead_foes == self.n_enemies
        decided = won or dead_allies == self.n_agents
        timeout = not decided and self.steps == self.episode_limit
        self.timeouts += timeout
        self._episode_count += decided or timeout
        info = {"battle_won": won, "dead_allies": dead_allies, "dead_enemies": dead_foes}
        return 20 * (reward + won * self.reward_win) / self.max_reward, decided or timeout, info

    def hurt(self, unit, damage):
        damage = min(damage, unit["health"])
        unit["health"] -= damage
        unit["alive"] = unit["health"] > 0
        return damage + (self.reward_death_value if damage and not unit["alive"] else 0)

    def targets(self, me):
        side, units = "enemy", self.foes
        if me["kind"] == "medivac":
            side, units = "ally", [unit for unit in self.allies if unit["kind"] != "medivac"]
        aims = [{"action": 6 + u["index"], "side": side, "index": u["index"]} for u in units if near(me, u, RANGE)]
        return [aim for aim in aims if aim["action"] < self.n_actions]

    def available(self, me):
        legal = {1, *(aim["action"] for aim in self.targets(me))}
        for action, (dx, dy) in enumerate(STEPS.values(), 2):
            if 2 < me["x"] + dx < 30 and 2 < me["y"] + dy < 30:
                legal.add(action)
        return [int(action in legal if me["alive"] else action == 0) for action in range(self.n_actions)]

    def get_avail_actions(self):
        return [self.available(me) for me in self.allies]

    def traits(self, unit, ally, position=()):
        """The columns that follow health, wherever a unit appears."""
        shield = [unit["shield"] / 20] * (self.shield_bits_ally if ally else self.shield_bits_enemy)
        kinds = self.kinds[::-1] if self.map_type == "stalkers_and_zealots" and not ally else self.kinds
        capabilities = [unit[name] for name in self.capabilities if ally]
        return [
            *shield,
            *capabilities,
            *(unit[axis] / 32 for axis in position),
            *(unit["kind"] == k for k in kinds),
        ]

    def last_action(self, unit):
        return [bool(self.actions) and self.actions[unit["index"]] == a for a in range(self.n_actions)]

    def row(self, me, unit, first, ally):
        offset = [distance(me, unit) / SIGHT, (unit["x"] - me["x"]) / SIGHT, (unit["y"] - me["y"]) / SIGHT]
        row = [first, *offset, unit["health"] / FULL, *self.traits(unit, ally)]
        row += self.last_action(unit) if ally and self.obs_last_action else []
        shown = near(me, unit, SIGHT) and (ally or unit["index"] > self.last_blanked())
        return row if shown else [0] * len(row)

    def last_blanked(self):
        return -1

    def get_obs(self):
        vectors = []
        for me, available in zip(self.allies, self.get_avail_actions(), strict=True):
            rows = [self.row(me, foe, available[6 + foe["index"]], False) for foe in self.foes]
            rows += [self.row(me, other, 1, True) for other in self.allies if other is not me]
            own = [me["health"] / FULL, *self.traits(me, True, self.position)]
            vectors.append(np.concatenate([available[2:6], *rows, own], dtype=np.float32) * me["alive"])
        clock = [0, self.steps / self.episode_limit] * self.obs_timestep_number
        return [np.append(vector, np.float32(clock)) for vector in vectors]

    def get_state_dict(self):
        def row(unit, ally):
            cooldown = [unit["energy" if unit["kind"] == "medivac" else "weapon_cooldown"] / 15] * ally
            place = [(unit[axis] - 16) / 28 for axis in "xy"]
            return np.array([unit["health"] / FULL, *cooldown, *place, *self.traits(unit, ally)]) * unit["alive"]

        parts = {"allies": [row(u, True) for u in self.allies], "enemies": [row(u, False) for u in self.foes]}
        return parts | ({"last_action": list(map(self.last_action, self.allies))} if self.state_last_action else {})

    def get_state(self):
        parts = self.get_obs() if self.obs_instead_of_state else self.get_state_dict().values()
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    def get_obs_move_feats_size(self):
        return 4

    def get_obs_enemy_feats_size(self):
        return self.n_enemies, self.get_enemy_num_attributes() + 2

    def get_obs_ally_feats_size(self):
        return self.n_agents - 1, self.get_ally_num_attributes() + 1 + self.n_actions * self.obs_last_action

    def get_obs_own_feats_size(self):
        return self.get_ally_num_attributes() - 3 + len(self.position) + self.obs_timestep_number

    def get_ally_num_attributes(self):
        return 4 + self.shield_bits_ally + len(self.capabilities) + self.unit_type_bits

    def get_enemy_num_attributes(self):
        return 3 + self.shield_bits_enemy + self.unit_type_bits

    def situation(self):
        """The present, as a recording would hold it."""
        return {
            **{"allies": self.allies, "enemies": self.foes, "fov_directions": None},
            **{
                "episode_step": self.steps,
                "actions": self.actions,
                "avail_actions": self.get_avail_actions(),
            },
            "ally_in_sight": [[near(me, unit, SIGHT) for unit in self.allies] for me in self.allies],
            "enemy_in_sight": [[near(me, unit, SIGHT) for unit in self.foes] for me in self.allies],
            "blanked_enemy_rows": [[i, j] for i in range(self.n_agents) for j in range(self.last_blanked() + 1)],
            "targets": [self.targets(me) for me in self.allies],
        }


class V2(V1):
    obs_starcraft = replace_teammates = True

    def __init__(
        self,
        map_name,
        capability_config,
        seed=None,
        obs_last_action=False,
        obs_own_pos=False,
        use_unit_ranges=False,
        min_attack_range=2,
        conic_fov=False,
        prob_obs_enemy=1.0,
    ):
        super().__init__(map_name, seed, obs_last_action=obs_last_action)
        self.resize(capability_config["n_units"], capability_config["n_enemies"])
        self.obs_own_pos, self.conic_fov, self.prob_obs_enemy = obs_own_pos, conic_fov, prob_obs_enemy
        self.stochastic_attack = "attack" in capability_config
        self.stochastic_health = "health" in capability_config
        self.capabilities = ["attack_probability"] * self.stochastic_attack + ["health_level"] * self.stochastic_health
        self.position = "xy" if obs_own_pos else ()

    def reset(self, team, drawn):
        self.obs_enemies = np.zeros((self.n_enemies, self.n_agents))
        super().reset(team)
        for key, name in [("attack", "attack_probability"), ("health", "health_level")]:
            for unit, value in zip(self.allies, drawn[key]["item"], strict=True) if key in drawn else ():
                unit[name] = value

    def last_blanked(self):
        return max(np.flatnonzero(self.obs_enemies[:, 0] == 0), default=-1)

    def get_obs(self):
        for foe in self.foes:
            if any(near(me, foe, SIGHT) for me in self.allies) and np.random.rand() < self.prob_obs_enemy:
                self.obs_enemies[foe["index"]] = 1
        return super().get_obs()


class Kinds:
    def __init__(self):
        self.rng = np.random.default_rng()

    def generate(self, config):
        return self.rng.choice(config["unit_types"], config["n_units"]).tolist()


class Teams:
    """Draws from a nested distribution and from Python's global generator, as SMACv2's do."""

    def __init__(self, config):
        self.config, self.kinds = config, Kinds()

    def generate(self):
        team = self.kinds.generate(self.config)
        random.shuffle(team)
        return team


class PerAgentUniform:
    def __init__(self, key, n_units, lower_bound=(0,)):
        self.key, self.shape, self.rng = key, (n_units, len(lower_bound)), np.random.default_rng()

    def generate(self):
        return {self.key: {"item": self.rng.uniform(size=self.shape), "id": 0}}


class Wrapper:
    def __init__(self, **kwargs):
        config = kwargs["capability_config"]
        config["team_gen"]["n_units"] = config["n_units"]
        self.env_key_to_distribution_map = {"team_gen": Teams(config["team_gen"])}
        for key in config.keys() & {"attack", "health"}:
            self.env_key_to_distribution_map[key] = PerAgentUniform(key, config["n_units"], **config[key])
        self.env = V2(**kwargs)
        self.env.wrapper_kwargs = kwargs

    def reset(self):
        teams, *others = self.env_key_to_distribution_map.values()
        self.env.reset(teams.generate(), {key: drawn for other in others for key, drawn in other.generate().items()})

    def __getattr__(self, name):
        return getattr(self.env, name)
