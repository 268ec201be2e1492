"""Synthetic descriptors and task files, for trying hpdask without the benchmark. Their scores are meaningless.

python examples/synthetic.py DIRECTORY    writes DIRECTORY/synthetic and DIRECTORY/tasks
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

IMAGES = ["ref", *(f"{noise}{number}" for noise in "eht" for number in range(1, 6))]

#: The number of patches in each sequence.
PATCH_COUNTS = {"i_one": 70, "i_two": 45, "i_three": 90, "v_one": 60, "v_two": 81, "v_three": 33}

#: The standard deviation of the noise in each image: ref, e1..e5, h1..h5 and t1..t5.
NOISE_SIGMAS = np.float32([0, 0.7, 1.0, 1.4]).repeat([1, 5, 5, 5])

#: A task file refers to the reference image as 0, and to the target images of a noise level as 1 to 5.
IMAGES_PER_NOISE = 6


def make_descriptors(seed: int = 0, dim: int = 24, patches: dict[str, int] = PATCH_COUNTS) -> dict[str, np.ndarray]:
    """Return `{sequence: float32[16, patches, dim]}`: random vectors, plus Gaussian noise in the target images."""
    rng = np.random.default_rng(seed)
    sequences = {}
    for sequence, patch_count in patches.items():
        reference_rows = rng.standard_normal((patch_count, dim), np.float32)
        noise = rng.standard_normal((len(IMAGES), patch_count, dim), np.float32)
        sequences[sequence] = reference_rows + NOISE_SIGMAS[:, None, None] * noise
    return sequences


def write_descriptors(directory: Path, sequences: dict[str, np.ndarray], suffix: str = "csv") -> Path:
    """Write `<sequence>/<image>.<suffix>` files, where `suffix` is csv or npy. Return `directory`."""
    for sequence, stack in sequences.items():
        sequence_directory = directory / sequence
        sequence_directory.mkdir(parents=True, exist_ok=True)
        for image, rows in zip(IMAGES, stack, strict=True):
            if suffix == "npy":
                np.save(sequence_directory / f"{image}.npy", rows)
            else:
                np.savetxt(sequence_directory / f"{image}.csv", rows, fmt="%.9g", delimiter=",")
    return directory


def sample_task_tables(
    patch_counts: dict[str, int], pair_count: int, query_count: int, rng: np.random.Generator
) -> dict[str, pd.DataFrame]:
    """Return the task tables of one split, by file name stem. Columns are sequence `s`, image `t` and patch `idx`."""
    patch_ids = [(sequence, index) for sequence, patch_count in patch_counts.items() for index in range(patch_count)]
    all_patches = pd.DataFrame(patch_ids, columns=["s", "idx"])
    anchors = all_patches.sample(pair_count, replace=True, random_state=rng).reset_index()
    negatives = all_patches.sample(pair_count, replace=True, random_state=rng).reset_index()
    first_images = rng.integers(0, IMAGES_PER_NOISE, pair_count)
    second_images = (first_images + rng.integers(1, IMAGES_PER_NOISE, pair_count)) % IMAGES_PER_NOISE
    first_columns = {"s1": anchors.s, "t1": first_images, "idx1": anchors.idx}
    second_columns = {"s2": anchors.s, "t2": second_images, "idx2": anchors.idx}
    positive_pairs = pd.DataFrame(first_columns | second_columns)
    shuffled_patches = all_patches.sample(frac=1, random_state=rng)
    return {
        "verif_pos": positive_pairs,
        "verif_neg_inter": positive_pairs.assign(s2=negatives.s, idx2=negatives.idx),
        "verif_neg_intra": positive_pairs.assign(idx2=(anchors.idx + 1) % anchors.s.map(patch_counts)),
        "retr_queries": shuffled_patches[:query_count],
        "retr_distractors": shuffled_patches[query_count:],
    }


def write_tasks(directory: Path, patches: dict[str, int] = PATCH_COUNTS, pairs: int = 2000, queries: int = 100) -> Path:
    """Write the task files of two splits, and return `directory`.

    Split `a` trains on the first and last sequences of `patches`, and tests on the others. Split `full` tests on all.
    """
    rng = np.random.default_rng(1)
    sequences = list(patches)
    splits = {
        "a": {"test": sequences[1:-1], "train": [sequences[0], sequences[-1]]},
        "full": {"test": sequences},
    }
    (directory / "splits").mkdir(parents=True, exist_ok=True)
    (directory / "splits" / "splits.json").write_text(json.dumps(splits))
    for split_name, split in splits.items():
        patch_counts = {sequence: patches[sequence] for sequence in split["test"]}
        for stem, table in sample_task_tables(patch_counts, pairs, queries, rng).items():
            table.to_csv(directory / f"{stem}_split-{split_name}.csv", index=False)
    return directory


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    write_descriptors(output_directory / "synthetic", make_descriptors())
    write_tasks(output_directory / "tasks")
