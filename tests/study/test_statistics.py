"""The statistics, against SciPy, closed forms and simulated studies."""

import math

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from encoder_jax.study.statistics import Contrast, decide, holm

COSTS = np.array([1, 2, 4, 8, 16.0])


def curves(rng, multiplier, noise=0.1, costs=COSTS, seeds=4):
    """Concave, and gaining about 1 for each tenfold compute. Half of the variance is the run's."""
    x = np.log10(costs * multiplier)
    shared, separate = rng.randn(seeds, 1), rng.randn(seeds, len(costs))
    return x - 0.15 * (x - 0.6) ** 2 + noise * (shared + separate) / math.sqrt(2)


def contrast(rng, multiplier, noise=0.1, others=0.1):
    a, b = curves(rng, multiplier, noise), curves(rng, 1, others)
    return Contrast(a, b, [a, b, *(curves(rng, 1, others) for _ in range(3))], COSTS)


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_two_rows_at_one_budget_get_students_test_or_welchs(seed, seeds):
    a, b = np.random.RandomState(seed).randn(2, seeds, 1)
    contrast = Contrast(a, b, [a, b])
    expected = scipy.stats.ttest_ind(a[:, 0], b[:, 0], equal_var=not contrast.is_noisier)
    assert contrast.p_different() == pytest.approx(expected.pvalue)
    assert contrast.difference()[1:] == pytest.approx(expected.confidence_interval())


@pytest.mark.parametrize("factor", [0.2, 1.0, 3.0])
def test_the_multiplier_of_straight_lines_is_their_shift(factor):
    a, b = (np.log(COSTS * k) + np.array([[-0.01], [0.01]]) for k in (factor, 1))
    value, low, high = Contrast(a, b, [a, b], COSTS).multiplier()
    margin = scipy.stats.t.ppf(0.975, 2) * 0.01 * math.sqrt(2)
    assert np.log([value, low, high]) == pytest.approx(
        math.log(factor) + np.array([0, -margin, margin]), abs=0.01
    )


def test_curves_that_never_meet_give_a_bound_and_flat_ones_no_equivalence():
    rng = np.random.RandomState(0)
    assert contrast(rng, 1000, 0.01, 0.01).multiplier() == pytest.approx((math.inf, 16, math.inf))
    assert contrast(rng, 1e-3, 0.01, 0.01).multiplier() == pytest.approx((0, 0, 1 / 16))
    a, b = 0.001 * rng.randn(2, 4, 5)
    assert decide([Contrast(a, b, [a, b], COSTS)])[0][0] == "unresolved"


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def is_wrong(verdict, truth):
    right = {"better": truth > 1, "worse": truth < 1, "equivalent": 1 / 1.5 < truth < 1.5}
    return not right.get(verdict.split()[0], True)


@pytest.mark.parametrize(
    ("truth", "noise", "most"),
    [(1, 0.1, 0.05), (1.5, 0.1, 0.05), (1.5, 0.01, 0.05), (1, 0.3, 0.25)],
    ids=[
        "no difference",
        "on the margin",
        "on the margin, precisely",
        "one arm three times as noisy",
    ],
)
@pytest.mark.extended
def test_few_studies_of_twelve_claims_have_any_wrong_verdict(truth, noise, most):
    rng, wrong = np.random.RandomState(0), []
    for _ in range(200):
        found = decide([contrast(rng, truth, noise, min(noise, 0.1)) for _ in range(12)])
        wrong.append(any(is_wrong(verdict, truth) for verdict, _ in found))
    assert np.mean(wrong) <= most


@pytest.mark.parametrize(
    ("truth", "noise", "verdict"), [(3, 0.1, "better"), (1 / 3, 0.1, "worse"), (1, 0.03, "equiv")]
)
def test_clear_cases_get_their_verdict_and_an_interval_that_covers(truth, noise, verdict):
    rng = np.random.RandomState(1)
    found = [contrast(rng, truth, noise, noise) for _ in range(240)]
    verdicts = [
        said for start in range(0, 240, 12) for said, _ in decide(found[start : start + 12])
    ]
    covered = [
        low <= truth <= high for _, low, high in (contrast.multiplier() for contrast in found)
    ]
    assert np.mean([said.startswith(verdict) for said in verdicts]) > 0.9
    assert 0.92 < np.mean(covered) < 0.995
