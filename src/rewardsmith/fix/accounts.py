"""What a fix tells of itself: the two episodes that it shows, and why it failed if it did."""

from collections.abc import Sequence

import numpy as np

from rewardsmith.audit.diagnose.blame import CLIP
from rewardsmith.audit.records import EnvReport
from rewardsmith.fix.drafting.weights import Draft, settled
from rewardsmith.fix.ledger import TermLedger
from rewardsmith.fix.paying.edits import TermEdit
from rewardsmith.fix.records import Repaid

NOT_SEPARATED = "No edit of a term, and no cost that was fitted to what a step shows, separates these two episodes."
NOTHING_TO_RANK = (
    "The audit found no episode that does the task better than another, so there is nothing to rank. Audit again with "
    "more steps= (--steps), or with honest= (--honest): a policy, a model or demonstrations."
)
_PAIRS_TRIED = 5


def worst_pairs(ledger: TermLedger, edits: Sequence[TermEdit]) -> list[tuple[int, int]]:
    """Return pairs of a good and a bad episode, with those that the edited reward ranks worst first."""
    if not ledger.rankings:
        return []
    values = ledger.values(edits)
    good, bad = ledger.pairs(values)
    # Their returns are shown up to the cut-off, so a pair that differs only in the guess beyond it comes last.
    shown = ledger.returns(ledger.task * ledger.real)
    order = np.lexsort((values[good] - values[bad], shown[good] <= shown[bad]))
    return [(int(good[row]), int(bad[row])) for row in order]


def repaid(ledger: TermLedger, edits: Sequence[TermEdit], number: int) -> Repaid:
    """Return an episode under the reward as written, and with some edits."""
    episode, length = ledger.episodes[number], ledger.lengths[number]

    def total(paid: np.ndarray) -> float:
        return float(paid[number, :length] @ ledger.discounts[number, :length])

    terms = {term: (total(ledger[term]),) * 2 for term in ledger.anatomy.terms}
    for edit in edits:
        before, now = terms.get(edit.term, (0.0, 0.0))
        terms[edit.term] = before, total(ledger.paid(edit)) + (0.0 if edit.replaces else now)
    if ledger.anatomy.blank.clipped:
        left = np.subtract([total(ledger.reward), total(ledger.rewards(edits))], np.sum(list(terms.values()), axis=0))
        terms[CLIP] = float(left[0].round(9)), float(left[1].round(9))
    return Repaid(
        start=episode.start,
        actions=list(episode.actions),
        terminated=bool(episode.steps.terminated[-1]),
        task_return=total(ledger.task),
        before=ledger.reward[number, :length].tolist(),
        after=ledger.rewards(edits)[number, :length].tolist(),
        terms=terms,
        worth=(float(ledger.values([])[number]), float(ledger.values(edits)[number])),
    )


def what_is_left(ledger: TermLedger, edits: Sequence[TermEdit]) -> str:
    """Return a remark if the edits leave only the task's reward, which their weights alone would not tell."""
    paid, task = ledger.rewards(edits)[ledger.real], ledger.task[ledger.real]
    if not edits or not np.allclose(paid, task, rtol=1e-4, atol=1e-5 * np.median(np.abs(task[task != 0]))):
        return ""
    return "On every known step it now pays just what the task does, with nothing added to guide a learner."


def inseparable_pair(ledger: TermLedger, drafts: Sequence[Draft], edits: Sequence[TermEdit]) -> tuple[int, int] | None:
    """Return two episodes that no draft ranks rightly at any weights, from those that some edits rank worst."""
    pairs = worst_pairs(ledger, edits)[:_PAIRS_TRIED]
    return next((pair for pair in pairs if all(settled(ledger, draft, only=pair) is None for draft in drafts)), None)


def why_none_survived(ledger: TermLedger, audits: int, more_to_try: bool) -> str:
    """Return the reason for a failure that no one pair of episodes explains."""
    tried = "The one edit that was audited did not pass" if audits == 1 else f"None of {audits} edits passed its audit"
    if more_to_try:
        return f"{tried}, and time ran out. Allow more with seconds= (--seconds)."
    known = f"ranks all {len(ledger.episodes)} known episodes rightly at once"
    return f"{tried}, and no other was found that {known}." if audits else f"No edit was found that {known}."


def advice(ledger: TermLedger, before: EnvReport, nearest: EnvReport | None) -> str:
    """Return what to do after a failure, given the audit of an edit that came near."""
    if nearest:
        return (
            f" The nearest edit cuts the regret from {before.regret:.3g} to {nearest.regret:.3g}, and is "
            "fix.alternatives[0]. To accept a small loss as a trade-off, audit with tolerance= (--tolerance)."
        )
    if ledger.anatomy.task_terms or ledger.anatomy.task:
        return ""
    return " If the task knows of something that the env does not report, log that as a term of the reward."
