"""The outputs of `hpdask.report` that cover every table of a selection: the page, and the three-panel charts."""

from hpdask.plots import overview, printed
from hpdask.plots.inputs import PlotRequest
from hpdask.plots.page import render_html_report


def render_page(request: PlotRequest) -> str:
    return render_html_report(request.load_tables(), request.store)


def write_panel_charts(request: PlotRequest) -> None:
    """Write the three-panel chart of each table to the one file that `request` names."""
    assert request.print_options
    charts = [(overview.build_panel_chart(table), table.ranking) for table in request.load_tables()]
    printed.write_figure(charts, request.print_options)
