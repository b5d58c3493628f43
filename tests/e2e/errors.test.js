// Bad input gives the SDK's proper exception, with a message that names the cause.
import assert from 'node:assert/strict'

import { call } from './support/connect.js'
import { envdHeaders, portHeaders, request } from './support/http.js'
import { background, createSandbox, sandboxTest, sh, shared, test } from './support/sandbox.js'
import { Sandbox, e2b } from './support/sdk.js'

const ignore = () => {}

function refused(promise, kind, message) {
  return assert.rejects(promise, (error) => {
    assert(error instanceof e2b[kind], `expected ${kind}, not ${error}`)
    assert.match(error.message, message)
    return true
  })
}

sandboxTest('bad input to commands and files', async (sandbox, t) => {
  const { commands, files, pty } = sandbox
  await files.write('file', 'text')
  await sh(sandbox, 'ln -s loop loop')
  const deaf = await background(sandbox, 'sleep 300')
  const nobody = { user: 'nobody-here' }

  const cases = {
    AuthenticationError: [
      ['a command of an unknown user', () => commands.run('true', nobody), /nobody-here/],
      ['a read by an unknown user', () => files.read('file', nobody), /nobody-here/],
      ['a write by an unknown user', () => files.write('file', '', nobody), /nobody-here/],
      ['a listing by an unknown user', () => files.list('.', nobody), /nobody-here/],
    ],
    FileNotFoundError: [
      ['reading a missing file', () => files.read('missing'), /missing/],
      ['describing a missing file', () => files.getInfo('missing'), /missing/],
      ['listing a missing folder', () => files.list('missing'), /missing/],
      ['moving a missing file', () => files.rename('missing', 'other'), /missing/],
      ['watching a missing folder', () => files.watchDir('missing', ignore), /missing/],
    ],
    NotFoundError: [
      ['attaching to no process', () => commands.connect(999_999), /999999/],
      ['input to no process', () => commands.sendStdin(999_999, 'text'), /999999/],
      ['resizing no terminal', () => pty.resize(999_999, { cols: 9, rows: 9 }), /999999/],
    ],
    InvalidArgumentError: [
      ['a missing working folder', () => commands.run('true', { cwd: '/missing' }), /missing/],
      ['a file as working folder', () => commands.run('true', { cwd: 'file' }), /file/],
      ['a NUL in a command', () => commands.run('echo \0'), /NUL/],
      ['a variable with = in its name', () => commands.run('true', { envs: { 'A=B': '' } }), /A=B/],
      ['reading a folder', () => files.read('/etc'), /etc/],
      ['writing onto a folder', () => files.write('/etc', 'text'), /etc/],
      ['writing below a file', () => files.write('file/below', 'text'), /file/],
      ['a folder in place of a file', () => files.makeDir('file'), /file/],
      ['listing a file', () => files.list('file'), /file/],
      ['watching a file', () => files.watchDir('file', ignore), /file/],
      ['a name of 256 bytes', () => files.write('x'.repeat(256), ''), /too long/],
      ['a loop of links', () => files.read('loop'), /loop/],
      ['a NUL in a path', () => files.getInfo('a\0b'), /NUL/],
    ],
    SandboxError: [
      ['input to a command without stdin', () => commands.sendStdin(deaf.pid, 'text'), /input/],
      ['resizing a command', () => pty.resize(deaf.pid, { cols: 9, rows: 9 }), /terminal/],
    ],
  }
  for (const [kind, rows] of Object.entries(cases)) {
    for (const [name, attempt, message] of rows)
      await t.test(`${name}: ${kind}`, () => refused(attempt(), kind, message))
  }
  assert.equal(await files.read('file'), 'text')
})

test('bad input to the control API', async () => {
  await refused(Sandbox.create({ apiKey: `e2b_${'0'.repeat(40)}` }), 'AuthenticationError', /key/)
  await refused(Sandbox.create('no-such-template'), 'SandboxError', /no-such-template/)
  await refused(Sandbox.connect('nosuchsandbox'), 'SandboxNotFoundError', /nosuchsandbox/)
  await refused(Sandbox.getInfo('nosuchsandbox'), 'SandboxNotFoundError', /nosuchsandbox/)
  assert.equal(await Sandbox.kill('nosuchsandbox'), false)
})

sandboxTest('a killed sandbox ends its commands, and refuses new calls', async (sandbox) => {
  const command = await background(sandbox, 'sleep 300')
  await sandbox.kill()
  await assert.rejects(command.wait(), e2b.TimeoutError)
  // The SDK for Node 20 has no class for a sandbox that does not run.
  const notRunning = e2b.SandboxNotRunningError ?? e2b.SandboxNotFoundError
  await assert.rejects(sandbox.commands.run('true'), notRunning)
  await refused(sandbox.files.read('/etc/hostname'), 'TimeoutError', /was not found/)
})

sandboxTest("only a sandbox's own access token opens it", async (sandbox, t) => {
  const other = await createSandbox(t)
  for (const credentials of [
    {},
    { 'x-access-token': '' },
    { 'x-access-token': other.envdAccessToken },
    { 'x-api-key': shared.key },
  ]) {
    const headers = { ...portHeaders(sandbox, 49983), ...credentials }
    assert.equal((await request(shared, '/files?path=/etc/hostname', { headers })).status, 401)
    const listing = await request(shared, '/process.Process/List', {
      headers: { ...headers, 'content-type': 'application/json' },
      body: '{}',
    })
    assert.deepEqual([listing.status, listing.json().code], [401, 'unauthenticated'])
  }
})

sandboxTest('malformed calls are refused', async (sandbox) => {
  const post = (target, type, body, more) =>
    request(shared, target, {
      headers: { ...envdHeaders(sandbox), 'content-type': type, ...more },
      body,
    })
  for (const response of [
    await post('/filesystem.Filesystem/Stat', 'application/json', '{"path":'),
    await call(sandbox, 'filesystem.Filesystem/Stat', { path: 7 }),
    await call(sandbox, 'filesystem.Filesystem/Stat', []),
  ])
    assert.deepEqual([response.status, response.json().code], [400, 'invalid_argument'])

  for (const response of [
    await post('/files?path=a', 'multipart/form-data; boundary=b', 'no parts'),
    await post('/files?path=a', 'application/octet-stream', 'text', { 'content-encoding': 'gzip' }),
    await post('/files?path=%zz', 'application/octet-stream', 'text'),
  ])
    assert.deepEqual([response.status, response.json().code], [400, 400])
  assert.equal(await sandbox.files.exists('a'), false)
})

sandboxTest('the root is not removed under another name', async (sandbox) => {
  for (const path of ['/', '//', '/.', '/tmp/..', '/tmp/../', '/tmp/../.', '../..'])
    await refused(sandbox.files.remove(path), 'InvalidArgumentError', /cannot remove/)
  assert.equal(await sh(sandbox, 'python3 -c "print(1)"'), '1')
})
