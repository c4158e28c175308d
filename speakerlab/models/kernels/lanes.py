"""A SIMD vector of sixteen float32 lanes, as one value inside a numba kernel.

The recursions process sixteen models (or states, or references) at once, one in each lane. LLVM maps a `Lanes` value
to the processor's vector registers. No operation mixes lanes, so a score does not depend on the other models.
`+`, `-`, `*` and `/` take vectors and scalars. Nothing in this module can be called from Python.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
LOG_ZERO = -1e30
"""Represents log(0). It is finite, so that the difference of two such values is not NaN."""

type Lanes = Any
inline = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath={"contract"})
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INT_VECTOR = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, lanes_type: models.PrimitiveModel(manager, lanes_type, _FLOAT_VECTOR))


def _make_generator(build: Callable[..., Any]) -> Callable[..., Any]:
    """Return a numba code generator that broadcasts scalar arguments, and then calls `build(builder, *vectors)`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = []
        for value, value_type in zip(arguments, signature.args, strict=True):
            if value_type != _LANES:
                scalar = context.cast(builder, value, value_type, types.float32)
                first_lane = builder.insert_element(_FLOAT_VECTOR(None), scalar, ir.IntType(32)(0))
                value = builder.shuffle_vector(first_lane, first_lane, _INT_VECTOR(None))
            vectors.append(value)
        return build(builder, *vectors)

    return generate_code


def _define_unary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda context, x: (_LANES(x), _make_generator(build)))


def _define_selection(comparison: str) -> Any:
    generate_code = _make_generator(lambda builder, x, y: builder.select(builder.fcmp_ordered(comparison, x, y), x, y))
    return intrinsic(lambda context, x, y: (_LANES(x, y), generate_code))


def _define_llvm_function(name: str) -> Any:
    function_type, symbol = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR]), f"llvm.{name}.v{WIDTH}f32"
    return _define_unary(
        lambda builder, x: builder.call(cgutils.get_or_insert_function(builder.module, function_type, symbol), [x])
    )


def _define_operator(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda context: lambda x, y: _LANES if _LANES in (x, y) else None)
    generate_code = _make_generator(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=["contract"]))
    for operand_types in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
        lower_builtin(symbol, *operand_types)(generate_code)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

broadcast = _define_unary(lambda builder, x: x)
maximum, minimum = _define_selection(">"), _define_selection("<")
sqrt, _rint = _define_llvm_function("sqrt"), _define_llvm_function("rint")


@_define_unary
def _exp2(builder: Any, exponent: Any) -> Any:
    biased = builder.add(builder.fptosi(exponent, _INT_VECTOR), _INT_VECTOR([127] * WIDTH))
    return builder.bitcast(builder.shl(biased, _INT_VECTOR([23] * WIDTH)), _FLOAT_VECTOR)


@_define_unary
def _round_log2(builder: Any, x: Any) -> Any:
    bits = builder.sub(builder.bitcast(x, _INT_VECTOR), _INT_VECTOR([0x3F3504F3] * WIDTH))  # the bits of sqrt(0.5)
    return builder.sitofp(builder.ashr(bits, _INT_VECTOR([23] * WIDTH)), _FLOAT_VECTOR)


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    typed_indices = zip(cgutils.unpack_tuple(builder, arguments[1]), index_types, strict=True)
    index = [context.cast(builder, value, value_type, types.intp) for value, value_type in typed_indices]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _FLOAT_VECTOR.as_pointer())


def _is_addressable(array: Any, index: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C" and array.ndim == len(index))


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """Return the sixteen values that start at `array[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=4)

    return (_LANES(array, index), generate_code) if _is_addressable(array, index) else None


@intrinsic
def store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the sixteen lanes of `value`, starting at `array[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments), align=4)

    return (types.void(array, index, _LANES), generate_code) if _is_addressable(array, index) else None


@inline
def exp(x: Lanes) -> Lanes:
    """Return exp(x) for `x` up to 80. `x` is clipped at -60, because subnormal numbers are slow."""
    x = maximum(x, -60.0)
    exponent = _rint(x * 1.4426950408889634)
    r = x - exponent * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _exp2(exponent)


@inline
def log(x: Lanes) -> Lanes:
    """Return the natural logarithm of positive `x`, to about 1e-7."""
    exponent = _round_log2(x)
    power = _exp2(exponent)
    s = (x - power) / (x + power)
    square = s * s
    return exponent * 0.6931471805599453 + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inline
def log_add(x: Lanes, y: Lanes) -> Lanes:
    """Return log(exp(x) + exp(y))."""
    larger = maximum(x, y)
    return larger + log(1 + exp(minimum(x, y) - larger))
