// Whatever a workload does to its own sandbox, the daemon answers and the neighbours are untouched.
import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import fs from 'node:fs'
import { after } from 'node:test'

import { Installation } from './support/installation.js'
import { MIB, background, createSandbox, sh, test, until } from './support/sandbox.js'
import { e2b } from './support/sdk.js'

const MEMORY_MIB = 256

const small = await Installation.start(
  { after },
  `
[sandbox]
memory_mib = ${MEMORY_MIB}
disk_mib = 2048
max_processes = 128
[node]
pool_size = 0
`,
)

async function assertHealthy(sandbox) {
  await sandbox.files.write('proof', 'alive')
  assert.equal(await sh(sandbox, 'cat proof'), 'alive')
}

async function assertDaemonAnswers(sandbox) {
  assert.equal(await sandbox.isRunning(), true)
  assert.match(await sandbox.files.read('/etc/passwd'), /^root:/)
  assert((await sandbox.files.list('/')).some(({ name }) => name === 'etc'))
}

/** `abuse` calls its second argument when things are at their worst, and then cleans up. */
function abuseTest(name, abuse) {
  test(name, async (t) => {
    const sandbox = await createSandbox(t, small.options)
    const neighbour = await createSandbox(t, small.options)
    await abuse(sandbox, async () => {
      await assertDaemonAnswers(sandbox)
      await assertHealthy(neighbour)
    })
    await assertHealthy(sandbox)
  })
}

test("a file of twice the guest's memory goes up and comes down", async (t) => {
  const sandbox = await createSandbox(t, small.options)
  const sent = createHash('sha256')
  let left = 2 * MEMORY_MIB
  await sandbox.files.write(
    'large',
    new ReadableStream({
      pull(controller) {
        const block = randomBytes(MIB)
        sent.update(block)
        controller.enqueue(block)
        if (--left === 0) controller.close()
      },
    }),
    { requestTimeoutMs: 0 },
  )
  assert.equal((await sandbox.files.getInfo('large')).size, 2 * MEMORY_MIB * MIB)

  const received = createHash('sha256')
  for await (const chunk of await sandbox.files.read('large', { format: 'stream' }))
    received.update(chunk)
  assert.equal(received.digest('hex'), sent.digest('hex'))
})

abuseTest('a process that takes all memory is killed, and no other', async (sandbox, check) => {
  const bystander = await background(sandbox, 'cat', { stdin: true })
  await Promise.all([assert.rejects(sh(sandbox, 'tail /dev/zero'), e2b.CommandExitError), check()])
  await check()
  await sandbox.commands.closeStdin(bystander.pid)
  assert.equal((await bystander.wait()).exitCode, 0)
})

abuseTest('memory that no process holds is survived', async (sandbox, check) => {
  await assert.rejects(sh(sandbox, 'cat /dev/zero >/dev/shm/full'), e2b.CommandExitError)
  await check()
  await sandbox.files.remove('/dev/shm/full')
})

abuseTest('a fork bomb is contained, and can be killed', async (sandbox, check) => {
  const bomb = await background(sandbox, 'f() { f | f & }; f; read', { stdin: true })
  await until('the limit of processes', () => bomb.stderr.includes('fork'))
  await check()
  assert.equal(await bomb.kill(), true)
  await assert.rejects(bomb.wait(), e2b.CommandExitError)
  await until('the bomb to go', async () => (await sh(sandbox, 'pgrep -c bash; true')) === '1')
})

abuseTest('a full disk refuses uploads, and spares the old file', async (sandbox, check) => {
  await sandbox.files.write('kept', 'old')
  await sh(sandbox, 'fallocate -l 4G /full; cat /dev/zero >/rest; true', { user: 'root' })
  await assert.rejects(
    sandbox.files.write('kept', new Blob([randomBytes(8 * MIB)])),
    e2b.NotEnoughSpaceError,
  )
  await check()
  assert.equal(await sh(sandbox, 'cat kept; sudo rm /full /rest'), 'old')
})

abuseTest('a disk without inodes refuses new files', async (sandbox, check) => {
  await sh(sandbox, 'mkdir many; cd many; seq $(df --output=iavail . | tail -1) | xargs touch')
  await assert.rejects(sandbox.files.write('new', ''), e2b.NotEnoughSpaceError)
  await check()
  await sh(sandbox, 'rm many/1??')
})

abuseTest('root cannot kill the daemon along with everything else', async (sandbox, check) => {
  await sh(sandbox, 'kill -KILL -1 1; true', { user: 'root' })
  await check()
})

test('a guest that writes garbage into its channel harms only itself', async (t) => {
  const sandbox = await createSandbox(t, small.options)
  const neighbour = await createSandbox(t, small.options)
  const bystander = await background(neighbour, 'cat', { stdin: true })

  await sandbox.files.write(
    'garble.py',
    fs.readFileSync(`${import.meta.dirname}/guest/garble.py`, 'utf8'),
  )
  const garbler = await background(sandbox, 'python3 /home/user/garble.py', {
    user: 'root',
    stdin: true,
  })
  await until('the channel to be found', () => garbler.stdout || garbler.stderr)
  assert.equal(garbler.stderr, '')
  await Promise.allSettled([sandbox.commands.sendStdin(garbler.pid, '\n')])
  await assert.rejects(garbler.wait(), (error) => !(error instanceof e2b.CommandExitError))

  await assertHealthy(neighbour)
  await assertHealthy(await createSandbox(t, small.options))
  await neighbour.commands.sendStdin(bystander.pid, 'unbroken')
  await neighbour.commands.closeStdin(bystander.pid)
  assert.equal((await bystander.wait()).stdout, 'unbroken')
  assert.equal(await sandbox.kill(), true)
})
