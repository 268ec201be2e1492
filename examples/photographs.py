"""Score descriptors on your own photographs.

python examples/photographs.py DIRECTORY    DIRECTORY contains sequences: six photographs and five homographies each
python examples/photographs.py              generates sequences first, by warping scikit-image's photographs
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import hpdask


def make_sequences(directory: Path, names: tuple[str, ...] = ("camera", "coins", "gravel", "brick")) -> Path:
    """Write a sequence of warped images for each of scikit-image's photographs in `names`. Return `directory`.

    With real photographs, estimate each homography instead, for example with `cv2.findHomography`.
    """
    from skimage import data

    for name in names:
        photograph = getattr(data, name)()
        height, width = photograph.shape
        sequence_directory = directory / name
        sequence_directory.mkdir(parents=True)
        cv2.imwrite(str(sequence_directory / "1.png"), photograph)
        for number in range(2, 7):
            similarity = cv2.getRotationMatrix2D((width / 2, height / 2), angle=6 * number, scale=1 - 0.05 * number)
            homography = np.vstack([similarity, [0, 2e-5 * number, 1]])  # maps image 1 to image `number`
            warped_image = cv2.warpPerspective(photograph, homography, (width, height))
            cv2.imwrite(str(sequence_directory / f"{number}.png"), warped_image)
            np.savetxt(sequence_directory / f"H_1_{number}", homography)
    return directory


def compute_gradients(patches: np.ndarray) -> np.ndarray:
    """Return a custom descriptor `[n, 50]` of uint8 `patches` `[n, 65, 65]`: the gradients of 5 × 5 cell means."""
    cell_means = patches.reshape(-1, 5, 13, 5, 13).mean(axis=(2, 4))
    gradients = np.stack(np.gradient(cell_means, axis=(1, 2)), axis=1).reshape(len(patches), -1)
    return gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        store = Path(temporary_directory, "hpdask.zarr")
        input_directory = sys.argv[1] if len(sys.argv) > 1 else make_sequences(Path(temporary_directory, "photos"))
        print(hpdask.cut(input_directory, max_patches=200, store=store).round(2))
        hpdask.tasks(store=store)
        descriptor_names = hpdask.describe("sift", "orb", {"gradients": compute_gradients}, store=store)
        print(hpdask.evaluate(descriptor_names, store=store).to_dataframe().round(3))
