"""Uploads a CSV, loads it in pandas once, forks, and gets a different chart from each child.

eval "$(sudo build/space env)"
pip install e2b-code-interpreter
python3 examples/fork_charts.py [FOLDER]
"""

import base64
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2b_code_interpreter.code_interpreter_sync import Sandbox
from e2b_code_interpreter.models import Result

CSV = """\
month,region,units,price
1,North,120,9.5
1,South,80,11.0
2,North,135,9.0
2,South,95,10.5
3,North,160,8.5
3,South,70,12.0
"""

PLOTS = {
    "bar": "sales.groupby('region').units.sum().plot.bar(title='Units by region')",
    "line": "sales.groupby('month').units.sum().plot.line(title='Units by month')",
    "scatter": "sales.plot.scatter('price', 'units', title='Units against price')",
}


def run(sandbox: Sandbox, code: str) -> list[Result]:
    execution = sandbox.run_code(code)
    if execution.error:
        sys.exit(execution.error.traceback)
    return execution.results


def draw(child: Sandbox | Exception, plot: str) -> Result:
    if isinstance(child, Exception):
        raise child
    with child:
        return run(child, f"{plot};")[0]


def main(folder: Path) -> None:
    with Sandbox.create() as parent:
        parent.files.write("sales.csv", CSV)
        run(parent, "import pandas\nsales = pandas.read_csv('sales.csv')")
        # Each child has the parent's memory, and so the table.
        children = parent.fork(count=len(PLOTS), timeout=300)

    with ThreadPoolExecutor() as threads:
        for name, result in zip(PLOTS, threads.map(draw, children, PLOTS.values()), strict=True):
            assert result.png and result.chart
            (folder / f"{name}.png").write_bytes(base64.b64decode(result.png))
            print(f"{name}.png: a {result.chart.type.value} chart, {result.chart.title}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
