"""The kernels on one core: against other libraries, against the CPU's peak throughput, and on adversarial values."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import faiss
import inputs
import numpy as np
from harness import Measurement, format_target, measure_call, measure_interleaved, print_table
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from hpdask.kernels import count, exact, nearest, screens, simd, tile
from hpdask.kernels.transforms import DistanceTransform, ValueRange
from hpdask.protocol import IMAGES

QUERY_SEQUENCE = "v_abstract"
DISTRACTOR_SEQUENCE = "v_bees"

#: The images that `ref` is matched against.
TARGET_IMAGE_COUNT = len(IMAGES) - 1

VALUES_PER_WORD = {
    tile.INT8_NARROW: 4,
    tile.NIBBLES: 16,
    tile.INT8: 4,
    tile.L1_UINT8: 4,
    tile.INT16: 2,
    tile.L1_FLOAT32: 1,
    tile.BITS: 32,
}


class Baseline(NamedTuple):
    name: str
    target_speedup: float
    search: Callable[[], object]


def transform_stack(stack: np.ndarray, distance: str) -> tuple[np.ndarray, str]:
    """Return the `[image, patch, dim]` `stack` in the kernels' input format, and its metric."""
    dim = stack.shape[-1]
    transform = DistanceTransform.from_distance(distance, ValueRange.from_array(stack.reshape(-1, dim)), dim)
    return np.stack([transform.transform_rows(image) for image in stack]), transform.metric


def compute_nanoseconds_per_distance(run: Measurement, stack: np.ndarray) -> float:
    return 1e9 * run.seconds / TARGET_IMAGE_COUNT / stack.shape[1] ** 2


def make_nearest_timer(stack: np.ndarray, distance: str) -> Callable[[], Measurement]:
    images, metric = transform_stack(stack, distance)
    return lambda: measure_call(lambda: list(nearest.find_nearest(images[0], images[1:], metric)))


def make_count_timer(stack: np.ndarray, distractor_stack: np.ndarray, distance: str) -> Callable[[], Measurement]:
    """Return a timer for counting over as many distances as `make_nearest_timer` searches."""
    images, metric = transform_stack(np.hstack([stack, distractor_stack]), distance)
    patch_count = stack.shape[1]
    indices = np.arange(patch_count)
    queries = images[0, :patch_count]
    distractors = images[1:, patch_count : 2 * patch_count].reshape(TARGET_IMAGE_COUNT * patch_count, -1)
    thresholds = np.stack(
        [exact.compute_pair_distances(queries, indices, image, indices, metric) for image in images[1:]], axis=1
    )
    return lambda: measure_call(
        count.count_closer, queries, thresholds, distractors, metric, [(slice(None), slice(None))]
    )


def search_with_faiss(stack: np.ndarray, index_type: type, dim: int) -> None:
    for image in stack[1:]:
        index = index_type(dim)
        index.add(image)
        index.search(stack[0], 1)


def search_with_scipy(stack: np.ndarray) -> None:
    for image in stack[1:]:
        cdist(stack[0], image, "cityblock").argmin(1)


def make_l2_baseline(stack: np.ndarray) -> Baseline:
    search = partial(search_with_faiss, stack.astype(np.float32), faiss.IndexFlatL2, stack.shape[-1])
    return Baseline("faiss IndexFlatL2", target_speedup=6, search=search)


def make_l1_baseline(stack: np.ndarray) -> Baseline:
    return Baseline("SciPy cdist", target_speedup=40, search=partial(search_with_scipy, stack))


def make_hamming_baseline(packed_stack: np.ndarray) -> Baseline:
    search = partial(search_with_faiss, packed_stack, faiss.IndexBinaryFlat, 8 * packed_stack.shape[-1])
    return Baseline("faiss IndexBinaryFlat", target_speedup=3, search=search)


