"""What the plots share. Users' text is drawn as typed, never as mathematics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.utils.validation import check_is_fitted

from hterf._inference.estimates import Floats


def axes(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    return ax


def legend(ax: Axes, title: str | None = None, *, of_shares: bool = False) -> None:
    """Put the legend above the data, by extending the y axis; but no share runs past 100%."""
    if of_shares:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if not (labels := ax.get_legend_handles_labels()[1]):
        return
    n_columns = 1 + (len(labels) > 4)
    place: Any = "best" if of_shares else "upper left"
    box = ax.legend(title=title, loc=place, ncols=n_columns, fontsize=8, title_fontsize=8)
    for text in (box.get_title(), *box.get_texts()):
        text.set_parse_math(False)
    share = min(1.2 * box.get_window_extent().height / ax.get_window_extent().height, 0.6)
    bottom, top = ax.get_ylim()
    ax.set_ylim(top=bottom + (top - bottom) / (1 - share))
    if of_shares:
        ax.set_ylim(0, min(ax.get_ylim()[1], 1.02))


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    shortened = [name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}" for name in names]
    ax.set_yticks(np.arange(len(names)), shortened, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def band(ax: Axes, x: Any, ends: Floats, label: str, **style: Any) -> Any:
    """Draw estimates as a line within their intervals, and return its colour."""
    (line,) = ax.plot(x, ends[0], label=label, **style)
    ax.fill_between(x, ends[1], ends[2], color=line.get_color(), alpha=0.2, linewidth=0)
    return line.get_color()


def zero_line(ax: Axes, vertical: bool = False) -> None:
    (ax.axvline if vertical else ax.axhline)(0, color="grey", linewidth=0.8)


def check_fitted(estimator: Any, kind: type, noun: str) -> None:
    if not isinstance(estimator, kind):
        raise TypeError(f"This plot needs a fitted hterf {noun}, not a {type(estimator).__name__}.")
    check_is_fitted(estimator)


def chosen_arms(estimator: Any, arm: Any) -> dict[int, str]:
    """The position of each arm to draw, with its label if there are several to tell apart."""
    labels = estimator._sample.treatments
    positions = range(1, max(len(labels), 2))
    if arm is not None and (position := estimator._position(arm, "arm")) not in positions:
        raise ValueError(f"arm is the control, {arm!r}. Name an arm to compare with it.")
    return {
        k: f"arm {labels[k]}" if len(labels) > 2 else ""
        for k in positions
        if arm is None or k == position
    }
