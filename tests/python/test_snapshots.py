import e2b

from support import background, sh


def test_pause_and_connect_keep_processes(sandbox):
    pid = background(sandbox, "sleep 300").pid
    assert sandbox.pause() is True
    assert sandbox.pause() is False
    assert sandbox.get_info().state == e2b.SandboxState.PAUSED
    sandbox.connect()
    assert [process.pid for process in sandbox.commands.list()] == [pid]


def test_a_snapshot_outlives_its_sandbox_until_it_is_deleted(sdk, create, sandbox):
    sandbox.files.write("/dev/shm/mark", "saved")
    snapshot_id = sandbox.create_snapshot().snapshot_id
    sandbox.files.write("/dev/shm/mark", "later")
    assert [one.snapshot_id for one in sandbox.list_snapshots().next_items()] == [snapshot_id]
    sandbox.kill()
    assert sh(create(template=snapshot_id), "cat /dev/shm/mark") == "saved"
    assert sdk.delete_snapshot(snapshot_id) is True
    assert sdk.delete_snapshot(snapshot_id) is False


def test_forks_go_their_own_ways(sdk, sandbox):
    sandbox.files.write("mark", "parent")
    first, second = (sdk.connect(child.sandbox_id) for child in sandbox.fork(count=2))
    first.files.write("mark", "first")
    marks = [one.files.read("mark") for one in (sandbox, first, second)]
    assert marks == ["parent", "first", "parent"]
    assert first.kill() and second.kill()
