"""The duality gap of a model whose dual is a `BoxQP`, from its coefficients alone.

For a feasible dual point α, and each row's margin violation v = linear - sign·(f(x) + b),

    J - dual = Σᵢ [lossᵢ(vᵢ) - (vᵢ·αᵢ - ½ diagonalᵢ·αᵢ²)] + ½ ‖f - f_α‖²   (+ ½ (b - Σβ)² if b is penalized).

No term is negative, so nothing cancels, and each is taken at the worst score that rounding allows. A term stays zero
for a row well beyond the margin: float32 can show that, and only the other rows need more digits.
"""

import numpy as np

from representer._certificate.box_scores import compute_box_scores
from representer._certificate.box_terms import (
    DUAL_SUM,
    GAP,
    INFEASIBILITY,
    LOSS,
    ROUNDING,
    TOTAL_COUNT,
    PairProblems,
    accumulate_gap_terms,
    optimize_pair_intercepts,
)
from representer._certificate.functions import RkhsFunction
from representer._certificate.result import BoundedScores, DualityGapBound
from representer._gram.operator import EXTENDED, FLOAT64, UNIT_ROUNDOFF

MAX_EXTENDED_FLOPS = 2e9  # several seconds
# Of the allowed gap: above these, the repair of the dual point, or the rounding term, gets a tighter bound.
MAX_INFEASIBILITY_FRACTION = 1e-3
MAX_ROUNDING_FRACTION = 0.25
NOISE_STANDARD_DEVIATIONS = 2
_EMPTY = np.empty((0, 0))


class _GapTerms:
    """The scores of a function with their error bounds, and the sums over the rows that follow from them."""

    def __init__(
        self, function: RkhsFunction, dual: np.ndarray, scores: BoundedScores, intercepts: np.ndarray | None
    ) -> None:
        problem = function.problem
        pairs, box_qp = problem.pairs, problem.box_qp
        self.function = function
        # Gathering each pair's entries from the unsorted arrays would miss the cache for every entry.
        self.order = order = pairs.sorted_rows
        self.inverse_order = np.empty_like(order)
        self.inverse_order[order] = np.arange(len(order))
        self.dual = dual
        self.problems = PairProblems(
            pairs.class_starts,
            box_qp.linear[order],
            box_qp.upper_bounds[order],
            box_qp.diagonal[order] if len(box_qp.diagonal) else box_qp.diagonal,
            box_qp.constraint_count,
            np.empty(0) if problem.nu is None else problem.side_sums,
            np.sqrt(np.abs(function.gram.diagonal[order])),
        )
        self.optimizes_intercepts = intercepts is None and problem.has_free_intercept
        self.side_intercepts = np.zeros((len(pairs), 2))
        if intercepts is not None:
            self.side_intercepts[:] = intercepts.reshape(len(pairs), -1)
        elif problem.has_penalized_intercept:
            self.side_intercepts[:] = pairs.sum_by_pair(dual)[:, None]
        self.scores = scores
        self.totals = np.empty((TOTAL_COUNT, len(pairs)))

    def compute_extended_scores(self, is_selected: np.ndarray) -> None:
        """Score some rows again in extended precision.

        Prediction runs in float64, so their error bounds keep the noise that float64 is seen to have on them.
        """
        scores = self.scores
        is_selected = np.broadcast_to(is_selected, scores.values.shape)
        float64_scores = scores.values[is_selected]
        float64_errors = scores.errors[is_selected]
        self.function.update_scores(scores, is_selected, EXTENDED)
        noise_ratios = (float64_scores - scores.values[is_selected]) / (float64_errors + 1e-300)
        scores.errors[is_selected] += NOISE_STANDARD_DEVIATIONS * np.sqrt(np.mean(noise_ratios**2)) * float64_errors

    def update_totals(self, feasible_dual: np.ndarray = _EMPTY) -> np.ndarray:
        """Sum the terms, and return on which scores' errors they depend."""
        dual, scores, errors = (a.take(self.order, axis=1) for a in (self.dual, self.scores.values, self.scores.errors))
        if self.optimizes_intercepts:
            optimize_pair_intercepts(self.problems, dual, scores, self.side_intercepts)
        depends_on_error = np.empty(dual.shape, bool)
        arrays = dual, scores, errors, self.side_intercepts, self.totals
        accumulate_gap_terms(self.problems, *arrays, depends_on_error, feasible_dual)
        return depends_on_error.take(self.inverse_order, axis=1)

    def repair_dual(self) -> None:
        """Replace the dual point by a feasible one."""
        feasible_dual = np.empty(self.dual.shape)
        self.update_totals(feasible_dual)
        self.dual = feasible_dual.take(self.inverse_order, axis=1)
        self.update_totals()


def bound_box_gap(
    function: RkhsFunction,
    tol: float,
    intercepts: np.ndarray | None = None,
    is_quick: bool = False,
    scores: BoundedScores | None = None,
) -> DualityGapBound:
    """Return the bound for a function with these intercepts or, if none are given, with the best ones.

    Under two constraints `intercepts` has shape (pairs, 2), and holds b - ρ and b + ρ. If `is_quick`, no further pass
    over K is spent on a tighter bound. `scores` are the function's, if they are known, and are changed in place.
    """
    gram, problem = function.gram, function.problem
    assert function.dual is not None
    if scores is None:
        scores = compute_box_scores(function)
    terms = _GapTerms(function, function.dual, scores, intercepts)
    totals = terms.totals
    function.update_scores(scores, scores.is_float32 & (function.dual != 0), FLOAT64)
    while (is_undecided := (depends_on_error := terms.update_totals()) & scores.is_float32).any():
        function.update_scores(scores, is_undecided, FLOAT64)

    norms = function.compute_squared_norms(scores.values)
    if problem.has_penalized_intercept:
        norms = norms + terms.side_intercepts[:, 0] ** 2
    allowed_gaps = tol * np.abs(totals[LOSS] + norms / 2)
    if not is_quick and (totals[INFEASIBILITY] ** 2 > MAX_INFEASIBILITY_FRACTION * allowed_gaps).any():
        terms.repair_dual()
    is_rounding_limited = (totals[GAP] > allowed_gaps) & (totals[ROUNDING] > MAX_ROUNDING_FRACTION * allowed_gaps)
    is_near_margin = depends_on_error.any(axis=0)
    extended_flops = np.count_nonzero(is_near_margin) * function.support_size * gram.flops_per_entry
    can_extend = UNIT_ROUNDOFF[EXTENDED] < UNIT_ROUNDOFF[FLOAT64] and 0 < extended_flops < MAX_EXTENDED_FLOPS
    if not is_quick and can_extend and is_rounding_limited.any():
        terms.compute_extended_scores(np.asarray(is_near_margin))
        terms.update_totals()

    gap = totals[GAP] + (function.bound_rkhs_distance(terms.dual) + totals[INFEASIBILITY]) ** 2 / 2
    positive_intercepts, negative_intercepts = terms.side_intercepts.T
    intercepts = (positive_intercepts + negative_intercepts) / 2
    if problem.has_penalized_intercept:
        gap += (intercepts - totals[DUAL_SUM]) ** 2 / 2
    elif not problem.has_free_intercept:
        gap[intercepts != 0] = np.inf
    margins = None if problem.nu is None else (negative_intercepts - positive_intercepts) / 2
    return DualityGapBound(totals[LOSS] + norms / 2, gap, norms, intercepts, scores.values, margins, scores)
