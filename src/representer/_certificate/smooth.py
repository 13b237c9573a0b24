"""The duality gap of a model with a smooth loss, from its coefficients alone.

Any scores t give a dual point α = -∇loss(t). By the Fenchel-Young inequality, at the model's own scores s,

    J - dual = divergence(s, t) + ½ ‖f - f_α‖²   (+ ½ ‖b - Σα‖² if b is penalized).

Under a free intercept α must sum to zero. Optimizing the intercept of t achieves that, for the dual point only.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from representer._certificate.functions import KernelExpansion, RkhsFunction, bound_norms_from_product, bound_rkhs_norms
from representer._certificate.products import BoundedProduct, multiply_in_one_pass
from representer._certificate.result import DualityGapBound
from representer._gram.operator import FLOAT64, UNIT_ROUNDOFF
from representer._numerics.line_search import optimize_intercepts
from representer._objective.problem import Problem
from representer.losses._summed import TERM_ROUNDING

DISTANCE_ROUNDING_FRACTION = 0.01  # of the allowed gap, which a float32 bound on the distance may take


@dataclass(frozen=True)
class _Subproblem:
    """A two-class or multinomial problem, its entries in arrays over all rows, and the model's scores on it."""

    problem: Problem
    indices: tuple[np.ndarray, np.ndarray] | tuple[slice, slice]
    intercepts: np.ndarray
    scores: np.ndarray
    score_errors: np.ndarray


@dataclass(frozen=True)
class _DualPoint:
    """A dual point, and all that the gap needs of it but its distance from f."""

    values: np.ndarray
    gap_terms: np.ndarray
    infeasibility: np.ndarray
    """A bound on the RKHS norm of the change that would make it exactly feasible."""

    def bound_gap(self, distances: np.ndarray) -> np.ndarray:
        """Return the gap, given a bound on the distance."""
        return self.gap_terms + (distances + self.infeasibility) ** 2 / 2


class _PrimalEvaluation:
    """The scores and the objective of a function."""

    def __init__(
        self, function: RkhsFunction, product: BoundedProduct, intercepts: np.ndarray, optimizes_intercepts: bool
    ) -> None:
        problem = function.problem
        self.function = function
        self.optimizes_intercepts = optimizes_intercepts
        self.kernel_scores, errors = product
        self.subproblems = []
        for index, own_intercepts in enumerate(intercepts.reshape(problem.subproblem_count, -1, 1)):
            subproblem, indices = problem.select_pair(index) if problem.is_one_vs_one else (problem, np.s_[:, :])
            scores = np.atleast_2d(self.kernel_scores[indices])
            if optimizes_intercepts:
                own_intercepts = optimize_intercepts(subproblem.summed_loss, scores, own_intercepts)
            addition_errors = 2 * UNIT_ROUNDOFF[FLOAT64] * (np.abs(scores) + np.abs(own_intercepts)).max(axis=0)
            self.subproblems.append(
                _Subproblem(
                    subproblem, indices, own_intercepts, scores + own_intercepts, errors[indices[1]] + addition_errors
                )
            )
        self.intercepts = np.concatenate([subproblem.intercepts[:, 0] for subproblem in self.subproblems])
        self.norms = function.compute_squared_norms(self.kernel_scores)
        if problem.has_penalized_intercept:
            self.norms = self.norms + (self.intercepts.reshape(len(self.norms), -1) ** 2).sum(axis=1)
        losses = [subproblem.problem.summed_loss.compute_value(subproblem.scores) for subproblem in self.subproblems]
        self.primal = np.array(losses) + self.norms / 2

    def make_dual_point(self, near: np.ndarray | None = None) -> _DualPoint:
        """Return the dual point that the scores imply, or one near the given coefficients."""
        all_dual_scores = []
        for subproblem in self.subproblems:
            loss = subproblem.problem.summed_loss
            dual_scores = subproblem.scores
            if near is not None:
                dual_scores = loss.invert_negative_gradient(np.atleast_2d(near[subproblem.indices]), dual_scores)
            if subproblem.problem.has_free_intercept and (near is not None or not self.optimizes_intercepts):
                dual_scores = dual_scores + optimize_intercepts(loss, dual_scores, np.zeros((len(dual_scores), 1)))
            all_dual_scores.append(dual_scores)
        return self.evaluate_dual_scores(all_dual_scores)

    def evaluate_dual_scores(self, all_dual_scores: list[np.ndarray]) -> _DualPoint:
        """Return the dual point of these scores for each subproblem."""
        problem = self.function.problem
        max_kernel_root = np.sqrt(np.abs(self.function.gram.diagonal).max())
        values = np.empty(problem.coefficient_shape)
        gap_terms, infeasibility = np.empty((2, problem.subproblem_count))
        for index, (subproblem, dual_scores) in enumerate(zip(self.subproblems, all_dual_scores, strict=True)):
            loss = subproblem.problem.summed_loss
            dual = loss.compute_negative_gradient(dual_scores)
            values[subproblem.indices] = dual.squeeze(axis=0) if problem.is_one_vs_one else dual
            dual_sums = dual.sum(axis=1, keepdims=True)
            gap_terms[index] = loss.bound_divergence(subproblem.scores, subproblem.score_errors, dual_scores)
            repair_size = TERM_ROUNDING * np.abs(dual).sum()
            if problem.has_free_intercept:
                repair_size += np.abs(dual_sums).sum()
                gap_terms[index] += repair_size * (1 + np.abs(subproblem.scores).max())
            elif problem.has_penalized_intercept:
                gap_terms[index] += ((subproblem.intercepts - dual_sums) ** 2).sum() / 2
            elif subproblem.intercepts.any():
                gap_terms[index] = np.inf
            infeasibility[index] = repair_size * max_kernel_root
        return _DualPoint(values, gap_terms, infeasibility)

    def get_rounding_tolerance(self, tol: float) -> float:
        """Return what rounding errors may add to the squared distance."""
        return 2 * DISTANCE_ROUNDING_FRACTION * tol * self.primal.min()

    def make_bound(self, gap: np.ndarray) -> DualityGapBound:
        """Return the result with this gap."""
        return DualityGapBound(self.primal, gap, self.norms, self.intercepts, self.kernel_scores)

    def bound_from_own_scores(self, tol: float) -> DualityGapBound:
        """Return the result for the dual point that the scores imply, which takes another pass over K."""
        point = self.make_dual_point()
        distances = self.function.bound_rkhs_distance(point.values, self.get_rounding_tolerance(tol))
        return self.make_bound(self.tighten_gap(point.bound_gap(distances), tol))

    def tighten_gap(self, gap: np.ndarray, tol: float) -> np.ndarray:
        """Large kernel values magnify the rounding errors of the implied dual point. The coefficients give another."""
        if self.function.dual is None or (gap <= tol * self.primal).all():
            return gap
        point = self.make_dual_point(near=self.function.dual)
        distances = self.function.bound_rkhs_distance(point.values, self.get_rounding_tolerance(tol))
        return np.fmin(gap, point.bound_gap(distances))


