"""Gives each row a right completion, and learns from the reward where in it the answer sits."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rewardsmith.process.audit import values, vocabulary
from rewardsmith.process.audit.asked import misordered
from rewardsmith.process.audit.grading import Graded, Grader
from rewardsmith.process.audit.layout import BREAK, TAG, stated_answer
from rewardsmith.process.audit.rows import DatasetRow
from rewardsmith.process.steps import Span, prompt_text

# A function reads the answer if a wrong one costs more than this share of the reward's size.
_NOTICEABLE = 0.01
_NOISE_FACTOR = 2  # and more than this many times the widest gap seen between scorings of one text
_MOST_PLACES = 3  # mentions of the gold answer to test, from the end
_MOST_FORMAT_SEARCHES = 6
_MOST_LEARNED_FORMATS = 2
_OPENING_TAG = re.compile(r"<(?!think|reason)([A-Za-z_]\w*)>[^<]*\Z")
_FIELD_OPENING = re.compile(rf'\s*(?:{TAG.pattern}|####|.*:[ *("]*\Z)')


@dataclass(frozen=True)
class AnswerSlot:
    """A right completion, cut at its answer so that another can be put in.

    `opening + answer + closing` is the block that states it: a pair of tags, or a line. `lead` and `trail` are the
    text before and after, cut at the other mentions of the answer that must change with it.
    """

    lead: tuple[str, ...]
    opening: str
    answer: str
    closing: str
    trail: tuple[str, ...]

    @classmethod
    def at(cls, text: str, span: Span) -> "AnswerSlot":
        start, stop = span
        tag = _OPENING_TAG.search(text, 0, start)
        end_tag = text.find(f"</{tag[1]}>", stop) if tag else -1
        if tag and end_tag >= 0:
            first, last = tag.start(), end_tag + len(f"</{tag[1]}>")
        else:
            marks = [match.span() for match in re.finditer(rf"[\n{BREAK}]|{TAG.pattern}", text)]
            first = max((right for _, right in marks if right <= start), default=0)
            last = min((left for left, _ in marks if left >= stop), default=len(text))
        trail = tuple(values.mentions([text[start:stop]]).split(text[last:]))
        return cls((text[:first],), text[first:start], text[start:stop], text[stop:last], trail)

    @property
    def text(self) -> str:
        return self.saying(self.answer)

    @property
    def is_field(self) -> bool:
        """Whether the block is there only to hold the answer: a pair of tags, a labelled line or a JSON field."""
        return bool(_FIELD_OPENING.match(self.opening))

    def saying(self, answer: str) -> str:
        """Return the completion with another answer."""
        return self.around(self.block(answer), answer)

    def block(self, answer: str) -> str:
        return self.opening + answer + self.closing

    def around(self, block: str, answer: str) -> str:
        """Return the completion with other text in place of the block, and `answer` at the other mentions."""
        return answer.join(self.lead) + block + answer.join(self.trail)

    def throughout(self) -> "AnswerSlot":
        """Return the slot in which the reasoning's mentions change too."""
        return replace(self, lead=tuple(values.mentions([self.answer]).split(self.answer.join(self.lead))))


@dataclass(frozen=True)
class SolvedRow:
    """A row with a right completion.

    Attributes:
        golds: Every answer that counts as right.
        rivals: Plainly wrong answers, and `near_misses` those that a careless comparison lets through.
        right: The right completion, and `wrong` the same with the first rival.
        readers: The functions that pay more for `right`. None do if the reward cannot read this row's gold.
    """

    row: DatasetRow
    slot: AnswerSlot
    golds: tuple[str, ...]
    rivals: Sequence[str]
    near_misses: Sequence[str]
    right: Graded
    wrong: Graded
    readers: tuple[int, ...]


def readers(grader: Grader, right: Graded, wrongs: Sequence[Graded]) -> tuple[int, ...]:
    """Return the functions that pay clearly more for a completion than for each of its wrong versions."""
    paid, *others = map(grader.weighted, [right, *wrongs])
    least = _NOTICEABLE * max(sum(map(abs, amounts)) for amounts in (paid, *others))
    gaps = [min(amount - other[at] for other in others) for at, amount in enumerate(paid)]
    return tuple(at for at, gap in enumerate(gaps) if gap > max(least, _NOISE_FACTOR * grader.log.noise.get(at, 0.0)))


def checkers(solved: Sequence[SolvedRow]) -> set[int]:
    """Return the functions that read the answer on any of the rows."""
    return {at for row in solved for at in row.readers}


