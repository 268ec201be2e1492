"""Running a user's function or `torch.nn.Module` on batches of patches, and validating its output."""

import contextvars
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.patches.batch_options import BatchOptions
from hpdask.patches.eval_mode import EvalModeGuard, is_module
from hpdask.patches.exported_programs import get_batch_size_limits, unwrap_program
from hpdask.patches.forward import wrap_function, wrap_module
from hpdask.patches.model_outputs import check_no_missing_rows, convert_to_array, remove_unit_axes, select_output
from hpdask.protocol import MAX_DIM
from hpdask.protocol.patches import PATCH_SIZE

#: The input sizes at which a model's output width is compared with its width at the default size.
_COMMON_PATCH_SIZES = (32, 64)

#: The input sizes to try if a model's first batch raises, to find whether another `patch_size` would work.
_SUGGESTED_PATCH_SIZES = (8, 16, 24, 28, 32, 48, 64, PATCH_SIZE, 96, 128, 224)


def _select_batch_sizes(function: Callable[..., Any], options: BatchOptions) -> tuple[int, int]:
    """Return the size to which a smaller batch is padded, and the size of a full batch."""
    minimum, maximum = get_batch_size_limits(function)
    batch_size = min(max(options.patches_per_batch, minimum), maximum)
    if options.batch_size not in (None, batch_size):
        raise HpdaskError(
            f"the model was exported with a batch size limit of {batch_size}; "
            f"leave out {format_option('batch_size', options.batch_size)}, or export it with a dynamic batch axis"
        )
    # `squeeze()` removes the batch axis of a single patch.
    return min(max(minimum, 2), batch_size), batch_size


