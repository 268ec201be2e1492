"""A user's actions on a page, with the same code for Chromium and Firefox."""

import base64
from pathlib import Path

import numpy as np
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select

from tests.helpers.browsers import TIMEOUT_SECONDS
from tests.helpers.environment import wait_until

DESKTOP_WIDTH = 1200
PHONE_WIDTH = 390
VIEWPORT_HEIGHT = 900

_SWIPE_STEP_COUNT = 6

#: Bokeh renders into shadow roots, which `querySelectorAll` does not enter.
_FIND_ALL_JS = """(selector, text, within) => {
    const search = root => [
        ...(root.shadowRoot ? search(root.shadowRoot) : []),
        ...[...root.children].flatMap(child => [...(child.matches(selector) ? [child] : []), ...search(child)]),
    ]
    return search(within ?? document).filter(element => element.textContent.includes(text))
}"""

#: The pause before the finger lifts prevents a fling.
_FIREFOX_SWIPE_JS = """async points => {
    const utils = window.windowUtils
    const {screenX, screenY} = gBrowser.selectedBrowser
    const touch = async (state, [x, y], pauseMilliseconds) => {
        utils.sendNativeTouchPoint(0, state, screenX + x, screenY + y, 1, 90, null)
        await new Promise(resolve => window.setTimeout(resolve, pauseMilliseconds))
    }
    for (const point of points) {
        await touch(utils.TOUCH_CONTACT, point, 30)
    }
    await touch(utils.TOUCH_CONTACT, points.at(-1), 150)
    await touch(utils.TOUCH_REMOVE, points.at(-1), 30)
}"""


class Page:
    """A browser's offline tab. Elements are Selenium's, and a point is (x, y) in the viewport."""

    def __init__(self, driver):
        self.driver = driver
        self.context = driver.current_window_handle
        self.url = "about:blank"
        self.errors = []  # console errors and warnings, exceptions, dialogs and requests for other files
        driver.script.add_console_message_handler(self._record_log_entry)
        driver.script.add_javascript_error_handler(self._record_log_entry)
        driver.network.add_event_handler("before_request_sent", self._record_request)
        driver.browsing_context.add_event_handler("user_prompt_opened", self.errors.append)
        driver.emulation.set_network_conditions(offline=True, contexts=[self.context])

    def _record_log_entry(self, entry):
        if entry.level in ("error", "warn"):
            self.errors.append(entry.text)

    def _record_request(self, event):
        url = event["request"]["url"]
        if not url.startswith((self.url, "data:", "blob:")):
            self.errors.append(url)

    def open_file(self, path, width=DESKTOP_WIDTH):
        self.url = Path(path).resolve().as_uri()
        self.set_width(width)
        self.driver.get(self.url)

    def close_file(self):
        """Unload the file, and return the errors since the last call."""
        self.driver.get("about:blank")
        errors = self.errors.copy()
        self.errors.clear()
        return errors

    def set_width(self, width):
        self.driver.browsing_context.set_viewport(self.context, {"width": width, "height": VIEWPORT_HEIGHT})

    def evaluate(self, function, *arguments):
        """Call a JavaScript `function`, which may be async. Arguments and results may hold elements."""
        return self.driver.execute_script(f"return ({function})(...arguments)", *arguments)

    def wait_until(self, function, *arguments):
        """Return the first truthy result of a JavaScript `function`."""
        return wait_until(lambda: self.evaluate(function, *arguments), TIMEOUT_SECONDS, interval_seconds=0.1)

    def find_all(self, selector, text="", within=None):
        """Return the elements that match `selector` and contain `text`, in shadow roots too."""
        return self.evaluate(_FIND_ALL_JS, selector, text, within)

    def find(self, selector, text="", within=None):
        """Wait for an element as for `find_all`, and assert that it is the only one."""
        (element,) = wait_until(lambda: self.find_all(selector, text, within), TIMEOUT_SECONDS, interval_seconds=0.1)
        return element

    def read_texts(self, selector, text="", within=None):
        return self.evaluate("all => all.map(element => element.innerText)", self.find_all(selector, text, within))

    def scroll_to(self, element):
        """Scroll `element` to the middle of the viewport, clear of the sticky legend, and return its centre."""
        script = """element => {
            element.scrollIntoView({block: "center", inline: "nearest"})
            const box = element.getBoundingClientRect()
            return [box.x + box.width / 2, box.y + box.height / 2]
        }"""
        return self.evaluate(script, element)

    def hover(self, point):
        actions = ActionBuilder(self.driver, duration=0)
        x, y = map(round, point)
        actions.pointer_action.move_to_location(x - 1, y).move_to_location(x, y)
        actions.perform()

    def click(self, element):
        self.hover(self.scroll_to(element))
        ActionChains(self.driver).click().perform()

    def drag(self, start, end):
        """Move the mouse with its button down."""
        self.hover(start)
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.pointer_down()
        for point in np.linspace(start, end, _SWIPE_STEP_COUNT).round().astype(int).tolist():
            actions.pointer_action.move_to_location(*point)
        actions.pointer_action.pointer_up()
        actions.perform()

    def select_option(self, menu, label):
        self.scroll_to(menu)
        (index,) = [index for index, text in enumerate(self.read_texts("option", within=menu)) if text == label]
        Select(menu).options[index].click()

    def press_keys(self, *keys, modifier=None):
        """Send characters or members of Selenium's `Keys` to the focused element, while `modifier` is held."""
        actions = ActionChains(self.driver)
        if modifier:
            actions.key_down(modifier).send_keys(*keys).key_up(modifier)
        else:
            actions.send_keys(*keys)
        actions.perform()

    def swipe(self, start, end):
        """Drag one finger. The browser scrolls unless the page prevents it, and may do so after this returns."""
        points = np.linspace(start, end, _SWIPE_STEP_COUNT).round().astype(int).tolist()
        if self.driver.name == "firefox":
            # Firefox gives WebDriver's touch actions to the page only, so they never scroll. Native touches do.
            with self.driver.context(self.driver.CONTEXT_CHROME):
                self.evaluate(_FIREFOX_SWIPE_JS, points)
            return
        actions = ActionBuilder(self.driver, mouse=PointerInput("touch", "finger"), duration=30)
        actions.pointer_action.move_to_location(*points[0]).pointer_down()
        for point in points[1:]:
            actions.pointer_action.move_to_location(*point)
        actions.pointer_action.pause(0.15).pointer_up()
        actions.perform()

    def download(self, element, output_directory):
        """Click `element`, and return the non-empty file that it saves in `output_directory`, which must be new."""
        output_directory = Path(output_directory).resolve()
        output_directory.mkdir()
        self.driver.browser.set_download_behavior(allowed=True, destination_folder=str(output_directory))
        self.click(element)

        def find_finished_file():
            paths = list(output_directory.iterdir())
            is_partial = any(path.suffix in (".crdownload", ".part") or path.name.startswith(".") for path in paths)
            return len(paths) == 1 and not is_partial and paths[0].stat().st_size and paths[0]

        return wait_until(find_finished_file, TIMEOUT_SECONDS)

    def read_clipboard(self):
        return self.evaluate("() => navigator.clipboard.readText()")

    def save_screenshot(self, path):
        """Write the whole page as a PNG file."""
        encoded_image = self.driver.browsing_context.capture_screenshot(self.context, origin="document")
        Path(path).write_bytes(base64.b64decode(encoded_image))
