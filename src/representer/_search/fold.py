"""The work of a search inside one fold. It may run on another thread or another machine."""

from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from representer._data.chunks import estimate_row_bytes, take_rows
from representer._gram.cpu.dense_sparse import CpuGram
from representer._gram.cpu.precomputed import StoredGram
from representer._gram.factory import Resources
from representer._gram.operator import Gram
from representer._model.record import FittedModel
from representer._runtime.memory_budget import PENDING_MODELS_FRACTION
from representer._runtime.progress import ProgressMonitor
from representer._search.context import FoldTask, SearchContext
from representer._search.grid import GridPoint, KernelSetting, Variant
from representer._search.leave_one_out.scores import compute_leave_one_out_scores
from representer._search.predictor import ScoredRows, StoredScorePredictor, compute_path_scores
from representer._search.results import FoldResult
from representer._search.splits import mask_sample_weights
from representer._solvers.base import SolverStatus
from representer._training.config import FitConfig
from representer._training.dataset import Dataset
from representer._training.pipeline import fit_path, prepare_fit
from representer._training.refinement import Solution
from representer.kernels._base import Kernel
from representer.kernels._external import Precomputed
from representer.kernels._pairwise import PairwiseKernel
from representer.kernels._resolution import resolve_gamma


class _PendingModel(NamedTuple):
    point: GridPoint
    model: FittedModel
    relative_gap: float
    fit_time: float
    leave_one_out_parts: list[ScoredRows] | None


def run_fold_task(context: SearchContext, task: FoldTask, resources: Resources) -> dict[GridPoint, FoldResult]:
    """Fit and score a task's points. The kernel and every warm start come from the fold's training rows alone."""
    if context.is_stopped:
        return {}
    if context.shared_entries:
        resources = replace(resources, memory=resources.memory / 2)
    results: dict[GridPoint, FoldResult] = {}
    with resources.acquire_resources() as resources:
        evaluator = _FoldEvaluator(context, task.fold_index, task.paths[0][0].variant_index, resources)
        for setting, coefficients in task.paths:
            if not context.is_stopped:
                results |= evaluator.evaluate_path(setting, coefficients)
    return results


def resolve_setting(config: FitConfig, variant: Variant, dataset: Dataset, setting: KernelSetting) -> FitConfig:
    """Return the configuration with the numeric gamma that a setting stands for on these rows."""
    gamma = resolve_gamma(
        variant.kernel, setting.gamma, dataset.X, dataset.gamma_sample_rows, dataset.gamma_sample_weights
    )
    return config if gamma is None else replace(config, gamma=gamma * setting.gamma_factor)


