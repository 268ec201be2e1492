"""`find_neighbors`, its command and its picture, and the neighbours of a stored Score."""

import numpy as np
import pandas as pd
import pytest
import synthetic
from PIL import Image

import hpdask
from hpdask.analysis.neighbors import find_query_neighbors
from hpdask.analysis.selection import select_scores
from hpdask.protocol import IMAGES, NOISES
from hpdask.store import patch_sets
from hpdask.store.backend import Store
from tests.helpers import oracle

PATCH_COUNTS = {"i_one": 20, "i_two": 50, "v_one": 70, "v_two": 60, "v_three": 20}
QUERY = {"sequence": "v_one", "patch": 7}
HIGHLIGHT_COLOR = (0xE8, 0x59, 0x0C)

FLOATS = synthetic.make_descriptors(dim=6, patches=PATCH_COUNTS)


def map_arrays(function, arrays=FLOATS):
    return {sequence: function(array) for sequence, array in arrays.items()}


#: All but `floats` have many ties.
DESCRIPTORS = {
    "floats": FLOATS,
    "coarse": map_arrays(lambda array: np.rint(array / 2)),
    "signs": map_arrays(lambda array: np.where(array > 0, 1.5, -1.5).astype(np.float32)),
    "bytes": map_arrays(lambda array: np.packbits(np.tile(array > 0, 2), axis=-1)),
}

#: The descriptor, the options, and the oracle's rows and distance.
VARIANTS = [
    *((name, {"distance": distance}, DESCRIPTORS[name], distance)
      for name in ("coarse", "signs") for distance in ("l2", "l1", "cosine")),
    ("floats", {}, FLOATS, "l2"),
    ("floats", {"distance": "masked_l1"}, FLOATS, "masked_l1"),
    ("bytes", {}, DESCRIPTORS["bytes"], "hamming"),
    ("floats", {"transform": "truncate:4,binarize"}, map_arrays(lambda array: array[..., :4] > 0), "l1"),
    ("floats", {"normalize": "pcapl"}, oracle.normalize(FLOATS, ["i_one", "v_three"], "pcapl"), "l2"),
]  # fmt: skip


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """The `store` of DESCRIPTORS, and a `tasks_dir` whose split `a` has more distractors than pool 100."""
    directory = tmp_path_factory.mktemp("neighbors")
    store = directory / "store"
    hpdask.ingest(DESCRIPTORS, distance={"bytes": "hamming"}, store=store, threads=1)
    return {"store": store, "tasks_dir": synthetic.write_tasks(directory / "tasks", PATCH_COUNTS, pairs=10, queries=8)}


def rank_candidates(arrays, distance, candidates):
    """Return the neighbours of QUERY among `candidates`, which are (sequence, image index, patch) in tie order."""
    arrays, metric = oracle.reduce_distance(arrays, distance)
    rows = np.array([arrays[sequence][image, patch] for sequence, image, patch in candidates])
    distances = oracle.compute_distances(arrays[QUERY["sequence"]][0, QUERY["patch"]], rows, metric)
    table = pd.DataFrame(
        [(sequence, IMAGES[image], patch) for sequence, image, patch in candidates],
        columns=["sequence", "image", "patch"],
    )
    table["distance"] = np.sqrt(distances) if metric == "l2" else distances
    table["is_correct"] = (table.sequence == QUERY["sequence"]) & (table.patch == QUERY["patch"])
    return table.iloc[np.argsort(distances, kind="stable")].reset_index(drop=True)


def list_pool_candidates(tasks_directory, pool, noise_index):
    positives = [("v_one", 5 * noise_index + number, QUERY["patch"]) for number in range(1, 6)]
    if isinstance(pool, int):
        table = pd.read_csv(tasks_directory / "retr_distractors_split-a.csv")
        return positives + [(row.s, 0, row.idx) for row in table[table.s != "v_one"][: pool - 5].itertuples()]
    images = range({"refs": 1, "all": 16}[pool])
    others = ["i_two", "v_two"]
    return positives + [
        (name, image, patch) for name in others for image in images for patch in range(PATCH_COUNTS[name])
    ]


