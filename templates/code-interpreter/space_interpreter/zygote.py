"""Loads the libraries once and forks each Python kernel, which so starts at once and shares them.

It reads one JSON request a line, and reports each fork and exit likewise.
"""

import contextlib
import ctypes
import gc
import importlib
import io
import json
import os
import select
import signal
import sys
import traceback
from typing import Any, NoReturn

from . import python_kernel

PR_SET_PDEATHSIG = 1

# The libraries, and what IPython loads for a first traceback or `!command`.
PRELOADED = """
    matplotlib.pyplot numpy numpy.random openpyxl pandas plotly.express requests scipy.stats seaborn
    sklearn.cluster sklearn.ensemble sklearn.linear_model sklearn.metrics sklearn.model_selection
    sklearn.preprocessing space_interpreter.charts
    pexpect pygments.formatters.terminal256 stack_data
""".split()


def warm_up() -> None:
    """Runs what a first table and a first plot would load: fonts, above all."""
    import pandas
    from matplotlib.figure import Figure

    frame = pandas.read_csv(io.StringIO("x,y\na,1.5\nb,2\n"))
    frame.describe().to_html()
    frame.to_csv()
    figure = Figure()
    frame.plot.bar(x="x", ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")


def preload() -> None:
    """A library that the user has broken fails in the cell that imports it, not here."""
    for name in PRELOADED:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    with contextlib.suppress(Exception):
        warm_up()
    # A collection would write to every object, and so copy the pages that sandboxes share.
    gc.freeze()
    gc.enable()


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def become_kernel(request: dict[str, Any], inherited: list[int]) -> NoReturn:
    try:
        die_with_parent()
        for descriptor in inherited:
            os.close(descriptor)
        os.chdir(request["cwd"])
        os.environ.update(request["environment"])
        python_kernel.run(request["options"])
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> None:
    die_with_parent()
    # Whatever a library prints or reads, it does not do so on the server's pipes.
    requests, reports = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    lines = open(requests, "rb", closefd=False)
    del sys.path[0]
    preload()

    def report(**news: int | str) -> None:
        os.write(reports, json.dumps(news).encode() + b"\n")

    kernels: dict[int, int] = {}
    watched = [requests]
    while watched:
        ready = select.select(watched, [], [])[0][0]
        if ready != requests:
            pid = kernels.pop(ready)
            report(exited=pid, status=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            watched.remove(ready)
            os.close(ready)
        elif line := lines.readline():
            try:
                pid = os.fork()
            except OSError as error:
                report(error=str(error))
                continue
            if pid == 0:
                os.setpgid(0, 0)
                become_kernel(json.loads(line), [reports, *watched])
            # In both, so that the group exists whichever runs first.
            os.setpgid(pid, pid)
            watched.append(os.pidfd_open(pid))
            kernels[watched[-1]] = pid
            report(forked=pid)
        else:
            watched.remove(requests)


if __name__ == "__main__":
    gc.disable()
    main()
