"""Chooses the checks on a private source, and refuses it for what they find."""

from fedmeta.data.checks.overlaps import OverlappingShards
from fedmeta.data.checks.person_columns import PersonColumns
from fedmeta.data.readers.findings import Check, Findings
from fedmeta.data.readers.rows import SourceRows
from fedmeta.errors import InputError


def record_checks(rows: SourceRows, *, each_row_is_a_record: bool = False) -> list[Check]:
    """That no person is in several of a client's records."""
    layout = rows.layout
    if layout.record is not None:
        return []
    checks: list[Check] = [] if each_row_is_a_record else [PersonColumns(layout)]
    if rows.file_names and not layout.sliding_windows and not rows.is_text:
        checks.append(OverlappingShards(rows.file_names, layout))
    return checks


def refuse_objections(findings: Findings, name: str) -> None:
    if findings.objections:
        raise InputError("\n".join(f"{name}: {objection}" for objection in findings.objections))
