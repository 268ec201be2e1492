"""Charts with a column for each sequence: the heat map, and the difference between two descriptors."""

from collections.abc import Sequence

import numpy as np

from hpdask.analysis import bootstrap, comparison, tie_orders
from hpdask.analysis.ranking_rows import RankingColumn
from hpdask.analysis.schema import Score
from hpdask.plots.charts import DifferenceChart, HeatMap
from hpdask.plots.labels import shorten_labels
from hpdask.plots.plot_tables import PlotTable

#: The colour of B if its own is that of A.
ALTERNATE_COLOR = "#A0A0A0"

DIFFERENCE_TITLE = f"{{a}} (A) against {{b}} (B): {{task}}, {comparison.COMPARISON_TIES} tie order"


def compute_sequence_percentages(scores: Sequence[Score], task: str, ties: str) -> np.ndarray:
    """Return mAP in percent, `[descriptor, sequence]`, with sequences sorted by name. It is NaN without `task`."""
    sort_indices = np.argsort(scores[0].sequences)
    percentages = np.full((len(scores), len(sort_indices)), np.nan)
    for row_index, score in enumerate(scores):
        if task in score.arrays:
            tie_order = tie_orders.select_tie_order(score, task, ties)
            percentages[row_index] = 100 * bootstrap.compute_sequence_scores(score, task, tie_order)[sort_indices]
    return percentages


def build_heat_map(table: PlotTable, task: str) -> HeatMap:
    ranking = table.ranking
    headlines = [row.values.get(RankingColumn(task)) for row, _ in ranking.scored_rows]
    return HeatMap(
        name="heat_map",
        title=f"{task.capitalize()} by sequence",
        notes=table.list_task_notes(task),
        labels=[row.label for row, _ in ranking.scored_rows],
        sequences=sorted(ranking.scores[0].sequences),
        values=compute_sequence_percentages(ranking.scores, task, ranking.ties),
        value_label=f"{task} mAP (%)",
        tie_orders=[headline.ties if headline else "-" for headline in headlines],
    )


def build_difference_chart(table: PlotTable, task: str, row_indices: tuple[int, int]) -> DifferenceChart:
    """Return A minus B on each sequence, largest first. `row_indices` holds their indices in the scored rows."""
    rows, scores = zip(*(table.ranking.scored_rows[index] for index in row_indices), strict=True)
    labels = [row.label for row in rows]
    label_a, label_b = shorten_labels(labels)
    color_a, color_b = (table.styles[label].color for label in labels)
    sequences = sorted(scores[0].sequences)
    values = compute_sequence_percentages(scores, task, comparison.COMPARISON_TIES)
    sort_indices = np.argsort(values[1] - values[0], kind="stable")
    return DifferenceChart(
        name="versus",
        title=DIFFERENCE_TITLE.format(a=label_a, b=label_b, task=task),
        ties=comparison.COMPARISON_TIES,
        labels=labels,
        colors=[color_a, ALTERNATE_COLOR if color_b == color_a else color_b],
        sequences=[sequences[index] for index in sort_indices],
        values=values[:, sort_indices],
        value_label=f"A − B, {task} mAP",
    )
