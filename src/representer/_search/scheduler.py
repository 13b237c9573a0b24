"""Running a grid over the folds: the order of the tasks, progress, and the expansion of automatic ranges."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count, groupby

import numpy as np
from sklearn.base import BaseEstimator

from representer._data.chunks import make_batch_slices
from representer._gram.factory import Resources
from representer._runtime.progress import ProgressMonitor
from representer._search.context import FoldTask, SearchContext, SearchObserver
from representer._search.fold import run_fold_task
from representer._search.grid import Grid, GridPoint, sort_by_decreasing_penalty
from representer._search.preparation import initialize_grid_scales, share_kernel_entries
from representer._search.results import FoldResult, ResultTable

# Bandwidths in one task share a warm start and the packed rows; smaller tasks balance the threads better.
BANDWIDTHS_PER_TASK = 2
MAX_PROGRESS_BEFORE_END = 0.95  # an automatic range may still grow


class _ProgressObserver(SearchObserver):
    """Updates the progress bar, and forwards every event to another observer."""

    def __init__(self, observer: SearchObserver, monitor: ProgressMonitor) -> None:
        self.observer = observer
        self.monitor = monitor
        self.evaluation_count = 1
        self._counter = count(1)

    def begin_evaluation(self, fold_index: int, point: GridPoint) -> None:
        self.observer.begin_evaluation(fold_index, point)

    def end_evaluation(
        self, fold_index: int, point: GridPoint, make_estimator: Callable[[], BaseEstimator] | None
    ) -> None:
        self.observer.end_evaluation(fold_index, point, make_estimator)
        self.is_stop_requested = self.is_stop_requested or self.observer.is_stop_requested
        self.monitor.update_progress(MAX_PROGRESS_BEFORE_END * next(self._counter) / self.evaluation_count)


def run_grid_search(
    context: SearchContext, grid: Grid, resources: Resources, monitor: ProgressMonitor
) -> tuple[list[GridPoint], ResultTable, int]:
    """Evaluate the grid, expanding it while the best point is at an end of an automatic range.

    Returns the points in the order of `cv_results_`, their results, and the index of the best.
    """
    observer = _ProgressObserver(context.observer, monitor)
    initialize_grid_scales(grid, context, resources)
    context = replace(share_kernel_entries(context, resources), observer=observer)
    fold_results: list[dict[GridPoint, FoldResult]] = [{} for _ in context.splits]
    missing_result = FoldResult((np.nan,) * len(context.scorers.names))
    while True:
        points = grid.list_points_in_table_order()
        observer.evaluation_count = len(points) * len(fold_results)
        new_points = [point for point in grid.list_points() if point not in fold_results[0]]
        tasks = _make_tasks(grid.form, new_points, len(fold_results))
        # The largest gamma is usually the slowest. Starting it first keeps all threads busy until the end, and starting
        # it last completes more points before a deadline.
        _run_tasks(context, tasks[::-1] if context.deadline is None else tasks, resources, fold_results)
        rows = [[results.get(point, missing_result) for results in fold_results] for point in points]
        table = ResultTable.from_fold_results(rows, context.scorers.names, context.configs[0].tol)
        best_index = table.select_best_index([grid.get_tie_key(point) for point in points])
        rivals = [points[index] for index in table.find_rivals(best_index)]
        if context.is_stopped or not grid.expand_around(points[best_index], rivals):
            monitor.update_progress(1)
            return points, table, best_index


def _make_tasks(form: str, points: list[GridPoint], fold_count: int) -> list[FoldTask]:
    """All folds of the same bandwidths are adjacent, so that a search that times out has complete points."""
    paths = [
        (setting, sort_by_decreasing_penalty(form, [point.coefficient for point in path_points]))
        for setting, path_points in groupby(points, lambda point: point.setting)
    ]
    tasks = []
    for _, group in groupby(paths, lambda path: path[0].variant_index):
        variant_paths = list(group)
        for batch in make_batch_slices(len(variant_paths), BANDWIDTHS_PER_TASK):
            tasks += [FoldTask(fold_index, variant_paths[batch]) for fold_index in range(fold_count)]
    return tasks


def _run_tasks(
    context: SearchContext, tasks: list[FoldTask], resources: Resources, fold_results: list[dict[GridPoint, FoldResult]]
) -> None:
    is_remote = resources.scheduler is not None
    task_context = replace(context, observer=SearchObserver()) if is_remote else context
    for task_index, results in resources.map(run_fold_task, tasks, task_context):
        fold_index = tasks[task_index].fold_index
        fold_results[fold_index] |= results
        if is_remote:
            for point in results:
                context.observer.begin_evaluation(fold_index, point)
                context.observer.end_evaluation(fold_index, point, None)
