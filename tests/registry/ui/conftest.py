"""One Chromium for each module of browser tests, signed in to that module's `rig`.

Every page is watched: a script error, a breach of the security policy or a request to another origin fails its test.
"""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import sign_in
from tests.support.servers.processes import PATIENCE_SECONDS, find_program


@pytest.fixture(scope="module")
def tab(rig):
    program = find_program("chromium", "Chromium", [])
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
        with playwright.chromium.launch(executable_path=program, args=flags) as browser:
            opened = browser.new_context(base_url=f"{rig.url}/ui/").new_page()
            opened.set_default_timeout(PATIENCE_SECONDS * 1000)
            sign_in(opened, rig.admin_token)
            yield opened


@pytest.fixture
def page(tab):
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "console": lambda said: said.type == "error" and "status of 4" not in said.text and faults.append(said.text),
        "request": lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert faults == []
