"""Selecting scores by stored name, by variant label, or from a Dataset."""

import copy
import functools
import itertools
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeGuard

from hpdask.analysis import extraction, loading, variants
from hpdask.analysis.schema import Score
from hpdask.arguments import OneOrMany, StrPath, parse_choice, parse_tasks, to_string_list
from hpdask.errors import ErrorCollector, HpdaskError
from hpdask.option_names import format_option
from hpdask.protocol import TIES
from hpdask.readers.source_changes import warn_if_source_changed
from hpdask.store import descriptors, names, patch_sets, task_origins, task_sets
from hpdask.store.backend import Store
from hpdask.store.descriptors import StoredDescriptor
from hpdask.store.metadata_cache import reuse_metadata
from hpdask.store.patch_sets import PatchSet
from hpdask.store.result_arrays import ResultReader
from hpdask.store.results import ResultIndex, ResultMetadata, group_result_metadata, list_result_metadata

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger("hpdask")

#: A source's files take milliseconds to check for changes, so later descriptors have one sequence checked.
_MAX_FULLY_CHECKED_SOURCES = 100

#: The metadata of the results that make up one score.
type MetadataGroup = list[ResultMetadata]


def _resolve_variant_label(store: Store, label: str) -> tuple[StoredDescriptor, str] | None:
    """Return the descriptor and the qualifiers of `NAME (QUALIFIERS)`, unless `label` is itself a stored name."""
    parses = list(variants.iter_label_parses(label))
    if not parses or descriptors.has_pointer(store, label):
        return None
    for name, qualifier_text in parses:
        if descriptors.has_pointer(store, name):
            return descriptors.require_descriptor(store, name), qualifier_text
    return None


def _match_groups(
    descriptor: StoredDescriptor, groups: Sequence[MetadataGroup], qualifier_text: str
) -> list[MetadataGroup]:
    group_variants = [loading.make_variant(descriptor, group) for group in groups]
    return list(itertools.compress(groups, variants.match_variants(group_variants, qualifier_text)))


def expand_variant_pattern(store: Store, label: str, all_metadata: ResultIndex) -> list[str]:
    """Return a label for each match of `PATTERN (QUALIFIERS)` that has the variant. Any other label stays as it is."""
    if descriptors.has_pointer(store, label) or _resolve_variant_label(store, label):
        return [label]
    for pattern, qualifier_text in variants.iter_label_parses(label):
        if names.is_pattern(store, pattern):
            labels = [
                f"{descriptor.name} ({qualifier_text})"
                for descriptor in names.select_descriptors(store, pattern)
                if _match_groups(descriptor, group_result_metadata(descriptor, all_metadata), qualifier_text)
            ]
            return labels or [label]
    return [label]


def _make_unknown_variant_error(
    label: str, descriptor: StoredDescriptor, groups: Sequence[MetadataGroup]
) -> HpdaskError:
    if not groups:
        return HpdaskError(f"{label}: {descriptor.name} has no results; run `hpdask evaluate`")
    labels = variants.make_variant_labels([loading.make_variant(descriptor, group) for group in groups])
    choices = ", ".join(map(repr, dict.fromkeys(labels)))
    return HpdaskError(f"{label}: {descriptor.name} has no such variant; its variants are {choices}")


def _check_label_is_unambiguous(
    label: str, descriptor: StoredDescriptor, groups: Sequence[MetadataGroup], qualifier_text: str
) -> None:
    """Raise if some table shows `label` for a variant that it does not select."""
    group_variants = [loading.make_variant(descriptor, group) for group in groups]
    table_matches = variants.match_variants(group_variants, qualifier_text, as_table_label=True)
    if table_matches != variants.match_variants(group_variants, qualifier_text):
        full_labels = map(variants.format_full_label, itertools.compress(group_variants, table_matches))
        choices = " or ".join(map(repr, dict.fromkeys(full_labels)))
        raise HpdaskError(
            f"{label} is ambiguous, since a table's labels omit the protocol, the AP and the tasks; write {choices}"
        )


