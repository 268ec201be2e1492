"""Guards against scoring packed bits as numbers, or numbers as packed bits. Both give plausible wrong scores."""

import logging
from collections.abc import Sequence

import numpy as np

from hpdask.errors import HpdaskError
from hpdask.kernels.transform_chains import TransformChain
from hpdask.kernels.transforms import ROUNDED_WORDS_MESSAGE, ValueRange
from hpdask.option_names import format_option
from hpdask.store import descriptors
from hpdask.store.descriptors import SequenceMetadata

logger = logging.getLogger("hpdask")

#: Half of all packed words are odd. Rounding to float32, to float64 or to a few digits makes them even.
_MIN_ODD_FRACTION = 0.25


def explain_packing(name: str, sequences: Sequence[SequenceMetadata]) -> str | None:
    """Return why the descriptor needs a stated distance, with the remedy. Return None if it does not look packed."""
    if not descriptors.looks_packed(sequences):
        return None
    value_range = ValueRange.union(metadata.value_range for metadata in sequences)
    remedy = (
        f"give {format_option('distance', 'hamming')}, or {format_option('distance', 'l2')} if they are plain numbers"
    )
    if not value_range.fills_words:
        return (
            f"its values look like packed bits that were scaled, or padded with a value that no byte holds; "
            f"save the bytes themselves, with zeros as filler, and {remedy}"
        )
    unit = "bytes" if value_range.word_bits == 8 else f"{value_range.word_bits}-bit words"
    return (
        f"its {unit} look like packed bits, as OpenCV's ORB gives them; {remedy}. "
        f"For this descriptor alone, write {format_option('distance', {name: 'hamming'})}"
    )


def _check_not_rounded(sequences: Sequence[SequenceMetadata]) -> None:
    profiles = [metadata.profile for metadata in sequences if metadata.profile]
    weights = [profile.sample_row_count for profile in profiles]
    if np.average([profile.odd_fraction for profile in profiles], weights=weights) < _MIN_ODD_FRACTION:
        raise HpdaskError(ROUNDED_WORDS_MESSAGE)


def check_hamming(name: str, sequences: Sequence[SequenceMetadata], *, is_shared_option: bool) -> None:
    """Check a descriptor whose distance is hamming. `is_shared_option` says that one option set it for several."""
    value_range = ValueRange.union(metadata.value_range for metadata in sequences)
    if value_range.is_two_valued or not value_range.fills_words:
        return  # `DistanceTransform.from_distance` rejects values that cannot be words
    if descriptors.looks_packed(sequences):
        if value_range.word_bits != 8:
            _check_not_rounded(sequences)
        return
    if value_range.word_bits != 8:
        raise HpdaskError(
            f"hamming needs bits, or words that hold packed bits, but these integers from {value_range.low:g} to "
            f"{value_range.high:g} look like plain numbers; if they are packed bits, save them as uint8"
        )
    if is_shared_option:
        raise HpdaskError(
            f"its bytes look like plain numbers, but {format_option('distance', 'hamming')} applies to every "
            f"descriptor of this run; name the binary ones, as in {format_option('distance', {'NAME': 'hamming'})}. "
            f"To score it as packed bits all the same, write {format_option('distance', {name: 'hamming'})}"
        )
    logger.warning("%s: its bytes look like plain numbers, but hamming takes them as packed bits", name)


def check_chain(chain: TransformChain, sequences: Sequence[SequenceMetadata], distances: Sequence[str]) -> None:
    """Reject arithmetic on packed bits. `distances` are those that were stated or stored for the untransformed rows."""
    value_range = ValueRange.union(metadata.value_range for metadata in sequences)
    if not chain.is_arithmetic or value_range.is_two_valued:
        return
    if "hamming" in distances and value_range.fills_words:
        raise chain.make_error("its distance is hamming, so its values are packed bits, to which only truncate applies")
    if not distances and descriptors.looks_packed(sequences):
        raise chain.make_error(
            f"its values look like packed bits, to which only truncate applies; "
            f"if they are plain numbers, ingest them with {format_option('distance', 'l2')}"
        )


def check_distances(
    name: str, sequences: Sequence[SequenceMetadata], distances: Sequence[str], *, is_shared_option: bool
) -> None:
    """Check the `distances` to be scored, stated or stored. Values that look packed need at least one."""
    if "hamming" in distances:
        check_hamming(name, sequences, is_shared_option=is_shared_option)
    elif "l2" not in distances and (explanation := explain_packing(name, sequences)):
        if not distances:
            raise HpdaskError(explanation)
        logger.warning("%s: its distance is %s, but %s", name, distances[0], explanation)
