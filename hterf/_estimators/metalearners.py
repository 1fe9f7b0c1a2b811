"""The two metalearners of the paper's section 2.2, over any regressor."""

from dataclasses import replace
from typing import Any

import numpy as np

from hterf._causal.propensity import check_overlap
from hterf._estimators.base import CausalEstimator
from hterf._estimators.regression import RegressionForest
from hterf._forest.grow import Grower
from hterf._input.column import Column
from hterf._input.sample import Sample
from hterf._learner.external import Predictor, fit_learner


class Metalearner(CausalEstimator):
    """The difference between the predicted outcomes under the two arms."""

    _learners: list[Predictor]
    _binary: bool

    def __init__(
        self,
        estimator: Any = None,
        *,
        control: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state

    def predict_outcomes(self, X: Any) -> np.ndarray:
        """Each row's mean outcome under control and under treatment, as (n_samples, 2)."""
        return self._bounded_outcomes(self._encode(X))

    def _learn(self, sample: Sample, seed: int) -> Predictor:
        model = RegressionForest(n_jobs=self.n_jobs) if self.estimator is None else self.estimator
        return fit_learner(model, "estimator", sample, seed)

    def _fit(self, grower: Grower) -> dict[str, Any]:
        check_overlap(grower)
        binary = grower.sample.binary_outcome
        return {"_learners": self._fit_arms(grower.sample, grower.next_seed()), "_binary": binary}

    def _fit_arms(self, sample: Sample, seed: int) -> list[Predictor]:
        raise NotImplementedError

    def _outcomes(self, X: np.ndarray) -> list[np.ndarray]:
        raise NotImplementedError

    def _bounded_outcomes(self, X: np.ndarray) -> np.ndarray:
        outcomes = np.column_stack(self._outcomes(X))
        return np.clip(outcomes, 0, 1) if self._binary else outcomes

    def _predict_encoded(self, X: np.ndarray) -> np.ndarray:
        return np.diff(self._bounded_outcomes(X))[:, 0]


class TLearner(Metalearner):
    """Two regressors, one for each arm: Equation 2.3.

    Parameters
    ----------
    estimator : scikit-learn regressor, optional
        By default, `RegressionForest()`.
    control : label, optional
        The control's label, if the treatment is not 0/1 or bool.
    n_jobs : int, optional
    random_state : int or RandomState, optional
    """

    def _fit_arms(self, sample: Sample, seed: int) -> list[Predictor]:
        return [self._learn(sample.take(sample.treated == arm), seed) for arm in (False, True)]

    def _outcomes(self, X: np.ndarray) -> list[np.ndarray]:
        return [learner(X) for learner in self._learners]


class SLearner(Metalearner):
    """One regressor, with the treatment as its last column: Equation 2.4.

    The parameters are those of `TLearner`.
    """

    def _fit_arms(self, sample: Sample, seed: int) -> list[Predictor]:
        columns = (*sample.schema.columns, Column("treatment", "number"))
        schema = replace(sample.schema, columns=columns)
        X = np.ascontiguousarray(np.column_stack([sample.X, sample.treated]))
        return [self._learn(replace(sample, schema=schema, X=X), seed)]

    def _outcomes(self, X: np.ndarray) -> list[np.ndarray]:
        return [self._learners[0](np.insert(X, X.shape[1], arm, axis=1)) for arm in (0, 1)]
