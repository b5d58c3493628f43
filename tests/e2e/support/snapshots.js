// Space's own API, and a sandbox whose memory and disk a test can tell apart.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import fs from 'node:fs'

import { api } from './http.js'
import { createSandbox, sh, shared, until } from './sandbox.js'
import { Sandbox } from './sdk.js'

const LONG_TIMEOUT_MS = 900_000

/** The installation as a new tenant sees it, which is empty whatever other tests do. */
export async function newTenant(installation = shared) {
  const name = randomUUID()
  const key = (await installation.space('key', 'create', '--tenant', name)).stdout.trim()
  return { name, port: installation.port, key, options: { ...installation.options, apiKey: key } }
}

/** The body of a call that must succeed. It rejects with `status` and the server's `message`. */
export async function must(installation, method, target, value) {
  const { status, text, json } = await api(installation, method, target, value)
  if (status >= 300) throw Object.assign(new Error(json().message), { status })
  return text ? json() : undefined
}

/** The calls about sandboxes of one installation or tenant. */
export function spaceApi(installation) {
  const own = (method, sandbox, tail, value) =>
    must(installation, method, `/space/v1/sandboxes/${sandbox.sandboxId}${tail}`, value)
  const e2b = (sandbox, verb, value) =>
    must(installation, 'POST', `/sandboxes/${sandbox.sandboxId}/${verb}`, value)
  const options = { ...installation.options, timeoutMs: LONG_TIMEOUT_MS, requestTimeoutMs: 0 }
  const space = {
    describe: (sandbox) => own('GET', sandbox, ''),
    events: (sandbox) => own('GET', sandbox, '/events'),
    snapshots: (sandbox) => own('GET', sandbox, '/snapshots'),
    snapshot: (sandbox, kind, name) => own('POST', sandbox, '/snapshots', { kind, name }),
    rollback: (sandbox, snapshot) => own('POST', sandbox, '/rollback', { snapshot }),
    suspend: (sandbox) => own('POST', sandbox, '/suspend'),
    setPolicy: (sandbox, settings) => own('PATCH', sandbox, '/policy', settings),
    remove: (snapshot) => must(installation, 'DELETE', `/space/v1/snapshots/${snapshot}`),
    pause: (sandbox, memory) => e2b(sandbox, 'pause', { memory }),
    resume: (sandbox, memory) => e2b(sandbox, 'connect', { timeout: 900, memory }),

    state: async (sandbox) => (await space.describe(sandbox)).state,
    generation: async (sandbox) => (await space.describe(sandbox)).generation,
    reach: (sandbox, state) => until(state, async () => (await space.state(sandbox)) === state),

    /** These three make sandboxes that live until the end of the test `t`. */
    async create(t, more) {
      return withNotes(await createSandbox(t, { ...options, ...more }))
    },
    async createFrom(t, snapshot) {
      const sandbox = await Sandbox.create(snapshot, options)
      t.after(() => sandbox.kill())
      return sandbox
    },
    async fork(t, sandbox, count) {
      const results = await sandbox.fork({ ...options, count })
      t.after(() => Promise.all(results.map((child) => child.kill?.())))
      return results
    },
  }
  return space
}

/** Starts the process that remembers notes. It holds no stream open and uses no CPU. */
async function withNotes(sandbox) {
  const keeper = 'while read -r word <ask; do held=$held$word; echo "$held" >answer; done'
  await sh(sandbox, `: >notes; cd /dev/shm; mkfifo ask answer; sh -c '${keeper}' &>/dev/null &`)
  return sandbox
}

/** Adds a word to a process's memory and, unsynced, to a file. `memory` is null after a boot. */
export async function note(sandbox, word) {
  const output = await sh(
    sandbox,
    `${word ? `printf %s ${word} >>notes;` : ''} read -r disk <notes; echo "$disk"; cd /dev/shm
    if [ -p ask ]; then echo ${word} >ask; read -r held <answer; echo "$held"; fi`,
    { requestTimeoutMs: 0 },
  )
  const [disk, memory = null] = output.split('\n')
  return { disk, memory }
}

export async function assertNotes(sandbox, disk, memory = disk) {
  assert.deepEqual(await note(sandbox, ''), { disk, memory })
}

/** Numbers below a limit, the same for each seed. */
export function seeded(seed) {
  return (limit) => (seed = (seed * 48271) % 0x7fffffff) % limit
}

export function filesUnder(folder) {
  const paths = fs.readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`)
  return paths.filter((path) => fs.statSync(path).isFile())
}
