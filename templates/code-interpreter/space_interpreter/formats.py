"""What a result holds beyond Jupyter's usual formats: `data`, `chart` and `json`."""

import contextlib
import datetime
import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.formatters import BaseFormatter
from IPython.display import display

MAX_VALUES = 1_000_000
PLOTLY_RENDERER = "plotly_mimetype+notebook_connected"


class TooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"it has over {MAX_VALUES:,} values")


def plain(value: Any, otherwise: Callable[[Any], Any] = str) -> Any:
    """The value as JSON can hold it, with null for what is missing or not finite."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(plain(key)): plain(item, otherwise) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, otherwise) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        # As a Python value, a time in nanoseconds would be a bare number.
        item = (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).tolist()
        if type(item) is not type(value):
            return plain(item, otherwise)
    return otherwise(value)


def frame_data(frame: Any) -> dict[str, list[Any]]:
    if frame.size > MAX_VALUES:
        raise TooLarge
    return {str(plain(name)): plain(column.tolist()) for name, column in frame.items()}


def figure_chart(figure: Any) -> dict[str, Any] | None:
    from . import charts

    return charts.describe(figure)


def refuse(value: Any) -> None:
    raise TypeError


def collection_json(collection: Any) -> Any:
    with contextlib.suppress(TypeError, RecursionError):
        return plain(collection, refuse)
    return None


class Format(BaseFormatter):
    """For one class, without importing it. A failure costs the result only this format."""

    _return_type = dict

    def __init__(self, kind: str, module: str, name: str, make: Callable[[Any], Any]) -> None:
        super().__init__(format_type=f"e2b/{kind}", print_method=f"_repr_e2b_{kind}_")
        self._kind, self._module, self._name, self._make = kind, module, name, make

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, getattr(sys.modules.get(self._module), self._name, ())):
            return super().__call__(value)
        try:
            return self._make(value)
        except Exception as error:
            print(f"The result has no {self._kind}: {error}", file=sys.stderr)
            return None


def show_saved_images(image_class: Any) -> None:
    """E2B's clients get an image that is saved under a name as a result too."""
    save = image_class.save

    @functools.wraps(save)
    def save_and_show(image: Any, fp: Any, *arguments: Any, **options: Any) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str):
            display(image)

    image_class.save = save_and_show


def install(shell: Any) -> None:
    formatters = shell.display_formatter.formatters
    formatters["e2b/data"] = Format("data", "pandas", "DataFrame", frame_data)
    formatters["e2b/chart"] = Format("chart", "matplotlib.figure", "Figure", figure_chart)
    for collection in (list, dict):
        formatters["application/json"].for_type(collection, collection_json)

    # The zygote imported these outside any kernel, so they chose what suits a terminal.
    if "matplotlib.pyplot" in sys.modules:
        shell.enable_matplotlib("inline")
    if pandas := sys.modules.get("pandas"):
        pandas.options.display.max_columns = 20
    if plotly := sys.modules.get("plotly.io"):
        plotly.renderers.default = os.environ.get("PLOTLY_RENDERER", PLOTLY_RENDERER)
    if pillow := sys.modules.get("PIL.Image"):
        show_saved_images(pillow.Image)
