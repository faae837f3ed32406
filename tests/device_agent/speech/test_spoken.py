"""Spoken commands with real Whisper and a real language model: in Python, on the command line and on the server."""

import base64
import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest

pytest.importorskip("pywhispercpp", reason="needs the speech extra")

from compiler_worker import compile_schema
from device_agent import Audio, GenerationError, Model, ModelError, NoModelError, SpeechHints, SpeechModel, listen
from device_agent.generation.spoken.expectation import expectation_for
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar, Vocabulary
from maskwire.labels.example_files import read_example_file
from maskwire.settings import Settings
from tests.support.models import install
from tests.support.servers.processes import Process
from tests.support.servers.stack import MASKWIRE, clean_environment, error_line, run_maskwire
from tests.support.speech import encoded, noise, say

pytestmark = pytest.mark.slow

HOME = Path(__file__).parents[3] / "examples" / "voice-home"
SCHEMA, EXAMPLES = json.loads((HOME / "schema.json").read_bytes()), HOME / "examples.jsonl"
COMMAND, REMARK = "Turn off the fan in the kitchen.", "The bedroom fan was on yesterday."
FAN = {"action": "turn_off", "device": "fan", "room": "kitchen", "degrees": None}
ROOM = {"type": "object", "properties": {"room": {"enum": ["kitchen", "bedroom"]}}, "required": ["room"]}


@pytest.fixture(scope="module")
def vocabulary(granite):
    return Vocabulary.from_gguf(granite)


@pytest.fixture(scope="module")
def model(granite, whisper):
    with Model(granite, speech_model=whisper, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def home(vocabulary):
    return Grammar.from_bytes(compile_schema(SCHEMA, vocabulary).data, vocabulary)


def joined(*clips):
    return Audio(np.concatenate([each.samples for each in clips]))


def test_a_field_has_the_time_at_which_it_is_said(model, home):
    before, room = say("Turn off the fan in the", silence=0), say("kitchen.", silence=0)
    result = model.generate(home, joined(noise(2, 0.001), before, room, noise(1, 0.001)), examples=EXAMPLES)
    field = result.fields["/room"]
    assert (result.document, result.transcript[slice(*field.span)]) == (FAN, "kitchen")
    assert field.times == pytest.approx((2 + before.seconds, 2 + before.seconds + room.seconds), abs=0.3)
    assert json.loads(json.dumps(result.as_dict()))["words"][-1]["text"] == "kitchen"


def test_silence_noise_and_talk_give_no_action_and_are_neither_counted_nor_reported(model, home):
    counted = []
    origin = RegisteredSchema("home", "1.0.0", on_result=lambda result, *_: counted.append(result.status))
    options = {"origin": origin, "examples": EXAMPLES, "share_text": True, "settings": Settings(upload_cases=True)}
    quiet = Audio.from_samples(np.zeros(0)), noise(3, 0), noise(3, 0.2, slope=1)
    results = [model.generate(home, each, **options) for each in (*quiet, say(REMARK), say("Unlock the door."))]
    reasons = [each.fields["/action"].reason for each in results]
    assert reasons == [*["no_speech"] * 3, "no_command", "not_granted"]
    assert [each.document for each in results] == [None] * 5
    assert [any(step.action == "report" for step in each.steps) for each in results] == [False] * 4 + [True]
    assert counted == ["needs_review"]


def test_hints_settle_a_rare_word_but_do_not_overrule_a_clear_one(model):
    speech, hints = model.speech.get(), SpeechHints(["Siobhan Nguyen", "whole milk"], ["call Siobhan Nguyen"])
    assert "Siobhan Nguyen" not in speech.transcribe(call := say("Call Shivawn Win.")).text
    assert "Siobhan" in speech.transcribe(call, hints).text
    assert "goat milk" in speech.transcribe(say("I would like some goat milk."), hints).text


def test_a_word_that_a_hint_cut_short_or_made_longer_is_not_sure(model):
    speech, hints = model.speech.get(), SpeechHints(["sixteen ounce"], ["a sixteen ounce latte with a bit of milk"])
    for text, word, other in (("A latte without milk.", "without", "with"), ("A six ounce latte.", "6|six", "sixteen")):
        heard = speech.transcribe(say(text), hints)
        doubted = any(each.text.startswith(other) and each.confidence < 0.4 for each in heard.words)
        assert re.search(rf"\b(?:{word})\b", heard.text) or doubted, heard


def test_hints_never_drop_words(model, home):
    result = model.generate(home, say("Turn off all the lights except the bedroom."), examples=EXAMPLES)
    assert (result.transcript, result.document) == ("Turn off all the lights except the bedroom.", None)


def test_a_long_recording_is_heard_whole_and_in_order(model):
    sentences = [COMMAND, REMARK, "Please close the living room blinds."]
    clips = [say(each, silence=1) for each in sentences] * 3
    heard = model.speech.get().transcribe(whole := joined(*clips))
    assert whole.seconds > 32
    assert re.findall("kitchen|yesterday|blinds", heard.text.lower()) == ["kitchen", "yesterday", "blinds"] * 3
    assert all(heard.text[slice(*each.span)] == each.text for each in heard.words)
    assert [each.start for each in heard.words] == sorted(each.start for each in heard.words)
    assert heard.words[-1].end == pytest.approx(whole.seconds - 1, abs=0.4)


def test_chinese_is_heard_in_simplified_characters(model):
    heard = model.speech.get().transcribe(say("打开卧室的灯", "zh"), SpeechHints(["卧室", "灯"], ["打开卧室的灯"]))
    assert (heard.language, heard.text.rstrip("。")) == ("zh", "打开卧室的灯")


def test_a_stream_gives_a_result_for_each_utterance_and_waits_for_an_unfinished_one(model, home):
    halves = say("Turn off the fan in the", silence=0.35), say("kitchen.", silence=0.35)
    stream = joined(noise(3, 0.002), say(REMARK, silence=1), *halves, noise(1, 0.002), say(COMMAND, silence=0))
    data = np.repeat(stream.samples * 32767, 3).astype("<i2").tobytes()
    blocks = (data[at : at + 4001] for at in range(0, len(data), 4001))
    results = list(listen(model, home, blocks, rate=48_000, examples=EXAMPLES))
    assert [each.document for each in results] == [None, FAN, FAN]
    assert results[-1].fields["/room"].times[1] == pytest.approx(stream.seconds, abs=0.4)


def test_a_pause_does_not_make_half_a_command_valid(model, home):
    stream = joined(say("Turn off the fan.", silence=0.35), say("In the kitchen.", silence=0.35))
    assert [each.document for each in listen(model, home, [stream.samples], examples=EXAMPLES)] == [FAN]


@pytest.mark.parametrize(
    ("options", "talk"),
    [(["add_item", "remove_item"], "We ran out of apples yesterday."), (["添加", "删除"], "昨天的苹果坏了。")],
)
def test_talk_does_not_fill_a_schema_of_actions_with_free_text(vocabulary, options, talk):
    def objection(kinds, text):
        schema = {"type": "object", "properties": {"kind": {"enum": kinds}, "item": {"type": "string"}}}
        grammar = Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)
        return expectation_for(grammar, {}, None).objection(text)

    assert objection(options, talk)
    assert not objection(options, "Please add apples.")
    assert not objection(["fruit", "dairy"], talk)


