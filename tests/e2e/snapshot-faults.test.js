// Snapshots on a node that is full, damaged or short of room, in one small installation.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { after } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'

import { jailOf, service, volumeOf } from './support/host.js'
import { Installation, fromRunner } from './support/installation.js'
import { MIB, test, until } from './support/sandbox.js'
import { Sandbox } from './support/sdk.js'
import { assertNotes, filesUnder, must, newTenant, note, spaceApi } from './support/snapshots.js'

const MAX_SANDBOXES = 3
const RESERVE_DISK_MIB = 1024
const CONFIG = `[node]
pool_size = 0
max_sandboxes = ${MAX_SANDBOXES}
reserve_disk_mib = ${RESERVE_DISK_MIB}
`

const run = promisify(execFile)
const own = Installation.create(CONFIG)
await own.up()
after(() => own.remove())
const space = spaceApi(own)

/** Flips a bit in the middle of a file. A second call mends it. */
function flip(file) {
  const fd = fs.openSync(file, 'r+')
  const [byte, at] = [Buffer.alloc(1), Math.floor(fs.fstatSync(fd).size / 2)]
  fs.readSync(fd, byte, 0, 1, at)
  fs.writeSync(fd, Buffer.of(byte[0] ^ 1), 0, 1, at)
  fs.closeSync(fd)
}

/** Grows `file` until its file system has about `mib` left. What btrfs reports is an estimate. */
async function fill(file, mib) {
  fs.appendFileSync(file, '')
  await until('a full disk', async () => {
    await run('sync', ['--file-system', file])
    const { bavail, bsize } = fs.statfsSync(file)
    const excess = bavail * bsize - mib * MIB
    if (excess < MIB) return true
    await run('fallocate', ['--offset', fs.statSync(file).size, '--length', excess, file])
  })
}

test('a paused sandbox gives up its VM when the node is full, and resumes from disk', async (t) => {
  const sandbox = await space.create(t)
  await note(sandbox, 'a')
  const { vmm } = jailOf(own, sandbox)
  await space.pause(sandbox)
  const others = []
  while (others.length < MAX_SANDBOXES) others.push(await space.create(t))
  assert(!vmm.alive)

  await assert.rejects(space.resume(sandbox), { status: 429, message: /max_sandboxes/ })
  assert.equal(await space.state(sandbox), 'paused')
  await others[0].kill()
  await space.resume(sandbox)
  await assertNotes(sandbox, 'a')
  assert.equal(await space.generation(sandbox), 2)
})

test('a fork of 100 makes as many children as fit, and says why not the rest', async (t) => {
  const parent = await space.create(t)
  await note(parent, 'a')
  // The SDK itself refuses more than 20.
  const body = { count: 100, timeout: 900 }
  const results = await must(own, 'POST', `/sandboxes/${parent.sandboxId}/fork`, body)
  const ids = results.flatMap(({ sandbox }) => sandbox?.sandboxID ?? [])
  t.after(() => Promise.all(ids.map((id) => Sandbox.kill(id, own.options))))
  assert.deepEqual([results.length, ids.length], [100, MAX_SANDBOXES - 1])
  for (const { sandbox, error } of results)
    if (sandbox) await assertNotes(await Sandbox.connect(sandbox.sandboxID, own.options), 'a')
    else assert.match(`${error.code} ${error.message}`, /^429 .*max_sandboxes/)
  await assertNotes(parent, 'a')
  assert.equal(fs.readdirSync(`${volumeOf(own)}/sandboxes`).length, MAX_SANDBOXES)
})

test('a damaged snapshot is refused, and the sandbox stays as it was', async (t) => {
  const sandbox = await space.create(t)
  await note(sandbox, 'a')
  const { id } = await space.snapshot(sandbox, 'full')
  const folder = `${volumeOf(own)}/sandboxes/${sandbox.sandboxId}/snapshots/${id}`
  await note(sandbox, 'b')

  for (const part of ['changes.0', 'devices', 'manifest']) {
    flip(`${folder}/${part}`)
    await assert.rejects(space.rollback(sandbox, id), { status: 500, message: /damaged/ }, part)
    await assert.rejects(space.createFrom(t, id), /damaged/, part)
    await assertNotes(sandbox, 'ab')
    assert.equal(await space.generation(sandbox), 1)
    flip(`${folder}/${part}`)
  }
  await space.rollback(sandbox, id)
  await assertNotes(sandbox, 'a')
})

test('a damaged or missing chunk is refused, and the sandbox stays suspended', async (t) => {
  const tenant = await newTenant(own)
  const theirs = spaceApi(tenant)
  const sandbox = await theirs.create(t)
  await note(sandbox, 'a')
  await theirs.suspend(sandbox)
  const [chunk] = filesUnder(`${own.dir}/objects/tenants/${tenant.name}/chunks`)
  const message = new RegExp(`damaged|${path.basename(chunk)}`)

  flip(chunk)
  await assert.rejects(theirs.resume(sandbox), { status: 500, message })
  flip(chunk)
  fs.renameSync(chunk, `${own.dir}/chunk`)
  await assert.rejects(theirs.resume(sandbox), { status: 500, message })
  assert.equal(await theirs.state(sandbox), 'suspended')

  fs.renameSync(`${own.dir}/chunk`, chunk)
  await theirs.resume(sandbox)
  await assertNotes(sandbox, 'a')
})

