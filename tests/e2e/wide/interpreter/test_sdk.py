"""E2B's Python SDK, and charts. interpreter.test.js runs it, since it has the template."""

import asyncio
import base64

import pytest
from e2b_code_interpreter import AsyncSandbox, NotFoundException, Sandbox


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(timeout=1800, envs={"OWN": "1"}) as made:
        imports = "import matplotlib.pyplot as plt, numpy as np, pandas as pd, seaborn as sns"
        made.run_code(imports, timeout=0)
        yield made


@pytest.fixture
def chart(sandbox):
    def draw(code):
        execution = sandbox.run_code(f"{code}\nplt.show()", timeout=0)
        assert (execution.error, execution.logs.stderr) == (None, [])
        (result,) = execution.results
        assert base64.b64decode(result.png).startswith(b"\x89PNG")
        return result.chart

    return draw


def rows(chart):
    return [tuple(vars(element).values()) for element in chart.elements]


def test_state_output_and_contexts(sandbox):
    lines = []
    execution = sandbox.run_code("x = 2; print('é'); x", on_stdout=lines.append, timeout=0)
    assert (execution.text, [message.line for message in lines]) == ("2", ["é\n"])
    context = sandbox.create_code_context(language="bash", cwd="/tmp")
    execution = sandbox.run_code("echo $OWN $X $PWD", context=context, envs={"X": "2"}, timeout=0)
    assert execution.logs.stdout == ["1 2 /tmp\n"]
    sandbox.restart_code_context(context)
    sandbox.remove_code_context(context)
    assert context.id not in [other.id for other in sandbox.list_code_contexts()]
    with pytest.raises(NotFoundException, match='"r" is not supported'):
        sandbox.run_code("1", language="r")


def test_async(sandbox):
    async def table():
        same = await AsyncSandbox.connect(sandbox.sandbox_id)
        return await same.run_code("pd.DataFrame({'a': [1, 2]})", timeout=0)

    assert asyncio.run(table()).results[0].data == {"a": [1, 2]}


def test_lines(chart):
    found = chart("""
plt.plot(np.array(["2024-01-01", "2024-01-02"], "datetime64[D]"), [1, np.nan], label="a")
plt.plot(np.array(["2024-01-01", "2024-01-02"], "datetime64[D]"), [10, 10])
plt.axhline(5); plt.yscale("log"); plt.title("T"); plt.xlabel("Day"); plt.ylabel("Mass (kg)")""")
    assert (found.type, found.title, found.x_label, found.y_unit) == ("line", "T", "Day", "kg")
    assert (found.x_scale, found.y_scale) == ("datetime", "log")
    first, second = "2024-01-01T00:00:00+00:00", "2024-01-02T00:00:00+00:00"
    assert rows(found) == [
        ("a", [(first, 1), (second, None)]),
        ("Line 1", [(first, 10), (second, 10)]),
    ]


def test_time_series_and_categories_in_one_figure(chart):
    found = chart("""
figure, (left, right) = plt.subplots(1, 2); figure.suptitle("Both")
pd.Series([1, 2], pd.date_range("2024-01-01", periods=2, freq="MS")).plot(ax=left)
figure.colorbar(right.scatter([1, 2], ["x", "y"], c=[1, 2], label="s"))""")
    assert (found.type, found.title) == ("superchart", "Both")
    series, cloud = found.elements
    assert series.elements[0].points == [("2024-01-01T00:00:00", 1), ("2024-02-01T00:00:00", 2)]
    assert (cloud.type, cloud.y_scale) == ("scatter", "categorical")
    assert rows(cloud) == [("s", [(1, "x"), (2, "y")])]


def test_bars(chart):
    found = chart("""
_, axes = plt.subplots(1, 4)
axes[0].bar(["a", "b"], [3, 3], label="even")
axes[1].barh(["a", "b"], [1, 2]); axes[1].set_ylabel("Kind")
sns.barplot(x=["a", "b", "a"], y=[1, 2, 3], hue=["p", "p", "q"], errorbar=None, ax=axes[2])
axes[3].hist([0, 0, 4], bins=2)""")
    assert [rows(bars) for bars in found.elements] == [
        [("a", 3, "even"), ("b", 3, "even")],
        [("a", 1, "Group 0"), ("b", 2, "Group 0")],
        [("a", 1, "p"), ("b", 2, "p"), ("a", 3, "q")],
        [("1", 2, "Group 0"), ("3", 1, "Group 0")],
    ]
    assert found.elements[1].x_label == "Kind"


def test_boxes(chart):
    found = chart("""
_, axes = plt.subplots(1, 3); values = [1, 2, 3, 4, 5, 6, 7, 8, 99]
axes[0].boxplot([values], tick_labels=["v"])
axes[1].boxplot([values], tick_labels=["v"], orientation="horizontal", notch=True)
axes[2].boxplot([values], tick_labels=["v"], patch_artist=True, showcaps=False, showmeans=True)""")
    assert [rows(boxes) for boxes in found.elements] == [[("v", 1, 3, 5, 7, 8, [99])]] * 3


def test_pie_and_the_rest(chart):
    found = chart("""
_, axes = plt.subplots(1, 3)
axes[0].pie([9, 1], labels=["most", "rest"]); axes[1].imshow([[1]]); axes[1].set_title("Image")
axes[2].plot([0, 1, 1, 0, 0], [0, 0, 1, 1, 0])""")
    pie, image, square = found.elements
    assert rows(pie) == [("most", 324, 1), ("rest", 36, 1)]
    assert (image.type, image.title, image.elements) == ("unknown", "Image", [])
    assert square.type == "line"
    assert chart("plt.subplots()") is None
