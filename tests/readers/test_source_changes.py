"""The fast comparison of a local source with its stored fingerprints."""

import shutil
from pathlib import Path

import pytest
import synthetic

from hpdask.readers.descriptor_sources import open_source
from hpdask.readers.source_changes import warn_if_source_changed
from hpdask.store.descriptors import StoredDescriptor

SEQUENCES = ["v_boat", "v_one"]

#: Each takes the descriptor's directory.
CHANGES = {
    "rewritten file": lambda directory: (directory / "v_one" / "t5.npy").write_bytes(b"other"),
    "deleted file": lambda directory: (directory / "v_one" / "t5.npy").unlink(),
    "second file for an image": lambda directory: (directory / "v_one" / "e1.csv").touch(),
    "deleted sequence": lambda directory: shutil.rmtree(directory / "V_Boat"),
}


@pytest.fixture
def directory():
    arrays = synthetic.make_descriptors(dim=2, patches={"V_Boat": 2, "v_one": 2})
    return synthetic.write_descriptors(Path("mine"), arrays, "npy")


def make_descriptor(path):
    source = open_source(Path(path))
    fingerprints = {sequence: source.compute_fingerprint(sequence) for sequence in SEQUENCES}
    return StoredDescriptor("mine", {}, origin=source.origin, fingerprints=fingerprints)


def is_reported(descriptor, caplog):
    caplog.clear()
    warn_if_source_changed(descriptor, SEQUENCES)
    return "have been touched" in caplog.text


@pytest.mark.parametrize("change", CHANGES)
def test_changed_directory_is_reported(directory, caplog, change):
    descriptor = make_descriptor(directory)
    (directory / "v_one" / "notes.txt").touch()
    assert not is_reported(descriptor, caplog)
    CHANGES[change](directory)
    assert is_reported(descriptor, caplog)


def test_changed_archive_is_reported_unless_it_is_deleted(directory, caplog):
    archive = Path(shutil.make_archive("mine", "zip", directory))
    descriptor = make_descriptor(archive)
    assert not is_reported(descriptor, caplog)
    archive.write_bytes(b"other")
    assert is_reported(descriptor, caplog)
    archive.unlink()
    assert not is_reported(descriptor, caplog)