class _FoldEvaluator:
    """One variant on one fold. Consecutive bandwidths share the packed rows and a warm start."""

    def __init__(self, context: SearchContext, fold_index: int, variant_index: int, resources: Resources) -> None:
        self.context = context
        self.fold_index = fold_index
        self.variant = context.variants[variant_index]
        self.config = replace(context.configs[variant_index], resources=resources)
        self.shared_entries = context.shared_entries.get(variant_index)
        train_indices, self.test_indices = context.splits[fold_index]
        data = mask_sample_weights(context.data, train_indices)
        if context.encode_rows is not None:
            data = replace(data, X=context.encode_rows(train_indices))
        self.data = data
        self.dataset = self.config.make_dataset(data)
        self.X_test = take_rows(data.X, self.test_indices)
        self.monitor = ProgressMonitor(context.remaining_time).make_silent_child()
        self.previous_gram: Gram | None = None
        self.previous_start: tuple[Solution, float] | None = None
        """The first solution of the previous path, and its C."""

    def evaluate_path(self, setting: KernelSetting, coefficients: list[float]) -> dict[GridPoint, FoldResult]:
        """Return the results of as many of the coefficients as the deadline allows."""
        points = [GridPoint(setting, coefficient) for coefficient in coefficients]
        for point in points:
            self.context.observer.begin_evaluation(self.fold_index, point)
        results: dict[GridPoint, FoldResult] = {}
        pending: list[_PendingModel] = []
        for entry in self._fit_points(points):
            pending.append(entry)
            pending_bytes = len(pending) * self._estimate_model_bytes(entry.model)
            if pending_bytes > PENDING_MODELS_FRACTION * self.config.resources.memory:
                results |= self._score_models(pending)
                pending = []
        results |= self._score_models(pending) if pending else {}
        for point in points[len(results) :]:
            self.context.observer.end_evaluation(self.fold_index, point, None)
        return results

    def _estimate_model_bytes(self, model: FittedModel) -> float:
        score_bytes = 8 * len(model.intercept) * len(self.test_indices)
        return 3 * model.dual_coef.nbytes + len(model.support) * estimate_row_bytes(model.support_vectors) + score_bytes

    def _reuse_gram(self, kernel: Kernel) -> Gram | None:
        if isinstance(self.shared_entries, StoredGram):
            return self.shared_entries.subset(self.dataset.rows)
        if not isinstance(kernel, PairwiseKernel):
            return None
        if self.shared_entries is not None and self.shared_entries.source.can_use_kernel(kernel):
            return self.shared_entries.make_gram(kernel, self.dataset.rows)
        if isinstance(self.previous_gram, CpuGram) and self.previous_gram.can_use_kernel(kernel):
            return self.previous_gram.with_kernel(kernel)
        return None

    def _fit_points(self, points: list[GridPoint]) -> Iterator[_PendingModel]:
        start_time = perf_counter()
        self.config = resolve_setting(self.config, self.variant, self.dataset, points[0].setting)
        kernel = self.config.resolve_kernel(self.dataset)
        prepared = prepare_fit(self.config, self.dataset, kernel=kernel, gram=self._reuse_gram(kernel))
        self.previous_gram = prepared.gram
        objectives = [
            self.config.with_coefficient(self.context.form, point.coefficient).make_objective(self.dataset)
            for point in points
        ]
        warm_start = None
        if self.previous_start is not None:
            solution, previous_C = self.previous_start
            warm_start = solution.to_warm_start(objectives[0].C / previous_C)
        for point, fit in zip(points, fit_path(prepared, objectives, self.monitor, warm_start), strict=True):
            if point is points[0]:
                self.previous_start = (fit.solution, objectives[0].C)
            parts = None
            relative_gap = fit.solution.max_relative_gap
            if self.context.is_leave_one_out:
                needs_only_labels = self.context.scorers.needs_only_labels
                try:
                    parts, relative_gap = compute_leave_one_out_scores(
                        prepared, self.data, fit.model, self.test_indices, self.monitor, needs_only_labels
                    )
                except TimeoutError:
                    return
            yield _PendingModel(point, fit.model, relative_gap, perf_counter() - start_time, parts)
            # Several points are certified together, so those after the deadline may already be finished.
            if fit.solution.status == SolverStatus.TIMEOUT or self.context.observer.is_stop_requested:
                return
            start_time = perf_counter()

    def _score_models(self, pending: list[_PendingModel]) -> dict[GridPoint, FoldResult]:
        context = self.context
        start_time = perf_counter()
        predictors = self._make_predictors(pending)
        shared_time = (perf_counter() - start_time) / len(pending)
        # A path solves and certifies several points at once, so they have no separate fit times.
        fit_time = sum(entry.fit_time for entry in pending) / len(pending)
        results = {}
        for entry, predictor in zip(pending, predictors, strict=True):
            start_time = perf_counter()
            make_estimator = context.bind_estimator(entry.point, self.config.gamma, entry.model)
            # In leave-one-out the model has seen every row, so no scorer may get it.
            needs_estimator = context.scorers.needs_estimator and not context.is_leave_one_out
            estimator = make_estimator() if needs_estimator else None
            scores = context.scorers.compute_scores(predictor, estimator, self.X_test, context.data, self.test_indices)
            score_time = shared_time + perf_counter() - start_time
            results[entry.point] = FoldResult(scores, entry.relative_gap, fit_time, score_time, self.dataset.n)
            context.observer.end_evaluation(self.fold_index, entry.point, make_estimator)
        return results

    def _make_predictors(self, pending: list[_PendingModel]) -> list[StoredScorePredictor | None]:
        gives_probabilities = has_probabilities(self.config)
        if self.context.is_leave_one_out:
            return [StoredScorePredictor(entry.leave_one_out_parts or [], gives_probabilities) for entry in pending]
        models = [entry.model for entry in pending]
        if not self.context.scorers.needs_stored_scores:
            return [None] * len(models)
        X_train = self.dataset.X
        X_test = self.X_test
        scored_models = models
        if isinstance(self.shared_entries, StoredGram):  # look the entries up, and do not call the function again
            X_train = self.shared_entries.matrix
            X_test = X_train[self.test_indices]
            scored_models = [replace(model, kernel=Precomputed()) for model in models]
        all_scores = compute_path_scores(scored_models, X_train, X_test, self.config.resources)
        row_indices = np.arange(len(self.test_indices))
        return [
            StoredScorePredictor([ScoredRows(model, scores, row_indices)], gives_probabilities)
            for model, scores in zip(models, all_scores, strict=True)
        ]


def has_probabilities(config: FitConfig) -> bool:
    """Whether the models of this configuration have `predict_proba`."""
    return config.probability or config.loss.scores_are_log_odds
