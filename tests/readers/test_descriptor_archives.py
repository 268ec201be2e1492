"""Archives as descriptor sources: decompression passes, batches, workers, corruption and unsafe member paths."""

import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
import synthetic
from isal import igzip

import hpdask
from hpdask.readers import descriptor_sources
from tests.helpers.environment import snapshot_files
from tests.helpers.records import extract_scores

CORRUPT_ARCHIVE_MESSAGE = "is truncated, corrupt or not an archive"


@pytest.fixture
def gzip_read_sizes(monkeypatch):
    """A list that receives the size of each read of compressed bytes by gzip."""
    read_sizes = []
    open_gzip = igzip.open

    class RecordingFile(io.FileIO):
        def readinto(self, buffer):
            size = super().readinto(buffer)
            read_sizes.append(size)
            return size

    def open_recording_gzip(file):
        raw_file = RecordingFile(file.fileno(), closefd=False)
        raw_file.seek(0)
        return open_gzip(io.BufferedReader(raw_file))

    monkeypatch.setattr(igzip, "open", open_recording_gzip)
    return read_sizes


def make_archive(directory, archive_format, name="mydesc"):
    return Path(shutil.make_archive(name, archive_format, directory))


def make_interleaved_tar(directory):
    """Order the members by image, in reverse, so that each sequence spans the whole archive."""
    archive_path = Path("mydesc.tar.gz")
    with tarfile.open(archive_path, "w:gz") as archive:
        for path in sorted(directory.glob("*/*"), key=lambda path: path.parts[::-1], reverse=True):
            archive.add(path, path.relative_to(directory))
    return archive_path


def flip_bits(path, offset, mask):
    content = bytearray(path.read_bytes())
    content[offset] ^= mask
    path.write_bytes(content)


def get_header_offset(tar_path, member_name):
    with tarfile.open(tar_path) as archive:
        return archive.getmember(member_name).offset


def test_tar_is_read_once_per_batch_and_not_again_while_unchanged(
    cli, descriptor_directory, tasks_directory, gzip_read_sizes, monkeypatch
):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    archive = make_interleaved_tar(descriptor_directory)
    archive_bytes = archive.stat().st_size
    options = ("--tasks-dir", tasks_directory, "--split", "full")
    (record,) = cli.evaluate_json(archive, *options)
    assert archive_bytes < sum(gzip_read_sizes) <= 3 * archive_bytes  # one pass to list, and one for each batch

    gzip_read_sizes.clear()
    assert cli.evaluate_json(archive, *options) == [record]
    cli("evaluate", archive, "--tasks-dir", tasks_directory, "--distance", "l1")
    cli("ingest", archive)
    assert "touched" not in cli("results").stderr
    cli("export", "mydesc", "out")
    assert not gzip_read_sizes

    hpdask.ingest({"renamed": archive}, store="other.zarr")
    gzip_read_sizes.clear()
    hpdask.ingest({"renamed": archive}, store="other.zarr")
    assert not gzip_read_sizes

    (directory_record,) = cli.evaluate_json(f"unpacked={descriptor_directory}", *options)
    assert extract_scores(directory_record) == extract_scores(record)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_changed_archive_invalidates_scores(cli, descriptor_directory, tasks_directory, archive_format):
    archive = make_archive(descriptor_directory, archive_format)
    options = ("--tasks-dir", tasks_directory)
    split_a_record, stale_record = cli.evaluate_json(archive, *options, "--split", "a", "--split", "full")
    synthetic.write_descriptors(descriptor_directory, {"i_one": synthetic.make_descriptors(1)["i_one"]})
    make_archive(descriptor_directory, archive_format)
    stale_output = cli("results")
    assert "have been touched since" in stale_output.stderr
    assert "split full" in stale_output.stdout

    assert cli.evaluate_json(archive, *options) == [split_a_record]
    assert "split full" not in cli("results").stdout
    archive_record, directory_record = cli.evaluate_json(
        archive, f"unpacked={descriptor_directory}", *options, "--split", "full"
    )
    assert extract_scores(archive_record) == extract_scores(directory_record) != extract_scores(stale_record)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_invalid_sequence_is_reported_when_a_later_split_needs_it(
    cli, descriptor_directory, tasks_directory, archive_format
):
    (descriptor_directory / "i_one/e1.csv").write_text("broken")
    archive = make_archive(descriptor_directory, archive_format)
    command = ("evaluate", archive, "--tasks-dir", tasks_directory)
    cli(*command)
    cli.assert_rejected(*command, "--split", "full", expected_message=f"{archive}/i_one/e1.csv, line 1")
    cli.assert_rejected("ingest", archive, expected_message="i_one/e1.csv")
    assert hpdask.list_descriptors().sequences.item() == 4


@pytest.mark.parametrize(("archive_format", "batch_count"), [("gztar", 2), ("tar", 2), ("bztar", 1), ("xztar", 1)])
@pytest.mark.expensive
def test_tar_is_partitioned_only_if_seeking_is_fast(
    cli, descriptor_directory, tasks_directory, archive_format, batch_count, monkeypatch
):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    source = descriptor_sources.open_source(make_archive(descriptor_directory, archive_format))
    assert len(source.partition_sequences(source.list_sequences())) == batch_count
    archive_record, directory_record = cli.evaluate_json(
        source.path, f"unpacked={descriptor_directory}", "--tasks-dir", tasks_directory, "--split", "full"
    )
    assert extract_scores(archive_record) == extract_scores(directory_record)


