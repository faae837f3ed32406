"""`maskwire explain` shows what a schema allows after a text, with no server."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from device_agent.generation.active_grammars import ActiveGrammars
from device_agent.store.reader import StoreReader
from maskwire import Grammar
from maskwire.debugger import Examples, Explanation, examples, explain, state_graph
from maskwire.debugger.explanation import MAX_TEXT_BYTES, SHOWN_TOKENS
from maskwire.debugger.reasons import Reason
from maskwire_cli.commands._shared.guards import grant_option
from maskwire_cli.commands._shared.schema_files import read_schema_file, read_vocabulary, schema_options
from maskwire_cli.render.output import json_option, print_result
from maskwire_cli.render.tables import format_table

_PATH = click.Path(path_type=Path)
_SHOWN_STEPS = 30


@click.command("explain")
@click.argument("schema")
@click.argument("text", required=False)
@click.option("--model", type=_PATH, metavar="GGUF", help="List this model's tokens. Default: single bytes.")
@click.option("--dir", "directory", type=_PATH, help="A device's store; SCHEMA is then the name of one that it runs.")
@click.option("--graph", is_flag=True, help="Print the state graph for Graphviz, with the text's path in bold.")
@click.option("--tokens", type=click.IntRange(1), default=SHOWN_TOKENS, show_default=True, help="Tokens to list.")
@grant_option
@schema_options
@json_option
def command(
    schema: str,
    text: str | None,
    model: Path | None,
    directory: Path | None,
    graph: bool,
    tokens: int,
    grant: tuple[str, ...],
    encoding: str | None,
    defer: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show what may follow TEXT under the schema in the file SCHEMA, or which keyword forbids it.

    TEXT is partial output, or - for standard input. Exits 1 if it is refused. With no TEXT, shows small examples.
    """
    if model and directory:
        raise click.UsageError("a device has its own model, so give only one of --model and --dir")
    if directory and (encoding or defer):
        raise click.UsageError("--encoding and --defer are for a schema file, so they cannot be used with --dir")
    if directory:
        grammar = ActiveGrammars(StoreReader(directory)).get(schema).grammar
    else:
        grammar = _compiled(read_schema_file(schema, encoding, defer).schema, model)
    grammar = grammar.grant(grant)
    if text == "-":
        text = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1).decode("utf-8-sig", errors="replace").rstrip("\r\n")
    found, states = explain(grammar, text or "", tokens=tokens), state_graph(grammar)
    if graph:
        print_result(as_json, asdict(states), states.dot(node for step in found.path for node in step.nodes))
    elif text is None:
        shown = examples(grammar)
        print_result(as_json, asdict(shown), _examples(shown))
    else:
        print_result(as_json, asdict(found), _explanation(found, {node.id: node.label for node in states.nodes}))
    sys.exit(1 if found.reason or found.deferred else 0)


def _compiled(schema: object, model: Path | None) -> Grammar:
    from compiler_worker.compiler import byte_vocabulary, compile_schema

    vocabulary = read_vocabulary(model) if model else byte_vocabulary()
    return Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)


def _reason(reason: Reason) -> str:
    where = f" (in the schema at {reason.schema_pointer})" if reason.schema_pointer else ""
    return f"{reason.keyword}{where}, at {reason.pointer or 'the root'}: {reason.message}"


def _explanation(found: Explanation, labels: dict[int, str]) -> str:
    rows = [
        (step.text[:40], step.pointer or "(root)", "; ".join(labels.get(node, f"#{node}") for node in step.nodes[:3]))
        for step in found.path
        if step.text not in ",:"
    ]
    lines = [format_table(("Text", "Place", "State"), rows[-_SHOWN_STEPS:], "At the start."), ""]
    if found.reason:
        lines += [f"Refused: {found.refused[:60]}", f"Forbidden by {_reason(found.reason)}", ""]
    if found.allowed:
        more = " …" * (found.allowed_count > len(found.allowed))
        tokens = " ".join(json.dumps(token.text, ensure_ascii=False) for token in found.allowed)
        lines.append(f"Allowed next ({found.allowed_count:,}): {tokens}{more}")
    if found.deferred:
        lines.append(f"The masks allow it, but the check after generation refuses it by {_reason(found.deferred)}")
    elif found.is_complete:
        lines.append("The document can end here.")
    else:
        lines.append(f"Shortest completion (at most {found.distance:,} tokens): {found.completion}")
    return "\n".join(lines)


def _examples(shown: Examples) -> str:
    lines = [f"Accepted: {text}" for text in shown.accepted]
    return "\n".join(lines + [f"Rejected: {each.text}\n  by {_reason(each.reason)}" for each in shown.rejected])
