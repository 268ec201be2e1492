"""Helpers that emit vector code in LLVM's IR, which then compiles for any CPU.

An address is an int64 value, and an offset is in bytes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpdask.kernels.cache import get_cpu_features

HAS_AVX512 = {"avx512f", "avx512bw", "avx512vl"} <= get_cpu_features()
HAS_AVX2 = "avx2" in get_cpu_features()

#: The number of 32-bit words in one vector register.
if HAS_AVX512:
    LANES = 16
elif HAS_AVX2:
    LANES = 8
else:
    LANES = 4

WORD_BYTES = 4
VECTOR_BYTES = WORD_BYTES * LANES
CACHE_LINE_BYTES = 64

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F32 = ir.FloatType()
F64 = ir.DoubleType()
I32_VECTOR = ir.VectorType(I32, LANES)
F32_VECTOR = ir.VectorType(F32, LANES)

#: What an `@intrinsic` function returns: its Numba signature, and the function that emits its code.
IntrinsicDefinition = tuple[Any, Any]


def emit_pointer(builder: ir.IRBuilder, address: ir.Value, value_type: ir.Type, offset: ir.Value | int = 0) -> ir.Value:
    """Return a pointer to the `value_type` at `address + offset`."""
    if isinstance(offset, int):
        offset = I64(offset)
    byte_pointer = builder.inttoptr(address, I8.as_pointer())
    return builder.bitcast(builder.gep(byte_pointer, [offset]), value_type.as_pointer())


def emit_load(builder: ir.IRBuilder, address: ir.Value, value_type: ir.Type, offset: ir.Value | int = 0) -> ir.Value:
    return builder.load(emit_pointer(builder, address, value_type, offset), align=1)


def emit_store(builder: ir.IRBuilder, value: ir.Value, address: ir.Value, offset: ir.Value | int = 0) -> None:
    builder.store(value, emit_pointer(builder, address, value.type, offset), align=1)


def emit_shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lane_indices: Sequence[int]) -> ir.Value:
    """Return the lanes at `lane_indices` in the concatenation of the vectors `first` and `second`."""
    mask = ir.VectorType(I32, len(lane_indices))([I32(index) for index in lane_indices])
    return builder.shuffle_vector(first, second, mask)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, lane_count: int = LANES) -> ir.Value:
    vector = builder.insert_element(ir.VectorType(scalar.type, lane_count)(None), scalar, I32(0))
    return emit_shuffle(builder, vector, vector, [0] * lane_count)


def emit_broadcast_load(builder: ir.IRBuilder, address: ir.Value, scalar_type: ir.Type, index: int) -> ir.Value:
    """Broadcast element `index` of the array of 32-bit values at `address`."""
    return emit_broadcast(builder, emit_load(builder, address, scalar_type, WORD_BYTES * index))


def emit_call(builder: ir.IRBuilder, function_name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, function_name), arguments)


def format_overload(intrinsic_name: str, vector_type: ir.VectorType) -> str:
    """Return the name of an LLVM intrinsic's overload for `vector_type`, such as `llvm.fabs.v8f32`."""
    return f"{intrinsic_name}.v{vector_type.count}{vector_type.element.intrinsic_name}"


def emit_absolute(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return emit_call(builder, format_overload("llvm.fabs", vector.type), vector.type, vector)


def emit_variable(builder: ir.IRBuilder, initial_value: ir.Value) -> ir.Value:
    """Return a pointer to a variable that a loop can update. LLVM promotes it to a register."""
    variable = cgutils.alloca_once(builder, initial_value.type)
    builder.store(initial_value, variable)
    return variable


@contextmanager
def emit_loop(builder: ir.IRBuilder, stop: ir.Value, step: int) -> Iterator[ir.Value]:
    """Emit `for index in range(0, stop, step)` around the body, and yield `index`."""
    with cgutils.for_range_slice(builder, I64(0), stop, I64(step)) as (index, _):
        yield index


@intrinsic
def find_lowest_bit(typing_context: Any, word: types.Type) -> IntrinsicDefinition:
    """Return the index of the lowest set bit of `word`, which must not be 0."""

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        return builder.cttz(arguments[0], I1(1))

    return types.int64(types.int64), emit_code
