"""The results of a search: the scores of every grid point on every fold, the best point, and `cv_results_`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

TIE_TOLERANCE = 1e-12  # mean scores this close differ only by the order of summation
RIVAL_STANDARD_ERRORS = 0.5  # a smaller lead is mostly the noise of the folds, and does not repay a larger grid


class FoldResult(NamedTuple):
    """One grid point on one fold. Every value is NaN if the search stopped before evaluating it."""

    scores: tuple[float, ...]
    """One for each scorer."""
    relative_gap: float = np.nan
    fit_time: float = np.nan
    score_time: float = np.nan
    total_weight: float = np.nan


@dataclass(frozen=True, eq=False)
class ResultTable:
    """Every array has shape (grid points, folds)."""

    scores: dict[str, np.ndarray]
    """By scorer name. The first scorer selects the best point."""
    relative_gaps: np.ndarray
    fit_times: np.ndarray
    score_times: np.ndarray
    total_weights: np.ndarray
    tol: float

    @classmethod
    def from_fold_results(
        cls, results: Sequence[Sequence[FoldResult]], scorer_names: Sequence[str], tol: float
    ) -> ResultTable:
        """Build the table from `results[point][fold]`."""

        def collect_field(name: str) -> np.ndarray:
            return np.array([[getattr(result, name) for result in row] for row in results], np.float64)

        return cls(
            scores=dict(zip(scorer_names, np.moveaxis(collect_field("scores"), -1, 0), strict=True)),
            relative_gaps=collect_field("relative_gap"),
            fit_times=collect_field("fit_time"),
            score_times=collect_field("score_time"),
            total_weights=collect_field("total_weight"),
            tol=tol,
        )

    @property
    def selection_scores(self) -> np.ndarray:
        """The scores of the first scorer."""
        return next(iter(self.scores.values()))

    @property
    def converged(self) -> np.ndarray:
        """For each point, whether its relative duality gap is at most `tol` in every fold."""
        return np.asarray((self.relative_gaps <= self.tol).all(axis=1))

    def select_best_index(self, tie_keys: Sequence[tuple[float, ...]]) -> int:
        """Return the point with the highest mean score. Ties go to the smallest of `tie_keys`.

        A point that did not converge in every fold is selected only if no point did.
        """
        means = self.selection_scores.mean(axis=1)
        if np.isnan(means).all():
            if not np.isnan(self.relative_gaps).any():
                raise ValueError(
                    "scoring returned NaN on at least one fold for every grid point. "
                    "Check that the score is defined on every fold of cv, for example that it contains every class."
                )
            means = np.ma.masked_invalid(self.selection_scores).mean(axis=1).filled(np.nan)
        means = np.where(np.isnan(means), -np.inf, means)
        if (self.converged & (means > -np.inf)).any():
            means = np.where(self.converged, means, -np.inf)
        best_mean = means.max()
        tolerance = TIE_TOLERANCE * max(abs(best_mean), 1) if np.isfinite(best_mean) else 0.0
        return int(min(np.flatnonzero(means >= best_mean - tolerance).tolist(), key=tie_keys.__getitem__))

    def find_rivals(self, best_index: int) -> list[int]:
        """Return the points whose mean score is within `RIVAL_STANDARD_ERRORS` of the best point's."""
        scores = self.selection_scores
        with np.errstate(invalid="ignore"):  # a score may be infinite
            standard_error = scores[best_index].std() / np.sqrt(max(scores.shape[1] - 1, 1))
            deficits = scores[best_index].mean() - scores.mean(axis=1)
        return np.flatnonzero(self.converged & (deficits < RIVAL_STANDARD_ERRORS * standard_error)).tolist()


@dataclass(frozen=True, eq=False)
class SearchResult:
    """Everything that a fitted search keeps besides the refitted model."""

    params: list[dict[str, Any]]
    """For each grid point, the values of the parameters that were searched."""
    table: ResultTable
    best_index: int
    automatic_parameters: list[str]
    """The parameters whose range the search chose."""
    subsample_weight: float | None = None
    """The total weight of the subsample, if `search_size` selected one."""
    is_leave_one_out: bool = False
    """If set, the table's one column scores the leave-one-out predictions of all rows together."""

    @property
    def scoring(self) -> str:
        """The name of the scorer that selected the best point."""
        return next(iter(self.table.scores))

    def make_cv_results(self) -> dict[str, Any]:
        """Return `cv_results_`, with the keys of `GridSearchCV`."""
        table = self.table
        results: dict[str, Any] = {}
        for name, times in (("fit_time", table.fit_times), ("score_time", table.score_times)):
            results[f"mean_{name}"] = times.mean(axis=1)
            results[f"std_{name}"] = times.std(axis=1)
        for name in sorted({name for params in self.params for name in params}):
            results[f"param_{name}"] = self._make_parameter_column(name)
        results["params"] = [dict(params) for params in self.params]
        results |= self._make_score_columns("score", table.selection_scores)
        if len(table.scores) > 1:
            for name, scores in table.scores.items():
                results |= self._make_score_columns(name, scores)
        results["converged"] = table.converged
        results["max_relative_gap"] = table.relative_gaps.max(axis=1)
        return results

    def _make_parameter_column(self, name: str) -> np.ma.MaskedArray:
        values = [params.get(name, 0) for params in self.params]
        is_numeric = all(isinstance(value, int | float) for value in values)
        column = np.array(values) if is_numeric else np.fromiter(values, object, len(values))
        return np.ma.MaskedArray(column, [name not in params for params in self.params])

    def _make_score_columns(self, name: str, scores: np.ndarray) -> dict[str, np.ndarray]:
        from scipy.stats import rankdata  # every estimator imports this module, and scipy.stats takes 0.3 s

        means = scores.mean(axis=1)
        ranks = rankdata(np.where(np.isnan(means), np.inf, -means), "min")
        ranks[~self.table.converged | np.isnan(means)] += len(ranks)  # a point that cannot be selected ranks last
        columns = {f"split{fold}_test_{name}": column.copy() for fold, column in enumerate(scores.T)}
        columns[f"mean_test_{name}"] = means
        columns[f"std_test_{name}"] = scores.std(axis=1)
        columns[f"rank_test_{name}"] = rankdata(ranks, "min").astype(np.int32)
        return columns
