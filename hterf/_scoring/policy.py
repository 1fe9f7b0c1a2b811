"""A frozen decision: from a row to its arm, with NumPy alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hterf._input.column import Label
from hterf._input.schema import Schema
from hterf._input.vectors import Rows
from hterf._scoring import knapsack, model, rules
from hterf._scoring.container import Path, write_file
from hterf._scoring.file_format import Contents
from hterf._scoring.forest import Cells
from hterf._scoring.outcomes import predict_outcomes
from hterf._scoring.payoff import Payoff
from hterf._scoring.privacy import recode

CAPS = (None, "spend", "budget")


def effects(
    fitted: Contents, X: np.ndarray, schema: Schema, labels: tuple[Label, ...], n_jobs: int | None
) -> np.ndarray:
    """(rows, arms) against the first. A model without arms takes the labels as doses."""
    cells = _cells(fitted, X, schema)
    if fitted.treatments:
        return np.column_stack([np.zeros(len(X)), model.predict(fitted.model, cells, n_jobs)])
    outcomes = predict_outcomes(fitted.model, cells, labels, n_jobs)
    return outcomes - outcomes[:, :1]


def allowed(overlap: Contents, X: np.ndarray, schema: Schema, n_jobs: int | None) -> np.ndarray:
    """(rows, arms) whether such rows got the arm. Where they got none, the first is allowed."""
    flags = model.predict(overlap.model, _cells(overlap, X, schema), n_jobs) > 0
    flags[:, 0] |= ~flags.any(axis=1)
    return flags


def usage(cap: str | None, costs: np.ndarray) -> np.ndarray:
    """(rows, arms) how much of what is capped each arm takes."""
    if cap == "spend":
        return costs
    return np.broadcast_to((np.arange(costs.shape[1]) > 0) * float(cap is not None), costs.shape)


def _cells(fitted: Contents, X: np.ndarray, schema: Schema) -> Cells:
    return Cells.of(recode(X, schema, fitted.schema), fitted.schema.n_levels)


@dataclass(frozen=True, eq=False)
class Priced:
    """The arm with the best fitted payoff, once what is capped is paid for."""

    fitted: Contents
    overlap: Contents | None  # positive where each arm is allowed; None if all are, everywhere
    payoff: Payoff
    cap: str | None
    cutoff: knapsack.Cutoff
    seed: int
    by_id: bool  # whether ties are broken by an id, and not by the row


@dataclass(frozen=True, eq=False)
class Leaves:
    rules: tuple[rules.Rule, ...]
    arms: tuple[int, ...]
    shares: tuple[float, ...]  # of the training rows


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A rule that gives each row an arm, made by an estimator's `policy` or `policy_tree`.

    It is frozen, so a row's arm does not depend on its batch. It prints what it does, and a tree
    prints its rules. A pickle holds no more than its file.

    Attributes
    ----------
    treatments : tuple
        The labels of the arms, control first, or the doses.
    spend : float
        The mean cost for each training row.
    """

    _schema: Schema
    _rule: Priced | Leaves
    treatments: tuple[Label, ...]
    _shares: tuple[float, ...]
    spend: float
    _value: float
    _outcome: str
    _evaluate: Callable[[float], Any] | None = field(default=None)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The columns that it needs."""
        return tuple(self._schema.names)

    @property
    def shares(self) -> dict[Any, float]:
        """The share of the training rows that gets each arm."""
        return dict(zip(self.treatments, self._shares))

    @property
    def rules(self) -> dict[str, Any]:
        """A tree's rules in words, each with its arm. Every row meets exactly one."""
        if not isinstance(self._rule, Leaves):
            raise AttributeError("Only a policy from policy_tree has rules.")
        return {
            rules.describe(rule, self._schema, complete=True): self.treatments[arm]
            for rule, arm in zip(self._rule.rules, self._rule.arms)
        }

    def assign(self, X: Any, *, ids: Any = None, n_jobs: int | None = None) -> np.ndarray:
        """Return each row's arm, by its label.

        Parameters
        ----------
        X : frame or array of shape (n_samples, n_features)
            A frame's columns are matched by name.
        ids : array-like of shape (n_samples,), optional
            A number or a text that stays with each row. Needed if `policy` was given ids, or if
            the cap falls among identical rows, of which only some can have the arm.
        n_jobs : int, optional
            Threads for a large batch. By default, all cores.
        """
        encoded = self._schema.encode(X)
        mixed = len({isinstance(label, str) for label in self.treatments}) > 1
        labels = np.array(self.treatments, object if mixed else None)
        return labels[self._arms(encoded, Rows.of(len(encoded), X=X), ids, n_jobs)]

    def assign_one(self, row: Mapping[str, Any], *, id: Any = None) -> Any:
        """Return the arm of one row, given as for `Scorer.predict_one`."""
        ids = None if id is None else [id]
        return self.treatments[self._arms(self._schema.encode_one(row), Rows(1), ids, 1)[0]]

    def evaluate(self, level: float = 0.95) -> Any:
        """Estimate what the policy is worth, on rows that did not choose it.

        It is made anew five times, each without a fifth of the training rows. For `policy` that
        refits the estimator, once for all of its policies.

        Returns
        -------
        PolicyValue
        """
        if self._evaluate is None:
            raise ValueError(
                "A loaded policy holds no training rows. To value it, fit a forest to other rows "
                "and call forest.evaluate_policy(policy.assign(X))."
            )
        return self._evaluate(level)

    def save(self, path: Path) -> None:
        """Write a file for `hterf.load`. If that fails, any older file stays whole."""
        load, (content,) = self.__reduce__()
        load(content)  # never replace a good file with one that cannot be loaded
        write_file(path, content)

    def _arms(self, X: np.ndarray, rows: Rows, ids: Any, n_jobs: int | None) -> np.ndarray:
        rule, schema = self._rule, self._schema
        if isinstance(rule, Leaves):
            return np.array(rule.arms)[rules.locate(rule.rules, X)]
        if rule.by_id and ids is None:
            raise ValueError(
                "This policy breaks ties by id, since it was given ids or its cap falls among "
                "identical rows. Pass a value that stays with each row, such as a customer "
                "number: ids= to assign, or id= to assign_one."
            )
        keys = knapsack.read_ids(rows, ids) if rule.by_id else X
        costs = rule.payoff.costs(X, schema)
        gain = rule.payoff.value * effects(rule.fitted, X, schema, self.treatments, n_jobs) - costs
        if rule.overlap is not None:
            gain[~allowed(rule.overlap, X, schema, n_jobs)] = -np.inf
        return knapsack.allocate(
            gain, usage(rule.cap, costs), rule.cutoff, lambda k: knapsack.draws(keys[k], rule.seed)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        from hterf._scoring.policy_format import to_bytes  # which imports this module
        from hterf._scoring.scorer import loads

        return loads, (to_bytes(self),)

    def __repr__(self) -> str:
        more = "More" if self._value > 0 else "Less"
        shares = ", ".join(f"{share:.1%} get {label}" for label, share in self.shares.items())
        lines = [
            f"{more} {self._outcome} is better: a unit of it is worth {self._value:g}.",
            f"Of the training rows, {shares}. The mean cost is {self.spend:.4g}.",
        ]
        if isinstance(self._rule, Leaves):
            leaves = zip(self.rules.items(), self._rule.shares)
            lines += ["", *(f"{rule} -> {arm} ({share:.0%})" for (rule, arm), share in leaves)]
        elif self._rule.by_id:
            lines.append("Ties are broken by id, so assign needs ids=.")
        return "\n".join(lines)
