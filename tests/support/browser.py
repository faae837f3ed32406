"""Steps that the browser tests share."""

from playwright.sync_api import expect

MARKUP = '"><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}退款'


def sign_in(page, token):
    page.goto("login")
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def go(page, name):
    """Presses a button that leads to a page."""
    with page.expect_navigation():
        button(page, name).click()


def run_job(page, rig, name):
    """Presses a button that starts a job, lets a worker do it, and gives what the page then shows by itself."""
    button(page, name).click()
    expect(page.locator("#outcome")).to_contain_text("Waiting for a worker")
    rig.work()
    expect(page.locator("#outcome .busy")).to_have_count(0)
    return page.locator("#outcome")


def select_words(page, words):
    """Selects as the mouse does: by offsets into a text node, which count UTF-16 units."""
    page.locator("#marked").evaluate(
        """(marked, words) => {
          const nodes = document.createTreeWalker(marked, NodeFilter.SHOW_TEXT);
          while (!nodes.nextNode().data.includes(words));
          const node = nodes.currentNode, start = node.data.indexOf(words);
          getSelection().setBaseAndExtent(node, start, node, start + words.length);
        }""",
        words,
    )
