"""Input data for the pipeline tests, and edits to it."""

from pathlib import Path

import cv2
import numpy as np
import synthetic

from hpdask.protocol import official


def write_synthetic_descriptor(directory, seed, sequences=tuple(synthetic.PATCH_COUNTS)):
    """Write `sequences` of the synthetic descriptor for `seed`, replacing any existing files."""
    arrays = synthetic.make_descriptors(seed)
    return synthetic.write_descriptors(Path(directory), {sequence: arrays[sequence] for sequence in sequences})


def make_official_size_arrays(split_name, **patch_count_offsets):
    """Return arrays for an official split's test sequences, with the official patch counts plus the offsets."""
    patch_counts = {}
    for sequence in official.SPLITS[split_name].test:
        patch_counts[sequence] = official.PATCH_COUNTS[sequence] + patch_count_offsets.get(sequence, 0)
    return synthetic.make_descriptors(dim=2, patches=patch_counts)


def replace_line(path, line_number, text):
    """Replace a line, counted from 1. Delete it if `text` is None."""
    lines = path.read_text().splitlines()
    if text is None:
        del lines[line_number - 1]
    else:
        lines[line_number - 1] = text
    path.write_text("\n".join(lines) + "\n")


def truncate_queries(tasks_directory, query_count):
    """Keep the header and the first `query_count` retrieval queries of split a."""
    path = tasks_directory / "retr_queries_split-a.csv"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[: query_count + 1]))


def read_reference_patches(reference_data):
    """Return the real patches of v_calder, as `uint8[16, patches, 65, 65]`."""
    paths = [reference_data / "patches/v_calder" / f"{image}.png" for image in synthetic.IMAGES]
    strips = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]
    return np.stack(strips).reshape(16, -1, 65, 65)