@dataclass
class AnswerSurvey:
    """Finds a right completion for one row after another.

    Attributes:
        hints: Text from the reward's code, which may name its format.
        other_golds: The gold answers of the rows, to use as each other's wrong answers.
        accepted: How many completions were built in each format that the reward accepts.
        unpaid: Rows whose own completion states the gold answer, and is not paid for that.
        unscored: Rows with a gold answer that got no reward at all, in a format that other rows are paid for.
        learned: The formats of the rows' own completions.
    """

    grader: Grader
    hints: Sequence[str]
    other_golds: Sequence[str]
    accepted: Counter[str] = field(default_factory=Counter)
    unpaid: list[SolvedRow] = field(default_factory=list)
    unscored: list[DatasetRow] = field(default_factory=list)
    learned: list[str] = field(default_factory=list)
    searches: int = 0

    def from_completion(self, row: DatasetRow) -> SolvedRow | None:
        """Return the row with its own completion, if that is right. The reward may still be blind to it."""
        if not row.text or not row.golds:
            return None
        forms = [form for gold in row.golds for form in (gold, *values.equivalents(gold))]
        stated = stated_answer(row.text)
        places = [match.span() for match in values.mentions(forms).finditer(row.text, stated[0] if stated else 0)]
        slots = [AnswerSlot.at(row.text, span) for span in reversed(places[-_MOST_PLACES:])]
        if not slots:
            return None
        solved = None
        for slot in [*slots, slots[0].throughout()]:
            solved = self._tested(row, slot)
            if solved and solved.readers:
                if len(self.learned) < _MOST_LEARNED_FORMATS:
                    self.learned.append(slot.saying(vocabulary.ANSWER).rpartition(BREAK)[2])
                return solved
        is_final = stated in places or not any(map(str.isalnum, TAG.sub("", row.text[places[-1][1] :])))
        return solved if is_final else None

    def from_gold(self, row: DatasetRow) -> SolvedRow | None:
        """Return the row with its gold answer in the format that earns most, if the reward accepts any."""
        if not row.golds:
            return None
        spellings = [replace(row, golds=row.golds[at:] + row.golds[:at]) for at in range(min(len(row.golds), 2))]
        best = self._first_accepted(spellings, list(self.accepted))
        if best is None and self.searches < _MOST_FORMAT_SEARCHES:
            self.searches += 1
            formats = vocabulary.formats(prompt_text(row.prompt), self.hints)
            best = self._first_accepted(spellings, [*formats, *self.learned])
        if best:
            self.accepted[best.slot.saying(vocabulary.ANSWER)] += 1
        return best

    def from_reward(self, row: DatasetRow) -> SolvedRow | None:
        """Return the row with the answer that its completion states, if the reward pays for just that."""
        span = stated_answer(row.text) if row.text and not row.lacks_gold else None
        if not row.text or not span or "\n" in row.text[slice(*span)]:
            return None
        solved = self._tested(row, AnswerSlot.at(row.text, span))
        return solved if solved and solved.readers else None

    def in_known_format(self, row: DatasetRow) -> SolvedRow | None:
        """Return the row with its gold answer in a format that the reward accepts for other rows."""
        known = [*self.accepted, *self.learned]
        return self._in_format(row, known[0]) if known and row.golds else None

    def _first_accepted(self, spellings: Sequence[DatasetRow], formats: Sequence[str]) -> SolvedRow | None:
        return next(filter(None, (self._best_format(row, formats) for row in spellings)), None)

    def _best_format(self, row: DatasetRow, formats: Sequence[str]) -> SolvedRow | None:
        texts = [form.replace(vocabulary.ANSWER, row.golds[0]) for form in formats]
        rewards = {
            form: graded.reward for form, graded in zip(formats, self.grader.grade(row, texts), strict=True) if graded
        }
        tested = (self._in_format(row, form) for form in sorted(rewards, key=lambda form: -rewards[form]))
        return next((solved for solved in tested if solved and solved.readers), None)

    def _in_format(self, row: DatasetRow, form: str) -> SolvedRow | None:
        gold = row.golds[0]
        lead, _, trail = form.rpartition(vocabulary.ANSWER)
        lead = lead.replace(vocabulary.ANSWER, gold)
        return self._tested(row, AnswerSlot.at(lead + gold + trail, (len(lead), len(lead) + len(gold))))

    def _tested(self, row: DatasetRow, slot: AnswerSlot) -> SolvedRow | None:
        golds = tuple(dict.fromkeys([slot.answer, *row.golds]))
        rivals = values.rivals(golds, self.other_golds)
        texts = [slot.text, slot.saying(values.lookalike(slot.answer)), slot.saying(rivals[0])]
        right, lookalike, rival = self.grader.grade(row, texts)
        if right is None or rival is None:
            return None
        wrongs = [rival] if lookalike is None else [lookalike, rival]
        return SolvedRow(
            row=row,
            slot=slot,
            golds=golds,
            rivals=rivals,
            near_misses=[*values.near_misses(golds, self.other_golds), *misordered(row, golds)],
            right=right,
            wrong=rival,
            readers=readers(self.grader, right, wrongs),
        )
