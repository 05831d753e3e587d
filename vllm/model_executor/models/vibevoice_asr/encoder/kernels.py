# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Triton kernels for an encoder's layers, on one tile of recordings laid end to end.

Each kernel begins with the same arguments:

    x: The tile, `[num_rows, WIDTH]`.
    tail: The `CONTEXT` rows of the layer's input before the tile.
    next_tail: Receives the `tail` of the next tile.
    offsets: For each frame of the tile, its offset in frames within its recording.
    num_rows: The tile's length, `ROWS_PER_FRAME` for each frame.

No kernel reads a tensor that it writes, so its programs may run in any order. Sums
are in float32, and so are the products of float32 inputs, which TF32 would round.
"""

from vllm.triton_utils import tl, triton

# These two arguments change with the audio, and must not cause a compilation.
_kernel = triton.jit(
    do_not_specialize=["num_rows"], do_not_specialize_on_alignment=["offsets"]
)


@triton.jit
def _row_pointers(
    x: tl.tensor,
    tail: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    CONTEXT: tl.constexpr,
) -> tl.tensor:
    """Where each row begins. Negative rows are in the tail."""
    return tl.where(rows < 0, tail + CONTEXT * WIDTH, x) + rows.to(tl.int64) * WIDTH


@triton.jit
def _reach(
    offsets: tl.tensor,
    rows: tl.tensor,
    num_rows: tl.tensor,
    CONTEXT: tl.constexpr,
    ROWS_PER_FRAME: tl.constexpr,
) -> tl.tensor:
    """How far each row may look back in its recording, or -1 past the tile's end."""
    frames = tl.load(offsets + rows // ROWS_PER_FRAME, rows < num_rows, other=0)
    # Counting every row of a long recording would overflow.
    reach = tl.minimum(frames, CONTEXT) * ROWS_PER_FRAME + rows % ROWS_PER_FRAME
    return tl.where(rows < num_rows, reach, -1)


@triton.jit
def _look_back(
    x: tl.tensor,
    tail: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    back: tl.tensor,
    reach: tl.tensor,
    WIDTH: tl.constexpr,
    CONTEXT: tl.constexpr,
) -> tl.tensor:
    """The input `back` rows before each of `rows`, or zeros before its recording."""
    source = _row_pointers(x, tail, rows - back, WIDTH, CONTEXT)
    inside = (back <= reach)[:, None] & (columns < WIDTH)[None, :]
    return tl.load(source[:, None] + columns[None, :], inside, other=0)


@triton.jit
def _save_tail(
    x: tl.tensor,
    tail: tl.tensor,
    next_tail: tl.tensor,
    num_rows: tl.tensor,
    WIDTH: tl.constexpr,
    CONTEXT: tl.constexpr,
) -> None:
    if tl.program_id(0) == 0:
        for start in range(0, CONTEXT * WIDTH, 512):
            index = start + tl.arange(0, 512)
            rows = num_rows - CONTEXT + index // WIDTH
            source = _row_pointers(x, tail, rows, WIDTH, CONTEXT) + index % WIDTH
            inside = index < CONTEXT * WIDTH
            tl.store(next_tail + index, tl.load(source, inside), inside)


@triton.jit
def _load_vector(vector: tl.tensor, index: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    return tl.load(vector + index, index < SIZE, other=0).to(tl.float32)[None, :]


@triton.jit
def _load_matrix(
    weight: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> tl.tensor:
    """`weight[outputs, inputs].T`, of a weight `[OUTPUTS, INPUTS]`."""
    inside = (inputs < INPUTS)[:, None] & (outputs < OUTPUTS)[None, :]
    return tl.load(
        weight + inputs[:, None] + outputs[None, :] * STRIDE, inside, other=0
    )


@triton.jit
def _store_rows(
    out: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    num_rows: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    inside = (rows < num_rows)[:, None] & (columns < WIDTH)[None, :]
    tl.store(
        out + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :], values, inside
    )


@triton.jit
def _normalize(x: tl.tensor, WIDTH: tl.constexpr, EPS: tl.constexpr) -> tl.tensor:
    return x * tl.rsqrt(tl.sum(x * x, axis=1) * (1 / WIDTH) + EPS)[:, None]


@_kernel
def conv_kernel(
    x: tl.tensor,
    tail: tl.tensor,
    next_tail: tl.tensor,
    offsets: tl.tensor,
    num_rows: tl.tensor,
    out: tl.tensor,  # [num_rows, OUTPUTS]
    weight: tl.tensor,  # [OUTPUTS, CONTEXT + 1, WIDTH]
    bias: tl.tensor,
    WIDTH: tl.constexpr,
    CONTEXT: tl.constexpr,
    ROWS_PER_FRAME: tl.constexpr,
    OUTPUTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
) -> None:
    """A causal convolution of stride 1, as one matrix product for each tap."""
    _save_tail(x, tail, next_tail, num_rows, WIDTH, CONTEXT)
    # Programs that read the same rows are neighbours, and share them in the cache.
    parts: tl.constexpr = (OUTPUTS + BLOCK_OUTPUTS - 1) // BLOCK_OUTPUTS
    rows = tl.program_id(0) // parts * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    outputs = tl.program_id(0) % parts * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    reach = _reach(offsets, rows, num_rows, CONTEXT, ROWS_PER_FRAME)

    total = tl.zeros((BLOCK_ROWS, BLOCK_OUTPUTS), tl.float32)
    # One loop for taps and columns, as Triton prefetches only within the innermost.
    steps: tl.constexpr = (WIDTH + BLOCK_WIDTH - 1) // BLOCK_WIDTH
    for step in range((CONTEXT + 1) * steps):
        tap = step // steps
        columns = step % steps * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
        values = _look_back(
            x, tail, rows, columns, CONTEXT - tap, reach, WIDTH, CONTEXT
        )
        taps = _load_matrix(
            weight + tap * WIDTH,
            columns,
            outputs,
            WIDTH,
            OUTPUTS,
            (CONTEXT + 1) * WIDTH,
        )
        total = tl.dot(values, taps, total, input_precision="ieee")
    total += _load_vector(bias, outputs, OUTPUTS)
    _store_rows(out, total, rows, outputs, num_rows, OUTPUTS)


@_kernel
def block_kernel(
    x: tl.tensor,
    tail: tl.tensor,
    next_tail: tl.tensor,
    offsets: tl.tensor,
    num_rows: tl.tensor,
    out: tl.tensor,  # [num_rows, WIDTH]
    ffn_input: tl.tensor,  # [num_rows, WIDTH], or None
    norm: tl.tensor,
    mixer: tl.tensor,  # [WIDTH, CONTEXT + 1]
    mixer_bias: tl.tensor,
    gamma: tl.tensor,
    ffn_norm: tl.tensor,
    up: tl.tensor,  # [HIDDEN, WIDTH]
    up_bias: tl.tensor,
    down: tl.tensor,  # [WIDTH, HIDDEN]
    down_bias: tl.tensor,
    ffn_gamma: tl.tensor,
    WIDTH: tl.constexpr,
    CONTEXT: tl.constexpr,
    ROWS_PER_FRAME: tl.constexpr,
    HIDDEN: tl.constexpr,
    EPS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BLOCK_HIDDEN: tl.constexpr,
) -> None:
    """A ConvNeXt block. A program holds whole rows, so `BLOCK_WIDTH >= WIDTH`.

    Given `ffn_input`, it stops before the feed-forward layers. It then writes their
    input there, and their residual to `out`.
    """
    _save_tail(x, tail, next_tail, num_rows, WIDTH, CONTEXT)
    rows = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_WIDTH)
    reach = _reach(offsets, rows, num_rows, CONTEXT, ROWS_PER_FRAME)

    # Registers cannot be shifted by a row, so each tap reads its rows from the cache.
    mixed = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
    values = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), x.dtype.element_ty)
    for tap in range(CONTEXT + 1):
        values = _look_back(
            x, tail, rows, columns, CONTEXT - tap, reach, WIDTH, CONTEXT
        )
        taps = _load_vector(mixer + tap, columns * (CONTEXT + 1), WIDTH * (CONTEXT + 1))
        mixed += _normalize(values.to(tl.float32), WIDTH, EPS) * taps
    mixed *= _load_vector(norm, columns, WIDTH)
    mixed += _load_vector(mixer_bias, columns, WIDTH)
    # The last tap's values are the rows themselves.
    y = values.to(tl.float32) + mixed * _load_vector(gamma, columns, WIDTH)
    normed = _normalize(y, WIDTH, EPS) * _load_vector(ffn_norm, columns, WIDTH)
    normed = normed.to(values.dtype)
    y = y.to(values.dtype)

    if ffn_input is not None:
        _store_rows(ffn_input, normed, rows, columns, num_rows, WIDTH)
    else:
        total = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), tl.float32)
        for start in range(0, HIDDEN, BLOCK_HIDDEN):
            units = start + tl.arange(0, BLOCK_HIDDEN)
            part = _load_matrix(up, columns, units, WIDTH, HIDDEN, WIDTH)
            h = tl.dot(normed, part, input_precision="ieee")
            h += _load_vector(up_bias, units, HIDDEN)
            h = (0.5 * h * (1 + tl.erf(h * 0.5**0.5))).to(values.dtype)
            part = _load_matrix(down, units, columns, HIDDEN, WIDTH, HIDDEN)
            total = tl.dot(h, part, total, input_precision="ieee")
        total += _load_vector(down_bias, columns, WIDTH)
        y = y.to(tl.float32) + total * _load_vector(ffn_gamma, columns, WIDTH)
    _store_rows(out, y, rows, columns, num_rows, WIDTH)
