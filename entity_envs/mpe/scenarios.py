"""The table of scenarios: who plays, and what mpe2 lets each kind of agent see and do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from entity_envs.geometry import Point
from entity_envs.mpe import features as f
from entity_envs.mpe.features import Field


class Sight(NamedTuple):
    """mpe2's options for partial observation."""

    num_agent_neighbors: int | None = None
    num_landmark_neighbors: int | None = None
    radius: float | None = None
    knn_mode: str = "compact"


class Rows(NamedTuple):
    """A group: the bodies of these kinds. A row holds an offset (a position, in a state), then `fields`."""

    kinds: Sequence[str]
    fields: Sequence[Field] = ()


class Role(NamedTuple):
    """What one kind of agent sees and does."""

    own: Sequence[Field]
    groups: Mapping[str, Rows] = {}
    moves: bool = True
    speaks: bool = False


@dataclass(frozen=True)
class Scenario:
    """
    :param version: of mpe2's module
    :param teams: the roles of each team by kind of agent. The first team learns by default.
    :param landmarks: the state's groups of landmarks
    :param agent_state: what the state holds of an agent, after its position, velocity and role
    :param world_state: the state's own features
    :param words: how many messages a speaker can send
    :param fled_from: the team whose opponents can follow the rule in `prey.py`
    :param always_sorted: whether compact rows are nearest first even with no cap or radius
    :param edge: the half-width of the square that prey are penalised for leaving
    :param fixed: the directions that its rewards single out
    """

    version: int
    teams: Mapping[str, Mapping[str, Role]]
    landmarks: Mapping[str, Rows] = field(default_factory=dict)
    agent_state: Sequence[Field] = ()
    world_state: Sequence[Field] = ()
    words: int = 0
    fled_from: str | None = None
    always_sorted: bool = False
    edge: float | None = None
    fixed: Sequence[Point] = ()

    @property
    def default_team(self) -> str:
        return next(iter(self.teams))

    @property
    def agent_kinds(self) -> list[str]:
        return [kind for roles in self.teams.values() for kind in roles]


_MOTION = [f.VELOCITY, f.POSITION]
_AGENTS, _ADVERSARIES, _PREY = Rows(["agent"]), Rows(["adversary"]), Rows(["agent"], [f.VELOCITY])
_LANDMARKS = {"landmarks": Rows(["landmark"])}
_COLORED = {"landmarks": Rows(["landmark"], [f.COLOR])}
_OBSTACLES = {"obstacles": Rows(["landmark"])}
_TERRAIN = {**_OBSTACLES, "food": Rows(["food"]), "forests": Rows(["forest"])}
_TREASURES = {"treasures": Rows(["treasure"], [f.TYPE])}

_PACK = Rows(["leadadversary", "adversary"], [f.is_kind("leadadversary")])
_HUNTER = Role([*_MOTION, f.IN_FOREST, f.heard(4, speaker=0)], {**_TERRAIN, "allies": _PACK, "prey": _PREY})
_MARKET = {
    "collectors": Rows(["collector"], [f.VELOCITY, f.HOLDS]),
    "deposits": Rows(["deposit"], [f.VELOCITY, f.ACCEPTS]),
    **_TREASURES,
}

SCENARIOS = {
    "simple": Scenario(3, {"agents": {"agent": Role([f.VELOCITY], _LANDMARKS)}}, _LANDMARKS),
    "simple_spread": Scenario(4, {"agents": {"agent": Role(_MOTION, {**_LANDMARKS, "allies": _AGENTS})}}, _LANDMARKS),
    # The formation starts at the first agent anticlockwise from the x axis.
    "simple_formation": Scenario(
        2, {"agents": {"agent": Role(_MOTION, _LANDMARKS)}}, _LANDMARKS, fixed=[(1, 0), (0, 1)]
    ),
    "simple_line": Scenario(2, {"agents": {"agent": Role(_MOTION, _LANDMARKS)}}, _LANDMARKS),
    "simple_tag": Scenario(
        4,
        {
            "predators": {"adversary": Role(_MOTION, {**_OBSTACLES, "allies": _ADVERSARIES, "prey": _PREY})},
            "prey": {"agent": Role(_MOTION, {**_OBSTACLES, "allies": _PREY, "predators": _ADVERSARIES})},
        },
        _OBSTACLES,
        fled_from="predators",
        edge=1.0,
    ),
    "simple_adversary": Scenario(
        3,
        {
            "agents": {"agent": Role([f.GOAL_OFFSET], {**_LANDMARKS, "allies": _AGENTS, "opponents": _ADVERSARIES})},
            "adversary": {"adversary": Role([], {**_LANDMARKS, "opponents": _AGENTS})},
        },
        {"landmarks": Rows(["landmark"], [f.IS_GOAL])},
    ),
    "simple_push": Scenario(
        3,
        {
            "agents": {"agent": Role([f.VELOCITY, f.GOAL_OFFSET, f.COLOR], {**_COLORED, "opponents": _ADVERSARIES})},
            "adversary": {"adversary": Role([f.VELOCITY], {**_LANDMARKS, "opponents": _AGENTS})},
        },
        {"landmarks": Rows(["landmark"], [f.IS_GOAL])},
    ),
    "simple_reference": Scenario(
        3,
        {"agents": {"agent": Role([f.VELOCITY, f.GOAL_COLOR, f.heard(10)], _COLORED, speaks=True)}},
        _COLORED,
        agent_state=[f.GOAL_COLOR, f.said(10)],
        words=10,
    ),
    "simple_speaker_listener": Scenario(
        4,
        {
            "agents": {
                "speaker": Role([f.GOAL_COLOR], moves=False, speaks=True),
                "listener": Role([f.VELOCITY, f.heard(3)], _COLORED),
            }
        },
        {"landmarks": Rows(["landmark"], [f.COLOR, f.IS_LISTENERS_GOAL])},
        agent_state=[f.said(3)],
        words=3,
    ),
    "simple_crypto": Scenario(
        3,
        {
            "alice_and_bob": {
                "alice": Role([f.SECRET, f.KEY], moves=False, speaks=True),
                "bob": Role([f.KEY, f.heard(4, speaker=2)], moves=False, speaks=True),
            },
            "eve": {"eve": Role([f.heard(4, speaker=2)], moves=False, speaks=True)},
        },
        agent_state=[f.said(4)],
        world_state=[f.SECRET, f.KEY],
        words=4,
    ),
    "simple_world_comm": Scenario(
        3,
        {
            "predators": {"adversary": _HUNTER, "leadadversary": _HUNTER._replace(speaks=True)},
            "prey": {"agent": Role([*_MOTION, f.IN_FOREST], {**_TERRAIN, "allies": _PREY, "predators": _PACK})},
        },
        _TERRAIN,
        world_state=[f.heard(4, speaker=0)],
        words=4,
        edge=1.0,
    ),
    "collect_treasure": Scenario(
        1,
        {
            "agents": {
                "collector": Role([*_MOTION, f.HOLDS], _MARKET),
                "deposit": Role([*_MOTION, f.ACCEPTS], _MARKET),
            }
        },
        _TREASURES,
        agent_state=[f.HOLDS, f.ACCEPTS],
        always_sorted=True,
    ),
}
