import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'

import { attachUnread, call, startUnread } from './support/connect.js'
import {
  MIB,
  awaitFile,
  background,
  inParallel,
  sandboxTest,
  settled,
  sh,
  sha256,
  until,
} from './support/sandbox.js'
import { e2b } from './support/sdk.js'

/** A command that prints `count` numbered megabytes and notes its progress, and their hash. */
async function numberedOutput(sandbox, count) {
  const block = randomBytes(1_000_000)
  await sandbox.files.write('block', new Blob([block]))
  const pieces = Array.from({ length: count }, (_, i) => [Buffer.from(`${i + 1}\n`), block])
  return {
    command: `for i in {1..${count}}; do echo $i; cat block; echo $i >>progress; done`,
    hash: sha256(Buffer.concat(pieces.flat())),
  }
}

async function availableMib(sandbox) {
  return (await sandbox.files.read('/proc/meminfo')).match(/MemAvailable: +(\d+)/)[1] / 1024
}

async function listed(sandbox, pid) {
  return (await sandbox.commands.list()).find((process) => process.pid === pid)
}

function sleepers(sandbox) {
  return sh(sandbox, 'pgrep --count --exact sleep; true')
}

sandboxTest('500 commands, 20 at a time, keep both streams and the exit code', async (sandbox) => {
  await inParallel(500, 20, (i) =>
    assert.rejects(sandbox.commands.run(`echo out ${i}; echo err ${i} >&2; exit 7`), {
      name: 'CommandExitError',
      exitCode: 7,
      stdout: `out ${i}\n`,
      stderr: `err ${i}\n`,
    }),
  )
})

sandboxTest('100 MB reach a slow reader whole, and the writer waits for it', async (sandbox) => {
  const { command, hash } = await numberedOutput(sandbox, 100)
  const reader = await startUnread(sandbox, command)
  const sent = await settled('the writer', () => sh(sandbox, 'touch progress; wc -l <progress'))
  assert(sent < 50, `${sent} MB were buffered for a reader that took none`)

  const { stdout, exitCode } = await reader.finish()
  assert.deepEqual([sha256(stdout), exitCode], [hash, 0])
})

sandboxTest('`yes` with no reader runs on in bounded memory', async (sandbox) => {
  const before = await availableMib(sandbox)
  const yes = await background(sandbox, `${awaitFile('go')}; exec yes`)
  await yes.disconnect()
  await sandbox.files.write('go', '')
  await until(
    '256 MiB of output',
    async () =>
      (await sandbox.files.read(`/proc/${yes.pid}/io`)).match(/wchar: (\d+)/)[1] > 256 * MIB,
  )

  const used = before - (await availableMib(sandbox))
  assert(used < 64, `the guest holds ${used} MiB more`)
  assert.equal(await sandbox.commands.kill(yes.pid), true)
})

sandboxTest('when one of two readers stalls, the other goes on', async (sandbox) => {
  const { command, hash } = await numberedOutput(sandbox, 40)
  const stalled = await startUnread(sandbox, `${awaitFile('go')}; ${command}`)
  const eager = await attachUnread(sandbox, stalled.pid)
  await sandbox.files.write('go', '')

  const { stdout, exitCode } = await eager.finish()
  assert.deepEqual([sha256(stdout), exitCode], [hash, 0])

  const late = await stalled.finish()
  assert(late.error, 'the reader that fell behind is told so')
  assert(late.stdout.equals(stdout.subarray(0, late.stdout.length)), 'what it got has no gap')
})

sandboxTest('all 256 byte values pass in and out untouched', async (sandbox) => {
  const bytes = Buffer.from(Array.from({ length: 256 }, (_, i) => i))
  const reader = await startUnread(sandbox, 'cat >bytes; cat bytes; cat bytes >&2', { stdin: true })
  await sandbox.commands.sendStdin(reader.pid, bytes)
  await sandbox.commands.closeStdin(reader.pid)
  const { stdout, stderr } = await reader.finish()
  assert.deepEqual([stdout, stderr], [bytes, bytes])
})

sandboxTest('a character that is split across writes arrives whole', async (sandbox) => {
  const command = await background(
    sandbox,
    String.raw`printf 'a\xf0\x9f'; ${awaitFile('go')}; printf '\x9a\x80b'`,
  )
  await until('the first half', () => command.stdout === 'a')
  await sandbox.files.write('go', '')
  assert.equal((await command.wait()).stdout, 'a🚀b')
})

sandboxTest('a command ends while its child lives and keeps printing', async (sandbox) => {
  assert.equal(await sh(sandbox, 'sleep 300 & echo started'), 'started')
  await until('the child', async () => (await sleepers(sandbox)) === '1')

  await sh(sandbox, `(${awaitFile('go')}; head -c 5M /dev/zero && touch printed) &`)
  await sandbox.files.write('go', '')
  await until('the orphan to print', () => sandbox.files.exists('printed'))
})

sandboxTest('10 MiB of input arrive whole, and then the end', async (sandbox) => {
  const input = randomBytes(10 * MIB)
  const command = await background(sandbox, 'sha256sum', { stdin: true })
  await sandbox.commands.sendStdin(command.pid, input)
  await sandbox.commands.closeStdin(command.pid)
  assert.equal((await command.wait()).stdout, `${sha256(input)}  -\n`)
})

