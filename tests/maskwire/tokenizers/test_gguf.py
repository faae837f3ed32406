import importlib.util
import random
import subprocess
import sys

import gguf
import pytest
from gguf import TokenType

from maskwire import VocabularyError
from maskwire.tokenizers import llamacpp
from maskwire.tokenizers.gguf import read_gguf

needs_llama = pytest.mark.skipif(not importlib.util.find_spec("llama_cpp"), reason="needs llama-cpp-python")


def write_gguf(path, kind, tokens, types=None, pre=None, **roles):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(kind)
    if pre:
        writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_merges(["a b"])
    if types:
        writer.add_token_types(types)
    for role, token_id in roles.items():
        writer.add_uint32(f"tokenizer.ggml.{role}_token_id", token_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@needs_llama
@pytest.mark.parametrize("name", ["qwen2", "llama-spm"])
def test_real_vocabularies_equal_llama_cpp(shared_data, name):
    path = shared_data / "vocab" / f"ggml-vocab-{name}.gguf"
    assert read_gguf(path) == llamacpp.read(path, name)


def test_a_real_model_equals_llama_cpp(q4_model):
    assert read_gguf(q4_model) == llamacpp.read(q4_model, "gpt2")


def test_qwen2_has_three_end_tokens_and_no_padding_text(shared_data):
    pieces, ends = read_gguf(shared_data / "vocab" / "ggml-vocab-qwen2.gguf")
    assert ends == [128247, 151643, 151645]  # the first is "</s>", which the file calls ordinary
    assert [token for token, piece in enumerate(pieces) if not piece] == [128247, *range(151643, 151936)]


def test_user_defined_words_are_text_and_markers_are_not(tmp_path):
    tokens = ["Ġa", "    ", "退款", "<tool_call>", "[PAD4]", "<b>", "<stop>"]
    types = [TokenType.NORMAL, *[TokenType.USER_DEFINED] * 4, TokenType.NORMAL, TokenType.NORMAL]
    path = write_gguf(tmp_path / "v.gguf", "gpt2", tokens, types, eos=6, padding=0)
    assert read_gguf(path) == ([b" a", b"    ", "退款".encode(), b"", b"", b"<b>", b""], [6])


NAMES = (
    "</s> <|end|> <|call|> <|calls|> <|return|> <|flush|> <|tool_response> <|eom_id|> <|im_end|> <eos> <PRE> <SUF> "
    "<MID> [PAD] <reponame> <|file_sep|> <|channel|> <think> ▁word Ġword 退款 é x\0y"
)


@needs_llama
@pytest.mark.parametrize("seed", range(9))
def test_random_vocabularies_equal_llama_cpp(tmp_path, seed):
    rng = random.Random(seed)
    names = ["", *rng.sample(NAMES.split(), 17)]
    rng.shuffle(names)
    types = [*rng.choices([1, 1, 1, 1, 1, 2, 3, 4, 4, 5], k=len(names)), TokenType.BYTE]
    roles = {role: rng.randrange(22) for role in rng.sample(["eos", "eot", "eom", "fim_pad", "prefix"], 2)}
    kind, pre = [("llama", None), ("gpt2", "qwen2"), ("gemma4", None)][seed % 3]
    path = write_gguf(tmp_path / "v.gguf", kind, [*names, "<0x0A>"], types, pre, **roles)
    assert read_gguf(path) == llamacpp.read(path, kind)


@needs_llama
def test_other_kinds_are_read_through_llama_cpp(tmp_path, capfd):
    path = write_gguf(tmp_path / "v.gguf", "rwkv", ["<s>", "\\n", "\\xe4"], [3, 1, 1], eos=0)
    assert read_gguf(path) == ([b"", b"\n", b"\xe4"], [0])
    assert capfd.readouterr().err == ""


@needs_llama
def test_a_file_that_llama_cpp_refuses_or_aborts_on_gets_one_line(tmp_path, capfd):
    with pytest.raises(VocabularyError, match="unknown tokenizer: 'novel'"):
        read_gguf(write_gguf(tmp_path / "v.gguf", "novel", ["a", "b"], eos=0))
    with pytest.raises(VocabularyError, match="GGML_ASSERT"):
        llamacpp.read(write_gguf(tmp_path / "v.gguf", "rwkv", ["a", "a"], eos=0), "rwkv")
    assert capfd.readouterr().err == ""


def test_without_llama_cpp_common_kinds_are_read_and_others_name_the_extra(tmp_path, small_gguf):
    program = (
        "import sys; sys.modules['llama_cpp'] = sys.modules['gguf'] = None\n"
        "from maskwire.tokenizers.gguf import read_gguf\n"
        "print(read_gguf(sys.argv[1])[0][65]); read_gguf(sys.argv[2])"
    )
    other = write_gguf(tmp_path / "v.gguf", "rwkv", ["a"])
    run = subprocess.run([sys.executable, "-c", program, small_gguf, other], capture_output=True, text=True)
    assert run.stdout == "b'A'\n"
    assert "needs the 'llama' extra" in run.stderr


def test_bad_files_are_named(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "old").write_bytes(b"GGUF\1" + bytes(40))
    (tmp_path / "bare").write_bytes(b"GGUF\3" + bytes(19))
    write_gguf(tmp_path / "twice", "llama", ["a", "b", "a"])
    write_gguf(tmp_path / "endless", "gpt2", ["a", "b"])
    write_gguf(tmp_path / "types", "llama", ["a", "b", "c"], [1])
    expected = {
        "missing": "No such file",
        ".": "not a file",
        "empty": "not a GGUF file",
        "old": "version 1 is not supported",
        "bare": "holds no tokenizer",
        "twice": "tokens 0 and 2 have the same name",
        "endless": "no end token",
        "types": "a type for each token",
    }
    for name, message in expected.items():
        with pytest.raises(VocabularyError, match=message) as caught:
            read_gguf(tmp_path / name)
        assert str(tmp_path / name) in str(caught.value)


def test_a_download_cut_short_in_the_weights_is_refused(tmp_path, q4_model):
    with q4_model.open("rb") as file:
        (tmp_path / "cut.gguf").write_bytes(file.read(20_000_000))
    with pytest.raises(VocabularyError, match="truncated"):
        read_gguf(tmp_path / "cut.gguf")


def test_every_truncation_is_refused_and_no_damage_raises_another_error(tmp_path):
    data = write_gguf(tmp_path / "v.gguf", "llama", ["a", "b", "</s>", "<0x0A>"], [1, 1, 3, 6], eos=2).read_bytes()
    path, rng, refused = tmp_path / "damaged.gguf", random.Random(0), 0
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(VocabularyError):
            read_gguf(path)
    kind = data.index(b"llama", data.index(b"ggml.model"))
    for offset in [*range(kind), *range(kind + 5, len(data))] * 3:
        path.write_bytes(data[:offset] + bytes([rng.choice([0, 1, 5, 6, 8, 9, 255])]) + data[offset + 1 :])
        try:
            read_gguf(path)
        except VocabularyError:
            refused += 1
    assert refused > len(data)
