import pytest
import synthetic

import hpdask
from tests.helpers import result_stores

# These tests only read the stores, so one copy serves the whole package.
result_store = pytest.fixture(scope="package")(result_stores.result_store.__wrapped__)
official_result_store = pytest.fixture(scope="package")(result_stores.official_result_store.__wrapped__)


@pytest.fixture(scope="package")
def variant_store(synthetic_data, tmp_path_factory):
    """Splits `a` and `full` of three descriptors, which differ in their variants, pools and tasks."""
    store = tmp_path_factory.mktemp("variants") / "store"
    options = {"split": ["a", "full"], "tasks_dir": synthetic_data / "tasks", "store": store}
    hpdask.evaluate(
        synthetic.make_descriptors(0), name="sift", distance=["l2", "cosine"], pool=["refs", "all"], **options
    )
    # Few distinct distances, so that the tie orders differ.
    bits = {sequence: array > 0 for sequence, array in synthetic.make_descriptors(1).items()}
    hpdask.evaluate(bits, name="bits", **options)
    hpdask.evaluate(synthetic.make_descriptors(2), name="partial", task="matching", **options)
    return store
