"""`hpdask.find_neighbors`."""

from typing import TYPE_CHECKING

from hpdask.api.evaluate import evaluate
from hpdask.arguments import Normalization, StrPath
from hpdask.protocol import Distance, LargePool, Noise, ProtocolName

if TYPE_CHECKING:
    import pandas as pd


def find_neighbors(
    name: str,
    *,
    sequence: str,
    patch: int,
    image: str | None = None,
    pool: LargePool | int | None = None,
    noise: Noise | None = None,
    k: int = 10,
    protocol: ProtocolName = "python",
    split: str | None = None,
    distance: Distance | None = None,
    normalize: Normalization | None = None,
    normalize_split: str | None = None,
    clip: float | None = None,
    transform: str | None = None,
    tasks_dir: StrPath | None = None,
    store: StrPath | None = None,
) -> "pd.DataFrame":
    """Find the exact nearest patches of a ref patch, in one image of its sequence or in a retrieval pool.

    Ties are in the official order: in an image the lowest index is first, and in a pool a positive is.

    Parameters
    ----------
    name : str
        A stored descriptor.
    sequence : str
        The sequence of the query.
    patch : int
        The index of the query in the image ref, from 0.
    image : str, optional
        Search this image, as matching does: e1 to e5, h1 to h5, or t1 to t5.
    pool : int or str, optional
        Search this retrieval pool: 100, 500, 1000, 5000, 10000, 15000, 20000, refs or all. Under the matlab
        protocol, any number up to 20000.
    noise : {"easy", "hard", "tough"}, optional
        The noise level of the pool's five positives: easy (default), hard or tough.
    k : int, default 10
        The largest number of neighbours. Default: 10.
    protocol : {"python", "matlab"}, default "python"
        The protocol that defines the pool: python (default) or matlab.
    split : str, optional
        The split that defines the pool and the train sequences. Default: a, or full for sampled tasks.
    distance : str, optional
        l2, l1, masked_l1, hamming or cosine. Default: the descriptor's own distance, or l2.
    normalize : str, optional
        pcapl, zca or none (default), fitted on the split's train sequences.
    normalize_split : str, optional
        Fit the normalisation on this split's train sequences, even if some are test sequences of the scored split.
    clip : float, optional
        The eigenvalue clip of zca: at least 0, which clips nothing, and below 1.
    transform : str, optional
        A chain that is applied to the rows after any normalisation, as for `evaluate`.
    tasks_dir : str or path, optional
        A directory of task files. Default: the store's sampled tasks, or else the official files, downloaded once.
    store : str or path, optional
        A directory or an s3:// URL. Default: $HPDASK_STORE, or ./hpdask.zarr.

    Returns
    -------
    pandas.DataFrame
        The `sequence`, `image`, `patch`, `distance` and `is_correct` of each neighbour, nearest first. `show` draws it.

    Examples
    --------
    >>> hpdask.find_neighbors("sift", sequence="v_yard", patch=17, image="h3", k=5)
    >>> hpdask.show(hpdask.find_neighbors("sift", sequence="v_yard", patch=17, pool=20000, noise="tough"))
    """
    keywords = dict(locals())
    from hpdask.pipeline.neighbors import tabulate_neighbors
    from hpdask.pipeline.options import EvaluationOptions, build_options

    evaluation_keywords = {**evaluate.__kwdefaults__, **keywords, "name": None, "pool": None}  # type: ignore[attr-defined]
    options = build_options(EvaluationOptions, evaluation_keywords)
    return tabulate_neighbors(
        name, options, sequence=sequence, patch=patch, image=image, pool=pool, noise=noise, neighbor_count=k
    )
