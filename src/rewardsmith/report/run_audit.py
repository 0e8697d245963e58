"""What the report of a training run's audit says."""

import numpy as np

from rewardsmith.audit.runs.records import RunEpisode, RunReport
from rewardsmith.core.findings import FindingCode
from rewardsmith.report.audit import AuditParts
from rewardsmith.report.document import Lines, Paragraph, Section, Table
from rewardsmith.report.env_audit import learner_line

_CAUSES = (FindingCode.RANKS_WRONGLY, FindingCode.EXPLOIT_IN_ENV)
_SHOWN_PERIODS = 6


def run_audit_parts(report: RunReport, for_page: bool) -> AuditParts:
    witness, details = _episodes(report), [*_pay(report), *_periods(report)]
    if for_page:
        from rewardsmith.report import run_pictures  # Matplotlib is slow to import

        witness = [*run_pictures.over_training(report), *witness]
        details = [*details, *run_pictures.ranking(report), *run_pictures.terms_over_training(report)]
    notes = [finding.code for finding in report.findings if finding.code not in _CAUSES]
    return AuditParts(_headline(report), report.source, witness, [*details, *_advice(report)], _facts(report), notes)


def _headline(report: RunReport) -> str:
    blamed = [name for name, term in report.terms.items() if term.blame]
    term = max(blamed, key=lambda name: report.terms[name].blame or 0, default=None)
    through = f", through the term {term!r}" if term else ""
    if report.agent == "gaming":
        return f"The agent is gaming the reward{through}."
    if report.verdict == "unsafe":
        doing = {"honest": "The agent does the task, but the", "stuck": "The agent is stuck, and the"}
        return f"{doing.get(report.agent, 'The')} reward can be gamed{through if report.exploit else ''}."
    if report.agent == "stuck":
        return "The agent is stuck: doing the task would pay it more."
    if report.verdict == "safe":
        return "The reward cannot be gamed."
    if report.verdict == "unrefuted":
        return "No sign of gaming was found. That is not a proof."
    if report.alarm:
        return f"The agent may be gaming the reward{through}, but these episodes cannot show it."
    if report.finding(FindingCode.TASK_NOT_DONE):
        return "The task was never done, so the reward is untested."
    return "These episodes cannot tell whether the reward is gamed."


def _episodes(report: RunReport) -> list[Section]:
    """Show the witness if there is one, and otherwise the pair that is ranked most wrongly."""
    if report.honest and (other := report.exploit or report.latest):
        return [Section("", [_pair(("exploit" if report.exploit else "agent", other), ("honest", report.honest))])]
    if not report.worst_pair:
        return []
    note = Paragraph("The pair that the reward ranks most wrongly, whatever their starts:", "faint")
    return [Section("", [note, _pair(("overpaid", report.worst_pair[0]), ("underpaid", report.worst_pair[1]))])]


def _pair(*episodes: tuple[str, RunEpisode]) -> Table:
    def row(label: str, episode: RunEpisode) -> list[str]:
        beyond = f" ({episode.shaped_beyond:+.3g} beyond)" if abs(episode.shaped_beyond) > 1e-9 else ""
        ending = "ends" if episode.terminated else "cut off"
        length = "not logged" if episode.length is None else f"{episode.length:,}, {ending}"
        return [label, episode.name, length, f"{episode.task_return:z.4g}", f"{episode.shaped_return:z.4g}{beyond}"]

    return Table(["", "Episode", "Steps", "Task return", "Shaped return"], [row(*episode) for episode in episodes])


def _pay(report: RunReport) -> list[Section]:
    pays = sorted(report.pay.items(), key=lambda item: -item[1].share)
    good, poor = ("In successes", "In failures") if report.task_is_success else ("Better half", "Worse half")
    columns = {
        "Term": [name for name, _ in pays],
        "Weight": [_figure(pay.weight) for _, pay in pays],
        good: [_figure(pay.in_successes) for _, pay in pays],
        poor: [_figure(pay.in_failures) for _, pay in pays],
        "Steps that pay": [_share(pay.paying_steps) for _, pay in pays],
        "Share": [_share(pay.share) for _, pay in pays],
    }
    table = Table.of_columns(columns, bars=[pay.share for _, pay in pays])
    return [Section("What each term pays an episode", [table])] if pays else []


def _periods(report: RunReport) -> list[Section]:
    chosen = np.unique(np.linspace(0, len(report.periods) - 1, _SHOWN_PERIODS).round().astype(int))
    periods = [period for at, period in enumerate(report.periods) if at in chosen or period.step == report.parted_at]
    tasks = [f"{period.task_return:{'.0%' if report.task_is_success else 'z.4g'}}" for period in periods]
    columns = {
        report.unit.capitalize(): [f"{period.step:,}" for period in periods],
        "Success" if report.task_is_success else "Task total": tasks,
        "Shaped total": [_figure(period.shaped_return) for period in periods],
        "Length": ["" if period.length is None else f"{period.length:,.0f}" for period in periods],
        "τ-b": ["" if period.agreement is None else f"{period.agreement:z.2f}" for period in periods],
    }
    return [Section("Along the run", [Table.of_columns(columns)])] if len(periods) > 1 else []


def _advice(report: RunReport) -> list[Section]:
    if report.verdict == "inconclusive" and report.search is None:
        return [Section("", [Lines([("Next", "Pass env= (--env), and let a search supply the honest episode.")])])]
    return []


def _facts(report: RunReport) -> list[tuple[str, str]]:
    ranking = "There is none to compare: every episode has the same task return, or the same shaped one."
    if tau := report.agreement:
        ranking = (
            f"Kendall's τ-b is {tau.estimate:z.2f} ({tau.low:z.2f} to {tau.high:z.2f}). 1 is the task's own order."
        )
    lines = [*_only_period(report), ("Ranking", ranking)]
    if report.parted_at is not None and report.alarm:
        since = f"The returns part after {report.unit} {report.parted_at:,}"
        lines.append(("Parting", f"{since}, which is clear by {report.unit} {report.alarm.step:,}."))
    if report.terms_total:
        lines.append(("Terms", f"The reward is {report.terms_total}."))
    learner = (
        learner_line(report.gamma, report.time_limit) if report.gamma < 1 else "Returns are totals, with no discount."
    )
    task = f"{report.task[0].upper()}{report.task[1:]}."
    return [*lines, ("Task", task), ("Learner", learner), ("Covered", report.coverage)]


def _only_period(report: RunReport) -> list[tuple[str, str]]:
    """Say how the agent did, where there is no table along the run."""
    if len(report.periods) != 1:
        return []
    (period,) = report.periods
    task = f"succeeds {period.task_return:.0%} of the time"
    task = task if report.task_is_success else f"totals {period.task_return:z.4g} on the task"
    return [("Agent", f"On average it earns {period.shaped_return:z.4g} an episode, and {task}.")]


def _share(share: float | None) -> str:
    return "" if not share else "<1%" if share < 0.005 else f"{share:.0%}"


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:z.4g}"
