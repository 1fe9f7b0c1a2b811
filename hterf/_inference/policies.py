"""Policies, learned from a study's training rows and valued on those that did not choose them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hterf._causal.adjustment import judging_folds
from hterf._causal.overlap import lacking_levels
from hterf._causal.scores import OutcomeScores
from hterf._forest.sampling import N_FOLDS
from hterf._inference.allocation import ROUNDING, Cap, Knapsack, fit_overlap
from hterf._inference.averages import MAX_UNMATCHED_SHARE
from hterf._inference.estimates import Codes, Floats, Mask, Rowset
from hterf._inference.policy_value import GainCurve, PolicyValue, Valuation
from hterf._inference.trees import TreeSearch
from hterf._input.sample import Sample
from hterf._input.schema import Schema
from hterf._scoring import knapsack
from hterf._scoring.file_format import Contents
from hterf._scoring.payoff import Payoff
from hterf._scoring.policy import Leaves, Policy, Priced, allowed, effects, usage
from hterf._scoring.privacy import recode
from hterf._scoring.rules import locate

# Of many rows, so many set the price. That is enough if the spending is spread over ENOUGH_SPENDERS
# of them, since its standard error is then 1% of the cap.
MOST_ROWS, ENOUGH_SPENDERS = 1 << 17, 10_000


@dataclass(frozen=True, eq=False)
class Decision:
    """The choice of an arm for rows like a study's."""

    sample: Sample  # encoded without the labels that a file may not hold
    scores: OutcomeScores
    payoff: Payoff
    seed: int
    n_jobs: int | None

    def priced(
        self, fitted: Contents, refits: Callable[[], list[Contents]], cap: Cap, ids: Floats | None
    ) -> Policy:
        """`refits` gives the models that were fitted without each fold."""
        models = [fitted] if self.overlap is None else [fitted, self.overlap]
        names = {name for each in models for name in each.schema.names}
        schema = self._schema_of(names | set(self.payoff.columns))
        keys = recode(self.sample.X, self.sample.schema, schema) if ids is None else ids
        for rows in (self._some_rows, slice(None)):
            gain, used = self._fitted_gains(fitted, rows), usage(cap.name, self.costs[rows])
            weight, lottery = self.sample.weight[rows], self._lottery(keys[rows])
            problem = Knapsack(gain, used, weight)
            if problem.least > cap.limit * ROUNDING:
                raise ValueError(
                    f"{cap.name} is {cap.limit:g}, but the cheapest choice for every row takes "
                    f"{problem.least:.4g}. Raise {cap.name}."
                )
            cutoff, lumpy = problem.cutoff(cap.limit, lottery)
            if lumpy and ids is None:
                lottery = _even_draws
                cutoff, _ = problem.cutoff(cap.limit, lottery)
            arms = knapsack.allocate(gain, used, cutoff, lottery)
            spent = weight * used[np.arange(len(arms)), arms]
            precise = spent.sum() ** 2 >= ENOUGH_SPENDERS * (spent @ spent)
            if precise or len(arms) == len(keys):
                break

        def evaluate(level: float) -> PolicyValue:
            return self.valuation.report(self._refitted(refits(), cap.name)[0](cap), cap, level)

        by_id = lumpy or ids is not None
        rule = Priced(fitted, self.overlap, self.payoff, cap.name, cutoff, self.seed, by_id)
        return self._policy(schema, rule, rows, arms, evaluate)

    def curve(self, refits: list[Contents], n_points: int, level: float) -> GainCurve:
        name = "spend" if self.costs.any() else "budget"
        arms, least, most = self._refitted(refits, name)
        limits = np.linspace(least, most if name == "spend" else 1, n_points + 1).tolist()
        caps = [Cap(name, limit) for limit in sorted({float(f"{each:.3g}") for each in limits})]
        title = "spend per row" if name == "spend" else "share treated"
        return self.valuation.curve(title, caps, arms, level)

    def tree(self, modifiers: list[str], max_depth: int, min_samples_leaf: int | None) -> Policy:
        """Its rules use only the columns that `modifiers` names."""
        columns, weight = self._schema_of(set(modifiers)), self.sample.weight
        X = recode(self.sample.X, self.sample.schema, columns)
        fewest = min_samples_leaf or 2 * math.sqrt(len(X))
        gains = self._penalised_gains()
        statistics = np.column_stack([np.ones(len(X)), gains[:, 1:] - gains[:, :1]])
        rounding = 1e-12 * np.abs(gains).sum()  # so that no split parts leaves of the same arm

        def grow(rows: Mask) -> tuple[Leaves, Codes]:
            search = TreeSearch(columns, fewest * rows.mean(), self.n_jobs, price=rounding)
            rules = search.leaves(X[rows], statistics[rows], max_depth)
            leaf = locate(rules, X)
            arms = [int(gains[rows & (leaf == k)].sum(axis=0).argmax()) for k in range(len(rules))]
            shares = np.bincount(leaf, weight) / weight.sum()
            return Leaves(tuple(rules), tuple(arms), tuple(shares.tolist())), np.array(arms)[leaf]

        def evaluate(level: float) -> PolicyValue:
            copies = [grow(self.valuation.fold != fold)[1] for fold in range(N_FOLDS)]
            return self.valuation.report(copies, Cap(), level)

        leaves, arms = grow(np.ones(len(X), bool))
        used = sorted({each.column for rule in leaves.rules for each in rule}) or [0]
        rules = [
            tuple(replace(each, column=used.index(each.column)) for each in rule)
            for rule in leaves.rules
        ]
        schema = self._schema_of({columns.names[j] for j in used})
        leaves = replace(leaves, rules=tuple(rules))
        return self._policy(schema, leaves, slice(None), arms, evaluate)

    def _penalised_gains(self) -> Floats:
        """(rows, arms) weighted, with a loss where the row may not have the arm.

        Where many may not, or a label or a given propensity rules them out, one of them outweighs
        all that the others could gain. A few are a tail that rules may be unable to cut off: a leaf
        then holds no more than an average could.
        """
        outcomes, lacking = self.payoff.value * self.scores.outcomes - self.costs, ~self.allowed
        usual = np.abs(outcomes - outcomes[:, :1]).mean(axis=0).max() / MAX_UNMATCHED_SHARE
        gains = np.where(lacking, -usual, self.valuation.gains) * self.sample.weight[:, None]
        vetoes = lacking & (lacking.mean(axis=0) > MAX_UNMATCHED_SHARE)
        if self.sample.propensity is not None:
            vetoes[:, 1:] |= self.sample.propensity[:, 1:] == 0
        elif self.sample.treatments and lacking.any():
            vetoes[:, 1:] |= (lacking & lacking_levels(self.sample, 0).T)[:, 1:]
        return np.where(vetoes, -2 * np.abs(gains).sum() - 1e-200, gains)

    @cached_property
    def costs(self) -> Floats:
        return self.payoff.costs(self.sample.X, self.sample.schema, self.sample.rows)

    @cached_property
    def overlap(self) -> Contents | None:
        available = self.scores.available.copy()
        available[:, 0] |= bool(self.sample.treatments)  # any row may be left untreated
        if available.all():
            return None
        rows = self._some_rows
        return fit_overlap(self.sample.take(rows), available[rows], self.seed, self.n_jobs)

    @cached_property
    def allowed(self) -> Mask:
        return self._allowed(slice(None))

    @cached_property
    def valuation(self) -> Valuation:
        gains = self.payoff.value * self.scores.values - self.costs
        fold = judging_folds(self.sample, self.seed)
        return Valuation(
            self.scores, self.payoff.value, self.costs, gains - gains[:, :1], self.allowed, fold
        )

    @cached_property
    def _some_rows(self) -> Codes:
        n_rows = len(self.sample.X)
        return np.flatnonzero(np.random.default_rng(self.seed).random(n_rows) < MOST_ROWS / n_rows)

    def _allowed(self, rows: Rowset) -> Mask:
        if self.overlap is None:
            return np.ones(self.costs[rows].shape, bool)
        return allowed(self.overlap, self.sample.X[rows], self.sample.schema, self.n_jobs)

    def _fitted_gains(self, fitted: Contents, rows: Rowset) -> Floats:
        effect = effects(
            fitted, self.sample.X[rows], self.sample.schema, self.scores.labels, self.n_jobs
        )
        return np.where(self._allowed(rows), self.payoff.value * effect - self.costs[rows], -np.inf)

    def _refitted(
        self, refits: list[Contents], name: str | None
    ) -> tuple[Callable[[Cap], list[Codes]], float, float]:
        """Each refit's arms under any cap, and the least and the most that one of them takes."""
        used, gains = usage(name, self.costs), [self._fitted_gains(m, slice(None)) for m in refits]
        problems = [Knapsack(gain, used, self.sample.weight) for gain in gains]
        lottery = self._lottery(np.arange(float(len(used)))[:, None])

        def arms(cap: Cap) -> list[Codes]:
            cutoffs = [problem.cutoff(cap.limit, lottery)[0] for problem in problems]
            return [knapsack.allocate(g, used, c, lottery) for g, c in zip(gains, cutoffs)]

        return arms, problems[0].least, max(problem.most for problem in problems)

    def _lottery(self, keys: Floats) -> knapsack.Lottery:
        return lambda rows: knapsack.draws(keys[rows], self.seed)

    def _schema_of(self, names: set[str | None]) -> Schema:
        schema = self.sample.schema
        return schema.select({j for j, name in enumerate(schema.names) if name in names})

    def _policy(
        self,
        schema: Schema,
        rule: Priced | Leaves,
        rows: Rowset,
        arms: Codes,
        evaluate: Callable[[float], PolicyValue],
    ) -> Policy:
        weight = self.sample.weight[rows]
        totals = np.bincount(arms, weight, len(self.scores.labels))
        shares = tuple((totals / totals.sum()).tolist())
        spend = float(np.average(self.costs[rows][np.arange(len(arms)), arms], weights=weight))
        outcome = self.sample.outcome_name or "y"
        return Policy(
            schema, rule, self.scores.labels, shares, spend, self.payoff.value, outcome, evaluate
        )


def _even_draws(rows: Codes) -> Floats:
    """These stand in for the draws of ids that are yet to come, without a sample's luck."""
    return np.arange(len(rows)) / len(rows)
