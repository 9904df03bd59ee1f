"""The one spelling of numbers and booleans, for flags, KEY=VALUE pairs and files."""

import ast
import math
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

from entity_envs.errors import EntityError

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_WORDS = {"true": True, "false": False, "none": None}
_NAMES = _WORDS | {"nan": math.nan, "inf": math.inf}
_SCALES = {"": 1, "k": 10**3, "m": 10**6}
_NUMERAL = re.compile(r"([+-]?(?:\.?\d(?:[\d.,_]|, )*(?:e[+-]?\d{1,3})?|inf|nan))([km]?)", re.IGNORECASE | re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3}){1,3}(\.\d+)?")
_ONE_COMMA = re.compile(r"[+-]?\d+,(?!000)\d+")
_DOTTED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.000")


@dataclass(frozen=True, repr=False)
class Spelled:
    """Text such as no, 100k, 1e2 or 3,4, whose meaning waits for the type of whatever takes it.

    :param plain: its meaning where that type is unknown
    """

    text: str
    plain: Any = field(compare=False)

    def __repr__(self) -> str:
        return self.text


def parse_value(text: str) -> Any:
    """A number, true, false, none, or a Python literal; anything else stays text."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = literal(text)
    except ValueError:
        return from_text(text)
    if isinstance(value, str):
        return from_text(value)
    if _THOUSANDS.fullmatch(text) and ",0" in text:  # Nobody means (100, 0) by 100,000.
        return Spelled(text, _number(text))
    if isinstance(value, float):
        return from_float(text) if math.isfinite(value) else Spelled(text, text)
    may_be_json = isinstance(value, list | dict) and re.search(r"\b(true|false)\b", text)
    may_be_one_number = "," in text and _NUMERAL.fullmatch(text)
    return Spelled(text, value) if may_be_json or may_be_one_number else value


def from_text(text: str) -> Any:
    """Text, which is `Spelled` if it may also be a number or a boolean."""
    if text.lower() in SWITCHES or _NUMERAL.fullmatch(text):
        return Spelled(text, text)
    return text


def from_float(text: str) -> Any:
    """A float, which is `Spelled` if it may also be a count, as 1e3 and 100.000 may."""
    value = literal(text)
    if math.isnan(value):
        return math.nan  # Every NaN is the same object, so that two tables that hold one are equal.
    if _DOTTED_THOUSANDS.fullmatch(text) or ("e" in text.lower() and value.is_integer()):
        return Spelled(text, value)
    return value


def literal(text: str) -> Any:
    """A Python literal, which may also hold true, false, none, nan and inf. It runs no code."""
    try:
        return ast.literal_eval(_Constants().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError) as error:
        raise EntityError(f"{text!r} is not a Python literal.") from error


class _Constants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_NAMES[node.id]) if node.id in _NAMES else node


def is_spelled(value: Any) -> bool:
    """Whether anything in the value is."""
    if isinstance(value, dict):
        return any(map(is_spelled, value.values()))
    if isinstance(value, list):
        return any(map(is_spelled, value))
    return isinstance(value, Spelled)


def plain(value: Any) -> Any:
    """The value with nothing `Spelled` left in it."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.plain if isinstance(value, Spelled) else value


def settled(name: str, value: Any, kinds: Collection[type]) -> Any:
    """What `value` means to a setting that takes these types. `Real` takes a count or a fraction, as spelled."""
    takes_number = any(kind in kinds for kind in (int, float, Real))
    if isinstance(value, bool) and takes_number and bool not in kinds:
        raise _wrong(name, value, "it takes a number")
    if not isinstance(value, Spelled):
        return plain(value)
    text = value.text
    several = isinstance(value.plain, tuple)
    if several and any(issubclass(kind, Collection) and kind is not str for kind in kinds):
        return value.plain
    if str in kinds:
        return value.plain if isinstance(value.plain, float) else text
    if bool in kinds and text.lower() in SWITCHES:
        return SWITCHES[text.lower()]
    if takes_number and _NUMERAL.fullmatch(text):
        return _as_number(name, value, kinds)
    if several and len(value.plain) == 2:
        warnings.warn(f"{name}={text} is read as the pair {value.plain}. A decimal takes a point.", stacklevel=2)
    return value.plain


def _as_number(name: str, value: Spelled, kinds: Collection[type]) -> Any:
    text = value.text
    number = _number(text)
    if number is None and isinstance(value.plain, tuple) and len(value.plain) > 2:
        return value.plain
    if number is None or (float in kinds and _ONE_COMMA.fullmatch(text)):
        raise _wrong(name, text, "write a decimal with a point (0.5), thousands as 1500, and a pair in brackets")
    if float in kinds:
        return number if int in kinds and not isinstance(value.plain, float) else float(number)
    if int in kinds and _DOTTED_THOUSANDS.fullmatch(text):
        raise _wrong(name, text, f"write {int(number)} or {int(number) * 1000}, whichever you mean")
    return number


def _number(text: str) -> int | float | None:
    """A whole number is an int, unless it is written as a decimal or is too large to count anything."""
    match = _NUMERAL.fullmatch(text.lower())
    if not match:
        return None
    digits, suffix = match.groups()
    if "," in digits and not _THOUSANDS.fullmatch(digits):
        return None
    try:
        exact = Decimal(digits.replace(",", "")) * _SCALES[suffix]
    except ArithmeticError:
        return None
    if exact.is_nan():
        return math.nan
    as_decimal = "." in digits and not suffix and "e" not in digits
    if not as_decimal and abs(exact) < 2**63 and exact == int(exact):
        return int(exact)
    return float(exact)


def _wrong(name: str, value: Any, advice: str) -> EntityError:
    return EntityError(f"Wrong value {value} for {name}: {advice}.")
