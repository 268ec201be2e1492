"""Score several synthetic descriptors, splits and distances as one job on a Dask cluster.

On a real cluster, connect with `Client("tls://HOST:8786")`, and use a store that every worker can access:
a directory on a shared file system, or `s3://BUCKET/hpdask.zarr`. The cluster may also be empty and under
`cluster.adapt(minimum=0)`.
"""

import tempfile
from pathlib import Path

import synthetic
from distributed import Client, LocalCluster

import hpdask


def main(directory: Path) -> None:
    sources = {f"synthetic-{dim}": synthetic.make_descriptors(dim=dim) for dim in (16, 32, 64)}
    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, security=True, **loopback_options) as cluster, Client(cluster):
        scores = hpdask.evaluate(
            sources,
            split=["a", "full"],
            distance=["l2", "cosine"],
            tasks_dir=synthetic.write_tasks(directory / "tasks"),
            store=directory / "hpdask.zarr",
        )
    print(scores.headline.to_series().unstack("task").round(3))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
