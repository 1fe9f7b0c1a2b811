"""How alike the compared rows are in each column, before and after weighting."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hterf._causal.scores import Scores
from hterf._inference.averages import check_choice
from hterf._inference.covariates import level_terms
from hterf._inference.estimates import Floats
from hterf._inference.tables import Block, Results, Table
from hterf._input.sample import Sample

CUSTOMARY_LIMIT = 0.1  # a standardised difference below it is usually taken as negligible
MOST_LEVELS = 50  # of a category, the commonest


class Difference(NamedTuple):
    """The treated rows' mean less the controls', in pooled standard deviations."""

    before: float
    after: float


class Balance(Results[Difference]):
    """A mapping from each term to its standardised difference, `before` and `after` weighting.

    The largest difference before weighting comes first. For a dose, rows with high doses are
    compared with rows with low ones; with an instrument, it is the instrument's sides.
    """

    def to_records(self) -> list[dict[str, Any]]:
        """Return one dict a row, as `pandas.DataFrame` and `polars.DataFrame` take them."""
        return [{"label": label, **each._asdict()} for label, each in self.items()]

    def _worst(self, count: int) -> dict[str, Difference]:
        """The terms that differ most at either stage, in their order here."""
        chosen = set(sorted(self, key=lambda term: -np.abs(self[term]).max())[:count])
        return {term: each for term, each in self.items() if term in chosen}

    def _verdict(self) -> str:
        before, after = (np.abs(list(self.values())) > CUSTOMARY_LIMIT).sum(axis=0)
        return (
            f"Of {len(self):,} terms, {before:,} differ by over {CUSTOMARY_LIMIT} standard "
            f"deviations before weighting, and {after:,} after."
        )

    def _blocks(self, n_terms: int = 20) -> list[Block]:
        worst = self._worst(n_terms)
        rows = [[term, *map("{:z.3f}".format, each)] for term, each in worst.items()]
        shown = f" The {len(worst)} largest are shown." * (len(worst) < len(self))
        return [self._verdict() + shown, Table([self._title, "before", "after"], rows)]


def balance(sample: Sample, scores: Scores, target: str) -> Balance:
    """Unlike an average, it is not refused for poor overlap, which it is there to show."""
    check_choice(target, scores.targets, "target")
    after = np.array(scores.shares(target)[1:])
    # Before weighting, a row counts by how far its dose is from the mean; in an arm, all alike.
    distance = scores.side
    if sample.dose is not None:
        distance = sample.dose - np.average(sample.dose, weights=sample.weight)
    before = sample.weight * np.maximum([distance, -distance], 0)
    before, after = (each / each.sum(axis=1, keepdims=True) for each in (before, after))

    differences = {}
    for name, values in describing_terms(sample):
        values = values / (np.abs(values).max() or 1)  # so that its squares are finite
        means = before @ values
        spread = np.sqrt(np.vecdot(before, (values - means[:, None]) ** 2).mean()) or np.inf
        gaps = -np.diff([means, after @ values])[:, 0] / spread
        differences[name] = Difference(*gaps.tolist())
    ranked = sorted(differences.items(), key=lambda item: -abs(item[1].before))
    return Balance("standardised difference", dict(ranked))


def describing_terms(sample: Sample) -> Iterator[tuple[str, Floats]]:
    """Each column as finite numbers: itself or its levels, and where it is missing."""
    for column, values in zip(sample.schema.columns, sample.X.T):
        if column.kind == "category":
            names, codes = level_terms(column, values)
            commonest = np.argsort(-np.bincount(codes), kind="stable")[:MOST_LEVELS]
            yield from ((names[code], 1.0 * (codes == code)) for code in np.sort(commonest))
            continue
        finite, missing = values[np.isfinite(values)], np.isnan(values)
        if len(finite):
            filled = np.where(missing, finite.mean(), values.clip(finite.min(), finite.max()))
            yield column.name, filled
        if missing.any():
            yield f"{column.name} is missing", 1.0 * missing
