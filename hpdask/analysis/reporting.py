"""The steps behind `hpdask.results`, `table` and `compare`: parse the options, select scores and render them."""

import logging
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, get_args

from hpdask import outputs
from hpdask.analysis import comparison, contenders, group_comparison, ranking, selection, significance_ranking
from hpdask.analysis.breakdowns import BREAKDOWNS
from hpdask.analysis.json import serialize_scores
from hpdask.analysis.presentation import Presentation
from hpdask.analysis.published_scores import parse_published_names
from hpdask.analysis.run_groups import parse_group_keys
from hpdask.analysis.schema import Score
from hpdask.analysis.table_output import TableOutput, parse_digits
from hpdask.analysis.tables import Table, TableModel
from hpdask.analysis.verification_metrics import METRICS
from hpdask.arguments import Normalization, OneOrMany, StrPath, parse_choice, to_string_list
from hpdask.errors import ErrorCollector, HpdaskError, translate_read_errors
from hpdask.locations import parse_location
from hpdask.option_names import format_option
from hpdask.protocol import PROTOCOLS, TASKS, published
from hpdask.readers.baselines import Baseline, parse_baselines

if TYPE_CHECKING:
    import pandas as pd

    from hpdask.analysis.dataset import Scores

logger = logging.getLogger("hpdask")

_COMPARISON_MODES = ("first", "pairs", "ranking")
_COMPARISON_BREAKDOWNS = ("noise", "change")

#: Above this many contenders, a table of every pair comes with a hint at the ranking.
_MAX_CONTENDERS_WITHOUT_HINT = 20


class ScoreQuery(NamedTuple):
    """The arguments that select scores, as the caller gave them."""

    names: Sequence[object]
    split: OneOrMany[str] | None
    task: OneOrMany[str] | None
    store: StrPath | None
    normalize: OneOrMany[str] | None = None
    protocol: str | None = None

    def load_scores(self, *, loads_arrays: bool = False) -> tuple[list[Score], ErrorCollector]:
        """Return the selected scores that can be loaded, and the errors of the others."""
        filters: dict[str, tuple[list[str], Callable[[Score], str]]] = {
            "protocol": (_parse_filter("protocol", self.protocol, PROTOCOLS), operator.attrgetter("protocol")),
            "normalisation": (
                _parse_filter("normalize", self.normalize, get_args(Normalization)),
                _get_normalization_method,
            ),
        }
        scores, errors = selection.load_available_scores(
            self.names, self.split, self.task, self.store, loads_arrays=loads_arrays
        )
        for setting, (selected_values, get_value) in filters.items():
            if selected_values and scores:
                available_values = dict.fromkeys(map(get_value, scores))
                scores = [score for score in scores if get_value(score) in selected_values]
                if not scores:
                    errors.add(
                        f"no selected result has the {setting} {' or '.join(selected_values)}; "
                        f"every one uses {' or '.join(available_values)}"
                    )
        return scores, errors

    def select_scores(self) -> list[Score]:
        """Return the scores in table order. Raise if any name cannot be loaded."""
        scores, errors = self.load_scores()
        errors.raise_if_any()
        return selection.sort_by_split(scores)

    def split_published_names(self) -> tuple["ScoreQuery", list[str]]:
        """Return the query without its names such as "published:SOSNet", and those names without their prefix."""
        names = _flatten_names(self.names)
        other_names = [name for name in names if not _is_published_name(name)]
        if names and not other_names:
            raise HpdaskError("published scores are shown beside scored ones; also name a stored descriptor")
        return self._replace(names=other_names), parse_published_names(list(filter(_is_published_name, names)))


def _parse_filter(keyword: str, argument: object, choices: Sequence[str]) -> list[str]:
    return [parse_choice(keyword, item, choices) for item in to_string_list(argument)]


def _flatten_names(names: Sequence[object]) -> list[object]:
    return [item for name in names for item in (_flatten_names(name) if isinstance(name, list | tuple) else [name])]


def _is_published_name(name: object) -> bool:
    return isinstance(name, str) and name.startswith(published.NAME_PREFIX)


def _get_normalization_method(score: Score) -> str:
    """Return the method without its settings, as `zca` for "zca 0.2"."""
    return score.normalize.split()[0] if score.normalize else "none"


def _render_available_scores[Output](
    query: ScoreQuery,
    json_location: StrPath | None,
    render: Callable[[list[Score]], Output],
    *,
    loads_arrays: bool = False,
) -> Output:
    """Render the scores that can be loaded, and write them as JSON. Then raise if others could not be loaded."""
    json_path = None if json_location is None else outputs.check_output_file(json_location)
    scores, errors = query.load_scores(loads_arrays=loads_arrays)
    if not scores:
        errors.raise_if_any()
    output = render(scores)
    if json_path:
        outputs.write_file(json_path, serialize_scores(selection.sort_by_split(scores)))
    errors.raise_if_any(results=output)
    return output


def load_dataset(query: ScoreQuery, *, ties: str | None, json_location: StrPath | None) -> "Scores":
    from hpdask.analysis.dataset import build_dataset  # xarray is slow to import

    tie_order = selection.resolve_ties(query.names, ties)
    return _render_available_scores(
        query, json_location, lambda scores: build_dataset(scores, tie_order), loads_arrays=True
    )


