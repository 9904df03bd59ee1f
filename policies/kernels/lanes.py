"""A block of float32 that Numba keeps in SIMD registers.

Numba's own vectoriser leaves short loops of unknown length in memory. LLVM splits this vector into
whatever registers the processor has, so one compiled kernel serves every row width.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 64

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_ZEROS = ir.Constant(_VECTOR, None)
# Lets a product and a sum become one instruction. NaN and infinity keep their meaning.
_CONTRACT = ("contract",)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _Lanes()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _VECTOR.as_pointer())


def _pick(builder: Any, vector: Any, positions: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(positions)), list(positions)))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """array.flat[offset : offset + LANES] of a contiguous array. Bounds are not checked."""
    return _lanes(array, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _pick(builder, builder.insert_element(_ZEROS, arguments[0], _INDEX(0)), [0] * LANES)

    return _lanes(types.float32), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(builder.fmul(*arguments[:2], flags=_CONTRACT), arguments[2], flags=_CONTRACT)

    return _lanes(_lanes, _lanes, _lanes), generate


@intrinsic
def where_positive(_: Any, gate: Any, value: Any) -> Any:
    """`value`, with zeros where `gate` is 0 or less. A NaN gate lets it through, as torch's ReLU does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", arguments[0], _ZEROS), arguments[1], _ZEROS)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, always in the same order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            vector = builder.fadd(_pick(builder, vector, range(half)), _pick(builder, vector, range(half, 2 * half)))
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(_lanes), generate
