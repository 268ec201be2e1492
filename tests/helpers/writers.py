"""Write descriptors in the formats that users produce. A writer converts one image's rows to the content of a file."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from synthetic import IMAGES

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n"


def make_text_writer(delimiter=",", number_format="%.9g", line_prefix="", line_suffix="\n", header="", footer=""):
    def format_rows(rows):
        row_format = delimiter.join([number_format] * rows.shape[1])
        lines = [line_prefix + row_format % tuple(row) + line_suffix for row in rows.tolist()]
        return header + "".join(lines) + footer

    return format_rows


def make_savetxt_writer(**options):
    def format_rows(rows):
        buffer = io.StringIO()
        np.savetxt(buffer, rows, **options)
        return buffer.getvalue()

    return format_rows


def make_pandas_writer(header=False, index=False, **options):
    return lambda rows: pd.DataFrame(rows).to_csv(header=header, index=index, **options)


def make_npy_writer(transform=lambda rows: rows, **options):
    def encode_rows(rows):
        buffer = io.BytesIO()
        np.save(buffer, transform(rows), **options)
        return buffer.getvalue()

    return encode_rows


def write_content(path, content):
    """Write bytes, or text without newline translation."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_descriptors(sequences, writer=None, file_template="{}.csv", directory="mine"):
    """Write `{sequence: array[16, patches, dim]}`. If `file_template` is upper case, so are the image names."""
    writer = writer or make_text_writer()
    for sequence, stack in sequences.items():
        sequence_directory = Path(directory, sequence)
        sequence_directory.mkdir(parents=True, exist_ok=True)
        for image, rows in zip(IMAGES, stack, strict=True):
            file_name = file_template.format(image.upper() if file_template.isupper() else image)
            write_content(sequence_directory / file_name, writer(rows))
    return Path(directory)


def add_ignored_files(directory):
    """Add files that the readers must ignore to a descriptor directory and to its first sequence."""
    sequence = min(path.name for path in directory.iterdir() if path.is_dir())
    relative_paths = [
        "info.txt",
        ".DS_Store",
        "logs/run.csv",
        "__MACOSX/ref.csv",
        f"__MACOSX/{sequence}/ref.csv",
        ".ipynb_checkpoints/ref.csv",
        f"{sequence}/ref.overlaps",
        f"{sequence}/._ref.csv",
        f"{sequence}/.ipynb_checkpoints/ref.csv",
    ]
    for relative_path in relative_paths:
        path = directory / relative_path
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"\0\xff")
    return directory


def pack_archive(directory, archive_name, prefix="", sort_key=None):
    """Pack `directory` as a zip, tar or gzipped tar file, with `prefix` before each member name."""
    paths = sorted(directory.rglob("*"), key=sort_key)
    members = {prefix + path.relative_to(directory).as_posix(): path for path in paths}
    if archive_name.lower().endswith(".zip"):
        with zipfile.ZipFile(archive_name, "w", zipfile.ZIP_DEFLATED) as archive:
            for member_name, path in members.items():
                archive.write(path, member_name)
    else:
        with tarfile.open(archive_name, "w" if archive_name.endswith(".tar") else "w:gz") as archive:
            for member_name, path in members.items():
                archive.add(path, member_name, recursive=False)
    return Path(archive_name)


def load_descriptors(directory, delimiter=","):
    """Load a directory of CSV files as `{sequence: array[16, patches, dim]}`, without hpdask's readers."""
    sequences = {}
    for sequence_directory in sorted(directory.iterdir()):
        paths = [sequence_directory / f"{image}.csv" for image in IMAGES]
        images = [np.loadtxt(path, np.float32, delimiter=delimiter, ndmin=2) for path in paths]
        sequences[sequence_directory.name] = np.stack(images)
    return sequences
