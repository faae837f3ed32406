import json

import pytest

from maskwire import VocabularyError
from maskwire.tokenizers.gguf import read_gguf
from maskwire.tokenizers.gguf_header import read_header
from maskwire.tokenizers.tokenizer_json import read_tokenizer_json

BYTE_LEVEL = {
    "model": {"type": "BPE", "vocab": {"Ġa": 0, "ä¸": 1, "<0x41>": 2}},
    "decoder": {"type": "ByteLevel"},
    "added_tokens": [
        {"id": 3, "content": "STOP", "special": True},
        {"id": 4, "content": "<tool_call>", "special": False},
        {"id": 6, "content": "退 款", "special": False},
    ],
}
PIECES = [b" a", b"\xe4\xb8", b"<0x41>", b"", b"", b"", "退 款".encode()]


def save(folder, tokenizer, **neighbours):
    for name, content in {"tokenizer": tokenizer, **neighbours}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder / "tokenizer.json"


def test_smollm2_equals_its_gguf(q4_model):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json", local_files_only=True)
    assert read_tokenizer_json(path) == read_gguf(q4_model)


@pytest.mark.parametrize("name", ["qwen2", "llama-spm"])
def test_real_vocabularies_equal_their_ggufs(shared_data, tmp_path, name):
    path = shared_data / "vocab" / f"ggml-vocab-{name}.gguf"
    metadata = read_header(path).metadata
    tokens = list(zip(metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"], strict=True))
    tokenizer = {
        "model": {
            "vocab": {token: index for index, (token, kind) in enumerate(tokens) if kind != 4},
            "byte_fallback": name != "qwen2",
        },
        "decoder": {"type": "ByteLevel" if name == "qwen2" else "ByteFallback"},
        "added_tokens": [
            {"id": index, "content": token, "special": True}
            for index, (token, kind) in enumerate(tokens)
            if kind in (2, 3)
        ],
    }
    assert read_tokenizer_json(save(tmp_path, tokenizer, config={"vocab_size": len(tokens)})) == read_gguf(path)


@pytest.mark.parametrize(
    "neighbours",
    [
        {"tokenizer_config": {"eos_token": "STOP"}},
        {"tokenizer_config": {"eos_token": {"content": "STOP", "__type": "AddedToken"}}},
        {"generation_config": {"eos_token_id": [3]}},
        {"config": {"text_config": {"eos_token_id": 3}}},
    ],
)
def test_end_tokens_come_from_the_files_beside_it(tmp_path, neighbours):
    assert read_tokenizer_json(save(tmp_path, BYTE_LEVEL, **neighbours)) == (PIECES, [3])


def test_stated_end_tokens_win_and_are_never_text(tmp_path):
    path = save(tmp_path, BYTE_LEVEL, generation_config={"eos_token_id": 3})
    assert read_tokenizer_json(path, [0]) == ([b"", *PIECES[1:]], [0])
    with pytest.raises(VocabularyError, match="end token 7 is outside"):
        read_tokenizer_json(path, [7])


def test_unigram_sentencepiece(tmp_path):
    vocab = [["<unk>", 0], ["</s>", 0], ["▁a▁", -1.5], ["<0xE4>", 0]]
    path = save(tmp_path, {"model": {"type": "Unigram", "vocab": vocab, "unk_id": 0, "byte_fallback": True}})
    assert read_tokenizer_json(path) == ([b"", b"", b" a ", b"\xe4"], [1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        (json.dumps(BYTE_LEVEL)[:50], "damaged"),
        ("{}", "missing required field `model`"),
        (json.dumps(BYTE_LEVEL), "found no end token"),
        ('{"model": {"type": "WordPiece", "vocab": {"a": 0}}}', "neither byte-level BPE nor SentencePiece"),
        ('{"model": {"byte_fallback": true, "vocab": {"a": 99999999999}}}', "ids from 0 to"),
        ('{"model": {"byte_fallback": true, "vocab": {"a": -1}}}', "ids from 0 to"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    if text:
        (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(VocabularyError, match=message) as caught:
        read_tokenizer_json(tmp_path / "tokenizer.json")
    assert str(tmp_path) in str(caught.value)
