"""Reviewing reported cases in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, button, go, run_job, select_words
from tests.support.fleet.registry import shared_rig
from tests.support.fleet.reporting import DELIVERY, ReportingDevice

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rig(tmp_path_factory, small_gguf):
    folder = tmp_path_factory.mktemp("review")
    with shared_rig(folder / "db", folder) as started:
        started.add_vocabulary(small_gguf)
        started.deploy("delivery", DELIVERY)
        started.device = started.add_device(small_gguf)
        started.settle()
        yield started


def test_a_reviewer_goes_through_the_cases_by_keyboard(page, rig):
    page.goto("schemas/delivery/review")
    expect(page.locator("main")).to_contain_text("No case is waiting")
    device, marked, press = ReportingDevice(rig.device, "delivery"), page.locator("#marked"), page.keyboard.press
    device.flag("开门", 0.6, kind="stopped", item="门")
    device.flag("你好", 0.5, item="你好")
    device.flag("要一台风扇", 0.4, item="一台", count=1)
    device.flag(text := f"😀 {MARKUP}\r\n要空调，9000台不对，三千五百台", 0.3, count=9000, item="空调")
    device.correct("要两台冰箱，电话138 0013 8000", item="冰箱", count=2, phone="13800138000")
    page.goto("schemas/delivery")
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator("mark")).to_have_count(3)
    expect(page.locator("#corrections")).to_contain_text("made-up values")
    press("a")

    expect(page.locator("mark")).to_have_text(["空调", "9000"])
    assert page.locator("main :is(img, script:not([src]))").count() == 0
    press("a")
    expect(page.get_by_role("alert")).to_contain_text("at /count")
    select_words(page, "三千五百")
    button(page, "Use selection for count").click()
    expect(page.get_by_label("count", exact=True)).to_have_value("3500")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 1280, "height": 720})
    press("a")

    expect(marked).to_have_text("要一台风扇")
    press("e")
    page.keyboard.type("风扇ars")  # a letter in a field is not a verdict
    for _ in "ars":
        press("Backspace")
    press("Control+Enter")
    expect(marked).to_have_text("你好")
    press("r")
    expect(marked).to_have_text("开门")
    press("u")
    expect(marked).to_have_text("你好")
    with page.expect_navigation():
        press("n")
    expect(marked).to_have_text("开门")
    press("s")
    expect(marked).to_have_text("你好")
    button(page, "Delete").click()
    go(page, "Delete it")
    assert rig.client.review_summary("delivery").counts == {
        "waiting": 0,
        "accepted": 3,
        "published": 0,
        "confirmed": 1,
        "rejected": 0,
    }

    expect(page.locator("main")).to_contain_text("Examples reach every device")
    expect(run_job(page, rig, "Publish as the next version")).to_contain_text("Published delivery 1.0.1")
    published = {each.text: each.document for each in rig.client.examples("delivery")}
    assert published[text] == {"item": "空调", "count": 3500} and published["要一台风扇"] == {
        "item": "风扇",
        "count": 1,
    }
    assert len(published) == 3
