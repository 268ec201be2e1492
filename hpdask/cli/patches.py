"""The commands that go from photographs and patches to descriptors."""

import itertools
import logging
import os
import shlex
from typing import Annotated, Any

import hpdask
from hpdask.cli.app import make_argument, make_option, register_command
from hpdask.config import DEFAULT_STORE_NAME
from hpdask.text import format_columns

logger = logging.getLogger("hpdask")


@register_command(hpdask.cut)
def run_cut(directories: Annotated[list[str], make_argument("DIR")], **options: Any) -> None:
    """Cut patches from photographs with homographies.

    A DIR is a sequence, or holds several. A sequence is 1.ppm..6.ppm with H_1_2..H_1_6, or img1.ppm..img6.ppm
    with H1to2p..H1to6p. PNG and JPEG files are read too.
    """
    rows = [("sequence", "patches", "median overlap: easy", "hard", "tough")]
    for sequence, patch_count, easy, hard, tough in hpdask.cut(directories, **options).itertuples():
        rows.append((sequence, patch_count, f"{easy:.2f}", f"{hard:.2f}", f"{tough:.2f}"))
    print(format_columns(rows, range(1, 5)))


@register_command(hpdask.tasks)
def run_tasks(**options: Any) -> None:
    """Sample tasks for the stored patches, and make them this store's default."""
    sizes_by_split = hpdask.tasks(**options)
    if not sizes_by_split:
        logger.info("this store's default is now the official split a")
        return
    rows = [(split, *sizes) for split, sizes in sizes_by_split.items()]
    print(format_columns([("split", "pairs", "queries", "distractors"), *rows], range(1, 4)))
    logger.info("this store's default is now split full of these tasks")


@register_command(hpdask.describe, python_only=("name", "preprocess"))
def run_describe(describers: Annotated[list[str], make_argument("DESCRIBER")], **options: Any) -> None:
    """Compute descriptors of the stored patches.

    A DESCRIBER is sift, rootsift, orb, meanstd or resize; NAME=module:function; NAME=file.py:function; or an
    exported program, NAME=file.pt2. By default, a function gets a NumPy batch, uint8 [n, size, size], and a
    torch.nn.Module gets a float tensor [n, 1, size, size] from 0 to 1. Both must return [n, dim].
    """
    hpdask.describe(describers, **options)


def _find_unused_png_name() -> str:
    numbered_names = (f"patches-{number}.png" for number in itertools.count(1))
    return next(name for name in itertools.chain(["patches.png"], numbered_names) if not os.path.lexists(name))


@register_command(hpdask.show)
def run_show(
    selection: Annotated[list[str], make_argument("SEQUENCE PATCH")],
    out: Annotated[str | None, make_option("PATH", "The PNG file to write. Default: a new patches.png.")] = None,
    **options: Any,
) -> None:
    """Draw patches across their 16 images.

    As in `show v_calder 0 5 17`, or with a task file's row: `show v_birdwoman,4,251,i_resort,3,204`.
    `hpdask neighbors --out` draws a patch beside its nearest patches.
    """
    out = out or _find_unused_png_name()
    hpdask.show(*selection, out=out, **options)
    logger.info("wrote %s", out)


@register_command(hpdask.find_neighbors, name="neighbors", aliases={"k": "-k"})
def run_neighbors(
    name: Annotated[str, make_argument("NAME")],
    sequence: Annotated[str, make_option("SEQUENCE", "The sequence of the query.", "--sequence")],
    patch: Annotated[int, make_option("N", "The index of the query in the image ref, from 0.", "--patch")],
    out: Annotated[str | None, make_option("PATH", "Also draw the neighbours in this PNG file.")] = None,
    **options: Any,
) -> None:
    """List the nearest patches of a ref patch, in one image or in a retrieval pool.

    As in `neighbors sift --sequence v_yard --patch 17 --image h3`, or with `--pool 20000` in place of the image.
    """
    neighbors = hpdask.find_neighbors(name, sequence=sequence, patch=patch, **options)
    rows = [
        (rank, row.sequence, row.image, row.patch, f"{row.distance:.7g}", "yes" if row.is_correct else "no")
        for rank, row in enumerate(neighbors.itertuples(), start=1)
    ]
    print(format_columns([("rank", "sequence", "image", "patch", "distance", "correct"), *rows], (0, 3, 4)))
    if out is not None:
        hpdask.show(neighbors, out=out, store=options.get("store"))
        logger.info("wrote %s", out)


@register_command(hpdask.demo, python_only=("summary",))
def run_demo(directory: Annotated[str, make_argument("DIR")] = "hpdask-demo", **options: Any) -> None:
    """Cut, describe and score some bundled photographs, offline.

    Everything is written to DIR, by default hpdask-demo.
    """
    print(hpdask.demo(directory, summary=True, **options))
    logger.info("some patches are drawn in %s", os.path.join(directory, "patches.png"))
    logger.info("next, try: hpdask results --store %s", shlex.quote(os.path.join(directory, DEFAULT_STORE_NAME)))
