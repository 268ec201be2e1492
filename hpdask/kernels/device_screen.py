"""The screens on a torch device.

Under l2, each value is split into two bfloat16 parts. Their products are exact in float32, so the error bound holds
whether the library multiplies in float32, TF32 or bfloat16, and so for any of the user's torch settings.
"""

from collections.abc import Iterator

import numpy as np
import torch

from hpdask.kernels.bounds import ULP, ErrorBound
from hpdask.kernels.device_access import copy_to_device, get_block_size
from hpdask.kernels.encoding import EncodedRows
from hpdask.kernels.screens import ScreenInputs, compute_l2_error_bound
from hpdask.kernels.tile import BITS, BLAS_FLOAT32, L1_FLOAT32

#: Tensor cores need matrix dimensions that are multiples of this.
_ALIGNMENT = 16

_MIN_BLOCK_WIDTH = 1024

#: Three bfloat16 parts hold the 24 bits of a float32 squared norm.
_SQUARED_NORM_PARTS = 3

#: The first CUDA compute capability whose tensor cores multiply bfloat16.
_MIN_BFLOAT16_CAPABILITY = 8


def _split_into_bfloat16(values: torch.Tensor, part_count: int) -> list[torch.Tensor]:
    """Return bfloat16 tensors whose sum equals `values` to a relative error of 2**(-8 * part_count)."""
    parts = [values.bfloat16()]
    while len(parts) < part_count:
        values = values - parts[-1]
        parts.append(values.bfloat16())
    return parts


def _compute_device_error_bound(inputs: ScreenInputs) -> ErrorBound:
    if inputs.screen != BLAS_FLOAT32:
        return inputs.error_bound
    # Tensor cores may truncate sums instead of rounding them, so integers are exact only up to 2**23.
    may_round = inputs.error_bound.rounding or inputs.left.norms.max() + inputs.right.norms.max() > 2**11.5
    if not may_round:
        return inputs.error_bound
    products_per_value = 1 if inputs.is_integer else 3
    term_count = inputs.left.rows.shape[1] * products_per_value + 2 * _SQUARED_NORM_PARTS
    # Splitting loses 2**-16 of each side, and the product of the two low parts is omitted.
    splitting_error = 0.0 if inputs.is_integer else 3.1 * 2.0**-16
    bound = compute_l2_error_bound(inputs.left, inputs.right, splitting_error)
    # The squared norms are terms of the same sum. Each addition may lose 2 ULP, and a little more to alignment.
    return bound._replace(rounding=bound.rounding + 2.5 * term_count * ULP)


class DeviceScreen:
    """The rows and columns of `inputs` on a device, with the error bound that holds there."""

    def __init__(self, inputs: ScreenInputs, device: torch.device) -> None:
        self.inputs = inputs
        self.device = device
        self.error_bound = _compute_device_error_bound(inputs)
        self._has_tensor_cores = (
            device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= _MIN_BFLOAT16_CAPABILITY
        )
        self._left = self._make_operand(inputs.left, as_columns=False)
        self._right = self._make_operand(inputs.right, as_columns=True)

    def _load_values(self, encoded: EncodedRows) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the `[row, dim]` values and the `[row, 1]` squared norms, on the device."""
        if self.inputs.screen == BITS:
            packed = copy_to_device(encoded.rows.view(np.uint8), self.device)
            shifts = torch.arange(8, dtype=torch.uint8, device=self.device)
            bits = ((packed[:, :, None] >> shifts) & 1).flatten(1)
            return bits, bits.sum(1, keepdim=True).float()
        row_count = len(encoded.rows)
        operand = encoded.make_tile_operand(self.error_bound.unit_scale or 1.0)
        scales = copy_to_device(operand.scales[:row_count, None], self.device)
        squared_norms = copy_to_device(operand.squared_norms[:row_count, None], self.device)
        values = copy_to_device(encoded.words[:row_count].view(np.float32), self.device) * scales
        return values, squared_norms

    def _make_operand(self, encoded: EncodedRows, *, as_columns: bool) -> torch.Tensor:
        """Return one side's matrix. Except under l1, a row's dot product with a column is their squared distance."""
        if self.inputs.screen == L1_FLOAT32:
            return copy_to_device(encoded.rows, self.device)
        values, squared_norms = self._load_values(encoded)
        if self.inputs.is_integer:
            value_parts = _split_into_bfloat16(values, 1)
        else:
            # The products are high * high, low * high and high * low.
            high, low = _split_into_bfloat16(values, 2)
            value_parts = [high, high, low] if as_columns else [high, low, high]
        ones = [torch.ones_like(value_parts[0][:, :1])] * _SQUARED_NORM_PARTS
        norm_parts = _split_into_bfloat16(squared_norms, _SQUARED_NORM_PARTS)
        if as_columns:
            operand = torch.cat([*value_parts, *ones, *norm_parts], 1)
        else:
            operand = torch.cat([*(-2 * part for part in value_parts), *norm_parts, *ones], 1)
        operand = torch.nn.functional.pad(operand, (0, -operand.shape[1] % _ALIGNMENT, 0, _ALIGNMENT))
        return operand if self._has_tensor_cores else operand.float()

    def iter_blocks(self, rows: range, columns: range) -> Iterator[tuple[int, int, torch.Tensor]]:
        """Yield each block's first row, first column and screened distances. Padding columns hold NaN."""
        block_size = get_block_size(self.device)
        aligned_width = block_size // len(rows) // _ALIGNMENT * _ALIGNMENT
        block_width = min(len(columns), max(aligned_width, _MIN_BLOCK_WIDTH))
        block_height = max(block_size // block_width, 1)
        for column_start in columns[::block_width]:
            width = min(block_width, columns.stop - column_start)
            for row_start in rows[::block_height]:
                left = self._left[row_start : min(row_start + block_height, rows.stop)]
                yield row_start, column_start, self._screen_block(left, column_start, width)

    def _screen_block(self, left: torch.Tensor, column_start: int, width: int) -> torch.Tensor:
        if self.inputs.screen == L1_FLOAT32:
            return torch.cdist(left, self._right[column_start : column_start + width], p=1)
        padded_width = width + -width % _ALIGNMENT
        right = self._right[column_start : column_start + padded_width].T
        options = {"out_dtype": torch.float32} if self._has_tensor_cores else {}
        screened = torch.mm(left, right, **options)
        screened[:, width:] = float("nan")
        return screened

    def iter_candidates(
        self, screened: torch.Tensor, limits: torch.Tensor
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Yield the rows, columns and values of the entries that are at most `limits[row]`, in bounded batches."""
        width = screened.shape[1]
        flat_indices = (screened <= limits[:, None]).view(-1).nonzero().view(-1)
        for batch in flat_indices.split(get_block_size(self.device) // 16):
            yield batch // width, batch % width, screened.view(-1)[batch]