@pytest.mark.parametrize("offset", [40, -2000, -6, -2], ids=["first block", "late block", "CRC", "length"])
def test_flipped_bit_in_gzip_stream_is_detected(cli, descriptor_directory, offset):
    archive = make_archive(descriptor_directory, "gztar")
    flip_bits(archive, offset, mask=4)
    cli.assert_rejected("ingest", archive, expected_message=CORRUPT_ARCHIVE_MESSAGE)


@pytest.mark.expensive
def test_workers_read_archives(cli, descriptor_directory, tasks_directory):
    tar_path = make_interleaved_tar(descriptor_directory)
    zip_path = make_archive(descriptor_directory, "zip")
    records = cli.evaluate_json(
        f"tar={tar_path}", f"zip={zip_path}", descriptor_directory, "--tasks-dir", tasks_directory, "--workers", 1
    )
    tar_scores, zip_scores, directory_scores = map(extract_scores, records)
    assert tar_scores == zip_scores == directory_scores


def estimate_peak_bytes(archive):
    source = descriptor_sources.open_source(archive)
    shapes = {sequence: source.estimate_shape(sequence) for sequence in source.list_sequences()}
    return source.estimate_peak_bytes(shapes)


def test_memory_estimate_includes_interleaved_sequences(descriptor_directory):
    interleaved_bytes = estimate_peak_bytes(make_interleaved_tar(descriptor_directory))
    contiguous_bytes = estimate_peak_bytes(make_archive(descriptor_directory, "gztar", name="contiguous"))
    sequence_sizes = [stack.size * 4 for stack in synthetic.make_descriptors().values()]  # as float32
    assert interleaved_bytes - contiguous_bytes == sum(sequence_sizes) - max(sequence_sizes)


def make_archives_with_unsafe_names(directory, member_names):
    """Return a tar and a zip file of `directory`, each with an additional descriptor file for each name."""
    content = (directory / "v_one/ref.csv").read_bytes()
    tar_path = make_archive(directory, "tar")
    zip_path = make_archive(directory, "zip")
    with tarfile.open(tar_path, "a") as tar_archive, zipfile.ZipFile(zip_path, "a") as zip_archive:
        for name in member_names:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar_archive.addfile(info, io.BytesIO(content))
            zip_archive.writestr(name, content)
    return tar_path, zip_path


def make_archives_with_link(directory, member_name, target_path):
    """Move a file of `directory` to `target_path`, and return a tar and a zip file that link to it."""
    (directory / member_name).rename(target_path)
    zip_path = make_archive(directory, "zip", name="linked")
    with zipfile.ZipFile(zip_path, "a") as archive:
        info = zipfile.ZipInfo(member_name)
        info.external_attr = 0o120777 << 16  # the Unix mode of a symbolic link
        archive.writestr(info, str(target_path))
    (directory / member_name).symlink_to(target_path)
    return make_archive(directory, "gztar", name="linked"), zip_path


def list_paths_outside_store(directory):
    return {path for path in snapshot_files(directory) if "hpdask.zarr" not in path.parts}


def test_members_cannot_access_paths_outside_the_archive(cli, descriptor_directory, tasks_directory, tmp_path):
    """Unsafe names are skipped, links are rejected, and only the store is written."""
    options = ("--tasks-dir", tasks_directory)
    expected_records = cli.evaluate_json(descriptor_directory, *options)
    unsafe_names = ["../v_out/ref.csv", "v_one/../../ref.csv", str(tmp_path / "absolute/v_out/ref.csv")]
    unsafe_archives = make_archives_with_unsafe_names(descriptor_directory, unsafe_names)
    linked_archives = make_archives_with_link(descriptor_directory, "v_one/ref.csv", tmp_path / "target.csv")
    paths_before = list_paths_outside_store(tmp_path)
    assert len(expected_records) == 1
    assert paths_before

    for archive in unsafe_archives:
        assert cli.evaluate_json(archive, *options) == expected_records
    for archive in linked_archives:
        cli.assert_rejected("evaluate", archive, *options, expected_message="v_one/ref.csv: is a link")
    assert list_paths_outside_store(tmp_path) == paths_before
    assert not (tmp_path.parent / "v_out").exists()


def test_splits_cannot_access_paths_outside_their_directories(cli, descriptor_directory, tasks_directory):
    shutil.copytree(descriptor_directory / "v_one", "v_out")
    splits = {"a": {"test": ["../v_out"]}, "x/../../a": {"test": ["v_one"]}}
    (tasks_directory / "splits/splits.json").write_text(json.dumps(splits))
    command = ("evaluate", descriptor_directory, "--tasks-dir", tasks_directory)
    cli.assert_rejected(*command, "--task", "matching", expected_message="has no sequence ../v_out")

    (tasks_directory / "retr_queries_split-x").mkdir()
    Path("a.csv").write_text("s,idx\nv_one,0\n")
    cli.assert_rejected(*command, "--split", "x/../../a", "--task=retrieval", expected_message="is missing")


def test_corrupt_tar_header_is_not_treated_as_the_end(cli, descriptor_directory):
    archive = make_archive(descriptor_directory, "tar")
    flip_bits(archive, get_header_offset(archive, "./v_two") + 3, mask=1)
    cli.assert_rejected("ingest", archive, expected_message=CORRUPT_ARCHIVE_MESSAGE)


def test_tar_truncated_between_sequences_is_rejected(cli, descriptor_directory):
    archive = make_archive(descriptor_directory, "tar")
    archive.write_bytes(archive.read_bytes()[: get_header_offset(archive, "./v_two")])
    cli.assert_rejected("ingest", archive, expected_message="it has no end-of-archive marker")
