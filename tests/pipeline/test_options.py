"""An option either takes effect, or is rejected with the cause."""

import pytest
import synthetic

import hpdask
from hpdask.pipeline.options import StatedDistances, assign_distances
from tests.helpers import patch_data


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"device": "cuda"}, "device='cuda' has no effect.*score_device="),
        ({"patch_size": 32}, "patch_size=32 has no effect"),
        ({"batch_size": 256}, "batch_size=256 has no effect"),
        ({"delimiter": ";"}, "delimiter=';' has no effect"),
        ({"score_device": "cuda", "task": "verification"}, "score_device= has no effect"),
    ],
)
def test_evaluate_rejects_an_option_without_effect(tasks_directory, options, expected_message):
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        hpdask.evaluate(synthetic.make_descriptors(), tasks_dir=tasks_directory, **options)


def test_other_commands_reject_an_option_without_effect(cli):
    release = patch_data.write_release("release", patch_data.make_patch_arrays(counts={"v_one": 3}))
    cli.assert_rejected("ingest", release, "--delimiter=;", expected_message="--delimiter")
    cli("ingest", release)
    cli.assert_rejected("describe", "sift", "--batch-size=256", expected_message="the built-ins take none")
    cli.assert_rejected("tasks", "--forget", "--out=tasks", expected_message="no effect with --forget")
    cli.assert_rejected("check", "--threads=1", expected_message="no effect")
    cli.assert_rejected("check", "--delimiter=,", expected_message="no effect")
    for function in (hpdask.describe, hpdask.evaluate):
        with pytest.raises(hpdask.HpdaskError, match="leave out name="):
            function({"first": "sift"}, name="second")


@pytest.mark.parametrize("argument", [["L2", "orb=hamming", "l1", "l2"], ["orb=hamming", "l2", "l1"]])
def test_named_distance_takes_precedence_over_shared_distances(argument):
    assert assign_distances(argument, ["sift", "orb"]) == {
        "sift": StatedDistances(("l2", "l1"), is_shared=True),
        "orb": StatedDistances(("hamming",), is_shared=False),
    }


def test_distance_mapping_accepts_a_name_with_an_equals_sign():
    assert assign_distances({"lr=3": ["l1", "cosine"]}, ["lr=3", "sift"]) == {
        "lr=3": StatedDistances(("l1", "cosine"), is_shared=False),
        "sift": StatedDistances((), is_shared=False),
    }


def test_distance_of_a_single_descriptor_is_not_shared():
    assert assign_distances("hamming", ["orb"]) == {"orb": StatedDistances(("hamming",), is_shared=False)}


def test_get_single_rejects_several_distances():
    assert StatedDistances((), is_shared=False).get_single() is None
    assert StatedDistances(("l1",), is_shared=False).get_single() == "l1"
    with pytest.raises(hpdask.HpdaskError, match="one distance"):
        StatedDistances(("l1", "l2"), is_shared=False).get_single()
