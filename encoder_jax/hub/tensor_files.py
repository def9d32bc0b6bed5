"""Reads a folder's safetensors weights one tensor at a time."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import safetensors

from encoder_jax import paths
from encoder_jax.errors import UserError


class TensorFiles:
    def __init__(self, folder: paths.Path, name: str):
        index = folder / "model.safetensors.index.json"
        if (folder / "model.safetensors").exists():
            files = [folder / "model.safetensors"]
        elif index.exists():
            names = sorted(set(paths.read_json(index).get("weight_map", {}).values()))
            files = [folder / paths.Path(file).name for file in names]
        else:
            raise UserError(
                f"{name} has no model.safetensors. Pickled weights, such as pytorch_model.bin, "
                "can run code and are never loaded. If you trust them, open the model in "
                "`transformers` and call save_pretrained(), which writes safetensors."
            )
        self._copies = tempfile.TemporaryDirectory() if paths.is_remote(folder) else None
        self._homes: dict[str, paths.Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for file in files:
            if not file.exists():
                raise UserError(f"{file} is missing, though {index.name} lists it.")
            local = file.copy(paths.Path(self._copies.name, file.name)) if self._copies else file
            with _opened(local) as opened:
                for key in opened.keys():  # noqa: SIM118 (not a dictionary)
                    self._homes[key], self.shapes[key] = (
                        local,
                        tuple(opened.get_slice(key).get_shape()),
                    )

    def read(self, key: str) -> np.ndarray:
        # Opening the file afresh unmaps it after each tensor, so it never counts as memory in use.
        with _opened(self._homes[key]) as opened:
            kind = opened.get_slice(key).get_dtype()
            if kind not in ("F64", "F32", "F16", "BF16"):
                raise UserError(
                    f"{self._homes[key]}: {key} has type {kind}. Quantized weights are not "
                    "supported."
                )
            return opened.get_tensor(key)


@contextlib.contextmanager
def _opened(file: paths.Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(str(file), framework="numpy") as opened:
            yield opened
    except safetensors.SafetensorError as error:
        with file.open("rb") as raw:
            is_pointer = raw.read(20) == b"version https://git-"
        fix = (
            "It is a Git LFS pointer: run `git lfs pull`."
            if is_pointer
            else "Download or copy it again."
        )
        raise UserError(
            f"{file} is truncated or is not a safetensors file ({error}). {fix}"
        ) from None
