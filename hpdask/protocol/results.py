"""The key of a stored result, and the arrays that it can hold."""

from typing import NamedTuple


class ResultKey(NamedTuple):
    """A task, or one added pool of retrieval. `str` returns the stored form, such as `retrieval/+1000`."""

    task: str
    pool: str | None = None  # "refs", "all", "+N" for a distractor file of N rows, or "K" for a MATLAB pool

    @classmethod
    def parse(cls, text: str) -> "ResultKey":
        task, _, pool = text.partition("/")
        return cls(task, pool or None)

    @property
    def is_large_pool(self) -> bool:
        """True if its pool has distractors that the task file does not list."""
        return self.pool is not None and not self.pool.isdecimal()

    def __str__(self) -> str:
        return f"{self.task}/{self.pool}" if self.pool else self.task


class ResultArray(NamedTuple):
    dims: tuple[str, ...]
    description: str


#: Every stored array. AP, AUC, FPR95 and success are fractions of 1.
RESULT_ARRAYS = {
    "verification_ap": ResultArray(("ties", "noise", "negatives"), "AP of the first fifth of the positives"),
    "verification_auc": ResultArray(("ties", "noise", "negatives"), "area under the ROC curve"),
    # Release 0.1.0 did not store this one.
    "verification_fpr95": ResultArray(("noise", "negatives"), "false positive rate at 95% recall"),
    "verification_edges": ResultArray(("noise", "bin"), "each bin's greatest distance, squared under l2"),
    "verification_counts": ResultArray(("noise", "kind", "sequence", "bin"), "pairs, by first sequence and bin"),
    "matching_ap": ResultArray(("sequence", "noise", "image"), "AP of each image pair"),
    "matching_success": ResultArray(("sequence", "noise", "image"), "share of right matches in each image pair"),
    "matching_right": ResultArray(("noise", "image", "match"), "whether each match is right, sequence by sequence"),
    "patches": ResultArray(("sequence",), "patches in each sequence"),
    "query_ap": ResultArray(("ties", "query", "noise", "pool"), "AP of each retrieval query"),
    "query_sequence": ResultArray(("query",), "each query's sequence, as an index into the test list"),
    "query_patch": ResultArray(("query",), "each query's patch"),
    "pool_size": ResultArray(("sequence", "pool"), "positives and distractors in the pool of a sequence's queries"),
}

#: The task origin that a result records for task files from a user's own directory.
CUSTOM_TASKS = "custom"
