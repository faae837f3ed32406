"""The demo's steps. Everything that it shows is what a real command or the model printed."""

import contextlib
import json
import textwrap
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import device_agent
from device_agent.results import FieldResult
from device_agent.store.reader import StoreReader
from maskwire.errors import MissingExtraError
from maskwire_cli.dev.demo.shell import REGISTRY, Shell, command_line
from maskwire_cli.render.output import progress

_SCHEMAS = ("ticket", "ticket-zh", "air-conditioner")
_SECOND_VERSION = "ticket-v2"
_RECORDING = "air-conditioner.ogg"  # a synthetic voice
_EXAMPLES = 19  # of each schema; with more, the device also calibrates, which would add minutes to the demo
_SITES = {"berlin": 12, "shenzhen": 18}

_REPAIR = "My name is Priya Nair. My laptop will not turn on, please repair it. Call me on 020 7946 0958."
# The headings say what the texts are. Only the results say what the model made of them.
_TEXTS = {
    "Extract on the device. Each value has a confidence, and a doubtful one is flagged for review": (
        ("ticket", _REPAIR),
        ("ticket-zh", "订单88231046的外套尺码太小，想换货。我是李娜。"),
        ("air-conditioner", "Turn off AC-007."),
    ),
    "These texts lack facts: they give no name and no phone number": (
        ("ticket", "Please cancel order 553018."),
        ("ticket-zh", "订单 553018 买错了，请帮我取消。"),
    ),
    "This text breaks the schema, which allows at most 30 degrees": (("air-conditioner", "Set AC-007 to 35 degrees."),),
}


