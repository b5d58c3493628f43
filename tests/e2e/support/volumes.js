// Volumes that live as long as a test, and a writer that a test can check afterwards.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'

import { sh, shared, until } from './sandbox.js'
import { e2b } from './sdk.js'

export async function createVolume(t, installation = shared) {
  const volume = await e2b.Volume.create(randomUUID(), installation.options)
  t.after(() => e2b.Volume.destroy(volume.volumeId, installation.options))
  return volume
}

/**
 * Starts a process that counts until stopCounting(). For each number it makes a folder, which it
 * could not do twice, and appends a line through one descriptor.
 */
export async function startCounting(sandbox, folder) {
  const loop = `exec 3>>${folder}/log
    until [ -e /tmp/stop ]; do
      n=$((n + 1)); mkdir ${folder}/$n && echo $n >&3 || echo "failed at $n" >>/tmp/faults
    done
    exec 3>&-; echo $n >/tmp/counted`
  await sh(sandbox, `: >/tmp/faults; sh -c '${loop}' 2>>/tmp/faults >/dev/null &`)
}

/** Returns once the count has moved on. */
export async function counting(volume) {
  const size = async () => (await volume.list('/')).length
  const before = await size()
  await until('the count to go on', async () => (await size()) > before + 2)
}

/** Checks that nothing failed, was lost or was done twice. */
export async function stopCounting(sandbox, volume) {
  const waited = 'touch /tmp/stop; until [ -s /tmp/counted ]; do sleep 0.05; done'
  const count = Number(await sh(sandbox, `${waited}; cat /tmp/counted`))
  assert.equal(await sh(sandbox, 'cat /tmp/faults'), '')
  const expected = Array.from({ length: count }, (_, index) => `${index + 1}\n`).join('')
  assert.equal(await volume.readFile('/log'), expected)
  assert.equal((await volume.list('/')).length, count + 1)
}
