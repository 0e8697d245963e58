"""Chooses the document for a record, and renders it."""

from typing import Any, cast

from rewardsmith.core.views import Viewable
from rewardsmith.report.audit import audit_document
from rewardsmith.report.document import Document
from rewardsmith.report.terminal import plain_text


def as_text(record: Viewable) -> str:
    return plain_text(document_of(record, for_page=False))


def as_page(record: Viewable) -> str:
    from rewardsmith.report.page import render_page  # Jinja is slow to import

    return render_page(document_of(record, for_page=True))


def document_of(record: Viewable, for_page: bool) -> Document:
    """Return what a record's view says. Pictures take time, so they are made only `for_page`."""
    # Told apart by name, since importing every kind of record would slow each command.
    kind, shown = type(record).__name__, cast(Any, record)
    if kind == "Comparison":
        from rewardsmith.report.compare import comparison_document

        return comparison_document(shown, for_page)
    if kind == "Preview":
        from rewardsmith.report.preview import preview_document

        return preview_document(shown, for_page)
    if kind == "Fix":
        from rewardsmith.report.fix import fix_document

        return fix_document(shown, for_page)
    if kind == "RewardReport":
        from rewardsmith.report.reward_audit import reward_audit_parts

        return audit_document(shown, reward_audit_parts(shown, for_page))
    if kind == "RunReport":
        from rewardsmith.report.run_audit import run_audit_parts

        return audit_document(shown, run_audit_parts(shown, for_page))
    from rewardsmith.report.env_audit import env_audit_parts

    return audit_document(shown, env_audit_parts(shown, for_page))
