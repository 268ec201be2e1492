"""Parsing the arguments that name a model, and expanding a model to one for each checkpoint."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpdask.arguments import StrPath, to_string_list
from hpdask.errors import HpdaskError
from hpdask.option_names import format_option
from hpdask.patches.exported_programs import EXPORTED_SUFFIX
from hpdask.patches.model_loader import ModelLoader
from hpdask.patches.model_loading import ImportPath
from hpdask.pipeline.source_specs import SourceSpec, StoredName, check_unique_names, split_name_and_path
from hpdask.readers import containers
from hpdask.store import descriptors
from hpdask.store.backend import Store

#: Conventional suffixes of checkpoints, which are not tar files.
_CHECKPOINT_TAR_SUFFIXES = (".pth.tar", ".pt.tar")


def parse_model_argument(argument: str) -> tuple[str, ModelLoader] | None:
    """Parse `[NAME=]module:attribute` or `[NAME=]file.pt2` to a name and a loader. Return None for other text."""
    name: str | None
    if argument.lower().endswith(EXPORTED_SUFFIX):
        name, _, text = argument.rpartition("=")
        name, path = split_name_and_path(argument) or (name, Path(text))
        return name or path.stem, ModelLoader(path.resolve())
    name, _, text = argument.rpartition("=")
    if ImportPath.is_valid(text):
        return name or text.rpartition(":")[2], ModelLoader(ImportPath.parse(text))
    return None


def _match_pattern(pattern: str) -> list[Path]:
    """Return the absolute paths of the files that match. An existing file's name is not read as a pattern."""
    expanded = os.path.expanduser(pattern)
    matches = [expanded] if os.path.isfile(expanded) else sorted(glob.glob(expanded, recursive=True))
    paths = [Path(os.path.abspath(match)) for match in matches if not os.path.isdir(match)]
    if not paths:
        hint = f"; give a pattern such as {os.path.join(pattern, '*.pt')}" if os.path.isdir(expanded) else ""
        raise HpdaskError(f"{format_option('weights', pattern)} matches no file{hint}")
    return paths


@dataclass(frozen=True)
class CheckpointFiles:
    """The files that `weights` selects, by stem. There are none if the option is not given."""

    paths: Mapping[str, Path]

    @classmethod
    def from_patterns(cls, weights: object) -> "CheckpointFiles":
        paths: dict[str, Path] = {}
        for pattern in to_string_list(weights):
            for path in _match_pattern(pattern):
                if paths.setdefault(path.stem, path) != path:
                    raise HpdaskError(
                        f"{paths[path.stem]} and {path} would both be named NAME/{path.stem}; "
                        f"rename one, or give them in separate runs, each with its own NAME"
                    )
        if weights is not None and not paths:
            raise HpdaskError(f"{format_option('weights')} is empty; give at least one file or pattern")
        return cls(paths)

    def check_is_not_checkpoint(self, path: Path) -> None:
        """Raise for a source that is a checkpoint. A shell makes sources of all but the first match of a pattern."""
        if not self.paths or not os.path.isfile(path) or path.suffix.lower() == EXPORTED_SUFFIX:
            return
        directory = Path(os.path.abspath(path)).parent
        is_sibling = any(other.parent == directory and other.suffix == path.suffix for other in self.paths.values())
        if is_sibling or path.name.endswith(_CHECKPOINT_TAR_SUFFIXES) or not containers.is_archive(path):
            pattern = str(path.with_name(f"*{path.suffix}"))
            raise HpdaskError(
                f"{path} looks like a checkpoint, but is not part of {format_option('weights')}; "
                f"quote a pattern so that the shell does not expand it, as in {format_option('weights', pattern)}"
            )

    def check_model_count(self, model_names: Sequence[str]) -> None:
        if self.paths and not model_names:
            raise HpdaskError(
                f"{format_option('weights')} has no effect without a model; give its architecture as NAME=module:class"
            )
        if self.paths and len(model_names) > 1:
            raise HpdaskError(
                f"{format_option('weights')} is for one model, but this run has {', '.join(model_names)}; "
                f"give each in a run of its own"
            )

    def expand_model(self, name: str, loader: ModelLoader) -> list[tuple[str, ModelLoader]]:
        """Return a name and a loader for each checkpoint, or the model itself if there are none."""
        expanded = [(f"{name}/{stem}", replace(loader, weights_path=path)) for stem, path in self.paths.items()]
        return expanded or [(name, loader)]

    def expand_distances(self, distance: object, model_names: Sequence[str]) -> list[str]:
        """Return the items of `distance`, with a model's `NAME=DISTANCE` repeated for each of its checkpoints."""
        items = []
        for item in to_string_list(distance):
            name, _, value = item.rpartition("=")
            stems = self.paths if name in model_names else ()
            items += [f"{name}/{stem}={value}" for stem in stems] or [item]
        return items


def _resolve_model(spec: SourceSpec, store_location: StrPath | None) -> SourceSpec:
    """Return `spec` with a ModelLoader if it names a model. A stored name or a descriptor's path takes precedence."""
    source = spec.source
    if isinstance(source, Path) and source.suffix.lower() == EXPORTED_SUFFIX and not os.path.isdir(source):
        return SourceSpec(source.stem if spec.name == source.name else spec.name, ModelLoader(source.resolve()))
    if isinstance(source, StoredName) and (parsed := parse_model_argument(source.name)):
        store = Store.from_location(store_location)
        if not (store.exists() and descriptors.has_pointer(store, source.name)):
            name, loader = parsed
            return SourceSpec(name if spec.name == source.name else spec.name, loader)
    return spec


def resolve_models(specs: Iterable[SourceSpec], store_location: StrPath | None) -> list[SourceSpec]:
    return [_resolve_model(spec, store_location) for spec in specs]


def expand_checkpoints(specs: Iterable[SourceSpec], checkpoints: CheckpointFiles) -> list[SourceSpec]:
    """Return `specs` with the model replaced by a source for each checkpoint. Their names are unique."""
    expanded = []
    for spec in specs:
        if isinstance(spec.source, Path):
            checkpoints.check_is_not_checkpoint(spec.source)
        if not (checkpoints.paths and callable(spec.source)):
            expanded.append(spec)
            continue
        if not spec.is_persistent:
            raise HpdaskError(f"{format_option('weights')} stores each checkpoint as NAME/<file stem>; give name=")
        loader = spec.source if isinstance(spec.source, ModelLoader) else ModelLoader(spec.source)
        expanded += [SourceSpec(*pair) for pair in checkpoints.expand_model(spec.name, loader)]
    check_unique_names((spec.name for spec in expanded), "NAME=module:function")
    return expanded
