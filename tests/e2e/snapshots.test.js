// Pause, snapshots, forks, rollbacks and suspension, in the shared installation.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'

import { jailOf, unlessGone, volumeOf } from './support/host.js'
import { api } from './support/http.js'
import { MIB, awaitFile, background, sh, sha256, shared, test, until } from './support/sandbox.js'
import { Sandbox } from './support/sdk.js'
import { assertNotes, filesUnder, newTenant, note, seeded, spaceApi } from './support/snapshots.js'

const space = spaceApi(shared)

const folderOf = (sandbox) => `${volumeOf(shared)}/sandboxes/${sandbox.sandboxId}`
const objectsOf = (tenant) => `${shared.dir}/objects/tenants/${tenant.name}`

test('a pause is done once, and a resume from memory is the same execution', async (t) => {
  const sandbox = await space.create(t)
  await note(sandbox, 'a')
  const { vmm } = jailOf(shared, sandbox)
  assert.equal(await sandbox.pause(), true)
  await assert.rejects(space.pause(sandbox), { status: 409, message: /already paused/ })
  await assert.rejects(space.snapshot(sandbox, 'disk'), { status: 409, message: /paused/ })
  await assert.rejects(sandbox.commands.run('true'))
  assert.equal(await sandbox.isRunning(), false)
  assert.equal((await sandbox.getInfo()).state, 'paused')

  const { snapshot } = await space.describe(sandbox)
  await assert.rejects(space.remove(snapshot), { status: 409, message: /resume or kill/ })
  await sandbox.connect()
  await assertNotes(sandbox, 'a')
  assert.equal(await space.generation(sandbox), 1)
  assert(vmm.alive)
  assert.equal((await api(shared, 'POST', `/sandboxes/${sandbox.sandboxId}/resume`)).status, 409)
})

test('a command is reattached after a pause, and its output and exit code arrive', async (t) => {
  const sandbox = await space.create(t)
  const first = await background(sandbox, `echo before; ${awaitFile('go')}; echo after; exit 7`)
  await until('the first line', () => first.stdout)
  const ended = assert.rejects(first.wait(), (error) => error.exitCode === undefined)
  await space.pause(sandbox)
  await ended

  await space.resume(sandbox)
  const second = await sandbox.commands.connect(first.pid, { timeoutMs: 0 })
  await sandbox.files.write('go', '')
  await assert.rejects(second.wait(), { exitCode: 7, stdout: /after\n$/ })
})

test('a pause of the disk alone, and a resume by reboot, keep unsynced files', async (t) => {
  for (const [saved, resumed, state] of [
    [false, true, 'stopped'],
    [true, false, 'paused'],
  ]) {
    const sandbox = await space.create(t)
    await note(sandbox, 'a')
    await space.pause(sandbox, saved)
    assert.equal(await space.state(sandbox), state)
    await space.resume(sandbox, resumed)
    await assertNotes(sandbox, 'a', null)
    assert.equal(await space.generation(sandbox), 2)
  }
})

test('files and memory match a model through 20 rounds of pause or suspend', async (t) => {
  const sandbox = await space.create(t)
  const random = seeded(1)
  const files = new Map()
  let notes = ''
  for (let round = 0; round < 20; round++) {
    const name = `file${random(4)}`
    files.set(name, randomBytes(random(200_000)))
    await sandbox.files.write(name, new Blob([files.get(name)]))
    await note(sandbox, `${round},`)
    notes += `${round},`

    await (round % 5 === 4 ? space.suspend(sandbox) : space.pause(sandbox))
    await space.resume(sandbox)
    await assertNotes(sandbox, notes)
    for (const [path, bytes] of files)
      assert(bytes.equals(await sandbox.files.read(path, { format: 'bytes' })), path)
  }
  // The page cache could hide a wrong disk.
  await sh(sandbox, 'sync; echo 3 >/proc/sys/vm/drop_caches', { user: 'root' })
  for (const [path, bytes] of files)
    assert(bytes.equals(await sandbox.files.read(path, { format: 'bytes' })), path)
})

