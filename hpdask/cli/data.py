"""The commands that bring data into a store, inspect it, and take it out."""

import logging
from typing import TYPE_CHECKING, Annotated, Any

import hpdask
from hpdask.cli.app import make_argument, print_partial_results, register_command
from hpdask.errors import HpdaskError
from hpdask.text import escape_control_characters, format_columns, format_count

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger("hpdask")


@register_command(hpdask.fetch)
def run_fetch(
    what: Annotated[str, make_argument("patches|tasks|descriptors")],
    name: Annotated[str | None, make_argument("NAME")] = None,
    **options: Any,
) -> None:
    """Download and verify the benchmark's patches, task files or published descriptors."""
    print(hpdask.fetch(what, name, **options))  # type: ignore[arg-type]  # `fetch` validates `what`


@register_command(hpdask.ingest, python_only=("name",))
def run_ingest(sources: Annotated[list[str], make_argument("SOURCE")], **options: Any) -> None:
    """Store every sequence of these sources, and repair any damage to them.

    A SOURCE is a descriptor, as for evaluate; or the patch release, as a directory or archive, or some of its
    sequences. A path may be an s3:// URL.
    """
    hpdask.ingest(sources, **options)


@register_command(hpdask.check)
def run_check(sources: Annotated[list[str] | None, make_argument("SOURCE")] = None, **options: Any) -> None:
    """List every problem of these sources without scoring, or with none, verify the store.

    A SOURCE is a descriptor, patches, photographs, a directory of task files, a distractor file or a stored name. A
    path may be an s3:// URL.
    """
    problems = hpdask.check(*sources or [], **options)
    print(escape_control_characters("\n".join(problems or ["no problems"])))
    if problems:
        raise HpdaskError(format_count(len(problems), "problem"))


def _print_inventory(inventory: "pd.DataFrame") -> None:
    frame = inventory.reset_index().astype(object)
    frame["scored_at"] = frame["scored_at"].map(lambda time: f"{time:%Y-%m-%dT%H:%MZ}", na_action="ignore")
    frame["metadata"] = [" ".join(f"{key}={value}" for key, value in items.items()) for items in frame["metadata"]]
    cells = frame.mask(frame.isna() | (frame == ""), "-")
    numeric_columns = [list(frame).index(column) for column in ("sequences", "dim", "megabytes")]
    print(format_columns([list(frame), *cells.itertuples(index=False)], numeric_columns))
    if patch_set := inventory.attrs.get("patch_set"):
        print(escape_control_characters(patch_set))


@register_command(hpdask.list_descriptors, name="list")
def run_list(**options: Any) -> None:
    """Show the stored descriptors and patches."""
    with print_partial_results(_print_inventory):
        _print_inventory(hpdask.list_descriptors(**options))


@register_command(hpdask.export)
def run_export(
    name: Annotated[str, make_argument("NAME")], directory: Annotated[str, make_argument("DIR")], **options: Any
) -> None:
    """Write a descriptor as DIR/<sequence>/<image>.csv, for the official evaluator."""
    logger.info("wrote %s", hpdask.export(name, directory, **options))


@register_command(hpdask.rename)
def run_rename(
    name: Annotated[str, make_argument("NAME")], new_name: Annotated[str, make_argument("NEW_NAME")], **options: Any
) -> None:
    """Give a stored descriptor another name."""
    hpdask.rename(name, new_name, **options)


@register_command(hpdask.merge)
def run_merge(sources: Annotated[list[str], make_argument("STORE")], **options: Any) -> None:
    """Copy the descriptors of other stores, or only their scores."""
    logger.info("copied %s", ", ".join(hpdask.merge(sources, **options)))


@register_command(hpdask.remove)
def run_remove(names: Annotated[list[str], make_argument("NAME")], **options: Any) -> None:
    """Delete descriptors and their results from the store.

    A NAME may be a quoted glob pattern, such as 'run1/*'. With a variant's label, such as "sift (cosine)", delete only
    those results.
    """
    removed_names = ", ".join(hpdask.remove(names, **options))
    logger.info("removed the values of %s" if "keep" in options else "removed %s", removed_names)


@register_command(hpdask.clean)
def run_clean(**options: Any) -> None:
    """Delete stored data that no name refers to."""
    deleted_count, spared_count = hpdask.clean(**options)
    logger.info("deleted %d unused groups, and spared %d (see --min-age)", deleted_count, spared_count)
