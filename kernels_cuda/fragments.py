"""From global memory through tiles of shared memory to the registers that tensor cores multiply.

Everything moves in *chunks* of 16 bytes, so one mechanism serves all three precisions. A warp
multiplies *squares*: 16 rows or columns by one *step* of the depth, which is two chunks. A lane has
four words of such a square, and eight of the 16 x 16 sums, at `row_of_sum` and `column_of_sum`.
"""

import functools
from typing import Any

import numpy as np

from kernels_cuda.operands import LOCATORS
from kernels_cuda.runtime.instructions import (
    CHUNK,
    MMA,
    ROUND,
    copy_async,
    load_matrices,
    load_transposed,
    load_word,
)
from kernels_cuda.runtime.language import In, cuda, helper, int32, unrolled

THREADS, SQUARE = 128, 16
PACKED: dict[str, np.dtype[Any]] = {
    "bfloat16": np.dtype(np.int16),
    "float16": np.dtype(np.int16),
    "tf32": np.dtype(np.int32),
}


def chunk_size(precision: str) -> int:
    """In elements."""
    return CHUNK // PACKED[precision].itemsize


@helper
def row_of_sum(n: int) -> int:
    return int32((cuda.threadIdx.x >> 2 & 7) + 8 * (n >> 1 & 1))


@helper
def column_of_sum(n: int) -> int:
    """`n` may count on through the squares to the right."""
    return int32(2 * (cuda.threadIdx.x & 3) + 8 * (n >> 2) + (n & 1))


@functools.cache
def rounder(precision: str) -> Any:
    """A helper that makes the four words of a chunk from a pointer to its float32 values."""
    word = ROUND[precision]

    def singles(x: Any) -> Any:
        return word(x[0]) + word(x[1]) + word(x[2]) + word(x[3])

    def pairs(x: Any) -> Any:
        return word((x[1], x[0])) + word((x[3], x[2])) + word((x[5], x[4])) + word((x[7], x[6]))

    return helper(singles if precision == "tf32" else pairs)


@functools.cache
def multiplier(precision: str) -> Any:
    mma = MMA[precision]

    @helper
    def multiply_squares(sums: Any, a: Any, b: Any) -> None:
        for i in unrolled(2):
            s = sums + 4 * i
            s[0], s[1], s[2], s[3] = mma((a, b[2 * i], b[2 * i + 1], s[0], s[1], s[2], s[3]))

    return multiply_squares


@helper
def _offset(line: int, chunk: int, chunks: int) -> int:
    """In bytes, within a tile whose lines have so many chunks.

    The chunks of a line are permuted, so that one chunk of eight lines covers all 32 banks. So do
    two chunks of four lines, whether those are adjacent or every other one.
    """
    swizzle = line >> 1 & 3 if chunks == 4 else 2 * (line & 3) ^ 3 * (line >> 2 & 1)
    return int32(CHUNK * (line * chunks + (chunk ^ swizzle)))


@functools.cache
def copier(kind: type, size: int, lines: int, chunks: int) -> Any:
    """A helper with which a block starts to fill a tile. `size` is that of a chunk."""
    locate, together = LOCATORS[kind], THREADS // chunks

    @helper
    def copy_tile(tile: int, x: In, start: int, form: Any, first_line: int, first: int) -> None:
        line, chunk = cuda.threadIdx.x // chunks, cuda.threadIdx.x % chunks
        for n in unrolled(lines // together):
            own = int32(line + n * together)
            offset, is_inside = locate(form, int32(first_line + own), int32(first + chunk * size))
            copy_async(tile + _offset(own, chunk, chunks), x + (start + offset), is_inside)

    return copy_tile


@functools.cache
def loader(
    size: int, chunks: int, runs_deep: bool, is_left: bool, interleaves: bool = False
) -> Any:
    """A helper that gives this lane's words of a tile's square, by its number and its step.

    A square has four quarters. `mma` takes those of its left operand down and then along the depth,
    and those of its right one the other way round. With `interleaves`, a step of TF32 goes through
    the even lines and then the odd ones, which is how a lane's sums lie.
    """
    across_bit, deep_bit = (0, 1) if is_left else (1, 0)
    near, far = (2, 1) if interleaves else (1, 4)
    pitch = CHUNK * chunks

    @helper
    def by_ldmatrix(tile: int, square: int, step: int) -> Any:
        line, quarter = cuda.threadIdx.x & 7, cuda.threadIdx.x >> 3
        across, deep = (
            2 * square + (quarter >> across_bit & 1),
            2 * step + (quarter >> deep_bit & 1),
        )
        if runs_deep:
            return load_matrices(tile + 8 * pitch * across + _offset(line, deep, chunks))
        return load_transposed(tile + 8 * pitch * deep + _offset(line, across, chunks))

    @helper
    def word(tile: int, square: int, quarter: int) -> Any:
        line = near * (cuda.threadIdx.x & 3) + far * (quarter >> deep_bit & 1)
        position = SQUARE * square + row_of_sum(2 * (quarter >> across_bit))
        return load_word(tile + _offset(line, position >> 2, chunks) + 4 * (position & 3))

    @helper
    def by_words(tile: int, square: int, step: int) -> Any:
        """ldmatrix transposes only halves."""
        at = int32(tile + 8 * pitch * step)
        return word(at, square, 0) + word(at, square, 1) + word(at, square, 2) + word(at, square, 3)

    return by_ldmatrix if runs_deep or size == 8 else by_words
