import functools
from contextlib import ExitStack

import pytest

from tests.helpers import result_stores
from tests.helpers.browsers import BROWSER_STARTERS, start_browser
from tests.plots.page import DESKTOP_WIDTH, Page

# No test in this package modifies the stores, so they are built once for all of its modules.
result_store = pytest.fixture(result_stores.result_store.__wrapped__, scope="package")
official_result_store = pytest.fixture(result_stores.official_result_store.__wrapped__, scope="package")


@pytest.fixture(scope="session")
def get_page():
    """A function that returns a browser's tab. A parametrised fixture would restart a browser after each switch."""
    with ExitStack() as stack:
        yield functools.cache(lambda browser_name: Page(stack.enter_context(start_browser(browser_name))))


@pytest.fixture(params=BROWSER_STARTERS)
def page(request, get_page):
    """Each browser's blank tab. An error, a warning, a dialog or a request for another file fails the test."""
    page = get_page(request.param)
    yield page
    assert page.close_file() == []


@pytest.fixture
def open_report(page):
    """A function that opens a report, waits until Bokeh has drawn it, and returns `page`."""

    def open_file(path, width=DESKTOP_WIDTH):
        page.open_file(path, width)
        page.wait_until("() => !document.querySelector('main').ariaBusy")
        return page

    return open_file