test('both kinds of snapshot store only what changed', async (t) => {
  const sandbox = await space.create(t)
  const size = 32 * MIB
  const data = new Blob([randomBytes(size)])
  for (const [kind, path] of [
    ['full', '/dev/shm/data'],
    ['disk', 'data'],
  ]) {
    await sandbox.files.write(path, data)
    const first = await space.snapshot(sandbox, kind)
    await note(sandbox, 'a')
    const second = await space.snapshot(sandbox, kind)
    assert(first.changedBytes >= size, `${kind}: ${first.changedBytes} bytes at first`)
    assert(
      second.changedBytes > 0 && second.changedBytes < size / 2,
      `${second.changedBytes} bytes`,
    )
    assert.deepEqual([second.kind, second.parent], [kind, first.id])
    assert.equal(second.frozenMicroseconds > 0, kind === 'full')
  }
})

test('a checkpoint amid commands, uploads and disk I/O is whole in parent and child', async (t) => {
  const parent = await space.create(t)
  // It checks each block against what it last wrote there, in memory and past the page cache.
  const script = `import mmap, os, random
BLOCK, COUNT = 65536, 256
disk = os.open('blocks', os.O_RDWR | os.O_CREAT | os.O_DIRECT)
memory, buffer, stamps = bytearray(BLOCK * COUNT), mmap.mmap(-1, BLOCK), {}
def check(block):
    os.preadv(disk, [buffer], block * BLOCK)
    assert buffer[:] == memory[block * BLOCK:(block + 1) * BLOCK] == stamps[block] * (BLOCK // 8)
while not os.path.exists('stop'):
    block = random.randrange(COUNT)
    check(block) if block in stamps else print(end='.', flush=True)
    stamps[block] = random.randbytes(8)
    buffer[:] = memory[block * BLOCK:(block + 1) * BLOCK] = stamps[block] * (BLOCK // 8)
    os.pwrite(disk, buffer, block * BLOCK)
for block in stamps: check(block)
print('whole')`
  await parent.files.write('churn.py', script)
  const churn = await background(parent, 'python3 churn.py 2>&1 | tee report; touch done')
  await until('the churn', () => churn.stdout)

  const data = randomBytes(4 * MIB)
  let busy = true
  async function useChannel(sandbox) {
    await sandbox.files.write('upload', new Blob([data]))
    assert.equal(sha256(await sandbox.files.read('upload', { format: 'bytes' })), sha256(data))
    assert.equal(await sh(sandbox, 'seq 20000 | wc -l'), '20000')
  }
  const traffic = async () => {
    while (busy) await useChannel(parent)
  }
  const forks = async () => {
    for (let count = 0; count < 3; count++) await space.snapshot(parent, 'full').then(discard)
    return space.fork(t, parent, 1)
  }
  const discard = ({ id }) => space.remove(id)
  const [[child]] = await Promise.all([forks().finally(() => (busy = false)), traffic()])

  for (const sandbox of [parent, child]) {
    assert.match(await sh(sandbox, `touch stop; ${awaitFile('done')}; cat report`), /^\.+whole$/)
    await useChannel(sandbox)
  }
  assert.match((await churn.wait()).stdout, /^\.+whole\n$/)
})

test('each of a long chain of checkpoints restores, whichever others are deleted', async (t) => {
  const sandbox = await space.create(t)
  const random = seeded(2)
  const kept = []
  let notes = ''
  for (let index = 0; index < 40; index++) {
    notes = (await note(sandbox, `${index},`)).disk
    kept.push({ notes, id: (await space.snapshot(sandbox, 'full')).id })
    if (index % 5 > 0) await space.remove(kept.splice(-1 - random(2), 1)[0].id)
  }
  const listed = (await space.snapshots(sandbox)).filter(({ reason }) => reason === 'user')
  assert.deepEqual(
    listed.map(({ id }) => id).reverse(),
    kept.map(({ id }) => id),
  )

  while (kept.length > 0) {
    const [snapshot] = kept.splice(random(kept.length), 1)
    const child = await space.createFrom(t, snapshot.id)
    await space.remove(snapshot.id)
    await assertNotes(child, snapshot.notes)
    await child.kill()
  }
  await assertNotes(sandbox, notes)
})

