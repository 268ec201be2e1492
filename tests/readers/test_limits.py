"""Input that exceeds a documented limit is rejected in bounded time and memory, and `check` lists every error."""

import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import synthetic
import zarr

import hpdask
from hpdask.protocol import official
from tests.helpers import patch_data

#: Checks two valid sources to load the libraries, and then each other source with 500 MB more address space and at
#: least 5 s of CPU time.
RESOURCE_LIMITED_SCRIPT = """
import json, resource, sys, time
import psutil, hpdask
assert hpdask.check(*sys.argv[1:3]) == []
address_space_bytes = psutil.Process().memory_info().vms + 500 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (address_space_bytes, address_space_bytes))
for source in sys.argv[3:]:
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 6, resource.RLIM_INFINITY))
    print(json.dumps(hpdask.check(source)), flush=True)
"""


def write_file(directory, relative_path, content=b"", padding_bytes=0):
    """Write `content` and then `padding_bytes` sparse zero bytes. Return `directory`."""
    path = directory / relative_path
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    os.truncate(path, len(content) + padding_bytes)
    return directory


write_csv = partial(write_file, relative_path="v_one/ref.csv")
write_queries = partial(write_file, relative_path="retr_queries_split-a.csv")
write_splits = partial(write_file, relative_path="splits.json")


def write_npy(directory, declared_shape, data_bytes):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": declared_shape})
    return write_file(directory, "v_one/ref.npy", header.getvalue(), padding_bytes=data_bytes)


def write_tar(path, declared_bytes, member_type=tarfile.REGTYPE):
    member = tarfile.TarInfo("v_one/ref.csv")
    member.size = declared_bytes
    member.type = member_type
    archive_path = path.with_suffix(".tar.gz")
    archive_path.write_bytes(gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(2**20)))
    return archive_path


def write_zip(path, declared_bytes):
    archive_path = path.with_suffix(".zip")
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("v_one/ref.csv", "0\n")
        archive.filelist[0].file_size = declared_bytes
    return archive_path


def write_empty_zarr(path, shape):
    zarr.create_array(path, shape=shape, chunks=(1, 1), dtype=np.float32)
    return path


def write_empty_sequences(directory, sequence_count):
    for index in range(sequence_count):
        write_file(directory, f"v_{index}/ref.csv")
    return directory


#: Each case is a function that writes a source at a path and returns its path, and the expected phrase of the error.
OVERSIZED_SOURCES = {
    "dimensions": (
        lambda path: write_csv(path, content=b"0," * 16384 + b"0\n"),
        "16,385 columns, and the limit is 16,384",
    ),
    "line length": (lambda path: write_csv(path, content=b"0," * 10**7), "the limit of 1,048,576 characters per line"),
    "patches": (lambda path: write_csv(path, content=b"0\n" * 65536), "65,536 rows, and the limit is 65,535"),
    "many patches": (lambda path: write_csv(path, content=b"0\n" * 10**7), "10,000,000 rows, and the limit is 65,535"),
    "blank lines": (lambda path: write_csv(path, content=b"\n" * 10**7), "the limit is 65,535"),
    "values": (lambda path: write_npy(path, (9000, 9000), data_bytes=9000**2), "the limit is 67,108,864 in one image"),
    "declared shape": (lambda path: write_npy(path, (10**9, 10**4), data_bytes=8), "is truncated"),
    "file size": (lambda path: write_csv(path, padding_bytes=2**33), "the limit of 1 GiB for one image"),
    "sequences": (lambda path: write_empty_sequences(path, 4097), "4,097 sequences, and the limit is 4,096"),
    "tar size": (lambda path: write_tar(path, 10**12), "unpacks to over 100 GB"),
    "tar long name": (lambda path: write_tar(path, 10**10, tarfile.GNUTYPE_LONGNAME), "is truncated, corrupt"),
    "zip size": (lambda path: write_zip(path, 10**12), "unpacks to over 100 GB"),
    "zip member size": (lambda path: write_zip(path, 10**10), "the limit of 1 GiB for one image"),
    "task rows": (
        lambda path: write_queries(path, content=b"s,idx\n" + b"a,0\n" * (10**7 + 1)),
        "over 10,000,000 rows",
    ),
    "task file size": (lambda path: write_queries(path, padding_bytes=2**33), "over 512 MiB"),
    "splits file size": (lambda path: write_splits(path, padding_bytes=2**33), "over 16 MiB"),
    "splits nesting": (lambda path: write_splits(path, content=b"[" * 10**6), "is not JSON"),
    "distractor rows": (
        lambda path: write_empty_zarr(path, (2**40, 8)),
        "a distractor file has 1 to 2,147,483,647 rows",
    ),
    "distractor dimensions": (lambda path: write_empty_zarr(path, (8, 2**40)), "the limit is 16,384"),
    "distractor chunks": (lambda path: write_empty_zarr(path, (2**30, 128)), "has 0 of its"),
}


