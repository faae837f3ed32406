"""Reads a stored case, and says which cases are the same."""

import re
import unicodedata
from typing import cast

import msgspec

from maskwire.extraction_tasks import ExtractedField, Extraction
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import leaves, value_at
from maskwire.labels.examples import Example, stated
from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.uplink import CaseField, CaseKind, CaseState, ReportedCase, ReviewCaseInfo
from registry.db.tables.uplink import ReviewCase

DELETED = "deleted"

# A sign within a number, as in 1.5 or 9:30, is part of its value.
_PUNCTUATION = re.compile(r"""(?<!\d)[.,:]|[.,:](?!\d)|[;!?'"()。、“”‘’「」《》]""")
_REASONS = {
    "uncertain": "the model was not sure",
    "not_allowed": "the schema does not allow this value",
    "not_stated": "the model found no value, and the schema needs one",
    "not_granted": "the guard stopped this value, because the call had no grant for it",
    "guard": "the semantic guard stopped this text",
    "unconfirmed": "the guard held this call, because it followed untrusted text, which is not shown here",
}


def text_hash(text: str) -> str:
    """Texts that differ only in letter case, spaces, punctuation or the width of characters have the same hash."""
    plain = _PUNCTUATION.sub("", unicodedata.normalize("NFKC", text).casefold())
    return sha256_hex("".join(plain.split()).encode())


def wording_hash(case: ReportedCase) -> str:
    """Returns the hash of the text with one mark in place of each stand-in."""
    edges = [0, *(edge for span in sorted(case.stand_ins) for edge in span), len(case.text)]
    return text_hash("\0".join(case.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)))


def report_of(row: ReviewCase) -> ReportedCase:
    return msgspec.json.decode(row.report, type=ReportedCase)


def example_of(row: ReviewCase) -> Example:
    case = report_of(row)
    return Example(case.text, jsontext.loads(row.label or row.document), case.reference_time, f"case {row.id}")


def is_mended(row: ReviewCase) -> bool:
    return bool(stated(example_of(row).document) != stated(jsontext.loads(row.document)))


def extraction_of(row: ReviewCase) -> Extraction:
    """Returns the case as the editor takes it. What the device said of a value holds until a reviewer changes it."""
    case, reported, fields = report_of(row), jsontext.loads(row.document), {}
    values = dict(leaves(example_of(row).document))
    for pointer, value in (dict.fromkeys([] if row.label else case.fields) | values).items():
        known = case.fields.get(pointer) if value == value_at(reported, pointer) else None
        span, confidence, reason, guess = msgspec.structs.astuple(known or CaseField())
        message = _REASONS.get(reason, f"flagged: {reason}".replace("_", " ")) if reason else ""
        message = message if guess is None else f"the model had {'no value' if guess == 'null' else guess}"
        fields[pointer] = ExtractedField(jsontext.dumps(value), span, confidence, bool(reason), message)
    return Extraction(fields, mentions=case.mentions)


def describe(row: ReviewCase) -> ReviewCaseInfo:
    case = report_of(row)
    return ReviewCaseInfo(
        id=row.id,
        kind=cast(CaseKind, row.kind),
        state=cast(CaseState, row.state),
        confidence=row.confidence,
        text=case.text,
        document=msgspec.Raw(row.label or row.document),
        reference_time=case.reference_time,
        fields=case.fields,
        stand_ins=case.stand_ins,
        version=row.version,
        device=row.device,
        received_at=row.received_at,
        decided_by=row.decided_by,
    )
