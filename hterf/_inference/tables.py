"""Results as aligned text and as HTML, from the same cells."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from hterf._inference.estimates import Estimate, Floats, NotEstimable, p_text
from hterf._inference.markup import Html, html


@dataclass(frozen=True)
class Table:
    """Rows of text. The first column holds labels, the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def with_column(self, title: str, cells: Iterable[str]) -> Table:
        return Table([*self.header, title], [[*row, cell] for row, cell in zip(self.rows, cells)])

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
            for line in lines
        )

    def html(self) -> Html:
        def row(cells: Sequence[str], tag: str) -> Html:
            sides = ["left"] + ["right"] * (len(cells) - 1)
            parts = [
                t'<{tag} style="text-align:{side}">{cell}</{tag}>'
                for side, cell in zip(sides, cells)
            ]
            return html(t"<tr>{parts}</tr>")

        body = [row(cells, "td") for cells in self.rows]
        return html(t"<table>{row(self.header, 'th')}{body}</table>")


type Block = str | Table


def blocks_html(blocks: Iterable[Block]) -> list[Html]:
    """Text becomes a paragraph."""
    parts = [block.html() if isinstance(block, Table) else block for block in blocks]
    return [part if isinstance(part, Html) else html(t"<p>{part}</p>") for part in parts]


class Report:
    """A result that prints as text, and shows as HTML in a notebook."""

    def _blocks(self) -> list[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(
            block.text() if isinstance(block, Table) else block for block in self._blocks()
        )

    def _repr_html_(self) -> str:
        # The classes keep MathJax 2 and 3 from typesetting a column named $x_1$.
        body = blocks_html(self._blocks())
        return html(t'<div class="tex2jax_ignore mathjax_ignore">{body}</div>')


def left_out(share: float) -> str:
    """The sentence on unmatched rows, if there are any."""
    return f" Left out: {share:.1%} with no comparable row in the other arm." if share else ""


def number_text(value: float) -> str:
    """Four significant digits, or a whole number."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:z.4g}"


def label_text(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(label_text, label))
    if isinstance(label, float):
        return f"{label:.10g}"
    return "(missing)" if label is None else str(label)


@dataclass(frozen=True)
class Refusal:
    """Stands for a result that the rows cannot support."""

    what: str
    reason: str

    @property
    def message(self) -> str:
        return f"Cannot estimate {self.what}: {self.reason}."


def attempt[T](what: str, compute: Callable[..., T], *arguments: Any) -> T | Refusal:
    try:
        return compute(*arguments)
    except NotEstimable as reason:
        return Refusal(what, str(reason))


def granted[T](result: T | Refusal) -> T:
    if isinstance(result, Refusal):
        raise ValueError(result.message)
    return result


class Results[T](Report, Mapping[Any, T]):
    """Results by label. One that was refused raises when it is asked for, and stops no other."""

    def __init__(self, title: str, entries: Mapping[Any, T | Refusal], note: str = "") -> None:
        self._title, self._entries, self._note = title, dict(entries), note

    def __getitem__(self, label: Any) -> T:
        return granted(self._entries[label])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, label: object) -> bool:
        return label in self._entries

    def __eq__(self, other: object) -> bool:
        return self._entries == (other._entries if isinstance(other, Results) else other)

    @property
    def refused(self) -> dict[Any, str]:
        """Why, for each label that has no result."""
        entries = self._entries.items()
        return {label: each.message for label, each in entries if isinstance(each, Refusal)}

    def _granted(self) -> dict[Any, T]:
        entries = self._entries.items()
        return {label: each for label, each in entries if not isinstance(each, Refusal)}


def for_each_arm(
    what: str,
    arms: Sequence[Any],
    versus: int,
    compute: Callable[[int], Any],
    collect: type[Results],
) -> Any:
    """The result for a study's one effect, or a mapping with that of each arm but `versus`."""
    if len(arms) <= 2:
        return granted(attempt(what, compute, 1 - versus))
    results = {
        label: attempt(f"{what} for arm {label!r}", compute, arm)
        for arm, label in enumerate(arms)
        if arm != versus
    }
    return collect("arm", results)


class Estimates(Results[Estimate]):
    """A mapping from labels to `Estimate`, which prints as a table.

    Asking for a label that could not be estimated raises a ValueError that says why.
    """

    def to_records(self) -> list[dict[str, Any]]:
        """Return one dict a row, as `pandas.DataFrame` and `polars.DataFrame` take them.

        A refused label's numbers are NaN.
        """
        blank = {field.name: math.nan for field in fields(Estimate)}
        return [
            {"label": label} | (blank if isinstance(each, Refusal) else asdict(each))
            for label, each in self._entries.items()
        ]

    def _table(self, tested: bool = True) -> Table:
        known = self._granted().values()
        levels = [f"{100 * each.level:g}% interval" for each in known]
        header = [self._title, "estimate", "std. error", [*levels, "interval"][0], "p-value"]
        rows = [[label_text(label), *_cells(each)] for label, each in self._entries.items()]
        shown = [0, 1, 2, 3, *[4] * tested, *[5] * any(e.unmatched_share for e in known)]
        header, *rows = ([row[k] for k in shown] for row in ([*header, "unmatched"], *rows))
        return Table(header, rows)

    def _blocks(self) -> list[Block]:
        return [self._table(), *filter(None, [self._note, "\n".join(self.refused.values())])]


class Means(Estimates):
    """Mean outcomes. They print without p-values, as 0 is no special mean."""

    def _table(self, tested: bool = False) -> Table:
        return super()._table(tested)


def interval_ends(estimates: Iterable[Estimate | Refusal]) -> Floats:
    """(3, k): the estimates, their lower ends and their upper ends; NaN without finite ends."""
    rows = [
        (each.estimate, each.lower, each.upper)
        if isinstance(each, Estimate) and math.isfinite(each.upper - each.lower)
        else (math.nan,) * 3
        for each in estimates
    ]
    return np.array(rows).T


def _cells(estimate: Estimate | Refusal) -> list[str]:
    if isinstance(estimate, Refusal):
        return ["-"] * 5
    value, error, lower, upper = estimate._rounded()
    p_value = p_text(estimate.p_value).removeprefix("p ").removeprefix("= ")
    return [value, error, f"[{lower}, {upper}]", p_value, f"{estimate.unmatched_share:.1%}"]


class ByArm[T: Report](Results[T]):
    """A mapping from each arm's label to its result, which prints them in turn."""

    def to_records(self) -> list[dict[str, Any]]:
        """Return the records of every arm's table, each with its "arm"."""
        tables: dict[Any, Any] = self._granted()
        return [{"arm": arm} | row for arm, table in tables.items() for row in table.to_records()]

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for label, each in self._entries.items():
            blocks.append(f"{self._title.capitalize()} {label_text(label)}:")
            blocks += [each.message] if isinstance(each, Refusal) else each._blocks()
        return blocks
