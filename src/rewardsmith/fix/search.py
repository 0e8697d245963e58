"""The course of a fix: draft, settle the weights, audit, add what the audit found, and draft again."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from rewardsmith.audit.records import EnvReport
from rewardsmith.core.budget import Progress
from rewardsmith.core.findings import FindingCode
from rewardsmith.core.report import Verdict
from rewardsmith.fix.drafting.drafts import Drafter
from rewardsmith.fix.drafting.weights import MARGINS, as_drafted, settled
from rewardsmith.fix.ledger import TermLedger
from rewardsmith.fix.paying.edits import TermEdit
from rewardsmith.fix.paying.signals import StepSignal
from rewardsmith.fix.records import Fix, Repaid
from rewardsmith.fix.subjects.base import FixSubject

_PASSED = (Verdict.SAFE, Verdict.UNREFUTED)
_TRIES_A_DRAFT = 3
_FEWEST_AUDITS, _MOST_AUDITS = 4, 24  # time stops it only in between, so that a busy machine finds the same fix
_SHARE_FOR_AN_AUDIT = 0.4  # of the time. One that finds an exploit ends early
_WIDE_MARGIN = 0.8
_ALTERNATIVES = 3
_PAIRS_TRIED = 5


class FixSearch:
    """Finds edits that survive an audit.

    Args:
        subject: The reward.
        seconds: About how long to try.
        progress: Told what is happening.
    """

    def __init__(self, subject: FixSubject, seconds: float, progress: Progress | None = None) -> None:
        self._subject, self._seconds, self._progress = subject, seconds, progress
        self._began = time.time()
        self._checked: dict[tuple[TermEdit, ...], EnvReport] = {}
        self._lost: Counter[str] = Counter()
        self._read_episodes({})

    def first(self) -> Fix:
        """Return the first fix that survives, or why there is none."""
        if (needless := self._if_nothing_to_do()) is not None:
            return needless
        unsettled = None
        while not self._must_stop() and (chosen := next(self._proposals(), None)):
            fix = self.audited(*chosen)
            assert fix.report
            if fix.report.verdict in _PASSED:
                return fix
            unsettled = unsettled or (fix if fix.report.verdict is Verdict.INCONCLUSIVE else None)
        return unsettled if unsettled and self._ranks_rightly(unsettled.edits) else self._failure()

    def others(self, fix: Fix, audited: bool) -> list[Fix]:
        """Return further fixes. If they are to be `audited`, only survivors are, and other sizes are tried too."""
        if not self._ledger.rankings:
            return []
        drafts = [*islice(self._drafter.drafts(), _ALTERNATIVES + 1), *(self._drafter.resized() if audited else ())]
        fixes: dict[tuple[TermEdit, ...], Fix] = {}
        for draft in drafts:
            edits = settled(self._ledger, draft)
            if edits and edits != fix.edits and edits not in fixes:
                is_due = audited and edits not in self._checked
                fixes[edits] = self.audited(draft.name, edits) if is_due else self.record(edits)
        kept = [other for other in fixes.values() if other.report is None or other.report.verdict in _PASSED]
        return [other for other in kept if self._ranks_rightly(other.edits)]

    def audited(self, draft: str, edits: tuple[TermEdit, ...]) -> Fix:
        ledger, number = self._ledger, len(self._checked) + 1

        def progress(stage: str, fraction: float) -> None:
            if self._progress:
                self._progress(f"Auditing edit {number}. {stage}", (time.time() - self._began) / self._seconds)

        report = self._subject.check(ledger.edited(edits), ledger, _SHARE_FOR_AN_AUDIT * self._seconds, progress)
        self._checked[edits] = report
        fix = self.record(edits)
        if report.verdict not in _PASSED:
            self._lost[draft] += 1
            self._read_episodes(ledger.signals)
        return fix

    def record(self, edits: Sequence[TermEdit], pair: tuple[int, int] | None = None) -> Fix:
        """Return a fix with these edits. It shows the pair that the reward as written ranks worst, or another."""
        ledger, subject = self._ledger, self._subject
        pair = pair or next(iter(self._worst_pairs(())), None)
        honest, exploit = [_repaid(ledger, edits, number) for number in pair] if pair else (None, None)
        return Fix(
            outcome="fixed" if edits else "unchanged",
            reward=ledger.edited(edits),
            before=subject.report,
            report=self._checked.get(tuple(edits)) if edits else subject.report,
            exploit=exploit,
            honest=honest,
            user_code=subject.code,
            env_makers=subject.env_makers,
        )

    def finished(self, fix: Fix, alternatives: Sequence[Fix]) -> Fix:
        seconds = time.time() - self._began
        return replace(fix, alternatives=tuple(alternatives), audits=len(self._checked), seconds=seconds)

    def _read_episodes(self, earlier: Mapping[str, StepSignal]) -> None:
        """Edits that were already made may read `earlier` signals that were made for them."""
        self._ledger: TermLedger = self._subject.ledger()
        self._ledger.signals |= {name: signal for name, signal in earlier.items() if name not in self._ledger.signals}
        if self._ledger.rankings:
            self._drafter = Drafter(self._subject, self._ledger)

    def _if_nothing_to_do(self) -> Fix | None:
        before = self._subject.report
        if before.verdict in _PASSED and not (before.finding(FindingCode.TRAP) and self._ledger.rankings):
            reason = f"The reward audits as {before.verdict}, with no exploit to remove."
            return replace(self.record(()), reason=reason, exploit=None, honest=None)
        if self._ledger.rankings and not before.finding(FindingCode.TASK_NOT_DONE):
            return None
        reason = (
            "The audit found no episode that does the task better than another, so there is nothing to rank. Audit "
            "again with more steps= (--steps), or with honest= (--honest): a policy, a model or demonstrations."
        )
        return replace(self.record(()), outcome="failed", reason=reason, report=None, exploit=None, honest=None)

    def _must_stop(self) -> bool:
        is_late = time.time() - self._began > (1 - _SHARE_FOR_AN_AUDIT) * self._seconds
        return len(self._checked) >= (_FEWEST_AUDITS if is_late else _MOST_AUDITS)

    def _proposals(self) -> Iterator[tuple[str, tuple[TermEdit, ...]]]:
        """Yield the settled edits of each draft that has not lost too often. One that has lost gets a wider margin."""
        for draft in self._drafter.drafts():
            if self._lost[draft.name] >= _TRIES_A_DRAFT:
                continue
            edits = settled(self._ledger, draft)
            if edits in self._checked:
                edits = settled(self._ledger, draft, (_WIDE_MARGIN, *MARGINS))
            if edits is None and self._subject.is_random:  # a pair may owe its order to luck, so let an audit judge
                edits = as_drafted(draft)
            if edits and edits not in self._checked:
                yield draft.name, edits

    def _ranks_rightly(self, edits: Sequence[TermEdit]) -> bool:
        values = self._ledger.values(edits)
        good, bad = self._ledger.pairs(values)
        return self._subject.is_random or bool((values[good] > values[bad]).all())

    def _worst_pairs(self, edits: Sequence[TermEdit]) -> list[tuple[int, int]]:
        """Return pairs of a good and a bad episode, with those that the reward ranks worst first."""
        if not self._ledger.rankings:
            return []
        values = self._ledger.values(edits)
        good, bad = self._ledger.pairs(values)
        # Their returns are shown up to the cut-off, so a pair that differs only in the guess beyond it comes last.
        shown = self._ledger.returns(self._ledger.task * self._ledger.real)
        order = np.lexsort((values[good] - values[bad], shown[good] <= shown[bad]))
        return [(int(good[row]), int(bad[row])) for row in order]

    def _failure(self) -> Fix:
        ledger, drafts = self._ledger, list(self._drafter.drafts())
        last = next(reversed(self._checked), ())
        pairs = self._worst_pairs(last)
        for pair in () if self._subject.is_random else pairs[:_PAIRS_TRIED]:
            if all(settled(ledger, draft, only=pair) is None for draft in drafts):
                reason = "No edit of its terms, and no cost made of what a step shows, separates these two episodes."
                break
        else:
            pair, count = pairs[0], len(self._checked)
            reason = (
                f"No edit ranks all {len(ledger.episodes)} known episodes rightly at once. These two are ranked worst."
            )
            if next(self._proposals(), None):
                reason = f"Time ran out after {count} audits, each of which found an exploit. Allow more with seconds=."
            elif count:
                reason = f"Each of {count} edits had an exploit of its own, and no other ranks them all rightly."
        if not ledger.anatomy.task_terms and not ledger.anatomy.task:
            reason += " If the task knows of something that the env does not report, log that as a term of the reward."
        return replace(self.record((), pair), outcome="failed", reason=reason, report=None)


def _repaid(ledger: TermLedger, edits: Sequence[TermEdit], number: int) -> Repaid:
    episode, length = ledger.episodes[number], ledger.lengths[number]

    def worth(paid: np.ndarray) -> float:
        return float(paid[number, :length] @ ledger.discounts[number, :length])

    terms = {term: (worth(ledger[term]),) * 2 for term in ledger.anatomy.terms}
    for edit in edits:
        before, now = terms.get(edit.term, (0.0, 0.0))
        terms[edit.term] = before, worth(ledger.paid(edit)) + (0.0 if edit.replaces else now)
    return Repaid(
        start=episode.start,
        actions=list(episode.actions),
        terminated=bool(episode.steps.terminated[-1]),
        task_return=worth(ledger.task),
        before=ledger.reward[number, :length].tolist(),
        after=ledger.rewards(edits)[number, :length].tolist(),
        terms=terms,
    )
