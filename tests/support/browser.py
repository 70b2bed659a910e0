"""Debian's Chromium, on an instance's dashboard."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

# It resolves no name, so its own background calls go nowhere.
_QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        try:
            yield chromium
        finally:
            chromium.close()


class Tab:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.faults, self.fetched = [], []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda line: "Content Security" in line.text and self.faults.append(line.text))
        page.on("request", lambda request: self.fetched.append(request.url))

    def go(self, path):
        """Its text, once it is shown."""
        self.page.goto(f"{self.url}/#/{path}")
        return self.at(path)

    def at(self, path):
        self.page.wait_for_selector(f'main[data-page="#/{path}"]')
        return self.page.inner_text("main")


def visit(chromium, grid, **context):
    link = grid.attempt("web").stdout.strip()
    tab = Tab(chromium.new_context(**context).new_page(), link.partition("/#")[0])
    tab.page.goto(link)
    tab.at("")
    return tab
