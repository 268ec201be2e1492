"""The distractor files of a run: assigning them to descriptors, and summarising their content."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from hpdask.errors import HpdaskError
from hpdask.execution.executors import Executor
from hpdask.execution.task_graph import unwrap_result
from hpdask.option_names import format_option
from hpdask.pipeline.ingest_graph import GraphResults, IngestGraphs
from hpdask.pipeline.source_specs import split_name_and_location
from hpdask.readers.distractor_files import DistractorFile
from hpdask.scoring import distractor_blocks
from hpdask.scoring.distractor_blocks import DistractorBlocks, DistractorSummary
from hpdask.store.backend import Store


@dataclass(frozen=True)
class DistractorInput:
    """A distractor file before ingest."""

    file: DistractorFile
    fingerprint: str | None
    cached_summary: DistractorSummary | None


@dataclass(frozen=True)
class ScheduledDistractors:
    """A distractor file with the output keys of the tasks that summarise it. A usable cached summary needs none."""

    distractor_input: DistractorInput
    keys: Sequence[Hashable]
    is_copied: bool  # the workers cannot read the file, so the client copies its blocks into the store


@dataclass(frozen=True)
class DistractorSet:
    file: DistractorFile
    summary: DistractorSummary
    is_copied: bool

    @property
    def pool(self) -> str:
        return f"+{self.file.row_count}"

    @property
    def blocks(self) -> DistractorBlocks:
        return DistractorBlocks(self.file, range(self.file.block_count), self.summary.digests, self.is_copied)


def assign_distractor_files(arguments: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """Parse `FILE` and `NAME=FILE` items, and return each descriptor's absolute paths and URLs."""
    paths_by_name: dict[str, list[str]] = {name: [] for name in names}
    for argument in arguments:
        parsed = split_name_and_location(argument)
        option = format_option("distractors", argument)
        if parsed is None:
            raise HpdaskError(f"{option}: no such file; give a .npy file or Zarr array")
        name, path = parsed
        if name is None and len(names) > 1:
            example = format_option("distractors", {"NAME": argument})
            raise HpdaskError(f"with several descriptors, name the one that the file belongs to: {example}")
        if name is not None and name not in names:
            raise HpdaskError(f"{option}: this run has no descriptor named {name}")
        paths_by_name[name or names[0]].append(str(path.resolve()))
    return {name: list(dict.fromkeys(paths)) for name, paths in paths_by_name.items()}


def resolve_distractors(store: Store, paths: Sequence[str], descriptor_name: str, dim: int) -> list[DistractorInput]:
    inputs = []
    for path in paths:
        file = DistractorFile.from_path(path)
        if file.dim != dim:
            raise HpdaskError(f"{path}: has {file.dim} columns, but {descriptor_name} has {dim}")
        fingerprint = file.compute_fingerprint()
        summary = distractor_blocks.load_cached_summary(store, file, fingerprint) if store.exists() else None
        inputs.append(DistractorInput(file, fingerprint, summary))
    for row_count, file_count in Counter(distractor_input.file.row_count for distractor_input in inputs).items():
        if file_count > 1:
            raise HpdaskError(f"two distractor files would both be labelled +{row_count}; score them in separate runs")
    return inputs


def schedule_distractors(
    executor: Executor, graphs: IngestGraphs, distractor_input: DistractorInput
) -> ScheduledDistractors:
    file = distractor_input.file
    is_copied = not executor.workers_can_read(file.compute_fingerprint)
    if distractor_input.cached_summary and not is_copied:
        return ScheduledDistractors(distractor_input, [], is_copied)
    with graphs.select_graph(file.compute_fingerprint, on_client=is_copied) as graph:
        keys = distractor_blocks.add_summary_tasks(graph, file, executor.store if is_copied else None)
    return ScheduledDistractors(distractor_input, keys, is_copied)


def collect_distractors(store: Store, scheduled: ScheduledDistractors, results: GraphResults) -> DistractorSet:
    distractor_input = scheduled.distractor_input
    summary = distractor_input.cached_summary
    if scheduled.keys or summary is None:
        summary = DistractorSummary.from_block_summaries([unwrap_result(results, key) for key in scheduled.keys])
        file = distractor_input.file
        if distractor_input.fingerprint not in (None, file.compute_fingerprint()):
            raise HpdaskError(f"{file.origin}: changed during the run; run again")
        distractor_blocks.cache_summary(store, file, distractor_input.fingerprint, summary)
    return DistractorSet(distractor_input.file, summary, scheduled.is_copied)
