"""One installation for all tests. Each test runs with both SDKs, in cleartext and over TLS."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import e2b
import pytest

from blocking import Blocking

TROUBLE = r"Sanitizer|runtime error:|-CRITICAL|[Aa]ssertion.* failed|died of signal|exited with st"


def space(*arguments):
    program = Path(os.environ["SPACE_BUILD"], "space")
    return subprocess.check_output([program, *arguments], text=True, timeout=600)


def variables(folder, *arguments):
    """What `space env` exports."""
    words = shlex.split(space("env", "--dir", folder, *arguments))
    return dict(word.split("=", 1) for word in words if word != "export")


@pytest.fixture(scope="session")
def installation():
    # Not in /tmp, which may be held in memory.
    folder = Path(tempfile.mkdtemp(prefix="space-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    (folder / "space.conf").write_text("[node]\npool_size = 2\n")
    try:
        space("up", "--dir", folder, "--listen", "127.0.0.1:0", "--detach")
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("E2B_")]:
                patch.delenv(name)
            # The SDK reads this once, as it makes its first connection.
            patch.setenv("SSL_CERT_FILE", variables(folder, "--tls")["SSL_CERT_FILE"])
            yield folder
        log = (folder / "space.log").read_text()
        assert not re.search(TROUBLE, log), f"a service crashed:\n{log}"
    finally:
        space("down", "--dir", folder, "--purge")


@pytest.fixture(scope="session", params=["http", "https"])
def environment(request, installation):
    exported = variables(installation, *(["--tls"] if request.param == "https" else []))
    assert exported["E2B_SANDBOX_URL"].startswith(f"{request.param}://")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in exported.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(params=["sync", "async"])
def sdk(request, environment):
    """The class `Sandbox` or `AsyncSandbox`."""
    return e2b.Sandbox if request.param == "sync" else Blocking(e2b.AsyncSandbox)


@pytest.fixture
def create(sdk):
    """Makes sandboxes that live until the end of the test."""
    made = []

    def make(**options):
        made.append(sdk.create(**options))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.kill()


@pytest.fixture
def sandbox(create):
    return create()


def pytest_unconfigure(config):
    """Closes with the line that scripts/tally reads."""
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, broken = (len(stats.get(kind, [])) for kind in ("passed", "failed", "error"))
    print(f"{passed} passed, {failed + broken} failed")
