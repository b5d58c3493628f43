import e2b
import pytest

from support import background, is_async, sh, until


def test_output_exit_code_and_options(sandbox):
    out, err = [], []
    with pytest.raises(e2b.CommandExitException) as raised:
        sh(sandbox, "echo ü; echo no >&2; exit 3", on_stdout=out.append, on_stderr=err.append)
    assert (raised.value.exit_code, raised.value.stdout, raised.value.stderr) == (3, "ü\n", "no\n")
    assert ("".join(out), "".join(err)) == ("ü\n", "no\n")

    options = {"user": "root", "cwd": "/etc", "envs": {"A": "b c"}}
    assert sh(sandbox, 'echo "$(whoami) $PWD $A"', **options) == "root /etc b c"
    assert sh(sandbox, "seq 200000") == "\n".join(map(str, range(1, 200001)))


def test_background_commands_are_listed_and_killed(sandbox):
    command = background(sandbox, "sleep 300")
    assert [process.pid for process in sandbox.commands.list()] == [command.pid]
    assert command.kill() is True
    with pytest.raises(e2b.CommandExitException):
        command.wait()
    assert sandbox.commands.list() == []
    assert sandbox.commands.kill(command.pid) is False


def test_input_reaches_a_command_after_reattaching(sandbox):
    first = background(sandbox, "tac", stdin=True)
    first.send_stdin("one\n")
    first.disconnect()
    second = sandbox.commands.connect(first.pid, timeout=0)
    second.send_stdin(b"two\n")
    second.close_stdin()
    assert second.wait().stdout == "two\none\n"


def test_a_deadline_ends_the_command(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 300", timeout=1)
    until(lambda: sandbox.commands.list() == [])


def test_terminal(sandbox):
    screen = bytearray()
    on_create = {"on_data": screen.extend} if is_async(sandbox) else {}
    on_wait = {} if is_async(sandbox) else {"on_pty": screen.extend}
    terminal = sandbox.pty.create(e2b.PtySize(rows=24, cols=80), timeout=0, **on_create)
    sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=97))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert terminal.wait(**on_wait).exit_code == 0
    assert b"31 97\r\n" in screen


def test_bad_input(sandbox):
    with pytest.raises(e2b.AuthenticationException, match="nobody-here"):
        sh(sandbox, "true", user="nobody-here")
    with pytest.raises(e2b.InvalidArgumentException, match="missing"):
        sh(sandbox, "true", cwd="/missing")
    with pytest.raises(e2b.NotFoundException, match="999999"):
        sandbox.commands.connect(999999)