def compare_with_libraries() -> Iterator[tuple[object, ...]]:
    float_stack = inputs.generate_arrays("float")[QUERY_SEQUENCE]
    byte_stack = inputs.generate_arrays("bytes")[QUERY_SEQUENCE]
    packed_stack = np.packbits(inputs.generate_arrays("bits")[QUERY_SEQUENCE], axis=-1)
    baseline_factories = {"l2": make_l2_baseline, "l1": make_l1_baseline, "hamming": make_hamming_baseline}
    for distance, description, stack in [
        ("l2", "128 floats", float_stack),
        ("l2", "32 floats", inputs.change_dimension(float_stack, 32)),
        ("l2", "512 floats", inputs.change_dimension(float_stack, 512)),
        ("l2", "128 bytes", byte_stack),
        ("hamming", "256 bits", packed_stack),
        ("l1", "128 floats", float_stack),
        ("l1", "128 bytes", byte_stack),
    ]:
        baseline = baseline_factories[distance](stack)
        runs = measure_interleaved(
            {"hpdask": make_nearest_timer(stack, distance), "baseline": partial(measure_call, baseline.search)}
        )
        speedup = runs["baseline"].seconds / runs["hpdask"].seconds
        yield (
            f"{distance}, {description}",
            compute_nanoseconds_per_distance(runs["hpdask"], stack),
            baseline.name,
            compute_nanoseconds_per_distance(runs["baseline"], stack),
            speedup,
            format_target(speedup, at_least=baseline.target_speedup),
        )


