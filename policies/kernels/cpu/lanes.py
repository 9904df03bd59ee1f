"""A block of float32 that Numba keeps in SIMD registers. It takes + - * /, also with plain numbers.

Numba's own vectoriser leaves short loops of unknown length in memory. LLVM splits this vector into
whatever registers the processor has, so one compiled kernel serves every row width.
"""

import math
import operator
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from entity_envs.compiling import compiled

LANES = 64
HALF = 32
"""The lanes of `load_half` and `half_zeros`, for narrower rows."""
QUARTER = 16

# Numba's stubs lack `_nrt`, and make an intrinsic's callers pass the typing context.
njit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic

loop = partial(compiled, nogil=True, error_model="numpy", fastmath={"contract"}, _nrt=False)
"""Compiles a loop once, into a cache on disk."""
inlined = njit(inline="always", _nrt=False)

_INDEX = ir.IntType(32)
# Lets a product and a sum become one instruction. NaN and infinity keep their meaning.
_CONTRACT = ("contract",)
# Added to a float32, it rounds it to a whole number, which is then in the low bits.
_ROUNDER = 1.5 * 2**23


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(name=f"Lanes{count}")
        self.count = count


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _vector(numba_type))


_lanes, _half, _quarter = _Lanes(LANES), _Lanes(HALF), _Lanes(QUARTER)


def _vector(lanes: _Lanes) -> Any:
    return ir.VectorType(ir.FloatType(), lanes.count)


def _zeros(lanes: _Lanes) -> Any:
    return ir.Constant(_vector(lanes), None)


def _address(lanes: _Lanes, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _vector(lanes).as_pointer())


def _pick(builder: Any, vector: Any, positions: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(positions)), list(positions)))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """array.flat[offset : offset + LANES] of a contiguous array. Bounds are not checked."""
    return _lanes(array, types.intp), lambda *call: call[1].load(_address(_lanes, *call), align=4)


@intrinsic
def load_half(_: Any, array: Any, offset: Any) -> Any:
    return _half(array, types.intp), lambda *call: call[1].load(_address(_half, *call), align=4)


@intrinsic
def load_quarter(_: Any, array: Any, offset: Any) -> Any:
    return _quarter(array, types.intp), lambda *call: call[1].load(_address(_quarter, *call), align=4)


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(value, context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, value), generate


def _as_lanes(lanes: _Lanes, context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if numba_type == lanes:
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    return _pick(builder, builder.insert_element(_zeros(lanes), number, _INDEX(0)), [0] * lanes.count)


def _define_operator(functions: tuple[Any, ...], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(signature.args, arguments, strict=True)
        operands = (_as_lanes(signature.return_type, context, builder, *each) for each in given)
        return getattr(builder, instruction)(*operands, flags=_CONTRACT)

    for function in functions:
        type_callable(function)(lambda context: lambda a, b: next((x for x in (a, b) if isinstance(x, _Lanes)), None))
        for operand_types in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
            lower_builtin(function, *operand_types)(generate)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub,), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")


@intrinsic
def zeros(_: Any) -> Any:
    return _lanes(), lambda *call: _zeros(_lanes)


@intrinsic
def half_zeros(_: Any) -> Any:
    return _half(), lambda *call: _zeros(_half)


@intrinsic
def where_positive(_: Any, gate: Any, value: Any) -> Any:
    """`value`, with zeros where `gate` is 0 or less. A NaN gate lets it through, as torch's ReLU does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", arguments[0], _zeros(gate)), arguments[1], _zeros(gate))

    return gate(gate, gate), generate


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, always in the same order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            vector = builder.fadd(_pick(builder, vector, range(half)), _pick(builder, vector, range(half, 2 * half)))
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(value), generate


@intrinsic
def _power_of_two(_: Any, rounded: Any) -> Any:
    """2^n, for an n that lies in the low bits of `rounded`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(_INDEX, LANES)
        biased = builder.add(builder.bitcast(arguments[0], integers), ir.Constant(integers, [127] * LANES))
        return builder.bitcast(builder.shl(biased, ir.Constant(integers, [23] * LANES)), _vector(_lanes))

    return _lanes(_lanes), generate


@intrinsic
def _clamp(_: Any, value: Any, limit: Any) -> Any:
    """Between -limit and limit. NaN stays NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        high = _as_lanes(_lanes, context, builder, signature.args[1], arguments[1])
        low = builder.fneg(high)
        capped = builder.select(builder.fcmp_ordered("<", high, arguments[0]), high, arguments[0])
        return builder.select(builder.fcmp_ordered(">", low, capped), low, capped)

    return _lanes(_lanes, types.float32), generate


@intrinsic
def _one_power_of_two(_: Any, rounded: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        biased = builder.add(builder.bitcast(arguments[0], _INDEX), _INDEX(127))
        return builder.bitcast(builder.shl(biased, _INDEX(23)), ir.FloatType())

    return types.float32(types.float32), generate


@inlined
def exp(x: Any) -> Any:
    """Of one float32 that isn't above 80, as in `sigmoid`. The C library's takes several times as long."""
    x = np.float32(-80) if x < np.float32(-80) else x
    rounded = x * np.float32(1 / math.log(2)) + np.float32(_ROUNDER)
    r = x - (rounded - np.float32(_ROUNDER)) * np.float32(math.log(2))
    high = np.float32(1 / 24) + r * (np.float32(1 / 120) + r * np.float32(1 / 720))
    low = np.float32(1) + r + r * r * (np.float32(1 / 2) + r * np.float32(1 / 6))
    return (low + (r * r) * (r * r) * high) * _one_power_of_two(rounded)


@inlined
def add_to(array: Any, offset: int, value: Any) -> None:
    store(array, offset, load(array, offset) + value)


@inlined
def sigmoid(x: Any) -> Any:
    """To float32's precision, from exp(-x) = 2^n exp(r) and a series for the small r."""
    exponent = _clamp(0 - x, 40.0)
    rounded = exponent * (1 / math.log(2)) + _ROUNDER
    r = exponent - (rounded - _ROUNDER) * math.log(2)
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return 1 / (1 + series * _power_of_two(rounded))
