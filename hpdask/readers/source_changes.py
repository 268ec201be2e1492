"""Detecting that the files of a stored descriptor have changed."""

import logging
import os
from collections.abc import Mapping, Sequence

from hpdask.hashing import fingerprint_stats
from hpdask.protocol import IMAGES
from hpdask.readers.descriptor_layout import match_sequence_names, parse_image_name
from hpdask.store.descriptors import StoredDescriptor

logger = logging.getLogger("hpdask")


def _fingerprint_sequence(directory: str) -> str | None:
    """Return what `DirectorySource.compute_fingerprint` does, or None unless each image has exactly one file."""
    file_names = [name for name in os.listdir(directory) if parse_image_name(name)]
    name_by_image = {parse_image_name(name): name for name in file_names}
    if not len(file_names) == len(name_by_image) == len(IMAGES):
        return None
    ordered_names = map(name_by_image.__getitem__, IMAGES)
    return fingerprint_stats([(name, os.stat(f"{directory}/{name}")) for name in ordered_names])


def _has_directory_changed(origin: str, fingerprints: Mapping[str, str]) -> bool:
    names = os.listdir(origin)
    has_exact_names = fingerprints.keys() <= set(names)
    directory_by_sequence = {} if has_exact_names else match_sequence_names(names, fingerprints)
    return any(
        fingerprint != _fingerprint_sequence(f"{origin}/{directory_by_sequence.get(sequence, sequence)}")
        for sequence, fingerprint in fingerprints.items()
    )


def _has_source_changed(descriptor: StoredDescriptor, sequences: Sequence[str]) -> bool:
    """Compare a local source with its stored fingerprints. A URL counts as unchanged, since that needs no request.

    `results` calls this for each of thousands of descriptors, so it avoids `pathlib` and the readers' validation.
    """
    origin = descriptor.origin
    if not origin or not os.path.isabs(origin) or not os.path.exists(origin):
        return False
    fingerprints = {name: fingerprint for name in sequences if (fingerprint := descriptor.fingerprints.get(name))}
    try:
        if os.path.isdir(origin):
            return _has_directory_changed(origin, fingerprints)
        archive_fingerprint = fingerprint_stats([(os.path.basename(origin), os.stat(origin))])
    except OSError:  # some of its files are missing
        return True
    return any(fingerprint != archive_fingerprint for fingerprint in fingerprints.values())


def warn_if_source_changed(descriptor: StoredDescriptor, sequences: Sequence[str]) -> None:
    """Log a warning if the source files of `sequences` have changed since `descriptor` was stored."""
    if not descriptor.is_replaced and _has_source_changed(descriptor, sequences):
        logger.warning(
            "%s is scored as it was stored; its files have been touched since, and "
            "`hpdask evaluate` on %s reads them again",
            descriptor.name,
            descriptor.origin,
        )
