"""Numba intrinsics that emit LLVM vector instructions. Only this module uses `numba.core` and llvmlite.

Float rows: a loop over a short row is dominated by its setup, so each row is held in vector registers. Each factory
returns an intrinsic for a fixed `width`, whose arguments are contiguous float32 arrays at least that long.

Integer tiles: x86 multiplies and adds two pairs of int16 in the time of one float operation. Numba does not emit that
instruction for a loop, so a tile of a matrix product is written as vector operations that LLVM lowers to it.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

# These objects create their members dynamically, so their classes are of no use to the type checker.
Context: TypeAlias = Any  # Numba's code generation context
Builder: TypeAlias = Any  # ir.IRBuilder
Value: TypeAlias = Any  # ir.Value
Array: TypeAlias = Any  # Numba's proxy of an array structure, with `data`, `shape` and `strides`
Intrinsic: TypeAlias = Callable[..., Any]  # callable only from compiled code

_CPU_FEATURES = (vars(config)["CPU_FEATURES"] or codegen.get_host_cpu_features()).split(",")
_IS_AMD = (vars(config)["CPU_NAME"] or binding.get_host_cpu_name()).startswith("znver")
HAS_AVX2 = "+avx2" in _CPU_FEATURES
VECTOR_WIDTH, TILE_VECTORS = (16, 4) if "+avx512bw" in _CPU_FEATURES else (8, 2)
TILE_ROWS, TILE_COLUMNS = 4, VECTOR_WIDTH * TILE_VECTORS
# AMD cores have spare adders, so this many of a tile's vectors replace half of their products with sums, by
# Winograd's identity: a·u + b·v = (a + v)(b + u) − a·b − u·v. The last two terms depend only on the input and only
# on the column. The result is bit-identical.
WINOGRAD_VECTORS = 3 if _IS_AMD and "+avx512vnni" in _CPU_FEATURES else 0

_FLOAT, _SHORT, _WORD = ir.FloatType(), ir.IntType(16), ir.IntType(32)
_PAIRS, _SUMS = ir.VectorType(_SHORT, 2 * VECTOR_WIDTH), ir.VectorType(_WORD, VECTOR_WIDTH)


def _unpack_arrays(context: Context, builder: Builder, signature: Any, arguments: Sequence[Value]) -> list[Array]:
    pairs = zip(signature.args, arguments, strict=False)
    return [context.make_array(array_type)(context, builder, argument) for array_type, argument in pairs]


def _select_elements(builder: Builder, vector: Value, indices: Sequence[int]) -> Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_WORD, len(indices)), list(indices)))


def _broadcast_scalar(builder: Builder, scalar: Value, width: int) -> Value:
    vector = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, _WORD(0))
    return _select_elements(builder, vector, [0] * width)


def _cast_row_pointer(builder: Builder, address: Value, width: int) -> Value:
    return builder.bitcast(address, ir.VectorType(_FLOAT, width).as_pointer())


def _load_row(builder: Builder, address: Value, width: int) -> Value:
    return builder.load(_cast_row_pointer(builder, address, width), align=4)


def _clamp_row(builder: Builder, row: Value, comparison: str, limit: float) -> Value:
    """Replace each element for which `element <comparison> limit` is false with `limit`."""
    bound = ir.Constant(row.type, limit)
    return builder.select(builder.fcmp_ordered(comparison, row, bound), row, bound)


def _create_row_intrinsic(width: int, emit_row: Callable[[Builder, Array, Array, Array], Value]) -> Intrinsic:
    """Return an intrinsic of three input arrays and `out`, in which it stores the result of `emit_row`."""

    def emit_code(context: Context, builder: Builder, signature: Any, arguments: Sequence[Value]) -> Value:
        *inputs, out = _unpack_arrays(context, builder, signature, arguments)
        builder.store(emit_row(builder, *inputs), _cast_row_pointer(builder, out.data, width), align=4)
        return context.get_dummy_value()

    return intrinsic(lambda _, a, b, c, out: (types.none(a, b, c, out), emit_code))


def create_standardiser(width: int, limit: float) -> Intrinsic:
    """Return an intrinsic `(values, centre, scale, out)` that standardises and clips to ±`limit`."""

    def emit_row(builder: Builder, *arrays: Array) -> Value:
        values, centre, scale = (_load_row(builder, array.data, width) for array in arrays)
        scaled = builder.fmul(builder.fsub(values, centre), scale)
        return _clamp_row(builder, _clamp_row(builder, scaled, "<", limit), ">", -limit)

    return _create_row_intrinsic(width, emit_row)


def create_dense_layer(width: int, floor: float) -> Intrinsic:
    """Return an intrinsic `(values, weights, bias, out)`. `weights` is [input, unit]. Outputs are at least `floor`."""

    def emit_row(builder: Builder, values: Array, weights: Array, bias: Array) -> Value:
        total = cgutils.alloca_once_value(builder, _load_row(builder, bias.data, width))
        with cgutils.for_range(builder, builder.extract_value(weights.shape, 0)) as loop:
            value = _broadcast_scalar(builder, builder.load(builder.gep(values.data, [loop.index])), width)
            row = _load_row(builder, builder.gep(weights.data, [builder.mul(loop.index, cgutils.intp_t(width))]), width)
            builder.store(builder.fadd(builder.load(total), builder.fmul(value, row)), total)
        return _clamp_row(builder, builder.load(total), ">", floor)

    return _create_row_intrinsic(width, emit_row)


def _emit_row_dot(width: int, context: Context, builder: Builder, signature: Any, arguments: Sequence[Value]) -> Value:
    arrays = _unpack_arrays(context, builder, signature, arguments)
    sums = builder.fmul(*(_load_row(builder, array.data, width) for array in arrays))
    while half := sums.type.count // 2:
        sums = builder.fadd(*(_select_elements(builder, sums, range(start, start + half)) for start in (0, half)))
    return builder.extract_element(sums, _WORD(0))


def create_dot_product(width: int) -> Intrinsic:
    """Return an intrinsic `(first, second)`. `width` must be a power of two."""
    return intrinsic(lambda _, a, b: (types.float32(a, b), partial(_emit_row_dot, width)))


def _sum_pair_products(builder: Builder, first: Value, second: Value) -> Value:
    widened = ir.VectorType(_WORD, first.type.count)
    products = builder.mul(builder.sext(first, widened), builder.sext(second, widened))
    return builder.add(*(_select_elements(builder, products, range(odd, widened.count, 2)) for odd in (0, 1)))


def _emit_tile(context: Context, builder: Builder, signature: Any, arguments: Sequence[Value]) -> None:
    """Emit `sums = inputs @ panel` for TILE_ROWS rows and TILE_COLUMNS columns."""
    inputs, input_terms, panel, column_terms, sums = _unpack_arrays(context, builder, signature, arguments)

    def get_address(array: Array, row: Value, byte: Value, value_type: ir.Type) -> Value:
        row, byte = (cgutils.intp_t(index) if isinstance(index, int) else index for index in (row, byte))
        offset = builder.add(builder.mul(row, builder.extract_value(array.strides, 0)), byte)
        start = builder.bitcast(array.data, cgutils.voidptr_t)
        return builder.bitcast(builder.gep(start, [offset]), value_type.as_pointer())

    def load_vector(array: Array, row: Value, vector: int, value_type: ir.Type) -> Value:
        return builder.load(get_address(array, row, 4 * VECTOR_WIDTH * vector, value_type), align=2)

    def broadcast_word(array: Array, row: int, byte: Value, value_type: ir.Type) -> Value:
        word = builder.load(get_address(array, row, byte, _WORD), align=2)
        return builder.bitcast(_broadcast_scalar(builder, word, VECTOR_WIDTH), value_type)

    positions = product(range(TILE_ROWS), range(TILE_VECTORS))
    tile = {position: cgutils.alloca_once_value(builder, _SUMS(None)) for position in positions}
    half = builder.lshr(builder.extract_value(panel.shape, 0), cgutils.intp_t(1))
    with cgutils.for_range(builder, half) as loop:
        pairs = loop.index, builder.add(loop.index, half)
        columns = [[load_vector(panel, pair, vector, _PAIRS) for pair in pairs] for vector in range(TILE_VECTORS)]
        for row in range(TILE_ROWS):
            a, b = (broadcast_word(inputs, row, builder.mul(pair, cgutils.intp_t(4)), _PAIRS) for pair in pairs)
            for vector, (u, v) in enumerate(columns):
                total = builder.load(tile[row, vector])
                uses_winograd = vector < WINOGRAD_VECTORS
                for factors in [(builder.add(a, v), builder.add(b, u))] if uses_winograd else [(a, u), (b, v)]:
                    total = builder.add(total, _sum_pair_products(builder, *factors))
                builder.store(total, tile[row, vector])
    for (row, vector), accumulator in tile.items():
        total = builder.load(accumulator)
        if vector < WINOGRAD_VECTORS:
            total = builder.sub(total, broadcast_word(input_terms, row, 0, _SUMS))
            total = builder.sub(total, load_vector(column_terms, 0, vector, _SUMS))
        builder.store(total, get_address(sums, row, 4 * VECTOR_WIDTH * vector, _SUMS), align=4)


def _emit_int16_dot(context: Context, builder: Builder, signature: Any, arguments: Sequence[Value]) -> Value:
    """Emit a dot product in steps of 8. Numba would use 64, which leaves most of a short row to scalar code."""
    arrays = _unpack_arrays(context, builder, signature, arguments[:2])
    starts = [builder.bitcast(array.data, ir.VectorType(_SHORT, 8).as_pointer()) for array in arrays]
    total = cgutils.alloca_once_value(builder, ir.VectorType(_WORD, 4)(None))
    with cgutils.for_range(builder, builder.lshr(arguments[2], cgutils.intp_t(3))) as loop:
        vectors = (builder.load(builder.gep(start, [loop.index]), align=2) for start in starts)
        builder.store(builder.add(builder.load(total), _sum_pair_products(builder, *vectors)), total)
    return reduce(builder.add, (builder.extract_element(builder.load(total), _WORD(index)) for index in range(4)))


compute_int16_dot: Intrinsic = intrinsic(lambda _, a, b, count: (types.int32(a, b, count), _emit_int16_dot))
multiply_tile: Intrinsic = intrinsic(lambda _, a, b, c, d, sums: (types.none(a, b, c, d, sums), _emit_tile))
