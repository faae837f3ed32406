"""A model's whole life in Chromium: its score, a refused rollout, a rollout with a reason, a rollback, and removal."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import button, go
from tests.support.fleet.delivery import add_model, deliver, running, tiny_models
from tests.support.fleet.model_worker import RuleWorker, order, order_cases
from tests.support.fleet.registry import shared_rig
from tests.support.tiny_media_models import write_speech_outline, write_tiny_projector

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with shared_rig(folder / "registry.db", folder) as started:
        yield started


def test_a_model_is_scored_rolled_out_rolled_back_and_removed(page, rig):
    page.goto("models")
    expect(page.locator("main")).to_contain_text("No models yet")
    files = tiny_models(rig.folder)
    add_model(rig, "old", files["llama"])
    add_model(rig, "新模型", files["mamba"])
    devices = [rig.add_device(files["llama"]) for _ in range(2)]
    rig.deploy("order", order())
    rig.client.add_cases("order", order_cases(6))
    worker = RuleWorker(rig, None, {"old": "", "新模型": "mute"})

    page.reload()
    expect(page.get_by_role("row", name="old").get_by_role("link", name="2", exact=True)).to_be_visible()
    page.get_by_role("link", name="新模型").click()
    go(page, "Score now")
    worker.work()
    expect(page.locator(".score")).to_contain_text("Clearly worse than old on 6 labelled cases")

    page.get_by_role("link", name="Roll out", exact=True).click()
    expect(page.locator("#preview")).to_contain_text("2 devices can take 新模型")
    expect(page.get_by_label("Stages", exact=True)).to_have_value("1%, 10%, 50%, 100%")
    button(page, "Start the rollout").click()
    expect(page.get_by_role("alert")).to_contain_text("order 1.0.0 as a function")
    page.get_by_label("Reason").fill("we call no functions")
    page.get_by_label("All at once").check()
    go(page, "Start the rollout")
    deliver(rig)
    expect(page.locator("main")).to_contain_text("2 of 2 devices run 新模型")
    expect(page.get_by_role("cell", name="its own")).to_have_count(2)

    button(page, "Roll back").click()
    expect(page.get_by_role("dialog")).to_contain_text("2 devices will return to their own model")
    go(page, "Roll back now")
    deliver(rig)
    expect(page.locator("main")).to_contain_text("2 of 2 devices have left 新模型")
    assert [running(each) for each in devices] == [None, None]

    page.get_by_role("navigation", name="Breadcrumb").get_by_role("link", name="新模型").click()
    button(page, "Remove").click()
    go(page, "Remove the model")
    assert [each.name for each in rig.client.models()] == ["old"]


def test_the_pages_show_each_role_and_the_model_of_a_projector(page, rig, tmp_path):
    add_model(rig, "old", tiny_models(tmp_path)["llama"])
    add_model(rig, "ear", write_speech_outline(tmp_path / "ear.bin"))
    add_model(rig, "eye", write_tiny_projector(tmp_path / "eye.gguf"), language_model="old")
    page.goto("models")
    expect(page.get_by_role("row", name="ear")).to_contain_text("speech")
    expect(page.get_by_role("row", name="eye")).to_contain_text("projector for old")
    page.get_by_role("link", name="eye").click()
    expect(page.get_by_role("link", name="old", exact=True)).to_be_visible()
    page.get_by_role("link", name="Roll out", exact=True).click()
    expect(page.locator("#preview")).to_contain_text("can take eye")
