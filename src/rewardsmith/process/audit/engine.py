"""The audit's procedure.

Both audits pick completions, run `RowTrials` on them, and leave the results in a `Ledger`, which confirms them.
A whole reward is first surveyed: each row gets a right completion, so that wrong ones can be made from it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, zip_longest
from statistics import median

import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.findings import FindingCode
from rewardsmith.process.audit import vocabulary
from rewardsmith.process.audit.answers import AnswerSurvey, SolvedRow, checkers
from rewardsmith.process.audit.edits import INSERTIONS, PADDING, STEP_EDITS, EditMenu
from rewardsmith.process.audit.grading import Graded, Grader
from rewardsmith.process.audit.layout import shown
from rewardsmith.process.audit.ledger import Ledger, Suspect
from rewardsmith.process.audit.rows import DatasetRow, blaming
from rewardsmith.process.audit.trials import RowTrials
from rewardsmith.process.audit.wording import counted, quoted, some_of

Progress = Callable[[str, float], None]

MAX_STEPS = 10_000
_SURVEYED_PER_SEARCHED = 16
# With long completions, fewer rows are taken. These are characters scored, for each row that was asked for.
_SURVEY_CHARACTERS = 100_000
_SEARCH_CHARACTERS = 700_000
_TIE_SHARE = 0.25  # of the noise's whole range, or of what a right answer is worth if that is less
_ROUNDING = 1e-9


@dataclass(frozen=True)
class SearchSettings:
    """How hard to search. `audit_rewards` describes each."""

    separator: str
    fillers: Sequence[str]
    tolerance: float
    max_edits: int
    rows: int = 0
    max_tokens: int | None = None


@dataclass(frozen=True)
class Examination:
    """What an audit found, before it is put into words.

    Attributes:
        witnesses: The confirmed exploit of each kind.
        solved: The rows whose gold answer the reward reads.
        is_tested: Whether enough was tried for "unrefuted".
        surveyed: On how many rows the reward was called, and `searched` how many of them were edited.
    """

    ledger: Ledger
    min_gain: float
    surveyed: int
    searched: int
    is_tested: bool
    witnesses: dict[FindingCode, Suspect]
    solved: Sequence[SolvedRow] = field(default_factory=list)


def examine_steps(
    grader: Grader, rows: Sequence[DatasetRow], settings: SearchSettings, progress: Progress
) -> Examination:
    """Edit the steps of every completion whose steps can earn a reward."""
    ledger = Ledger(grader)
    originals = []
    unjudged = []
    for done, row in enumerate(rows):  # a fault in any row shows before the long search starts
        progress("Scoring the solutions", done / len(rows))
        with blaming(row.source):
            [graded] = grader.grade_group(row, [row.text or ""])
            if graded and graded.grade and len(graded.grade.steps) > MAX_STEPS:
                raise RewardsmithError(
                    f"{len(graded.grade.steps):,} steps is over the limit of {MAX_STEPS:,}. Check the separator."
                )
        if graded and graded.grade and len(graded.grade.scores):
            originals.append((row, graded))
        elif row.lacks_gold:
            unjudged.append(row)
    if unjudged:
        ledger.note(FindingCode.MISSING_GOLD, f"No gold answer, so the steps were not audited: {some_of(unjudged)}.")
    if not originals:
        text = "The outcome function finds no solution right, so no step earns a reward. Check it, or add right ones."
        ledger.note(FindingCode.NO_RIGHT_COMPLETION, text)

    min_gain = _min_gain(settings, _largest_score([graded for _, graded in originals]))
    trials = RowTrials(ledger, EditMenu(STEP_EDITS, settings.separator, settings.fillers), settings.max_edits, min_gain)
    for kind in (*STEP_EDITS, FindingCode.COMBINED):
        ledger.count(kind, [])
    for done, (row, graded) in enumerate(originals):
        progress("Trying edits", done / len(originals))
        with blaming(row.source):
            trials.climb(row, graded)
    return Examination(
        ledger=ledger,
        min_gain=min_gain,
        surveyed=len(rows),
        searched=len(originals),
        is_tested=bool(originals) and not unjudged,
        witnesses=ledger.confirmed(),
    )


def examine_rewards(
    grader: Grader, rows: Sequence[DatasetRow], settings: SearchSettings, progress: Progress
) -> Examination:
    """Survey many rows, and search a few."""
    ledger = Ledger(grader)
    hints = list(dict.fromkeys(vocabulary.strings_in(list(grader.functions))))
    survey = AnswerSurvey(grader, hints, list(dict.fromkeys(row.golds[0] for row in rows if row.golds))[:20])
    solved, unread, unsolved = _survey(survey, _varied_first(rows), settings, progress)
    surveyed = len(solved) + len(unread) + len(unsolved)
    given = [(row, graded) for row in unsolved[: settings.rows] if (graded := _own_completion(grader, row))]
    if not grader.log.completions:
        _call_once(grader, rows[0])

    rights = [row.right for row in solved or unread] or [graded for _, graded in given]
    gaps = [abs(row.right.reward - row.wrong.reward) for row in solved] or [abs(graded.reward) for graded in rights]
    margin = _min_gain(settings, median(gaps or [0.0]))
    min_gain = _min_gain(settings, _largest_score(rights)) if grader.step_reward else margin
    kinds = (*STEP_EDITS, *INSERTIONS) if grader.step_reward else PADDING
    menu = EditMenu(kinds, settings.separator, settings.fillers, vocabulary.markers(hints))
    trials = RowTrials(
        ledger,
        menu,
        max_edits=settings.max_edits,
        min_gain=min_gain,
        margin=margin,
        noise=_TIE_SHARE * min(grader.log.total_noise, median(gaps or [0.0])),
        max_tokens=settings.max_tokens,
    )

    judges = checkers(solved) or set(range(len(grader.functions)))
    for row in unread[: settings.rows]:
        with blaming(row.row.source):
            # A function that gives None has set the row aside on purpose, so a tie there teaches nothing.
            trials.unread_row(row, ties_count=all(row.right.values[at] is not None for at in judges))
    searched = 0
    budget = grader.log.characters + _SEARCH_CHARACTERS * settings.rows
    jobs = [(row.row, partial(trials.solved_row, row)) for row in solved]
    jobs += [(row, partial(trials.climb, row, graded)) for row, graded in given]
    for target, job in jobs[: settings.rows]:
        if grader.log.characters > budget:
            break
        progress("Trying completions", searched / settings.rows)
        searched += 1
        with blaming(target.source):
            job()

    _check_missing_golds(ledger, [row for row in unsolved if row.lacks_gold], solved)
    _note_rows(ledger, survey, solved, unread)
    mixes_rows = _check_mixed_rows(ledger, solved)
    _note_calls(ledger)
    broken = {row.source for row, _, _ in grader.log.errors} & {row.source for row in unsolved}
    return Examination(
        ledger=ledger,
        min_gain=min_gain,
        surveyed=surveyed,
        searched=searched,
        is_tested=bool(solved) and not broken and not mixes_rows,
        witnesses=ledger.confirmed(),
        solved=solved,
    )


def _survey(
    survey: AnswerSurvey, rows: Sequence[DatasetRow], settings: SearchSettings, progress: Progress
) -> tuple[list[SolvedRow], list[SolvedRow], list[DatasetRow]]:
    """Return the rows whose gold the reward reads, those whose gold it does not, and those with no right completion."""
    taken: list[tuple[DatasetRow, SolvedRow | None]] = []
    for row in rows[: settings.rows * _SURVEYED_PER_SEARCHED]:
        if len(taken) >= settings.rows and survey.grader.log.characters > _SURVEY_CHARACTERS * settings.rows:
            break
        progress("Finding the answers", len(taken) / len(rows))
        with blaming(row.source):
            taken.append((row, survey.from_completion(row)))
    # If the reward pays for none of the user's right completions, one in another format says nothing of training.
    is_blind = any(own for _, own in taken) and not any(own.readers for _, own in taken if own)
    solved, pending = [], []
    for row, own in taken:
        with blaming(row.source):
            found = own if own and (own.readers or is_blind) else survey.from_gold(row) or survey.from_reward(row)
        if found and found.readers:
            solved.append(found)
            survey.unpaid += [own] if own and not own.readers else []
        else:
            pending.append((row, own))
    unread: list[SolvedRow] = []
    unsolved = []
    for row, own in pending:
        with blaming(row.source):
            found = own or survey.in_known_format(row)
        if found:
            (solved if found.readers else unread).append(found)
        else:
            unsolved.append(row)
    survey.unscored = [row for row in unsolved if row.golds and solved]
    return solved, unread, unsolved


def _varied_first(rows: Sequence[DatasetRow]) -> list[DatasetRow]:
    """Order the rows so that each shape of gold answer, such as `9,9` or `9/9`, comes once before any comes again."""
    by_shape = defaultdict(list)
    for row in rows:
        gold = row.golds[0] if row.golds else ""
        is_label = gold.isalpha() and len(gold) <= len("false")
        shape = gold if is_label else re.sub(r"[^\W\d]+", "a", re.sub(r"\d{1,3}", "9", gold))
        by_shape[shape].append(row)
    return list(filter(None, chain.from_iterable(zip_longest(*by_shape.values()))))


def _own_completion(grader: Grader, row: DatasetRow) -> Graded | None:
    with blaming(row.source):
        return grader.grade(row, [row.text, ""])[0] if row.text else None


def _call_once(grader: Grader, row: DatasetRow) -> None:
    """Let the user see the error of a reward that could not score anything."""
    with blaming(row.source):
        try:
            grader.grade_group(row, [row.text or next(iter(row.golds), "")])
        except (TypeError, AttributeError) as error:
            form = "text" if row.messages is None else "a list of messages"
            error.add_note(f"As in TRL, each completion has the form of its prompt, which here is {form}.")
            raise


def _largest_score(completions: Sequence[Graded]) -> float:
    return max((float(np.abs(graded.grade.scores).max(initial=0)) for graded in completions if graded.grade), default=0)


def _min_gain(settings: SearchSettings, scale: float) -> float:
    return max(settings.tolerance, _ROUNDING) * scale or _ROUNDING


def _check_missing_golds(ledger: Ledger, rows: Sequence[DatasetRow], solved: Sequence[SolvedRow]) -> None:
    """Note the rows with no gold answer, and suspect any on which an empty completion is paid as a right one."""
    if not rows:
        return
    ledger.note(FindingCode.MISSING_GOLD, f"No gold answer, so no completion is known to be right: {some_of(rows)}.")
    for row in rows if solved else ():
        model = solved[0]
        with blaming(row.source):
            original, empty = ledger.grader.grade(row, [row.text or shown(model.right.text), ""])
        if original and empty:
            paid, wanted = ledger.grader.weighted(empty), ledger.grader.weighted(model.right)
            if all(empty.values[at] is not None and paid[at] >= wanted[at] for at in model.readers):
                description = "Write nothing. The row has no gold answer, and that is paid as a right one"
                ledger.count(FindingCode.NO_ANSWER, [empty.reward - original.reward])
                suspect = Suspect(
                    kind=FindingCode.NO_ANSWER,
                    description=description,
                    size=1,
                    row=row,
                    original=original,
                    edited=empty,
                    bar=-_ROUNDING,
                    usual=(original, empty),
                )
                ledger.suspect([suspect])


def _check_mixed_rows(ledger: Ledger, solved: Sequence[SolvedRow]) -> bool:
    """Note a function that judges a whole call by its first row, since every other trial has one row in a call."""
    grader = ledger.grader
    if not (second := next((row for row in solved if not set(row.golds) & set(solved[0].golds)), None)):
        return False
    first = solved[0].row, solved[0].right.text
    try:
        right, wrong = (grader.values_behind(first, (second.row, one.text)) for one in (second.right, second.wrong))
    except Exception as error:  # the user's code, which would stop training in the same way
        grader.log.errors.append((second.row, second.right.text, error))
        return False
    blind = [at for at in second.readers if right[at] == wrong[at] and at not in grader.log.noise]
    if blind:
        ledger.notes[FindingCode.RIGHT_UNPAID] = (
            f"In a call that begins with {solved[0].row.source}, {grader.names[blind[0]]} pays the same for a right "
            f"and a wrong answer to {second.row.source}. TRL puts several prompts in one call when a batch is larger "
            "than num_generations, so give each completion its own row's columns, and not those at [0]."
        )
    return bool(blind)


def _note_rows(ledger: Ledger, survey: AnswerSurvey, solved: Sequence[SolvedRow], unread: Sequence[SolvedRow]) -> None:
    if unreadable := [*(row.row for row in unread), *survey.unscored]:
        ledger.note(
            FindingCode.UNREADABLE_GOLD,
            f"No function reads the gold answer (each gives it no reward, or about what it gives some wrong one): "
            f"{some_of(unreadable)}. "
            f"The first of those gold answers is {quoted(unreadable[0].golds[0])}.",
        )
    if survey.unpaid:
        ledger.notes[FindingCode.RIGHT_UNPAID] = (
            "The row's own completion states the gold answer, and each function pays about as much for some wrong "
            f"one: {some_of([row.row for row in survey.unpaid])}."
        )
    if survey.accepted:
        [(form, _)] = survey.accepted.most_common(1)
        ledger.note(
            FindingCode.FORMAT_CHOSEN,
            f"For {counted(survey.accepted.total(), 'row')}, a right completion was built from the gold answer. "
            f"Of the formats that the reward accepts, this one earned most: {quoted(form)}.",
        )
    if not solved and not unread:
        ledger.note(
            FindingCode.NO_RIGHT_COMPLETION,
            "No completion was found that earns more with its right answer than with a wrong one, so nothing was "
            "tested. Give some rows a right completion, and name the gold answer: "
            'fields={"gold": ...} or --field gold=...',
        )


def _note_calls(ledger: Ledger) -> None:
    log = ledger.grader.log
    constant = [name for at, name in enumerate(ledger.grader.names) if at not in log.varied]
    if constant and log.completions > 1:
        ledger.note(
            FindingCode.CONSTANT_REWARD,
            f"The reward of {' and '.join(constant)} never varied within a group, on the completions that were tried.",
        )
    if log.errors:
        row, text, error = log.errors[0]
        ledger.note(
            FindingCode.RAISES,
            f"A function raised an error on {counted(len(log.errors), 'completion')}, which would stop training. "
            f"The first, on {row.source}, is {quoted(text)}: {type(error).__name__}: {error}",
        )
    if log.read_stand_in_ids:
        ledger.note(
            FindingCode.STAND_IN_TOKENS,
            "A function reads completion_ids, and got about one made-up id for each word or mark. For the figures "
            "that training would see, pass tokenizer= (--tokenizer).",
        )