def measure_peak_nanoseconds(screen: int) -> float:
    """Return the time for one word of one distance, from the tile's multiply-add in a loop without cache misses."""
    accumulator_count = 24 if simd.HAS_AVX512 else 10
    step_count = 10**7
    line_bytes = simd.CACHE_LINE_BYTES
    sum_type = simd.F32_VECTOR if screen == tile.L1_FLOAT32 else simd.I32_VECTOR

    def emit_code(context: object, builder: ir.IRBuilder, signature: object, arguments: Sequence[ir.Value]) -> None:
        steps, address = arguments
        accumulators = [
            simd.emit_variable(builder, simd.emit_load(builder, address, sum_type, simd.WORD_BYTES * index))
            for index in range(accumulator_count)
        ]
        with simd.emit_loop(builder, steps, 1) as step:
            # The address cycles through 1 KiB, so that LLVM cannot hoist the loads out of the loop.
            offset = builder.and_(builder.mul(step, simd.I64(line_bytes)), simd.I64(1023))
            step_address = builder.add(address, offset)
            vectors = [
                simd.emit_load(builder, step_address, simd.I32_VECTOR, line_bytes * index)
                for index in range(2 + accumulator_count // 2)
            ]
            for index, accumulator in enumerate(accumulators):
                row_words = vectors[2 + index // 2]
                column_words = vectors[index % 2]
                total = tile.emit_multiply_add(builder, screen, builder.load(accumulator), row_words, column_words)
                builder.store(total, accumulator)
        for index, accumulator in enumerate(accumulators):
            simd.emit_store(builder, builder.load(accumulator), address, 2048 + line_bytes * index)

    @intrinsic
    def repeat_multiply_add(typing_context: object, steps: types.Type, address: types.Type) -> simd.IntrinsicDefinition:
        return types.void(types.int64, types.int64), emit_code

    run_loop = njit(lambda steps, address: repeat_multiply_add(steps, address))
    buffer = np.ones(2048, np.float32)
    aligned_address = buffer.ctypes.data + -buffer.ctypes.data % line_bytes
    durations = []
    for _ in range(5):
        start_time = time.perf_counter()
        run_loop(step_count, aligned_address)
        durations.append(time.perf_counter() - start_time)
    return 1e9 * min(durations) / step_count / accumulator_count / simd.LANES


def compare_with_peak() -> Iterator[tuple[object, ...]]:
    for kind, distance in (("float", "l2"), ("bytes", "l2"), ("bits", "hamming"), ("float", "l1"), ("bytes", "l1")):
        stack = inputs.generate_arrays(kind)[QUERY_SEQUENCE]
        distractor_stack = inputs.generate_arrays(kind)[DISTRACTOR_SEQUENCE]
        timers = {
            "nearest": make_nearest_timer(stack, distance),
            "counting": make_count_timer(stack, distractor_stack, distance),
        }
        images, metric = transform_stack(stack, distance)
        for kernel_name, run in measure_interleaved(timers).items():
            if kernel_name == "nearest":
                screen = nearest.list_methods(images[0], metric)[0].screen
            else:
                screen = screens.choose_screen(images[0], metric, allow_coarse=False)
            if screen not in VALUES_PER_WORD:
                continue
            nanoseconds = compute_nanoseconds_per_distance(run, stack)
            peak_nanoseconds = measure_peak_nanoseconds(screen) * stack.shape[2] / VALUES_PER_WORD[screen]
            percent_of_peak = f"{100 * peak_nanoseconds / nanoseconds:.0f}%"
            yield f"{kind}, {distance}", kernel_name, nanoseconds, peak_nanoseconds, percent_of_peak


def add_outliers(stack: np.ndarray, random: np.random.Generator) -> np.ndarray:
    row_factors = np.where(random.random((*stack.shape[:2], 1)) < 0.01, 1e4, 1)
    value_factors = np.where(random.random(stack.shape) < 1e-4, 1e3, 1)
    return stack * row_factors * value_factors


def repeat_first_row(stack: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.where(random.random((stack.shape[1], 1)) < 1 / 3, stack[0, 0], stack)


ADVERSARIAL_TRANSFORMS = {
    "an offset of 1000": lambda stack, random: stack + 1000,
    "outliers": add_outliers,
    "columns of scale 0.001 to 1000": lambda stack, random: stack * 10 ** random.uniform(-3, 3, stack.shape[-1]),
    "a third of the rows equal": repeat_first_row,
    "constant": lambda stack, random: np.full_like(stack, 0.3),
}


def measure_slowdown(adversarial_timer: Callable[[], Measurement], typical_timer: Callable[[], Measurement]) -> float:
    runs = measure_interleaved({"adversarial": adversarial_timer, "typical": typical_timer})
    return runs["adversarial"].seconds / runs["typical"].seconds


def compare_adversarial_values() -> Iterator[tuple[object, ...]]:
    combined_stack = np.hstack([inputs.generate_arrays()[name] for name in (QUERY_SEQUENCE, DISTRACTOR_SEQUENCE)])
    patch_count = inputs.generate_arrays()[QUERY_SEQUENCE].shape[1]

    def make_timers(stack: np.ndarray, distance: str) -> tuple[Callable[[], Measurement], Callable[[], Measurement]]:
        query_stack, distractor_stack = np.hsplit(stack, [patch_count])
        return make_nearest_timer(query_stack, distance), make_count_timer(query_stack, distractor_stack, distance)

    for title, transform in ADVERSARIAL_TRANSFORMS.items():
        adversarial_stack = transform(combined_stack, np.random.default_rng(0)).astype(np.float32)
        slowdowns: list[float] = []
        for distance in ("l2", "l1"):
            adversarial_timers = make_timers(adversarial_stack, distance)
            typical_timers = make_timers(combined_stack, distance)
            slowdowns.extend(map(measure_slowdown, adversarial_timers, typical_timers))
        yield title, *slowdowns, format_target(max(slowdowns), at_most=2)


def main() -> None:
    with threadpool_limits(1):
        print_table(
            "Nearest neighbours in one sequence, on one core",
            ("case", "ns per distance", "baseline", "baseline ns", "speedup", "target"),
            compare_with_libraries(),
        )
        print_table(
            "Against the CPU's peak",
            ("data", "kernel", "ns per distance", "peak ns", "fraction of peak"),
            compare_with_peak(),
        )
        print_table(
            "Adversarial values: time relative to typical values",
            ("values", "l2 nearest", "l2 counting", "l1 nearest", "l1 counting", "target"),
            compare_adversarial_values(),
        )


if __name__ == "__main__":
    main()
