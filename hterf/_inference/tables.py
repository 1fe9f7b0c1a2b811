"""Tables as aligned text and as HTML, from the same cells."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

from hterf._inference.estimates import Estimate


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

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = ["left"] + ["right"] * (len(cells) - 1)
            return "".join(
                f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )

        body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in self.rows)
        return f"<table><tr>{row(self.header, 'th')}</tr>{body}</table>"


class Report:
    """A result that prints as text, and shows as HTML in a notebook."""

    def _blocks(self) -> list[str | Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(
            block.text() if isinstance(block, Table) else block for block in self._blocks()
        )

    def _repr_html_(self) -> str:
        body = "".join(
            block.html() if isinstance(block, Table) else f"<p>{escape(block)}</p>"
            for block in self._blocks()
        )
        # The classes keep MathJax 2 and 3 from typesetting a column named $x_1$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def left_out(share: float) -> str:
    """The sentence on unmatched rows, if there are any."""
    return f" Left out: {share:.1%} with no comparable row in the other arm." if share else ""


def _cells(estimate: Estimate) -> list[str]:
    value, error, lower, upper = estimate._rounded()
    return [value, error, f"[{lower}, {upper}]", f"{estimate.p_value:.2g}"]


class Estimates(Report, Mapping[Any, Estimate]):
    """A mapping from labels to `Estimate`, which prints as a table."""

    def __init__(self, title: str, estimates: Mapping[Any, Estimate]) -> None:
        self._title = title
        self._estimates = dict(estimates)

    def __getitem__(self, label: Any) -> Estimate:
        return self._estimates[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def to_records(self) -> list[dict[str, Any]]:
        """Return one dict a row, as `pandas.DataFrame` and `polars.DataFrame` take them."""
        return [{"label": label, **asdict(estimate)} for label, estimate in self.items()]

    def _table(self) -> Table:
        level = next(iter(self.values())).level
        header = [self._title, "estimate", "std. error", f"{100 * level:g}% interval", "p-value"]
        rows = [
            ["(missing)" if label is None else str(label), *_cells(estimate)]
            for label, estimate in self.items()
        ]
        table, shares = Table(header, rows), [each.unmatched_share for each in self.values()]
        if any(shares):
            return table.with_column("unmatched", map("{:.1%}".format, shares))
        return table

    def _blocks(self) -> list[str | Table]:
        return [self._table()]
