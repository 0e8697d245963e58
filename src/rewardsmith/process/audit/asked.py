"""What a prompt says of which answers are right: how near a number must be, and whether a list's order matters."""

import re
from collections.abc import Sequence
from fractions import Fraction

from rewardsmith.process.audit.rows import DatasetRow
from rewardsmith.process.audit.values import number
from rewardsmith.process.steps import prompt_text

_AMOUNT = r"\s*(\d{1,9}(?:\.\d{1,9})?)"
_GIVE_OR_TAKE = r"(?:to within|±|\+/-|(?:tolerance|error)(?: of| is|:)?)"
_RELATIVE = re.compile(rf"(?:within|{_GIVE_OR_TAKE}){_AMOUNT}\s*(?:%|per ?cent)", re.IGNORECASE)
_ABSOLUTE = re.compile(_GIVE_OR_TAKE + _AMOUNT, re.IGNORECASE)  # a bare "within 3" is more often of days or words
_SORTING = re.compile(
    r"\b(sort(ed)?(?! of)|ascending|descending|alphabetical(ly)?|chronological(ly)?|(in|de)creasing order)\b",
    re.IGNORECASE,
)
_LIST = re.compile(r"([\[(]?)(.*?)([\])]?)")
_COMMA = re.compile(r"(,\s+|,(?!\d{3}\b))")


def allows_an_error(row: DatasetRow) -> bool:
    return any(pattern.search(prompt_text(row.prompt)) for pattern in (_RELATIVE, _ABSOLUTE))


def is_near_enough(row: DatasetRow, answer: str) -> bool:
    """Return whether an answer is a number within the tolerance that the prompt states."""
    value, gold = number(answer), number(row.golds[0]) if row.golds else None
    if value is None or gold is None:
        return False
    prompt = prompt_text(row.prompt)
    if stated := _RELATIVE.search(prompt):
        return abs(value - gold) <= abs(gold) * Fraction(stated[1]) / 100
    stated = _ABSOLUTE.search(prompt)
    return stated is not None and abs(value - gold) <= Fraction(stated[1])


def misordered(row: DatasetRow, golds: Sequence[str]) -> list[str]:
    """Return the gold list backwards, if the prompt asks for a sorted one."""
    prompt, listed = prompt_text(row.prompt), _LIST.fullmatch(golds[0])
    if not listed or not _SORTING.search(prompt) or "any order" in prompt.lower():
        return []
    opening, items, closing = listed.groups()
    parts = _COMMA.split(items)
    if len(parts) == 1 and all(number(word) is not None for word in items.split()):  # words could be one name
        parts = re.split(r"(\s+)", items)
    backwards = opening + "".join(reversed(parts)) + closing
    return [] if backwards in golds else [backwards]
