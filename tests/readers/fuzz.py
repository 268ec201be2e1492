"""Fuzz the readers with atheris (`pip install atheris`):

    python tests/readers/fuzz.py -max_total_time=120

The first byte of an input selects a reader, which must return valid data or raise HpdaskError.
hpdask is imported inside the functions, since atheris instruments only what is imported after it starts.
"""

import functools
import gzip
import io
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

MEMBER_NAME = "top/v_a/ref.csv"
MEMBER_CONTENT = b"1,2\n3,4\n"
PAIR_COLUMNS = ("s1", "t1", "idx1", "s2", "t2", "idx2")


def read_descriptor_text(data, directory):
    from hpdask.readers import image_stacks

    rows = image_stacks.parse_image(data, "ref.csv", None)
    max_row_count, dim = image_stacks.estimate_image_shape(data, "ref.csv", None)
    assert np.isfinite(rows).all()
    assert 0 < len(rows) <= max_row_count
    assert rows.shape[1] == dim


def read_descriptor_npy(data, directory):
    from hpdask.readers import image_stacks

    assert np.isfinite(image_stacks.parse_image(data, "ref.npy", None)).all()


def read_pairs(data, directory):
    from hpdask.protocol import Split
    from hpdask.readers import task_tables

    table = task_tables.parse_task_table(data, "pairs.csv", PAIR_COLUMNS, Split("a", ("v_a", "i_b")))
    assert len(table.line_numbers) == len(table.columns["s1"]) > 0
    task_tables.check_zero_based(table.columns, "pairs.csv")


def read_splits(data, directory):
    from hpdask.readers import splits

    (directory / "splits.json").write_bytes(data)
    assert all(splits.load_split(name, directory).test for name in splits.list_split_names(directory))


def read_homography(data, directory):
    from hpdask.readers import photographs

    path = directory / "H_1_2"
    path.write_bytes(data)
    assert np.isfinite(photographs.read_homography(path)).all()


def check_file(file_name, data, directory):
    import hpdask

    path = directory / file_name
    path.unlink(missing_ok=True)  # a cached handle may still refer to the previous input
    path.write_bytes(data)
    hpdask.check(path)


def encode_zip(name=MEMBER_NAME, content=MEMBER_CONTENT):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def encode_tar():
    info = tarfile.TarInfo(MEMBER_NAME)
    info.size = len(MEMBER_CONTENT)
    # Unlike a plain header, a pax header has no checksum that would reject every mutation.
    info.pax_headers = {"path": MEMBER_NAME, "size": str(info.size)}
    # One block of data, and the two of the end-of-archive marker.
    return info.tobuf() + MEMBER_CONTENT.ljust(3 * tarfile.BLOCKSIZE, b"\0")


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


class FuzzTarget(NamedTuple):
    read: Callable[[bytes, Path], None]  # takes the input and a directory for temporary files
    seeds: list[bytes]


READERS = {
    "text": FuzzTarget(
        read_descriptor_text,
        [b"1.5,2e-3\n3,4\n", b'\xef\xbb\xbf# a\n"1"; 2;\r\n3; 4;\r\n', b"[1, 2;\n 3, 4]", b"True  False"],
    ),
    "npy": FuzzTarget(
        read_descriptor_npy,
        [encode_npy(np.eye(2, dtype="f")), encode_npy(np.eye(3, 2, dtype=">i2", order="F"))],
    ),
    "pairs": FuzzTarget(
        read_pairs,
        [b"s1,t1,idx1,s2,t2,idx2\nv_a,0,1,i_b,2,3\n", b'idx2;t2;s2;x;S1;t1;idx1\n1.0;2;"v_a";;v_a;1;4'],
    ),
    "splits": FuzzTarget(read_splits, [b'{"a": {"test": ["v_a"], "train": ["i_b"]}}']),
    "zip": FuzzTarget(
        functools.partial(check_file, "a.zip"),
        [encode_zip(), encode_zip("v_a/ref.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")],
    ),
    "tar": FuzzTarget(functools.partial(check_file, "a.tar"), [encode_tar(), gzip.compress(encode_tar(), mtime=0)]),
    "distractors": FuzzTarget(functools.partial(check_file, "a.npy"), [encode_npy(np.eye(2))]),
    "homography": FuzzTarget(read_homography, [b"1 0 0\n0 1 0\n0 0 1\n"]),
}


def run_reader(reader_name, data, directory):
    """Pass `data` to a reader. Any exception other than HpdaskError is a bug."""
    from hpdask import HpdaskError

    with suppress(HpdaskError):
        READERS[reader_name].read(data, directory)


def run_input(directory, data):
    """Pass the rest of `data` to the reader that its first byte selects."""
    if data:
        reader_names = list(READERS)
        run_reader(reader_names[data[0] % len(reader_names)], data[1:], directory)


def write_corpus(corpus_directory):
    corpus_directory.mkdir()
    for reader_index, target in enumerate(READERS.values()):
        for seed_index, seed in enumerate(target.seeds):
            (corpus_directory / f"{reader_index}-{seed_index}").write_bytes(bytes([reader_index]) + seed)


def main():
    import atheris

    with atheris.instrument_imports(include=["hpdask"]):
        import hpdask.pipeline.check
        import hpdask.readers.descriptor_text  # noqa: F401

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_corpus(directory / "corpus")
        atheris.Setup([*sys.argv, "-timeout=20", str(directory / "corpus")], lambda data: run_input(directory, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