def find_variant_metadata(store: Store, label: str, all_metadata: ResultIndex) -> list[ResultMetadata] | None:
    """Return the metadata of the variant `label`, such as "sift (cosine)", on every split.

    Deleting that metadata removes the variant and no other, so a matching result that a variant with other task
    files also uses is excluded. Metadata is keyed by content: every name with the same values shares it.

    Return None if `label` is a stored name, or is not a stored name followed by qualifiers.
    """
    resolved_label = _resolve_variant_label(store, label)
    if resolved_label is None:
        return None
    descriptor, qualifier_text = resolved_label
    groups = group_result_metadata(descriptor, all_metadata)
    matched_groups = _match_groups(descriptor, groups, qualifier_text)
    if not matched_groups:
        raise _make_unknown_variant_error(label, descriptor, groups)
    _check_label_is_unambiguous(label, descriptor, groups, qualifier_text)
    # Groups omit duplicates, such as the same task files in a second directory, so select by settings instead.
    matched_settings = {group[0].settings for group in matched_groups}
    other_metadata = {metadata for group in groups if group not in matched_groups for metadata in group}
    return [
        metadata
        for metadata in all_metadata
        if metadata.settings in matched_settings and metadata not in other_metadata
    ]


def find_scored_descriptor(store: Store, score: Score) -> StoredDescriptor | None:
    """Return the stored descriptor that `score` was computed from, even if the score has been renamed.

    Return None if the store has no descriptor with the score's original name and values.
    """
    descriptor = descriptors.find_descriptor(store, score.original_name or score.descriptor)
    if descriptor and descriptor.compute_digest(score.sequences) == score.content_digest:
        return descriptor
    return None