test("a kill leaves only the user's snapshots, and nothing once those are deleted", async (t) => {
  const tenant = await newTenant()
  const theirs = spaceApi(tenant)
  const sandbox = await theirs.create(t, { envs: { GREETING: 'hello' } })
  await note(sandbox, 'a')
  const named = await sandbox.createSnapshot({ name: 'first' })
  await note(sandbox, 'b')
  const disk = await theirs.snapshot(sandbox, 'disk')
  await theirs.fork(t, sandbox, 1).then(([child]) => child.kill())
  await theirs.rollback(sandbox, named.snapshotId)
  await theirs.suspend(sandbox)
  await theirs.resume(sandbox)
  const reasons = async () => (await theirs.snapshots(sandbox)).map(({ reason }) => reason)
  assert.deepEqual(await reasons(), ['pause', 'rollback', 'fork', 'user', 'user'])

  await sandbox.kill()
  assert.deepEqual(await reasons(), ['user', 'user'])
  assert.deepEqual(await Sandbox.listSnapshots(tenant.options).nextItems(), [
    { snapshotId: disk.id, names: [] },
    { snapshotId: named.snapshotId, names: ['first'] },
  ])
  const heirs = [await theirs.createFrom(t, 'first'), await theirs.createFrom(t, disk.id)]
  assert.equal(await Sandbox.deleteSnapshot('first', tenant.options), true)
  assert.equal(await Sandbox.deleteSnapshot('first', tenant.options), false)
  await theirs.remove(disk.id)
  await assert.rejects(theirs.createFrom(t, disk.id), /not found/)

  await assertNotes(heirs[0], 'a')
  await assertNotes(heirs[1], 'ab', null)
  for (const heir of heirs) {
    assert.equal(await sh(heir, 'echo $GREETING'), 'hello')
    await heir.kill()
  }
  for (const one of [sandbox, ...heirs]) assert(!fs.existsSync(folderOf(one)))
  const objects = () => unlessGone(() => filesUnder(objectsOf(tenant)))
  await until('the collector', () => `${objects()}` === `${objectsOf(tenant)}/key`)
})

test('16 children of a fork start alike and then go their own ways', async (t) => {
  const parent = await space.create(t, { metadata: { job: 'search' } })
  await note(parent, 'a')
  const children = await space.fork(t, parent, 16)
  assert.equal(new Set(children.map((child) => child.sandboxId)).size, 16)
  for (const [index, child] of children.entries()) await note(child, index + 1)
  await assertNotes(parent, 'a')

  await parent.kill()
  for (const [index, child] of children.entries()) await assertNotes(child, `a${index + 1}`)
  assert.deepEqual((await children[0].getInfo()).metadata, { job: 'search' })
  const [grandchild] = await space.fork(t, children[0], 1)
  await assertNotes(grandchild, 'a1')
})

test('a rollback ends streams, answers at once, and can be undone', async (t) => {
  const sandbox = await space.create(t)
  await note(sandbox, 'a')
  const command = await background(sandbox, 'sleep 300')
  let watching = true
  await sandbox.files.watchDir('.', () => {}, { timeoutMs: 0, onExit: () => (watching = false) })
  const { id } = await space.snapshot(sandbox, 'full')
  await note(sandbox, 'b')
  const { vmm } = jailOf(shared, sandbox)

  const ended = assert.rejects(command.wait(), (error) => error.exitCode === undefined)
  const { generation, replaced, state } = await space.rollback(sandbox, id)
  await assertNotes(sandbox, 'a')
  assert.deepEqual([generation, state], [2, 'running'])
  await ended
  await until('the end of the watch', () => !watching)
  await until('the end of the old VMM', () => !vmm.alive)
  assert((await sandbox.commands.list()).some(({ pid }) => pid === command.pid))

  await note(sandbox, 'c')
  await space.pause(sandbox)
  const undone = await space.rollback(sandbox, replaced)
  await assertNotes(sandbox, 'ab')
  await space.rollback(sandbox, undone.replaced)
  await assertNotes(sandbox, 'ac')
})

