"""The effect of a treatment on the time to an event that may not have been seen."""

from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from hterf._causal.backfit import Fitted
from hterf._causal.censoring import CensoredArms
from hterf._estimators.effect_forest import EffectForest
from hterf._inference.averages import mean_outcomes
from hterf._inference.tables import ByArm, Means
from hterf._input.sample import Sample, survival_sample
from hterf._learner.learner import Learner
from hterf._scoring.model import SumModel


class CausalSurvivalForest(EffectForest):
    """A causal forest for a censored time, with two arms or more.

    Censoring may depend on X and on the arm, but given those not on when the event would come.

    Parameters
    ----------
    horizon : float or timedelta
        Required. Enough rows of each arm must be followed this long. With timedeltas, results
        are in days.
    estimand : {"rmst", "survival"}, default="rmst"
        The effect is on the mean time up to the horizon, or on the chance of outlasting it.
    n_estimators, modifiers, max_samples, honest_fraction, min_samples_leaf, max_features
        As for `CausalForest`.
    max_depth, propensity_model, control, n_jobs, random_state, verbose
        As for `CausalForest`.
    """

    __metadata_request__fit: ClassVar = {"event": True}
    __metadata_request__score: ClassVar = {"event": True}

    def __init__(
        self,
        n_estimators: int | None = None,
        *,
        horizon: Any = None,
        estimand: str = "rmst",
        modifiers: Any = None,
        max_samples: float | None = None,
        honest_fraction: float | None = None,
        min_samples_leaf: int | None = None,
        max_features: float | str | None = None,
        max_depth: int | None = None,
        propensity_model: Any = None,
        control: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        super().__init__(
            n_estimators,
            modifiers=modifiers,
            max_samples=max_samples,
            honest_fraction=honest_fraction,
            min_samples_leaf=min_samples_leaf,
            max_features=max_features,
            max_depth=max_depth,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.horizon = horizon
        self.estimand = estimand
        self.propensity_model = propensity_model
        self.control = control

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike | None = None,
        *,
        event: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        frequency: ArrayLike | None = None,
        propensity: Any = None,
    ) -> Self:
        """Learn the effect of the treatment as a function of X.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            The time to the event, or to censoring: numbers or timedeltas.
        event : array-like of shape (n_samples,)
            Required. 1 where the event was seen. Where the two tie, it comes before the censoring.
        X, treatment, sample_weight, groups, frequency, propensity
            As for `CausalForest.fit`.
        """
        return self._fit_sample(
            self._read_sample(
                X,
                y,
                treatment,
                event=event,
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
        event: ArrayLike | None = None,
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
            event=event,
            sample_weight=sample_weight,
            groups=groups,
            frequency=frequency,
            propensity=propensity,
        )

    def predict_outcomes(self, X: Any) -> np.ndarray:
        """Each row's mean time up to the horizon, or chance of outlasting it, under each arm."""
        return self._predict_outcomes(X)

    def survival_curves(self, *, level: float = 0.95) -> ByArm:
        """Estimate the share that would outlast each time, if every training row got an arm."""
        study = self._study()
        curves = {
            time: mean_outcomes(scores, "arm", level)
            for time, scores in cast(CensoredArms, study.treatment).survival_scores(study)
        }
        by_arm = {arm: {t: curves[t]._entries[arm] for t in curves} for arm in self.treatments_}
        return ByArm("arm", {arm: Means("time", curve) for arm, curve in by_arm.items()})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _read_sample(
        self, X: Any, y: Any, treatment: Any, event: Any = None, **arguments: Any
    ) -> Sample:
        if self.estimand not in ("rmst", "survival"):
            raise ValueError(f'estimand must be "rmst" or "survival", not {self.estimand!r}.')
        return survival_sample(
            X, y, treatment, event, self.horizon, control=self.control, **arguments
        )

    def _fit_treatment(self, learner: Learner, sample: Sample, model: Any) -> CensoredArms:
        return CensoredArms.fit(learner, sample, model, self.estimand)

    def _limited(self, fitted: Fitted, sample: Sample) -> SumModel:
        model = super()._limited(fitted, sample)
        treatment = cast(CensoredArms, fitted.study.treatment)
        return replace(model, bound=treatment.most)