def assert_neighbors_equal(neighbors, expected, tolerance=1e-15):
    pd.testing.assert_frame_equal(neighbors, expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize(("name", "variant", "arrays", "distance"), VARIANTS)
def test_neighbors_equal_a_float64_computation(options, name, variant, arrays, distance):
    # The oracle rounds two-valued unit rows to float32, whereas hpdask counts their differing columns.
    tolerance = 2**-24 if (name, distance) == ("signs", "cosine") else 1e-15
    neighbors = hpdask.find_neighbors(name, **QUERY, image="h3", k=1000, **variant, **options)
    candidates = [("v_one", IMAGES.index("h3"), patch) for patch in range(PATCH_COUNTS["v_one"])]
    assert_neighbors_equal(neighbors, rank_candidates(arrays, distance, candidates), tolerance)

    neighbors = hpdask.find_neighbors(name, **QUERY, pool=100, noise="tough", k=1000, **variant, **options)
    candidates = list_pool_candidates(options["tasks_dir"], 100, noise_index=2)
    assert len(neighbors) == 100
    assert_neighbors_equal(neighbors, rank_candidates(arrays, distance, candidates), tolerance)


@pytest.mark.parametrize("pool", [100, 20000, "refs", "all"])
def test_k_cuts_a_tie_in_pool_order(options, pool):
    expected = rank_candidates(DESCRIPTORS["signs"], "l2", list_pool_candidates(options["tasks_dir"], pool, 0))
    assert expected.distance[8] == expected.distance[9]
    assert_neighbors_equal(hpdask.find_neighbors("signs", **QUERY, pool=pool, k=9, **options), expected[:9])


@pytest.mark.parametrize("variant", [{}, {"normalize": "zca", "clip": 0.2, "transform": "quantize:2:0.5"}])
def test_ranks_reproduce_the_stored_ap_of_every_query(options, variant):
    dataset = hpdask.evaluate("coarse", task="retrieval", pool=["refs", "all"], threads=1, **variant, **options)
    (score,) = select_scores([dataset], split=None, task=None, location=None)
    stored_ap = score.concatenate_pools("query_ap")[0]
    for pool in ("100", "20000", "refs", "all"):
        results = find_query_neighbors(Store.from_location(options["store"]), score, range(8), pool, 5000)
        positive_ranks = np.array(
            [[np.flatnonzero([item.is_correct for item in result[noise]]) for noise in NOISES] for result in results]
        )
        ap, _ = oracle.compute_ap(positive_ranks - np.arange(5), 5)
        np.testing.assert_allclose(ap, stored_ap[..., score.pools.index(pool)], rtol=1e-12)


def test_first_neighbor_is_the_scored_match(options):
    dataset = hpdask.evaluate("signs", task="matching", threads=1, **options)
    (score,) = select_scores([dataset], split=None, task=None, location=None)
    expected = score.arrays["matching"]["matching_right"][0, 1, :12].tolist()
    tables = [
        hpdask.find_neighbors("signs", sequence="i_two", patch=patch, image="E2", k=1, store=options["store"])
        for patch in np.arange(12)
    ]
    assert [table.is_correct.item() for table in tables] == expected
    assert set(expected) == {False, True}


def test_scores_only_descriptor_has_no_neighbors(options):
    arguments = {"task": "retrieval", "keep": "scores", "tasks_dir": options["tasks_dir"], "threads": 1}
    (score,) = select_scores([hpdask.evaluate(FLOATS, name="gone", **arguments)], None, None, None)
    assert find_query_neighbors(Store.from_location(None), score, [0], "100", 5) is None
    with pytest.raises(hpdask.HpdaskError, match="keeps only its scores"):
        hpdask.find_neighbors("gone", **QUERY, image="e1")


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({}, "give either an image"),
        ({"image": "e1", "pool": 100}, "give either an image"),
        ({"image": "e6"}, "unknown image='e6'"),
        ({"image": "e1", "noise": "hard"}, "noise='hard' has no effect"),
        ({"pool": 200}, "choose from 100, 500"),
        ({"image": "e1", "k": 0}, "k=0 must be an integer from 1"),
        ({"image": "e1", "patch": -1}, "patch=-1 must be an integer from 0"),
        ({"image": "e1", "patch": 70}, "from 0 to 69"),
        ({"image": "e1", "sequence": "v_onr"}, "nearest are v_one"),
        ({"pool": 100, "sequence": "i_one"}, "not a test sequence of split a"),
        ({"image": "e1", "distance": ["l1", "l2"]}, "give one distance="),
        ({"image": "e1", "distance": "hamming"}, "hamming needs bits"),
        ({"image": "e1", "distance": "l1", "transform": "binarize", "tasks_dir": None}, "contradicts"),
    ],
)
def test_invalid_options_are_rejected(options, keywords, expected_message):
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        hpdask.find_neighbors("floats", **(QUERY | options | keywords))


def find_patch_corner(picture, pixels):
    """Return the (y, x) of the only copy of `pixels`, which are uniform, in `picture`."""
    grey_levels = picture[..., 0]
    for y, x in np.argwhere(grey_levels == pixels[0, 0]):
        if np.array_equal(grey_levels[y : y + 65, x : x + 65], pixels):
            return int(y), int(x)
    raise AssertionError(f"no patch has grey level {pixels[0, 0]}")


def test_command_lists_and_draws_the_neighbors(cli):
    arrays = {"v_one": FLOATS["v_one"][:, :12]}
    grey_levels = np.arange(16 * 12, dtype=np.uint8).reshape(16, 12, 1, 1)
    patches = np.broadcast_to(grey_levels, (16, 12, 65, 65)).copy()
    patch_sets.write_patch_set(Store.from_location(None), {"v_one": patches})
    hpdask.ingest({"mine": arrays, "other": {"v_one": FLOATS["v_one"]}}, threads=1)
    expected = rank_candidates(arrays, "l2", [("v_one", 2, patch) for patch in range(12)])[:11]

    arguments = ["--sequence", "v_one", "--patch", 7, "--image", "e2", "-k", 11, "--out", "n.png"]
    header, *lines = cli("neighbors", "mine", *arguments).stdout.splitlines()
    assert header.split() == ["rank", "sequence", "image", "patch", "distance", "correct"]
    assert [line.split()[3:] for line in lines] == [
        [str(row.patch), f"{row.distance:.7g}", "yes" if row.is_correct else "no"] for row in expected.itertuples()
    ]
    picture = np.asarray(Image.open("n.png"))
    corners = [find_patch_corner(picture, pixels) for pixels in [patches[0, 7], *patches[2, expected.patch]]]
    assert corners == sorted(corners)
    assert [tuple(picture[y - 1, x]) == HIGHLIGHT_COLOR for y, x in corners] == [False, *expected.is_correct]
    assert expected.is_correct.any()

    cli.assert_rejected("neighbors", "other", *arguments, expected_message="lacks the patches of v_one")
    with pytest.raises(hpdask.HpdaskError, match="must be one result of find_neighbors"):
        hpdask.show(expected)
    neighbors = hpdask.find_neighbors("mine", **QUERY, image="e2", k=3)
    assert hpdask.show(neighbors, neighbors[:0]).height > hpdask.show(neighbors).height