def assert_messages_contain(messages, expected_phrases):
    for message, phrase in zip(messages, expected_phrases, strict=True):
        assert phrase in message


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_oversized_input_is_rejected_within_resource_limits(descriptor_directory, tasks_directory):
    sources = []
    for index, (write_source, _) in enumerate(OVERSIZED_SOURCES.values()):
        sources.append(write_source(Path(f"source{index}")))
    command = [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, descriptor_directory, tasks_directory, *sources]
    process = subprocess.run(command, capture_output=True, text=True)
    output_lines = process.stdout.splitlines()
    assert process.returncode == 0, (list(OVERSIZED_SOURCES)[len(output_lines)], process.stderr)
    for (case, (_, phrase)), line in zip(OVERSIZED_SOURCES.items(), output_lines, strict=True):
        assert any(phrase in message for message in json.loads(line)), (case, line)


def test_archive_with_too_many_members_is_rejected(descriptor_directory, monkeypatch):
    monkeypatch.setattr("hpdask.readers.containers.base.MAX_MEMBERS", 50)
    with tarfile.open("mydesc.tar", "w") as archive:
        archive.add(descriptor_directory, "mydesc")
    assert "has over 50 members" in hpdask.check("mydesc.tar")[0]


@pytest.mark.parametrize("shape", [(65535, 1), (2, 16384)])
def test_input_at_the_limits_is_accepted(shape):
    sequence_directory = Path("mydesc", "v_one")
    sequence_directory.mkdir(parents=True)
    np.savetxt(sequence_directory / "ref.csv", np.random.default_rng(0).standard_normal(shape), delimiter=",")
    for image in synthetic.IMAGES[1:]:
        os.link(sequence_directory / "ref.csv", sequence_directory / f"{image}.csv")
    assert hpdask.check("mydesc") == []


def test_check_lists_every_error_and_writes_nothing(cli, descriptor_directory, tasks_directory):
    (descriptor_directory / "i_one/e1.csv").write_text("")
    (descriptor_directory / "i_one/t2.csv").write_text("1,nan\n")
    (descriptor_directory / "i_one/t3.csv").unlink()
    shutil.copy(descriptor_directory / "v_two/h1.csv", descriptor_directory / "v_one/h1.csv")
    synthetic.write_descriptors(descriptor_directory, {"v_three": synthetic.make_descriptors(dim=23)["v_three"]})
    (tasks_directory / "verif_pos_split-a.csv").write_text("s1\n")
    (tasks_directory / "retr_distractors_split-full.csv").unlink()
    np.save("extra.npy", np.full((3, 24), np.inf))
    initial_paths = set(Path().rglob("*"))

    sources = [descriptor_directory, tasks_directory, "extra.npy", "absent"]
    messages = cli.assert_rejected("check", *sources, expected_message="9 problems").stdout.splitlines()
    expected_phrases = [
        "i_one/t3.csv is missing",
        "i_one/e1.csv: is empty",
        "i_one/t2.csv, line 1: column 2 is NaN",
        "v_one/h1.csv: has 81 rows",
        "v_three has 23 columns",
        "verif_pos_split-a.csv, line 1: the header",
        "retr_distractors_split-full.csv is missing",
        "extra.npy, row 1: column 1 is infinite",
        "absent does not exist",
    ]
    assert_messages_contain(messages, expected_phrases)
    for thread_count in (1, 3):
        assert hpdask.check(descriptor_directory, threads=thread_count) == messages[:5]
    with pytest.raises(hpdask.HpdaskError, match="needs at least"):
        hpdask.check(descriptor_directory, memory_limit="10MB")
    cli.assert_rejected("check", "--threads", 0, expected_message="it must be 1 or more")
    assert set(Path().rglob("*")) == initial_paths


def test_check_validates_patches_and_photographs(cli):
    release_directory = patch_data.write_release("release", patch_data.make_patch_arrays())
    photographs_directory = Path("photos")
    first_sequence = patch_data.write_photographs(photographs_directory / "one")
    second_sequence = patch_data.write_photographs(photographs_directory / "two")
    assert hpdask.check(release_directory, photographs_directory, first_sequence) == []
    for source in (release_directory, shutil.make_archive("release", "zip", release_directory)):
        cli.assert_rejected("evaluate", source, expected_message="it holds patches, so run `hpdask ingest`")

    (release_directory / "i_one/e1.png").write_bytes(patch_data.encode_png(np.zeros((100, 65), np.uint8)))
    os.truncate(release_directory / "v_two/t5.png", 200)
    (first_sequence / "H_1_3").write_text("1 2 3\n2 4 6\n0 0 1\n")
    os.truncate(next(first_sequence.glob("4.*")), 200)
    (second_sequence / "H_1_6").unlink()
    expected_phrases = [
        "e1.png: is 65 wide and 100 high",
        "t5.png: is truncated",
        "one/4.",
        "H_1_3: is singular",
        "two lacks",
    ]
    assert_messages_contain(hpdask.check(release_directory, photographs_directory), expected_phrases)


def test_check_compares_patch_counts_with_hpatches():
    patch_counts = {name: official.PATCH_COUNTS[name] for name in official.SPLITS["a"].test}
    expected_count = patch_counts["i_zion"]
    patch_counts["i_zion"] -= 1
    (message,) = hpdask.check(synthetic.make_descriptors(dim=1, patches=patch_counts))
    assert f"i_zion has {expected_count - 1} rows in each image, but HPatches has {expected_count}" in message
    assert hpdask.check(synthetic.make_descriptors(dim=1, patches=dict.fromkeys(patch_counts, 9))) == []
