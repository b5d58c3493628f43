"""Reads the data back out of a Matplotlib figure, in the shapes of E2B's chart types."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryConverter
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch, Wedge
from matplotlib.ticker import FixedLocator

from .formats import MAX_VALUES, TooLarge, plain

Chart = dict[str, Any]

UNIT = re.compile(r"\s\(([^()]+)\)|\[([^][]+)\]")


def describe(figure: Figure) -> Chart | None:
    """None for a figure that is blank."""
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if not any(axes.has_data() for axes in plots):
        return None
    charts = [describe_axes(axes) for axes in plots]
    title = figure.get_suptitle() or None
    if len(charts) > 1:
        return {"type": "superchart", "title": title, "elements": charts}
    return charts[0] | {"title": charts[0]["title"] or title}


def describe_axes(axes: Axes) -> Chart:
    titles = (axes.get_title(place) for place in ("center", "left", "right"))
    readers: list[Callable[[Axes], Chart | None]] = [pie, bars, boxes, scatter, lines]
    found = next(filter(None, (read(axes) for read in readers)), None)
    chart: Chart = plain(found or {"type": "unknown", "elements": []})
    return chart | {"title": next(filter(None, titles), None)}


def tidy(number: float) -> float:
    """Without the noise of the arithmetic that drew it."""
    return float(f"{number:.12g}")


def name_of(artist: Any, fallback: str) -> str:
    """Matplotlib's own names for artists start with an underscore."""
    label = str(artist.get_label() or "")
    return label if label and not label.startswith("_") else fallback


def axis_labels(x: Axis, y: Axis) -> Chart:
    labels: Chart = {}
    for name, axis in (("x", x), ("y", y)):
        text = axis.get_label_text()
        unit = UNIT.search(text)
        labels |= {f"{name}_label": text or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return labels


def tick_labels(axis: Axis) -> list[str]:
    """Also those that a shared axis hides."""
    return list(axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs())))


def is_dated(axis: Axis) -> bool:
    return "Date" in type(axis.get_converter()).__name__ or is_periodic(axis)


def is_periodic(axis: Axis) -> bool:
    """pandas plots a regular time series in periods."""
    return type(axis.get_converter()).__name__ == "PeriodConverter"


def has_categories(axis: Axis) -> bool:
    if isinstance(axis.get_converter(), StrCategoryConverter):
        return True
    # pandas and set_xticks() put names at fixed places.
    fixed = isinstance(axis.get_major_locator(), FixedLocator)
    return fixed and not all(re.fullmatch(r"[-−]?[\d.]*", text) for text in tick_labels(axis))


def values_along(axis: Axis, places: Iterable[float]) -> list[Any]:
    """What places on an axis stand for: numbers, or times or categories as text."""
    numbers = numpy.ma.filled(numpy.ma.asarray(places, dtype=float), numpy.nan).tolist()
    if len(numbers) > MAX_VALUES:
        raise TooLarge
    if is_periodic(axis):
        import pandas

        period = getattr(axis, "freq", None) or vars(axis.axes)["freq"]
        return [pandas.Period(ordinal=int(n), freq=period).start_time for n in numbers]
    if is_dated(axis):
        return [dates.num2date(n) if numpy.isfinite(n) else None for n in numbers]
    if isinstance(axis.get_converter(), StrCategoryConverter):
        names = dict(zip(axis.get_majorticklocs(), tick_labels(axis), strict=True))
        return [names.get(n, n) for n in numbers]
    return list(numbers)


def category_at(axis: Axis, places: list[float]) -> list[str]:
    """The name of the tick nearest to each place, where ticks are fixed; else its value."""
    ticks = numpy.asarray(axis.get_majorticklocs())
    named = isinstance(axis.get_major_locator(), FixedLocator) or has_categories(axis)
    if named and len(ticks) > 0:
        labels = tick_labels(axis)
        return [labels[numpy.abs(ticks - place).argmin()] for place in places]
    values = values_along(axis, places)
    return [f"{value:.12g}" if isinstance(value, float) else plain(value) for value in values]


def pie(axes: Axes) -> Chart | None:
    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    if not wedges:
        return None
    # Matplotlib may have divided the circle in single precision.
    elements = [
        {"label": name_of(w, ""), "angle": round(abs(float(w.theta2 - w.theta1)), 4), "radius": w.r}
        for w in wedges
    ]
    return {"type": "pie", "elements": elements}


