"""A model that writes what a test wants, so that every rung of the ladder can be reached exactly."""

import json
import zlib
from types import SimpleNamespace

import numpy as np

from compiler_worker import compile_schema
from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.generation.decoding.turn import Turn, minimum_budget
from device_agent.generation.document import write_document
from device_agent.generation.from_text import TextExtraction
from device_agent.results import FieldResult
from device_agent.uplink.interface import RegisteredSchema, UplinkUnavailableError
from maskwire import Grammar, Vocabulary

# Tokens that reach across the edges of values, as real ones do.
WORDS = ['{"', '":', '": "', ' "', '",', '", "', '"}', '"]', '["', "],", "},", " null", "null", "true", "24", "温度"]
PIECES = [*(bytes([byte]) for byte in range(256)), *(word.encode() for word in WORDS), b""]
END = len(PIECES) - 1
VOCABULARY = Vocabulary.from_tokens(PIECES, eos_ids=[END])
CODEC = TokenCodec(PIECES, [END], lambda text: [])
PROMPT = [END]


class Scripted:
    """Prefers the first of `wishes` that it can still write, then the next; otherwise it is random, but repeatable."""

    context = 4096

    def __init__(self, *wishes, seed=0):
        self.wishes, self.seed, self.seen = [wish.encode() for wish in wishes], seed, []

    def cached(self, tokens):
        return 0

    def logits_after(self, tokens, between=None):
        text = b"".join(PIECES[token] for token in tokens)
        self.seen.append(text)
        logits = np.random.default_rng([self.seed, zlib.crc32(text)]).normal(size=len(PIECES)).astype(np.float32)
        logits[CODEC.structural] += 1.5
        for rank, wish in reversed(list(enumerate(self.wishes))):
            if wish.startswith(text):
                logits[[*CODEC.prefix_tokens(wish[len(text) :])][-1] if wish != text else END] = 30 - 2 * rank
        return logits


class Recorder:
    """Stands where the uplink does, and keeps all that it is given."""

    def __init__(self, *answers, verdict=lambda document: []):
        self.answers, self.verdict, self.questions, self.checked, self.uploaded = list(answers), verdict, [], [], []

    def complete(self, question, timeout):
        self.questions.append(question)
        if not self.answers:
            raise UplinkUnavailableError(f"no answer in {timeout} s")
        return self.answers.pop(0)

    def check(self, shared, timeout):
        self.checked.append(shared.document)
        return self.verdict(shared.document)

    def upload(self, shared):
        self.uploaded.append(shared.document)


class CaseRecorder(Recorder):
    def __init__(self, key=b"key"):
        super().__init__()
        self.key, self.cases = key, []

    def case_secret(self, name, text):
        return self.key + text.encode()

    def report(self, name, version, case, document):
        self.cases.append((case, json.loads(document)))


def grammar_of(schema, references=None, **settings):
    artifact = compile_schema(schema | {"x-maskwire": settings}, VOCABULARY, references=references)
    return Grammar.from_bytes(artifact.data, VOCABULARY)


def turn_of(engine, needed=1, max_tokens=None):
    return Turn(engine, CODEC, PROMPT, TokenSampler(seed=0), needed=needed, max_tokens=max_tokens)


def write(grammar, engine, outside=None, **options):
    turn = turn_of(engine, minimum_budget(grammar), options.get("max_tokens"))
    return write_document(turn, grammar, options, RegisteredSchema("test", "1.0.0", outside))


def sure(value, span=None):
    return FieldResult(value, span, 0.99, False)


class ScriptedFinder:
    """Finds the given leaves in any text. A plain value stands for one that it is sure of."""

    has_adapter = False

    def __init__(self, found):
        self.fields = {
            pointer: each if isinstance(each, FieldResult) else sure(each) for pointer, each in found.items()
        }
        self.calls = []

    def find(self, text, **options):
        self.calls.append((text, options))
        return SimpleNamespace(
            fields=self.fields, prompt_tokens=0, cached_tokens=0, prompt_seconds=0.0, is_stopped=False
        )


def fill(grammar, found, engine=None, outside=None, *, text="", origin=None, **options):
    """Puts a document together from `found`. Only written values need an `engine`."""

    def open_turn(max_tokens):
        return turn_of(engine, minimum_budget(grammar), max_tokens)

    origin = origin or RegisteredSchema("test", "1.0.0", outside)
    extraction = TextExtraction(grammar, text, options, origin, CODEC, open_turn, lambda: None, lambda: False)
    return extraction.run(ScriptedFinder(found))
