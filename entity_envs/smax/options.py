"""What each of SMAX's options may be. SMAX itself ignores a wrong one, or fails while it compiles."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt, StrictBool, TypeAdapter, ValidationError

from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.smax.specs import UNIT_TYPES

_Positive = Annotated[FiniteFloat, Field(gt=0)]
_Count = Annotated[PositiveInt, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)]
"""Pydantic would take True for 1."""
_ONE_PER_TYPE = Field(min_length=len(UNIT_TYPES), max_length=len(UNIT_TYPES))
_Positives = Annotated[tuple[_Positive, ...], _ONE_PER_TYPE]
_NonNegatives = Annotated[tuple[Annotated[FiniteFloat, Field(ge=0)], ...], _ONE_PER_TYPE]

_TYPES: dict[str, Any] = {
    "render_mode": Literal["rgb_array", None],
    "enemy_shoots": StrictBool,
    "attack_mode": Literal["closest", "random"],
    "see_enemy_actions": StrictBool,
    "walls_cause_death": StrictBool,
    "use_self_play_reward": StrictBool,
    "won_battle_bonus": FiniteFloat,
    "max_steps": Annotated[_Count, Field(le=10**9)],
    "map_width": _Positive,
    "map_height": _Positive,
    "world_steps_per_env_step": Annotated[_Count, Field(le=1000)],
    "time_per_step": _Positive,
    "smacv2_position_generation": StrictBool,
    "smacv2_unit_type_generation": StrictBool,
    "unit_type_velocities": _NonNegatives,
    "unit_type_attacks": _NonNegatives,
    "unit_type_attack_ranges": _NonNegatives,
    "unit_type_radiuses": _NonNegatives,
    "unit_type_sight_ranges": _Positives,
    "unit_type_health": _Positives,
    "unit_type_weapon_cooldowns": _Positives,
    # Their other values change the layout.
    "observation_type": Literal["unit_list"],
    "action_type": Literal["discrete"],
}
_REFUSED = {
    **dict.fromkeys(["scenario", "num_allies", "num_enemies"], "the map's name decides the teams"),
    **dict.fromkeys(["unit_type_names", "unit_type_shorthands"], "the features name SMAX's six unit types"),
}
_SCRIPT_ONLY = ("enemy_shoots", "attack_mode")


def checked(options: Mapping[str, Any], scripted: bool) -> dict[str, Any]:
    """Raise for the first wrong option. The values come back hashable, in the types that SMAX needs."""
    for name in options:
        if name in _REFUSED:
            raise EntityError(f"The SMAX option {name} is not supported: {_REFUSED[name]}.")
        if name in _SCRIPT_ONLY and not scripted:
            raise EntityError(f"The SMAX option {name} is for the scripted enemy, but here policies play both teams.")
    refuse_unknown("option of SMAX", options, _TYPES)
    return {name: _converted(name, value) for name, value in options.items()}


def _converted(name: str, value: Any) -> Any:
    try:
        return TypeAdapter(_TYPES[name]).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise EntityError(f"The SMAX option {name}={value!r} is not supported. {reason}.") from None
