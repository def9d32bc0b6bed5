"""Published figures for each TPU generation."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Chip:
    name: str
    device_kinds: tuple[str, ...]  # Matched exactly: "TPU v5" is a prefix of "TPU v5 lite".
    peak_flops: float  # bfloat16
    hbm_gib: int


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("v4", ("TPU v4",), 275e12, 32),
        Chip("v5e", ("TPU v5 lite", "TPU v5e"), 197e12, 16),
        Chip("v5p", ("TPU v5", "TPU v5p"), 459e12, 95),
        Chip("v6e", ("TPU v6 lite", "TPU v6e"), 918e12, 32),
    )
}


def peak_flops(device_kind: str) -> float | None:
    return next(
        (chip.peak_flops for chip in CHIPS.values() if device_kind in chip.device_kinds), None
    )