class Model:
    """A user's callable. Every call runs on one thread, so it need not be thread-safe and may use all cores.

    Calls run in a copy of the `contextvars` context that the Model was created in, which determines whether errors
    name an option by its keyword or by its flag.
    """

    def __init__(self, function: Callable[..., Any], batch_options: BatchOptions, stack: ExitStack) -> None:
        self.batch_options = batch_options
        function = unwrap_program(function)
        self._is_module = is_module(function)
        self._min_batch_size, self._batch_size = _select_batch_sizes(function, batch_options)
        self._guard = EvalModeGuard(stack)
        if self._is_module:
            self._forward = wrap_module(function, batch_options, self._guard, stack)
        else:
            self._forward = wrap_function(function, batch_options, self._guard)
        # Copied here because `describe` is called from Dask's threads, which do not inherit the caller's context.
        self._caller_context = contextvars.copy_context()
        self._executor = stack.enter_context(ThreadPoolExecutor(max_workers=1, thread_name_prefix="hpdask-model"))
        #: The output width, or None before the first batch.
        self.dim: int | None = None
        #: Once this is set, no more batches run: the descriptor cannot be completed, and a model may take hours.
        self.failure: HpdaskError | None = None

    def describe(self, patches: np.ndarray, location: str) -> np.ndarray:
        """Return real descriptors `[n, dim]` for uint8 `patches` `[n, 65, 65]`. Errors start with `location`."""
        future = self._executor.submit(self._caller_context.run, self._describe_strip, patches, location)
        return future.result()

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Store the first HpdaskError in `failure`, and propagate it."""
        try:
            yield
        except HpdaskError as error:
            if self.failure is None:
                self.failure = HpdaskError(str(error))
            raise

    def _describe_strip(self, patches: np.ndarray, location: str) -> np.ndarray:
        batch_descriptors = []
        for start in range(0, len(patches), self._batch_size):
            if self.failure:
                raise self.failure
            batch = patches[start : start + self._batch_size]
            patch_count = len(batch)
            if patch_count < self._min_batch_size:
                batch = np.resize(batch, (self._min_batch_size, *batch.shape[1:]))  # repeats the patches
            try:
                descriptors = self._describe_batch(batch, first_patch_index=start)
            except HpdaskError as error:
                raise HpdaskError(f"{location}, patches {start} to {start + patch_count - 1}: {error}") from None
            batch_descriptors.append(descriptors[:patch_count])
        return np.concatenate(batch_descriptors)

    def _compute_output(self, patches: np.ndarray, size: int) -> object:
        return select_output(self._forward(patches, size), self.batch_options.output_key)

    def _describe_batch(self, patches: np.ndarray, first_patch_index: int) -> np.ndarray:
        try:
            output = self._compute_output(patches, self.batch_options.input_size)
        except HpdaskError:
            raise
        except Exception as error:
            raise self._make_model_error(error, patches) from None
        check_no_missing_rows(output, first_patch_index)
        descriptors = remove_unit_axes(convert_to_array(output), len(patches))
        if descriptors.dtype.kind not in "biuf":
            raise HpdaskError(f"the model returned {descriptors.dtype} values; it must return real numbers or booleans")
        is_first_batch = self.dim is None
        if is_first_batch and self.batch_options.patch_size is None and self._guard.has_seen_module:
            self._check_width_is_constant(patches, width=descriptors.size // len(patches))
        self._check_output_shape(descriptors.shape, len(patches))
        self.dim = descriptors.shape[1]
        return descriptors

    def _check_output_shape(self, shape: tuple[int, ...], patch_count: int) -> None:
        has_row_per_patch = len(shape) == 2 and shape[0] == patch_count and shape[1] > 0
        if not has_row_per_patch or (self.dim and shape[1] != self.dim):
            raise HpdaskError(
                f"the model returned shape {list(shape)}; "
                f"it must return [{patch_count}, {self.dim or 'dim'}], a row for each patch"
            )
        if shape[1] > MAX_DIM:
            raise HpdaskError(f"the model returned {shape[1]:,} columns, and the limit is {MAX_DIM:,}")

    def _measure_other_widths(self, patches: np.ndarray, sizes: Sequence[int]) -> dict[int, int]:
        """Return the output width at each of `sizes` that the model accepts, other than the size in use."""
        widths = {}
        for size in sizes:
            if size != self.batch_options.input_size:
                with suppress(Exception):
                    widths[size] = convert_to_array(self._compute_output(patches, size)).size // len(patches)
        return widths

    def _check_width_is_constant(self, patches: np.ndarray, width: int) -> None:
        """Raise if the output width depends on the input size.

        A network for 32 × 32 patches often accepts larger ones, and then flattens a whole feature map.
        """
        for size, other_width in self._measure_other_widths(patches, _COMMON_PATCH_SIZES).items():
            if other_width != width:
                raise HpdaskError(
                    f"the model returns {width:,} columns for {PATCH_SIZE} × {PATCH_SIZE} patches, "
                    f"but {other_width:,} for {size} × {size}; "
                    f"set the size that it was trained on with {format_option('patch_size')}"
                )

    def _make_model_error(self, error: Exception, patches: np.ndarray) -> HpdaskError:
        """Return an error that reports the model's exception, its input, and any other `patch_size` that works."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        options = self.batch_options
        shape = options.get_batch_shape(len(patches), options.input_size, is_module=self._is_module)
        array_type = "uint8" if options.input_max is None else "float32"
        input_description = f"{'tensor' if self._is_module else array_type} {list(shape)}"
        if options.preprocess is not None:
            input_description += f", through {format_option('preprocess')}"
        message = (
            f"the model raised {type(error).__name__} ({frame.filename}, line {frame.lineno}): {error}. "
            f"It was given a {input_description}"
        )
        is_first_batch = self.dim is None
        if is_first_batch and (accepted_sizes := self._measure_other_widths(patches, _SUGGESTED_PATCH_SIZES)):
            first_size, *other_sizes = accepted_sizes
            suggestions = [format_option("patch_size", first_size), *map(str, other_sizes)]
            message += f", and runs with {', '.join(suggestions)}"
        return HpdaskError(message)
