"""The Matplotlib renderer, for print. Matplotlib is an optional dependency, so it is imported on first use."""

import importlib
import logging
from collections import defaultdict
from collections.abc import Sequence

from hpdask import outputs
from hpdask.analysis.ranking import Ranking
from hpdask.errors import make_missing_extra_error
from hpdask.option_names import format_option
from hpdask.plots.charts import Chart, SeriesChart
from hpdask.plots.plot_tables import list_method_lines
from hpdask.plots.print_options import PrintOptions, get_file_format

logger = logging.getLogger("hpdask")

#: In a chart with more series than this, colours are expected to repeat.
_MAX_SERIES_FOR_COLOR_WARNING = 12


def _warn_of_repeated_colors(chart: SeriesChart) -> None:
    labels_by_color = defaultdict(list)
    for series in chart.series:
        labels_by_color[series.style.color].append(series.label)
    for labels in labels_by_color.values():
        if len(labels) > 1:
            names = " and ".join(labels)
            logger.warning("%s have the same colour, with different markers; see %s", names, format_option("colors"))


def write_figure(charts: Sequence[tuple[Chart, Ranking]], options: PrintOptions) -> None:
    """Write `charts`, each with the ranking that it shows, stacked vertically in one file."""
    file_format = get_file_format(options.path)
    try:
        importlib.import_module("matplotlib.style")
    except ImportError:
        raise make_missing_extra_error(f"a .{file_format} figure", "paper") from None
    from hpdask.plots.printed.page import render_page

    sections = []
    for chart, ranking in charts:
        if isinstance(chart, SeriesChart) and len(chart.series) <= _MAX_SERIES_FOR_COLOR_WARNING:
            _warn_of_repeated_colors(chart)
        footer_lines = list(chart.notes)
        if options.has_footer or len(charts) > 1:  # only the method lines distinguish several charts
            footer_lines += [chart.title, *list_method_lines(ranking, chart.ties)]
        sections.append((chart, footer_lines))
    outputs.write_file(options.path, render_page(sections, file_format, options.width, options.height))