test('as the disk fills, the node suspends, then refuses, and loses nothing', async (t) => {
  if (!fs.existsSync(`${own.dir}/volume.btrfs`)) return t.skip("the volume is the host's own disk")
  const [running, paused] = [await space.create(t), await space.create(t)]
  for (const sandbox of [running, paused]) await note(sandbox, 'a')
  const { id } = await space.snapshot(running, 'full')
  await note(running, 'b')
  await space.pause(paused)
  const filler = `${volumeOf(own)}/filler`
  async function empty() {
    fs.rmSync(filler, { force: true })
    await run('sync', ['--file-system', volumeOf(own)])
  }
  t.after(empty)

  await fill(filler, 1.5 * RESERVE_DISK_MIB)
  await space.reach(paused, 'suspended')

  await fill(filler, RESERVE_DISK_MIB / 8)
  await assert.rejects(space.create(t), /disk is nearly full/)
  await assert.rejects(space.resume(paused), { status: 429, message: /disk/ })
  for (const call of [
    () => space.snapshot(running, 'disk'),
    () => space.snapshot(running, 'full'),
    () => space.pause(running),
    () => space.pause(running, false),
    () => space.suspend(running),
    () => space.rollback(running, id),
  ]) {
    await assert.rejects(call, { status: 507, message: /disk/ }, `${call}`)
    await assertNotes(running, 'ab')
  }

  await empty()
  await until('room', () => space.resume(paused).catch(({ status }) => assert.equal(status, 429)))
  await assertNotes(paused, 'a')
  await space.rollback(running, id)
  await assertNotes(running, 'a')
})

test('short of memory, the node suspends what is paused and refuses new work', async (t) => {
  async function restartWith(config) {
    await own.down()
    fs.writeFileSync(`${own.dir}/space.conf`, config)
    await own.up()
  }
  const sandbox = await space.create(t)
  await note(sandbox, 'a')
  await space.pause(sandbox)

  await restartWith(`${CONFIG}reserve_memory_mib = ${2 ** 30}\n`)
  await space.reach(sandbox, 'suspended')
  await assert.rejects(space.create(t), /out of memory/)
  await assert.rejects(space.resume(sandbox), { status: 429, message: /out of memory/ })

  await restartWith(CONFIG)
  await space.resume(sandbox)
  await assertNotes(sandbox, 'a')
})

test('object storage that is slow, then fails, loses nothing and is not trusted early', async (t) => {
  // The store becomes a small file system, mounted only where the services see it.
  await own.down()
  const [image, objects] = [`${own.dir}/objects.ext4`, `${own.dir}/objects`]
  await run('mke2fs', ['-q', '-t', 'ext4', '-m', '0', '-d', objects, image, '512m'])
  const script = 'mount -o loop "$1" "$2" && shift 2 && exec "$@"'
  const up = [`${fromRunner('SPACE_BUILD')}/space`, 'up', '--dir', own.dir, '--detach']
  const listen = ['--listen', `127.0.0.1:${own.port}`]
  await run('unshare', ['--mount', 'sh', '-c', script, 'sh', image, objects, ...up, ...listen])
  const store = `/proc/${service(own, 'node').pid}/root/space/objects`
  assert.notEqual(fs.statSync(store).dev, fs.statSync(objects).dev)

  const sandbox = await space.create(t)
  const data = randomBytes(16 * MIB)
  await sandbox.files.write('data', new Blob([data]))
  await note(sandbox, 'a')
  await fill(`${store}/filler`, 4)

  let answered = false
  await run('fsfreeze', ['--freeze', store])
  const outcome = space.suspend(sandbox).catch((error) => error)
  outcome.then(() => (answered = true))
  try {
    await space.reach(sandbox, 'suspending')
    await assertNotes(await space.create(t), '')
    await sleep(1000)
    assert.deepEqual([answered, await space.state(sandbox)], [false, 'suspending'])
  } finally {
    await run('fsfreeze', ['--unfreeze', store])
  }
  const { status, message } = await outcome
  assert.match(`${status} ${message}`, /^507 .*object store/)
  assert.equal(await space.state(sandbox), 'running')
  assert(!(await space.events(sandbox)).some(({ type }) => type === 'suspended'))
  assert.deepEqual(await note(sandbox, 'b'), { disk: 'ab', memory: 'ab' })

  fs.rmSync(`${store}/filler`)
  await space.suspend(sandbox)
  await space.resume(sandbox)
  await assertNotes(sandbox, 'ab')
  assert(data.equals(await sandbox.files.read('data', { format: 'bytes' })))
})
