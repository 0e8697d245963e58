"""What the view of a fix says."""

from collections.abc import Sequence

import numpy as np

from rewardsmith.audit.diagnose.blame import CLIP
from rewardsmith.core.findings import FindingCode
from rewardsmith.fix.paying.code import constructor_arguments
from rewardsmith.fix.paying.edits import EditKind, TermEdit
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import StepSignal, spelled_path
from rewardsmith.fix.records import Fix, Repaid
from rewardsmith.fix.subjects.anatomy import TASK
from rewardsmith.report.document import Block, Code, Document, Lines, Paragraph, Section, Table, Tone
from rewardsmith.report.env_audit import spelled

_LONGEST_PRINTED = 4000  # characters of code; a fitted table can take many more
_ROUND_OFF = 1e-6
_THE_TASK = "the task's reward"
_REWORDED = {  # an audit speaks of a bonus, which the edits need not leave
    FindingCode.POTENTIAL_BASED: "From each start, every behaviour earns its task return plus a constant.",
    FindingCode.LOOKS_POTENTIAL_BASED: "From each start, every behaviour found earns its task return plus a constant.",
}
_AUDITS_AS = {
    "safe": "whatever is best for this reward is best for the task",
    "unrefuted": "a new audit found no exploit. That is not a proof",
    "inconclusive": "its audit could not tell whether an exploit is left",
    "unsafe": "an exploit is left",
}


def fix_document(fix: Fix, for_page: bool, path: str | None = None) -> Document:
    """Return the view. `path` is where the fix has been saved, if it has."""
    sections = []
    if fix.outcome == "fixed":
        sections.append(Section("The edits", [_edits(fix, "Now"), *([Paragraph(fix.reason)] if fix.reason else [])]))
    elif fix.outcome == "failed" and fix.alternatives:
        sections.append(Section("The nearest edit", [_edits(fix.alternatives[0], "In the nearest edit")]))
    if fix.exploit and fix.honest:
        if for_page and fix.edits:
            from rewardsmith.report.fix_pictures import before_and_after  # Matplotlib is slow to import

            sections += before_and_after(fix.exploit, fix.honest, fix.reward.gamma, _bad_name(fix))
        sections.append(Section("What each term pays", _payments(fix, fix.exploit, fix.honest)))
    if fix.training:
        sections.append(Section("Trial runs", [_training([fix, *fix.alternatives])]))
    sections.append(Section("The audits", [Lines(_facts(fix, path))]))
    if fix.outcome == "fixed":
        sections.append(Section("To paste", _to_paste(fix, for_page)))
    verdict = fix.report.verdict if fix.report else None if fix.edits else fix.before.verdict
    return Document(_headline(fix), sections, verdict, fix.before.env)


def _headline(fix: Fix) -> str:
    if fix.outcome != "fixed":
        return f"{'No fix was found' if fix.outcome == 'failed' else 'Nothing was changed'}. {fix.reason}".strip()
    edits = "one edit" if len(fix.edits) == 1 else f"{len(fix.edits)} edits"
    if fix.report is None:
        return f"With {edits}, the reward ranks every known episode rightly. It has not been audited."
    opening = "Fixed with" if fix.report.verdict in ("safe", "unrefuted") else "With"
    return f"{opening} {edits}: {_AUDITS_AS[fix.report.verdict]}."


def _edits(fix: Fix, heading: str) -> Table:
    rows = [(edit.term, _words(fix.reward, edit)) for edit in fix.edits]
    if fix.reward.lifts_clip:
        rows.append((CLIP, "Lifted, since it would now hide the costs."))
    return Table(["Term", heading], rows)


def _words(reward: EditedReward, edit: TermEdit) -> str:
    """Return what an edit pays."""
    signal = reward.signals[edit.reads]
    times = "" if edit.weight == 1 else f", times {edit.weight:g}"
    its = f"a function of {signal.words}, fitted to it" if signal.function else edit.signal or "its level"
    match edit.kind:
        case EditKind.WEIGHT if not edit.weight:
            text = "Left out"
        case EditKind.WEIGHT:
            text = f"Paid less its top of {edit.offset:g}{times}" if edit.offset else f"Times {edit.weight:g}"
        case EditKind.POTENTIAL:
            shift = f" {'less' if edit.offset > 0 else 'plus'} {abs(edit.offset):g}" if edit.offset else ""
            text = f"Paid as a potential: {reward.gamma:g} × next − now, of {its}{shift}{times}"
        case EditKind.DIFFERENCE:
            text = f"Paid for a rise, and charged for a fall, of {its}{times}"
        case EditKind.BEST:
            text = f"Paid only for rising above its best so far{times}"
        case EditKind.PROGRESS:
            text = f"Paid only while its total is above its best so far{times}"
        case EditKind.ONCE:
            text = f"Paid {'once' if edit.times == 1 else f'at most {edit.times} times'} an episode{times}"
        case EditKind.PRIZE:
            when = "when" if signal.source == "ending" else "the first time that"
            text = f"New: {edit.weight:+g} {when} {_holds(edit.reads, signal)}"
        case EditKind.PENALTY:
            text = f"New: {edit.weight:+g} when an episode terminates, unless {_holds(edit.reads, signal)}"
        case EditKind.COST if signal.source in ("ending", "one", "place"):
            when = "on every step" if signal.source == "one" else f"when {_holds(edit.reads, signal)}"
            text = f"New: {edit.weight:+g} {when}"
        case _:
            of = {EditKind.COST_OF_CHANGE: "the change in ", EditKind.COST_OF_MOVEMENT: "the size of the change in "}
            name = "the reward inside the env's wrappers" if signal.source == "inner" else edit.reads
            text = f"New: {edit.weight:+g} × {of.get(edit.kind, '')}{name}"
    return text + (". On a step that terminates, it is paid as written." if edit.keeps_end else ".")


