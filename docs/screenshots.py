"""Takes the screenshots in docs/ui/ from a real registry and a simulated fleet: python docs/screenshots.py [FOLDER]

It needs the `dev` extra, Pillow, and Chromium on PATH. The fonts are Debian's fonts-inter and fonts-jetbrains-mono.
"""

import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from maskwire.client import Client
from maskwire.resources.rollouts import RolloutRequest
from maskwire_cli.dev.demo.shell import open_shell
from maskwire_cli.dev.demo.small_vocabulary import write_small_vocabulary

DOCS = Path(__file__).parent
SITES = {"berlin": 16, "shenzhen": 24}


def example(name):
    return json.loads((DOCS.parent / "examples" / f"{name}.json").read_text(encoding="utf-8"))


def populate(shell):
    """Sets up three schemas on a fleet, one rollout that was rolled back and one in progress. Returns a token."""
    shell.start_registry()
    url = shell.environment["MASKWIRE_URL"]
    with Client(url, shell.environment["MASKWIRE_TOKEN"]) as first:
        token = first.create_token("admin", "admin").token
    with Client(url, token) as client:
        model = str(write_small_vocabulary(shell.folder / "small-vocabulary.gguf"))
        shell.run("vocab", "add", model)
        colder = example("air-conditioner")
        colder["properties"]["fan"] = {"enum": ["low", "high"]}
        for name, schema in ("ticket", example("ticket-v2")), ("air-conditioner", colder), ("ticket-zh", None):
            client.wait(client.publish(name, example(name)))
            client.roll_out_to_all(name, "1.0.0")
            if schema:
                client.wait(client.publish(name, schema))
        for site, count in SITES.items():
            enrolling = client.create_enrolment_token(site, count, labels={"site": site})
            shell.environment["MASKWIRE_ENROLL_TOKEN"] = enrolling.token
            shell.start(
                "simulate",
                "--rate",
                "10",
                "--devices",
                str(count),
                "--model",
                model,
                "--break",
                "air-conditioner@1.1.0",
            )
        shell.wait_until(lambda: client.version("ticket", "1.0.0").devices == sum(SITES.values()), "the fleet")
        for name in ("air-conditioner", "ticket"):
            client.roll_out(name, RolloutRequest("1.1.0", soak_seconds=15))
        shell.wait_until(lambda: client.rollout("air-conditioner").state == "rolled_back", "the rollback")
        shell.wait_until(lambda: client.rollout("ticket").stages[3].devices.applied, "the fourth stage")
        client.steer(client.rollout("ticket").id, "pause", "holding until the support desk opens")
    return token


def with_palette(picture):
    """Reduces a picture to its 256 most common colours. Pillow's own palette would tint the flat areas."""
    packed = np.asarray(picture) @ np.array([1 << 16, 1 << 8, 1])
    colours, places, counts = np.unique(packed, return_inverse=True, return_counts=True)
    channels = colours[:, None] >> np.array([16, 8, 0]) & 255
    palette = channels[np.argsort(-counts)[:256]]
    nearest = ((channels[:, None] - palette) ** 2).sum(axis=2).argmin(axis=1)
    indexed = Image.fromarray(nearest[places].reshape(packed.shape).astype(np.uint8))
    indexed.putpalette(palette.astype(np.uint8).tobytes())
    return indexed


def photograph(page, folder):
    def save(name, height=800, width=1280, scheme="light"):
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme=scheme)
        page.mouse.move(0, 0)
        page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
        with_palette(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).save(folder / name, optimize=True)

    page.goto("ui/rollouts")
    page.get_by_role("link", name="ticket 1.1.0").click()
    page.get_by_text("Devices over time").wait_for()
    save("rollout.png", 1000)
    page.set_viewport_size({"width": 390, "height": 780})
    page.reload()
    save("phone.png", 780, 390, "dark")

    page.goto("ui/fleet")
    save("fleet.png", scheme="dark")

    page.goto("ui/publish?name=ticket")
    page.evaluate("ace.edit('editor').replace('', {needle: ' \"cancel\",'})")
    page.get_by_role("button", name="Dry run").click()
    page.locator(".witness").first.wait_for()
    save("refusal.png")

    page.goto("ui/debugger/air-conditioner/1.0.0")
    page.get_by_label("Partial output").fill('{"action": "set_temperature", "temperature": 35')
    page.get_by_role("button", name="Explain").click()
    page.get_by_text("Forbidden by").wait_for()
    save("debugger.png", 960)


def main(folder):
    folder.mkdir(exist_ok=True)
    with open_shell() as shell, sync_playwright() as playwright:
        token = populate(shell)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        page = browser.new_page(base_url=shell.environment["MASKWIRE_URL"])
        page.goto("ui/login")
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url("ui")
        photograph(page, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else DOCS / "ui")
