// What happens to a sandbox with time. These tests mostly wait, so they run side by side.
import assert from 'node:assert/strict'
import { describe } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import { envdHeaders, portHeaders, request } from './support/http.js'
import { background, sh, shared, test, until } from './support/sandbox.js'
import { assertNotes, note, spaceApi } from './support/snapshots.js'

const RETAIN_NEWEST = 10

const space = spaceApi(shared)

async function rolling(sandbox, kind) {
  const all = await space.snapshots(sandbox)
  return all.filter((one) => one.reason === 'rolling' && one.kind === kind)
}

async function lastEvent(sandbox, type) {
  const event = (await space.events(sandbox)).at(-1)
  return event.type === type && event
}

describe('policies', { concurrency: 4 }, () => {
  test('rolling snapshots are thinned, unnoticed by streams, and skipped when idle', async (t) => {
    const sandbox = await space.create(t)
    const mine = await space.snapshot(sandbox, 'disk')
    await sandbox.files.makeDir('watched')
    const created = []
    const onEvent = ({ type, name }) => type === 'create' && created.push(name)
    const watch = await sandbox.files.watchDir('watched', onEvent, { timeoutMs: 0 })
    const loop = 'while read -r n; do echo $n; : >watched/$n; done'
    const command = await background(sandbox, loop, { stdin: true })
    await space.setPolicy(sandbox, { diskSnapshotSeconds: 1, checkpointSeconds: 5 })

    const seen = new Set()
    const sent = []
    await until('more snapshots than stay', async () => {
      sent.push(`${sent.length}`)
      await sandbox.commands.sendStdin(command.pid, `${sent.at(-1)}\n`)
      await sleep(200)
      for (const { id } of await rolling(sandbox, 'disk')) seen.add(id)
      return seen.size >= RETAIN_NEWEST + 4
    })
    await sandbox.commands.closeStdin(command.pid)
    assert.equal((await command.wait()).stdout, `${sent.join('\n')}\n`)
    await until('the last event', () => created.length >= sent.length)
    assert.deepEqual(created, sent)
    await watch.stop()

    let newest
    await until('a rest longer than both intervals', async () => {
      const [before] = await space.snapshots(sandbox)
      await sleep(6500)
      ;[newest] = await space.snapshots(sandbox)
      return newest.id === before.id
    })
    // Beyond the newest, one stays for each five minutes, of which the test may touch two.
    const { length } = await rolling(sandbox, 'disk')
    assert(length > RETAIN_NEWEST && length <= RETAIN_NEWEST + 2, `${length} stay`)
    assert.equal((await space.snapshots(sandbox)).at(-1).id, mine.id)
    const child = await space.createFrom(t, (await rolling(sandbox, 'full'))[0].id)
    await assertNotes(child, '')
    assert.equal(await sh(child, 'ls watched | wc -l'), `${sent.length}`)
    assert.equal(await space.generation(sandbox), 1)
  })

  test('the budget spares the newest snapshot, and those of a user or a rollback', async (t) => {
    const sandbox = await space.create(t)
    const { id } = await space.snapshot(sandbox, 'full')
    const { replaced } = await space.rollback(sandbox, id)
    await space.setPolicy(sandbox, { checkpointSeconds: 1, snapshotBudgetMiB: 1 })
    const seen = new Set()
    await until('three checkpoints', async () => {
      await note(sandbox, 'a')
      for (const snapshot of await rolling(sandbox, 'full')) seen.add(snapshot.id)
      await sleep(200)
      return seen.size >= 3
    })
    await until('thinning', async () => (await rolling(sandbox, 'full')).length === 1)
    const oldest = (await space.snapshots(sandbox)).slice(-2).map((snapshot) => snapshot.id)
    assert.deepEqual(oldest, [replaced, id])
  })

  test('the timeout counts only while the sandbox runs', async (t) => {
    const sandbox = await space.create(t)
    await space.pause(sandbox)
    await sandbox.setTimeout(3000)
    await sleep(4000)
    assert.equal(await space.state(sandbox), 'paused')

    const resumed = Date.now()
    await sandbox.connect({ timeoutMs: 1000 })
    const { time, message } = await until('the kill', () => lastEvent(sandbox, 'killed'))
    assert.match(message, /timeout/)
    assert(Date.parse(time) - resumed >= 2900)
  })

  test('a sandbox pauses on its timeout, moves on to suspended, and expires', async (t) => {
    const sandbox = await space.create(t, { lifecycle: { onTimeout: 'pause' } })
    await note(sandbox, 'a')
    await sandbox.setTimeout(1000)
    await space.reach(sandbox, 'paused')
    await space.setPolicy(sandbox, { suspendAfterSeconds: 1 })
    await space.reach(sandbox, 'suspended')
    await space.resume(sandbox)
    await assertNotes(sandbox, 'a')

    await space.suspend(sandbox)
    await space.setPolicy(sandbox, { expireAfterSeconds: 1 })
    assert.match((await until('expiry', () => lastEvent(sandbox, 'killed'))).message, /expired/)
    await until('its snapshots to go', async () => (await space.snapshots(sandbox)).length === 0)
  })

  test('a sandbox pauses when idle, but not with a stream open or work to do', async (t) => {
    const sandbox = await space.create(t)
    const command = await background(sandbox, 'sleep 300')
    await space.setPolicy(sandbox, { idlePauseSeconds: 2 })
    await sleep(4500)
    const work =
      '$end = time + 6; while (time < $end) { $n++ for 1 .. 20000; select $x, $x, $x, 0.05 }'
    const started = Date.now()
    await sh(sandbox, `perl -e '${work}' &>/dev/null &`)
    await command.kill()

    const { time } = await until('the pause', () => lastEvent(sandbox, 'paused'))
    assert(Date.parse(time) - started >= 5000, 'it paused while it worked')
    await space.resume(sandbox)
    await assertNotes(sandbox, '')
  })

  test('autoResume wakes on a request and on port traffic, but not on a wrong token', async (t) => {
    const sandbox = await space.create(t, {
      lifecycle: { onTimeout: 'pause', autoResume: true },
      network: { allowPublicTraffic: false },
    })
    const server = `$server = IO::Socket::INET->new(LocalPort => 8000, Listen => 8);
      print "ready\\n"; close STDOUT; close STDERR; fork and exit;
      while ($peer = $server->accept) {
        1 while <$peer> =~ /\\S/; print $peer "HTTP/1.0 200 OK\\r\\n\\r\\nawake"; close $peer }`
    assert.equal(await sh(sandbox, `perl -MIO::Socket::INET -e '${server}'`), 'ready')
    const visit = (token) =>
      request(shared, '/', {
        headers: { ...portHeaders(sandbox, 8000), 'e2b-traffic-access-token': token },
      })

    await space.pause(sandbox)
    const headers = { ...envdHeaders(sandbox), 'x-access-token': 'wrong' }
    assert.equal((await request(shared, '/files?path=notes', { headers })).status, 401)
    assert.equal((await visit('wrong')).status, 403)
    assert.equal(await space.state(sandbox), 'paused')

    assert.deepEqual(await note(sandbox, 'a'), { disk: 'a', memory: 'a' })
    await space.suspend(sandbox)
    const visits = await Promise.all([1, 2, 3].map(() => visit(sandbox.trafficAccessToken)))
    assert.deepEqual(
      visits.map(({ text }) => text),
      ['awake', 'awake', 'awake'],
    )
    assert.equal(await space.generation(sandbox), 2)
  })
})
