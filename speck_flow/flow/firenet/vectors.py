"""Short vectors for numba, which LLVM keeps in the SIMD registers of whatever CPU runs them.

numba's own loops over a few channels spend longer on set-up and overlap checks than on arithmetic.
Vectors are float32 or int32. They take +, *, >>, < and >, with a vector or a scalar on the
right; comparing gives a bit mask. There are no bounds checks.
"""

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_or_insert_function, int32_t, voidptr_t
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # its type hints expect callers to pass the typing context
CACHE_LINE_BYTES = 64
FMA_FLAGS = ("contract",)


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.is_float = dtype == types.float32
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Vector) -> None:
        lane = manager.lookup(value_type.dtype).get_value_type()
        super().__init__(manager, value_type, ir.VectorType(lane, value_type.count))


@intrinsic
def make_zeros(_: Any, like: Any) -> Any:
    """Return zeros with the length and type of the tuple `like`. Powers of two are fastest."""
    value_type = Vector(like.dtype, like.count)
    return value_type(like), lambda context, *_: ir.Constant(
        context.get_value_type(value_type), None
    )


@intrinsic
def load(_: Any, array: Any, start: Any, like: Any) -> Any:
    """Load a vector of the type of `like` from `array[start:]`, widening integers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_compute_address(context, builder, array, like, *args[:2]), align=1)
        if array.dtype == like.dtype:
            return value
        return (builder.sext if array.dtype.signed else builder.zext)(value, args[2].type)

    return like(array, types.intp, like), build


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store `vector` at `array[start:]`, truncating integers to the array's type."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _compute_address(context, builder, array, vector, *args[:2])
        narrow = array.dtype != vector.dtype
        value = builder.trunc(args[2], address.type.pointee) if narrow else args[2]
        builder.store(value, address, align=1)

    return types.void(array, types.intp, vector), build


@intrinsic
def prefetch(_: Any, array: Any, start: Any, like: Any) -> Any:
    """Prefetch what `load` would read. The address may lie past the array's end."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.bitcast(
            _compute_address(context, builder, array, like, *args[:2]), voidptr_t
        )
        value_type = ir.FunctionType(ir.VoidType(), [voidptr_t, int32_t, int32_t, int32_t])
        function = get_or_insert_function(builder.module, value_type, "llvm.prefetch.p0")
        for offset in range(0, like.count * array.dtype.bitwidth // 8, CACHE_LINE_BYTES):
            line = builder.gep(first, [int32_t(offset)])
            builder.call(function, [line, int32_t(1), int32_t(3), int32_t(1)])  # to write; data

    return types.void(array, types.intp, like), build


@intrinsic
def select(_: Any, mask: Any, if_set: Any, if_clear: Any) -> Any:
    """Take `if_set` (vector or scalar) in lanes whose `mask` bit is set, otherwise `if_clear`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.trunc(args[0], ir.IntType(if_clear.count))
        lanes = builder.bitcast(bits, ir.VectorType(ir.IntType(1), if_clear.count))
        return builder.select(
            lanes, _broadcast(context, builder, args[1], if_set, if_clear), args[2]
        )

    return if_clear(types.int64, if_set, if_clear), build


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


def _compute_address(
    context: Any, builder: Any, array: Any, like: Vector, value: Any, start: Any
) -> Any:
    first = builder.gep(context.make_array(array)(context, builder, value).data, [start])
    lanes = ir.VectorType(context.get_data_type(array.dtype), like.count)
    return builder.bitcast(first, lanes.as_pointer())


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, like: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    empty = ir.Constant(context.get_value_type(like), None)
    scalar = context.cast(builder, value, value_type, like.dtype)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), like.count)(None))


def _define_operator(function: Any, emit_float: Any, emit_integer: Any, result: Any = None) -> None:
    @type_callable(function)
    def infer_type(_: Any) -> Any:
        return lambda left, right: (result or left) if isinstance(left, Vector) else None

    @lower_builtin(function, Vector, types.Any)
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        emit = emit_float if left.is_float else emit_integer
        return emit(builder, args[0], _broadcast(context, builder, args[1], right, left))


def _pack_bits(builder: Any, lanes: Any) -> Any:
    return builder.zext(builder.bitcast(lanes, ir.IntType(lanes.type.count)), ir.IntType(64))


_define_operator(operator.add, partial(ir.IRBuilder.fadd, flags=FMA_FLAGS), ir.IRBuilder.add)
_define_operator(operator.mul, partial(ir.IRBuilder.fmul, flags=FMA_FLAGS), ir.IRBuilder.mul)
_define_operator(operator.rshift, None, ir.IRBuilder.ashr)
for _function, _sign in ((operator.gt, ">"), (operator.lt, "<")):
    _define_operator(
        _function,
        lambda builder, a, b, sign=_sign: _pack_bits(builder, builder.fcmp_ordered(sign, a, b)),
        lambda builder, a, b, sign=_sign: _pack_bits(builder, builder.icmp_signed(sign, a, b)),
        types.int64,
    )
