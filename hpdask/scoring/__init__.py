"""A Dask graph builder for each task. Each Dask task reads its own chunks and returns small arrays."""
