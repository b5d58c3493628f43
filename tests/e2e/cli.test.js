// `space run`, and the starts that `space up` must refuse.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import { promisify } from 'node:util'

import { Process, readText } from './support/host.js'
import { api } from './support/http.js'
import { Installation, fromRunner, space } from './support/installation.js'
import { MIB, shared, test } from './support/sandbox.js'

function run(command, options) {
  return space(['run', '--dir', shared.dir, '--', ...command], options)
}

async function assertKilled(sandboxId) {
  assert.match(sandboxId, /^\w{20}$/)
  assert.equal((await api(shared, 'GET', `/sandboxes/${sandboxId}`)).status, 404)
}

test('`space run` passes on arguments, both outputs and the exit code', async () => {
  const script = 'printf "%s|" "$@"; uname -n >&2; exit 7'
  const result = await run(['sh', '-c', script, 'sh', 'a b', '$HOME', '', '--dir']).catch((e) => e)
  assert.deepEqual([result.code, result.stdout], [7, 'a b|$HOME||--dir|'])
  await assertKilled(result.stderr.trim())
})

test('`space run` streams: an answer comes before the input ends', async () => {
  const running = run(['cat'], { encoding: 'buffer', maxBuffer: 4 * MIB })
  const { stdin, stdout } = running.child
  stdin.write('first')
  await once(stdout, 'data')
  const rest = randomBytes(MIB)
  stdin.end(rest)
  assert((await running).stdout.equals(Buffer.concat([Buffer.from('first'), rest])))
})

test('`space run` has the exit codes of a shell for what it cannot run', async () => {
  await assert.rejects(run(['absent']), { code: 127, stderr: /absent/ })
  await assert.rejects(run(['/etc/passwd']), { code: 126, stderr: /passwd/ })
})

test('`space run` has exit codes for a signal, a timeout and its own failure', async () => {
  await assert.rejects(run(['sh', '-c', 'kill -9 $$']), { code: 137 })
  await assert.rejects(space(['run', '--timeout', '1', '--', 'sleep', '300']), { code: 124 })
  const env = { ...process.env, E2B_API_KEY: 'e2b_0' }
  await assert.rejects(space(['run', '--', 'true'], { env }), { code: 125, stderr: /API key/ })
})

test('an interrupted `space run` kills its sandbox', async () => {
  const running = run(['sh', '-c', 'uname -n; sleep 300'])
  const [name] = await once(running.child.stdout, 'data')
  running.child.kill('SIGINT')
  await assert.rejects(running, { code: 130 })
  await assertKilled(name.trim())
})

/**
 * Checks that `space up` fails with the message, and has made and started nothing. `launch` is
 * shell text that runs the program $0, in a mount namespace of its own.
 */
async function assertNoStart(stderr, { listen = '127.0.0.1:0', config, launch = 'exec "$0"' }) {
  const { dir } = Installation.create(config)
  const program = `${fromRunner('SPACE_BUILD')}/space`
  const command = [program, 'up', '--dir', dir, '--listen', listen, '--detach']
  const up = promisify(execFile)('unshare', ['--mount', 'sh', '-c', `${launch} "$@"`, ...command])
  await assert.rejects(up, { code: 1, stdout: '', stderr })
  assert(!Process.all().some((one) => one.arguments.includes(dir)))
  assert.deepEqual(fs.readdirSync(dir), ['space.conf'])
  fs.rmSync(dir, { recursive: true })
}

test('`space up` names a busy port', async (t) => {
  const server = net.createServer().listen(0, '127.0.0.1')
  t.after(() => server.close())
  await once(server, 'listening')
  const listen = `127.0.0.1:${server.address().port}`
  await assertNoStart(new RegExp(`${listen}.* use`), { listen })
})

test('`space up` names a missing package', () =>
  assertNoStart(/apt-get install.* btrfs-progs/, {
    launch: 'mount --bind /dev/null /sbin/mkfs.btrfs && exec "$0"',
  }))

test('`space up` names a wrong setting', () =>
  assertNoStart(/space.conf: .*pool_sise/, { config: '[node]\npool_sise = 1\n' }))

test('`space up` keeps emulation on loopback', async (t) => {
  if (/^accelerator=kvm$/m.test(readText(`${shared.dir}/installation`))) return t.skip('KVM works')
  await assertNoStart(/without KVM.*expose_emulation/, { listen: '0.0.0.0:0' })
})

// By its descriptor, as the build may lie where only its owner gets.
test('`space up` says that it needs root', () =>
  assertNoStart(/needs root/, { launch: 'exec 3<"$0" setpriv --reuid 65534 /proc/self/fd/3' }))
