"""Full-size inputs that are derived from the stand-ins, which are the reference data's synthetic descriptors."""

import functools
import runpy
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from harness import WORK_DIRECTORY, get_cached_input, get_official_tasks, get_reference_directory

import hpdask
from hpdask.kernels import pair_sampling
from hpdask.pipeline import sample_tasks
from hpdask.protocol import OFFICIAL_SEED, official, task_sampling

_DISTRACTOR_BLOCK_ROWS = 10_000


@functools.lru_cache(3)
def generate_arrays(kind: str = "float", split: str = "a") -> dict[str, np.ndarray]:
    """Return a stand-in as `{sequence: array[16, patches, dim]}`, without writing or parsing text."""
    generator = runpy.run_path(str(get_reference_directory() / "tools" / "standin.py"))
    dtype = np.float32 if kind == "float" else np.uint8
    stacks = {}
    for sequence, patch_count in generator["sequences"](split).items():
        images = [rows for _, rows in generator["describe"](kind, sequence, patch_count, seed=0)]
        stacks[sequence] = np.stack(images, dtype=dtype)
    return stacks


def get_stored_options(kind: str) -> dict[str, object]:
    """Return the options for `hpdask.evaluate(kind)` on a store that holds that stand-in."""
    store = WORK_DIRECTORY / "stand-ins.zarr"
    get_cached_input(f"stored-{kind}", lambda _: hpdask.ingest(generate_arrays(kind), name=kind, store=store))
    return {"store": store, "tasks_dir": get_official_tasks(), "recompute": True}


def get_full_split_tasks() -> Path:
    """Return the task files of split `full`. The reference data lacks its verification files, so they are sampled."""

    def write_files(directory: Path) -> None:
        shutil.copytree(get_official_tasks(), directory, dirs_exist_ok=True)
        split = official.SPLITS["full"]
        patch_counts = np.array([official.PATCH_COUNTS[sequence] for sequence in split.test])
        pair_count = task_sampling.OFFICIAL_SIZES.pairs
        columns = pair_sampling.sample_verification(patch_counts, pair_count, OFFICIAL_SEED)
        sample_tasks.write_task_files(directory, split, columns)

    return get_cached_input("full-tasks", write_files)


def format_flags(options: Mapping[str, object]) -> list[str]:
    flags = []
    for keyword, value in options.items():
        flag = f"--{keyword.replace('_', '-')}"
        flags.append(flag if value is True else f"{flag}={value}")
    return flags


def get_distractor_file(row_count: int) -> Path:
    """Return a `.npy` file of normalised sums of two stand-in rows: close to the stand-in, but with no duplicates."""

    def write_file(path: Path) -> None:
        source_rows = np.concatenate(
            [stack[image_index] for stack in generate_arrays().values() for image_index in (1, 7)]
        )
        rng = np.random.default_rng(0)
        output = np.lib.format.open_memmap(path, "w+", np.float32, (row_count, source_rows.shape[1]))
        for block in np.split(output, row_count // _DISTRACTOR_BLOCK_ROWS):
            row_indices = rng.integers(0, len(source_rows), (2, len(block)))
            sums = source_rows[row_indices].sum(axis=0)
            block[:] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        output.flush()

    return get_cached_input(f"outside-{row_count}.npy", write_file)


def change_dimension(rows: np.ndarray, dim: int) -> np.ndarray:
    """Return `rows` truncated or isometrically embedded to `dim` columns, with similar matching difficulty."""
    if dim <= rows.shape[-1]:
        return np.ascontiguousarray(rows[..., :dim])
    return rows @ _make_embedding(rows.shape[-1], dim)


@functools.cache
def _make_embedding(input_dim: int, output_dim: int) -> np.ndarray:
    """Return a random `[input_dim, output_dim]` matrix with orthonormal rows."""
    basis, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((output_dim, input_dim)))
    return basis.T.astype(np.float32)
