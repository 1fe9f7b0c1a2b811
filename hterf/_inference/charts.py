"""Small inline SVG charts for the report, which must not need matplotlib."""

from collections.abc import Mapping

import numpy as np

from hterf._inference.estimates import Floats
from hterf._inference.markup import Html, html
from hterf._inference.tables import Estimates, Table, interval_ends

COLOURS = ("#1f5fa8", "#c2570c", "#2b7a3d", "#8a3fa0", "#a3283a", "#5f6368")


def with_intervals(table: Table, estimates: Estimates) -> Table:
    """The table with a picture of each row's interval, on one scale that holds 0."""
    ends = interval_ends(estimates._entries.values())
    places = _scaled(np.append(ends, 0), 6, 174)
    zero, pictures = places[-1], []
    for middle, left, right in places[:-1].reshape(3, -1).T:
        marks = t"""<path d="M{left:.1f} 10H{right:.1f}" stroke="{COLOURS[0]}" stroke-width="2"/>
            <circle cx="{middle:.1f}" cy="10" r="4" fill="{COLOURS[0]}"/>"""
        axis = t'<path d="M{zero:.1f} 0V20" stroke="#999"/>'
        drawn = [axis, marks] if np.isfinite(middle) else []
        pictures.append(html(t'<svg width="180" height="20" aria-hidden="true">{drawn}</svg>'))
    return table.with_column("", pictures)


def with_bars(table: Table) -> Table:
    """The table with a bar for each share in its last column."""
    bars = [
        html(t"""<svg width="180" height="14" aria-hidden="true">
            <rect width="{180 * float(row[-1]):.1f}" height="14" fill="{COLOURS[0]}"/></svg>""")
        for row in table.rows
    ]
    return table.with_column("", bars)


def line_chart(curves: Mapping[str, Estimates], x_label: str, y_label: str) -> Html:
    """Lines within their intervals. Each curve maps a number to an estimate."""
    points = {
        name: np.vstack([list(curve), interval_ends(curve._entries.values())])
        for name, curve in curves.items()
    }
    points = {name: each[:, np.isfinite(each[1])] for name, each in points.items()}
    every = np.hstack(list(points.values()))
    if not every.size:
        return Html()
    x_ticks, y_ticks = _ticks(every[0]), _ticks(every[1:])

    def across(x: Floats) -> Floats:
        return np.interp(x, x_ticks[[0, -1]], [70, 610])

    def down(y: Floats) -> Floats:
        return np.interp(y, y_ticks[[0, -1]], [260, 10])

    def path(x: Floats, y: Floats) -> str:
        return " ".join(map("{:.1f},{:.1f}".format, across(x), down(y)))

    marks = [
        t"""<path d="M70 {y:.1f}H610" stroke="#ddd"/>
            <text x="62" y="{y + 4:.1f}" text-anchor="end">{tick:z.8g}</text>"""
        for tick, y in zip(y_ticks, down(y_ticks))
    ] + [
        t'<text x="{x:.1f}" y="278" text-anchor="middle">{tick:z.8g}</text>'
        for tick, x in zip(x_ticks, across(x_ticks))
    ]
    keys = []
    for index, (name, (x, middle, lower, upper)) in enumerate(points.items()):
        colour, line = COLOURS[index % len(COLOURS)], path(x, middle)
        outline = f"{path(x, lower)} {path(x[::-1], upper[::-1])}"
        marks.append(t'<polygon points="{outline}" fill="{colour}" opacity="0.15"/>')
        marks.append(t'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        keys.append(t' <b style="color:{colour}">{name}</b>')
    return html(t"""<figure><figcaption>{y_label} {keys}</figcaption>
        <svg viewBox="0 0 640 305" font-size="13" role="img" aria-label="{y_label}">{marks}
        <text x="340" y="300" text-anchor="middle">{x_label}</text></svg></figure>""")


def _scaled(values: Floats, start: float, stop: float) -> Floats:
    return np.interp(values, [np.nanmin(values), np.nanmax(values)], [start, stop])


def _ticks(values: Floats) -> Floats:
    """About five round numbers that enclose the values."""
    rough = np.ptp(values) / 5 or 1
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[steps >= rough * (1 - 1e-9)][0]
    return step * np.arange(np.floor(values.min() / step), np.ceil(values.max() / step) + 1)
