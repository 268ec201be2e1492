"""Tables of scores from other papers, as people save them."""

import pytest

from hpdask import HpdaskError
from hpdask.protocol import TASKS
from hpdask.readers.baselines import Baseline, parse_baselines


@pytest.mark.parametrize(
    "content",
    [
        "descriptor,matching,retrieval\nNét 1,53.75,\n",
        "\ufeffsep=;\r\nMethod;Matching mAP (%);Retrieval\r\nNét 1;53,75;n/a\r\n;;\r\n",
        'Table 2, from the paper\n\n,name,matching,retrieval,\n0,"Nét 1","53,75 %",-,\n',
        "name\tretrieval\tmatching_overall\tvenue\n Nét  1 \t\t5.375E+01\tCVPR",
        "descriptor,task,mean\nNét 1,Matching,53.75\nNét 1,retrieval,\n",
    ],
)
def test_layouts_give_the_same_baseline(content):
    expected = Baseline("Nét 1", None, values={("matching", ""): 53.75})
    assert parse_baselines(content.encode(), "papers.csv", TASKS) == [expected]


def test_rows_of_tasks_are_merged_and_noise_levels_averaged():
    content = b"descriptor,split,task,easy,hard,tough\nnet,A,matching,60,50,10\nnet,a,retrieval,70,,\n"
    (baseline,) = parse_baselines(content, "papers.csv", TASKS)
    assert (baseline.split, baseline.values["matching", ""], baseline.values["retrieval", "easy"]) == ("a", 40, 70)
    assert ("retrieval", "") not in baseline.values


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"net,53.75", "has no header"),
        (b"name,score\nnet,53.75", "has no scores"),
        (b"name,matching\nnet,0.5375", "line 2: the scores look like fractions"),
        (b"name,matching\nnet,53,75", "line 2: has 3 cells"),
        (b"name,matching,retrieval\nnet,53.75", "line 2: has 2 cells"),
        (b"name,matching\nnet,537.5", "matching is '537.5'"),
        (b"name,matching\nnet,50\nnet,51", "line 3: 'net' is given twice"),
        (b"name,matching\n,50", "write a printable name"),
        (b"name,matching,matching mean\nnet,50,51", "two columns"),
        (b"name,matching\nn\xe9t,50", "is not UTF-8"),
        (b'name,matching,source\nnet,50,"open\nother,51,x', "not valid CSV"),
    ],
)
def test_ambiguous_table_is_rejected(content, expected_message):
    with pytest.raises(HpdaskError, match=expected_message):
        parse_baselines(content, "papers.csv", TASKS)