class Tour:
    """Runs the demo, and records it in `steps`. The GGUF `model` needs weights only if `generate` is true."""

    def __init__(self, shell: Shell, model: Path, generate: bool, say: Callable[[str], None]) -> None:
        self.steps: list[dict[str, Any]] = []
        self._shell, self._generate, self._say = shell, generate, say
        self._model = model.name if model.suffix == ".gguf" and model.name[0] != "-" else "model.gguf"
        if model.parent != shell.folder:
            (shell.folder / self._model).symlink_to(model.absolute())
        for stem in (*_SCHEMAS, _SECOND_VERSION):
            for name, count in ((f"{stem}.json", None), (f"{stem}.examples.jsonl", _EXAMPLES)):
                lines = (files("maskwire_cli.examples") / name).read_bytes().splitlines(keepends=True)
                (shell.folder / name).write_bytes(b"".join(lines[:count]))
        self._store = StoreReader(shell.folder / "device")

    def run(self) -> None:
        self._heading("Start a registry and a device")
        self._announce(REGISTRY)
        self._shell.start_registry()
        self._command("vocab", "add", self._model)
        self._command("agent", "enroll", "--dir", "device", "--model", self._model, "--name", "kiosk")
        self._start("agent", "run", "--dir", "device")

        self._heading("Publish schemas with their examples, and roll them out")
        first = {name: self._release(name, name) for name in _SCHEMAS}
        self._command("agent", "status", "--dir", "device")

        with contextlib.ExitStack() as cleanup:
            generator = None
            if self._generate:
                self._heading("Load the model. At its first use of a version, it learns from that version's examples")
                generator = cleanup.enter_context(self._load_model())
                for heading, texts in _TEXTS.items():
                    self._heading(heading)
                    for name, text in texts:
                        self._extract(generator, name, text)
                self._speak(generator)

            self._heading('Publish a second version, which adds the field "product". It travels as a patch')
            self._release("ticket", _SECOND_VERSION)
            self._command("agent", "status", "--dir", "device")

            if generator:
                self._heading("Extract again. The model is still loaded, and follows the swap")
                self._extract(generator, "ticket", _REPAIR)

        self._heading("Roll back. The device still holds the first version, so no artifact is sent")
        self._command("rollback", "ticket")
        self._wait_for_device("ticket", first["ticket"])
        self._command("agent", "status", "--dir", "device")
        if self._generate:
            self._command("generate", "ticket", _REPAIR, "--dir", "device")

    def add_simulated_fleet(self) -> dict[str, str]:
        """Add a simulated fleet and a staged rollout for the admin UI to show. Return the UI's URL and a token."""
        self._heading("Add a simulated fleet, and roll the second version out again, this time in stages")
        environment = self._shell.environment
        for site, count in _SITES.items():
            terms = "--uses", str(count), "--label", f"site={site}"
            environment["MASKWIRE_ENROLL_TOKEN"] = self._command("enroll-token", "create", site, *terms, quiet=True)
            self._start("simulate", "--devices", str(count), "--model", self._model)

        def has_arrived() -> bool:
            devices: int = json.loads(self._shell.run("schemas", "ticket", "1.0.0", "--json"))["devices"]
            return devices > sum(_SITES.values())

        self._shell.wait_until(has_arrived, "the simulated devices")
        sites = (part for site in _SITES for part in ("--label", f"site={site}"))
        self._command("rollout", "start", "ticket", "1.1.0", "--soak", "30s", *sites)
        return {"ui": f"{environment['MASKWIRE_URL']}/ui", "token": environment["MASKWIRE_TOKEN"]}

    def _release(self, name: str, stem: str) -> str:
        self._command("publish", name, f"{stem}.json", "--examples", f"{stem}.examples.jsonl")
        version: str = json.loads(self._shell.run("schemas", name, "latest", "--json"))["version"]
        self._command("rollout", "start", name, version, "--all", quiet=True)
        self._wait_for_device(name, version)
        return version

    def _wait_for_device(self, name: str, version: str) -> None:
        def is_active() -> bool:
            active = self._store.snapshot().schemas.get(name)
            return active is not None and active.version == version

        self._shell.wait_until(is_active, f"the device to run {name} {version}")

    def _load_model(self) -> "device_agent.Generator":
        progress("Loading the model")
        self._say('>>> generator = Generator("device")')
        return device_agent.Generator(self._store.directory)

    def _speak(self, generator: "device_agent.Generator") -> None:
        from maskwire_cli.hub.models import ModelUnavailableError
        from maskwire_cli.hub.speech import DEFAULT_SPEECH_MODEL, speech_model

        self._heading("Deliver a speech model, and hear a spoken command. Each value has its time in the recording")
        try:
            speech_model(DEFAULT_SPEECH_MODEL, progress)
        except (ModelUnavailableError, MissingExtraError) as error:
            self._say(f"This step is left out: {error}")
            return
        self._command("model", "add", "whisper", DEFAULT_SPEECH_MODEL)
        self._command("model", "rollout", "whisper", "--all", quiet=True)
        self._shell.wait_until(lambda: self._store.snapshot().speech_model_path, "the device to get the speech model")
        recording = device_agent.Audio.from_bytes((files("maskwire_cli.examples") / _RECORDING).read_bytes())
        self._extract(generator, "air-conditioner", recording)

    def _extract(self, generator: "device_agent.Generator", name: str, prompt: "str | device_agent.Audio") -> None:
        text = prompt if isinstance(prompt, str) else _RECORDING
        shown = f'"{text}"' if isinstance(prompt, str) else f'Audio.open("{text}")'
        self._say(f'>>> generator.generate("{name}", {shown})')
        result = generator.generate(name, prompt)
        lines = [f"heard: {result.transcript}"] if result.transcript else []
        lines += [_describe_field(pointer, field) for pointer, field in result.fields.items()]
        lines.append(f"{result.status} ({name} {result.version}, {result.seconds:.1f} s)")
        self._say(textwrap.indent("\n".join(lines), "  "))
        outcome = {"status": result.status, "output": result.text, "fields": result.as_dict()["fields"]}
        self.steps.append({"schema": name, "version": result.version, "prompt": text, **outcome})

    def _heading(self, text: str) -> None:
        self._say(f"\n== {text}")

    def _start(self, *arguments: str) -> None:
        self._announce(arguments)
        self._shell.start(*arguments)

    def _announce(self, arguments: tuple[str, ...]) -> None:
        self._say(f"$ {command_line(arguments)} &")
        self.steps.append({"command": command_line(arguments), "output": ""})

    def _command(self, *arguments: str, quiet: bool = False) -> str:
        self._say(f"$ {command_line(arguments)}" + (" > /dev/null" if quiet else ""))
        output = self._shell.run(*arguments)
        if not quiet:
            self._say(textwrap.indent(output, "  "))
        self.steps.append({"command": command_line(arguments), "output": output})
        return output


def _describe_field(pointer: str, field: FieldResult) -> str:
    value = "not stated" if field.value is None else json.dumps(field.value, ensure_ascii=False)
    flag = f"  <- review: {field.message or field.reason}" if field.review else ""
    times = f", from {field.times[0]:.1f} to {field.times[1]:.1f} s" if field.times else ""
    return f"{pointer.removeprefix('/')}: {value} (confidence {field.confidence:.2f}{times}){flag}"
