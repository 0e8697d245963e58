"""The entry point. Each command's module imports its engine only when it runs, to keep `--help` quick."""

import gc
import io
import sys
import traceback

import typer

from rewardsmith.cli import audit, audit_rewards, audit_run, audit_steps, compare, fix, preview, replay
from rewardsmith.cli.exits import MISTAKE
from rewardsmith.core.errors import RewardsmithError

app = typer.Typer(
    help="Audit, fix and shape reinforcement-learning rewards.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("preview")(preview.command)
app.command("audit")(audit.command)
app.command("fix")(fix.command)
app.command("replay")(replay.command)
app.command("compare")(compare.command)
app.command("audit-run")(audit_run.command)
app.command("audit-rewards")(audit_rewards.command)
app.command("audit-steps")(audit_steps.command)


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit with its code."""
    gc.set_threshold(100_000)  # at the default, collecting takes a fifth of a short audit
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # Windows would give a pipe no γ
    try:
        app(arguments, prog_name="rewardsmith")
    except RewardsmithError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(MISTAKE)
    except MemoryError as error:
        print(f"Error: There is not enough memory ({error}). Allow more, or give a smaller input.", file=sys.stderr)
        sys.exit(MISTAKE)
    except Exception:
        traceback.print_exc()
        sys.exit(MISTAKE)  # Python's own code, 1, would read as "unsafe"