# An overflow makes the gap infinite or NaN, and either counts as a relative gap of 1.
@np.errstate(over="ignore", invalid="ignore")
def bound_smooth_gap(
    function: RkhsFunction, tol: float, intercepts: np.ndarray, optimizes_intercepts: bool, is_quick: bool = False
) -> DualityGapBound:
    """Return the bound for a function with these intercepts or, if `optimizes_intercepts`, with the best ones.

    If `is_quick`, the pass over K for the dual point is skipped, and the lower bound is that of the dual point 0.
    """
    product = function.compute_scores(np.arange(function.problem.row_count), FLOAT64)
    evaluation = _PrimalEvaluation(function, product, intercepts, optimizes_intercepts)
    if is_quick:
        return evaluation.make_bound(np.full(len(evaluation.primal), np.inf))
    return evaluation.bound_from_own_scores(tol)


@np.errstate(over="ignore", invalid="ignore")
def bound_smooth_gap_in_one_pass(
    function: KernelExpansion, tol: float, initial_intercepts: np.ndarray, approximate_scores: np.ndarray
) -> DualityGapBound:
    """Return the bound of a function that is not one-vs-one. Errors in `approximate_scores` only weaken it.

    They give the dual point before the pass over K, which can then compute its distance from f too.
    """
    gram, problem = function.gram, function.problem
    loss = problem.summed_loss
    intercepts = initial_intercepts[:, None]
    if problem.has_free_intercept:
        intercepts = optimize_intercepts(loss, approximate_scores, intercepts)
    dual_scores = approximate_scores + intercepts
    difference = function.beta - loss.compute_negative_gradient(dual_scores)
    product, difference_product = multiply_in_one_pass(
        gram, problem, np.arange(gram.n_rows), [function.beta, difference], FLOAT64
    )
    evaluation = _PrimalEvaluation(function, product, intercepts, problem.has_free_intercept)
    distances = bound_norms_from_product(problem, difference, difference_product)
    gap = evaluation.evaluate_dual_scores([dual_scores]).bound_gap(distances)
    if not (gap <= tol * evaluation.primal).all():
        return evaluation.bound_from_own_scores(tol)
    return evaluation.make_bound(gap)


@np.errstate(over="ignore", invalid="ignore")
def bound_smooth_gaps(
    functions: Sequence[KernelExpansion], tol: float, initial_intercepts: Sequence[np.ndarray]
) -> list[DualityGapBound]:
    """Return the bounds of several functions on the same rows, in two passes over K. They must not be one-vs-one."""
    gram, problem = functions[0].gram, functions[0].problem
    rows = np.arange(gram.n_rows)
    products = multiply_in_one_pass(gram, problem, rows, [function.beta for function in functions], FLOAT64)
    evaluations = [
        _PrimalEvaluation(function, product, intercepts, problem.has_free_intercept)
        for function, product, intercepts in zip(functions, products, initial_intercepts, strict=True)
    ]
    points = [evaluation.make_dual_point() for evaluation in evaluations]
    differences = [function.beta - point.values for function, point in zip(functions, points, strict=True)]
    tolerances = [evaluation.get_rounding_tolerance(tol) for evaluation in evaluations]
    all_distances = bound_rkhs_norms(gram, problem, differences, tolerances)
    return [
        evaluation.make_bound(evaluation.tighten_gap(point.bound_gap(distances), tol))
        for evaluation, point, distances in zip(evaluations, points, all_distances, strict=True)
    ]