def _load_baselines(locations: Sequence[str]) -> list[Baseline]:
    baselines = []
    for location in locations:
        with translate_read_errors(location):
            data = parse_location(location).read_bytes()
        baselines += parse_baselines(data, location, [*TASKS, *METRICS])
    return baselines


def _parse_column_names(columns: object) -> list[str]:
    return [" ".join(name.lower().split()) for item in to_string_list(columns) for name in item.split(",")]


def build_table(
    query: ScoreQuery,
    output: TableOutput,
    presentation: Presentation,
    *,
    by: str | None,
    group_by: OneOrMany[str] | None,
    sort: str | None,
    with_published: object,
    baseline_locations: OneOrMany[StrPath] | None,
    columns: OneOrMany[str] | None,
    digits: int | None,
    has_intervals: bool,
    ties: str | None,
    json_location: StrPath | None,
) -> Table:
    breakdown = parse_choice("by", by, list(BREAKDOWNS)) if by else None
    sort_measure = parse_choice("sort", sort, [*TASKS, *METRICS]) if sort else None
    digits = parse_digits(digits)
    query, published_names = query.split_published_names()
    published_names = [*parse_published_names(with_published), *published_names]
    output.check_path_differs("json", to_string_list(json_location))
    output.check_path_differs("baselines", to_string_list(baseline_locations))
    baselines = _load_baselines(to_string_list(baseline_locations))
    tie_order = selection.resolve_ties(query.names, ties)

    def render_scores(scores: list[Score]) -> Table:
        scores = selection.sort_by_split(scores)
        rankings = ranking.build_rankings(
            scores,
            tie_order,
            breakdown,
            sort_measure,
            published_names,
            parse_group_keys(group_by, scores),
            baselines=baselines,
            column_names=_parse_column_names(columns),
            digits=digits,
            has_intervals=has_intervals,
        )
        return output.write_table(ranking.apply_presentation(rankings, presentation))

    return _render_available_scores(query, json_location, render_scores)


def rank_scores(
    query: ScoreQuery,
    *,
    sort: str | None,
    with_published: object,
    ties: str | None,
    baseline_locations: OneOrMany[StrPath] | None = None,
) -> list[ranking.Ranking]:
    """`with_published` is a boolean, or the names of published descriptors."""
    sort_task = parse_choice("sort", sort, TASKS) if sort else None
    query, published_names = query.split_published_names()
    published_names = [*parse_published_names(with_published), *published_names]
    tie_order = selection.resolve_ties(query.names, ties)
    baselines = _load_baselines(to_string_list(baseline_locations))
    return ranking.build_rankings(
        query.select_scores(), tie_order, sort=sort_task, with_published=published_names, baselines=baselines
    )


def _infer_comparison_mode(names: Sequence[object], scores: Sequence[Score]) -> str:
    if not names:
        return "ranking"
    # Only a pattern makes one name select several descriptors, and its first match is no baseline.
    is_pattern = len(names) == 1 and isinstance(names[0], str) and len({score.descriptor for score in scores}) > 1
    return "pairs" if is_pattern else "first"


def compare_scores(
    query: ScoreQuery,
    presentation: Presentation,
    *,
    mode: str | None,
    by: str | None,
    group_by: OneOrMany[str] | None,
    digits: int | None,
) -> Sequence[TableModel]:
    mode = parse_choice("mode", mode, _COMPARISON_MODES) if mode else None
    breakdown = parse_choice("by", by, _COMPARISON_BREAKDOWNS) if by else None
    digits = parse_digits(digits)
    names = _flatten_names(query.names)
    if mode == "first" and not names:
        raise HpdaskError(f"{format_option('mode', mode)} needs names, the first of which is tested against the others")
    stored_query, published_names = query.split_published_names()
    scores = stored_query.select_scores()
    mode = mode or _infer_comparison_mode(query.names, scores)
    if group_keys := parse_group_keys(group_by, scores):
        if published_names:
            raise HpdaskError(f"a published descriptor is a single run; omit {format_option('group_by')}")
        tables = group_comparison.build_group_tables(scores, group_keys, tests_every_pair=mode != "first")
    else:
        first_name = None
        if mode == "first":
            is_published = _is_published_name(names[0])
            first_name = published.NAME_PREFIX + published_names[0] if is_published else scores[0].descriptor
        tables = contenders.build_contender_tables(scores, first_name, published_names)
    tables = contenders.apply_labels(tables, presentation)
    if mode == "ranking":
        return significance_ranking.build_significance_rankings(tables, breakdown, digits)
    if mode == "pairs" and any(len(table.contenders) > _MAX_CONTENDERS_WITHOUT_HINT for table in tables):
        logger.info("testing every pair; %s is shorter and faster", format_option("mode", "ranking"))
    return comparison.compare_contenders(tables, breakdown, digits)


def build_dataframe(models: Sequence[TableModel]) -> "pd.DataFrame":
    import pandas as pd  # slow to import

    return pd.DataFrame([record | {"method": model.method} for model in models for record in model.to_records()])
