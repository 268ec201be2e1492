"""Resolving the arguments of the public plot functions, and rendering their charts."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from hpdask.analysis import reporting
from hpdask.analysis.ranking import Ranking
from hpdask.arguments import OneOrMany, StrPath
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.plots import interactive, printed
from hpdask.plots.charts import Chart, PanelChart
from hpdask.plots.plot_tables import DEFAULT_TOP_COUNT, PlotTable, RowOptions, build_plot_tables, parse_row_options
from hpdask.plots.print_options import PrintOptions, parse_print_options, reject_print_options
from hpdask.protocol import ProtocolName, Task, TieOrder

if TYPE_CHECKING:
    from bokeh.plotting import figure


class PlotOptions(TypedDict, total=False):
    """The keywords that every public plot function takes. The docstring of `hpdask.plots` describes them."""

    out: StrPath | None
    width: str | None
    height: str | None
    footer: bool
    labels: OneOrMany[str] | Mapping[str, str] | None
    order: OneOrMany[str] | None
    colors: OneOrMany[str] | Mapping[str, str] | None
    top: int | None
    sort: Task | None
    split: OneOrMany[str] | None
    protocol: ProtocolName | None
    ties: TieOrder | None
    store: StrPath | None
    table: int | None


def _list_names(results: Sequence[object]) -> list[str]:
    names = []
    for result in results:
        if isinstance(result, list | tuple):
            names += _list_names(result)
        elif isinstance(result, str):
            names.append(result)
    return names


class PlotRequest:
    """The arguments of one plot or report. The options are validated before any score is loaded."""

    def __init__(
        self,
        results: Sequence[object],
        options: PlotOptions,
        *,
        task: OneOrMany[str] | None = None,
        with_published: OneOrMany[str] | bool = False,
        baselines: OneOrMany[StrPath] | None = None,
        default_top_count: int | None = DEFAULT_TOP_COUNT,
    ) -> None:
        if unknown_keywords := options.keys() - PlotOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown_keywords)!r}")
        self._options = options
        self._with_published = with_published
        self._baseline_locations = baselines
        self.store = options.get("store")
        self._query = reporting.ScoreQuery(
            results, split=options.get("split"), task=task, store=self.store, protocol=options.get("protocol")
        )
        self.row_options: RowOptions = parse_row_options(
            labels=options.get("labels"),
            order=options.get("order"),
            colors=options.get("colors"),
            top=options.get("top"),
            names=_list_names(results),
            default_top_count=default_top_count,
        )
        figure_options = {keyword: options.get(keyword) for keyword in ("width", "height", "footer")}
        self.print_options: PrintOptions | None = None
        if (out := options.get("out")) is None:
            reject_print_options(**figure_options)
        else:
            self.print_options = parse_print_options(out, **figure_options)

    def load_rankings(self) -> list[Ranking]:
        """Return every ranking of the selection, or only the one that `table` selects."""
        rankings = reporting.rank_scores(
            self._query,
            sort=self._options.get("sort"),
            with_published=self._with_published,
            ties=self._options.get("ties"),
            baseline_locations=self._baseline_locations,
        )
        table_number = self._options.get("table")
        if table_number is None:
            return rankings
        if table_number not in range(1, len(rankings) + 1):
            raise _make_table_choice_error(rankings)
        return [rankings[table_number - 1]]

    def load_ranking(self) -> Ranking:
        rankings = self.load_rankings()
        if len(rankings) > 1:
            raise _make_table_choice_error(rankings)
        return rankings[0]

    def load_tables(self) -> list[PlotTable]:
        return build_plot_tables(self.load_rankings(), self.row_options)

    def load_table(self) -> PlotTable:
        return build_plot_tables([self.load_ranking()], self.row_options)[0]

    def render_chart(self, chart: Chart, ranking: Ranking) -> "figure":
        """Write the figure for print, if one is requested, and return the Bokeh figure."""
        if len(ranking.scored_rows) < len(ranking.rows) and not isinstance(chart, PanelChart):
            raise HpdaskError(f"{chart.name} cannot show published scores; only panels can")
        if self.print_options:
            printed.write_figure([(chart, ranking)], self.print_options)
        return interactive.render_standalone_chart(chart)


def _make_table_choice_error(rankings: Sequence[Ranking]) -> HpdaskError:
    choices = [f"{format_option('table', number)}: {ranking.method}" for number, ranking in enumerate(rankings, 1)]
    remedy = f"choose it with {format_option('split')}, {format_option('protocol')} or {format_option('table')}"
    return HpdaskError("\n  ".join([f"a plot shows one table of comparable results; {remedy}:", *choices]))
