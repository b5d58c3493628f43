// Volumes under faults, and at their limits.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import http from 'node:http'
import { after } from 'node:test'

import { service, unlessGone } from '../support/host.js'
import { Installation } from '../support/installation.js'
import { MIB, createSandbox, sh, sha256, test, until } from '../support/sandbox.js'
import { Sandbox, e2b } from '../support/sdk.js'
import { filesUnder, newTenant, spaceApi } from '../support/snapshots.js'
import { counting, createVolume, startCounting, stopCounting } from '../support/volumes.js'

const VOLUME_MIB = 24

const own = Installation.create(`[node]\npool_size = 0\n[volumes]\nvolume_mib = ${VOLUME_MIB}\n`)
own.expectedTrouble = /died of signal 9/
await own.up()
after(() => own.remove())
// The SDK has no option for it that reaches every call.
process.env.E2B_VOLUME_API_URL = own.url

const space = spaceApi(own)
const mounting = (t, volume) =>
  createSandbox(t, { ...own.options, timeoutMs: 900_000, volumeMounts: { '/data': volume } })

async function restart(name) {
  const old = service(own, name)
  old.kill()
  await until(`a new ${name}`, () => !old.alive && service(own, name))
  await own.up()
}

test('a busy mount loses and repeats nothing through restarts and a suspend', async (t) => {
  const volume = await createVolume(t, own)
  const sandbox = await mounting(t, volume)
  await startCounting(sandbox, '/data')
  for (const name of ['node', 'control', 'node', 'control']) {
    await counting(volume)
    await restart(name)
  }
  await counting(volume)
  await space.suspend(sandbox)
  await space.resume(sandbox)
  await counting(volume)
  await stopCounting(sandbox, volume)

  await space.pause(sandbox, false)
  await space.resume(sandbox)
  assert.equal(await sh(sandbox, 'head -1 /data/log'), '1')
})

test('forks and rollbacks keep open files, and append nothing twice', async (t) => {
  const volume = await createVolume(t, own)
  const sandbox = await mounting(t, volume)
  const writer = `exec 3>>/data/log 4<>/data/gone; rm /data/gone; echo nameless >&4
    while read -r word </tmp/ask; do
      cat /dev/fd/4 >/tmp/seen; echo $word >&3; read -r word </tmp/answer
    done`
  await sh(sandbox, `mkfifo /tmp/ask /tmp/answer; bash -c '${writer}' &>/dev/null &`)
  const say = async (one, word) =>
    assert.equal(await sh(one, `cd /tmp; echo ${word} >ask; echo >answer; cat seen`), 'nameless')
  const logged = (text) => until(text, async () => (await volume.readFile('/log')) === text)

  await say(sandbox, 'a')
  const [child] = await space.fork(t, sandbox, 1)
  await logged('a\n')
  await say(child, 'b')
  const { id } = await space.snapshot(child, 'full')
  await say(child, 'c')
  await space.rollback(child, id)
  await say(child, 'd')
  await logged('a\nb\nc\nd\n')
})

test('a sandbox made from a snapshot has the mounts that it asks for', async (t) => {
  const [first, second] = [await createVolume(t, own), await createVolume(t, own)]
  await second.writeFile('/which', 'second')
  const parent = await mounting(t, first)
  await startCounting(parent, '/data')
  await counting(first)
  const { snapshotId } = await parent.createSnapshot()
  t.after(() => Sandbox.deleteSnapshot(snapshotId, own.options))
  const child = await createSandbox(t, {
    ...own.options,
    template: snapshotId,
    volumeMounts: { '/data': second },
  })
  assert.equal(await sh(child, 'cat /data/which; test ! -e /data/log'), 'second')
  await until('the copy of the writer to fail', () => sh(child, 'cat /tmp/faults'))
  await stopCounting(parent, first)
})

test('contents match those on a disk, are bounded, and leave nothing behind', async (t) => {
  const tenant = await newTenant(own)
  const volume = await createVolume(t, tenant)
  const sandbox = await createSandbox(t, { ...tenant.options, volumeMounts: { '/data': volume } })
  const blobs = `${own.dir}/objects/tenants/${tenant.name}/blobs`
  const pieces = () => (fs.existsSync(blobs) ? unlessGone(() => filesUnder(blobs)) : [])
  const stored = (count) => until(`${count} pieces`, () => pieces()?.length === count)

  await sandbox.files.write('s.py', fs.readFileSync(`${import.meta.dirname}/../guest/scribble.py`))
  const sum = await sh(sandbox, 'python3 s.py /data /tmp && sha256sum </tmp/scribbled')
  assert.equal(`${sha256(await volume.readFile('/scribbled', { format: 'bytes' }))}  -`, sum)

  const fill = `head -c ${2 * VOLUME_MIB}M /dev/zero 2>&1 >/data/full || :`
  assert.match(await sh(sandbox, fill), /No space left on device/)
  await assert.rejects(volume.writeFile('/more', new Blob([randomBytes(2 * MIB)])), /its limit/)
  await sh(sandbox, ': >/data/full; : >/data/scribbled')
  await stored(0)
  assert.equal(await sh(sandbox, 'df --output=used /data | tail -1 | xargs'), '0')

  const secret = randomBytes(32).toString('hex')
  await volume.writeFile('/kept', secret)
  assert(!fs.readFileSync(pieces()[0]).includes(secret))
  const cut = http.request(`${own.url}/volumecontent/${volume.volumeId}/file?path=/kept`, {
    method: 'PUT',
    headers: { authorization: `Bearer ${volume.token}` },
  })
  cut.on('error', () => {}).write(randomBytes(2.5 * MIB))
  await stored(3)
  cut.destroy()
  await stored(1)
  assert.equal(await volume.readFile('/kept'), secret)

  await e2b.Volume.destroy(volume.volumeId, tenant.options)
  await stored(0)
})
