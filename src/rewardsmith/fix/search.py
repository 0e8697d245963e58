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
from rewardsmith.fix.accounts import (
    NOT_SEPARATED,
    NOTHING_TO_RANK,
    advice,
    inseparable_pair,
    repaid,
    what_is_left,
    why_none_survived,
    worst_pairs,
)
from rewardsmith.fix.drafting.drafts import Drafter
from rewardsmith.fix.drafting.weights import MARGINS, as_drafted, settled
from rewardsmith.fix.ledger import TermLedger
from rewardsmith.fix.paying.edits import TermEdit
from rewardsmith.fix.paying.signals import StepSignal
from rewardsmith.fix.records import Fix
from rewardsmith.fix.subjects.base import FixSubject

_PASSED = (Verdict.SAFE, Verdict.UNREFUTED)
_TRIES_A_DRAFT = 3
_FEWEST_AUDITS, _MOST_AUDITS = 2, 24
_LEAST_SHARE, _USUAL_SHARE = 0.25, 0.4  # of the time, for an audit. One that finds an exploit ends early
_WIDE_MARGIN = 0.8
_ALTERNATIVES = 3
_NEAR = 0.5  # of the regret as written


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
                fixes[edits] = self.audited(draft.name, edits, is_timed=False) if is_due else self.record(edits)
        kept = [other for other in fixes.values() if other.report is None or other.report.verdict in _PASSED]
        return [other for other in kept if self._ranks_rightly(other.edits)]

    def audited(self, draft: str, edits: tuple[TermEdit, ...], is_timed: bool = True) -> Fix:
        """Audit a draft's edits, in the time that is left if that counts, and learn from any exploit."""
        ledger, number = self._ledger, len(self._checked) + 1

        def progress(stage: str, fraction: float) -> None:
            if self._progress:
                self._progress(f"Auditing edit {number}. {stage}", min(1 - self._share_left, 1.0))

        share = float(np.clip(self._share_left, _LEAST_SHARE, _USUAL_SHARE)) if is_timed else _USUAL_SHARE
        report = self._subject.check(ledger.edited(edits), ledger, share * self._seconds, progress)
        self._checked[edits] = report
        fix = self.record(edits)
        if report.verdict not in _PASSED:
            self._lost[draft] += 1
            self._read_episodes(ledger.signals)
        return fix

    def record(self, edits: Sequence[TermEdit], pair: tuple[int, int] | None = None) -> Fix:
        """Return a fix with these edits. It shows the pair that the reward as written ranks worst, or another."""
        ledger, subject = self._ledger, self._subject
        pair = pair or next(iter(worst_pairs(ledger, ())), None)
        honest, exploit = [repaid(ledger, edits, number) for number in pair] if pair else (None, None)
        return Fix(
            outcome="fixed" if edits else "unchanged",
            reason=what_is_left(ledger, edits),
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
        before, bare = self._subject.report, replace(self.record(()), exploit=None, honest=None)
        if before.verdict in _PASSED and not (before.finding(FindingCode.TRAP) and self._ledger.rankings):
            return replace(bare, reason=f"The reward audits as {before.verdict}, with no exploit to remove.")
        if self._ledger.rankings and not before.finding(FindingCode.TASK_NOT_DONE):
            return None
        return replace(bare, outcome="failed", reason=NOTHING_TO_RANK, report=None)

    def _must_stop(self) -> bool:
        return len(self._checked) >= (_FEWEST_AUDITS if self._share_left < _LEAST_SHARE else _MOST_AUDITS)

    @property
    def _share_left(self) -> float:
        return 1 - (time.time() - self._began) / self._seconds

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

    def _failure(self) -> Fix:
        """Return why nothing survived, with the edit that came nearest as its alternative."""
        ledger, before = self._ledger, self._subject.report
        last, reason = next(reversed(self._checked), ()), NOT_SEPARATED
        pair = None if self._subject.is_random else inseparable_pair(ledger, list(self._drafter.drafts()), last)
        if pair is None:
            reason = why_none_survived(ledger, len(self._checked), next(self._proposals(), None) is not None)
        regrets = {edits: report.regret for edits, report in self._checked.items() if report.verdict is Verdict.UNSAFE}
        nearest = min(regrets, key=regrets.__getitem__, default=None)
        near = [self.record(nearest)] if nearest and regrets[nearest] < _NEAR * before.regret else []
        reason += advice(ledger, before, near[0].report if near else None)
        return replace(self.record((), pair), outcome="failed", reason=reason, report=None, alternatives=tuple(near))
