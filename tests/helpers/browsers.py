"""Starts headless Chromium and Firefox through Selenium, with no telemetry, update checks or name resolution."""

import shutil

from selenium import webdriver

from tests.helpers.environment import require_or_skip

TIMEOUT_SECONDS = 120

CHROMIUM_ARGUMENTS = [
    "--headless",
    "--no-sandbox",  # CI runs as root
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "toolkit.telemetry.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.events.testing.asyncClipboard": True,  # read the clipboard without a prompt
    "dom.w3c_touch_events.enabled": 1,
    "ui.useOverlayScrollbars": 1,
}


def _find_program(*names):
    """Return a path on PATH. Without explicit paths, Selenium would try to download a browser and a driver."""
    return require_or_skip(next(filter(None, map(shutil.which, names)), None), f"{' or '.join(names)} on PATH")


def _start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = _find_program("chromium")
    options.enable_bidi = True
    for argument in CHROMIUM_ARGUMENTS:
        options.add_argument(argument)
    driver = webdriver.Chrome(options, webdriver.ChromeService(_find_program("chromedriver")))
    driver.execute_cdp_cmd(
        "Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    )
    return driver


def _start_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = _find_program("firefox-esr", "firefox")
    options.enable_bidi = True
    for argument in ("--headless", "--width=1400", "--height=1100"):  # native touches must be inside the window
        options.add_argument(argument)
    for name, value in FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    # `Page.swipe` sends native touches from the browser's own window, which needs this flag.
    service = webdriver.FirefoxService(_find_program("geckodriver"), service_args=["--allow-system-access"])
    return webdriver.Firefox(options, service)


BROWSER_STARTERS = {"chromium": _start_chromium, "firefox": _start_firefox}


def start_browser(name):
    """Return a WebDriver, which is a context manager."""
    driver = BROWSER_STARTERS[name]()
    driver.command_executor.client_config.websocket_timeout = TIMEOUT_SECONDS
    driver.command_executor.client_config.websocket_interval = 0.01
    driver.set_script_timeout(TIMEOUT_SECONDS)
    return driver
