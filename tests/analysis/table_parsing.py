"""Reading the output of `hpdask.table` back."""

import html
import json
import re

import hpdask


def get_rows_by_label(*names, **options):
    """Return the JSON rows of the only table, by their labels."""
    (table,) = json.loads(hpdask.table(*names, format="json", **options))
    return {row["descriptor"]: row for row in table["rows"]}


def parse_html_cells(page):
    """Return the text of each cell in the body of an HTML table, without footnote markers."""
    rows = []
    for row_html in re.findall("<tr>(.*?)</tr>", page.split("<tbody>")[1], re.DOTALL):
        cells = re.findall("<td.*?>(.*?)</td>", row_html, re.DOTALL)
        rows.append([html.unescape(re.sub(r"<sup>\d+</sup>| \[\d+\]$", "", cell)) for cell in cells])
    return rows
