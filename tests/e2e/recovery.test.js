// One small installation of its own is filled, killed piece by piece, stopped and purged.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'
import { after } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import {
  Process,
  jailLimits,
  jailOf,
  mounts,
  processesOf,
  readText,
  service,
  unlessGone,
  volumeOf,
} from './support/host.js'
import { api } from './support/http.js'
import { Installation } from './support/installation.js'
import {
  MIB,
  background,
  createSandbox,
  inParallel,
  settled,
  sh,
  shared,
  test,
  until,
} from './support/sandbox.js'
import { Sandbox } from './support/sdk.js'
import { assertNotes, note, spaceApi } from './support/snapshots.js'

const MAX_SANDBOXES = 2
const MAX_PROCESSES = 64
const DISK_MIB_PER_SECOND = 50
const CONTROLLERS = ['cpu', 'memory', 'pids']

const own = Installation.create(`[sandbox]
cpus = 1
max_processes = ${MAX_PROCESSES}
disk_mib_per_second = ${DISK_MIB_PER_SECOND}
[node]
pool_size = 0
max_sandboxes = ${MAX_SANDBOXES}
`)
own.expectedTrouble = /died of signal 9/
await own.up()
after(() => own.remove())

const space = spaceApi(own)
const { create, generation } = space

/** Kills a service, and returns once it has been replaced. */
async function restart(name, old = service(own, name)) {
  old.kill()
  await until(`the end of ${name}`, () => !old.alive)
  if (name !== 'nodemgr') await until(`a new ${name}`, () => service(own, name))
  await own.up()
}

test('the limits of space.conf hold in a sandbox', async (t) => {
  const sandbox = await create(t)
  assert.equal(await sh(sandbox, 'nproc'), '1')
  assert.equal(jailLimits(jailOf(own, sandbox).vmm).cores, 1.5)

  const { diskSizeMB } = (await api(own, 'GET', `/sandboxes/${sandbox.sandboxId}`)).json()
  assert.equal((await sh(sandbox, 'cat /sys/block/vda/size')) * 512, diskSizeMB * MIB)
  assert.match(await sh(sandbox, `! fallocate -l ${diskSizeMB}M a 2>&1; rm a`), /No space left/)

  const mib = 3 * DISK_MIB_PER_SECOND
  const started = performance.now()
  await sh(sandbox, `dd if=/dev/vda iflag=direct of=/dev/null bs=1M count=${mib}`, { user: 'root' })
  assert(performance.now() - started > 2500, 'the disk is not throttled')

  const forks = `for (1 .. ${2 * MAX_PROCESSES}) {
    defined($child = fork) or last; $child or close STDOUT, close STDERR, sleep; $count++
  } print $count`
  const count = await sh(sandbox, `perl -e '${forks}'`)
  assert(count > MAX_PROCESSES / 2 && count < MAX_PROCESSES, `${count} processes`)
})

test('a full node answers 429 until there is room', async (t) => {
  const [first] = await inParallel(MAX_SANDBOXES, 2, () => create(t))
  const refusal = await api(own, 'POST', '/v2/sandboxes', { templateID: 'base' })
  assert.equal(refusal.status, 429)
  assert.match(refusal.headers['retry-after'], /^[1-9]\d*$/)
  assert.match(refusal.json().message, /max_sandboxes/)
  assert.equal((await api(own, 'GET', '/v2/sandboxes')).json().length, MAX_SANDBOXES)

  await first.kill()
  assert.equal(await sh(await create(t), 'echo room'), 'room')
})

