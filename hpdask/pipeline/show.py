"""Drawing selected patches across their 16 images, or beside their neighbours."""

import difflib
import io
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL.Image import Image

from hpdask import outputs
from hpdask.arguments import StrPath
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.patches import montage
from hpdask.protocol import IMAGES, IMAGES_PER_NOISE, NOISES, get_image_index
from hpdask.store import descriptors, patch_sets
from hpdask.store.backend import Store
from hpdask.store.patch_sets import PatchSet

if TYPE_CHECKING:
    import pandas as pd

MAX_PATCH_COUNT = 200

_NEIGHBOR_COLUMNS = ["sequence", "image", "patch", "distance", "is_correct"]

_DEFAULT_PATCH_COUNT = 5

_USAGE = "give SEQUENCE PATCH..., or a task file's row such as v_birdwoman,4,251,i_resort,3,204"


class _PatchSelection(NamedTuple):
    sequence: str
    patch_index: int
    task_image: int | None = None  # a task file's `t`; that image is framed at each noise level


def _parse_index(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise HpdaskError(f"{text!r} is not a number from 0; {_USAGE}")
    return int(text)


def _parse_selections(patch_set: PatchSet, words: Sequence[str]) -> list[_PatchSelection]:
    if words and words[0] in patch_set.sequences and all(word.isdigit() for word in words[1:]):
        default_indices = range(min(_DEFAULT_PATCH_COUNT, patch_set.patch_counts[words[0]]))
        return [_PatchSelection(words[0], index) for index in list(map(_parse_index, words[1:])) or default_indices]
    cells = [cell.strip().strip('"') for word in words for cell in re.split("[,;\t]", word) if cell.strip()]
    if not cells:
        return []
    is_verification_row = len(cells) == 6 and not cells[3].isdigit()
    if is_verification_row:
        return [
            _PatchSelection(sequence, _parse_index(patch_index), _parse_index(task_image))
            for sequence, task_image, patch_index in (cells[:3], cells[3:])
        ]
    is_retrieval_row = len(cells) == 2
    return [
        _PatchSelection(cells[0], _parse_index(cell), 0 if is_retrieval_row else None) for cell in cells[1:] or ["0"]
    ]


def _read_montage_row(patch_set: PatchSet, selection: _PatchSelection) -> montage.MontageRow:
    sequence, patch_index, task_image = selection
    if sequence not in patch_set.sequences:
        similar_names = difflib.get_close_matches(sequence, patch_set.sequences, n=3, cutoff=0)
        raise HpdaskError(
            f"the stored patches have no sequence {sequence!r}; the nearest are {', '.join(similar_names)}"
        )
    patch_count = patch_set.patch_counts[sequence]
    if patch_index >= patch_count:
        raise HpdaskError(f"{sequence} has no patch {patch_index}; its patches count from 0 to {patch_count - 1}")
    framed_images = []
    if task_image is not None:
        if task_image > IMAGES_PER_NOISE:
            raise HpdaskError(f"a task file's images count from 0 to {IMAGES_PER_NOISE}, not to {task_image}")
        framed_images = [get_image_index(noise_index, task_image) for noise_index in range(len(NOISES))]
    pixels = np.concatenate([patch_set.read_patches(sequence, index, [patch_index]) for index in range(len(IMAGES))])
    overlaps = patch_set.read_overlaps(sequence)
    patch_overlaps = None if overlaps is None else overlaps[:, patch_index]
    return montage.MontageRow(sequence, patch_index, pixels, patch_overlaps, framed_images)


def _draw_selections(patch_set: PatchSet, words: Sequence[str]) -> Image:
    selections = _parse_selections(patch_set, words)
    if not 0 < len(selections) <= MAX_PATCH_COUNT:
        raise HpdaskError(f"a picture takes 1 to {MAX_PATCH_COUNT} patches; {_USAGE}")
    return montage.draw_montage([_read_montage_row(patch_set, selection) for selection in selections])


def _is_table(argument: object) -> bool:
    return hasattr(argument, "columns")  # `isinstance` would import pandas


def _read_neighbor_cells(patch_set: PatchSet, table: "pd.DataFrame") -> list[montage.LabelledPatch]:
    """Return the query of a result of `find_neighbors`, followed by its neighbours."""
    if not ({"descriptor", "sequence", "patch"} <= table.attrs.keys() and set(_NEIGHBOR_COLUMNS) <= set(table.columns)):
        raise HpdaskError("a DataFrame to draw must be one result of find_neighbors, with all its columns and attrs")
    query_sequence = table.attrs["sequence"]
    descriptor = descriptors.require_descriptor(patch_set.store, table.attrs["descriptor"])
    for sequence in dict.fromkeys([query_sequence, *table["sequence"]]):
        if not patch_set.matches_descriptor(descriptor, [sequence]):
            raise HpdaskError(
                f"{patch_set.store.url} lacks the patches of {sequence} that {descriptor.name} describes, "
                f"so its neighbours cannot be drawn"
            )

    def read_cell(sequence: str, image: str, patch: int, remark: str, is_correct: bool) -> montage.LabelledPatch:
        (pixels,) = patch_set.read_patches(sequence, IMAGES.index(image), [patch])
        return montage.LabelledPatch(pixels, [sequence, f"{image}, patch {patch}", remark], is_correct)

    cells = [read_cell(query_sequence, IMAGES[0], table.attrs["patch"], "query", is_correct=False)]
    for sequence, image, patch, distance, is_correct in table[_NEIGHBOR_COLUMNS].itertuples(index=False):
        remark = f"{distance:.5g}, correct" if is_correct else f"{distance:.5g}"
        cells.append(read_cell(sequence, image, patch, remark, is_correct))
    return cells


def _draw_neighbors(patch_set: PatchSet, tables: Sequence[Any]) -> Image:
    if not all(map(_is_table, tables)):
        raise HpdaskError("a picture takes either results of find_neighbors or a selection of patches, and not both")
    if sum(map(len, tables)) > MAX_PATCH_COUNT:
        raise HpdaskError(f"a picture takes at most {MAX_PATCH_COUNT} neighbours; give a smaller {format_option('k')}")
    return montage.draw_neighbors([_read_neighbor_cells(patch_set, table) for table in tables])


def show_patches(arguments: Sequence[object], store: Store, out: StrPath | None) -> Image:
    """Implement `hpdask.show`."""
    patch_set = patch_sets.require_patch_set(store)
    if any(map(_is_table, arguments)):
        image = _draw_neighbors(patch_set, arguments)
    else:
        image = _draw_selections(patch_set, list(map(str, arguments)))
    if out is not None:
        path = outputs.check_output_file(out)
        if path.suffix.lower() != ".png":
            raise HpdaskError(f"{format_option('out', path)} must end in .png")
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        outputs.write_file(path, buffer.getvalue())
    return image
