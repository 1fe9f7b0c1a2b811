"""The decisions that any fitted causal estimator supports: segments and policies."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from hterf._causal.adjustment import judging_folds, treated_by_cluster
from hterf._causal.propensity import fit_propensity
from hterf._causal.scores import OutcomeScores
from hterf._causal.study import Study
from hterf._estimators.inference import Inference
from hterf._forest.grow import open_grower
from hterf._forest.sampling import N_FOLDS
from hterf._inference.allocation import Cap
from hterf._inference.policies import Decision
from hterf._inference.policy_value import GainCurve, PolicyValue
from hterf._inference.segments import Segments, held_out_rows
from hterf._input import arguments
from hterf._input.checks import check_arms
from hterf._input.column import as_label
from hterf._input.sample import Sample
from hterf._input.schema import Schema
from hterf._input.values import show, show_all
from hterf._learner.learner import Learner
from hterf._scoring import privacy
from hterf._scoring.file_format import Contents
from hterf._scoring.knapsack import read_ids
from hterf._scoring.payoff import Payoff
from hterf._scoring.policy import Policy


class Decisions(Inference):
    """Who benefits, and who should get which arm."""

    def segments(self, max_depth: int = 2, *, min_share: float = 0.1, level: float = 0.95) -> Any:
        """Describe who benefits in a few rules, with effects from rows that did not choose them.

        The rules are the tree that best fits the effect in three fifths of the training rows.
        The estimator's own effects, which have seen every outcome, play no part.

        Parameters
        ----------
        max_depth : int, default=2
            The most conditions in a rule.
        min_share : float, default=0.1
            About the smallest share of the rows that a segment may hold.
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        Segments, or with several arms a mapping from each one's label to its Segments.
        """
        options = (
            arguments.count(max_depth, "max_depth"),
            arguments.share(min_share, "min_share", up_to_one=False),
            arguments.share(level, "level", up_to_one=False),
        )
        check_is_fitted(self)
        sample = narrowed(self._sample, modifiers_of(self))
        held = held_out_rows(self._study(), self._seed)
        return self._by_arm(
            "the segments' effects",
            lambda scores: Segments(sample, scores, *options, held, self.n_jobs),
        )

    def policy(
        self,
        *,
        value: float = 1.0,
        cost: Any = None,
        spend: float | None = None,
        budget: float | None = None,
        doses: Sequence[float] | None = None,
        ids: ArrayLike | None = None,
    ) -> Policy:
        """Choose each row's arm so as to maximise the mean of value x effect - cost, under a cap.

        The cap is met on the training rows, and the rule is then frozen. No row is given an arm
        that rows like it never got, except the control.

        Parameters
        ----------
        value : float, default=1.0
            What a unit of y is worth. Negative if less is better, as for churn.
        cost : float, str or mapping, optional
            A number or the name of a column of X, for every arm but the control or for a unit of
            dose. Or a mapping of those by arm or dose, where any that is not listed is free.
        spend : float, optional
            A cap on the mean cost for each row.
        budget : float, optional
            Or a cap on the share of the rows that is treated.
        doses : list of float
            For a `DoseForest`, the doses to choose from. The lowest stands for the control.
        ids : array-like of shape (n_samples,), optional
            An id for each training row, by which to break ties where rows repeat. `assign` then
            needs ids too.
        """
        cap, decision = _read_cap(spend, budget), self._decision(value, cost, doses)
        if spend is not None and not decision.costs.any():
            raise ValueError(
                "spend caps the mean cost, but nothing has a cost. Pass cost=, or cap the share "
                "of the rows that is treated with budget=."
            )
        keys = None if ids is None else read_ids(self._sample.rows, ids)
        return decision.priced(_model_of(self), self._refits(), cap, keys)

    def policy_tree(
        self,
        max_depth: int = 2,
        *,
        value: float = 1.0,
        cost: Any = None,
        doses: Sequence[float] | None = None,
        min_samples_leaf: int | None = None,
    ) -> Policy:
        """Find the few readable rules that maximise the mean of value x effect - cost.

        The search is over doubly robust scores, and 64 or more cuts of each column. It is exact
        to depth 2, on up to 100 columns; a deeper tree grows two levels at a time.

        Parameters
        ----------
        max_depth : int, default=2
            The most conditions in a rule.
        value, cost, doses
            As for `policy`.
        min_samples_leaf : int, optional
            The fewest training rows in a leaf. By default, twice the square root of their number.
        """
        if min_samples_leaf is not None:
            min_samples_leaf = arguments.count(min_samples_leaf, "min_samples_leaf")
        max_depth = arguments.count(max_depth, "max_depth")
        decision = self._decision(value, cost, doses)
        return decision.tree(modifiers_of(self).names, max_depth, min_samples_leaf)

    def gain_curve(
        self,
        *,
        value: float = 1.0,
        cost: Any = None,
        doses: Sequence[float] | None = None,
        n_points: int = 10,
        level: float = 0.95,
    ) -> GainCurve:
        """Estimate what `policy` gains at each `spend`, or without costs at each `budget`.

        The `n_points` caps are evenly spaced, up to the spending beyond which nothing pays. Gains
        are held out, as in `Policy.evaluate`. The other parameters are those of `policy`.
        """
        n_points = arguments.count(n_points, "n_points")
        decision = self._decision(value, cost, doses)
        _model_of(self)  # a refusal should not wait for the refits
        return decision.curve(self._refits()(), n_points, level)

    def evaluate_policy(
        self,
        arms: ArrayLike,
        *,
        value: float = 1.0,
        cost: Any = None,
        doses: Sequence[float] | None = None,
        level: float = 0.95,
    ) -> PolicyValue:
        """Estimate what a rule of your own is worth on the training rows.

        Parameters
        ----------
        arms : array-like of shape (n_samples,)
            The label that the rule gives each training row. The rule must not have been fitted to
            these rows' outcomes: for this estimator's policies, call `Policy.evaluate`.
        value, cost, doses
            As for `policy`.
        level : float, default=0.95
            The confidence level.
        """
        decision = self._decision(value, cost, doses)
        given = self._sample.rows.values(arms, "arms").as_labels()
        position = {label: k for k, label in enumerate(decision.scores.labels)}
        codes = np.array([position.get(as_label(label), -1) for label in given.labels] + [-1])
        if (unknown := codes[given.data] < 0).any():
            raise ValueError(
                f"arms must hold the labels {show_all(decision.scores.labels, 10)}, but has "
                f"another value or none in {self._sample.rows.where(unknown)}."
            )
        return decision.valuation.report([codes[given.data]], Cap(), level)

    def _decision(self, value: Any, cost: Any, doses: Any) -> Decision:
        check_is_fitted(self)
        study, sample = self._study(), self._sample
        if sample.treatments and doses is not None:
            raise ValueError("doses is for a DoseForest, and this study has arms. Leave it out.")
        if sample.treatments:
            scores = self._once("outcome scores", study.outcome_scores)
        else:
            scores = _scores_at(study, doses)
        schema = privacy.published_schema(
            sample.schema, privacy.level_counts(sample.schema, sample.X)
        )
        payoff = Payoff.of(value, cost, scores.labels, schema, doses=not sample.treatments)
        return Decision(narrowed(sample, schema), scores, payoff, self._seed, self.n_jobs)

    def _refits(self) -> Callable[[], list[Contents]]:
        """Gives the models without each fold, which are fitted when they are first asked for."""
        estimator, sample, seed = clone(self), self._sample, self._seed
        models = cache(lambda: list(map(_model_of, cross_fits(estimator, sample, seed))))
        return self._once("refits", lambda: models)


def cross_fits(estimator: Any, sample: Sample, seed: int) -> Iterator[Any]:
    """Copies of the estimator, each fitted from the start on the rows outside one fold."""
    fold = judging_folds(sample, seed)
    if sample.treatments and sample.cluster is not None and treated_by_cluster(sample):
        # Among fewer clusters a column may part the arms by chance. No outcome enters these.
        with open_grower(sample, seed, estimator.n_jobs) as grower:
            model = getattr(estimator, "propensity_model", None)
            sample = replace(sample, propensity=fit_propensity(Learner(grower), model))
    for label in range(N_FOLDS):
        part, copy = sample.take(fold != label), clone(estimator)
        copy._needs_intervals = False
        try:
            if part.treatments:
                check_arms(part.arm, part.cluster, part.treatments)
            yield copy._fit_sample(part)
        except ValueError as error:
            raise ValueError(
                f"Holding rows out leaves {len(part.y):,} of {len(sample.y):,} to fit on, "
                f"and that fit failed: {error}"
            ) from error


def modifiers_of(estimator: Any) -> Schema:
    """The columns that a fitted estimator's effect may vary with, less their rare labels."""
    return getattr(estimator, "_schema", estimator._sample.schema)