class _StoreReader:
    """Loads the scores of `splits` (or of all splits) and `tasks`, for descriptors as they are now stored."""

    def __init__(
        self, location: StrPath | None, splits: Sequence[str], tasks: Sequence[str], *, loads_arrays: bool
    ) -> None:
        self.store = Store.from_location(location).require_existing()
        self.result_reader = ResultReader(self.store, loads_arrays=loads_arrays)
        self._loaded_counts = itertools.count(1)
        self.splits = splits
        self.tasks = tasks
        self.all_metadata = list_result_metadata(self.store)
        self.selected_metadata = ResultIndex(self._filter_metadata(self.all_metadata))

    @functools.cached_property
    def _patch_set(self) -> PatchSet | None:
        return patch_sets.find_patch_set(self.store)

    def _filter_metadata(self, candidates: Iterable[ResultMetadata]) -> list[ResultMetadata]:
        return [
            metadata
            for metadata in candidates
            if metadata.key.task in self.tasks and (not self.splits or metadata.split in self.splits)
        ]

    def _make_no_results_error(self, subject: str) -> HpdaskError:
        scope = f" on split {', '.join(self.splits)}" if self.splits else ""
        return HpdaskError(f"{subject} has no results{scope}; run `hpdask evaluate`")

    def _has_foreign_tasks(self, descriptor: StoredDescriptor, score: Score) -> bool:
        """Return True if the tasks were sampled for patches that `descriptor` does not describe.

        Results are keyed by content, so that happens if another descriptor with the same values was scored.
        """
        if not task_sets.is_sampled_origin(score.tasks) or self._patch_set is None:
            return False
        if task_origins.parse_task_origin(score.tasks).patch_set_id != task_origins.get_patch_set_id(self._patch_set):
            return False  # merged from a store with other patches
        return not self._patch_set.matches_descriptor(descriptor, score.sequences)

    def _load_groups(self, descriptor: StoredDescriptor, groups: Iterable[MetadataGroup]) -> list[Score]:
        scores = []
        for group in groups:
            score = loading.load_score(self.result_reader, descriptor, group)
            if score and not self._has_foreign_tasks(descriptor, score):
                scores.append(score)
        sequences = sorted({sequence for score in scores for sequence in score.sequences})
        is_checked_fully = next(self._loaded_counts) <= _MAX_FULLY_CHECKED_SOURCES
        warn_if_source_changed(descriptor, sequences if is_checked_fully else sequences[:1])
        return sorted(scores, key=lambda score: score.variant.settings)

    def _find_variant_groups(self, label: str, descriptor: StoredDescriptor, qualifiers: str) -> list[MetadataGroup]:
        all_groups = group_result_metadata(descriptor, self.all_metadata)
        if matched_groups := _match_groups(descriptor, all_groups, qualifiers):
            return [self._filter_metadata(group) for group in matched_groups]
        # Labels depend on which variants are present, so this one may come from a result with the same filters.
        selected_groups = group_result_metadata(descriptor, self.selected_metadata)
        if matched_groups := _match_groups(descriptor, selected_groups, qualifiers):
            return matched_groups
        raise _make_unknown_variant_error(label, descriptor, all_groups)

    def _find_groups(self, label: str) -> list[tuple[StoredDescriptor, list[MetadataGroup]]]:
        """Return the descriptors that a name, a variant label or a glob pattern selects, each with its results."""
        labels = expand_variant_pattern(self.store, label, self.all_metadata)
        if labels != [label]:
            return [match for expanded_label in labels for match in self._find_groups(expanded_label)]
        if resolved_label := _resolve_variant_label(self.store, label):
            descriptor, qualifier_text = resolved_label
            return [(descriptor, self._find_variant_groups(label, descriptor, qualifier_text))]
        return [
            (descriptor, group_result_metadata(descriptor, self.selected_metadata))
            for descriptor in names.select_descriptors(self.store, label)
        ]

    def _list_label_metadata(self, label: str) -> list[ResultMetadata]:
        try:
            matches = self._find_groups(label)
        except HpdaskError:  # loading the label reports it
            return []
        return [metadata for _, groups in matches for group in groups for metadata in group]

    def _list_scored_splits(self, label: str) -> set[str]:
        return {metadata.split for metadata in self._list_label_metadata(label)}

    def prefetch_labels(self, labels: Sequence[str]) -> None:
        """Fetch concurrently what `load_by_label` will read."""
        if self.store.is_remote:
            descriptors.prefetch_descriptors(self.store, list(map(descriptors.get_pointer_path, labels)))
            self.result_reader.fetch_results(itertools.chain.from_iterable(map(self._list_label_metadata, labels)))

    def omit_validation(self, labels: Sequence[str]) -> "_StoreReader":
        """Return a reader without validation results, unless those are all that one of `labels` has.

        Without `labels`, they are omitted if any descriptor has other results. Validation results would otherwise
        change the variant labels of the test results, and the correction of their p-values.
        """
        test_reader = copy.copy(self)
        test_reader.all_metadata = ResultIndex(
            metadata for metadata in self.all_metadata if not task_sets.is_validation_origin(metadata.task_origin)
        )
        test_reader.selected_metadata = ResultIndex(self._filter_metadata(test_reader.all_metadata))
        if len(test_reader.all_metadata) == len(self.all_metadata):
            return self
        stored_descriptors = [] if labels else descriptors.list_descriptors(self.store)[0]
        selected_labels = labels or [descriptor.name for descriptor in stored_descriptors if not descriptor.is_replaced]
        scored_splits = {name: splits for name in selected_labels if (splits := self._list_scored_splits(name))}
        test_splits = [test_reader._list_scored_splits(name) for name in scored_splits]
        if not (all(test_splits) if labels else any(test_splits)):
            return self
        if omitted_splits := set().union(*scored_splits.values()).difference(*test_splits):
            logger.info("validation results are omitted; %s shows them", format_option("split", min(omitted_splits)))
        return test_reader

    def load_by_label(self, label: str) -> list[Score]:
        """Load every variant of a stored name or of a pattern's matches, or the one that a variant label selects."""
        scores = [score for match in self._find_groups(label) for score in self._load_groups(*match)]
        if not scores:
            raise self._make_no_results_error(label)
        return scores

    def load_all(self, errors: ErrorCollector) -> list[Score]:
        stored_descriptors, listing_errors = descriptors.list_descriptors(self.store)
        for error in listing_errors:
            errors.add(error)
        stored_descriptors = [descriptor for descriptor in stored_descriptors if not descriptor.is_replaced]
        self.result_reader.fetch_results(
            itertools.chain.from_iterable(map(self.selected_metadata.select_matching, stored_descriptors))
        )
        scores = []
        for descriptor in stored_descriptors:
            with errors.collect(descriptor.name):
                scores += self._load_groups(descriptor, group_result_metadata(descriptor, self.selected_metadata))
        if not scores and not errors.errors:
            raise self._make_no_results_error(self.store.url)
        return scores


