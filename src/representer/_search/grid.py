"""The parameter values that a search or a path evaluates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from representer._objective.forms import FORMS
from representer._search.record import KERNEL_PARAMETER_PREFIX
from representer._validation import require_positive
from representer.kernels._base import Kernel
from representer.kernels._resolution import make_kernel, validate_kernel_parameters

# An automatic range consists of powers of GRID_STEP. A smaller step finds a slightly better score with more fits.
GRID_STEP = 4.0
INITIAL_COEFFICIENT_POWERS = range(-1, 6)
INITIAL_GAMMA_POWERS = range(-3, 3)
# Where gamma mostly rescales the kernel, as in a polynomial, it duplicates C, and large values slow the solver.
SCALING_GAMMA_POWERS = range(-1, 2)
MAX_EXPANSIONS = 4  # at each end of a range; it ends the search on data whose score improves without limit
AUTOMATIC_GAMMA_RULE = "spread"
NAMED_KERNEL_PARAMETERS = ("degree", "coef0")  # estimator parameters that act only on a kernel given by name


def is_value_list(value: object) -> bool:
    """Whether a parameter holds several values to search."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def to_value_list(name: str, value: Any) -> list[Any]:
    """Return a parameter's values as a non-empty list, with NumPy scalars converted to Python's."""
    items = value if is_value_list(value) else [value]
    values = [item.item() if isinstance(item, np.generic) else item for item in items]
    if not values:
        raise ValueError(f"The grid for {name} is empty.")
    return values


def validate_coefficient_grid(parameters: Mapping[str, object]) -> tuple[str, list[float] | None]:
    """Return which of C, lambda_avg and lambda_sum is set, and its values; ("C", None) if none is."""
    forms = [form for form in FORMS if parameters[form] is not None]
    if len(forms) > 1:
        raise ValueError(f"Give only one of C, lambda_avg and lambda_sum; got {' and '.join(forms)}.")
    if not forms:
        return "C", None
    values = to_value_list(forms[0], parameters[forms[0]])
    for value in values:
        require_positive(f"Each value in the grid for {forms[0]}", value)
    return forms[0], values


def sort_by_decreasing_penalty(form: str, values: Iterable[float]) -> list[float]:
    """Return the distinct values from the strongest penalty to the weakest, the best order for warm starts."""
    return sorted(set(values), reverse=form != "C")


@dataclass(frozen=True)
class Variant:
    """One combination of all searched parameters except the coefficient and gamma."""

    value_indices: dict[str, int]
    """For each axis that has an effect on this variant, the index of its value."""
    parameters: dict[str, Any]
    """The estimator parameters that it stands for. `kernel__*` axes are already applied to `kernel`."""
    kernel: Kernel


class KernelSetting(NamedTuple):
    """A variant with a bandwidth: `gamma` (a number, or a rule that each fold evaluates) times `gamma_factor`."""

    variant_index: int
    gamma: float | str
    gamma_factor: float = 1.0


class GridPoint(NamedTuple):
    """One combination of all searched parameters."""

    setting: KernelSetting
    coefficient: float


