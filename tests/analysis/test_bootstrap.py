"""Intervals and verdicts, checked against published scores, an exact bootstrap, SciPy and simulations."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import synthetic

import hpdask
from hpdask.analysis import bootstrap, comparison
from hpdask.analysis.extraction import extract_scores
from hpdask.analysis.schema import Score
from hpdask.protocol import IMAGES_PER_NOISE, NEGATIVES, NOISES, TASKS, TIES, resampling
from hpdask.protocol.precision import compute_average_precision, compute_tie_fractions
from tests.helpers.writers import load_descriptors


def make_score(name, arrays, sequences):
    return Score(
        descriptor=name,
        dim=128,
        value_bits=32,
        split="full",
        sequences=tuple(sequences),
        distance="l2",
        ap="trapezoid",
        normalize=None,
        tasks="official",
        task_rows_digests={},
        arrays=arrays,
    )


def make_matching_score(name, matching_ap):
    return make_score(name, {"matching": {"matching_ap": matching_ap}}, map(str, range(len(matching_ap))))


def estimate_matching(matching_ap):
    return bootstrap.compute_estimate(make_matching_score("", matching_ap), "matching", "fair")


def compare_matching(first_ap, second_ap):
    scores = [make_matching_score("a", first_ap), make_matching_score("b", second_ap)]
    (table,) = comparison.build_comparisons(scores, "a")
    (difference,) = table.rows
    return difference


def contains_value(estimate, true_value):
    return abs(estimate.value - true_value) <= estimate.margin


@pytest.fixture(scope="module")
def published_ap(reference_data):
    """Matching AP `[sequence, noise, image]` by descriptor."""
    table = pd.read_csv(reference_data / "hpatches" / "published_matching.csv")
    table = table.set_index(["descriptor", "sequence", "noise"]).sort_index()
    shape = (-1, len(NOISES), IMAGES_PER_NOISE)
    return {name: rows.to_numpy().reshape(shape) for name, rows in table.groupby("descriptor")}


def test_published_differences_get_the_documented_verdicts(published_ap):
    significant = compare_matching(published_ap["SOSNet"], published_ap["hardnet+"])
    assert (significant.difference, significant.low, significant.high) == pytest.approx((0.96, 0.80, 1.12), abs=0.01)
    assert (significant.won, significant.lost, significant.verdict) == (105, 11, "a is better")
    undecided = compare_matching(published_ap["tfeat-margin-star"], published_ap["cvRSIFT"])
    assert (undecided.difference, undecided.low, undecided.high) == pytest.approx((0.15, -0.62, 0.89), abs=0.03)
    assert undecided.verdict == "undecided"


@pytest.mark.parametrize("sequence_count", [11, 40])
def test_interval_coverage_on_real_sequences(published_ap, sequence_count):
    """The 116 sequences are the population, from which 1,000 splits are sampled."""
    random = np.random.default_rng(sequence_count)
    first_ap = published_ap["tfeat-margin-star"]
    second_ap = published_ap["cvRSIFT"]
    hits = []
    for indices in random.integers(0, len(first_ap), (1000, sequence_count)):
        estimate = estimate_matching(first_ap[indices])
        difference = estimate - estimate_matching(second_ap[indices])
        hits.append(
            [contains_value(estimate, first_ap.mean()), contains_value(difference, (first_ap - second_ap).mean())]
        )
    coverage = np.mean(hits, axis=0)
    print(sequence_count, coverage)
    assert coverage == pytest.approx(0.95, abs=0.025)


def resample_score(score, sequence_indices):
    """Return the score on these sequences, each with its own pairs and queries."""
    weights = np.bincount(sequence_indices, minlength=len(score.sequences))[None].astype(float)
    verification_ap = resampling.estimate_verification_ap(score.arrays["verification"], "fair", weights)[0]
    retrieval = score.arrays["retrieval"]
    queries_by_sequence = [np.flatnonzero(retrieval["query_sequence"] == index) for index in sequence_indices]
    query_counts = [len(queries) for queries in queries_by_sequence]
    arrays = {
        "verification": {
            "verification_ap": np.stack([verification_ap] * len(TIES)),
            "verification_counts": score.arrays["verification"]["verification_counts"][:, :, sequence_indices],
        },
        "retrieval": {
            "query_ap": retrieval["query_ap"][:, np.concatenate(queries_by_sequence)],
            "query_sequence": np.repeat(np.arange(len(sequence_indices)), query_counts),
            "pool_size": retrieval["pool_size"][sequence_indices],
        },
    }
    return make_score("", arrays, map(str, sequence_indices))


@pytest.mark.expensive
def test_interval_coverage_in_verification_and_retrieval(tmp_path):
    """Sequences differ in size and difficulty, so patches are far from independent."""
    random = np.random.default_rng(0)
    patch_counts = {f"v_{index}": int(count) for index, count in enumerate(random.integers(10, 40, 120))}
    arrays = {}
    for sequence, images in synthetic.make_descriptors(0, 12, patch_counts).items():
        arrays[sequence] = images[:1] + (images - images[:1]) * random.lognormal(0, 0.3)
    tasks_directory = synthetic.write_tasks(tmp_path, patch_counts, pairs=30_000, queries=1500)
    dataset = hpdask.evaluate(arrays, split="full", task=["verification", "retrieval"], tasks_dir=tasks_directory)
    (population,) = extract_scores(dataset)
    samples = [resample_score(population, indices) for indices in random.integers(0, len(patch_counts), (500, 40))]
    true_values = population.get_headlines("fair")
    for task in ("verification", "retrieval"):
        estimates = [bootstrap.compute_estimate(sample, task, "fair") for sample in samples]
        coverage = np.mean([contains_value(estimate, true_values[task]) for estimate in estimates])
        print(task, coverage)
        assert coverage == pytest.approx(0.95, abs=0.025)


def test_family_wise_error_rate_is_controlled():
    random = np.random.default_rng(0)
    corrected_errors = []
    uncorrected_errors = []
    for _ in range(300):
        true_ap = random.uniform(0.2, 0.8, (40, 1, 1))
        scores = [make_matching_score(str(index), true_ap + random.normal(0, 0.02, (40, 3, 5))) for index in range(9)]
        rows = comparison.build_comparisons(scores, "0")[0].rows
        corrected_errors.append(any("better" in row.verdict for row in rows))
        uncorrected_errors.append(any(row.low > 0 or row.high < 0 for row in rows))
    assert np.mean(corrected_errors) < 0.075
    assert np.mean(uncorrected_errors) > 0.15


@pytest.mark.parametrize("sequence_count", [2, 3, 11, 40, 116, 1000])
def test_interval_of_a_mean_is_the_t_interval(sequence_count):
    values = np.random.default_rng(sequence_count).normal(0.002, 0.01, sequence_count)
    estimate = estimate_matching(values[:, None, None] * np.ones((3, 5)))
    expected_margin = scipy.stats.ttest_1samp(values, 0).confidence_interval().high - values.mean()
    assert estimate.margin == pytest.approx(expected_margin, rel=0.04)
    distribution = scipy.stats.t(sequence_count - 1)
    t_statistic = abs(estimate.value) * distribution.ppf(0.975) / estimate.margin
    assert estimate.p_value == pytest.approx(2 * distribution.sf(t_statistic), rel=0.02)


def test_holm_correction():
    corrected = bootstrap.apply_holm_correction([0.04, 0.01, 0.03, 0.005, 0.9])
    assert corrected == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])
    assert bootstrap.apply_holm_correction([0.6, 0.7]) == [1, 1]


def test_degenerate_differences_get_a_verdict():
    ap = np.random.default_rng(0).random((5, 3, 5))
    identical = compare_matching(ap, ap)
    assert (identical.difference, identical.low, identical.high) == (0, 0, 0)
    assert (identical.won, identical.lost, identical.sequences, identical.p) == (0, 0, 5, 1)
    assert identical.verdict == "the same"
    assert compare_matching(ap[:1], ap[1:2]).verdict == "undecided: one sequence is too few"
    without_variance = compare_matching(np.ones_like(ap), np.zeros_like(ap))
    assert (without_variance.p, without_variance.verdict) == (0, "a is better")


def compute_exact_verification(arrays, tasks_directory, split, sequences, weights):
    """Return AP `[ties, row of weights]`, with each pair repeated as often as the weight of its first sequence."""
    all_patches = np.concatenate([arrays[name] for name in sequences], axis=1)
    offsets = np.cumsum([0, *(arrays[name].shape[1] for name in sequences)])

    def gather_side(pairs, side, noise):
        """Return the descriptors and the sequence indices of side 1 or 2 of each pair."""
        sequence_indices = pd.Index(sequences).get_indexer(pairs[f"s{side}"])
        images = np.where(pairs[f"t{side}"] > 0, pairs[f"t{side}"] + IMAGES_PER_NOISE * noise, 0)
        return all_patches[images, offsets[sequence_indices] + pairs[f"idx{side}"]], sequence_indices

    def compute_sorted_distances(kind, noise):
        """Return the squared distances in ascending order, and the first sequence of each."""
        pairs = pd.read_csv(tasks_directory / f"verif_{kind}_split-{split}.csv")
        if kind == "pos":
            pairs = pairs[: len(pairs) // 5]
        first_descriptors, first_sequences = gather_side(pairs, 1, noise)
        second_descriptors, _ = gather_side(pairs, 2, noise)
        distances = np.square(first_descriptors - second_descriptors, dtype=float).sum(axis=1)
        order = distances.argsort()
        return distances[order], first_sequences[order]

    total_ap = np.zeros((len(TIES), len(weights)))
    kinds = ["pos", *(f"neg_{negatives}" for negatives in NEGATIVES)]
    for noise in range(len(NOISES)):
        pair_sets = [compute_sorted_distances(kind, noise) for kind in kinds]
        for row_index, counts in enumerate(weights.astype(int)):
            positives, *negative_sets = (np.repeat(distances, counts[indices]) for distances, indices in pair_sets)
            for negatives in negative_sets:
                closer_counts = negatives.searchsorted(positives, "left")
                tied_counts = negatives.searchsorted(positives, "right") - closer_counts
                official_ahead = closer_counts + tied_counts
                fair_ahead = closer_counts + tied_counts * compute_tie_fractions(positives)
                ahead = np.array([official_ahead, fair_ahead])
                total_ap[:, row_index] += compute_average_precision(ahead, len(positives), "trapezoid")
    return total_ap / (len(NOISES) * len(NEGATIVES))


def assert_bins_are_accurate(arrays, tasks_directory, split, resample_count, max_error_points):
    (score,) = extract_scores(hpdask.evaluate(arrays, split=split, task="verification", tasks_dir=tasks_directory))
    sequence_count = len(score.sequences)
    halves = np.arange(sequence_count) % 2 == [[0], [1]]
    resamples = resampling.get_resample_weights(sequence_count)[:resample_count]
    weights = np.vstack([np.ones(sequence_count), halves, np.eye(sequence_count), resamples])
    exact_by_ties = compute_exact_verification(arrays, tasks_directory, split, score.sequences, weights)
    for ties, exact in zip(TIES, exact_by_ties, strict=True):
        binned = bootstrap.compute_weighted_scores(score, "verification", ties, weights).mean(axis=1)
        errors = 100 * abs(binned - exact)
        width_ratio = binned[-resample_count:].std() / exact[-resample_count:].std()
        sequence_error = errors[3:-resample_count].max()
        print(ties, f"half {errors[1:3].max():.3f}, sequence {sequence_error:.3f}, width {width_ratio:.4f}")
        assert errors[0] < 1e-4
        assert errors[1:].max() < max_error_points
        assert width_ratio == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("name", "dim"), [("sift", None), ("meanstd", None), *(("orb_bits", dim) for dim in (256, 32, 8, 2))]
)
def test_binned_verification_matches_the_exact_bootstrap(small_dataset, name, dim):
    arrays = load_descriptors(small_dataset / "descriptors" / name, ";" if name == "sift" else ",")
    arrays = {sequence: images[..., :dim] for sequence, images in arrays.items()}
    assert_bins_are_accurate(arrays, small_dataset / "tasks", "full", resample_count=100, max_error_points=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dim"), [("float", 128), ("bits", 256), ("bits", 16)])
def test_binned_verification_at_full_size(reference_data, official_tasks_directory, monkeypatch, kind, dim):
    monkeypatch.syspath_prepend(reference_data / "tools")
    import standin

    dtype = np.float32 if kind == "float" else np.int8
    arrays = {}
    for name, count in standin.sequences("a").items():
        arrays[name] = np.array([rows[:, :dim] for _, rows in standin.describe(kind, name, count, 0)], dtype)
    assert_bins_are_accurate(arrays, official_tasks_directory, "a", resample_count=30, max_error_points=0.2)


def test_every_headline_has_an_interval(cli, descriptor_directory, tasks_directory):
    (record,) = cli.evaluate_json(descriptor_directory, "--tasks-dir", tasks_directory, "--split", "full")
    scores = hpdask.results().squeeze()
    for task in TASKS:
        low, high = record["interval"][task]
        assert low < record["headline"][task] < high
        assert (scores.headline_low.sel(task=task), scores.headline_high.sel(task=task)) == (low, high)
    assert hpdask.results().identical(hpdask.results())


def test_sequence_without_queries_is_not_counted(descriptor_directory, tasks_directory):
    path = tasks_directory / "retr_queries_split-a.csv"
    path.write_text("".join(line for line in path.read_text().splitlines(keepends=True) if "v_one" not in line))
    (score,) = extract_scores(hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory))
    estimate = bootstrap.compute_estimate(score, "retrieval", "fair")
    assert len(score.sequences) == 4
    assert estimate.sequence_count == 3
    assert 0 < estimate.margin < 1
    assert "nan" not in hpdask.table(by="sequence")
