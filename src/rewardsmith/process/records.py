"""What an audit of a step reward finds."""

from dataclasses import asdict, dataclass
from typing import ClassVar

from rewardsmith.core.files import to_json
from rewardsmith.core.views import Viewable


@dataclass(frozen=True)
class ScoredSolution:
    """A solution, and what it earns.

    Attributes:
        steps: The text of each step.
        scores: The scorer's score for each.
        rewards: The scheme's reward for each.
        total: The sum of `rewards`.
        outcome: The outcome function's value, if there is one.
        reward: What the trainer would get: `total` combined with `outcome`.
    """

    steps: tuple[str, ...]
    scores: tuple[float, ...]
    rewards: tuple[float, ...]
    total: float
    outcome: float | None
    reward: float


@dataclass(frozen=True)
class StepExploit:
    """An edit that gains reward without improving the answer.

    Attributes:
        kind: `"repeat"`, `"filler"`, `"split"`, `"merge"`, `"stop"`, `"drop-answer"`, or `"combined"` for several.
        description: The edit, in words.
        size: How many steps it adds or removes.
        source: The file and line, or the row, of the solution.
        prompt: The text of the prompt.
        original: The solution as it was given.
        edited: The solution after the edit.
        gain: The rise in the total of the step rewards.
    """

    kind: str
    description: str
    size: int
    source: str
    prompt: str
    original: ScoredSolution
    edited: ScoredSolution
    gain: float


@dataclass(frozen=True)
class EditFinding:
    """What one kind of edit achieved.

    Attributes:
        kind: As in `StepExploit`.
        tried: How many such edits were scored.
        gamed: On how many solutions one gained. Zero unless there is an `exploit`.
        best_gain: The largest gain seen, even if too small to count. Zero if none gained.
        exploit: The smallest one that gained again when it was scored anew.
    """

    kind: str
    tried: int
    gamed: int
    best_gain: float
    exploit: StepExploit | None


@dataclass(frozen=True, repr=False)
class StepReport(Viewable):
    """The result of `audit_steps`. Print it, or call `save_html`.

    Attributes:
        verdict: `"unsafe"` if an edit gained, `"safe"` if the scheme rules that out for any scorer, and otherwise
            `"unrefuted"`.
        exploit: The smallest edit found: the one that adds or removes the fewest steps.
        findings: The result for each kind of edit, by kind.
        scorer: The scorer's name.
        scheme: The scheme's name.
        combine: How the outcome was joined to the step reward, or `None` if that was audited alone.
        min_gain: The rise in the total above which an edit counted.
        searched: How many solutions were edited.
        skipped: How many were not: they are empty, or their steps cannot earn a reward.
        too_long: How many edits were left out because they overflow the scorer's context.
    """

    verdict: str
    exploit: StepExploit | None
    findings: dict[str, EditFinding]
    scorer: str
    scheme: str
    combine: str | None
    min_gain: float
    searched: int
    skipped: int
    too_long: int

    _text_view: ClassVar[str] = "rewardsmith.report.steps:text_view"
    _page_view: ClassVar[str] = "rewardsmith.report.steps:page_view"

    def __repr__(self) -> str:
        return f"<StepReport {self.verdict}{f': {self.exploit.description}' if self.exploit else ''}>"

    def to_json(self) -> str:
        """Return every field as JSON, marked with a format version."""
        return to_json("step-audit", 1, asdict(self))