class Grid:
    """Variants × bandwidths × coefficients. The ranges of gamma and C are automatic where the user gave None.

    Args:
        parameters: The search estimator's parameters.
        axis_names: Those that may be lists, besides the coefficient and gamma. They include kernel, degree and coef0.
    """

    def __init__(self, parameters: Mapping[str, Any], axis_names: Sequence[str]) -> None:
        self.form, self.coefficients = validate_coefficient_grid(parameters)
        self.gammas = None if parameters["gamma"] is None else to_value_list("gamma", parameters["gamma"])
        for gamma in self.gammas or ():
            if not isinstance(gamma, str):
                require_positive("Each value in the grid for gamma", gamma)
        kernel_axes = _validate_kernel_grid(parameters["kernel_grid"])
        self.axes = {name: to_value_list(name, parameters[name]) for name in axis_names} | kernel_axes
        self._listed_names = {name for name in (self.form, "gamma", *axis_names) if is_value_list(parameters[name])}
        self._listed_names |= kernel_axes.keys()
        self.variants = _make_variants(self.axes, self.gammas or [AUTOMATIC_GAMMA_RULE])
        self._check_every_axis_has_effect()
        self.reference_coefficients = [1.0] * len(self.variants)
        """For each variant, the C at power 0 of the automatic range."""
        self.reference_gammas = [1.0] * len(self.variants)
        """For each variant, the gamma of `AUTOMATIC_GAMMA_RULE` on all rows."""
        self._coefficient_powers = INITIAL_COEFFICIENT_POWERS
        self._gamma_powers = INITIAL_GAMMA_POWERS

    def _check_every_axis_has_effect(self) -> None:
        effective_names = {name for variant in self.variants for name in variant.value_indices}
        if any(variant.kernel.has_free_gamma for variant in self.variants):
            effective_names.add("gamma")
        for name, values in {**self.axes, "gamma": self.gammas or []}.items():
            if name not in effective_names and (len(values) > 1 or name.startswith(KERNEL_PARAMETER_PREFIX)):
                kernel_names = ", ".join(dict.fromkeys(variant.kernel.name for variant in self.variants))
                raise ValueError(
                    f"The grid for {name} has no effect on any kernel of the search ({kernel_names}). To search the "
                    "parameters of a kernel object, use kernel_grid; for a function, list several functions."
                )

    def list_points(self) -> list[GridPoint]:
        """Return every point, with the points of a setting and the settings of a variant adjacent."""
        points = []
        for variant_index, reference in enumerate(self.reference_coefficients):
            coefficients = self.coefficients or [reference * GRID_STEP**power for power in self._coefficient_powers]
            points += [GridPoint(*pair) for pair in product(self._list_settings(variant_index), coefficients)]
        return points

    def _list_settings(self, variant_index: int) -> list[KernelSetting]:
        kernel = self.variants[variant_index].kernel
        if not kernel.has_free_gamma:
            return [KernelSetting(variant_index, AUTOMATIC_GAMMA_RULE)]
        if self.gammas is not None:
            return [KernelSetting(variant_index, gamma) for gamma in self.gammas]
        powers = SCALING_GAMMA_POWERS if _does_gamma_scale(kernel) else self._gamma_powers
        return [KernelSetting(variant_index, AUTOMATIC_GAMMA_RULE, GRID_STEP**power) for power in powers]

    def list_points_in_table_order(self) -> list[GridPoint]:
        """Return the points as `GridSearchCV` orders them: by parameter name, with the last varying fastest."""
        names = sorted([self.form, "gamma", *self.axes])

        def get_sort_key(point: GridPoint) -> list[float]:
            setting = point.setting
            keys: dict[str, float] = {**self.variants[setting.variant_index].value_indices}
            keys[self.form] = self.coefficients.index(point.coefficient) if self.coefficients else point.coefficient
            is_listed = self.gammas is not None and setting.gamma in self.gammas
            keys["gamma"] = self.gammas.index(setting.gamma) if self.gammas and is_listed else setting.gamma_factor
            return [keys.get(name, 0) for name in names]

        return sorted(self.list_points(), key=get_sort_key)

    def get_tie_key(self, point: GridPoint) -> tuple[float, ...]:
        """Return a key that is smaller for a stronger penalty, then a smaller gamma, then an earlier variant."""
        setting = point.setting
        gamma = setting.gamma_factor if isinstance(setting.gamma, str) else setting.gamma
        return point.coefficient if self.form == "C" else -point.coefficient, gamma, setting.variant_index

    def expand_around(self, best_point: GridPoint, rivals: Sequence[GridPoint]) -> bool:
        """Extend each automatic range at the end where the best point lies. Return whether the grid grew.

        `rivals` score about as well as the best point. A range in which one of them has another value is wide enough.
        """
        setting = best_point.setting
        kernel = self.variants[setting.variant_index].kernel
        rivals = [point for point in rivals if point.setting.variant_index == setting.variant_index]
        previous_powers = (self._coefficient_powers, self._gamma_powers)
        if self.coefficients is None and all(point.coefficient == best_point.coefficient for point in rivals):
            factor = best_point.coefficient / self.reference_coefficients[setting.variant_index]
            self._coefficient_powers = _expand_range(self._coefficient_powers, INITIAL_COEFFICIENT_POWERS, factor)
        has_gamma_range = self.gammas is None and kernel.has_free_gamma and not _does_gamma_scale(kernel)
        if has_gamma_range and all(point.setting == setting for point in rivals):
            self._gamma_powers = _expand_range(self._gamma_powers, INITIAL_GAMMA_POWERS, setting.gamma_factor)
        return (self._coefficient_powers, self._gamma_powers) != previous_powers

    def get_estimator_parameters(self, point: GridPoint) -> dict[str, Any]:
        """Return the plain estimator's parameters for this point on all rows."""
        setting = point.setting
        variant = self.variants[setting.variant_index]
        gamma = setting.gamma
        if self.gammas is None and variant.kernel.has_free_gamma:
            gamma = self.reference_gammas[setting.variant_index] * setting.gamma_factor
        return {**variant.parameters, **dict.fromkeys(FORMS), self.form: point.coefficient, "gamma": gamma}

    def get_searched_parameters(self, point: GridPoint) -> dict[str, Any]:
        """Return the point's entry of `cv_results_["params"]`: the parameters that are lists or automatic."""
        variant = self.variants[point.setting.variant_index]
        values = {name: self.axes[name][index] for name, index in variant.value_indices.items()}
        values[self.form] = point.coefficient
        if variant.kernel.has_free_gamma:
            values["gamma"] = self.get_estimator_parameters(point)["gamma"]
        searched_names = self._listed_names.union(self.list_automatic_parameters())
        return {name: values[name] for name in sorted(values.keys() & searched_names)}

    def list_automatic_parameters(self) -> list[str]:
        """Return the names of the parameters whose range is chosen from the data."""
        names = ["C"] if self.coefficients is None else []
        if self.gammas is None and any(variant.kernel.has_free_gamma for variant in self.variants):
            names.append("gamma")
        return names