test('a suspended sandbox leaves the node, sealed, and its snapshots stay usable', async (t) => {
  const tenant = await newTenant()
  const theirs = spaceApi(tenant)
  const sandbox = await theirs.create(t)
  // Random bytes do not compress, so only encryption can hide them.
  const secret = randomBytes(MIB)
  await sandbox.files.write('secret', new Blob([secret]))
  await note(sandbox, 'a')
  const { id } = await theirs.snapshot(sandbox, 'full')
  await note(sandbox, 'b')
  const { vmm } = jailOf(shared, sandbox)

  const { state, node, snapshot } = await theirs.suspend(sandbox)
  assert.deepEqual([state, node], ['suspended', null])
  assert(!vmm.alive && !fs.existsSync(folderOf(sandbox)))
  assert.equal((await sandbox.getInfo()).state, 'paused')
  assert.equal((await theirs.suspend(sandbox)).snapshot, snapshot)
  assert.deepEqual(
    (await theirs.snapshots(sandbox)).map((one) => one.id),
    [snapshot, id],
  )

  const stored = Buffer.concat(filesUnder(objectsOf(tenant)).map((file) => fs.readFileSync(file)))
  assert(stored.length > secret.length && stored.length < 64 * MIB, `${stored.length} bytes`)
  for (let at = 0; at < secret.length; at += secret.length / 8)
    assert(!stored.includes(secret.subarray(at, at + 32)), 'an object holds plaintext')

  await assertNotes(await theirs.createFrom(t, id), 'a')
  assert.equal(await theirs.state(sandbox), 'suspended')
  const { replaced } = await theirs.rollback(sandbox, id)
  await assertNotes(sandbox, 'a')
  await theirs.rollback(sandbox, replaced)
  await assertNotes(sandbox, 'ab')
  assert(secret.equals(await sandbox.files.read('secret', { format: 'bytes' })))
})

test('pause, connect, fork, timeout and kill in concurrent pairs fit a serial order', async (t) => {
  // From a state, each gives its HTTP status and the next state.
  const calls = {
    pause: [{}, { running: [204, 'paused'], paused: [409, 'paused'] }],
    connect: [{ timeout: 900 }, { running: [200, 'running'], paused: [201, 'running'] }],
    fork: [{ timeout: 900 }, { running: [201, 'running'], paused: [409, 'paused'] }],
    timeout: [{ timeout: 900 }, { running: [204, 'running'], paused: [204, 'paused'] }],
    kill: [undefined, { running: [204, 'killed'], paused: [204, 'killed'] }],
  }
  const step = (name, state) => calls[name][1][state] ?? [404, 'killed']
  const names = Object.keys(calls)
  const random = seeded(3)
  const killed = []
  let sandbox, state

  async function send(name) {
    const path = `/sandboxes/${sandbox.sandboxId}`
    const { status, json } = await (name === 'kill'
      ? api(shared, 'DELETE', path)
      : api(shared, 'POST', `${path}/${name}`, calls[name][0]))
    if (name === 'fork' && status === 201)
      assert(await Sandbox.kill(json()[0].sandbox.sandboxID, shared.options))
    return status
  }

  for (let round = 0; round < 40; round++) {
    if (!sandbox) [sandbox, state] = [await space.create(t), 'running']
    const [a, b] = [names[random(names.length)], names[random(names.length)]]
    const [aFirst, bFirst] = [step(a, state), step(b, state)]
    const [bSecond, aSecond] = [step(b, aFirst[1]), step(a, bFirst[1])]
    const orders = [`${aFirst[0]},${bSecond}`, `${aSecond[0]},${bFirst[0]},${aSecond[1]}`]

    const statuses = await Promise.all([a, b].map(send))
    const after = await space.state(sandbox).catch(({ status }) => status === 404 && 'killed')
    assert(orders.includes(`${statuses},${after}`), `${a}, ${b}, ${state}: ${statuses},${after}`)
    state = after
    if (state === 'running') await assertNotes(sandbox, '')
    if (state !== 'killed') continue
    killed.push(sandbox)
    sandbox = undefined
  }
  assert(killed.length > 0)
  for (const one of killed) {
    await assert.rejects(space.resume(one), { status: 404 })
    assert.throws(() => jailOf(shared, one), /no jailed process/)
    assert(!fs.existsSync(folderOf(one)))
  }
})

test('checkpoints amid a burst of starts freeze, and each command runs once', async (t) => {
  const count = 150
  const sandbox = await space.create(t)
  const runs = Array.from({ length: count }, (_, i) => sh(sandbox, `echo ${i} >>/dev/shm/ran`))
  await runs[0]
  for (let i = 0; i < 3; i++) await space.snapshot(sandbox, 'full')
  await Promise.all(runs)
  const counts = await sh(sandbox, 'wc -l </dev/shm/ran; sort -u /dev/shm/ran | wc -l')
  assert.equal(counts, `${count}\n${count}`)
})
