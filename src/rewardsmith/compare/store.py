"""The output folder: a subfolder for each configuration of a variant, and in it a file for each finished run."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from rewardsmith.compare.result import Run
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.files import PathLike, load_json, reading, save_json

_KIND, _VERSION = "run", 1


class RunStore:
    """Keeps the runs of one variant, under the fingerprint of all that decides them."""

    def __init__(self, output: PathLike, variant: str, fingerprint: str) -> None:
        self._variant, self._fingerprint = variant, fingerprint
        label = re.sub(r"[^A-Za-z0-9]+", "_", variant)[:40]
        self.folder = Path(output).expanduser().resolve() / f"{label}-{fingerprint[:16]}"

    def describe(self, settings: Mapping[str, object]) -> None:
        """Note the settings for whoever browses the folder. An unwritable folder fails here, before any training."""
        save_json(self.folder / "settings.json", "run-settings", 1, {"variant": self._variant, **settings})

    def save(self, run: Run) -> None:
        """Write a finished run, atomically."""
        save_json(self._path(run.seed), _KIND, _VERSION, {"fingerprint": self._fingerprint, **asdict(run)})

    def load(self, seed: int) -> Run | None:
        """Return the saved run of a seed, if there is a sound one."""
        if not (path := self._path(seed)).exists():
            return None
        try:
            saved = load_json(path, _KIND, _VERSION)
            with reading(path, _KIND):
                if (saved["fingerprint"], saved["seed"]) != (self._fingerprint, seed):
                    raise RewardsmithError(f"{path} holds a run of another configuration or seed.")
                steps, scores = zip(
                    *zip(map(int, saved["steps"]), map(float, saved["scores"]), strict=True), strict=True
                )
                return Run(self._variant, seed, steps, scores, saved["lifetime_return"])
        except RewardsmithError as error:
            warnings.warn(f"Making a saved run again: {error}", stacklevel=2)
            return None

    def _path(self, seed: int) -> Path:
        return self.folder / f"seed-{seed}.json"
