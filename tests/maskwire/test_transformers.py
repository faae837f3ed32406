import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from compiler_worker import compile_choice
from maskwire import Grammar, MaskwireError, TokenRejected, Vocabulary
from tests.support.grammars import byte_vocabulary, grammar_of

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from maskwire.transformers import GrammarLogitsProcessor  # noqa: E402

pytestmark = pytest.mark.slow

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "days"],
}
PROMPTS = ["I spend 3 days in Paris. As JSON, with city and days:", "我在北京住两天。JSON:"]


@pytest.fixture(scope="module")
def smollm():
    import huggingface_hub

    from maskwire_cli.hub.convert import SOURCE_FILES

    try:
        files = [huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name) for name in SOURCE_FILES]
    except OSError as error:
        pytest.skip(f"needs SmolLM2 from the Hugging Face hub: {error}")
    folder = Path(files[0]).parent
    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    grammar = grammar_of(SCHEMA, Vocabulary.from_tokenizer_json(folder / "tokenizer.json"), whitespace="fixed")

    def generate(prompts, max_tokens=13, **options):
        processor = GrammarLogitsProcessor(grammar, max_tokens)
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        torch.manual_seed(0)
        output = model.generate(**inputs, logits_processor=[processor], **{"max_new_tokens": 13, **options})
        texts = processor.decode(output)
        assert texts == tokenizer.batch_decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        return [json.loads(text) for text in texts]

    return generate


def test_a_real_model_extracts_in_a_padded_batch(smollm):
    english, chinese = smollm(PROMPTS)
    assert english == {"city": "Paris", "days": 3}
    jsonschema.validate(chinese, SCHEMA)


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "temperature": 5.0, "num_return_sequences": 3},
        {"num_beams": 3, "num_return_sequences": 2},
        {"prompt_lookup_num_tokens": 3},
    ],
    ids=["sampling", "beams", "assisted"],
)
def test_every_way_of_decoding_ends_valid_within_the_budget(smollm, options):
    documents = smollm(['{"city": 7, "days": "x"} is wrong. I spend 3 days in Paris. JSON:'], **options)
    assert len(documents) == options.get("num_return_sequences", 1)
    for document in documents:
        jsonschema.validate(document, SCHEMA)


def test_a_document_that_generate_cut_short_is_an_error(smollm):
    with pytest.raises(MaskwireError, match="sequence 0 stops before its document ends"):
        smollm(PROMPTS[:1], max_tokens=None, max_new_tokens=2)


def choices(*texts):
    vocabulary = byte_vocabulary()
    return GrammarLogitsProcessor(Grammar.from_bytes(compile_choice(texts, vocabulary).data, vocabulary))


def test_each_prompts_rows_copy_from_its_own_text():
    processor = GrammarLogitsProcessor(grammar_of({"type": "string"}), copy_from=["a b", "c"])
    allowed(processor, *[b"."] * 4)
    assert allowed(processor, *[b'."'] * 4) == [list(b"ab"), list(b"ab"), list(b"c"), list(b"c")]
    output = torch.tensor([list(row) for row in (b'."a"', b'."b"', b'."c"', b'."c"')])
    assert processor.decode(output) == ['"a"', '"b"', '"c"', '"c"']
    assert processor.spans(output) == [{"": (0, 1)}, {"": (2, 3)}, {"": (0, 1)}, {"": (0, 1)}]
    with pytest.raises(MaskwireError, match="2 texts for 3 rows"):
        processor.decode(output[:3])


def allowed(processor, *rows, width=300, dtype=torch.float32):
    scores = processor(torch.tensor([list(row) for row in rows]), torch.zeros(len(rows), width, dtype=dtype))
    return [row.isfinite().nonzero().flatten().tolist() for row in scores]


def test_rows_may_swap_places_and_go_back():
    processor, end = choices("ab", "cd"), byte_vocabulary().eos_ids[0]
    assert allowed(processor, b">", b">", dtype=torch.bfloat16) == [[97, 99], [97, 99]]
    assert allowed(processor, b">a", b">c") == [[98], [100]]
    assert allowed(processor, b">cd", b">ax") == [[end], [end]]
    assert allowed(processor, b">c", b">a") == [[100], [98]]
    with pytest.raises(TokenRejected, match="sequence 1 holds"):
        processor.decode(torch.tensor([list(b">cd"), list(b">ax")]))


def test_what_would_leave_the_output_unmasked_is_an_error():
    processor = choices("ab")
    with pytest.raises(MaskwireError, match="has masked nothing"):
        processor.decode(torch.tensor([[1]]))
    with pytest.raises(TokenRejected, match="forbids every token"):
        processor(torch.tensor([[62]]), torch.full((1, 300), -torch.inf))
    with pytest.raises(TokenRejected, match="put this processor last"):
        allowed(processor, b">x")
    with pytest.raises(MaskwireError, match="has 50 logits"):
        allowed(processor, b">", width=50)
    for prompt in (b"<", b">ab and then"):
        with pytest.raises(MaskwireError, match="another prompt"):
            allowed(processor, prompt)


def test_torch_stays_optional():
    code = "import sys; sys.modules['torch'] = None; import maskwire, device_agent; import maskwire.transformers"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stderr.strip().endswith("install maskwire[transformers]")
