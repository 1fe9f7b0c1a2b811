"""The effect of a treatment that an instrument moves."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from hterf._causal.backfit import Fitted, widened
from hterf._causal.instrument import Instrumented
from hterf._estimators.effect_forest import EffectForest
from hterf._inference.averages import average_effect
from hterf._input.sample import Sample, instrument_sample
from hterf._learner.learner import Learner
from hterf._scoring.model import SumModel

UNBOUNDED = 1e3  # times the range of y over that of the treatment: a file holds no infinity


class InstrumentalForest(EffectForest):
    """A causal forest for a treatment that people choose, and an instrument that sways them.

    The instrument must be as good as random given X, and reach y only through the treatment.
    Effects are those on the compliers: the rows whose treatment it changes.

    The parameters are those of `DoseForest`.
    """

    __metadata_request__fit: ClassVar = {"instrument": True}
    __metadata_request__score: ClassVar = {"instrument": True}

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike | None = None,
        *,
        instrument: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        frequency: ArrayLike | None = None,
        propensity: Any = None,
    ) -> Self:
        """Learn the effect of the treatment as a function of X.

        Parameters
        ----------
        treatment, instrument : array-like of shape (n_samples,)
            Both required. Each is 0/1, bool or a number.
        propensity : float or array-like of shape (n_samples,), optional
            The known probability of a two-valued instrument's higher value.
        X, y, sample_weight, groups, frequency
            As for `CausalForest.fit`.
        """
        return self._fit_sample(
            self._read_sample(
                X,
                y,
                treatment,
                instrument=instrument,
                sample_weight=sample_weight,
                groups=groups,
                frequency=frequency,
                propensity=propensity,
            )
        )

    def score(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike | None = None,
        *,
        instrument: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        frequency: ArrayLike | None = None,
        propensity: Any = None,
    ) -> float:
        """Minus the R-loss on held-out rows, as for `CausalForest`. Higher is better."""
        return self._score(
            X,
            y,
            treatment,
            instrument=instrument,
            sample_weight=sample_weight,
            groups=groups,
            frequency=frequency,
            propensity=propensity,
        )

    def _read_sample(
        self, X: Any, y: Any, treatment: Any, instrument: Any = None, **arguments: Any
    ) -> Sample:
        return instrument_sample(X, y, treatment, instrument, **arguments)

    def _fit_treatment(self, learner: Learner, sample: Sample, model: Any) -> Instrumented:
        return Instrumented.fit(learner, sample)

    def _limited(self, fitted: Fitted, sample: Sample) -> SumModel:
        """No row's interval is narrower than the average's, which stays valid if that is weak."""
        assert sample.uptake is not None
        model, average = (
            super()._limited(fitted, sample),
            average_effect(fitted.study.scores(), "overlap"),
        )
        reach = max(average.upper - average.estimate, average.estimate - average.lower)
        error = min(reach / 2, UNBOUNDED * np.ptp(sample.y) / np.ptp(sample.uptake))
        (term,), loading = model.terms, model.loadings.item()
        bound = model.bound if np.isin(sample.uptake, (0, 1)).all() else np.inf
        return replace(model, terms=(widened(term, error / loading),), bound=bound)
