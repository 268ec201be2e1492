"""The HPatches protocol in plain float64 NumPy: the reference for hpdask's scores.

It must stay independent of hpdask, so it imports nothing from it. It is itself tested against the official evaluator's
results. `descriptors` is always `{sequence: array[16, patches, dim]}`.
"""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

AP_METHODS = ("trapezoid", "step")
TIE_ORDERS = ("official", "fair")
NOISES = ("easy", "hard", "tough")
NEGATIVES = ("inter", "intra")
POOLS = (100, 500, 1000, 5000, 10000, 15000, 20000)


def scale_to_unit_length(rows):
    norms = np.sqrt(np.cumsum(rows.astype(np.float64) ** 2, axis=-1)[..., -1:])
    return (rows / np.where(norms > 0, norms, 1)).astype(np.float32)


def reduce_distance(descriptors, distance):
    """Return descriptors and a metric, "l2" or "l1", that order all pairs as `distance` does."""
    if distance == "cosine":
        return {name: scale_to_unit_length(images) for name, images in descriptors.items()}, "l2"
    if distance == "masked_l1":
        return {name: np.multiply(*np.split(images, 2, axis=-1)) for name, images in descriptors.items()}, "l1"
    if distance == "hamming":
        values = np.unique(np.concatenate(list(descriptors.values()), axis=1))
        if len(values) <= 2:
            return {name: images == values[-1] for name, images in descriptors.items()}, "l1"
        return {name: np.unpackbits(images.astype(np.uint8), axis=-1) for name, images in descriptors.items()}, "l1"
    return descriptors, distance


def compute_distances(first_rows, second_rows, metric):
    """Return the distances between two broadcastable `[..., dim]` arrays, summed left to right. "l2" is squared."""
    first_columns = np.moveaxis(first_rows, -1, 0).astype(np.float64, order="C")
    second_columns = np.moveaxis(second_rows, -1, 0).astype(np.float64, order="C")
    distances = 0.0
    for first_column, second_column in zip(first_columns, second_columns, strict=True):
        differences = first_column - second_column
        distances += np.abs(differences) if metric == "l1" else differences**2
    return distances


def compute_ap(negatives_ahead, positive_count):
    """Return the AP by each of AP_METHODS. `negatives_ahead[..., j]` negatives rank before positive j, from 0."""
    j = np.arange(negatives_ahead.shape[-1])
    rank = j + negatives_ahead
    precision_after = (j + 1) / (rank + 1)
    precision_before = np.divide(j, rank, out=np.ones(rank.shape), where=rank > 0)
    return np.array([(precision_before + precision_after) / 2, precision_after]).sum(axis=-1) / positive_count


def count_negatives_ahead(positives, negatives, negative_wins_ties):
    """Return `[tie order, positive]` counts of the negatives that rank before each positive, closest first."""
    positives = np.sort(positives)
    negatives = np.sort(negatives)
    closer_counts = negatives.searchsorted(positives, "left")
    equal_counts = negatives.searchsorted(positives, "right") - closer_counts
    tie_starts = positives.searchsorted(positives, "left")
    tie_sizes = positives.searchsorted(positives, "right") - tie_starts
    ranks_in_tie = np.arange(1, len(positives) + 1) - tie_starts
    official_counts = closer_counts + equal_counts if negative_wins_ties else closer_counts
    fair_counts = closer_counts + equal_counts * ranks_in_tie / (tie_sizes + 1)
    return np.array([official_counts, fair_counts])


def normalize(descriptors, train_sequences, method, clip=None):
    """Return the descriptors under "pcapl" or "zca", fitted on `train_sequences`."""
    image_count = 1 if method == "pcapl" else 16
    train_rows = np.concatenate([image for name in train_sequences for image in descriptors[name][:image_count]])
    train_rows = train_rows.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(train_rows.T, bias=True))
    if method == "pcapl":
        eigenvalues = np.maximum(eigenvalues, eigenvalues[int(0.6 * len(eigenvalues))])
    else:
        floor_index = np.argmax(np.cumsum(eigenvalues) / eigenvalues.sum() > clip)
        eigenvalues = np.maximum(eigenvalues, eigenvalues[floor_index]) + 1e-6
    whitening_matrix = eigenvectors @ np.diag(eigenvalues**-0.5) @ eigenvectors.T
    normalized = {}
    for name, images in descriptors.items():
        mean = images.mean(axis=1, keepdims=True, dtype=np.float64) if method == "pcapl" else train_rows.mean(axis=0)
        whitened = (images - mean) @ whitening_matrix
        normalized[name] = scale_to_unit_length(np.sign(whitened) * np.sqrt(np.abs(whitened)))
    return normalized


