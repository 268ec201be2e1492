"""The patch release in a tar file, and Zstandard compression."""

import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from tests.helpers import patch_data

zstd = pytest.importorskip("compression.zstd")


def pack_with_checksum(directory, archive_name):
    with tarfile.open(archive_name, "w:zst", options={zstd.CompressionParameter.checksum_flag: 1}) as archive:
        archive.add(directory, directory.name)
    return Path(archive_name)


def flip_bits(content, offset, mask):
    corrupt_content = bytearray(content)
    corrupt_content[offset] ^= mask
    return corrupt_content


@pytest.mark.parametrize("compression", ["gz", "zst", ""])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_patch_release_is_read_from_a_tar_file(cli, compression, is_shuffled):
    expected_pixels = patch_data.make_patch_arrays()
    release = patch_data.write_release("hpatches-release", expected_pixels)
    (release / "i_two" / "e1.overlaps").write_text("0.5\n" * 9)
    paths = sorted(release.rglob("*.*"))
    if is_shuffled:
        random.Random(0).shuffle(paths)
    archive_name = f"release.tar.{compression}".rstrip(".")
    with tarfile.open(archive_name, f"w:{compression}") as archive:
        for path in paths:
            archive.add(path)
    assert hpdask.check(archive_name) == []
    cli("ingest", archive_name)
    np.testing.assert_equal(patch_data.read_stored_pixels(), expected_pixels)
    assert (patch_data.load_patch_set().read_overlaps("i_two")[1] == 0.5).all()


def test_corrupt_patch_archive_stores_nothing(cli):
    release = patch_data.write_release("release", patch_data.make_patch_arrays())
    archive = Path(shutil.make_archive("release", "gztar", release))
    content = archive.read_bytes()
    for corrupt_content in (content[:-9], flip_bits(content, -6, mask=1)):
        archive.write_bytes(corrupt_content)
        cli.assert_rejected("ingest", archive, expected_message="is truncated, corrupt")
    assert not Path("hpdask.zarr").exists()


def test_zstd_source_is_read_and_a_missing_checksum_is_reported(cli, descriptor_directory):
    assert "checksum" not in cli("ingest", pack_with_checksum(descriptor_directory, "net.tar.zst")).stderr
    np.testing.assert_equal(patch_data.read_stored_descriptor("net"), synthetic.make_descriptors())
    unchecked_archive = shutil.make_archive("unchecked", "zstdtar", descriptor_directory)
    assert "no Zstandard checksum" in cli("ingest", unchecked_archive).stderr


def test_corrupt_zstd_source_is_rejected(descriptor_directory):
    archive = pack_with_checksum(descriptor_directory, "net.tar.zst")
    content = archive.read_bytes()
    truncated_contents = [content[:length] for length in (3, len(content) // 2, len(content) - 2)]
    offsets = [*random.Random(0).sample(range(len(content)), 8), len(content) - 1]
    flipped_contents = [flip_bits(content, offset, mask=4) for offset in offsets]
    for corrupt_content in truncated_contents + flipped_contents:
        archive.write_bytes(corrupt_content)
        with pytest.raises(hpdask.HpdaskError, match="is truncated, corrupt"):
            hpdask.ingest(archive)
