"""Runs as a script in a checkout of an earlier release, so it uses only names that the release has.

The arguments are a model's path and a schema. Each input line is a text in JSON, and each output line is its result.
"""

import json
import sys
from time import process_time

from compiler_worker import compile_schema
from device_agent import Model
from maskwire import Grammar, Vocabulary


def main(path: str, schema: str) -> None:
    vocabulary = Vocabulary.from_gguf(path)
    grammar = Grammar.from_bytes(compile_schema(json.loads(schema), vocabulary).data, vocabulary)
    with Model(path, threads=1) as model:
        for line in sys.stdin:
            started = process_time()
            result = model.generate(grammar, json.loads(line))
            valid, cpu = result.status == "valid", process_time() - started
            print(json.dumps([result.document if valid else result.partial, valid, cpu]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
