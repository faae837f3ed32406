"""Describes one field for a hover, and explains a text with the automaton's graph. Both run in a sandbox."""

from dataclasses import asdict
from math import inf
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import quote

from compiler_worker.compiler import byte_vocabulary, compile_schema
from compiler_worker.options import options_for
from compiler_worker.sources import ConvertedSchema, split_source
from compiler_worker.verification.sampling import DocumentSampler
from maskwire import Grammar
from maskwire.debugger import examples, explain, state_graph
from maskwire.errors import MaskwireError
from maskwire.inspection.field_tree import FieldNode, field_tree
from maskwire.inspection.sources import source_of
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import respace
from maskwire.jsontools.pointers import ancestors, value_at
from maskwire.matching.file_format import read_sections
from maskwire.settings import SETTINGS_KEY
from maskwire.validator import Validator
from maskwire.versioning import inspection, linking
from maskwire_cli.lsp.analysis import SchemaAnswer, SchemaLoader, SchemaRequest
from maskwire_cli.project.file import ProjectEntry
from maskwire_cli.project.problems import ProblemPlacer, source_problem
from registry.ui.graph_layout import draw

MAX_SAMPLES = 5
MAX_SAMPLE_CHARS = 200
_DRAWS = 40
_NAMES_A_VALUE = ("default", "minimum", "maximum")
_WORDS = ("text", "文字")
_WHOLE = "urn:maskwire:edited"
_SOURCES = {
    "copied": "`copied`, a span of the text",
    "converted": "`converted`, computed from a span of the text",
    "chosen": "`chosen`, the best of its options",
    "written": "`written` freely by the model",
    "object": "each member has its own",
    "union": "each member has its own",
    "array": "its items have their own",
}


def describe_field(arguments: tuple[SchemaRequest, str | None, int]) -> SchemaAnswer:
    """Describes in Markdown the subschema at a pointer into the file, or for source code, at a line."""
    request, pointer, line = arguments
    loader = SchemaLoader(request)
    for entry in loader.entries():
        source = loader.read(entry)
        if (found := _subschema_at(source, entry.path.resolve(), pointer, line)) is not None and (
            text := loader.linked(source)
        ):
            loader.answer.content = _description(*text.load(), found)
            break
    return loader.answer


def _subschema_at(source: ConvertedSchema, path: Path, pointer: str | None, line: int) -> str | None:
    parts = [each for _, each in inspection.subschemas(source.schema) if f"/{SETTINGS_KEY}" not in each]
    here = {each: place for each in parts if (place := source.places.get(each)) and place.path.resolve() == path}
    if pointer is None:
        return next((each for each, place in here.items() if place.line == line), None)
    written = {place.pointer: each for each, place in here.items()}
    return next((written[each] for each in ancestors(pointer) if each in written), None)


def _description(whole: Any, references: dict[str, Any], pointer: str) -> str:
    """Compiles the subschema alone, with the options and the source that it has in the whole schema."""
    schema = whole
    if pointer:
        around = (value_at(whole, each) for each in ancestors(pointer)[1:])
        inherited = [found for each in around if isinstance(each, dict) and (found := source_of(each))]
        settings = asdict(options_for(whole, {})) | ({"source": inherited[0]} if inherited else {})
        schema = {"$ref": f"{_WHOLE}#{quote(pointer)}", SETTINGS_KEY: settings}
        references = references | linking.linked(True, {_WHOLE: whole})
    artifact = compile_schema(schema, byte_vocabulary(), references=references)
    grammar = Grammar.from_bytes(artifact.data, byte_vocabulary())
    size = len(artifact.data) - len(read_sections(artifact.data)[1]["SRCE"])
    root = field_tree(schema, references)
    samples = _samples(grammar.grant(grammar.grants), root, Validator(schema, references))
    lines = [
        f"**Source:** {_SOURCES[root.kind]}",
        f"**States:** {artifact.states:,}",
        f"**Size:** {size:,} bytes alone, without a model's token masks",
    ]
    shown = "\n".join(samples[:MAX_SAMPLES])
    return "  \n".join(lines) + (f"\n\nSample values:\n```json\n{shown}\n```" if samples else "")


def _samples(grammar: Grammar, field: FieldNode, validator: Validator) -> list[str]:
    """Returns valid values: first those that the schema names, and random ones only where a rule shapes them."""
    parts = field.summary.parts
    named = [each for part in parts if isinstance(part.get("examples"), list) for each in part["examples"]]
    named += [*field.options, *(part[name] for part in parts for name in _NAMES_A_VALUE if name in part)]
    texts = [jsontext.dumps(each) for each in (*named, *_WORDS * (field.kind in ("copied", "written")))]
    texts += examples(grammar).accepted
    if field.has_pattern or field.kind == "converted":
        sampler = DocumentSampler(grammar, Random(0))
        texts += sorted({sampler.document().decode() for _ in range(_DRAWS)}, key=lambda text: (len(text), text))
    values = (jsontext.loads(text, last_key_wins=True) for text in texts if len(text) <= MAX_SAMPLE_CHARS)
    return list(dict.fromkeys(respace(jsontext.dumps(value)) for value in values if validator.is_valid(value)))


def explain_text(arguments: tuple[SchemaRequest, str, int]) -> SchemaAnswer:
    """Gives the `explanation` of a text, the `drawing` of the graph, and the `place` of the keyword that forbids it.

    If the file has several schemas, it takes the one at a line, and gives its `name`.
    """
    request, text, line = arguments
    loader = SchemaLoader(request)
    entries = request.project.entries_in(request.entry.path) or loader.entries() or [request.entry]
    entry = min(entries, key=lambda each: _distance(loader, each, line)) if len(entries) > 1 else entries[0]
    source = loader.read(entry)
    if linked := loader.linked(source):
        schema, references = linked.load()
        data = compile_schema(schema, byte_vocabulary(), references=references).data
        grammar = Grammar.from_bytes(data, byte_vocabulary())
        found, graph = explain(grammar, text), state_graph(grammar)
        drawing = draw(
            graph, {node for step in found.path for node in step.nodes}, found.path[-1].nodes if found.path else ()
        )
        boxes = [
            asdict(box)
            | {"head": box.head, "height": box.height, "middles": list(map(box.middle_of, range(len(box.rows))))}
            for box in drawing.boxes
        ]
        reason = found.reason or found.deferred
        placer = ProblemPlacer(source, entry.path, references)
        place = placer.at(reason.schema_pointer, "note", "", "") if reason and reason.schema_pointer else None
        loader.answer.content = {
            "name": (split_source(entry.file)[1] or entry.name) if len(entries) > 1 else None,
            "explanation": found,
            "drawing": asdict(drawing) | {"boxes": boxes, "is_whole": graph.is_whole},
            "place": place and {"path": str(Path(place.path).resolve()), "line": place.line, "pointer": place.pointer},
        }
    return loader.answer


def _distance(loader: SchemaLoader, entry: ProjectEntry, line: int) -> float:
    """Returns how many lines lie between a line and a schema's own text. What it refers to does not count."""
    try:
        places = loader.read(entry).places
    except MaskwireError as error:
        problem = source_problem("error", error, entry.path)
        return abs(problem.line - line) if Path(problem.path) == entry.path else inf
    own = (place for pointer, place in places.items() if not pointer.startswith(("/$defs", "/definitions")))
    return min((abs(each.line - line) for each in own if each.path.resolve() == entry.path.resolve()), default=inf)