def _is_dataset(argument: object) -> TypeGuard["xr.Dataset"]:
    # A caller that has a Dataset has imported xarray. Importing it here would slow down the command line.
    xarray = sys.modules.get("xarray")
    if xarray is None:
        return False
    if isinstance(argument, xarray.DataArray):
        raise HpdaskError(
            "a DataArray does not hold whole scores; pass the Dataset, or a list of names from `.values.tolist()`"
        )
    return isinstance(argument, xarray.Dataset)


def _iter_sources(arguments: Iterable[object]) -> Iterator["str | xr.Dataset"]:
    """Flatten `arguments` into names and Datasets."""
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _iter_sources(argument)
        elif _is_dataset(argument):
            yield argument
        else:
            yield from to_string_list(argument)


def _drop_duplicates(scores: Iterable[Score]) -> list[Score]:
    unique_scores: list[Score] = []
    scores_by_name: dict[str, list[Score]] = {}
    for score in scores:
        namesakes = scores_by_name.setdefault(score.descriptor, [])
        if not any(map(score.is_duplicate, namesakes)):
            namesakes.append(score)
            unique_scores.append(score)
    return unique_scores


@reuse_metadata()
def load_available_scores(
    arguments: Sequence[object],
    split: OneOrMany[str] | None,
    task: OneOrMany[str] | None,
    location: StrPath | None,
    *,
    loads_arrays: bool = False,
) -> tuple[list[Score], ErrorCollector]:
    """Return the scores of the names, labels and Datasets in `arguments`, or of the whole store if there are none.

    The scores are ordered by argument, variant and split. The errors are those of names that could not be loaded.
    Without `loads_arrays`, an array outside a result's summary is read, and can raise, when it is first used.
    """
    sources = list(_iter_sources(arguments))
    splits = to_string_list(split)
    tasks = parse_tasks(task)
    errors = ErrorCollector()
    labels = [source for source in sources if isinstance(source, str)]
    dataset_scores = {
        index: extraction.extract_scores(source, splits, tasks)
        for index, source in enumerate(sources)
        if not isinstance(source, str)
    }

    @functools.cache
    def get_reader() -> _StoreReader:
        reader = _StoreReader(location, splits, tasks, loads_arrays=loads_arrays)
        has_validation_dataset = any(
            task_sets.is_validation_origin(score.tasks) for scores in dataset_scores.values() for score in scores
        )
        reader.prefetch_labels(labels)
        return reader if splits or has_validation_dataset else reader.omit_validation(labels)

    if not sources:
        return get_reader().load_all(errors), errors
    scores = []
    for index, source in enumerate(sources):
        if isinstance(source, str):
            reader = get_reader()
            with errors.collect(source):
                scores += reader.load_by_label(source)
        else:
            scores += dataset_scores[index]
    if not scores and not errors.errors:
        raise HpdaskError("the Dataset has no scores for the selected descriptors, splits and tasks")
    return _drop_duplicates(scores), errors


def sort_by_split(scores: Iterable[Score]) -> list[Score]:
    """Sort the consecutive scores of each descriptor by split, which is the order of tables and of JSON records."""
    runs = itertools.groupby(scores, key=lambda score: score.descriptor)
    return [score for _, run in runs for score in sorted(run, key=lambda score: score.split)]


def select_scores(
    arguments: Sequence[object], split: OneOrMany[str] | None, task: OneOrMany[str] | None, location: StrPath | None
) -> list[Score]:
    """Return the scores that `load_available_scores` finds, in table order. Raise if any name cannot be loaded."""
    scores, errors = load_available_scores(arguments, split, task, location)
    errors.raise_if_any()
    return sort_by_split(scores)


def resolve_ties(arguments: Sequence[object], ties: str | None) -> str:
    """Return `ties` if it is set; or else the tie order of the first Dataset in `arguments`, or the official one."""
    if not ties:
        datasets = [source for source in _iter_sources(arguments) if not isinstance(source, str)]
        ties = extraction.get_tie_order(datasets[0]) if datasets else TIES[0]
    return parse_choice("ties", ties, TIES)
