import ast

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from encoder_jax.tpu.launch import bundle

from support import ROOT


@pytest.mark.parametrize(
    ("file", "extra", "more"),
    [
        (bundle.REQUIREMENTS, "tpu", ["libtpu"]),
        (ROOT / "experiments/requirements.txt", "retrieval", []),
    ],
    ids=["pods", "results"],
)
def test_the_pins_satisfy_setup_py(file, extra, more):
    pins = dict(line.split("==") for line in file.read_text().splitlines() if line[0] != "#")
    tree = ast.parse((ROOT / "setup.py").read_text())
    given = {node.arg: node.value for node in ast.walk(tree) if isinstance(node, ast.keyword)}
    wanted = ast.literal_eval(given["install_requires"])
    for text in [*wanted, *ast.literal_eval(given["extras_require"])[extra], *more]:
        requirement = Requirement(text)
        pin = pins.get(canonicalize_name(requirement.name))
        assert pin and pin in requirement.specifier, f"Make {file.name} again, for {text}."
