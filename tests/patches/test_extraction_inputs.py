"""The photographs and homography files that `hpdask cut` accepts and rejects."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import hpdask
from hpdask.readers import photographs
from tests.helpers import patch_data

HOMOGRAPHY = np.array([[2.5, 0.125, -116], [0.5, 2.25, -551], [0.001, 0.0002, 1]])

EXIF_ROTATE_CLOCKWISE = 6


def format_homography(**savetxt_options):
    buffer = io.StringIO()
    np.savetxt(buffer, HOMOGRAPHY, **savetxt_options)
    return buffer.getvalue()


def save_photo(photo, path, mode):
    """Save `photo` in the Pillow `mode`. A JPEG is stored rotated, with an EXIF orientation, as a phone stores it."""
    if path.suffix == ".JPG":
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = EXIF_ROTATE_CLOCKWISE
        photo.transpose(Image.Transpose.ROTATE_90).convert(mode).save(path, exif=exif, quality=100)
    elif mode == "I;16":
        Image.fromarray(np.asarray(photo) * np.uint16(257)).save(path)
    else:
        photo.convert(mode).save(path)


def write_oxford_layout(source_directory, output_directory, suffix, mode):
    """Copy a sequence with the Oxford data set's file names, rescaled homographies and an unrelated file."""
    output_directory.mkdir(parents=True)
    (output_directory / "README").write_text("unrelated")
    for number in range(1, 7):
        save_photo(Image.open(source_directory / f"{number}.png"), output_directory / f"img{number}.{suffix}", mode)
    for number in range(2, 7):
        np.savetxt(output_directory / f"H1to{number}p", -4 * np.loadtxt(source_directory / f"H_1_{number}"))


def test_patches_do_not_depend_on_layout_or_image_format(sequence_directory):
    hpdask.cut(sequence_directory)
    for suffix, mode in [("PPM", "RGB"), ("pgm", "L"), ("png", "I;16"), ("JPG", "RGB")]:
        converted_directory = Path(suffix, "scene")
        write_oxford_layout(sequence_directory, converted_directory, suffix, mode)
        store = f"{suffix}.zarr"
        hpdask.cut(suffix, store=store)
        if suffix == "JPG":  # lossy, so the detections may differ
            actual = photographs.read_grayscale(converted_directory / "img2.JPG").astype(float)
            expected = photographs.read_grayscale(sequence_directory / "2.png")
            assert abs(actual - expected).max() <= 2
        else:
            np.testing.assert_equal(patch_data.read_stored_pixels(store), patch_data.read_stored_pixels())


@pytest.mark.parametrize(
    "text",
    [
        format_homography(header="from 1 to 2"),
        format_homography(fmt="%g", delimiter=","),
        format_homography(fmt='"%+.5e"', delimiter=";", newline=";\r\n"),
        "\ufeff" + format_homography(fmt="%12g", delimiter="\t") + "\n\n",
        format_homography(fmt="%g", newline=" "),
        str(HOMOGRAPHY),
        str(HOMOGRAPHY.tolist()),
        "[2.5 0.125 -116; 0.5 2.25 -551; 1e-3 2e-4 1]; % MATLAB",
    ],
)
def test_common_homography_formats_are_parsed(text):
    Path("H").write_bytes(text.encode())
    homography = photographs.read_homography(Path("H"))
    np.testing.assert_allclose(homography / homography[2, 2], HOMOGRAPHY, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("1 2 3\n2 4 6\n0 0 1", "is singular"),
        ("0.33333 0.66667 10\n1 2 30\n0.001 0.003 1", "is singular"),
        ("0 0 0\n" * 3, "is singular"),
        ("1 0 0\n0 nan 0\n0 0 1", "NaN"),
        ("1 0 0\n0 1 0", "6 numbers on 2 lines"),
        ("", "0 numbers"),
        ("0,1,2\n" + format_homography(delimiter=","), "no header"),
        (format_homography(fmt="%g").replace(".", ","), "line 1: has decimal commas"),
        ("H =\n" + format_homography(), "line 1: 'H' is not a number"),
        ("1 " * 2**20, "limit"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_homography_is_rejected(cli, sequence_directory, text, expected_message):
    (sequence_directory / "H_1_4").write_text(text)
    cli.assert_rejected("cut", sequence_directory, expected_message=["H_1_4", expected_message])
    assert not Path("hpdask.zarr").exists()


def test_misaligned_homography_is_reported(cli, sequence_directory):
    path = sequence_directory / "H_1_5"
    homography = np.loadtxt(path)
    for operation, matrix in {"inverted": np.linalg.inv(homography), "transposed": homography.T}.items():
        np.savetxt(path, matrix)
        cli.assert_rejected("cut", sequence_directory, expected_message=["H_1_5", f"only when it is {operation}"])
    np.savetxt(path, np.diag([0.5, 0.5, 1]) @ homography)
    assert "H_1_5 barely aligns photograph 5 with" in cli("cut", sequence_directory).stderr


def test_invalid_photographs_and_options_are_rejected(cli, sequence_directory):
    cli.assert_rejected("cut", "absent", expected_message="not a directory")
    cli.assert_rejected("cut", sequence_directory, "--seed", -1, expected_message="--seed")
    cli.assert_rejected("cut", sequence_directory, "--memory-limit", "100MB", expected_message="needs at least")

    reference_path = sequence_directory / "1.png"
    contents_by_message = {
        "not a complete PPM, PNG or JPEG": reference_path.read_bytes()[:5000],
        "the limit": b"P5 20000 20000 255\n",
        "under two regions": patch_data.encode_png(np.zeros((200, 260), np.uint8)),
    }
    for expected_message, content in contents_by_message.items():
        reference_path.write_bytes(content)
        cli.assert_rejected("cut", sequence_directory, expected_message=expected_message)

    shutil.copy(sequence_directory / "2.png", sequence_directory / "2.jpg")
    cli.assert_rejected("cut", sequence_directory, expected_message="both 2.jpg and 2.png")

    for file_name in ("2.jpg", "6.png"):
        (sequence_directory / file_name).unlink()
    cli.assert_rejected("cut", "photos", expected_message="lacks photograph 6")
