"""The certificate, and the bounds for each subproblem that it summarizes."""

from dataclasses import dataclass, replace

import numpy as np

from representer._objective.forms import Objective


@dataclass(frozen=True)
class Certificate:
    """How far a model can be from optimal. Objective values are in the averaged form."""

    primal: float
    """The objective J at the model as given."""
    dual: float
    """A lower bound on the optimum: the dual at a feasible point, less a bound on its rounding error."""
    gap: float
    """primal - dual, so at least J - J*."""
    relative_gap: float
    """gap / |primal|, and at most 1."""
    converged: bool
    """Whether the relative gap is at most `tol`; in a one-vs-one model, that of every pair."""
    scope: str
    """Either "exact", or "restricted" if J* is the optimum over the span of the model's centers."""
    norm_squared: float
    """‖f‖², with b² if the intercept is penalized, summed over classes or pairs."""
    norm_squared_bound: float
    """What ‖f‖² cannot exceed at the optimum."""
    norm_error_bound: float
    """A bound on ‖f - f*‖. It says nothing of a free intercept."""


@dataclass(frozen=True)
class BoundedScores:
    """f on the training rows, and a bound on each score's rounding error. The arrays have the coefficients' shape."""

    values: np.ndarray
    errors: np.ndarray
    is_float32: np.ndarray
    """Whether a score is from float32 entries of K, and so serves only to show that its row is beyond the margin."""

    @classmethod
    def allocate(cls, shape: tuple[int, ...]) -> BoundedScores:
        """Return uninitialized scores."""
        return cls(np.empty(shape), np.empty(shape), np.empty(shape, bool))


@dataclass(frozen=True)
class DualityGapBound:
    """In the C form, with one entry for each subproblem: a pair of classes, or the only problem."""

    primal: np.ndarray
    gap: np.ndarray
    """An upper bound that includes rounding errors; infinite if none was computed."""
    norm_squared: np.ndarray
    intercepts: np.ndarray
    """One for each output."""
    kernel_scores: np.ndarray
    """f on the training rows, without the intercepts."""
    margins: np.ndarray | None = None
    """Under `Problem.nu`, the variable ρ of each pair. The objective can then be negative."""
    bounded_scores: BoundedScores | None = None
    """`kernel_scores` of a box-constrained problem with their errors, from which those of a nearby function follow."""

    @property
    def relative_gaps(self) -> np.ndarray:
        """Each gap over its objective, and 1 where it is no smaller or rounding errors have made either invalid."""
        objective_sizes = self.primal if self.margins is None else np.abs(self.primal)
        is_valid = (objective_sizes > 0) & (self.gap < objective_sizes)
        relative_gaps = np.divide(self.gap, objective_sizes, out=np.ones(len(self.gap)), where=is_valid)
        if self.margins is None:  # an objective that cannot be negative is minimal at 0
            relative_gaps[(self.primal == 0) & (self.norm_squared == 0)] = 0
        return relative_gaps

    def transform_scores(self, scale: float, offset: float) -> DualityGapBound:
        """Return the bound of the equivalent problem whose scores are `scale` times these, plus `offset`."""
        if scale == 1 and offset == 0:
            return self
        return replace(
            self,
            primal=scale**2 * self.primal,
            gap=scale**2 * self.gap,
            norm_squared=scale**2 * self.norm_squared,
            intercepts=scale * self.intercepts + offset,
            kernel_scores=scale * self.kernel_scores,
            margins=None if self.margins is None else scale * self.margins,
            bounded_scores=None,
        )

    def to_certificate(self, objective: Objective, tol: float, scope: str) -> Certificate:
        """Return the sum of the subproblems, in the averaged form. The norms are those of the model's scores."""
        scale = objective.cost * objective.n
        relative_gaps = self.relative_gaps
        primal = float(self.primal.sum()) / scale
        norm_factors = objective.score_divisors**-2
        if objective.can_be_negative:  # the optimum is -½ ‖f*‖²
            gaps = self.gap
            norm_squared_bound = 2 * float((norm_factors * (gaps - self.primal)).sum())
        else:  # 0 is a lower bound too, so no gap exceeds its objective
            gaps = relative_gaps * np.abs(self.primal)
            norm_squared_bound = objective.norm_squared_bound
        gap = float(gaps.sum()) / scale
        return Certificate(
            primal=primal,
            dual=primal - gap if np.isfinite(primal) else 0.0,
            gap=gap,
            relative_gap=min(gap / abs(primal), 1.0) if 0 < abs(primal) < np.inf else float(relative_gaps.max()),
            converged=bool((relative_gaps <= tol).all()),
            scope=scope,
            norm_squared=max(float((norm_factors * self.norm_squared).sum()), 0.0),
            norm_squared_bound=norm_squared_bound,
            norm_error_bound=(2 * float((norm_factors * gaps).sum())) ** 0.5,
        )
