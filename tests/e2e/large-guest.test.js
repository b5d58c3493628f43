// A guest whose memory has two parts, below and above the hole under 4 GiB.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'

import { Installation } from './support/installation.js'
import { MIB, sh, sha256, test } from './support/sandbox.js'
import { assertNotes, note, spaceApi } from './support/snapshots.js'

const FILE_MIB = 16
const PAGE = 4096

async function freePagesAbove4GiB(sandbox) {
  const zone = (await sh(sandbox, 'cat /proc/zoneinfo')).split(/zone +Normal/)[1]
  const counts = zone.split('\nNode')[0].matchAll(/(?:pages free|count:) +(\d+)/g)
  return [...counts].reduce((sum, [, count]) => sum + Number(count), 0)
}

test('a guest above 4 GiB is whole after checkpoints, a fork and a suspension', async (t) => {
  const config = '[sandbox]\nmemory_mib = 5120\n[node]\npool_size = 0\n'
  const space = spaceApi(await Installation.start(t, config))
  // The installation goes first, and takes these with it.
  const lasting = { after() {} }
  const parent = await space.create(lasting)
  const free = await freePagesAbove4GiB(parent)

  const hashes = new Map()
  for (const name of ['a', 'b', 'a']) {
    await space.snapshot(parent, 'full')
    const data = randomBytes(FILE_MIB * MIB)
    await parent.files.write(`/dev/shm/${name}`, new Blob([data]))
    hashes.set(`/dev/shm/${name}`, sha256(data))
    await note(parent, name)
  }
  const used = (free - (await freePagesAbove4GiB(parent))) * PAGE
  assert(used > FILE_MIB * MIB, `only ${used} bytes lie above 4 GiB`)

  const [child] = await space.fork(lasting, parent, 1)
  await space.suspend(parent)
  await space.resume(parent)
  for (const sandbox of [parent, child]) {
    await assertNotes(sandbox, 'aba')
    for (const [path, hash] of hashes)
      assert.equal(sha256(await sandbox.files.read(path, { format: 'bytes' })), hash)
  }
})
