"""What the forests that tune themselves share. Each says only what kind of study it reads."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hterf._causal.backfit import Fitted, fit_study
from hterf._causal.modifiers import fit_given_modifiers
from hterf._causal.study import Study
from hterf._estimators.base import CausalEstimator
from hterf._estimators.forest import IntervalForest, limits_of_inference
from hterf._estimators.parameters import plan_of
from hterf._forest.grow import Grower, Plan
from hterf._inference.covariates import find_column
from hterf._input.sample import Sample
from hterf._input.values import show
from hterf._learner.importance import variance_shares
from hterf._learner.plans import ON_FEW_ROWS, effect_plan
from hterf._scoring.model import SumModel


class EffectForest(CausalEstimator, IntervalForest):
    _model: SumModel
    _fitted_study: Study
    _held_out: np.ndarray  # shaped like `predict`; NaN for a row that every tree saw

    def __init__(
        self,
        n_estimators: int | None = None,
        *,
        modifiers: Any = None,
        max_samples: float | None = None,
        honest_fraction: float | None = None,
        min_samples_leaf: int | None = None,
        max_features: float | str | None = None,
        max_depth: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.modifiers = modifiers
        self.max_samples = max_samples
        self.honest_fraction = honest_fraction
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_depth = max_depth
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share in the variance of `predict` over the training rows.

        They sum to 1, or are all 0 if the effect is a constant.
        """
        check_is_fitted(self)
        return self._once("importances", self._importances).copy()

    def _importances(self) -> np.ndarray:
        sample, shares = self._sample, np.zeros(self._sample.X.shape[1])
        shares[np.isin(sample.schema.names, self._schema.names)] = variance_shares(
            self._model, self._cells(sample.X), sample.weight, self.n_jobs
        )
        return shares

    def _fit(self, grower: Grower) -> dict[str, Any]:
        sample, columns = grower.sample, self._modifier_columns(grower.sample)
        plan = self._plan(len(sample.y), len(columns))
        centering = self._center(grower)
        if self.modifiers is None:
            fitted = fit_study(centering, plan, self._needs_intervals)
        else:
            fitted = fit_given_modifiers(centering, columns, plan)

        heterogeneous, first = (
            any(each.fit.parts for each in fitted.effects),
            fitted.effects[0].grown,
        )
        p_value = len(fitted.effects) * min(each.p_value for each in fitted.effects)  # Bonferroni
        counts = first.split_counts(len(columns))
        split_counts = np.zeros((len(counts), sample.X.shape[1]), counts.dtype)
        split_counts[:, columns] = counts * heterogeneous
        held_out = fitted.held_out
        if not plan.may_stop:
            held_out = np.where(first.n_out_of_bag(len(sample.y))[:, None], held_out, np.nan)
        return {
            "heterogeneous_": heterogeneous,
            "_heterogeneity_p_value": min(p_value, 1.0),
            "_model": self._limited(fitted, sample),
            "_model_columns": columns,
            "_fitted_study": fitted.study,
            "_held_out": held_out[:, 0] if held_out.shape[1] == 1 else held_out,
            "_split_counts": split_counts,
        }

    def _plan(self, n_rows: int, n_columns: int) -> Plan:
        unset = {name for name in ON_FEW_ROWS if getattr(self, name) is None}
        return effect_plan(n_rows, plan_of(self, n_columns, **ON_FEW_ROWS), unset)

    def _limited(self, fitted: Fitted, sample: Sample) -> SumModel:
        """The model, with what is known of its results' range."""
        return replace(fitted.model, **limits_of_inference(sample))

    def _modifier_columns(self, sample: Sample) -> list[int]:
        if self.modifiers is None:
            return list(range(sample.X.shape[1]))
        names = np.atleast_1d(np.asarray(self.modifiers, object))
        if names.ndim != 1 or not len(names):
            raise ValueError(f"modifiers must list some columns of X, not {show(self.modifiers)}.")
        return sorted({find_column(sample.schema, name, "modifiers") for name in names})

    def _study(self) -> Study:
        return self._fitted_study

    def _out_of_bag(self) -> np.ndarray:
        return self._held_out
