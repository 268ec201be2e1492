"""Labelled grids of patches: each patch across its 16 images, or each query beside its neighbours."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hpdask.protocol import IMAGES, IMAGES_PER_NOISE, NOISES
from hpdask.protocol.patches import PATCH_SIZE

# Lengths, in pixels.
_MARGIN = 12
_PATCH_GAP = 8
_NOISE_GROUP_GAP = 14
_LINE_HEIGHT = 18
_HEADER_HEIGHT = 2 * _LINE_HEIGHT + 4
_CAPTION_HEIGHT = 12
_CAPTION_OFFSET = 3
_HIGHLIGHT_WIDTH = 3
_LABEL_FONT_SIZE = 14
_CAPTION_FONT_SIZE = 11

_NEIGHBORS_PER_ROW = 10

_PRIMARY_TEXT_COLOR = "#1a1a1a"
_SECONDARY_TEXT_COLOR = "#666666"
_HIGHLIGHT_COLOR = "#e8590c"

#: Pillow's anchor for text that is centred horizontally, below the given point.
_TOP_CENTER = "ma"


class MontageRow(NamedTuple):
    sequence: str
    patch: int
    pixels: np.ndarray  # [16, 65, 65]
    overlaps: np.ndarray | None  # [16]
    highlighted_images: Collection[int] = ()  # indices into IMAGES


class LabelledPatch(NamedTuple):
    pixels: np.ndarray  # [65, 65]
    caption_lines: Sequence[str]
    is_highlighted: bool


def _draw_highlight(draw: ImageDraw.ImageDraw, left: int, top: int) -> None:
    extent = PATCH_SIZE - 1 + _HIGHLIGHT_WIDTH  # Pillow's rectangles include both corners
    draw.rectangle((left - _HIGHLIGHT_WIDTH, top - _HIGHLIGHT_WIDTH, left + extent, top + extent), _HIGHLIGHT_COLOR)


class _Montage:
    """A blank image with the layout that `rows` need, and the methods that draw on it."""

    def __init__(self, rows: Sequence[MontageRow]) -> None:
        self._label_font = ImageFont.load_default(_LABEL_FONT_SIZE)
        self._caption_font = ImageFont.load_default(_CAPTION_FONT_SIZE)
        labels = ["patch 00000", *(row.sequence for row in rows)]
        label_width = int(max(self._label_font.getlength(label) for label in labels))

        self._column_lefts = []
        for image_index in range(len(IMAGES)):
            group_gaps = math.ceil(image_index / IMAGES_PER_NOISE) * _NOISE_GROUP_GAP
            self._column_lefts.append(2 * _MARGIN + label_width + image_index * (PATCH_SIZE + _PATCH_GAP) + group_gaps)

        self._row_height = PATCH_SIZE + _PATCH_GAP
        if any(row.overlaps is not None for row in rows):
            self._row_height += _CAPTION_HEIGHT

        width = self._column_lefts[-1] + PATCH_SIZE + _MARGIN
        height = self._get_row_top(len(rows)) + _MARGIN
        self.image = Image.new("RGB", (width, height), "white")
        self._draw = ImageDraw.Draw(self.image)

    def _get_row_top(self, row_index: int) -> int:
        return _MARGIN + _HEADER_HEIGHT + row_index * self._row_height

    def _get_column_center(self, image_index: int) -> float:
        return self._column_lefts[image_index] + PATCH_SIZE / 2

    def _draw_caption(self, text: str, image_index: int, row_top: int) -> None:
        position = (self._get_column_center(image_index), row_top + PATCH_SIZE + _CAPTION_OFFSET)
        self._draw.text(position, text, _SECONDARY_TEXT_COLOR, self._caption_font, _TOP_CENTER)

    def draw_header(self) -> None:
        for noise_index, noise in enumerate(NOISES):
            middle_image_index = 1 + noise_index * IMAGES_PER_NOISE + IMAGES_PER_NOISE // 2
            position = (self._get_column_center(middle_image_index), _MARGIN)
            self._draw.text(position, noise, _PRIMARY_TEXT_COLOR, self._label_font, _TOP_CENTER)
        for image_index, image_name in enumerate(IMAGES):
            position = (self._get_column_center(image_index), _MARGIN + _LINE_HEIGHT)
            self._draw.text(position, image_name, _SECONDARY_TEXT_COLOR, self._label_font, _TOP_CENTER)

    def draw_row(self, row_index: int, row: MontageRow) -> None:
        top = self._get_row_top(row_index)
        middle = top + PATCH_SIZE / 2
        self._draw.text((_MARGIN, middle - _LINE_HEIGHT), row.sequence, _PRIMARY_TEXT_COLOR, self._label_font)
        self._draw.text((_MARGIN, middle), f"patch {row.patch}", _SECONDARY_TEXT_COLOR, self._label_font)
        for image_index, left in enumerate(self._column_lefts):
            if image_index in row.highlighted_images:
                _draw_highlight(self._draw, left, top)
            self.image.paste(Image.fromarray(row.pixels[image_index]), (left, top))
            if row.overlaps is None:
                continue
            if image_index == 0:
                self._draw_caption("overlap:", image_index, top)
            elif np.isfinite(row.overlaps[image_index]):
                self._draw_caption(f"{row.overlaps[image_index]:.2f}", image_index, top)


def draw_montage(rows: Sequence[MontageRow]) -> Image.Image:
    montage = _Montage(rows)
    montage.draw_header()
    for row_index, row in enumerate(rows):
        montage.draw_row(row_index, row)
    return montage.image


def draw_neighbors(groups: Sequence[Sequence[LabelledPatch]]) -> Image.Image:
    """Draw each group's first patch, the query, in the first column, and the others in rows beside it."""
    cells: dict[tuple[int, int], LabelledPatch] = {}  # by row and column
    row_count = 0
    for query, *neighbors in groups:
        cells[row_count, 0] = query
        for row in list(itertools.batched(neighbors, _NEIGHBORS_PER_ROW)) or [()]:
            cells |= {(row_count, column): patch for column, patch in enumerate(row, start=1)}
            row_count += 1

    font = ImageFont.load_default(_CAPTION_FONT_SIZE)
    captions = [patch.caption_lines for patch in cells.values()]
    caption_width = max(math.ceil(font.getlength(line)) for lines in captions for line in lines)
    cell_width = max(PATCH_SIZE, caption_width) + _NOISE_GROUP_GAP
    cell_height = PATCH_SIZE + max(map(len, captions)) * _CAPTION_HEIGHT + _LINE_HEIGHT
    column_count = 1 + max(column for _, column in cells)
    image = Image.new("RGB", (column_count * cell_width + 2 * _MARGIN, row_count * cell_height + _MARGIN), "white")
    draw = ImageDraw.Draw(image)
    for (row_index, column_index), patch in cells.items():
        left = _MARGIN + column_index * cell_width + (cell_width - PATCH_SIZE) // 2
        top = _MARGIN + row_index * cell_height
        if patch.is_highlighted:
            _draw_highlight(draw, left, top)
        image.paste(Image.fromarray(patch.pixels), (left, top))
        caption_top = top + PATCH_SIZE + _HIGHLIGHT_WIDTH + _CAPTION_OFFSET
        for line_index, line in enumerate(patch.caption_lines):
            position = (left + PATCH_SIZE / 2, caption_top + line_index * _CAPTION_HEIGHT)
            draw.text(position, line, _PRIMARY_TEXT_COLOR, font, _TOP_CENTER)
    return image
