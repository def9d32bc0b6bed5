"""What a study's `study.py` returns. Settings are dotted keys of `configs/default.py`."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from encoder_jax import paths, units, user_code, validation
from encoder_jax.config import presets
from encoder_jax.errors import UserError
from encoder_jax.study.evaluations import Evaluation, Probe, Syntax
from encoder_jax.validation import require

CONTROL, PRIMARY, LIFTED = "untrained", "primary", " lifted"
LEARNING_RATE = "optimizer.learning_rate"
_ARM_SETTINGS = ("objective.", "optimizer.", "phases", "repeats", "mixture", "model.")


@dataclasses.dataclass(frozen=True)
class Arm:
    """One of the things that a study compares: its settings, over those that all arms share.

    `search` lists values to try for further settings, in turn, after the learning rate. To vary
    several together, list dictionaries under their section's name, such as "objective".
    A `two_way` arm is a causal model and a backward one, with half of the FLOPs each.
    """

    settings: Mapping[str, Any]
    search: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    two_way: bool = False


def grid(
    values: Mapping[str, Sequence[Any]], shared: Mapping[str, Any] | None = None
) -> dict[str, Arm]:
    """An arm for each combination, named like "layers 2, mask_rate 0.3"."""
    arms = {}
    for chosen in itertools.product(*values.values()):
        settings = dict(zip(values, chosen, strict=True))
        # Of `file.py:Class`, the class.
        words = (
            f"{k.rpartition('.')[2]} {str(v).rpartition(':')[2] or 'default'}"
            for k, v in settings.items()
        )
        arms[", ".join(words)] = Arm({**(shared or {}), **settings})
    distinct = len(arms) == math.prod(map(len, values.values()))
    require(distinct, "A grid", values, "lists of values whose names differ")
    return arms


@dataclasses.dataclass(frozen=True)
class Budget:
    """How long the arms train, in `flops` or `steps`, with any change of the model's size.

    `evaluations` are scored at this budget only, beside the study's. If it lists `arms`, the
    others are not trained at it.
    """

    settings: Mapping[str, Any]
    evaluations: Mapping[str, Evaluation] = dataclasses.field(default_factory=dict)
    arms: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Claim:
    """The claim that the arm `better` outscores the arm `worse` on `metric`.

    "NAME lifted" stands for the causal arm NAME, scored with bidirectional attention.
    """

    text: str
    better: str
    worse: str
    metric: str = PRIMARY
    budget: str = ""  # If none is named, the first; or with `branches`, the whole curve.
    published: str = ""  # What a paper found, to show beside the verdict.


@dataclasses.dataclass(frozen=True)
class Study:
    """Trains every arm at every budget with every seed, scores the models, and tests the claims."""

    config: Mapping[str, Any]  # The settings that all arms share.
    arms: Mapping[str, Arm]
    budgets: Mapping[str, Budget]
    evaluations: Mapping[str, Evaluation]
    primary: Sequence[str]  # The probes whose mean is the primary metric, and guides the search.
    learning_rates: Sequence[float] = ()  # If empty, the config's is used without a search.
    seeds: int = 3
    claims: Sequence[Claim] = ()
    # At other budgets, the learning rate that was found falls with FLOPs to this power.
    rate_exponent: float = 0.32
    search_at: str = ""  # The budget of the search. The first, if none is named.
    # Whether budgets that differ only in length are cooldowns of one run, at one learning rate.
    branches: bool = False
    corpus: str = ""  # What `--reproduce` pretrains on: a source as for --data, or "sotu".
    figure: str = ""  # A headline figure, as file.py:function, from a `Schedule` to a `Figure`.

    def __post_init__(self) -> None:
        for name in "arms", "budgets", "primary", "seeds":
            require(bool(getattr(self, name)), name, getattr(self, name), "at least one")
        for name in *self.arms, *self.budgets, *self.columns():
            valid = re.fullmatch(r"\w[\w .,%+/-]{0,59}", name) and name not in (CONTROL, PRIMARY)
            rule = f"up to 60 letters, digits, spaces and .,%+/-_, and not {CONTROL} or {PRIMARY}"
            require(bool(valid) and not name.endswith(LIFTED), "A name", name, rule)
        for name, arm in self.arms.items():
            phases = [validation.flatten(phase) for phase in arm.settings.get("phases", ())]
            later = [key for phase in phases for key in phase if key != "start"]
            tried = (validation.flatten({k: v}) for k, values in arm.search.items() for v in values)
            for key in *validation.flatten(arm.settings), *itertools.chain(*tried), *later:
                if not key.startswith(_ARM_SETTINGS):
                    raise UserError(
                        f"Arm {name} sets {key}, but arms share their data, batch and budget. "
                        f"They may set: {', '.join(_ARM_SETTINGS)}"
                    )
                if key.startswith("model.") and (other := self._budget_without_flops()):
                    raise UserError(
                        f"Arm {name} sets {key}. Models that differ are compared at equal compute, "
                        f"so the budget {other} must be given in flops."
                    )
            if arm.two_way:
                is_causal = validation.flatten(arm.settings).get("objective.name") == "causal"
                fits = is_causal and not phases and not self._budget_without_flops()
                probed = all(isinstance(self.evaluations.get(n), Syntax) for n in self.primary)
                require(probed, "With a two-way arm, primary", self.primary, "a Syntax")
                require(fits, "A two-way arm", name, "causal, without phases, at budgets in flops")
            require(all(arm.search.values()), f"Arm {name}'s search", arm.search, "lists of values")
        for name, budget in self.budgets.items():
            known = set(budget.arms) <= set(self.arms)
            require(known, f"Budget {name}'s arms", budget.arms, f"among {', '.join(self.arms)}")
            if budget.arms and name in self.curve():
                raise UserError(
                    f"Budget {name} lists arms. Every arm trains at the first budget, and at "
                    "those that differ from it only in length."
                )
        for name in self.primary:
            is_probe = isinstance(self.evaluations.get(name), Probe | Syntax)
            require(is_probe, "A primary metric", name, "the name of a Probe or a Syntax")
        alike = len(set(map(self.unit, self.primary))) == 1
        require(alike, "primary", self.primary, "evaluations with the same unit")
        require(self.search_budget in self.budgets, "search_at", self.search_at, "a budget's name")
        if self.branches:
            listed = [name for name in self.budgets if name in self.curve()]
            require(listed == self.curve(), "With branches, budgets", listed, "shortest first")
        rates = list(self.learning_rates)
        rising = len(rates) >= 3 and rates == sorted(set(rates))
        require(rising or not rates, "learning_rates", rates, "three or more, rising")
        require(0 <= self.rate_exponent <= 1, "rate_exponent", self.rate_exponent, "from 0 to 1")
        for claim in self.claims:
            self._check(claim)

    @property
    def first_budget(self) -> str:
        return next(iter(self.budgets))

    @property
    def search_budget(self) -> str:
        return self.search_at or self.first_budget

    def arms_at(self, budget: str) -> list[str]:
        return [arm for arm in self.arms if arm in (self.budgets[budget].arms or self.arms)]

    def curve(self, budget: str = "") -> list[str]:
        """The budgets that differ from this one, or the first, only in length. Shortest first."""

        def parts(name: str) -> tuple[dict[str, Any], float]:
            rest = validation.flatten(self.budgets[name].settings)
            sizes = {key: rest.pop(key) for key in presets.BUDGETS if key in rest}
            return rest | dict.fromkeys(sizes), sum(sizes.values())

        alike = (b for b in self.budgets if parts(b)[0] == parts(budget or self.first_budget)[0])
        return sorted(alike, key=lambda name: parts(name)[1])

    @property
    def resource(self) -> str:
        """What the budgets count, and so what a multiplier multiplies."""
        return "tokens" if self._budget_without_flops() else "compute"

    def locate(self, column: str) -> tuple[str, Evaluation, str]:
        """Returns the name of a column's evaluation, the evaluation, and the metric, if named."""
        every = {n: e for budget in self.budgets for n, e in self.evaluations_at(budget).items()}
        name, _, metric = (column, "", "") if column in every else column.rpartition(" ")
        return name, every[name], metric

    def unit(self, column: str) -> units.Unit:
        _, evaluation, metric = self.locate(self.primary[0] if column == PRIMARY else column)
        return units.of(metric or evaluation.leading)

    def evaluations_at(self, budget: str) -> dict[str, Evaluation]:
        return {**self.evaluations, **self.budgets[budget].evaluations}

    def columns(self, budget: str = "") -> list[str]:
        """Names the scores at one budget, or at any: "EVALUATION", or "EVALUATION METRIC"."""
        names = (
            column
            for each in ([budget] if budget else self.budgets)
            for name, evaluation in self.evaluations_at(each).items()
            for column in (name, *(f"{name} {metric}" for metric in evaluation.also))
        )
        return list(dict.fromkeys(names))

    def _budget_without_flops(self) -> str:
        return next(
            (name for name, budget in self.budgets.items() if not budget.settings.get("flops")), ""
        )

    def _check(self, claim: Claim) -> None:
        def among(field: str, value: str, known: Sequence[str]) -> None:
            name = f"In the claim {claim.text!r}, {field}"
            require(value in known, name, value, f"one of {', '.join(known)}")

        budget = claim.budget or self.first_budget
        among("budget", budget, list(self.budgets))
        for name in self.curve() if self.branches and not claim.budget else [budget]:
            among("metric", claim.metric, [PRIMARY, *self.columns(name)])
        for row in claim.better, claim.worse:
            among("an arm", row.removesuffix(LIFTED), [*self.arms_at(budget), CONTROL])


def file_of(path: paths.PathLike) -> paths.Path:
    file = paths.existing(path)
    file = file / "study.py" if file.is_dir() else file
    if file.suffix != ".py" or not file.exists():
        raise UserError(f"{path} is not a study: that is a folder with a study.py, or such a file.")
    return file


def load(path: paths.PathLike, scale: str) -> tuple[Study, paths.Path]:
    """Returns the study and its folder, to which the paths of its objectives are relative."""
    file = file_of(path)
    try:
        study = user_code.import_module(str(file)).get_study(scale)
    except Exception as error:
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"{presets.location(error, str(file))}: {kind}{error}") from error
    if not isinstance(study, Study):
        raise UserError(f"get_study(scale) in {file} must return a Study.")
    return study, file.parent