def bars(axes: Axes) -> Chart | None:
    """Histograms too. As for boxes, x is the categories' axis, whichever way it runs."""
    groups = [group for group in axes.containers if isinstance(group, BarContainer) and len(group)]
    if not groups:
        return None
    upright = groups[0].orientation != "horizontal"
    across, along = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
    # seaborn names its groups only in the legend.
    legend = axes.get_legend()
    names = [text.get_text() for text in legend.get_texts()] if legend else []
    if len(names) != len(groups):
        names = [f"Group {number}" for number in range(len(groups))]

    elements = []
    for group, name in zip(groups, names, strict=True):
        labels = category_at(across, [bar.get_center()[0 if upright else 1] for bar in group])
        for bar, label in zip(group, labels, strict=True):
            value = tidy(bar.get_height() if upright else bar.get_width())
            elements.append({"label": label, "group": name_of(group, name), "value": value})
    return {"type": "bar", **axis_labels(across, along), "elements": elements}


def boxes(axes: Axes) -> Chart | None:
    """Matplotlib keeps no record of a box plot, so it is known by its parts."""
    outlines = [patch.get_path().vertices for patch in axes.patches if isinstance(patch, PathPatch)]
    outlines += [line.get_xydata() for line in axes.lines if is_outline(line)]
    if not outlines or min(map(numpy.size, outlines)) < 10:
        return None
    for across, along, order in ((axes.xaxis, axes.yaxis, 1), (axes.yaxis, axes.xaxis, -1)):
        parts = [(line, numpy.asarray(line.get_xydata())[:, ::order]) for line in axes.lines]
        found = [read_box(numpy.asarray(outline)[:, ::order], parts) for outline in outlines]
        if all(found):
            elements = [box for box in found if box]
            labels = category_at(across, [box.pop("place") for box in elements])
            elements = [{"label": label} | box for label, box in zip(labels, elements, strict=True)]
            return {"type": "box_and_whisker", **axis_labels(across, along), "elements": elements}
    return None


def is_outline(line: Line2D) -> bool:
    """A closed line with the corners of a plain or a notched box."""
    points = numpy.asarray(line.get_xydata())
    return len(points) in (5, 11) and bool((points[0] == points[-1]).all())


def read_box(outline: Any, parts: list[tuple[Line2D, Any]]) -> Chart | None:
    """Each point is (across, along)."""
    left, right = outline[:, 0].min(), outline[:, 0].max()
    # The outline starts with the lower edge. A notch puts three more corners before the upper one.
    low, high = outline[0, 1], outline[2 if len(outline) < 11 else 5, 1]
    middle = (left + right) / 2
    whiskers: list[float] = []
    crossbars: list[float] = []
    outliers: list[float] = []
    for line, points in parts:
        if len(points) == 0 or not numpy.isclose(points[:, 0].mean(), middle):
            continue
        if line.get_linestyle() == "None":
            outliers = points[:, 1].tolist()  # they come after the mean's mark
        elif len(points) == 2 and points[0, 0] == points[1, 0]:
            whiskers.append(points[1, 1])
        elif len(points) == 2:
            crossbars.append(points[0, 1])
    # Two caps, if they are shown, come before the median.
    if len(whiskers) != 2 or not crossbars:
        return None
    return {
        "place": middle,
        "min": tidy(min(whiskers)),
        "first_quartile": tidy(low),
        "median": tidy(crossbars[2 if len(crossbars) > 2 else 0]),
        "third_quartile": tidy(high),
        "max": tidy(max(whiskers)),
        "outliers": [value for value in outliers if not min(whiskers) <= value <= max(whiskers)],
    }


def point_chart(axes: Axes, kind: str, series: list[tuple[str, Any]]) -> Chart | None:
    if not series:
        return None
    chart = {"type": kind, **axis_labels(axes.xaxis, axes.yaxis)}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        ticks = axis.get_majorticklocs()
        dated = is_dated(axis)
        scale = "datetime" if dated else "categorical" if has_categories(axis) else axis.get_scale()
        chart |= {
            f"{name}_scale": scale,
            f"{name}_ticks": values_along(axis, ticks) if dated else [float(t) for t in ticks],
            f"{name}_tick_labels": tick_labels(axis),
        }
    elements = []
    for label, points in series:
        xs, ys = values_along(axes.xaxis, points[:, 0]), values_along(axes.yaxis, points[:, 1])
        elements.append({"label": label, "points": list(zip(xs, ys, strict=True))})
    return chart | {"elements": elements}


def scatter(axes: Axes) -> Chart | None:
    clouds = [cloud for cloud in axes.collections if isinstance(cloud, PathCollection)]
    series = [(name_of(c, f"Group {n}"), c.get_offsets()) for n, c in enumerate(clouds)]
    return point_chart(axes, "scatter", series)


def lines(axes: Axes) -> Chart | None:
    # A rule such as axhline() is not in the data's coordinates; a legend's sample has no points.
    drawn = [
        line
        for line in axes.lines
        if line.get_transform() == axes.transData and numpy.size(line.get_xydata())
    ]
    series = [(name_of(line, f"Line {n}"), line.get_xydata()) for n, line in enumerate(drawn)]
    return point_chart(axes, "line", series)
