"""`rewardsmith audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rewardsmith.cli import options
from rewardsmith.cli.audit_options import AuditArguments, with_audit_options
from rewardsmith.cli.exits import exit_for, print_report, prints_to_stderr
from rewardsmith.core.errors import RewardsmithError

if TYPE_CHECKING:
    from rewardsmith.audit.records import EnvReport


@with_audit_options
def command(
    env: Annotated[str, typer.Argument(help="The shaped env: a registered id, file.py:name or module:name.")],
    arguments: AuditArguments,
    seconds: options.Seconds = None,
    jobs: options.Jobs = 2,
    as_json: options.Json = False,
    html: options.Html = None,
    repair: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a safe potential in the bonus's place.")
    ] = None,
) -> None:
    """Find out whether a shaped reward can be gamed, and show how.

    Exits 0 if it is safe or unrefuted, 1 if it is unsafe, 3 if it is inconclusive, and 2 for a mistake in the call or
    an error in the env.
    """
    from rewardsmith.audit.api import audit
    from rewardsmith.audit.run import AuditInterrupted
    from rewardsmith.report.env_audit import repair_document
    from rewardsmith.report.terminal import progress_bar, show

    interrupted, failure = False, None
    with prints_to_stderr(), progress_bar() as progress:
        try:
            report = audit(env, **arguments, seconds=seconds, jobs=jobs, progress=progress)
        except AuditInterrupted as stop:
            report, interrupted = stop.report, True
        try:
            if repair and not interrupted:
                progress("Repairing, and auditing the repair", 0.9)
                report.repair().save(repair)
                _ = report.repaired
            if html and not interrupted:
                _write_page(report, html, repair)
        except (RewardsmithError, KeyboardInterrupt) as error:
            failure = error  # the verdict is still worth printing
    print_report(report, as_json)
    if failure:
        raise failure
    if repair and not interrupted:
        show(repair_document(report, str(repair)), stderr=as_json)
    raise exit_for(report)


def _write_page(report: "EnvReport", path: Path, repair: Path | None) -> None:
    from rewardsmith.core.files import write_text
    from rewardsmith.report.audit import audit_document
    from rewardsmith.report.env_audit import env_audit_parts
    from rewardsmith.report.page import render_page

    parts = env_audit_parts(report, for_page=True, repair_path=str(repair) if repair else None)
    write_text(path, render_page(audit_document(report, parts)))