def test_a_missing_or_damaged_speech_model_is_named(model, home, granite, whisper, tmp_path):
    with pytest.raises(GenerationError, match="'klingon' is not the code"):
        model.generate(home, noise(1), language="klingon")
    with Model(granite, threads=1) as deaf, pytest.raises(NoModelError, match="--speech-model"):
        deaf.generate(home, noise(1))
    with whisper.open("rb") as file:
        (tmp_path / "cut.bin").write_bytes(file.read(5 << 20))
    for path, cause in ((tmp_path / "cut.bin", "cut short"), (granite, "not a whisper"), (tmp_path, "config.json")):
        with pytest.raises(ModelError, match=cause):
            SpeechModel(path)


def test_the_example_home_obeys_only_what_it_may():
    done = subprocess.run([sys.executable, HOME / "home.py"], capture_output=True, text=True, check=True, timeout=900)
    assert [
        line.split(" (")[0].split(": ")[-1 if "nothing" not in line else 0] for line in done.stdout.split("-> ")[1:]
    ] == [
        "on",
        "19 degrees",
        "nothing",
        "closed",
        "nothing",
        "nothing",
        "locked",
    ]


def test_the_commands_take_recordings_and_a_corrected_sheet_teaches_what_was_heard(granite, whisper, tmp_path):
    (folder := tmp_path / "calls" / "录音").mkdir(parents=True)
    (folder / "a.mp3").write_bytes(encoded(say(COMMAND), "MP3"))
    (folder / "cut.wav").write_bytes(encoded(say(COMMAND))[:20_000])
    (rows := folder.parent / "rows.csv").write_text("id,audio\n1,录音\\a.mp3\n2,录音/cut.wav\n3,gone.ogg\n")
    common = "--schema", HOME / "schema.json", "--model", granite, "--examples", EXAMPLES, "--threads", 1
    assert "--speech-model" in error_line(run_maskwire("extract", *common, rows))
    common += "--speech-model", "openai/whisper-base"
    assert json.loads(run_maskwire("generate", *common, "--audio", folder / "a.mp3").stdout) == FAN
    marked = tmp_path / "marked.csv"
    assert run_maskwire("extract", *common, rows, "-o", marked).returncode == 3
    table = list(csv.DictReader(marked.read_text("utf-8-sig").splitlines()))
    assert [each["status"] for each in table] == ["valid", "failed", "failed"]
    assert ("cut short" in table[1]["to check"], "gone.ogg" in table[2]["to check"]) == (True, True)
    with (tmp_path / "checked.csv").open("w", newline="") as file:
        (writer := csv.DictWriter(file, table[0])).writeheader()
        writer.writerow(table[0] | {"checked": "yes"})
    [example] = read_example_file(Path(file.name), SCHEMA, {})
    assert (example.text, example.document | {"degrees": None}) == (COMMAND, FAN)
    (folder / "a.mp3").write_bytes(encoded(say(REMARK), "MP3"))
    assert "another text or id" in error_line(run_maskwire("extract", *common, rows, "-o", marked))


