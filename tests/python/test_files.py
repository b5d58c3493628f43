import hashlib
import io
import os

import e2b
import httpx
import pytest

from support import is_async, sh, until


def test_tree(sandbox):
    files = sandbox.files
    assert files.write("a/b/ü.txt", "text").path == "/home/user/a/b/ü.txt"
    assert (files.make_dir("a/c"), files.make_dir("a/c")) == (True, False)
    assert files.rename("a/b/ü.txt", "a/c/moved").name == "moved"
    assert [entry.name for entry in files.list("a", depth=2)] == ["b", "c", "moved"]
    info = files.get_info("a/c/moved")
    assert (info.type, info.size, info.owner) == (e2b.FileType.FILE, 4, "user")
    assert files.read("a/c/moved") == "text"
    files.remove("a")
    assert files.exists("a") is False


def test_large_files_in_every_encoding(sandbox):
    data = os.urandom(3_000_000)
    digest = hashlib.sha256(data).hexdigest()
    for octets, gzip in ((False, False), (True, False), (True, True)):
        name = f"file-{octets}-{gzip}"
        sandbox.files.write(name, io.BytesIO(data), use_octet_stream=octets, gzip=gzip)
        assert sh(sandbox, f"sha256sum <{name}") == f"{digest}  -"
        assert sandbox.files.read(name, format="bytes", gzip=gzip) == data
    assert b"".join(sandbox.files.read(name, format="stream")) == data


def test_many_files_with_metadata(sandbox):
    entries = [{"path": f"many/{index:02}", "data": f"{index}\n"} for index in range(50)]
    written = sandbox.files.write_files(entries, metadata={"origin": "test"})
    assert [entry.name for entry in written] == [f"{index:02}" for index in range(50)]
    assert sh(sandbox, "cat many/*").split() == [str(index) for index in range(50)]
    assert sandbox.files.get_info("many/49").metadata == {"origin": "test"}


def test_watch(sandbox):
    """The synchronous SDK polls, and the asynchronous one streams."""
    events = []
    sandbox.files.make_dir("watched/below")
    options = {"on_event": events.append, "timeout": 0} if is_async(sandbox) else {}
    watch = sandbox.files.watch_dir("watched", recursive=True, **options)
    sh(sandbox, "cd watched/below && echo text >file && rm file")

    def kinds():
        if not is_async(sandbox):
            events.extend(watch.get_new_events())
        return [event.type.value for event in events if event.name == "below/file"]

    until(lambda: "remove" in kinds())
    assert list(dict.fromkeys(kinds())) == ["create", "write", "remove"]
    watch.stop()


def test_signed_urls(sandbox):
    upload = sandbox.upload_url("signed", use_signature_expiration=600)
    httpx.post(upload, files={"file": b"text"}, timeout=None).raise_for_status()
    download = sandbox.download_url("signed", use_signature_expiration=600)
    assert httpx.get(download, timeout=None).text == "text"
    other = download.replace("path=signed", "path=other")
    assert httpx.get(other, timeout=None).status_code == 401


def test_bad_input(sandbox):
    files = sandbox.files
    for call in (files.read, files.get_info, files.list):
        with pytest.raises(e2b.FileNotFoundException, match="missing"):
            call("missing")
    with pytest.raises(e2b.InvalidArgumentException, match="etc"):
        files.read("/etc")
    with pytest.raises(e2b.InvalidArgumentException, match="etc"):
        files.write("/etc", "text")
    with pytest.raises(e2b.AuthenticationException, match="nobody-here"):
        files.write("file", "text", user="nobody-here")
