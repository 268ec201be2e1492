"""The layouts and formats of strips and overlaps that `ingest` accepts or rejects."""

import functools
import os
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from synthetic import IMAGES

import hpdask
from tests.helpers import patch_data
from tests.helpers.patch_data import pack_release

IGNORED_FILE_NAMES = (
    "info.txt",
    ".DS_Store",
    "v_one/e1.rotjitter",
    "v_one/._ref.png",
    "__MACOSX/v_one/ref.png",
    "x/a.png",
)

#: One for each patch of i_two.
OVERLAPS = np.linspace(0.5, 0.9, 9)


@pytest.fixture
def release():
    return patch_data.write_release("release", patch_data.make_patch_arrays())


def rename_to_upper_case(directory):
    for path in list(directory.glob("*/*.png")):
        path.rename(path.with_name(path.name.upper()))
    return directory


def add_ignored_files(directory):
    for name in IGNORED_FILE_NAMES:
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).write_text("ignored")
    return directory


def convert_strips(directory, mode):
    for path in directory.glob("v_two/*.png"):
        Image.open(path).convert(mode).save(path)
    return directory


def add_link_and_rename(directory):
    (directory / "v_one").rename("target")
    (directory / "v_one").symlink_to(Path("target").resolve())
    return directory.rename("my pâtches")


def move_into_parent(directory):
    os.renames(directory, "data/hpatches-release")
    return "data"


def pack_tar_with_backslashes(directory):
    with tarfile.open("patches.tar", "w") as archive:
        for path in sorted(directory.glob("*/*")):
            archive.add(path, "\\".join(path.parts))
    return "patches.tar"


