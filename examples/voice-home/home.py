"""A home that obeys spoken commands, with no network once its two models are downloaded.

python examples/voice-home/home.py                 hears evening.ogg, which a synthetic voice speaks
python examples/voice-home/home.py RECORDING       hears a recording of your own
arecord -q -f S16_LE -r 16000 -t raw | python examples/voice-home/home.py -      hears the microphone
"""

import sys
from functools import partial
from pathlib import Path

from compiler_worker import compile_schema
from device_agent import Audio, Model, listen
from maskwire import Grammar, MaskwireError, Vocabulary
from maskwire.jsontools import jsontext
from maskwire_cli.hub.models import granite
from maskwire_cli.hub.speech import speech_model

FOLDER = Path(__file__).parent
STATES = {"turn_on": "on", "turn_off": "off", "open": "open", "close": "closed", "lock": "locked", "unlock": "unlocked"}
ACTIONS = {
    "light": ("turn_on", "turn_off"),
    "fan": ("turn_on", "turn_off"),
    "heating": ("turn_on", "turn_off", "set"),
    "blinds": ("open", "close"),
    "door": ("lock", "unlock"),
}

note = partial(print, file=sys.stderr)


def carry_out(command):
    """Replace this with the calls to your own devices."""
    thing = " ".join(filter(None, [command["room"], command["device"]]))
    if command["action"] not in ACTIONS[command["device"]] or (command["action"] == "set") != bool(command["degrees"]):
        return f"nothing: the {thing} cannot do that"
    return f"{thing}: {STATES.get(command['action']) or str(command['degrees']) + ' degrees'}"


def main(source):
    blocks = iter(partial(sys.stdin.buffer.read1, 4096), b"") if source == "-" else [Audio.open(source).samples]
    path = granite(note)
    vocabulary = Vocabulary.from_gguf(path)
    schema = jsontext.loads((FOLDER / "schema.json").read_bytes())
    grammar = Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)
    with Model(path, speech_model=speech_model("openai/whisper-base", note)) as model:
        note("Learning from the examples. This takes a while only the first time.")
        # No grant is given, so no voice can unlock a door.
        results = listen(model, grammar, blocks, examples=FOLDER / "examples.jsonl")
        note("Listening.")
        for result in results:
            done = (
                carry_out(result.document) if result.status == "valid" else f"nothing: {result.violations[0].message}"
            )
            print(f'"{result.transcript}"\n  -> {done} ({result.seconds:.1f} s)', flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1] if sys.argv[1:] else FOLDER / "evening.ogg")
    except MaskwireError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass
