"""The section "A against B". Every pair is tested here, and `versus.js` shows the selected one."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hpdask.analysis import comparison
from hpdask.analysis.comparison import COMPARISON_TIES, Comparison, Difference
from hpdask.analysis.contenders import Contender, ContenderTable
from hpdask.analysis.grids import DEFAULT_DIGITS
from hpdask.analysis.ranking_rows import RankingRow
from hpdask.analysis.schema import Score
from hpdask.option_names import format_option
from hpdask.plots import sequence_plots
from hpdask.plots.interactive.sequences import draw_difference_columns
from hpdask.plots.labels import shorten_labels
from hpdask.plots.page import elements, legends
from hpdask.plots.page.elements import Fragment
from hpdask.plots.plot_tables import PlotTable

#: The page's size and the time to build it grow with the square of this.
_MAX_ROW_COUNT = 64

#: The last cells of a row of `hpdask compare`.
_TEST_TITLES = ("A − B", "95% interval", "won", "lost", "p", "verdict")

_METHOD_REMARK = (
    f"The test of “hpdask compare A B”: points of mAP in the {COMPARISON_TIES} tie order, from a paired bootstrap over "
    f"sequences. Won and lost count sequences. The test {comparison.SINGLE_RUN_NOTE}."
)


def _swap_sides(row: Difference) -> Difference:
    # Unlike negation, subtraction from 0 gives no negative zero.
    low, high = (None if bound is None else 0 - bound for bound in (row.high, row.low))
    return row._replace(difference=0 - row.difference, low=low, high=high, won=row.lost, lost=row.won)


def _format_cells(row: Difference) -> list[str]:
    cells = row._replace(first="A", second="B").build_cells(DEFAULT_DIGITS)
    return [cell.text for cell in cells[-len(_TEST_TITLES) :]]


def _compute_pair_cells(rows: Sequence[tuple[RankingRow, Score]]) -> list[dict[str, dict[str, list[str]]]]:
    """Return the cells `[index of A][index of B][task]`. Each pair is corrected for its own tasks only."""
    contenders = [
        Contender(str(index), row.get_identity(), {task: [score] for task in score.scored_tasks}, is_first=True)
        for index, (row, score) in enumerate(rows)
    ]
    differences_by_pair = defaultdict(list)
    for difference in comparison.compute_differences(ContenderTable("", contenders), by=None):
        differences_by_pair[difference.first, difference.second].append(difference)
    cells: list[dict[str, dict[str, list[str]]]] = [{} for _ in rows]
    for (first, second), differences in differences_by_pair.items():
        (corrected,) = comparison.correct_p_values([Comparison("", differences)])
        cells[int(first)][second] = {row.task: _format_cells(row) for row in corrected.rows}
        cells[int(second)][first] = {row.task: _format_cells(_swap_sides(row)) for row in corrected.rows}
    return cells


def _format_correction(task_count: int, descriptor_count: int) -> str:
    if task_count == 0:
        return ""
    remark = "This pair has one task, so p and the verdict are not corrected."
    if task_count > 1:
        remark = f"p and the verdict allow for this pair's {task_count} tasks (Holm); the intervals do not."
    if descriptor_count > 2:
        remark += (
            f" Choosing the pair among {descriptor_count:,} descriptors is not corrected for;"
            " “hpdask compare” without names tests all pairs."
        )
    return remark


def _describe_color(color: str) -> dict[str, str]:
    return {"color": color, "swatch": legends.encode_color_swatch(color)}


def _describe_rows(table: PlotTable, rows: Sequence[tuple[RankingRow, Score]]) -> Iterator[dict[str, object]]:
    for label, (row, score) in zip(shorten_labels([row.label for row, _ in rows]), rows, strict=True):
        values_by_task = {}
        for task in score.scored_tasks:
            (values,) = sequence_plots.compute_sequence_percentages([score], task, COMPARISON_TIES).tolist()
            values_by_task[task] = [None if math.isnan(value) else value for value in values]
        yield {"label": label, "values": values_by_task, **_describe_color(table.styles[row.label].color)}


def iter_versus_section(table: PlotTable) -> Iterator[Fragment]:
    ranking = table.ranking
    rows = ranking.scored_rows[:_MAX_ROW_COUNT]
    if len(rows) < 2:
        return
    remark = _METHOD_REMARK
    if len(rows) < len(ranking.scored_rows):
        remark += f" The menus have the first {len(rows)} descriptors; add others with {format_option('order')}."
    sequences = sorted(ranking.scores[0].sequences)
    descriptor_count = len(table.full_ranking.scored_rows)
    data = {
        "rows": list(_describe_rows(table, rows)),
        "sequences": [
            {"sequence": name, "label": label} for name, label in zip(sequences, shorten_labels(sequences), strict=True)
        ],
        "tasks": ranking.tasks,
        "tests": _compute_pair_cells(rows),
        "corrections": [_format_correction(count, descriptor_count) for count in range(len(ranking.tasks) + 1)],
        "alternateColor": _describe_color(sequence_plots.ALTERNATE_COLOR),
        "titleTemplate": sequence_plots.DIFFERENCE_TITLE,
    }
    labels = [row.label for row, _ in rows]
    header = "".join(f"<th>{title}</th>" for title in ("task", *_TEST_TITLES))
    chart = sequence_plots.build_difference_chart(table, ranking.default_task, (0, 1))

    yield f'<section class="versus">{elements.format_data(data)}'
    yield elements.format_heading("A against B", remark)
    yield elements.format_controls(
        elements.format_descriptor_menu("A", labels, 0),
        elements.format_descriptor_menu("B", labels, 1),
        elements.format_menu("task", ranking.tasks, ranking.default_task),
    )
    yield f'<div class="tests"><table><thead><tr>{header}</tr></thead><tbody></tbody></table>'
    yield '<p class="remark correction"></p></div><output class="omission"></output>'
    yield from elements.build_figure(
        table,
        {"": chart},
        elements.wrap_in_div("columns", *draw_difference_columns(chart)),
        title="A − B by sequence",
        legend=legends.format_legend(("", legends.encode_color_swatch(color)) for color in chart.colors),
    )
    yield "</section>"
