"""Drives the page in headless Chromium."""

import json
import shutil

import pytest

from loaderproof_reports import write_report
from tests.reports.synthetic import audited, case, checked, lost_samples, save, timed

webdriver = pytest.importorskip("selenium.webdriver", reason="the browser test needs selenium")
WebDriverWait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait
CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and DRIVER), reason="no browser: install the packages chromium and chromium-driver"
)


def results():
    limited = checked(case("CORE-02", "unsupported", message="It always shuffles"), name="torch")
    return checked(lost_samples(source="https://example.org/guide")), limited, checked(name="a, b")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    rates = {"torch": 100, "mine": 900, "ceiling": 5000}
    runs = [timed(rates, day=day, noise=0.05, workers=(1, 2), every_metric=True) for day in range(2)]
    return write_report(save(folder, *results(), *runs), folder).as_uri()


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
    """Whatever a test does, the page must log nothing and ask for nothing but a page."""
    browser.get("about:blank")
    browser.get_log("browser"), browser.get_log("performance")
    resize(browser, 1200)
    browser.get(address)
    yield browser
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert all(url.startswith("file:") and "/index.html" in url for url in asked - {"data:,"})


def resize(browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def find(page, selector):
    return page.find_element("css selector", selector)


def texts(page, selector):
    return [
        element.text for element in page.find_elements("css selector", selector) if element.is_displayed()
    ]


def until(page, condition):
    WebDriverWait(page, 30, poll_frequency=0.02).until(lambda _: condition())


def is_open(page):
    return find(page, "dialog").is_displayed()


def press(page, *keys):
    webdriver.ActionChains(page).send_keys(*keys).perform()


def visible_loaders(page):
    """By the text that a reader sees, with every section open."""
    page.execute_script("for (const part of document.querySelectorAll('details')) part.open = true")
    text = page.execute_script(
        """const parts = [...document.querySelectorAll('main > section')].map(part => part.innerText);
        const lines = [...document.querySelectorAll('svg [data-loader]')]
            .filter(g => getComputedStyle(g).display !== 'none');
        return parts.join() + lines.map(g => g.dataset.loader)"""
    )
    return {name for name in ("mine", "torch 1.0", "a, b") if name in text}


def overflow(page, selector):
    return page.execute_script(
        "const e = arguments[0]; return e.scrollWidth - e.clientWidth", find(page, selector)
    )


def test_the_choice_of_loaders_holds_everywhere_and_stays_in_the_address(page):
    assert visible_loaders(page) == {"mine", "torch 1.0", "a, b"}
    find(page, "#choice [value=torch]").click()
    find(page, "#choice [value='a, b']").click()
    assert page.current_url.endswith("?loaders=a%2C%20b,torch")
    assert visible_loaders(page) == {"torch 1.0", "a, b"}
    page.refresh()
    assert visible_loaders(page) == {"torch 1.0", "a, b"}
    assert texts(page, ".rows [data-loader] > :first-child") == ["torch"] * 4
    find(page, "#differences").click()
    assert texts(page, "#grid b") == ["CORE-02"], "only those chosen can differ"
    find(page, "#choice [type=reset]").click()
    assert (page.current_url.count("?"), len(visible_loaders(page))) == (0, 3)


def test_a_link_opens_the_same_finding_after_a_new_publication(page, tmp_path):
    find(page, "#choice [value=mine]").click()
    find(page, "#grid .broken-promise").click()
    link = page.current_url.partition("index.html")[2]
    assert link == "?loaders=mine#SHARD-02.mine"
    newcomers = [checked(case("SHARD-02", "fail", message="another fault"), name=name) for name in "bz"]
    newer = checked(lost_samples(), version="2.0")
    address = write_report(save(tmp_path, *newcomers, newer), tmp_path).as_uri()
    page.get(address + link)
    assert "6 and 7 were never delivered" in find(page, "dialog").text
    assert "mine 2.0" in find(page, "dialog").text
    page.get(address + "?loaders=torch#SHARD-02.1")
    assert not is_open(page), "a link by position opens nobody's finding"
    assert "nothing named" in find(page, "#lost-link").text
    assert "not in this report: torch" in find(page, "#chosen").text


def test_back_closes_a_finding_and_close_leaves_no_trace(page, address):
    find(page, "#overview [data-loader=mine] a").click()
    find(page, "dialog a[href^='#SHARD-02']").click()
    assert "Smallest setup" in find(page, "dialog").text
    page.back()
    until(page, lambda: "Shards correctly?" in find(page, "dialog").text)
    page.back()
    until(page, lambda: not is_open(page))
    page.forward()
    page.forward()
    until(page, lambda: "Smallest setup" in find(page, "dialog").text)
    find(page, "dialog form button").click()
    until(page, lambda: page.current_url == address)
    page.back()
    assert page.current_url == "about:blank"

    page.get(f"{address}#SHARD-02.mine")
    assert is_open(page)
    page.execute_script("history.back()")
    until(page, lambda: page.current_url == address and not is_open(page))


def test_commands_and_links_are_copied(page, address):
    page.execute_cdp_cmd(
        "Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    )

    def copied(selector):
        find(page, selector).click()
        until(page, lambda: find(page, selector).text == "Copied")
        return page.execute_async_script("navigator.clipboard.readText().then(arguments[0])")

    find(page, "#choice [value=mine]").click()
    assert copied("#choice [data-copy-link]") == f"{address}?loaders=mine"
    find(page, "#grid .broken-promise").click()
    assert copied("dialog [data-copy-command]") == "loaderproof check --impl 'my loader' --only SHARD-02"
    assert copied("dialog [data-copy-link]") == f"{address}?loaders=mine#SHARD-02.mine"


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
    find(page, "#choice [value='a, b']").send_keys(keys.SPACE)
    press(page, keys.TAB, keys.TAB, keys.SPACE)
    assert texts(page, "#chosen") == ["2 of 3 shown"]
    press(page, keys.TAB, keys.TAB, keys.TAB, keys.ENTER)
    assert "a, b: Shards correctly?" in find(page, "dialog").text
    press(page, keys.ESCAPE)
    until(page, lambda: "#" not in page.current_url)

    find(page, "#failures").send_keys(keys.TAB)
    press(page, keys.ARROW_DOWN, keys.ARROW_RIGHT, keys.ARROW_RIGHT, keys.ENTER)
    assert "It always shuffles" in find(page, "dialog").text, "the arrows pass over the hidden column"
    press(page, keys.ESCAPE)
    until(page, lambda: "#" not in page.current_url)
    assert not is_open(page)
    assert page.switch_to.active_element.accessible_name == "CORE-02, torch 1.0: unsupported"


def test_it_has_every_chart_and_fits_a_phone(page, tmp_path):
    resize(page, 360)
    galleries = [
        "Throughput",
        "Training step",
        "Scaling with workers",
        "Latency",
        "Memory",
        "Trend",
        "All figures",
    ]
    assert texts(page, ".gallery > summary") == galleries
    assert len(visible_loaders(page)) == 3
    assert overflow(page, "html") == overflow(page, "#overview") == 0
    assert texts(page, "#grid caption")[0].startswith("Tap or click")
    find(page, "#grid .broken-promise").click()
    assert overflow(page, "dialog") == 0
    page.get(write_report(save(tmp_path, audited()), tmp_path).as_uri())
    assert overflow(page, "html") == 0
    assert texts(page, ".ranks small:last-child") == [*["48 samples, 24 repeated"] * 2, "24 lost"]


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