@pytest.fixture(scope="module")
def client(tmp_path_factory, granite, vocabulary, whisper):
    folder = tmp_path_factory.mktemp("speech")
    install(folder / "device", granite, vocabulary, {"room": ("1.0.0", ROOM)})
    command = [*MASKWIRE, "agent", "serve", "--port", 0, "--threads", 1, "--dir", "device", "--speech-model", whisper]
    process = Process(command, folder / "serve.log", cwd=folder, env=clean_environment())
    try:
        process.wait_for_log("/v1")
        yield openai.OpenAI(base_url=re.search(r"http\S+", process.log)[0], api_key="-", max_retries=0, timeout=300)
    finally:
        status = process.stop()
    assert (status, "Traceback" in process.log, "kitchen" in process.log) == (0, False, False), process.log


def ask(client, audio, model="", history=(), **parameters):
    data = audio if isinstance(audio, str) else base64.b64encode(encoded(audio)).decode()
    content = [{"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}]
    return client.chat.completions.create(
        model=model, messages=[*history, {"role": "user", "content": content}], **parameters
    )


def test_input_audio_fills_a_registered_or_an_inline_schema(client):
    inline = {"type": "json_schema", "json_schema": {"name": "inline", "schema": ROOM}}
    for reply in (ask(client, say(COMMAND), "room"), ask(client, say(COMMAND), response_format=inline)):
        assert (reply.maskwire["transcript"], reply.maskwire["fields"]["/room"]["value"]) == (COMMAND, "kitchen")
        assert len(reply.maskwire["fields"]["/room"]["times"]) == 2
    for clip in (noise(150, 0), say(REMARK)):  # the first is over the limit for a body with no recording
        message = ask(client, clip, "room").choices[0].message
        assert (message.content, message.refusal.startswith("needs_review")) == (None, True)
    history = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}
    assert ask(client, say("Please pass the salt."), "room", history).choices[0].message.content is None
    for data, cause in (("%%%", "not base64"), ("AAAA", "damaged")):
        with pytest.raises(openai.BadRequestError, match=rf"messages\[0\].content\[0\]: .*{cause}"):
            ask(client, data, "room")


def test_a_spoken_command_calls_a_function_and_other_sounds_do_not(client):
    function = {"name": "turn_off_fan", "description": "Turn off the fan in a room.", "parameters": ROOM}
    tools = [{"type": "function", "function": function}]
    reply = ask(client, say(COMMAND), tools=tools)
    assert [json.loads(each.function.arguments) for each in reply.choices[0].message.tool_calls] == [
        {"room": "kitchen"}
    ]
    assert reply.maskwire["calls"][0]["fields"]["/room"]["times"][0] > 1
    assert ask(client, say(REMARK), tools=tools, max_tokens=40).choices[0].message.tool_calls is None
    held = ask(client, say("Turn off the fan in the kitchen when I leave."), tools=tools).choices[0].message
    assert held.tool_calls is None
    assert "nobody speaks" in ask(client, noise(2), tools=tools, tool_choice="required").choices[0].message.refusal


def test_transcriptions_come_in_each_of_openais_formats(client):
    file = "talk.ogg", encoded(joined(say(COMMAND, silence=0.6), say(REMARK, silence=0.6)), "OGG")

    def transcribe(**parameters):
        return client.audio.transcriptions.create(**{"model": "whisper-1", "file": file} | parameters)

    assert transcribe(model="room", language="en-GB").text == f"{COMMAND} {REMARK}"
    verbose = transcribe(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    assert [each.text for each in verbose.segments] == [COMMAND, REMARK]
    assert 0.4 < verbose.words[0].start < verbose.segments[0].end < verbose.segments[1].start < verbose.duration
    assert re.match(rf"1\n00:00:00,\d+ --> 00:00:02,\d+\n{COMMAND}\n\n2\n", transcribe(response_format="srt"))
    assert transcribe(file=("quiet.wav", encoded(noise(2))), response_format="text").strip() == ""
    with pytest.raises(openai.BadRequestError, match=r"file: .*damaged"):
        transcribe(file=("a.wav", b"text"))
    from_page = httpx.post(f"{client.base_url}audio/transcriptions", files={"file": file}, headers={"Origin": "null"})
    assert from_page.status_code == 403
