"""Score retrieval among a million extra distractors within 700 MB, on synthetic data. The equivalent command is:

hpdask evaluate synthetic --task retrieval --pool refs --pool all --distractors distractors.npy --memory-limit 700MB
"""

import tempfile
from pathlib import Path

import numpy as np
import synthetic

import hpdask

DIM = 24
DISTRACTOR_COUNT = 1_000_000
BLOCK_COUNT = 100


def write_distractors(path: Path) -> Path:
    """Write random rows one block at a time, since a real distractor file may be larger than memory."""
    rng = np.random.default_rng(2)
    distractors = np.lib.format.open_memmap(path, mode="w+", dtype=np.float32, shape=(DISTRACTOR_COUNT, DIM))
    for block in np.split(distractors, BLOCK_COUNT):
        block[:] = rng.standard_normal(block.shape)
    distractors.flush()
    return path


with tempfile.TemporaryDirectory() as temporary_directory:
    directory = Path(temporary_directory)
    source = synthetic.write_descriptors(directory / "synthetic", synthetic.make_descriptors(dim=DIM))
    options = {
        "task": "retrieval",
        "pool": ["refs", "all"],
        "distractors": write_distractors(directory / "distractors.npy"),
        "memory_limit": "700MB",
        "tasks_dir": synthetic.write_tasks(directory / "tasks"),
        "store": directory / "hpdask.zarr",
    }
    print(hpdask.evaluate(source, dry_run=True, **options), end="\n\n")
    scores = hpdask.evaluate(source, **options)
    print(scores.retrieval_ap.squeeze(drop=True).to_pandas().round(3))