def read_split(tasks_directory, split):
    return json.loads((tasks_directory / "splits" / "splits.json").read_text())[split]


@dataclass(frozen=True)
class Scores:
    sequences: list
    verification_ap: np.ndarray  # [AP method, tie order, noise, negatives]
    verification_auc: np.ndarray  # [tie order, noise, negatives]
    verification_fpr95: np.ndarray  # [noise, negatives]
    matching_ap: np.ndarray  # [AP method, sequence, noise, image]
    matching_success: np.ndarray  # [sequence, noise, image]
    query_ap: np.ndarray  # [AP method, tie order, query, noise, pool]
    pools: tuple = POOLS

    def to_record(self, ap_method="trapezoid", tie_order="official"):
        """Return the scores in the layout of hpdask's JSON."""
        method_index = AP_METHODS.index(ap_method)
        order_index = TIE_ORDERS.index(tie_order)
        verification_ap = self.verification_ap[method_index, order_index]
        matching_ap = self.matching_ap[method_index]
        retrieval_ap = self.query_ap[method_index, order_index].mean(axis=0)
        verification = {noise: {} for noise in NOISES}
        matching = {name: {} for name in self.sequences}
        retrieval = {}
        for noise_index, noise in enumerate(NOISES):
            for index, negatives in enumerate(NEGATIVES):
                verification[noise][negatives] = {
                    "ap": verification_ap[noise_index, index],
                    "auc": self.verification_auc[order_index, noise_index, index],
                    "fpr95": self.verification_fpr95[noise_index, index],
                }
            for index, name in enumerate(self.sequences):
                matching[name][noise] = {
                    "ap": matching_ap[index, noise_index].tolist(),
                    "success_rate": self.matching_success[index, noise_index].tolist(),
                }
            retrieval[noise] = dict(zip(map(str, self.pools), retrieval_ap[noise_index], strict=True))
        headline = {
            "verification": verification_ap.mean(),
            "matching": matching_ap.mean(),
            "retrieval": retrieval_ap.mean(),
        }
        return {"headline": headline, "verification": verification, "matching": matching, "retrieval": retrieval}


