"""Drives the page in headless Chromium."""

import json
import shutil

import pytest

from loaderproof_reports import write_report
from tests.reports.synthetic import case, checked, lost_samples, save, timed

webdriver = pytest.importorskip("selenium.webdriver", reason="the browser test needs selenium")
CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and DRIVER), reason="no browser: install the packages chromium and chromium-driver"
)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    rates = {"torch": 100, "mine": 900, "ceiling": 5000}
    runs = [timed(rates, day=day, noise=0.05, workers=(1, 2), every_metric=True) for day in range(2)]
    limited = checked(case("CORE-02", "unsupported", message="It always shuffles"), name="torch")
    broken = checked(lost_samples(source="https://example.org/guide"))
    return write_report(save(folder, broken, limited, *runs), folder).as_uri()


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    for flag in (
        "headless=new",
        "no-sandbox",
        "disable-dev-shm-usage",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture
def page(browser, address):
    """Whatever a test does, the page must log nothing and ask for nothing but itself."""
    browser.get("about:blank")
    browser.get_log("browser"), browser.get_log("performance")
    resize(browser, 1200)
    browser.get(address)
    yield browser
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert asked - {"data:,"} == {address}


def resize(browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def find(page, selector):
    return page.find_element("css selector", selector)


def texts(page, selector):
    return [
        element.text for element in page.find_elements("css selector", selector) if element.is_displayed()
    ]


def test_the_grid_filters(page):
    assert texts(page, "#grid b") == ["CORE-01", "CORE-02", "SHARD-02", "SHARD-05"]
    find(page, "#differences").click()
    assert texts(page, "#grid b") == ["CORE-02", "SHARD-02"]
    find(page, "option[value=core]").click()
    assert texts(page, "#grid b") == ["CORE-02"]
    find(page, "#failures").click()
    assert texts(page, "#count") == ["0 of 4 requirements"]


def test_a_cell_opens_to_its_finding(page):
    assert not find(page, "dialog").is_displayed()
    find(page, "#grid .broken-promise").click()
    for part in ("6 and 7 were never delivered", "The model never sees", "workers=3", "--impl 'my loader'"):
        assert part in find(page, "dialog").text
    assert texts(page, "dialog .shards div del") == ["6", "7"]
    assert texts(page, "dialog .shards div mark") == ["4", "4"]
    page.refresh()
    assert "6 and 7 were never delivered" in find(page, "dialog").text, "its address opens it again"


def test_it_works_by_keyboard(page):
    keys = webdriver.Keys
    find(page, "#failures").send_keys(keys.TAB)
    webdriver.ActionChains(page).send_keys(
        keys.ARROW_DOWN, keys.ARROW_RIGHT, keys.ARROW_LEFT, keys.ENTER
    ).perform()
    assert "It always shuffles" in find(page, "dialog").text
    webdriver.ActionChains(page).send_keys(keys.ESCAPE).perform()
    assert not find(page, "dialog").is_displayed()
    assert page.switch_to.active_element.accessible_name == "CORE-02, torch 1.0: unsupported"


def test_it_has_every_chart_and_fits_a_phone(page):
    resize(page, 360)
    assert texts(page, ".host > h3") == [
        "Throughput",
        "Scaling with workers",
        "Latency",
        "Memory",
        "Trend",
        "Figures",
    ]
    page.execute_script("for (const part of document.querySelectorAll('details')) part.open = true")
    assert (
        page.execute_script(
            "const root = document.documentElement; return root.scrollWidth - root.clientWidth"
        )
        == 0
    )


def test_the_page_and_its_charts_follow_the_theme(page):
    inks = set()
    for theme in ("dark", "light"):
        page.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": theme}]}
        )
        text = page.execute_script("return getComputedStyle(document.body).color")
        chart = page.execute_script("return getComputedStyle(document.querySelector('svg text')).fill")
        assert text == chart
        inks.add(text)
    assert len(inks) == 2
