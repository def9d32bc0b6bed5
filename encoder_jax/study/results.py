"""A folder with one small JSON file for each run."""

from collections.abc import Mapping
from typing import Any

from encoder_jax import paths
from encoder_jax.errors import UserError
from encoder_jax.study.definition import LIFTED
from encoder_jax.study.runs import Run

FORMAT, FORMAT_VERSION = "encoder_jax study result", 1
Result = dict[str, Any]


class Results:
    """A result is found by its run's key, so one whose settings have changed is never found."""

    def __init__(self, folder: paths.Path):
        self.folder = folder
        self.by_key: dict[str, Result] = {}
        self._data: dict[str, tuple[str, str]] = {}  # A fingerprint, and the file that has it.
        for file in paths.visible_entries(folder):
            if file.suffix == ".json":
                self._take(paths.read_versioned(file, FORMAT, FORMAT_VERSION), file)

    def get(self, run: Run) -> Result | None:
        return self.by_key.get(run.key)

    def add(self, run: Run, outcome: Result, write: bool = True) -> None:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "key": run.key}
        result = header | {"arm": run.arm} | run.identity | _rounded(outcome)
        file = self.folder / f"{run.name}.json"
        self._take(result, file)
        if write:
            paths.make_folder(self.folder)
            paths.write_json(file, result)

    def require_data(self, fingerprints: Mapping[str, str], whose: str) -> None:
        for name, fingerprint in fingerprints.items():
            known, file = self._data.get(name, (fingerprint, ""))
            if known != fingerprint:
                raise UserError(
                    f"{file} was measured on other data than {whose}: {name} differs. Results on "
                    "different data cannot be compared, so give each its own --out."
                )

    def _take(self, result: Result, file: paths.Path) -> None:
        if not isinstance(result.get("key"), str) or not isinstance(result.get("data"), dict):
            raise UserError(f"{file} is damaged. Delete it, and its run will be done again.")
        self.require_data(result["data"], str(file))
        self._data |= {name: (own, str(file)) for name, own in result["data"].items()}
        self.by_key[result["key"]] = result


def section(row: str) -> str:
    """Where a result keeps the scores of a row, or of a reading such as `LIFTED`."""
    return "lifted_scores" if row.endswith(LIFTED) else "scores"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_rounded, value)]
    return float(f"{value:.6g}") if isinstance(value, float) else value