class Oracle:
    """Scores one descriptor on one split, as the Python evaluator does, or the MATLAB toolbox with its step AP."""

    def __init__(self, descriptors, tasks_directory, split="full", distance="l2", protocol="python"):
        self.is_matlab = protocol == "matlab"
        self.tasks_directory = tasks_directory
        self.split = split
        self.sequences = read_split(tasks_directory, split)["test"]
        self.distractor_table = self.read_task_file("retr_distractors")
        self.descriptors, self.metric = reduce_distance({name: descriptors[name] for name in self.sequences}, distance)

    def read_task_file(self, stem):
        return pd.read_csv(self.tasks_directory / f"{stem}_split-{self.split}.csv")

    def get_rows(self, sequences, image_indices, patch_indices):
        """Return `descriptors[sequence][image, patch]` for each item of three broadcastable columns."""
        sequences, image_indices, patch_indices = np.broadcast_arrays(sequences, image_indices, patch_indices)
        rows = np.empty((len(sequences), self.descriptors[self.sequences[0]].shape[-1]), np.float32)
        for name in self.sequences:
            is_selected = sequences == name
            rows[is_selected] = self.descriptors[name][image_indices[is_selected], patch_indices[is_selected]]
        return rows

    def compute_pair_distances(self, stem):
        """Return the `[noise, pair]` distances of a verification file."""
        pairs = self.read_task_file(stem)
        distances = []
        for noise_index in range(len(NOISES)):
            first_rows = self.get_rows(pairs.s1, np.where(pairs.t1 > 0, 5 * noise_index + pairs.t1, 0), pairs.idx1)
            second_rows = self.get_rows(pairs.s2, np.where(pairs.t2 > 0, 5 * noise_index + pairs.t2, 0), pairs.idx2)
            distances.append(compute_distances(first_rows, second_rows, self.metric))
        return distances

    def score_verification(self):
        ap = np.empty((len(AP_METHODS), len(TIE_ORDERS), len(NOISES), len(NEGATIVES)))
        auc = np.empty(ap.shape[1:])
        fpr95 = np.empty(auc.shape[1:])
        positives_by_noise = self.compute_pair_distances("verif_pos")
        for negatives_index, kind in enumerate(NEGATIVES):
            for noise_index, negatives in enumerate(self.compute_pair_distances(f"verif_neg_{kind}")):
                positives = positives_by_noise[noise_index]
                counts = count_negatives_ahead(positives, negatives, negative_wins_ties=not self.is_matlab)
                auc[:, noise_index, negatives_index] = 1 - counts.mean(axis=-1) / len(negatives)
                threshold = np.sort(positives)[-(-95 * len(positives) // 100) - 1]
                fpr95[noise_index, negatives_index] = (negatives <= threshold).mean()
                ap_positives = positives[: int(0.2 * len(negatives if self.is_matlab else positives))]
                counts = count_negatives_ahead(ap_positives, negatives, negative_wins_ties=not self.is_matlab)
                ap[:, :, noise_index, negatives_index] = compute_ap(counts, len(ap_positives))
        return ap, auc, fpr95

    def score_matching(self):
        ap = np.empty((len(AP_METHODS), len(self.sequences), 15))
        success_rates = np.empty(ap.shape[1:])
        for sequence_index, name in enumerate(self.sequences):
            reference_rows, *images = self.descriptors[name]
            for image_index, image in enumerate(images):
                distances = compute_distances(reference_rows[:, None], image[None], self.metric)
                is_correct = distances.argmin(axis=1) == np.arange(len(image))
                is_correct = is_correct[np.argsort(distances.min(axis=1), kind="stable")]
                ap[:, sequence_index, image_index] = compute_ap(np.cumsum(~is_correct)[is_correct], len(image))
                success_rates[sequence_index, image_index] = is_correct.mean()
        return ap.reshape(len(AP_METHODS), -1, len(NOISES), 5), success_rates.reshape(-1, len(NOISES), 5)

    def get_distractors(self, query_sequence, pool):
        """Return the distractor rows of a pool: a size, "refs", "all", or the rows of a distractor file."""
        if isinstance(pool, np.ndarray):
            return np.concatenate([self.get_distractors(query_sequence, POOLS[-1]), pool])
        if self.is_matlab and isinstance(pool, int):
            table = self.distractor_table if pool == 20000 else self.distractor_table[:pool]
            table = table[table.s != query_sequence]
            return self.get_rows(table.s, 0, table.idx)
        if pool in POOLS:
            table = self.distractor_table[self.distractor_table.s != query_sequence][: pool - 5]
            return self.get_rows(table.s, 0, table.idx)
        image_count = {"refs": 1, "all": 16}[pool]
        other_sequences = [name for name in self.sequences if name != query_sequence]
        return np.concatenate([image for name in other_sequences for image in self.descriptors[name][:image_count]])

    def score_retrieval(self, pools=POOLS):
        """Return `[AP method, tie order, query, noise, pool]` AP. The rows of a distractor file need "l2" or "l1"."""
        queries = self.read_task_file("retr_queries")
        counts = np.empty((len(TIE_ORDERS), len(queries), len(NOISES), len(pools), 5))
        for name, sequence_queries in queries.groupby("s"):
            images = self.descriptors[name][:, sequence_queries.idx]
            positives = compute_distances(images[0], images[1:], self.metric).T.reshape(-1, len(NOISES), 5)
            for pool_index, pool in enumerate(pools):
                negatives = compute_distances(images[0][:, None], self.get_distractors(name, pool)[None], self.metric)
                for row, query_index in enumerate(sequence_queries.index):
                    for noise_index in range(len(NOISES)):
                        counts[:, query_index, noise_index, pool_index] = count_negatives_ahead(
                            positives[row, noise_index], negatives[row], negative_wins_ties=False
                        )
        return compute_ap(counts, 5)

    def score_all_tasks(self):
        pools = (20000,) if self.is_matlab else POOLS
        query_ap = self.score_retrieval(pools)
        return Scores(self.sequences, *self.score_verification(), *self.score_matching(), query_ap, pools)
