import json

import pytest

from maskwire import FormatError, NumberTokens, Vocabulary, VocabularyError
from maskwire.matching.file_format import with_sections

NAMES = {
    "whisper": [f"<|{index // 50}.{index % 50 * 2:02d}|>" for index in range(1501)],
    "paligemma": [f"<loc{index:04d}>" for index in range(1024)],
    "florence": [f"<loc_{index}>" for index in range(1000)],
}


def read(folder, names):
    added = [{"id": 1 + index, "content": name} for index, name in enumerate(["</s>", *names])]
    tokenizer = {"model": {"vocab": {"a": 0}}, "decoder": {"type": "ByteLevel"}, "added_tokens": added}
    (path := folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return Vocabulary.from_tokenizer_json(path)


@pytest.mark.parametrize("model", NAMES)
def test_a_known_run_is_recognised_and_saved_under_the_same_fingerprint(tmp_path, model):
    vocabulary = read(tmp_path, NAMES[model])
    vocabulary.save(tmp_path / "pack")
    assert Vocabulary.open(tmp_path / "pack").numbers == getattr(NumberTokens, model)(2)
    assert vocabulary.fingerprint == Vocabulary.from_tokens(vocabulary.pieces(), [1]).fingerprint


@pytest.mark.parametrize(
    "names", [[], NAMES["florence"][:-1], NAMES["florence"][::-1], [*NAMES["florence"], "<loc_1000>"]]
)
def test_any_other_vocabulary_keeps_its_bytes(tmp_path, names):
    vocabulary = read(tmp_path, names)
    assert vocabulary.numbers is None
    assert vocabulary.data == Vocabulary.from_tokens(vocabulary.pieces(), [1]).data


def test_a_wrong_declaration_is_refused():
    vocabulary, times = Vocabulary.from_tokens([b"a", *[b""] * 9], [1]), ("start", "end")
    for arguments, message in [
        ((2, 1, 0.1, times), "at least 2"),
        ((2, 4, float("nan"), times), "step must be"),
        ((2, 4, 0.1, ("end", "start")), "start must come before end"),
        ((2, 4, 0.1, ("x1", "x2", "text")), "order must name"),
        ((2, 4, 0.1, times, 0, " ; "), "without spaces"),
        ((2, 9, 0.1, times), "10 is outside"),
        ((1, 4, 0.1, times), "is an end token"),
    ]:
        with pytest.raises(VocabularyError, match=message):
            vocabulary.with_numbers(NumberTokens(*arguments))
    with pytest.raises(FormatError, match="damaged"):
        _ = Vocabulary.from_bytes(with_sections(vocabulary.data, {"NUMS": b"{}"})).numbers
