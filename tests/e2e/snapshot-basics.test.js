// Clocks, timers and randomness across snapshots. The KVM lab runs this too, so it uses only the API.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'

import { sh, shared, test, until } from './support/sandbox.js'
import { spaceApi } from './support/snapshots.js'

const CYCLES = Number(process.env.SPACE_TEST_CYCLES ?? 100)
const CHILDREN = 8

const space = spaceApi(shared)

/** Checks the wall clock, and returns the monotonic one, which must not be behind `earlier`. */
async function checkClocks(sandbox, earlier) {
  const before = Date.now()
  const output = await sh(sandbox, 'echo $EPOCHREALTIME $(</proc/uptime)')
  const [wall, monotonic] = output.split(' ').map(Number)
  assert(wall * 1000 > before - 1000, `the clock is ${before - wall * 1000} ms behind`)
  assert(wall * 1000 < Date.now() + 1000, `the clock is ${wall * 1000 - Date.now()} ms ahead`)
  assert(monotonic >= earlier, `monotonic time went from ${earlier} to ${monotonic}`)
  return monotonic
}

test('the clock is right straight after create, resume, fork and rollback', async (t) => {
  const sandbox = await space.create(t)
  const created = await checkClocks(sandbox, 0)
  const { id } = await space.snapshot(sandbox, 'full')

  await space.pause(sandbox)
  await sleep(2000)
  await space.resume(sandbox)
  const resumed = await checkClocks(sandbox, created)
  const [child] = await space.fork(t, sandbox, 1)
  await checkClocks(child, resumed)
  await checkClocks(await space.createFrom(t, id), created)
  await space.rollback(sandbox, id)
  await checkClocks(sandbox, created)
})

test(`sleeping loops on two vCPUs keep ticking through ${CYCLES} cycles`, async (t) => {
  const sandbox = await space.create(t)
  const loop = '$| = 1; while (1) { select undef, undef, undef, 0.02; print "." }'
  for (const cpu of [0, 1])
    await sh(sandbox, `exec &>/dev/shm/ticks${cpu}; taskset -c ${cpu} perl -e '${loop}' &`)
  const ticks = async () =>
    (await sh(sandbox, 'stat -c %s /dev/shm/ticks[01]')).split('\n').map(Number)
  await until('the loops', async () => (await ticks()).every((count) => count > 0))

  for (let cycle = 1; cycle <= CYCLES; cycle++) {
    // Every tenth cycle loads the timers into a new VMM, and so does the last.
    if (cycle % 10 === 0 || cycle === CYCLES) {
      const { id } = await space.snapshot(sandbox, 'full')
      await space.remove((await space.rollback(sandbox, id)).replaced)
      await space.remove(id)
    } else {
      await space.pause(sandbox)
      await space.resume(sandbox)
    }
  }

  // A request wakes a vCPU, so it may explain a tick or two, but not ten with none between.
  let silence = 1000
  await until('ten ticks with no request', async () => {
    const before = await ticks()
    await sleep((silence *= 1.5))
    return (await ticks()).every((count, cpu) => count - before[cpu] >= 10)
  })
})

test(`random bytes and UUIDs differ in ${CHILDREN} children`, async (t) => {
  const parent = await space.create(t)
  // It draws as soon as it finds itself in a child, with no request to stir the pool first.
  const drawer = `open $random, "<", "/dev/urandom"; $| = 1;
    sub name { open my $file, "<", "/proc/sys/kernel/hostname"; <$file> }
    $parent = name(); print "ready\\n";
    select undef, undef, undef, 0.02 while name() eq $parent;
    sysread $random, $bytes, 16; print unpack("H*", $bytes), "\\n"`
  await sh(parent, `: >/dev/shm/drawn; perl -e '${drawer}' &>>/dev/shm/drawn &`)
  await until('the process', () => parent.files.read('/dev/shm/drawn'))

  const children = await space.fork(t, parent, CHILDREN)
  const draw = 'cat /proc/sys/kernel/random/uuid; od -An -N16 -tx8 /dev/urandom | tr -d " "'
  const values = (await sh(parent, draw)).split('\n')
  for (const child of children) {
    const first = async () => (await child.files.read('/dev/shm/drawn')).match(/^\w{32}$/m)
    values.push(...(await until('the first draw', first)), ...(await sh(child, draw)).split('\n'))
  }
  assert.equal(new Set(values).size, 2 + 3 * CHILDREN, values.join(' '))
})