test('creates and kills leave no jail, descriptor or file', async () => {
  const churn = (count) =>
    inParallel(count, MAX_SANDBOXES, async (index) => {
      const sandbox = await Sandbox.create(own.options)
      if (index % 4 === 0) await background(sandbox, 'yes')
      await sandbox.kill()
    })
  const services = ['nodemgr', 'node', 'control'].map((name) => service(own, name))
  const clients = () => services[2].read('net/tcp').match(/(?<=\s)\d+(?= \d+ [0-9a-f]{16})/g)
  const measure = () => {
    const connections = new Set(clients().map((inode) => `socket:[${inode}]`))
    return JSON.stringify({
      processes: processesOf(own).length,
      descriptors: services.map(
        (one) => one.descriptors().filter((fd) => !connections.has(fd.target)).length,
      ),
      cgroups: CONTROLLERS.map(
        (name) => fs.readdirSync(path.dirname(services[1].cgroup(name).folder)).length,
      ),
      files: unlessGone(() => fs.readdirSync(volumeOf(own), { recursive: true }).sort()),
    })
  }

  await churn(1)
  const baseline = await settled('the host', measure)
  await churn(24)
  assert.equal(await settled('the host', measure), baseline)
})

test('sandboxes and their processes outlive kill -9 of each service', async (t) => {
  const sandbox = await create(t)
  await sandbox.files.write('heard', '')
  const { pid } = await background(sandbox, 'exec cat >heard', { stdin: true })
  const { vmm } = jailOf(own, sandbox)
  let said = ''

  for (const name of ['control', 'node', 'nodemgr'])
    await t.test(name, async (step) => {
      await restart(name)
      await sandbox.commands.sendStdin(pid, name)
      said += name
      await until('the process to hear', async () => (await sandbox.files.read('heard')) === said)
      assert.equal(await generation(sandbox), 1)
      assert(vmm.alive)

      // The node still counts the sandbox that it took over.
      assert.equal(await sh(await create(step), 'echo new'), 'new')
      assert.equal((await api(own, 'POST', '/sandboxes', { templateID: 'base' })).status, 429)
    })

  await sandbox.kill()
  await until('the end of the VMM', () => !vmm.alive)
})

test('a command and a watch lose and repeat nothing through kill -9 of the node', async (t) => {
  const sandbox = await create(t)
  await sandbox.files.makeDir('watched')
  const created = []
  const onEvent = ({ type, name }) => type === 'create' && created.push(name)
  const watch = await sandbox.files.watchDir('watched', onEvent, { timeoutMs: 0 })
  const loop = 'until [ -e stop ]; do echo $((++n)); : >watched/$n; sleep 0.01; done; echo $n >&2'
  const command = await background(sandbox, loop)

  for (let round = 0; round < 2; round++) {
    const { length } = command.stdout
    await until('more output', () => command.stdout.length > length)
    await restart('node')
  }
  await sh(sandbox, 'touch stop', { requestTimeoutMs: 0 })
  const { stdout, stderr } = await command.wait()
  const numbers = Array.from({ length: Number(stderr) }, (_, index) => `${index + 1}`)
  assert.equal(stdout, `${numbers.join('\n')}\n`)
  await until('the last event', () => created.includes(numbers.at(-1)))
  assert.deepEqual(created, numbers)
  await watch.stop()
})

test('kill -9 of a service amid checkpoints harms neither them nor the sandbox', async (t) => {
  const sandbox = await create(t)
  let notes = ''
  for (const name of ['node', 'control', 'node']) {
    notes = (await note(sandbox, name)).disk
    // Found now, since the checkpoints under way would finish during the search.
    const victim = service(own, name)
    const taken = []
    let going = true
    const takers = inParallel(2, 2, async () => {
      while (going)
        await space.snapshot(sandbox, 'full').then(
          ({ id }) => taken.push(id),
          () => (going = false),
        )
    })
    await until('checkpoints', () => taken.length >= 2 || !going)
    assert(going, 'a checkpoint failed by itself')
    going = false
    await restart(name, victim)
    await takers
    await assertNotes(sandbox, notes)
    assert.equal(await generation(sandbox), 1)

    const listed = (await space.snapshots(sandbox)).map(({ id }) => id)
    assert.deepEqual(
      taken.filter((id) => !listed.includes(id)),
      [],
    )
    // The next checkpoint must have the pages that the broken one had already collected.
    notes = (await note(sandbox, ',')).disk
    const { id } = await space.snapshot(sandbox, 'full')
    for (const [snapshot, expected] of [
      [listed[0], notes.slice(0, -1)],
      [id, notes],
    ]) {
      const child = await space.createFrom(t, snapshot)
      await assertNotes(child, expected)
      await child.kill()
    }
  }
  for (const { id } of await space.snapshots(sandbox)) await space.remove(id)
})