#: Each function takes the release's directory, and returns the argument for `ingest`.
LAYOUTS = {
    "directory": lambda directory: directory,
    "sequence directories": lambda directory: sorted(directory.iterdir()),
    "zip": pack_release,
    "zip without a top directory": functools.partial(pack_release, prefix=""),
    "zip with backslashes": functools.partial(pack_release, separator="\\"),
    "tar with backslashes": pack_tar_with_backslashes,
    "zip with ignored files": lambda directory: pack_release(add_ignored_files(directory)),
    "upper case": rename_to_upper_case,
    "ignored files": add_ignored_files,
    "grey as colour": functools.partial(convert_strips, mode="RGB"),
    "grey with alpha": functools.partial(convert_strips, mode="LA"),
    "links, spaces and accents": add_link_and_rename,
    "parent directory": move_into_parent,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_stores_the_same_pixels(release, layout):
    hpdask.ingest(LAYOUTS[layout](release))
    np.testing.assert_equal(patch_data.read_stored_pixels(), patch_data.make_patch_arrays())


def encode_blank_png(height, width=65, dtype=np.uint8):
    return patch_data.encode_png(np.zeros((height, width), dtype))


def set_png_height(content, height):
    return content[:20] + struct.pack(">I", height) + content[24:]


def flip_bit(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


#: The expected message, and a function from a valid strip of 9 patches to an invalid one.
INVALID_STRIPS = {
    "horizontal": ("65 wide and 65 high for each patch", lambda _: encode_blank_png(65, width=65 * 9)),
    "partial patch": ("is 65 wide and 584 high", lambda _: encode_blank_png(584)),
    "missing patch": ("has 8 patches, but the other strips have 9", lambda _: encode_blank_png(65 * 8)),
    "16 bits": ("16 bits", lambda _: encode_blank_png(65 * 9, dtype=np.uint16)),
    "empty": ("is empty", lambda _: b""),
    "HTML": ("not a PNG", lambda _: b"<html>" * 20),
    "LFS pointer": ("git lfs pull", lambda _: b"version https://git-lfs.github.com/spec/v1\n"),
    "truncated": ("truncated or corrupt", lambda content: content[: len(content) // 2]),
    "flipped bit": ("corrupt; copy", lambda content: flip_bit(content, 200)),
    "too many patches": ("the limit is 15,000", lambda content: set_png_height(content, 65 * 10**6)),
}


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("case", INVALID_STRIPS)
def test_invalid_strip_is_named_and_nothing_is_committed(cli, release, case, is_zipped):
    expected_message, corrupt_strip = INVALID_STRIPS[case]
    path = release / "i_two" / "h3.png"
    path.write_bytes(corrupt_strip(path.read_bytes()))
    source = pack_release(release) if is_zipped else release
    cli.assert_rejected("ingest", source, expected_message=["i_two/h3.png", expected_message])
    cli.assert_rejected("describe", "sift", expected_message="holds no patches")
    (problem,) = hpdask.check(source)
    assert expected_message in problem


def test_invalid_layouts_are_rejected(cli, release):
    cli.assert_rejected("ingest", release, release / "v_one", expected_message="are both the sequence v_one")
    cli.assert_rejected("ingest", release, "--distance", "l2", expected_message="holds patches")
    for prefix in ("../", "/", "a/../../", "C:/"):
        cli.assert_rejected("ingest", pack_release(release, prefix), expected_message="has a path outside the archive")
    bzip2_archive = pack_release(release, method=zipfile.ZIP_BZIP2)
    cli.assert_rejected("ingest", bzip2_archive, expected_message="unsupported compression method")

    archive = pack_release(release)
    archive.write_bytes(archive.read_bytes()[:-100])
    cli.assert_rejected("ingest", archive, expected_message="is truncated")

    shutil.copy(release / "v_one/ref.png", release / "v_one/REF.PNG")
    (release / "v_two/t5.png").unlink()
    cli.assert_rejected("ingest", release, expected_message=["keep only one", "v_two lacks t5.png"])
    assert len(hpdask.check(release)) == 2
    assert not Path("hpdask.zarr").exists()


def test_descriptor_directory_with_one_png_is_not_a_patch_set(descriptor_directory):
    (descriptor_directory / "v_one" / "ref.png").write_bytes(encode_blank_png(65))
    assert hpdask.ingest(descriptor_directory) == ["mydesc"]


OVERLAP_TEXTS = {
    "column": "".join(f"{overlap:.5g}\n" for overlap in OVERLAPS),
    "row": ",".join(f"{overlap:.5g}" for overlap in OVERLAPS) + ",",
    "spreadsheet": "\ufeff# overlaps\r\n" + "".join(f'"{overlap:+.6e}"\r\n' for overlap in OVERLAPS) + "\r\n",
    "printed array": str(OVERLAPS),
}


@pytest.mark.parametrize("text_format", OVERLAP_TEXTS)
def test_overlaps_are_stored_and_survive_an_ingest_without_them(release, text_format):
    path = release / "i_two" / "H2.overlaps"
    path.write_bytes(OVERLAP_TEXTS[text_format].encode())
    hpdask.ingest(release)
    expected_overlaps = np.full((len(IMAGES), len(OVERLAPS)), np.nan)
    expected_overlaps[0] = 1
    expected_overlaps[IMAGES.index("h2")] = OVERLAPS
    np.testing.assert_allclose(patch_data.load_patch_set().read_overlaps("i_two"), expected_overlaps, rtol=1e-6)

    path.unlink()
    hpdask.ingest(release)
    assert patch_data.load_patch_set().read_overlaps("i_two") is not None


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("0.8\n" * 8, "8 numbers for 9"), ("0,8\n" * 9, "decimal points"), ("80\n" * 9, "from 0 to 1"), ("a\n", "line 1")],
)
def test_invalid_overlaps_are_skipped_with_a_warning(cli, release, text, expected_message):
    (release / "i_two" / "e1.overlaps").write_text(text)
    assert expected_message in cli("ingest", release).stderr
    assert patch_data.load_patch_set().read_overlaps("i_two") is None
    assert expected_message in hpdask.check(release)[0]
