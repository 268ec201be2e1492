"""The browser helpers have a real effect, so that a test of the report cannot pass without one."""

from pathlib import Path

from PIL import Image
from selenium.webdriver import Keys

from tests.helpers.environment import wait_until
from tests.plots.page import PHONE_WIDTH

HTML = """<!DOCTYPE html><link rel="icon" href="data:,"><body style="margin: 0; height: 3000px">
<button onclick="navigator.clipboard.writeText(this.innerText)">copied text</button>
<a download="scores.csv" href="data:text/csv,1;2">save</a>
<p style="height: 300px; touch-action: none" onpointerup="window.endY = event.clientY"></p>
"""


def test_actions_reach_the_page(page):
    Path("page.html").write_text(HTML)
    page.open_file("page.html", PHONE_WIDTH)
    assert page.evaluate("() => [document.documentElement.clientWidth, navigator.onLine]") == [PHONE_WIDTH, False]

    page.click(page.find("button"))
    wait_until(lambda: page.read_clipboard() == "copied text")
    page.press_keys(Keys.TAB)
    assert page.evaluate("() => document.activeElement") == page.find("a")
    downloaded_file = page.download(page.find("a"), "downloads")
    assert (downloaded_file.name, downloaded_file.read_text()) == ("scores.csv", "1;2")

    page.swipe((200, 300), (200, 100))  # on the element that prevents scrolling
    assert page.wait_until("() => window.endY") == 100
    assert page.evaluate("() => scrollY") == 0
    page.swipe((200, 800), (200, 500))
    assert page.wait_until("() => scrollY > 100")

    page.save_screenshot("page.png")
    assert Image.open("page.png").size == (PHONE_WIDTH, 3000)


def test_warnings_exceptions_and_dialogs_are_recorded(page):
    Path("page.html").write_text("<script>console.warn('first'); alert('second'); throw Error('third')</script>")
    page.open_file("page.html")
    wait_until(lambda: all(word in str(page.errors) for word in ("first", "second", "third")))
    assert len(page.close_file()) == 3
