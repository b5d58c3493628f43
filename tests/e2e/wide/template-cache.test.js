// What a node does with templates: pools, eviction, fetching, and memory that it cannot run.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { after } from 'node:test'

import { buildWith } from '../support/builds.js'
import { jailOf, processesOf, service, volumeOf } from '../support/host.js'
import { fromRunner, Installation } from '../support/installation.js'
import { inParallel, settled, sh, test, until } from '../support/sandbox.js'
import { e2b, Sandbox } from '../support/sdk.js'
import { must, spaceApi } from '../support/snapshots.js'

const { Template } = e2b
const MEMORY_MIB = 256
const CONFIG = `[node]\npool_size = 2\npool_memory_mib = ${2 * MEMORY_MIB - 1}\n`

const own = Installation.create(CONFIG)
own.expectedTrouble = /died of signal 9/
await own.up()
after(() => own.remove())
const space = spaceApi(own)

async function restart(name, settings = '') {
  fs.writeFileSync(`${own.dir}/space.conf`, CONFIG + settings)
  const old = service(own, name)
  old.kill()
  await until(`a new ${name}`, () => !old.alive && service(own, name))
  await until('the API', () => must(own, 'GET', '/templates').catch(() => false))
}

const inVolume = (folder) => fs.readdirSync(`${volumeOf(own)}/${folder}`)
const copies = () => inVolume('templates').filter((name) => name.startsWith('shared-'))
const fetches = () => own.log().match(/fetched template shared-/g)?.length ?? 0
const vmms = () =>
  processesOf(own).filter((one) =>
    one.descriptors().some((fd) => /\/shared-/.test(fd.target) && one.jail),
  )

// Its builder is left behind, and has until the last test to go.
const endless = Template().fromTemplate('base').runCmd('echo begun; sleep 600')
const cutOff = await Template.buildInBackground(endless, 'endless', own.options)
await until('the step', async () => {
  const { logEntries } = await Template.getBuildStatus(cutOff, own.options)
  return logEntries.some(({ message }) => message === 'begun')
})
const [orphan] = inVolume('sandboxes')
assert(orphan)
await restart('control')

// The tenant `shared` builds it, and another uses it. Its server notes each name that it runs under.
const key = (await own.space('key', 'create', '--tenant', 'shared')).stdout.trim()
const server =
  'echo >>/var/tmp/starts; while :; do cat /proc/sys/kernel/hostname >>/dev/shm/names; sleep 0.1; done'
await buildWith({ options: { ...own.options, apiKey: key } })(
  Template().fromTemplate('base').setStartCmd(server, 'test -s /dev/shm/names'),
  'small',
  { cpuCount: 1, memoryMB: MEMORY_MIB },
)

/** Returns how often the server has been started, once it has run in this sandbox. */
async function startsOf(sandbox) {
  await until(
    'the server',
    async () => (await sh(sandbox, 'tail -1 /dev/shm/names')) === sandbox.sandboxId,
  )
  return Number(await sh(sandbox, 'wc -l </var/tmp/starts'))
}

test('a pool follows demand within the budget, and keeps the processes frozen', async (t) => {
  assert.equal(vmms().length, 0)
  const cold = await inParallel(3, 3, () => space.createFrom(t, 'small'))
  await Promise.all(cold.map((sandbox) => sandbox.kill()))

  let warm
  await until('a create from the pool', async () => {
    await warm?.kill()
    await until('one pooled VM', () => vmms().length === 1)
    assert((await settled('the pool', () => vmms().length)) <= 1)
    const before = vmms().map(({ pid }) => pid)
    warm = await space.createFrom(t, 'small')
    return before.includes(jailOf(own, warm).vmm.pid)
  })
  assert.equal(await startsOf(warm), 1)
  assert.equal(await sh(warm, 'sort -u /dev/shm/names | wc -l; nproc'), '2\n1')
  assert.deepEqual(await warm.commands.list(), [])
  await assert.rejects(must(own, 'DELETE', '/templates/small'), { status: 403 })
})

test('an unused template leaves the node, and creates share one fetch', async (t) => {
  await restart('node', 'pool_keep_seconds = 1\n')
  const parent = await space.createFrom(t, 'small')
  const snapshot = await space.snapshot(parent, 'full')
  await parent.kill()
  await until('the pool to empty', async () => (await settled('VMs', () => vmms().length)) === 0)

  await restart('node', 'template_keep_seconds = 1\n')
  await until('the template to leave', () => copies().length === 0)
  const heir = await space.createFrom(t, snapshot.id)
  assert.equal(await startsOf(heir), 1)
  await heir.kill()
  await space.remove(snapshot.id)
  await until('the template to leave again', () => copies().length === 0)

  await restart('node')
  const before = fetches()
  const sandboxes = await inParallel(4, 4, () => space.createFrom(t, 'small'))
  assert.deepEqual(await Promise.all(sandboxes.map(startsOf)), [1, 1, 1, 1])
  assert.equal(fetches(), before + 1)
})

test('a sandbox that boots runs the start command again', async (t) => {
  const sandbox = await space.createFrom(t, 'small')
  await space.pause(sandbox, false)
  await space.resume(sandbox, false)
  assert.equal(
    await sh(sandbox, 'sort -u /dev/shm/names; wc -l </var/tmp/starts'),
    `${sandbox.sandboxId}\n2`,
  )
})

test('the builder of a control plane that died is killed', async () => {
  await until('the builder to go', () => !inVolume('sandboxes').includes(orphan))
})

test('a template whose memory does not fit the node boots', async (t) => {
  // Another guest daemon makes another runtime.
  const built = fromRunner('SPACE_BUILD')
  const upgraded = fs.mkdtempSync('/var/tmp/space-upgrade-')
  t.after(() => {
    process.env.SPACE_BUILD = built
    fs.rmSync(upgraded, { recursive: true })
  })
  for (const name of fs.readdirSync(built).filter((one) => /^space(-\w+)?$/.test(one)))
    fs.copyFileSync(`${built}/${name}`, `${upgraded}/${name}`)
  fs.appendFileSync(`${upgraded}/space-guest`, '\0')

  await restart('node', 'template_keep_seconds = 1\n')
  await until('the template to leave', () => copies().length === 0)
  await own.down()
  fs.rmSync(`${own.dir}/runtimes`, { recursive: true })
  process.env.SPACE_BUILD = upgraded
  await own.up()

  const sandbox = await Sandbox.create('small', { ...own.options, requestTimeoutMs: 0 })
  assert.equal(
    await sh(sandbox, 'sort -u /dev/shm/names; wc -l </var/tmp/starts'),
    `${sandbox.sandboxId}\n2`,
  )
  assert.match(own.log(), /has to boot: its runtime, .*, is not on this node/)
  await space.suspend(sandbox)
  await space.resume(sandbox, true)
  assert.equal(await startsOf(sandbox), 2)
})
