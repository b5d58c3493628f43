from datetime import UTC, datetime

import e2b
import pytest

from support import background, sh, until


def test_main_job(sdk):
    sbx = sdk.create()
    sbx.files.write("a.py", "print(6 * 7)")
    assert sbx.commands.run("python3 a.py").stdout == "42\n"
    assert sbx.kill() is True
    assert sbx.is_running() is False


def test_connect_finds_what_create_was_given(sdk, create):
    first = create(metadata={"job": "a&b=ü"}, envs={"GREETING": "hello"})
    second = sdk.connect(first.sandbox_id)
    assert sh(second, "echo $GREETING") == "hello"
    info = second.get_info()
    assert (info.sandbox_id, info.metadata) == (first.sandbox_id, {"job": "a&b=ü"})
    assert info.state == e2b.SandboxState.RUNNING
    assert info.cpu_count == int(sh(second, "nproc"))


def test_list_filters_and_pages_newest_first(sdk, create):
    metadata = {"batch": "50% & more"}
    create()
    ids = [create(metadata=metadata).sandbox_id for _ in range(3)]
    pager = sdk.list(query=e2b.SandboxQuery(metadata=metadata), limit=2)
    pages = []
    while pager.has_next:
        pages.append([info.sandbox_id for info in pager.next_items()])
    assert pages == [[ids[2], ids[1]], [ids[0]]]


def test_timeout_moves_both_ways_and_ends_the_sandbox(sandbox):
    before = sandbox.get_info().end_at
    sandbox.set_timeout(3000)
    assert (sandbox.get_info().end_at - before).total_seconds() >= 2699
    sandbox.set_timeout(1)
    until(lambda: not sandbox.is_running())
    assert datetime.now(UTC) < before


def test_metrics(sandbox):
    sample = until(sandbox.get_metrics)[-1]
    assert sample.cpu_count == sandbox.get_info().cpu_count
    assert 0 < sample.mem_used < sample.mem_total
    assert 0 < sample.disk_used < sample.disk_total


def test_bad_input(sdk):
    with pytest.raises(e2b.AuthenticationException, match="key"):
        sdk.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(e2b.SandboxException, match="no-such-template"):
        sdk.create("no-such-template")
    for call in (sdk.connect, sdk.get_info):
        with pytest.raises(e2b.SandboxNotFoundException):
            call("nosuchsandbox")
    assert sdk.kill("nosuchsandbox") is False


def test_a_kill_ends_commands_and_refuses_new_ones(sandbox):
    command = background(sandbox, "sleep 300")
    sandbox.kill()
    with pytest.raises(e2b.SandboxNotRunningException):
        command.wait()
    with pytest.raises(e2b.SandboxNotRunningException):
        sandbox.commands.run("true")
