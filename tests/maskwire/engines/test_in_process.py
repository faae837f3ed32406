"""The conformance suite on llama.cpp, transformers and ONNX Runtime GenAI. vLLM's run is with its plugin's tests."""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from maskwire import MaskwireError, VocabularyError
from tests.support.conformance import TRIP, Conformance, chat, grammar_named, in_process, valid
from tests.support.grammars import byte_vocabulary
from tests.support.servers.vllm import hub_folder

pytestmark = pytest.mark.slow


class InProcess(Conformance):
    """`loaded` is an engine, and the function that encodes its prompts."""

    @pytest.fixture
    def generate(self, loaded):
        return in_process(*loaded)

    def test_the_vocabulary_is_that_of_the_same_model_in_any_other_format(self, loaded):
        from maskwire.matching.vocabulary import fingerprint_of
        from maskwire.tokenizers.tokenizer_json import read_tokenizer_json

        assert loaded[0].vocabulary.fingerprint == fingerprint_of(*read_tokenizer_json(hub_folder() / "tokenizer.json"))

    def test_spans_are_reported(self, loaded):
        engine, encode = loaded
        completion = engine.generate(grammar_named("trip", engine.vocabulary), encode(chat(TRIP)), copy_from=TRIP)
        assert TRIP[slice(*completion.spans["/city"])] == "Paris"

    def test_a_document_finishes_within_the_context(self, loaded, monkeypatch):
        engine, encode = loaded
        grammar, prompt = grammar_named("story", engine.vocabulary), encode(chat("Tell a long story."))
        monkeypatch.setattr(engine, "context", len(prompt) + 19)
        completion = engine.generate(grammar, prompt)
        assert valid("story", completion.text) and len(completion.tokens) < 19
        monkeypatch.setattr(engine, "context", len(prompt) + 4)
        with pytest.raises(MaskwireError, match=f"the prompt takes {len(prompt)} of the context"):
            engine.generate(grammar, prompt)

    def test_bad_input_is_refused_before_the_engine_sees_it(self, loaded):
        engine, grammar = loaded[0], grammar_named("count", loaded[0].vocabulary)
        with pytest.raises(VocabularyError, match="the grammar is for vocabulary"):
            engine.generate(grammar_named("count", byte_vocabulary()), [1])
        for prompt, message in ([[], "no tokens"], [[-1], "outside"], [[10**6], "outside"], ["Hi", "token ids"]):
            with pytest.raises((MaskwireError, TypeError, ValueError), match=message):
                engine.generate(grammar, prompt)
        with pytest.raises(ValueError, match="temperature is nan"):
            engine.generate(grammar, [1], temperature=float("nan"))


class TestLlamaCpp(InProcess):
    @pytest.fixture(scope="class")
    @classmethod
    def loaded(cls, q4_model):
        from llama_cpp import Llama

        from maskwire.engines.llama import LlamaCppEngine

        llama = Llama(str(q4_model), n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False)
        yield LlamaCppEngine(llama), lambda text: llama.tokenize(text.encode(), special=True)
        llama.close()


class TestTransformers(InProcess):
    @pytest.fixture(scope="class")
    @classmethod
    def loaded(cls):
        torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
        from maskwire.transformers import TransformersEngine

        torch.set_num_threads(1)
        model = transformers.AutoModelForCausalLM.from_pretrained(hub_folder(), dtype=torch.float32)
        return TransformersEngine(model), transformers.AutoTokenizer.from_pretrained(hub_folder()).encode


def onnx_model():
    """SmolLM2-135M-Instruct in 4 bits, which the engine's own builder converts once into the user's cache folder."""
    import platformdirs

    if not all(map(find_spec, ("onnxruntime_genai", "onnx_ir", "torch", "transformers"))):
        pytest.skip("needs the onnx and transformers extras")
    cache = platformdirs.user_cache_path("maskwire") / "models"
    if not (folder := cache / f"SmolLM2-135M-Instruct-onnx-{version('onnxruntime-genai')}").exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work:
            options = ["-i", hub_folder(), "-o", built := Path(work, "built"), "-c", work, "-p", "int4", "-e", "cpu"]
            command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *options]
            environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
            subprocess.run(command, env=environment, check=True, capture_output=True)
            built.rename(folder)
    return folder


class TestOnnx(InProcess):
    @pytest.fixture(scope="class")
    @classmethod
    def loaded(cls):
        folder = onnx_model()
        from maskwire.engines.onnx import OnnxEngine

        engine = OnnxEngine(folder, threads=1)
        return engine, engine.tokenizer.encode

    def test_a_folder_without_a_model_is_named(self, loaded, tmp_path):
        with pytest.raises(MaskwireError, match=f"cannot load the ONNX model in {tmp_path}"):
            type(loaded[0])(tmp_path)


@pytest.mark.parametrize(
    ("module", "needed", "extra"), [("llama", "llama_cpp", "llama"), ("onnx", "onnxruntime_genai", "onnx")]
)
def test_the_missing_extra_is_named(module, needed, extra):
    code = f"import sys; sys.modules[{needed!r}] = None; import maskwire.engines.{module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stderr.strip().endswith(f"install maskwire[{extra}]")