test('a paused sandbox resumes after kill -9 of each service', async (t) => {
  const sandbox = await create(t)
  await note(sandbox, 'a')
  await space.pause(sandbox)
  for (const name of ['control', 'node', 'nodemgr']) await restart(name)
  assert.equal(await space.state(sandbox), 'paused')
  await space.resume(sandbox)
  await assertNotes(sandbox, 'a')
})

test('a crashed sandbox goes on from its checkpoint, unless its disk is newer', async (t) => {
  const sandbox = await create(t)
  async function crash() {
    const before = await generation(sandbox)
    jailOf(own, sandbox).vmm.kill()
    await until('a new generation', async () => (await generation(sandbox)) > before)
    const [crashed, recovered] = (await space.events(sandbox)).slice(-2)
    assert.deepEqual([crashed.type, recovered.type], ['crashed', 'recovered'])
    return recovered.message
  }
  await note(sandbox, 'a')
  await space.pause(sandbox)
  const { snapshot } = await space.describe(sandbox)
  await space.resume(sandbox)
  assert.match(await crash(), /from its last checkpoint.* lost/)
  await assertNotes(sandbox, 'a')

  await note(sandbox, 'b')
  await sh(sandbox, 'sync')
  assert.match(await crash(), new RegExp(`booted.*processes.* lost.*kept as ${snapshot}`))
  await assertNotes(sandbox, 'ab', null)
  assert.equal((await space.snapshots(sandbox)).at(-1).reason, 'recovery')
  await space.rollback(sandbox, snapshot)
  await assertNotes(sandbox, 'a')
})

test('sandboxes come back after every process has died, as in a reboot of the host', async (t) => {
  const [running, paused] = [await create(t), await create(t)]
  for (const sandbox of [running, paused]) await note(sandbox, 'a')
  await sh(running, 'sync')
  await space.pause(paused)

  // Stopped first, none sees another die.
  const processes = processesOf(own)
  for (const signal of ['SIGSTOP', 'SIGKILL'])
    for (const { pid } of processes) unlessGone(() => process.kill(pid, signal))
  await until('their end', () => processes.every((one) => !one.alive))
  await own.up()

  await until('a new generation', async () => (await generation(running)) === 2)
  await assertNotes(running, 'a', null)
  assert.equal((await space.events(running)).at(-1).type, 'recovered')
  assert.equal(await space.state(paused), 'paused')
  await space.resume(paused)
  await assertNotes(paused, 'a')
})

test('a sandbox whose jail is broken comes back with its synced files', async (t) => {
  const sandbox = await create(t)

  async function assertComesBack(harm) {
    const jail = jailOf(own, sandbox)
    const before = await generation(sandbox)
    await sh(sandbox, `echo ${before} >mark && sync`)
    await harm(jail)
    await until('a new generation', async () => (await generation(sandbox)) > before)
    assert.equal(await sh(sandbox, 'cat mark'), `${before}`)
    for (const member of Object.values(jail)) assert(!member.alive, `${member.name} lives on`)
  }

  await t.test('kill -9 of the VMM', () => assertComesBack(({ vmm }) => vmm.kill()))
  await t.test('kill -9 of the bridge', () => assertComesBack(({ bridge }) => bridge.kill()))

  await t.test("another listener at the bridge's socket gets no request", async (step) => {
    const heard = []
    const listener = net.createServer((peer) => peer.on('data', (data) => heard.push(data)))
    step.after(() => listener.close())
    const connected = once(listener, 'connection')

    await assertComesBack(async ({ bridge }) => {
      const socket = `${volumeOf(own)}/jails/${bridge.jail}/bridge.sock`
      fs.unlinkSync(socket)
      await once(listener.listen({ path: socket, writableAll: true }), 'listening')
      await restart('node')
      assert.equal(await sh(sandbox, 'echo genuine', { requestTimeoutMs: 0 }), 'genuine')
    })
    await connected
    assert.deepEqual(heard, [])
    assert.match(own.log(), /another process listens in place of the bridge/)
  })
})

