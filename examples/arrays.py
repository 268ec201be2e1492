"""Score synthetic descriptors that are in memory, and inspect the Dataset. Nothing is stored."""

import tempfile
from pathlib import Path

import synthetic

import hpdask

with tempfile.TemporaryDirectory() as temporary_directory:
    # Omit `tasks_dir` for real descriptors: the official task files are then downloaded once.
    tasks_directory = synthetic.write_tasks(Path(temporary_directory))
    scores = hpdask.evaluate(synthetic.make_descriptors(), tasks_dir=tasks_directory)

print(scores.to_dataframe().round(3))

sequence_ap = scores.matching_ap.mean(["noise", "image"])
print("hardest sequence:", sequence_ap.idxmin("sequence").item())

has_low_ap = scores.query_ap.sel(noise="tough", pool="20000") < 0.5
print("tough queries with an AP under 0.5:", has_low_ap.sum().item())
