"""Reads a stored case, and says which cases are the same."""

import unicodedata
from typing import cast

import msgspec

from maskwire.jsontools import jsontext
from maskwire.labels.examples import Example
from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.uplink import CaseKind, CaseState, ReportedCase, ReviewCaseInfo
from registry.db.tables.uplink import ReviewCase

DELETED = "deleted"


def text_hash(text: str) -> str:
    """Texts that differ only in letter case, spaces or the width of their characters have the same hash."""
    return sha256_hex("".join(unicodedata.normalize("NFKC", text).casefold().split()).encode())


def wording_hash(case: ReportedCase) -> str:
    """Returns the hash of the text with one mark in place of each stand-in."""
    edges = [0, *(edge for span in sorted(case.stand_ins) for edge in span), len(case.text)]
    return text_hash("\0".join(case.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)))


def report_of(row: ReviewCase) -> ReportedCase:
    return msgspec.json.decode(row.report, type=ReportedCase)


def example_of(row: ReviewCase) -> Example:
    case = report_of(row)
    return Example(case.text, jsontext.loads(row.label or row.document), case.reference_time, f"case {row.id}")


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
