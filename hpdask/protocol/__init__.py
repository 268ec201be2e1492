"""The definition of HPatches: its images, tasks and pools. It does no I/O, and this module does not import NumPy."""

from dataclasses import dataclass
from typing import Literal, get_args

#: The images of a sequence: `ref`, then e1..e5, h1..h5 and t1..t5.
IMAGES = ("ref", *(f"{noise}{number}" for noise in "eht" for number in range(1, 6)))

Noise = Literal["easy", "hard", "tough"]
Task = Literal["verification", "matching", "retrieval"]
Negatives = Literal["inter", "intra"]
LargePool = Literal["refs", "all"]
Distance = Literal["l2", "l1", "masked_l1", "hamming", "cosine"]
APMethod = Literal["trapezoid", "step"]
TieOrder = Literal["official", "fair"]
ProtocolName = Literal["python", "matlab"]

NOISES: tuple[str, ...] = get_args(Noise)
TASKS: tuple[str, ...] = get_args(Task)
NEGATIVES: tuple[str, ...] = get_args(Negatives)
LARGE_POOLS: tuple[str, ...] = get_args(LargePool)
DISTANCES: tuple[str, ...] = get_args(Distance)
APS: tuple[str, ...] = get_args(APMethod)
TIES: tuple[str, ...] = get_args(TieOrder)
PROTOCOLS: tuple[str, ...] = get_args(ProtocolName)

#: The protocol of the benchmark's Python evaluator, and that of its MATLAB toolbox.
DEFAULT_PROTOCOL = "python"
MATLAB_PROTOCOL = "matlab"

#: The AP method of each protocol. Only the Python evaluator's may be overridden.
PROTOCOL_APS = {DEFAULT_PROTOCOL: "trapezoid", MATLAB_PROTOCOL: "step"}

#: What changes between a sequence's images, and the prefix of such a sequence's name.
CHANGE_PREFIXES = {"illumination": "i_", "viewpoint": "v_"}

#: The standard pool sizes of the retrieval task.
POOLS = (100, 500, 1000, 5000, 10000, 15000, 20000)

#: The pools that retrieval's headline is the mean of, by protocol. The MATLAB toolbox's has every listed distractor.
HEADLINE_POOLS: dict[str, tuple[int, ...]] = {DEFAULT_PROTOCOL: POOLS, MATLAB_PROTOCOL: POOLS[-1:]}

#: The number of images at each noise level, which is also the number of positives of a retrieval query.
IMAGES_PER_NOISE = 5

#: The fraction of the positive pairs, from the start of their file, that verification's AP uses.
AP_POSITIVE_FRACTION = 0.2

#: Part of every result's key. Increment it with any change that can alter a stored result.
SCORING_VERSION = 1

# Input limits. The first two follow from the field widths in `pairs.FIELDS`.
#: The seed with which the official task files were sampled.
OFFICIAL_SEED = 42

MAX_SEQUENCES = 4096
MAX_PATCHES = 65_535
MAX_DIM = 16_384


@dataclass(frozen=True)
class Split:
    """The sequences that are scored, and those that a normalisation may be fitted on."""

    name: str
    test: tuple[str, ...]
    train: tuple[str, ...] = ()


def get_image_index(noise_index: int, image_number: int) -> int:
    """Return the index in IMAGES of a task file's `image_number` at a noise level. Number 0 is `ref` at every level."""
    if image_number == 0:
        return 0
    return IMAGES_PER_NOISE * noise_index + image_number
