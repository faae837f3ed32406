"""Random walks on corpus schemas are recorded in Python, and replayed through each export.

A walk's record is every mask, the logits after one `apply`, every token's bytes, and every copied value's span.
With MASKWIRE_TEST_EFFORT above 1, there are that many times more schemas, on Qwen2's vocabulary.
"""

import contextlib
import hashlib
import json
import platform
import subprocess
import threading
from array import array
from dataclasses import asdict, dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

import numpy as np
import pytest
import wasmtime
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from compiler_worker import compile_schema
from maskwire import Grammar, SchemaError, Vocabulary
from maskwire.exports import ExportError
from maskwire.exports.c import export_c
from maskwire.exports.wasm import export_wasm
from maskwire.matching.file_format import NONE
from maskwire_cli.main import cli
from tests.support.grammars import EFFORT, awkward_vocabulary, byte_vocabulary
from tests.support.servers.processes import find_program
from tests.support.spans import random_text

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]


@dataclass
class Walk:
    name: str
    budget: int | None
    text: str | None
    tokens: list[int]
    size: int
    sha256: str


def recorded(name, grammar, budget, random, text=None):
    vocabulary, matcher = grammar.vocabulary, grammar.matcher(budget, copy_from=text, exempt=["/*/1"])
    mask, steps = np.zeros(vocabulary.mask_words, np.uint32), []
    while len(steps) < 60 and not (steps and steps[-1][2] in vocabulary.eos_ids):
        matcher.fill_mask(mask)
        options = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
        picks = [int(random.choice(options)) for _ in range(random.choice([1, 3, 30]))]
        token = min(picks, key=lambda pick: (piece := vocabulary.token_bytes(pick)).isspace() * 2 + (b'"' not in piece))
        steps.append((mask.tobytes(), matcher.copy(), token))
        matcher.advance(token)
    logits = np.arange(len(vocabulary), dtype=np.float32)
    steps[len(steps) // 2][1].apply(logits)
    record = b"".join(
        mask + logits.tobytes() * (step == len(steps) // 2) + vocabulary.token_bytes(token)
        for step, (mask, _, token) in enumerate(steps)
    )
    spans = matcher.spans.items()
    record += "".join(f"{pointer}={text[slice(*span)] if span else ''};" for pointer, span in spans).encode()
    return Walk(name, budget, text, [token for _, _, token in steps], len(record), hashlib.sha256(record).hexdigest())


@pytest.fixture(scope="module")
def corpus(shared_data):
    """The vocabulary, the artifacts, and walks through each: with no budget, a tight one, and a copy mask."""
    qwen2 = shared_data / "vocab" / "ggml-vocab-qwen2.gguf"
    vocabulary, random = Vocabulary.from_gguf(qwen2) if EFFORT > 1 else awkward_vocabulary(), Random(0)
    paths = sorted((shared_data / "maskbench").glob("*.json"))
    schemas = [json.loads(path.read_bytes())["schema"] for path in random.sample(paths, min(110 * EFFORT, len(paths)))]
    schemas += [json.loads((EXAMPLES / name).read_bytes()) for name in ("detections.json", "transcript.json")]
    schemas.append({"type": "object", "additionalProperties": {"const": 1}})
    schemas.append({"type": "array", "items": {"type": ["string", "number"]}, "uniqueItems": True, "minItems": 3})
    artifacts, walks = {}, []
    for number, schema in enumerate(schemas):
        with contextlib.suppress(SchemaError):
            options = random.choice(["declared", "spec"]), random.choice(["declared", "any"])
            artifacts[f"s{number}"] = compile_schema(schema, vocabulary, *options).data
    for name, data in artifacts.items():
        grammar = Grammar.from_bytes(data, vocabulary)
        walks += [recorded(name, grammar, budget, random) for budget in (None, grammar.matcher().distance + 8)]
        budget = random.choice([None, grammar.matcher().distance + 20])
        walks.append(recorded(name, grammar, budget, random, random_text(random)))
    assert len(artifacts) >= 102
    print(f"{len(artifacts)} schemas, {len(walks)} walks, {sum(len(walk.tokens) for walk in walks)} masks")
    return vocabulary, artifacts, walks


def written(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture(scope="module")
def c_export(corpus, tmp_path_factory):
    names = "".join(f"X({name})\n" for name in corpus[1]).encode()
    return written(tmp_path_factory.mktemp("c"), export_c(*corpus[:2]) | {"schemas.h": names})


@pytest.fixture(scope="module")
def wasm_export(corpus, tmp_path_factory):
    return written(tmp_path_factory.mktemp("wasm"), export_wasm(*corpus[:2], find_program("clang", "LLVM", [])))


def test_a_cpp_compiler_is_told_that_the_runtime_is_c(c_export):
    command = [find_program("c++", "A C++ compiler", []), "-fsyntax-only", "-xc++", "maskwire.c"]
    said = subprocess.run(command, cwd=c_export, capture_output=True, text=True).stderr
    assert said.count("error:") == 1 and "compile the .c files as C" in said


@pytest.mark.parametrize("target", ["C++", "aarch64"])
def test_the_c_export(corpus, c_export, target):
    _, artifacts, walks = corpus
    compiler, language, runner = find_program("cc", "A C compiler", []), ["-std=c99"], []
    if target == "aarch64" and platform.machine() != "aarch64":
        compiler = find_program("aarch64-linux-gnu-gcc", "The Arm cross-compiler", [])
        runner = [find_program("qemu-aarch64", "QEMU's user mode", [])]
    run = partial(subprocess.run, cwd=c_export, check=True)
    run([compiler, *language, *STRICT, "-O2" if EFFORT > 1 else "-O1", "-c", "maskwire.c", "maskwire_data.c"])
    if target == "C++":
        compiler, language = find_program("c++", "A C++ compiler", []), ["-std=c++11", "-xc++"]
    run([compiler, "maskwire.o", "maskwire_data.o", *language, *STRICT, "-I.", HERE / "replay.c", "-static", "-o", "a"])
    given = array("I")
    for walk in walks:
        text = (walk.text or "").encode()
        size = NONE if walk.text is None else len(text)
        given.extend([list(artifacts).index(walk.name), walk.budget or NONE, len(walk.tokens), size])
        given.frombytes(text + bytes(-len(text) % 4))
        given.extend(walk.tokens)
    (c_export / "walks").write_bytes(given)
    with (c_export / "walks").open("rb") as file:
        replay = subprocess.Popen([*runner, c_export / "a"], stdin=file, stdout=subprocess.PIPE)
    with replay:
        digests = [hashlib.sha256(replay.stdout.read(walk.size)).hexdigest() for walk in walks]
    assert (replay.returncode, digests) == (0, [walk.sha256 for walk in walks])


def test_the_module_in_wasmtime(corpus, wasm_export):
    vocabulary, artifacts, walks = corpus
    store = wasmtime.Store()
    module = wasmtime.Module.from_file(store.engine, str(wasm_export / "maskwire.wasm"))
    exports = wasmtime.Instance(store, module, []).exports(store)
    memory, free = exports["memory"], exports["mw_host_memory"](store)

    def call(name, *arguments):
        return exports[f"mw_{name}"](store, *arguments)

    def put(data):
        nonlocal free
        at, free = -(-free // 16) * 16, -(-free // 16) * 16 + len(data)
        memory.grow(store, max(0, free // 65536 + 1 - memory.size(store)))
        memory.write(store, data, at)
        return at

    pack, words = (wasm_export / "vocabulary.mwv").read_bytes(), put(bytes(call("sizeof_vocabulary")))
    assert call("vocabulary_open", words, put(pack), len(pack)) == 0
    logits = np.arange(len(vocabulary), dtype=np.float32).tobytes()
    buffer, grammar = put(logits), put(bytes(call("sizeof_grammar")))
    mark = free
    for walk in (walk for walk in walks if walk.text is None):
        free, digest, data = mark, hashlib.sha256(), artifacts[walk.name]
        assert call("grammar_open", grammar, words, put(data), len(data)) == 0
        matcher = put(bytes(call("matcher_size", grammar)))
        assert call("start", grammar, matcher, walk.budget or -1)
        for step, token in enumerate(walk.tokens):
            call("fill_mask", grammar, matcher, buffer)
            digest.update(memory.read(store, buffer, buffer + 4 * vocabulary.mask_words))
            if step == len(walk.tokens) // 2:
                memory.write(store, logits, buffer)
                call("apply", grammar, matcher, buffer, len(vocabulary))
                digest.update(memory.read(store, buffer, buffer + len(logits)))
            digest.update(vocabulary.token_bytes(token))
            assert call("advance", grammar, matcher, token)
        assert digest.hexdigest() == walk.sha256, walk.name


def test_the_module_needs_simd(wasm_export):
    config = wasmtime.Config()
    config.wasm_relaxed_simd = config.wasm_simd = False
    with pytest.raises(wasmtime.WasmtimeError, match="SIMD"):
        wasmtime.Module.validate(wasmtime.Engine(config), (wasm_export / "maskwire.wasm").read_bytes())


REPLAY = """async (walks) => {
  const vocabulary = await (await import("./maskwire.mjs")).load(), digests = [];
  for (const { name, budget, text, tokens } of walks) {
    const grammar = await vocabulary.grammar(`${name}.mwa`), parts = [];
    let matcher = grammar.matcher(budget, { copyFrom: text, exempt: ["/*/1"] });
    for (const [step, token] of tokens.entries()) {
      parts.push(matcher.fillMask());
      if (step === tokens.length >> 1) {
        parts.push(matcher.apply(Float32Array.from({ length: vocabulary.size }, (_, index) => index)));
        matcher = matcher.copy();
        grammar.matcher().advance(tokens[0]);  // another matcher of the grammar must not disturb this one
        grammar.matcher(null, { copyFrom: "another text ".repeat(step) }).fillMask();
      }
      parts.push(vocabulary.tokenBytes(token));
      matcher.advance(token);
    }
    for (const [pointer, span] of Object.entries(matcher.spans)) {
      parts.push(new TextEncoder().encode(`${pointer}=${span ? text.slice(...span) : ""};`));
    }
    const record = new Uint8Array(parts.reduce((size, part) => size + part.byteLength, 0));
    parts.reduce((at, part) => (record.set(new Uint8Array(part.buffer), at), at + part.byteLength), 0);
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", record));
    digests.push([...digest].map((byte) => byte.toString(16).padStart(2, "0")).join(""));
  }
  return digests;
}"""


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def test_the_loader_in_chromium(corpus, wasm_export):
    walks = corpus[2]
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=wasm_export)) as server,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_program("chromium", "Chromium", [])) as browser,
    ):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            digests = page.evaluate(f"(text) => ({REPLAY})(JSON.parse(text))", json.dumps([*map(asdict, walks)]))
        finally:
            server.shutdown()
    assert digests == [walk.sha256 for walk in walks]


def test_the_loader_in_node_names_each_mistake(corpus, wasm_export):
    name = corpus[2][-1].name
    (wasm_export / "other.mwa").write_bytes(compile_schema({}, byte_vocabulary()).data)
    script = f"""
        const vocabulary = await (await import("./maskwire.mjs")).load();
        const grammar = await vocabulary.grammar("{name}.mwa"), matcher = grammar.matcher();
        for (const mistake of [
          () => vocabulary.grammar("other.mwa"), () => vocabulary.grammar(new Uint8Array(3)), () => grammar.matcher(0),
          () => matcher.advance(vocabulary.endTokens[0]), () => matcher.advance(-1),
          () => matcher.apply(new Float32Array(1)), () => matcher.apply([]),
          () => grammar.matcher(null, {{ copyFrom: "a".repeat(5e6) }}),
          () => grammar.matcher(null, {{ copyFrom: "a", exempt: ["a"] }}),
        ]) try {{ await mistake() }} catch (error) {{ console.log(error.message) }}"""
    node = [find_program("node", "Node.js", []), "--input-type=module", "-e", script]
    lines = subprocess.check_output(node, cwd=wasm_export, text=True).splitlines()
    expected = ["vocabulary", "cannot load the artifact", "needs", "not allow", "not allow", "1 logits", "Float32Array"]
    expected += ["4 MiB", "JSON Pointers"]
    assert all(words in line for words, line in zip(expected, lines, strict=True)), lines


def test_the_command(small_gguf, tmp_path):
    def run(*words):
        return CliRunner().invoke(cli, ["export", *map(str, words), "--model", str(small_gguf), "-o", str(tmp_path)])

    (tmp_path / "a.ts").write_text("type SetMode = 'cool' | 'heat'")
    (tmp_path / "ticket-zh.mwa").write_bytes(compile_schema({}, Vocabulary.from_gguf(small_gguf)).data)
    files = [f"{tmp_path}/a.ts:SetMode", tmp_path / "ticket-zh.mwa"]
    assert list(json.loads(run(*files, "--target", "c", "--json").stdout)["schemas"]) == ["set_mode", "ticket_zh"]
    assert "mw_data_open_ticket_zh(" in (tmp_path / "maskwire_data.h").read_text()
    assert "at least one FILE" in run("--target", "c").output
    assert "takes no FILE, --model" in run("--target", "native").output
    assert "different name" in run(files[1], files[1], "--target", "c").output
    assert "choose one with --name" in str(run(files[1], "--target", "c", "--name", "a*/b").exception)
    assert "none was not found" in str(run(files[1], "--target", "wasm", "--clang", "none").exception)


def test_a_deferred_keyword_is_refused():
    schema = {"type": "array", "items": {"type": "object"}, "uniqueItems": True}
    with pytest.raises(ExportError, match="/uniqueItems"):
        export_c(byte_vocabulary(), {"a": compile_schema(schema, byte_vocabulary(), defer=["uniqueItems"]).data})


def test_javascript_samples_as_python_does(corpus, wasm_export):
    vocabulary, artifacts, walks = corpus
    walk = max((walk for walk in walks if walk.text is None and walk.budget), key=lambda walk: len(walk.tokens))
    script = """import { load } from "./maskwire.mjs";
        const [name, budget, tokens] = JSON.parse(process.argv[1]), vocabulary = await load();
        const matcher = (await vocabulary.grammar(`${name}.mwa`)).matcher(budget);
        const logits = Float32Array.from({ length: vocabulary.size }, (_, token) => ((token * 37) % 101) / 8);
        console.log(JSON.stringify(tokens.map((token) => {
          const picked = matcher.sample(logits, { temperature: 0.7, topP: 0.9, draw: 0.4 });
          const mask = [...matcher.advanceAndFill(token)];
          return [picked.token, picked.overruled, picked.logprob, picked.legalLogprob, mask];
        })));"""
    node = [find_program("node", "Node.js", []), "--input-type=module", "-e", script]
    said = subprocess.check_output([*node, json.dumps([walk.name, walk.budget, walk.tokens])], cwd=wasm_export)
    matcher = Grammar.from_bytes(artifacts[walk.name], vocabulary).matcher(walk.budget)
    logits, words = (
        (np.arange(len(vocabulary)) * 37 % 101 / 8).astype(np.float32),
        array("I", [0] * vocabulary.mask_words),
    )
    for token, (*picked, mask) in zip(walk.tokens, json.loads(said), strict=True):
        own = matcher.sample(logits, 0.7, 0.9, 0.4)
        matcher.advance_and_fill(token, words)
        assert picked == pytest.approx([own.token, own.overruled, own.logprob, own.legal_logprob], abs=1e-4)
        assert mask == words.tolist()
