"""Hooks for schemathesis, which loads them in its own process."""

import itertools
import json
import os

import schemathesis

# Made-up values nearly all end at the first check, so every other request gets real ones, to go further.
_REAL = {"name": "ticket", "subject": "ticket", "version": "1.0.0", "schema_id": 1, "job_id": 1}
_REAL_FIELDS = {"old": "1.0.0", "new": "latest", "version": "1.0.0", "compatibility": "FULL"}
_turns = itertools.count()


@schemathesis.hook
def before_call(context, case, kwargs):
    parameters = case.path_parameters or {}
    if next(_turns) % 2:
        real = _REAL | ({"version": "1"} if case.path.startswith("/confluent") else {})
        parameters.update({key: real[key] for key in parameters if key in real})
        if isinstance(case.body, dict):
            _make_real(case.body, case.path)
    if parameters.get("name") == os.environ["FUZZER_TOKEN_NAME"]:
        parameters["name"] = "another"


def _make_real(body, path):
    body.update({key: _REAL_FIELDS[key] for key in body if key in _REAL_FIELDS})
    if "schema" in body:
        body.pop("version", None)
        schema = body["schema"] if isinstance(body["schema"], dict) else {"const": body["schema"]}
        if path.startswith("/confluent"):
            body.update(schema=json.dumps(schema, default=repr), schemaType="JSON", metadata=None, ruleSet=None)
        else:
            body["schema"] = schema
