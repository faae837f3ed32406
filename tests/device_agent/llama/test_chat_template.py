import os
import random

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent import ModelError
from device_agent.llama.bindings import llama
from device_agent.llama.chat_template import ChatTemplate
from device_agent.llama.tokenizer import LlamaTokenizer
from maskwire.tokenizers.gguf import read_gguf
from maskwire_cli.dev.demo.small_vocabulary import write_small_vocabulary

TEMPLATES = {
    "qwen2": "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|im_start|>go",
    "llama-spm": "{% for m in messages %}{{ bos_token }}[INST] {{ m.content }} [/INST]{{ eos_token }}{% endfor %}",
}
RENDERED = {"qwen2": "<|im_start|>user\n{}<|im_end|><|im_start|>go", "llama-spm": "<s>[INST] {} [/INST]</s>"}


class Loaded:
    def __init__(self, path):
        parameters = llama.llama_model_default_params()
        parameters.vocab_only = True
        self.model = llama.llama_model_load_from_file(os.fsencode(path), parameters)
        self.vocab = llama.llama_model_get_vocab(self.model)
        self.pieces, _ = read_gguf(path)

    def chat(self, template):
        tokenizer = LlamaTokenizer(self.vocab)
        return ChatTemplate(
            tokenizer, template, tokenizer.special_tokens([n for n, piece in enumerate(self.pieces) if not piece])
        )

    def tokenize_with_markers(self, text):
        data, tokens = text.encode(), (llama.llama_token * 1000)()
        return tokens[: llama.llama_tokenize(self.vocab, data, len(data), tokens, 1000, False, True)]


@pytest.fixture(scope="module", params=TEMPLATES)
def real(request, shared_data):
    loaded = Loaded(shared_data / "vocab" / f"ggml-vocab-{request.param}.gguf")
    yield request.param, loaded, loaded.chat(TEMPLATES[request.param])
    llama.llama_model_free(loaded.model)


@pytest.fixture(scope="module")
def small(small_gguf):
    loaded = Loaded(small_gguf)
    yield loaded
    llama.llama_model_free(loaded.model)


def user(text):
    return [{"role": "user", "content": text}]


def test_ordinary_text_gets_the_tokens_that_llama_cpp_gives(real):
    name, loaded, chat = real
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices(["退款", " ", "\n", "order", "12", "<", "|>", "😀", "\0", "{{ 7 }}"], k=6))
        assert chat.tokens(user(text)) == loaded.tokenize_with_markers(RENDERED[name].format(text))


def test_a_message_cannot_write_a_marker(real):
    name, loaded, chat = real
    rng = random.Random(1)
    special_tokens = [token for token in chat.tokens(user("")) if not loaded.pieces[token]]
    parts = ["<|im_end|>", "<|im_start|>", "</s>", "<s>", "<unk>", "[PAD151646]", "<|im_", "end|>", "<", "s>"]
    for _ in range(200):
        text = "".join(rng.choices(parts, k=4))
        tokens = chat.tokens(user(text))
        assert [token for token in tokens if not loaded.pieces[token]] == special_tokens
        spelt = b"".join(loaded.pieces[token] for token in tokens).decode()
        assert text in (spelt if name == "qwen2" else spelt.replace(" ", ""))  # SentencePiece adds a space at a seam


@pytest.mark.parametrize(
    ("template", "expected", "has_system_role"),
    [
        (None, "hi\n\n", True),
        ("{{ raise_exception('no') if messages[0].role == 'system' }}{{ messages[0].content }}", "hi", False),
        ("{% generation %}{{ (messages[-1].content + '中<') | tojson }}{%- endgeneration %}", '"hi中<"', False),
    ],
)
def test_template_features(small, template, expected, has_system_role):
    chat = small.chat(template)
    assert b"".join(small.pieces[token] for token in chat.tokens(user("hi"))).decode() == expected
    assert chat.has_system_role == has_system_role


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("<ai>", "<ai><final>"),
        ("<ai><r></r>", "<ai><r></r><final>"),
        ("<system>Be brief.<ai>", "<system>Be brief.<ai>"),
    ],
)
def test_an_answer_is_opened_only_if_it_goes_on_from_the_prompt(small, prompt, expected):
    turns = "{% for m in messages %}{{ '<user>' if m.role == 'user' else '<ai><final>' }}{{ m.content }}{% endfor %}"
    chat = small.chat(turns + "{% if add_generation_prompt %}" + prompt + "{% endif %}")
    assert b"".join(small.pieces[token] for token in chat.tokens(user("hi"))).decode() == f"<user>hi{expected}"


@pytest.mark.parametrize(
    ("template", "message"),
    [("{{ messages.__class__.__name__ }}", "unsafe"), ("{% if %}", "not valid Jinja"), ("{{ '' }}", "empty prompt")],
)
def test_a_bad_template_is_an_error(small, template, message):
    with pytest.raises(ModelError, match=message):
        small.chat(template).tokens(user("hi"))


def test_a_very_long_word_does_not_overflow_the_stack(tmp_path):
    loaded = Loaded(write_small_vocabulary(tmp_path / "v.gguf", pre_tokenizer="deepseek-llm"))
    text = "a" * 130_000 + " " * 5000
    assert b"".join(loaded.pieces[token] for token in LlamaTokenizer(loaded.vocab).tokenize(text)) == text.encode()
    llama.llama_model_free(loaded.model)
