"""The splits that a folder of the `datasets` package, or a dataset's card, declares."""

import re
from typing import Any

from encoder_jax import paths
from encoder_jax.errors import UserError
from encoder_jax.files import text
from encoder_jax.files.records import listed


def declared_splits(folder: paths.Path, subset: str, usual: str = "") -> dict[str, list[Any]]:
    """Empty if it declares none. A single saved Dataset gives the split "".

    `usual` is the subset to take if there is one of that name and none was asked for.
    """
    try:
        if (folder / "dataset_dict.json").exists():
            names = paths.read_json(folder / "dataset_dict.json")["splits"]
            return {name: _saved_files(folder / name) for name in names}
        if (folder / "state.json").exists() and (folder / "dataset_info.json").exists():
            return {"": _saved_files(folder)}
        if not (configs := _configs(folder)):
            return {}
        return _files_by_split(folder, _chosen(configs, subset, usual, folder))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{folder} does not list its files as `datasets` does: {error}.") from None


def _saved_files(folder: paths.Path) -> list[paths.Path]:
    """Not the cache files that `map` leaves beside them."""
    listing = paths.read_json(folder / "state.json")["_data_files"]
    return [_inside(folder, own["filename"]) for own in listing]


def _inside(folder: paths.Path, name: str) -> paths.Path:
    if name.startswith("/") or ".." in name.split("/") or "://" in name:
        raise UserError(f"{folder} lists {name!r}, which lies outside it.")
    return folder / name


def _configs(folder: paths.Path) -> dict[str, Any]:
    import yaml

    if not (card := folder / "README.md").exists():
        return {}
    with text.open_bytes(card) as file:
        front = re.match(rb"\s*---\s*\n(.*?\bconfigs:.*?)\n---", file.read(2**24), re.DOTALL)
    try:
        configs = yaml.safe_load(front[1]).get("configs") or [] if front else []
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"The header of {card} is not valid YAML: {error}") from None
    return {own["config_name"]: own for own in configs if isinstance(own, dict)}


def _chosen(configs: dict[str, Any], subset: str, usual: str, folder: paths.Path) -> Any:
    defaults = [n for n, own in configs.items() if own.get("default") or len(configs) == 1]
    for name in [subset] if subset else [usual, *defaults, "default"]:
        if name in configs:
            return configs[name]
    raise UserError(f"{folder} has the subsets {listed(configs)}. Choose one with --subset.")


def _files_by_split(folder: paths.Path, config: Any) -> dict[str, list[Any]]:
    base, given = _inside(folder, config.get("data_dir") or "."), config.get("data_files", "**")
    given = given if isinstance(given, list) else [given]
    if not isinstance(given[0], dict):
        given = [{"split": "", "path": given}]
    found = {}
    for entry in given:
        patterns = entry["path"] if isinstance(entry["path"], list) else [entry["path"]]
        for pattern in patterns:
            _inside(base, pattern)
        found[entry["split"]] = [file for p in patterns for file in paths.matching_files(base, p)]
    return found if "data_files" in config else {}
