import pytest

from tests.browser import browsers


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=browsers.COMMANDS)
def browser(request, downloads):
    with browsers.running(request.param, downloads) as browser:
        yield browser


@pytest.fixture
def path(tmp_path):
    return tmp_path / "page.html"


@pytest.fixture
def page(browser, path):
    """An offline tab at a phone's width. Its page must ask for nothing else, log no error and fit the screen."""
    with browser.new_page(offline=True, viewport={"width": 360, "height": 740}) as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert set(requests) <= {path.as_uri()} and not errors
        page.wait_for_function("document.documentElement.scrollWidth <= 360")


@pytest.fixture
def visit(page, path):
    """Open an exported page. If it trains, leave slow motion and wait for a state."""

    def visit(until="finished"):
        page.goto(path.as_uri())
        page.wait_for_selector("#answer *")
        if until:
            page.evaluate("document.getElementById('slow').click()")
            browsers.wait(page, until)
        return page

    return visit


@pytest.fixture
def download(page, path, downloads):
    """Click the button, and give the file. Firefox tells Playwright nothing of it, so this watches the folder."""

    def download():
        page.click("#download")
        for _ in range(1000):
            files = list(downloads.iterdir())
            if len(files) == 1 and files[0].suffix not in (".part", ".crdownload") and files[0].stat().st_size:
                return files[0].replace(path.with_name("model.safetensors"))
            page.wait_for_timeout(20)
        pytest.fail("nothing was downloaded")

    return download
