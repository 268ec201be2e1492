import itertools
import subprocess
import sys

import pytest

import hpdask
from hpdask.store.backend import Store


@pytest.mark.parametrize("status", [429, 500, 502, 503])
def test_transient_errors_are_retried(s3, status):
    store = Store(s3.prefix)
    statuses = itertools.cycle([status, status, status, None])
    s3.choose_error = lambda method, path: next(statuses)
    store.put("key", b"value")
    assert store.get("key").tobytes() == b"value"
    assert [request.status for request in s3.requests] == 2 * [status, status, status, 200]


def test_retries_end_with_the_status(s3, monkeypatch):
    monkeypatch.setattr("hpdask.s3.RETRY_SECONDS", 0.3)
    s3.choose_error = lambda method, path: 503
    with pytest.raises(hpdask.HpdaskError, match=r"cannot read the store .* HTTP 503"):
        Store(s3.prefix).get("key")

    # Later requests fail at once while the outage lasts, and are retried again after it.
    s3.requests.clear()
    with pytest.raises(hpdask.HpdaskError, match="HTTP 503"):
        Store(s3.prefix).get("key")
    assert len(s3.requests) == 1
    statuses = iter([None, 503, None])
    s3.choose_error = lambda method, path: next(statuses)
    monkeypatch.setattr("hpdask.s3.RETRY_SECONDS", 45)
    Store(s3.prefix).put("key", b"value")
    assert Store(s3.prefix).get("key").tobytes() == b"value"


@pytest.mark.parametrize("attempt_count", [1, 2])
def test_users_attempt_count_is_respected(s3, monkeypatch, attempt_count):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempt_count))
    s3.choose_error = lambda method, path: 503
    with pytest.raises(hpdask.HpdaskError, match="cannot read the store"):
        Store(s3.prefix).get("key")
    assert len(s3.requests) == attempt_count


def test_denied_request_is_not_retried(s3):
    s3.choose_error = lambda method, path: 403
    with pytest.raises(hpdask.HpdaskError, match="cannot read the store"):
        Store(s3.prefix).get("key")
    assert len(s3.requests) == 1


@pytest.mark.parametrize("name", ["AWS_MAX_ATTEMPTS", "AWS_PROFILE"])
def test_invalid_aws_setting_is_named(s3, monkeypatch, name):
    monkeypatch.setenv(name, "unknown")
    with pytest.raises(hpdask.HpdaskError, match=r"the AWS settings are invalid.*unknown"):
        Store(s3.prefix).get("key")


def test_program_exits_without_a_warning(s3):
    program = f"from hpdask.store.backend import Store; Store({s3.prefix!r}).put('key', b'value')"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