def narrowed(sample: Sample, schema: Schema) -> Sample:
    return replace(sample, schema=schema, X=privacy.recode(sample.X, sample.schema, schema))


def _model_of(estimator: Any) -> Contents:
    if not hasattr(estimator, "_schema"):
        raise TypeError(
            f"A policy holds its model, and that of a {type(estimator).__name__} cannot be saved. "
            "Use policy_tree, or a forest."
        )
    if not estimator._sample.treatments and estimator._model.outcomes is None:
        raise ValueError(
            "A DoseForest with modifiers fits only a slope in them, which cannot rank doses where "
            "the response bends. Use policy_tree(doses=...), whose rules keep to the modifiers, "
            "or fit without modifiers."
        )
    return Contents(estimator._model, estimator._schema, estimator._sample.treatments)


def _scores_at(study: Study, doses: Any) -> OutcomeScores:
    """At the distinct doses, from the lowest up."""
    labels = sorted(set(map(as_label, study.outcome_scores(doses).labels)))
    if len(labels) < 2:
        raise ValueError(f"doses must list two or more to choose from, not {show(doses)}.")
    return replace(study.outcome_scores(np.array(labels, float).tolist()), labels=tuple(labels))


def _read_cap(spend: Any, budget: Any) -> Cap:
    if spend is not None and budget is not None:
        raise ValueError("A policy has one cap. Pass spend= or budget=, and not both.")
    for name, limit, most, meaning in (
        ("spend", spend, math.inf, "a mean cost for each row, of 0 or more"),
        ("budget", budget, 1, "a share of the rows, from 0 to 1"),
    ):
        if limit is None:
            continue
        if isinstance(limit, bool) or not (isinstance(limit, Real) and 0 <= float(limit) <= most):
            raise ValueError(f"{name} must be {meaning}, not {show(limit)}.")
        return Cap(name, float(limit))
    return Cap()