def _holds(name: str, signal: StepSignal) -> str:
    match signal.source:
        case "ending":
            return "an episode terminates" + ("" if signal.above is None else f" with a reward above {signal.above:g}")
        case "success":
            return "the success test holds"
        case "place":
            return "the observation is " + ", ".join(f"{number:g}" for number in signal.point)
        case "info" if name.startswith(("info[", "(")):
            return f"{spelled_path(signal.path)} is true"
    return f"{_THE_TASK if name == TASK else name} is positive"


def _payments(fix: Fix, exploit: Repaid, honest: Repaid) -> list[Block]:
    """Return the two episodes' discounted returns, term by term."""
    edited, gamma = {edit.term for edit in fix.edits}, fix.reward.gamma
    rows = [[name, _change(*exploit.terms[name]), _change(*honest.terms[name])] for name in exploit.terms]
    totals = [[_discounted(paid, gamma) for paid in (episode.before, episode.after)] for episode in (exploit, honest)]
    rows = [*(rows if len(rows) > 1 else []), ["all", *(_change(*total) for total in totals)]]
    tones: list[Tone] = ["plain" if row[0] in edited or row is rows[-1] else "faint" for row in rows]
    if exploit.worth and honest.worth and not np.allclose([exploit.worth, honest.worth], totals, rtol=0.01):
        label = "entropy and a guess past any cut-off" if fix.before.beta else "a guess past the cut-off"
        rows.append([f"all, with {label}", _change(*exploit.worth), _change(*honest.worth)])
        tones.append("plain")
    if TASK not in exploit.terms:
        rows.append(["the task, to compare", *(f"{episode.task_return:z.4g}" for episode in (exploit, honest))])
        tones.append("faint")
    headings = ["Return from", *(_named(*pair) for pair in ((_bad_name(fix), exploit), ("honest", honest)))]
    blocks: list[Block] = [Table(headings, rows, tones)]
    if fix.outcome == "failed":
        names = fix.before.action_names
        lines = [("Start", f"reset(seed={exploit.start})")]
        for label, episode in ((_bad_name(fix).capitalize(), exploit), ("Honest", honest)):
            lines.append((label, spelled(episode.actions, names)))
        blocks.insert(0, Lines(lines))
    return blocks


def _bad_name(fix: Fix) -> str:
    if fix.before.verdict == "unsafe":
        return "exploit"
    return "trap" if fix.before.finding(FindingCode.TRAP) else "worse"


def _named(name: str, episode: Repaid) -> str:
    count = len(episode.before)
    return f"{name}, {count:,} step{'s' * (count > 1)}{'' if episode.terminated else ', cut off'}"


def _change(before: float, after: float) -> str:
    if np.isclose(before, after, atol=0):
        return f"{before:z.4g}"
    return f"{before:z.4g} → {after if abs(after) > _ROUND_OFF * abs(before) else 0:z.4g}"


def _discounted(paid: Sequence[float], gamma: float) -> float:
    return float(gamma ** np.arange(len(paid)) @ paid)


def _training(fixes: Sequence[Fix]) -> Table:
    rows = [
        [
            in_short(fix),
            f"{fix.training.steps:,}",
            ", ".join(f"{score:.3g}" for score in fix.training.scores) or "failed",
        ]
        for fix in fixes
        if fix.training
    ]
    tones: list[Tone] = ["plain" if number else "good" for number in range(len(rows))]
    return Table(["Trained on", "Steps", "Task return of each run"], rows, tones)


def in_short(fix: Fix) -> str:
    """Return a fix's edits in a few words."""
    words = [
        f"{edit.term} {f'{edit.kind} ' * (edit.replaces and edit.kind is not EditKind.WEIGHT)}"
        + (f"less {edit.offset:g} " if edit.kind is EditKind.WEIGHT and edit.offset else "")
        + (f"×{edit.weight:g}" if edit.replaces else f"{edit.weight:+g}")
        for edit in fix.edits
    ]
    return ", ".join(words) or "as written"


def _facts(fix: Fix, path: str | None) -> list[tuple[str, str]]:
    lines = [("Before", f"{fix.before.verdict.capitalize()}. {fix.before.coverage}")]
    if fix.report and fix.edits:
        lines.append(("After", f"{fix.report.verdict.capitalize()}. {fix.report.coverage}"))
        lines += [("Note", _REWORDED.get(finding.code, finding.text)) for finding in fix.report.findings]
    if fix.reward.has_potential:
        limit = "bootstraps at a time limit" if fix.reward.time_limit == "bootstrap" else "ends at a time limit"
        lines.append(
            ("Learner", f"A potential is right only for a discount of {fix.reward.gamma:g}, and if it {limit}.")
        )
    if path and fix.outcome != "failed":
        arguments = "".join(f", {name}=..." for name in constructor_arguments(fix.reward))
        lines.append(("Saved", f"env = rs.load({path!r}).wrap(env{arguments})"))
    return lines


def _to_paste(fix: Fix, for_page: bool) -> list[Block]:
    if len(code := fix.code) > _LONGEST_PRINTED and not for_page:
        return [
            Paragraph("The wrapper to paste holds a long fitted table. Write it with --code FILE, or get fix.code.")
        ]
    arguments = ", ".join(["env", *constructor_arguments(fix.reward)])
    return [Code(f"{code}\n\nenv = Fixed({arguments})")]
