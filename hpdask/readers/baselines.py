"""Parse a table of scores from other papers: a row for each descriptor, or for each descriptor and task."""

import csv
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from hpdask.errors import HpdaskError
from hpdask.protocol import CHANGE_PREFIXES, LARGE_POOLS, NEGATIVES, NOISES
from hpdask.readers import delimited

logger = logging.getLogger("hpdask")

#: The titles of the column of names, in order of precedence.
_NAME_TITLES = ("descriptor", "name", "method")

_FIELD_TITLES = ("split", "task", "source", "bytes")
_HEADLINE_TITLES = ("", "mean", "overall")
_PARTS = (*NOISES, *NEGATIVES, *CHANGE_PREFIXES, *LARGE_POOLS)
_MISSING_VALUES = ("", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null")

#: A comma before three digits could separate thousands, but no score is that large.
_SCORE_PATTERN = re.compile(r"\+?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?")

#: A task or a metric, and its part, which is empty for the headline.
type Column = tuple[str, str]


@dataclass
class Baseline:
    name: str
    split: str | None  # in lower case
    source: str = ""
    size_bytes: int | None = None
    values: dict[Column, float] = field(default_factory=dict)  # in percent


def _normalize_title(title: str) -> str:
    """Return "matching hard" for "Matching_Hard mAP (%)"."""
    return " ".join(word for word in re.split(r"[\s_()\[\]%-]+", title.lower()) if word not in ("", "map"))


def _parse_column(title: str, measures: Collection[str]) -> Column | None:
    measure, _, part = title.partition(" ")
    if measure not in measures:
        return None
    if part in _HEADLINE_TITLES:
        return measure, ""
    return (measure, part) if part in _PARTS or (measure == "retrieval" and part.isdecimal()) else None


def _iter_records(data: bytes, location: object) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the position of each row for messages, and its cells by title. Lines above the header are skipped."""
    lines = list(delimited.iter_lines(data, location))
    for header_index, (_, line) in enumerate(lines):  # noqa: B007
        delimiter = max(",;\t|", key=line.count)
        titles = [
            _normalize_title(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
        if not set(titles).isdisjoint(_NAME_TITLES):
            break
    else:
        raise HpdaskError(f"{location}: has no header such as descriptor,verification,matching,retrieval")
    for title in filter(None, titles):
        if titles.count(title) > 1:
            raise HpdaskError(f"{location}: has two columns named {title!r}")
    column_count = max(index for index, title in enumerate(titles, 1) if title)
    body = lines[header_index + 1 :]
    reader = csv.reader((f"{line}\n" for _, line in body), delimiter=delimiter, skipinitialspace=True, strict=True)
    for raw_cells in reader:
        cells = [" ".join(cell.split()) for cell in raw_cells]
        position = f"{location}, line {body[reader.line_num - 1][0]}"
        if not any(cells) or list(map(_normalize_title, cells)) == titles:
            continue
        if len(cells) < column_count or any(cells[column_count:]):
            raise HpdaskError(f"{position}: has {len(cells)} cells, and the header has {column_count}")
        if any("\N{REPLACEMENT CHARACTER}" in cell for cell in cells):
            raise HpdaskError(f"{position}: is not UTF-8; save the file as UTF-8 text")
        yield position, {title: cell for title, cell in zip(titles, cells, strict=False) if title}


def _parse_scores(cells: Mapping[Column, str], position: str) -> dict[Column, float]:
    values = {}
    for column, cell in cells.items():
        text = cell.lower().removesuffix("%").strip()
        if text in _MISSING_VALUES:
            continue
        if not _SCORE_PATTERN.fullmatch(text) or (value := float(text.replace(",", "."))) > 100:
            title = " ".join(column).strip()
            excerpt = cell[: delimited.MAX_QUOTED_LENGTH]
            raise HpdaskError(f"{position}: {title} is {excerpt!r}; write a number from 0 to 100, or nothing")
        values[column] = value
    if values and all(value <= 1 and "%" not in cells[column] for column, value in values.items()):
        raise HpdaskError(f"{position}: the scores look like fractions of 1; write them in percent, or add a % sign")
    return values


def _parse_size(text: str, position: str) -> int | None:
    if text.lower() in _MISSING_VALUES:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,9})([.,]0{1,2})?", text)):
        raise HpdaskError(f"{position}: bytes is {text[: delimited.MAX_QUOTED_LENGTH]!r}; write an integer, or nothing")
    return int(match[1])


def _list_score_columns(record: Mapping[str, str], measures: Collection[str], position: str) -> dict[str, Column]:
    """Return the column of each title that holds a score. In a table with a `task` column, the titles are parts."""
    task = _normalize_title(record.get("task", ""))
    if "task" in record and task not in measures:
        raise HpdaskError(f"{position}: task is {record['task']!r}; choose from {', '.join(measures)}")
    return {title: column for title in record if (column := _parse_column(f"{task} {title}".strip(), measures))}


def _add_missing_headlines(values: dict[Column, float], measures: Collection[str]) -> None:
    for measure in measures:
        if all((measure, noise) in values for noise in NOISES):
            values.setdefault((measure, ""), fmean(values[measure, noise] for noise in NOISES))


def parse_baselines(data: bytes, location: object, measures: Sequence[str]) -> list[Baseline]:
    """Return the baselines in a CSV file. `measures` are the tasks and metrics that a score's title may start with."""
    try:
        records = list(_iter_records(data, location))
    except csv.Error as error:
        raise HpdaskError(f"{location}: is not valid CSV ({error})") from None
    baselines: dict[tuple[str, str | None], Baseline] = {}
    ignored_titles = []
    for position, record in records:
        name_title = next(title for title in _NAME_TITLES if title in record)
        columns = _list_score_columns(record, measures, position)
        ignored_titles = [title for title in record if title not in (name_title, *_FIELD_TITLES, *columns)]
        if len(set(columns.values())) < len(columns):
            raise HpdaskError(f"{location}: has two columns for one score, among {', '.join(columns)}")
        values = _parse_scores({column: record[title] for title, column in columns.items()}, position)
        name = record[name_title]
        if not values:
            continue
        if not name or not name.isprintable():
            raise HpdaskError(f"{position}: {name_title} is {name!r}; write a printable name")
        split = record.get("split", "").lower() or None
        baseline = baselines.setdefault((name, split), Baseline(name, split))
        if baseline.values and ("task" not in record or baseline.values.keys() & values.keys()):
            raise HpdaskError(f"{position}: {name!r} is given twice")
        baseline.values |= values
        baseline.source = baseline.source or record.get("source", "")
        baseline.size_bytes = baseline.size_bytes or _parse_size(record.get("bytes", ""), position)
        _add_missing_headlines(baseline.values, measures)
    if not baselines:
        raise HpdaskError(
            f"{location}: has no scores; name their columns {', '.join(measures)}, or as in matching hard"
        )
    if ignored_titles:
        logger.warning("%s: these columns are ignored: %s", location, ", ".join(ignored_titles))
    return list(baselines.values())
