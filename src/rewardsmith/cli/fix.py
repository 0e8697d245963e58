"""`rewardsmith fix`."""

from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli import options
from rewardsmith.cli.audit_options import AuditArguments, with_audit_options
from rewardsmith.cli.exits import exit_for, prints_to_stderr
from rewardsmith.core.errors import check_count
from rewardsmith.core.files import write_text


@with_audit_options
def command(
    env: Annotated[str, typer.Argument(help="The env to fix: a registered id, file.py:name or module:name.")],
    arguments: AuditArguments,
    seconds: Annotated[float | None, typer.Option(help="About how long to audit, and then to look for a fix.")] = None,
    learner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Choose by trial runs of this learner, as for compare.")
    ] = None,
    option: options.LearnerOptions = None,
    train_steps: Annotated[float, typer.Option(metavar="N", help="The length of a full trial run.")] = 100_000,
    seeds: Annotated[int, typer.Option(help="How many full runs each of the best candidates gets.")] = 3,
    jobs: Annotated[int, typer.Option(help="How many processes search, and train.")] = 2,
    cluster: options.Cluster = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the fix, for rs.load(FILE).wrap(env).")
    ] = None,
    code: Annotated[Path | None, typer.Option(metavar="FILE.py", help="Write the wrapper to paste.")] = None,
    as_json: options.Json = False,
    html: options.Html = None,
) -> None:
    """Audit a reward, and find the smallest edit to its terms under which the exploit no longer pays.

    Exits 0 if the reward that it ends with is safe or unrefuted, 1 if that is unsafe, 3 if it is inconclusive, and 2
    for a mistake in the call or an error in the env.
    """
    from rewardsmith.audit.api import audit
    from rewardsmith.fix.api import fix
    from rewardsmith.gymtools.sources import load_object
    from rewardsmith.report.fix import fix_document
    from rewardsmith.report.terminal import print_out, progress_bar, show

    with prints_to_stderr():
        trained_by = load_object(learner) if learner and ":" in learner else learner
        training = {"options": options.keyword_arguments(option), "steps": check_count(train_steps, "--train-steps")}
        with progress_bar() as progress:
            report = audit(env, **arguments, seconds=seconds, jobs=jobs, progress=progress)
            result = fix(
                report,
                learner=trained_by,
                seeds=seeds,
                jobs=jobs,
                cluster=cluster,
                seconds=seconds,
                progress=progress,
                **training,  # type: ignore[arg-type]
            )
    is_saved = save is not None and result.outcome != "failed"
    if as_json:
        print_out(result.to_json())
    else:
        show(fix_document(result, for_page=False, path=str(save) if is_saved else None))
    if save and is_saved:
        result.save(save)
    if code and result.outcome != "failed":
        write_text(code, result.code)
    if html:
        result.save_html(html)
    raise exit_for(result.report or result.before)
