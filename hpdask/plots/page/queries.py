"""The section "Worst queries", which `queries.js` draws."""

from collections.abc import Iterator

import numpy as np

from hpdask.option_names import format_option
from hpdask.plots.charts import PatchGrid
from hpdask.plots.interactive.images import encode_image
from hpdask.plots.page import elements
from hpdask.plots.patch_plots import PatchSource
from hpdask.plots.plot_tables import PlotTable
from hpdask.plots.query_plots import READING_REMARK, build_worst_query_grids
from hpdask.protocol import NOISES
from hpdask.protocol.patches import PATCH_SIZE

# Each descriptor needs a search of its stored values, and up to 198 patches. These limit the time and the page's size.
_MAX_SEARCHED_PATCHES = 400_000
_MIN_ROW_COUNT = 6
_MAX_ROW_COUNT = 40


def _describe_grid(grid: PatchGrid) -> dict[str, object]:
    column_count = max(len(row.patches) for row in grid.rows)
    sprite = np.zeros((len(grid.rows), PATCH_SIZE, column_count * PATCH_SIZE), np.uint8)
    for sprite_row, row in zip(sprite, grid.rows, strict=True):
        sprite_row[:, : len(row.patches) * PATCH_SIZE] = np.hstack([patch.pixels for patch in row.patches])
    rows = [
        {"title": row.title, "patches": [(patch.caption, patch.frame_color) for patch in row.patches]}
        for row in grid.rows
    ]
    return {"sprite": encode_image(np.vstack(list(sprite))), "notes": [grid.title, *grid.notes], "rows": rows}


def iter_worst_query_section(table: PlotTable, patch_source: PatchSource) -> Iterator[str]:
    all_rows = patch_source.select_rows(table.ranking, "retrieval")
    if not all_rows:
        return
    patch_counts = patch_source.patch_set.patch_counts
    patch_count = sum(patch_counts[sequence] for sequence in table.ranking.scores[0].sequences)
    rows = all_rows[: np.clip(_MAX_SEARCHED_PATCHES // patch_count, _MIN_ROW_COUNT, _MAX_ROW_COUNT)]
    remark = READING_REMARK
    if len(rows) < len(all_rows):
        remark += f" The menu has the first {len(rows)} descriptors; add others with {format_option('order')}."
    grids = [
        {noise: _describe_grid(grid) for noise, grid in grids_by_noise.items()}
        for grids_by_noise in build_worst_query_grids(rows, patch_source.patch_set, NOISES)
    ]
    yield f'<section class="worst-queries">{elements.format_data({"grids": grids, "patchSize": PATCH_SIZE})}'
    yield elements.format_heading("Worst queries", remark)
    yield elements.format_controls(
        elements.format_descriptor_menu("descriptor", [row.label for row, _ in rows], 0),
        elements.format_menu("noise", NOISES, NOISES[0]),
    )
    yield '<div class="queries"></div></section>'
