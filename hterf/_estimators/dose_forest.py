"""The effect of a price, a discount or a dose."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hterf._causal.backfit import Fitted
from hterf._causal.dose import Dose
from hterf._estimators.effect_forest import EffectForest
from hterf._inference.averages import mean_outcomes
from hterf._inference.tables import Estimates
from hterf._input.sample import Sample, dose_sample
from hterf._learner.learner import Learner
from hterf._scoring import model
from hterf._scoring.outcomes import offsets_at


class DoseForest(EffectForest):
    """A causal forest for a treatment that is a number.

    `predict` gives each row's slope, Cov(y, dose | x) / Var(dose | x), and `average_effect` its
    mean. The response that `predict_outcomes` gives is a line unless the data show that it bends.

    The parameters are those of `CausalForest`, without `control` and the two models.
    """

    def predict_outcomes(self, X: Any, doses: Sequence[float]) -> np.ndarray:
        """Each row's mean outcome at each dose. A dose outside the training range is refused.

        Returns
        -------
        ndarray of shape (n_samples, n_doses)
        """
        return self._predict_outcomes(X, doses)

    def predict_gain_interval(
        self, X: Any, doses: Sequence[float], level: float = 0.95
    ) -> np.ndarray:
        """Intervals for each row's outcome at each later dose, less that at the first.

        They widen where rows like this one never get one of the two doses.

        Returns
        -------
        ndarray of shape (n_samples, n_doses - 1, 2)
        """
        model.check_level(level)
        outcomes, cells, fitted = self.predict_outcomes(X, doses), self._read(X), self._model
        assert fitted.outcomes is not None
        if outcomes.shape[1] < 2:
            raise ValueError("doses must list two or more: the gains are over the first.")
        offsets = offsets_at(fitted.outcomes.offsets, fitted.outcomes.doses, doses)
        weights = (offsets[1:] - offsets[0]).T ** 2
        variance = fitted.combine(lambda term: term.squared_error(cells, self.n_jobs), weights)
        study = self._study()
        curve = study.response or study
        dose = cast(Dose, curve.treatment)
        beyond = dose.beyond(self._encode(X), doses)
        # There the response may stray by as much as the noise, for each standard deviation.
        variance += study.residual.var() * (beyond[:, 1:] ** 2 + beyond[:, :1] ** 2)
        faint = dose.faint_bends(doses)
        variance += study.residual.var() * np.square(faint[1:] - faint[0]).sum(axis=1)
        below, above, share = dose.gaps(doses)
        lower, upper = np.hsplit(self._predict_outcomes(X, np.append(below, above)), 2)
        between = share * (upper - lower) ** 2 + dose.misfit(curve, doses) ** 2
        variance += between[:, 1:] + between[:, :1]
        gain = outcomes[:, 1:] - outcomes[:, :1]
        bounded = replace(fitted, bound=fitted.outcomes.high - fitted.outcomes.low)
        return model.interval_around(gain, np.sqrt(variance), level, bounded)

    def dose_response(self, doses: Sequence[float], *, level: float = 0.95) -> Estimates:
        """Estimate the mean outcome if every training row got each dose, doubly robustly."""
        return mean_outcomes(self._study().outcome_scores(doses), "dose", level)

    def _read_sample(self, X: Any, y: Any, treatment: Any, **arguments: Any) -> Sample:
        if arguments.pop("propensity", None) is not None:
            raise ValueError("A dose has no propensity. Leave it out: its mean given X is fitted.")
        return dose_sample(X, y, treatment, **arguments)

    def _fit_treatment(self, learner: Learner, sample: Sample, model: Any) -> Dose:
        return Dose.fit(learner, sample)

    def _limited(self, fitted: Fitted, sample: Sample) -> model.SumModel:
        return replace(super()._limited(fitted, sample), bound=np.inf)
