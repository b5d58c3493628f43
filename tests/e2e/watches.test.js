import assert from 'node:assert/strict'

import { call } from './support/connect.js'
import { sandboxTest, sh, until } from './support/sandbox.js'

async function watch(sandbox, path, options) {
  const events = []
  const handle = await sandbox.files.watchDir(
    path,
    ({ type, name }) => events.push(`${type} ${name}`),
    { timeoutMs: 0, ...options },
  )
  const reports = (event) => until(`the event "${event}"`, () => events.includes(event))
  return { handle, events, reports }
}

async function createWatcher(sandbox, path) {
  const watcher = (await call(sandbox, 'filesystem.Filesystem/CreateWatcher', { path })).json()
  return (method) => call(sandbox, `filesystem.Filesystem/${method}`, watcher)
}

sandboxTest('a watch reports each kind of change, and none in deeper folders', async (sandbox) => {
  await sandbox.files.makeDir('w/deep')
  const { events, reports } = await watch(sandbox, 'w')
  await sh(sandbox, 'cd w; touch deep/x; echo 1 >a; chmod 600 a; mv a b; rm b')
  await reports('remove b')
  assert.deepEqual(
    [...new Set(events)],
    ['create a', 'write a', 'chmod a', 'rename a', 'create b', 'remove b'],
  )
})

sandboxTest('an upload shows as a write of its own name only', async (sandbox) => {
  await sandbox.files.write('w/file', 'old')
  const { events, reports } = await watch(sandbox, 'w')
  await sandbox.files.write('w/file', 'new')
  await reports('write file')
  assert.deepEqual(
    events.filter((event) => !event.endsWith(' file')),
    [],
  )
})

sandboxTest('a file that is written straight after `mkdir -p` is reported', async (sandbox) => {
  await sandbox.files.makeDir('w')
  const { reports } = await watch(sandbox, 'w', { recursive: true })
  await sh(sandbox, 'for i in {1..10}; do mkdir -p w/$i/a/b/c/d; echo >w/$i/a/b/c/d/file; done')
  for (let i = 1; i <= 10; i++) await reports(`create ${i}/a/b/c/d/file`)
})

sandboxTest('a watch covers 20,000 folders', async (sandbox) => {
  await sh(sandbox, 'mkdir w; cd w; mkdir {1..200} {1..200}/{1..99}')
  const { reports } = await watch(sandbox, 'w', { recursive: true, requestTimeoutMs: 0 })
  await sh(sandbox, 'touch w/1/1/first w/200/99/last')
  await reports('create 1/1/first')
  await reports('create 200/99/last')
})

sandboxTest('a polled watch gives each event once, until it is removed', async (sandbox) => {
  await sandbox.files.makeDir('w')
  const watcher = await createWatcher(sandbox, 'w')
  const poll = async () => (await watcher('GetWatcherEvents')).json().events ?? []
  await sh(sandbox, 'mkdir w/new')
  assert.deepEqual(await poll(), [{ name: 'new', type: 'EVENT_TYPE_CREATE' }])
  assert.deepEqual(await poll(), [])
  await watcher('RemoveWatcher')
  assert.equal((await watcher('GetWatcherEvents')).json().code, 'not_found')
})

sandboxTest('a watch that overflows says so', async (sandbox) => {
  await sandbox.files.makeDir('w')
  const watcher = await createWatcher(sandbox, 'w')
  await sh(
    sandbox,
    `cd w; a=${'a'.repeat(250)} b=${'b'.repeat(250)}; touch $a $b
    yes "$a $b" | head -n 20000 | xargs touch -c`,
  )
  const response = await watcher('GetWatcherEvents')
  assert.notEqual(response.status, 200)
  assert.match(response.json().message, /events/)
})
