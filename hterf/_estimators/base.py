"""What the estimators share: the steps of a fit, and the causal `fit` and `score`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from hterf._causal.arms import Arms
from hterf._causal.centering import Centering, center
from hterf._causal.study import Study, Treatment
from hterf._estimators.decisions import Decisions
from hterf._forest.grow import Grower, open_grower
from hterf._input.sample import Sample, causal_sample
from hterf._learner.learner import Learner
from hterf._scoring.threads import thread_count

Result = TypeVar("Result")

SCORING_SEED = 0  # the same for every candidate, so that their losses can be compared


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


class Estimator(BaseEstimator):
    """Fits from a checked `Sample`, and predicts from encoded rows."""

    random_state: Any
    n_jobs: int | None

    _sample: Sample
    _seed: int
    _cache: dict[str, Any]
    _needs_intervals = True  # a copy that is fitted only to rank held-out rows does not

    def predict(self, X: Any) -> np.ndarray:
        """Estimate each row's effect, treated minus control; in a regression, its mean outcome.

        Parameters
        ----------
        X : frame or array of shape (n_samples, n_features)
            A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._predict(X)

    def _predict(self, X: Any) -> np.ndarray:
        return self._predict_encoded(self._encode(X))

    def _fit(self, grower: Grower) -> dict[str, Any]:
        """The fitted attributes. It sets none, so that a failed fit leaves the last one whole."""
        raise NotImplementedError

    def _finish(self, sample: Sample, fitted: dict[str, Any]) -> dict[str, Any]:
        """What a family of estimators does to the result of each one's `_fit`."""
        return fitted

    def _predict_encoded(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _fit_sample(self, sample: Sample) -> Self:
        thread_count(self.n_jobs)
        seed = draw_seed(self.random_state)
        with open_grower(sample, seed, self.n_jobs, getattr(self, "verbose", False)) as grower:
            fitted = self._finish(sample, self._fit(grower))
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({"_sample": sample, "_seed": seed, "_cache": {}} | fitted)
        self.n_features_in_ = sample.X.shape[1]
        if sample.schema.named:
            self.feature_names_in_ = np.array(sample.schema.names, dtype=object)
        return self

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._sample.schema.encode(X)

    def _once(self, name: str, compute: Callable[[], Result]) -> Result:
        """A result that follows from the fit, computed when it is first asked for."""
        check_is_fitted(self)
        if name not in self._cache:
            self._cache[name] = compute()
        return self._cache[name]

    def __getstate__(self) -> dict[str, Any]:
        """Without the cache, which may be larger than the model."""
        state = super().__getstate__()
        return state | {"_cache": {}} if "_cache" in state else state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_sample")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = True
        return tags


class CausalEstimator(Decisions, Estimator):
    """An estimator of effects. A kind of study overrides `_read_sample` and `_fit_treatment`."""

    control: Any

    _REQUESTS: ClassVar = dict.fromkeys(("treatment", "groups", "frequency", "propensity"), True)
    __metadata_request__fit: ClassVar = _REQUESTS | {"sample_weight": True}
    __metadata_request__score: ClassVar = _REQUESTS | {"sample_weight": True}

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        frequency: ArrayLike | None = None,
        propensity: Any = None,
    ) -> Self:
        """Learn the effect of the treatment as a function of X.

        Parameters
        ----------
        X : frame or array of shape (n_samples, n_features)
            What was known before treatment: numbers, text, categories, dates, missing values.
        y : array-like of shape (n_samples,)
            The outcome.
        treatment : array-like of shape (n_samples,)
            Required. 0/1 or bool, other labels with the `control` parameter, or a dose.
        sample_weight : array-like of shape (n_samples,), optional
            Sampling weights. Only their ratios matter, and a row of weight 0 is left out.
        groups : array-like of shape (n_samples,), optional
            Clusters. Subsamples, folds and standard errors keep each one whole.
        frequency : array-like of shape (n_samples,), optional
            How many alike units each row stands for. The fit is that of the repeated rows.
        propensity : float, array-like of shape (n_samples,), mapping or frame, optional
            The known probability of treatment; or of each arm, by its label.
        """
        return self._fit_sample(
            self._read_sample(
                X,
                y,
                treatment,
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
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        frequency: ArrayLike | None = None,
        propensity: Any = None,
    ) -> float:
        """Minus the R-loss on held-out rows, the mean of (y - m - (w - e) tau)^2. Higher is better.

        m and e are cross-fitted on these rows with a fixed seed, so all candidates share them.
        The arguments are those of `fit`.
        """
        return self._score(
            X,
            y,
            treatment,
            sample_weight=sample_weight,
            groups=groups,
            frequency=frequency,
            propensity=propensity,
        )

    def _score(self, X: Any, y: Any, treatment: Any, **arguments: Any) -> float:
        check_is_fitted(self)
        if treatment is None:
            raise ValueError(
                "score needs treatment=. In GridSearchCV or cross_validate, first call "
                "sklearn.set_config(enable_metadata_routing=True), so that it is passed on."
            )
        known = {"schema": self._sample.schema, "treatments": self.treatments_}
        sample = self._read_sample(X, y, treatment, **known, **arguments)
        with open_grower(sample, SCORING_SEED, self.n_jobs) as grower:
            learner = Learner(grower)
            common = center(learner, self._fit_treatment(learner, sample, None), rough=True)
        effects = self._predict_encoded(sample.X).reshape(len(sample.y), -1)
        factors = common.treatment.effect_factors
        residual = common.scale.unit * common.outcome - np.vecdot(factors, effects)
        return -float(np.average(residual**2, weights=sample.weight))

    def _fit_sample(self, sample: Sample) -> Self:
        super()._fit_sample(sample)
        self.treatments_ = sample.treatments
        return self

    def _read_sample(self, X: Any, y: Any, treatment: Any, **arguments: Any) -> Sample:
        return causal_sample(X, y, treatment, control=self.control, **arguments)

    def _fit_treatment(self, learner: Learner, sample: Sample, model: Any) -> Treatment:
        return Arms.fit(learner, sample, model)

    def _center(self, grower: Grower) -> Centering:
        learner, given = Learner(grower), vars(self)
        treatment = self._fit_treatment(learner, grower.sample, given.get("propensity_model"))
        return center(learner, treatment, given.get("outcome_model"))

    def _pilot_study(self, sample: Sample, seed: int) -> Study:
        """Any rows' centering, with rough effects. The estimator need not be fitted."""
        with open_grower(sample, seed, self.n_jobs) as grower:
            return self._center(grower).pilot_study()

    def _study(self) -> Study:
        return self._once("study", lambda: self._pilot_study(self._sample, self._seed))