sandboxTest('input to a process that never reads holds up nothing else', async (sandbox) => {
  const deaf = await background(sandbox, 'sleep 300', { stdin: true })
  const sending = assert.rejects(
    sandbox.commands.sendStdin(deaf.pid, new Uint8Array(10 * MIB), { requestTimeoutMs: 0 }),
    e2b.SandboxError,
  )
  for (let i = 0; i < 10; i++) assert.equal(await sh(sandbox, `echo ${i}`), `${i}`)
  assert.equal(await deaf.kill(), true)
  await assert.rejects(deaf.wait(), e2b.CommandExitError)
  await sending
})

sandboxTest('without `stdin`, a command reads an empty input', async (sandbox) => {
  assert.equal(await sh(sandbox, 'wc -c'), '0')
})

sandboxTest('a kill takes the whole group, and is never success', async (sandbox) => {
  const shell = await background(sandbox, 'sleep 300 & sleep 300 | sleep 300; wait')
  await until('three children', async () => (await sleepers(sandbox)) === '3')
  assert.equal(await shell.kill(), true)
  await assert.rejects(shell.wait(), e2b.CommandExitError)
  await until('the children to go', async () => (await sleepers(sandbox)) === '0')
  assert.equal(await sandbox.commands.kill(shell.pid), false)
})

sandboxTest('a deadline takes the whole group', async (sandbox) => {
  await assert.rejects(
    sandbox.commands.run('sleep 300 & touch began; sleep 300; wait', { timeoutMs: 4000 }),
    e2b.TimeoutError,
  )
  assert(await sandbox.files.exists('began'))
  await until('the children to go', async () => (await sleepers(sandbox)) === '0')
})

sandboxTest('death by a signal is never success', async (sandbox) => {
  for (const signal of ['TERM', 'SEGV', 'KILL'])
    await assert.rejects(sandbox.commands.run(`kill -${signal} $$`), e2b.CommandExitError)
})

sandboxTest('SIGTERM can be caught', async (sandbox) => {
  const shell = await background(sandbox, 'trap "exit 42" TERM; echo ready; sleep 300 & wait')
  await until('the trap', () => shell.stdout)
  await call(sandbox, 'process.Process/SendSignal', {
    process: { pid: shell.pid },
    signal: 'SIGNAL_SIGTERM',
  })
  await assert.rejects(shell.wait(), { exitCode: 42 })
})

sandboxTest('after a disconnect, output goes on and the exit code arrives', async (sandbox) => {
  const first = await background(
    sandbox,
    `echo one; ${awaitFile('a')}; echo two; ${awaitFile('b')}; echo three; exit 3`,
  )
  await until('the first line', () => first.stdout === 'one\n')
  await first.disconnect()

  const second = await sandbox.commands.connect(first.pid)
  await sandbox.files.write([
    { path: 'a', data: '' },
    { path: 'b', data: '' },
  ])
  await assert.rejects(second.wait(), { exitCode: 3, stdout: 'two\nthree\n' })
})

sandboxTest(
  'a client that comes back after the exit gets the end and the code',
  async (sandbox) => {
    const first = await background(sandbox, `${awaitFile('go')}; seq 1000000; exit 5`)
    await first.disconnect()
    await sandbox.files.write('go', '')
    await until('the exit', async () => !(await listed(sandbox, first.pid)))

    const second = await sandbox.commands.connect(first.pid)
    await assert.rejects(second.wait(), { exitCode: 5 })
    assert(second.stdout.endsWith('\n999999\n1000000\n'))
  },
)

sandboxTest('the list shows a command as it was given, under its real pid', async (sandbox) => {
  const text = 'echo $$; sleep 300'
  const command = await background(sandbox, text, { cwd: '/tmp', envs: { A: 'b' } })
  assert.equal(await until('the pid', () => command.stdout), `${command.pid}\n`)
  assert.deepEqual(await sandbox.commands.list(), [
    { pid: command.pid, cmd: '/bin/bash', args: ['-l', '-c', text], envs: { A: 'b' }, cwd: '/tmp' },
  ])
})

sandboxTest("a command runs as its user, with that user's groups and home", async (sandbox) => {
  const whoami = (user) => sh(sandbox, 'echo $(id -un) $(id -Gn) $USER $HOME $PWD', { user })
  assert.equal(await whoami(), 'user user sudo user /home/user /home/user')
  assert.equal(await whoami('root'), 'root root root /root /root')

  await sh(sandbox, 'sudo groupadd crew && sudo useradd --create-home --groups crew ada')
  assert.equal(await whoami('ada'), 'ada ada crew ada /home/ada /home/ada')
  await assert.rejects(sh(sandbox, 'cat /etc/shadow', { user: 'ada' }), { stderr: /denied/ })
})

sandboxTest('a working folder is absolute, or under the home', async (sandbox) => {
  await sandbox.files.makeDir('a b')
  for (const [cwd, path] of [
    ['/etc', '/etc'],
    ['a b', '/home/user/a b'],
    ['~', '/home/user'],
  ])
    assert.equal(await sh(sandbox, 'pwd', { cwd }), path)
})

const awkward = 'a=b "c" $(d) \'é\'\n🚀'

sandboxTest(
  "a command's variables beat the sandbox's, and both stay text",
  { envs: { KEPT: awkward, BEATEN: 'sandbox' } },
  async (sandbox) => {
    const show = 'printf "%s|" "$KEPT" "$BEATEN" "${EMPTY-unset}"'
    assert.equal(
      await sh(sandbox, show, { envs: { BEATEN: awkward, EMPTY: '' } }),
      `${awkward}|${awkward}||`,
    )
    assert.equal(await sh(sandbox, show), `${awkward}|sandbox|unset|`)
  },
)
