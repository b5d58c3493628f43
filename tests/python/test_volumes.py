import os
import uuid

import e2b
import pytest

from blocking import Blocking
from support import sh


@pytest.fixture
def volume(sdk):
    kind = e2b.Volume if sdk is e2b.Sandbox else Blocking(e2b.AsyncVolume)
    made = kind.create(uuid.uuid4().hex)
    yield Blocking(made)
    assert kind.destroy(made.volume_id) is True


def test_volume_through_the_api_and_a_mount(volume, create):
    data = os.urandom(1_500_000)
    assert volume.make_dir("/a/b", force=True).type == e2b.VolumeFileType.DIRECTORY
    assert volume.write_file("/a/b/ü", data).size == len(data)
    assert volume.update_metadata("/a/b/ü", mode=0o600).mode == 0o600

    sandbox = create(volume_mounts={"/data": volume.name})
    sh(sandbox, "cp /data/a/b/ü /data/copy")
    assert volume.read_file("/copy", format="bytes") == data
    assert [entry.path for entry in volume.list("/", depth=2)] == ["/a", "/a/b", "/copy"]
    volume.remove("/a")
    assert volume.exists("/a/b") is False
