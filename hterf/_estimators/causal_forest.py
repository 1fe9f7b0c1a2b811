"""The estimator to pick: HTERF trees inside a pipeline that tunes itself."""

from typing import Any

import numpy as np

from hterf._estimators.effect_forest import EffectForest
from hterf._input.sample import Sample, causal_sample
from hterf._input.treatment import MAX_ARMS


class CausalForest(EffectForest):
    """A causal forest that needs no tuning.

    It centers y and the treatment with cross-fitted models, and then blends boosted, shrunken
    HTERF forests with a smooth trend. Every amount of shrinkage is chosen out of bag.

    Parameters
    ----------
    n_estimators : int, optional
        The trees in the main forest. Boosting may add smaller forests. By default up to 80,
        and fewer on many rows; 150 if `max_samples` or `honest_fraction` is given.
    modifiers : list of str or int, optional
        The columns that the effect may depend on. It is then the mean effect given those, and a
        saved model needs no others. All of X is still adjusted for.
    max_samples : float, optional
        The share of the rows, or of the clusters, that each tree draws without replacement. By
        default 0.7. On many rows, unless this or `honest_fraction` is given, a tree is split on
        one block of the rows and filled by all the others, which is far quicker.
    honest_fraction : float, optional
        The share of that subsample which chooses the splits, by default 0.5. The rest fills the
        leaves.
    min_samples_leaf : int, optional
        The fewest splitting rows of each arm in a leaf. By default it grows with the rows.
    max_features : int, float, "sqrt" or "log2", optional
        The most columns searched at each split.
    max_depth : int, optional
    outcome_model, propensity_model : scikit-learn estimator, optional
        Models of E[y | x] and of P(arm | x) to center with, in place of the built-in ones.
        They are cross-fitted on five folds, with each level of a category as an indicator. A
        propensity given to `fit` comes before any model.
    control : label, optional
        The control's label, if the treatment is not 0/1 or bool. There may be up to 64 arms, and
        each other arm has an effect against this one.
    n_jobs : int, optional
        Threads. By default, all cores. Results do not depend on it.
    random_state : int or RandomState, optional
    verbose : bool, optional
        Whether to show a progress bar. By default, only for a long fit in a terminal or notebook.

    Attributes
    ----------
    heterogeneous_ : bool
        False if nothing predicted the effect out of bag. The effect is then a constant, and the
        importances are all 0. True is no proof: for a test with a p-value, use `hterf.evaluate`.
    treatments_ : tuple
        The arms' labels: the control, then the others sorted. Every axis follows this order.
    """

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
        outcome_model: Any = None,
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
        self.outcome_model = outcome_model
        self.propensity_model = propensity_model
        self.control = control

    def predict_outcomes(self, X: Any) -> np.ndarray:
        """Each row's mean outcome under each arm.

        Returns
        -------
        ndarray of shape (n_samples, n_arms)
            In the order of `treatments_`: control first. Less the control's, they are `predict(X)`.
        """
        return self._predict_outcomes(X)

    def _read_sample(self, X: Any, y: Any, treatment: Any, **arguments: Any) -> Sample:
        return causal_sample(X, y, treatment, control=self.control, most_arms=MAX_ARMS, **arguments)