def _does_gamma_scale(kernel: Kernel) -> bool:
    return any(leaf.has_free_gamma and not leaf.has_unit_diagonal for leaf in kernel.leaves)


def _expand_range(powers: range, initial_powers: range, best_factor: float) -> range:
    if best_factor == GRID_STEP ** powers[0] and powers.start > initial_powers.start - MAX_EXPANSIONS:
        return range(powers.start - 1, powers.stop)
    if best_factor == GRID_STEP ** powers[-1] and powers.stop < initial_powers.stop + MAX_EXPANSIONS:
        return range(powers.start, powers.stop + 1)
    return powers


def _validate_kernel_grid(kernel_grid: object) -> dict[str, list[Any]]:
    if kernel_grid is None:
        return {}
    if not isinstance(kernel_grid, Mapping) or not all(isinstance(name, str) for name in kernel_grid):
        raise ValueError(f"kernel_grid must be a dict from kernel parameter names to lists; got {kernel_grid!r}.")
    return {KERNEL_PARAMETER_PREFIX + name: to_value_list(name, values) for name, values in kernel_grid.items()}


def _make_variants(axes: dict[str, list[Any]], gammas: list[float | str]) -> list[Variant]:
    """Combine the axes. An axis that a kernel does not use gives that kernel one variant, not several equal ones."""
    variants = []
    for kernel_index, kernel in enumerate(axes["kernel"]):
        unused_names = _list_unused_axes(kernel, axes)
        names = [name for name in axes if name != "kernel" and name not in unused_names]
        for indices in product(*(range(len(axes[name])) for name in names)):
            value_indices = {"kernel": kernel_index, **dict(zip(names, indices, strict=True))}
            variants.append(_make_variant(axes, value_indices, gammas))
    is_precomputed = [variant.kernel.is_precomputed for variant in variants]
    if any(is_precomputed) and not all(is_precomputed):
        raise ValueError("kernel='precomputed' cannot be searched with other kernels, because X is the kernel matrix.")
    return variants


def _list_unused_axes(kernel: Any, axes: dict[str, list[Any]]) -> list[str]:
    kernel_parameters = make_kernel(kernel).get_params()
    names = [name for name in NAMED_KERNEL_PARAMETERS if not isinstance(kernel, str) or name not in kernel_parameters]
    for name in axes:
        if name.startswith(KERNEL_PARAMETER_PREFIX):
            key = name.removeprefix(KERNEL_PARAMETER_PREFIX)
            if key not in kernel_parameters:
                names.append(name)
            elif key in NAMED_KERNEL_PARAMETERS:
                names.append(key)  # kernel_grid overrides it
    return names


def _make_variant(axes: dict[str, list[Any]], value_indices: dict[str, int], gammas: list[float | str]) -> Variant:
    parameters = {}
    kernel_parameters = {}
    for name, values in axes.items():
        if not name.startswith(KERNEL_PARAMETER_PREFIX):
            parameters[name] = values[value_indices.get(name, 0)]
        elif name in value_indices:
            kernel_parameters[name.removeprefix(KERNEL_PARAMETER_PREFIX)] = values[value_indices[name]]
    if kernel_parameters:
        kernel = make_kernel(parameters["kernel"], parameters["degree"], parameters["coef0"])
        parameters["kernel"] = kernel.with_params(**kernel_parameters)
    for gamma in gammas:
        kernel = validate_kernel_parameters(parameters["kernel"], gamma, parameters["degree"], parameters["coef0"])
    return Variant(value_indices, parameters, kernel)
