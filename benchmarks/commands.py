"""Run the `rewardsmith` command, and measure its time and peak memory."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("rewardsmith"))


def measured(*command, **environment):
    """Return a command's output, its seconds, and the megabytes of its largest process."""
    began = time.perf_counter()
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT, env=os.environ | environment
    )
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    process.wait()
    return output, time.perf_counter() - began, usage.ru_maxrss / 1024


def audited(*arguments, **environment):
    """Return the report, the seconds and the megabytes of one whole `rewardsmith audit`."""
    output, seconds, megabytes = measured(COMMAND, "audit", *arguments, "--json", **environment)
    return json.loads(output), seconds, megabytes