test('`space down` stops nothing while a setting is wrong', async (t) => {
  const sandbox = await create(t)
  await note(sandbox, 'a')
  const file = path.join(own.dir, 'space.conf')
  const settings = fs.readFileSync(file, 'utf8')
  fs.writeFileSync(file, `${settings}pool_sise = 1\n`)
  try {
    await assert.rejects(own.down(), { stderr: /nothing was stopped.*pool_sise/ })
  } finally {
    fs.writeFileSync(file, settings)
  }
  await assertNotes(sandbox, 'a')
})

test('`space down` keeps processes, stops the timeout, and spares the installation beside', async (t) => {
  const sandbox = await create(t)
  const beside = await createSandbox(t)
  assert.equal((await api(own, 'GET', `/sandboxes/${beside.sandboxId}`)).status, 404)
  assert.equal((await api({ ...own, key: shared.key }, 'GET', '/sandboxes')).status, 401)
  assert.notDeepEqual(service(own, 'node').identities, service(shared, 'node').identities)

  const { endAt } = await sandbox.getInfo()
  const processes = processesOf(own)
  await note(sandbox, 'unsynced')
  await own.down()
  const stopped = Date.now()
  for (const one of processes) assert(!one.alive, `${one.name} lives on`)
  assert.equal(await sh(beside, 'echo beside'), 'beside')
  await sleep(1000)
  const downtime = Date.now() - stopped

  await own.up()
  await assertNotes(sandbox, 'unsynced')
  assert((await sandbox.getInfo()).endAt - endAt >= downtime)
})

test('`space down --purge` leaves no process, mount, loop device, cgroup or namespace', async (t) => {
  const beside = await createSandbox(t)
  const { vmm } = jailOf(own, await Sandbox.create(own.options))
  const processes = processesOf(own)
  // Another installation may take the slot at once, and with it the names of these.
  const cgroups = CONTROLLERS.map((name) => path.dirname(vmm.cgroup(name).folder))
  const identify = (folder) => unlessGone(() => fs.statSync(folder).ino)
  const identities = cgroups.map(identify)
  const namespaces = processes.flatMap((one) => [
    one.namespace('mnt'),
    ...(one.jail ? ['net', 'pid', 'ipc', 'uts'].map((kind) => one.namespace(kind)) : []),
  ])

  await own.remove()

  assert(!fs.existsSync(own.dir))
  for (const one of processes) assert(!one.alive, `${one.name} lives on`)
  for (const [index, folder] of cgroups.entries())
    assert.notEqual(identify(folder), identities[index], folder)
  for (const device of fs.readdirSync('/sys/block')) {
    const file = unlessGone(() => readText(`/sys/block/${device}/loop/backing_file`))
    assert(!file?.includes(path.basename(own.dir)), `${device} holds ${file}`)
  }
  // With its processes gone, only a mount could keep a namespace.
  for (const { pid } of Process.all())
    for (const { root, point } of unlessGone(() => mounts(pid)) ?? [])
      assert(!point.startsWith(own.dir) && !namespaces.includes(root), `${point} is mounted`)
  assert.equal(await sh(beside, 'echo beside'), 'beside')
})
