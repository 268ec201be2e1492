"""Writing a stored descriptor as CSV files."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from hpdask import locations, outputs, s3
from hpdask.arguments import StrPath
from hpdask.errors import HpdaskError
from hpdask.execution.executors import create_executor
from hpdask.execution.resources import Resources
from hpdask.execution.task_graph import MIB, TaskGraph, unwrap_result
from hpdask.locations import Location
from hpdask.pipeline.evaluation_inputs import attribute_corruption
from hpdask.protocol import IMAGES
from hpdask.readers import descriptor_sources, sequence_directories
from hpdask.readers.descriptor_archives import ArchiveSource
from hpdask.store import descriptors
from hpdask.store.backend import Store
from hpdask.store.descriptors import SequenceMetadata, StoredDescriptor
from hpdask.text import format_count

logger = logging.getLogger("hpdask")


def _write_sequence(store: Store, metadata: SequenceMetadata, directory: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv

    directory.mkdir()
    for image, rows in zip(IMAGES, descriptors.read_images(store, metadata, range(len(IMAGES))), strict=True):
        # Arrow writes the shortest decimal that parses to the same float32.
        table = pa.table({str(index): column for index, column in enumerate(np.ascontiguousarray(rows.T))})
        with open(directory / f"{image}.csv", "wb") as file:
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))


def _count_unstored_sequences(descriptor: StoredDescriptor) -> int:
    """Count the sequences that only the source has, since `evaluate` stores just those of its split."""
    origin = descriptor.origin or ""
    if descriptor.source_path or s3.is_url(origin):
        with suppress(HpdaskError):  # the source may be gone
            source = descriptor_sources.open_source(locations.parse_location(origin), None, list(descriptor.sequences))
            names = (
                source.list_unchanged_sequences(descriptor.fingerprints) if isinstance(source, ArchiveSource) else []
            )
            return len(set(names or source.list_sequences()).difference(descriptor.sequences))
    return 0


def export_descriptor(name: str, directory: StrPath, store: Store, resources: Resources) -> Location:
    """Implement `hpdask.export`."""
    output_directory = locations.parse_location(directory)
    descriptor = descriptors.require_values(descriptors.require_descriptor(store.require_existing(), name))
    with (
        outputs.create_output_directory(output_directory) as staging_directory,
        create_executor(resources, store) as executor,
    ):
        graph = TaskGraph()
        for sequence, metadata in descriptor.sequences.items():
            sequence_directory = staging_directory / sequence_directories.check_sequence_name(sequence, name)
            memory_bytes = 40 * metadata.patch_count * metadata.dim + 8 * MIB
            arguments = (store, metadata, sequence_directory)
            graph.add_output(graph.add_task("export", sequence, _write_sequence, *arguments, memory_bytes=memory_bytes))
        results = executor.execute_graph("exporting", graph, on_client=True, writes_store=False)
        with attribute_corruption(store, name):
            for key in graph.outputs:
                unwrap_result(results, key)
    if unstored_count := _count_unstored_sequences(descriptor):
        unstored = format_count(unstored_count, "sequence")
        logger.warning("%s is stored without %s of its source; `hpdask ingest` adds the rest", name, unstored)
    if descriptor.distance not in (None, "l2"):
        logger.warning("%s is meant for distance %s, which the files do not record", name, descriptor.distance)
    return output_directory
