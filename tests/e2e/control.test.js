// The control API, through the SDK and as plain HTTP.
import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import { text } from 'node:stream/consumers'

import { api, request } from './support/http.js'
import {
  MIB,
  createSandbox,
  sandboxTest,
  settled,
  sh,
  shared,
  test,
  until,
} from './support/sandbox.js'
import { Sandbox } from './support/sdk.js'
import { newTenant } from './support/snapshots.js'

const BASE = { templateID: 'base' }

async function get(tenant, target) {
  const response = await api(tenant, 'GET', target)
  assert.equal(response.status, 200, response.text)
  return response.json()
}

async function listed(tenant, query = '') {
  return (await get(tenant, `/v2/sandboxes?${query}`)).map((item) => item.sandboxID)
}

async function eventTypes(id) {
  const events = await get(shared, `/events/sandboxes/${id}?orderAsc=true`)
  return events.map((event) => event.type.replace('sandbox.lifecycle.', ''))
}

function assertRefused(response, status, message) {
  assert.equal(response.status, status, response.text)
  assert.equal(response.json().code, status)
  assert.match(response.json().message, message)
}

/** Checks that `change` puts the end of the sandbox this far from when it was called. */
async function assertEndsIn(sandbox, milliseconds, change) {
  const before = Date.now()
  await change()
  const after = Date.now()
  const from = (await sandbox.getInfo()).endAt - milliseconds
  assert(from >= before && from <= after, `${from} is not within ${before} to ${after}`)
}

test('create, get, connect and kill', async (t) => {
  const metadata = { owner: 'Zoë & co', '': 'a=b' }
  const before = Date.now()
  const sandbox = await createSandbox(t, { metadata, timeoutMs: 600_000 })
  const { sandboxId } = sandbox
  assert.match(sandboxId, /^[a-z0-9]{20}$/)

  const info = await Sandbox.getInfo(sandboxId)
  assert.deepEqual([info.state, info.templateId, info.metadata], ['running', 'base', metadata])
  assert(info.startedAt >= before && info.startedAt <= Date.now())
  assert(info.endAt >= before + 600_000 && info.endAt <= Date.now() + 600_000)
  assert.equal(await sh(sandbox, 'touch mark; nproc'), `${info.cpuCount}`)
  assert(await (await Sandbox.connect(sandboxId)).files.exists('mark'))

  assert.equal(await Sandbox.kill(sandboxId), true)
  assert.equal(await Sandbox.kill(sandboxId), false)
  await assert.rejects(Sandbox.getInfo(sandboxId), /not found/)
  await assert.rejects(Sandbox.connect(sandboxId), /not found/)
  assert.deepEqual(await eventTypes(sandboxId), ['created', 'killed'])
})

sandboxTest('connect only extends a timeout; setTimeout also shortens it', async (sandbox) => {
  const { sandboxId } = sandbox
  await assertEndsIn(sandbox, 900_000, () => Sandbox.connect(sandboxId, { timeoutMs: 900_000 }))
  const { endAt } = await sandbox.getInfo()
  await Sandbox.connect(sandboxId, { timeoutMs: 1000 })
  assert.deepEqual((await sandbox.getInfo()).endAt, endAt)
  await assertEndsIn(sandbox, 200_000, () => sandbox.setTimeout(200_000))

  const before = Date.now()
  await sandbox.setTimeout(1000)
  await until('its timeout', async () => !(await sandbox.isRunning()))
  const [last] = await get(shared, `/events/sandboxes/${sandboxId}`)
  assert.match(last.eventData.message, /timeout passed/)
  assert(new Date(last.timestamp) >= before + 1000)
  assert.deepEqual(await eventTypes(sandboxId), ['created', 'updated', 'updated', 'killed'])
})

test('listings have filters, an order and pages', async (t) => {
  const tenant = await newTenant()
  const odd = { 'a&b=c': '100% +é' }
  const sandboxes = []
  for (const metadata of [{ kind: 'x' }, { kind: 'y', ...odd }, { kind: 'x', ...odd }])
    sandboxes.push(await createSandbox(t, { ...tenant.options, metadata }))
  const [a, b, c] = sandboxes.map((sandbox) => sandbox.sandboxId)

  async function pages(options) {
    const result = []
    for (const list = Sandbox.list({ ...tenant.options, ...options }); list.hasNext;)
      result.push((await list.nextItems()).map((item) => item.sandboxId))
    return result
  }
  assert.deepEqual(await pages(), [[c, b, a]])
  assert.deepEqual(await pages({ limit: 2 }), [[c, b], [a]])
  assert.deepEqual(await pages({ limit: 3 }), [[c, b, a]])
  assert.deepEqual(await pages({ limit: 1, query: { metadata: { kind: 'x' } } }), [[c], [a]])
  assert.deepEqual(await pages({ query: { metadata: odd } }), [[c, b]])
  assert.deepEqual(await pages({ query: { metadata: { kind: 'x', ...odd } } }), [[c]])
  assert.deepEqual(await pages({ query: { state: ['paused'] } }), [[]])
  assert.deepEqual(await pages({ query: { state: ['paused', 'running'] } }), [[c, b, a]])

  const between = new Date((await sandboxes[0].getInfo()).startedAt.getTime() + 1).toISOString()
  assert.deepEqual(await listed(tenant, `startedAfter=${between}`), [c, b])
  assert.deepEqual(await listed(tenant, 'template=base&order=asc'), [a, b, c])
  assert.deepEqual(await listed(tenant, 'template=other'), [])

  // A page follows on even if the sandbox that ended the last one is gone.
  const { headers } = await api(tenant, 'GET', '/v2/sandboxes?order=asc&limit=2')
  await sandboxes[1].kill()
  assert.deepEqual(await listed(tenant, `order=asc&nextToken=${headers['x-next-token']}`), [c])
  assert.equal((await get(tenant, '/sandboxes')).length, 2)

  for (const name of ['limit', 'order', 'state', 'nextToken', 'startedAfter', 'metadata'])
    assertRefused(await api(tenant, 'GET', `/v2/sandboxes?${name}=x`), 400, new RegExp(name))
})

test('creates with one Idempotency-Key make one sandbox for each tenant', async () => {
  const [tenant, other] = [await newTenant(), await newTenant()]
  const create = ({ key }) =>
    request(shared, '/v2/sandboxes', {
      headers: { 'x-api-key': key, 'idempotency-key': 'once' },
      body: JSON.stringify(BASE),
    })
  const responses = await Promise.all([tenant, tenant, tenant, other].map(create))
  const [id, second, third, foreign] = responses.map((response) => response.json().sandboxID)
  assert.deepEqual([second, third], [id, id])
  assert.deepEqual(await listed(tenant), [id])
  assert.deepEqual(await listed(other), [foreign])

  await Sandbox.kill(foreign, other.options)
  await Sandbox.kill(id, tenant.options)
  assertRefused(await create(tenant), 409, /Idempotency-Key/)
})

test('a create whose caller has left leaves no sandbox', async (t) => {
  const tenant = await newTenant()
  const body = JSON.stringify({ ...BASE, timeout: 3600 })
  const socket = net.connect(shared.port, '127.0.0.1')
  await once(socket, 'connect')
  socket.end(
    `POST /v2/sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: ${tenant.key}\r\n` +
      `Content-Length: ${body.length}\r\n\r\n${body}`,
    () => socket.destroy(),
  )
  // This one begins later, and gives the first the time to show.
  const { sandboxId } = await createSandbox(t, tenant.options)
  assert.equal(await settled('the listing', async () => `${await listed(tenant)}`), sandboxId)
})

sandboxTest('metrics and logs', async (sandbox) => {
  const { sandboxId } = sandbox
  const info = await sandbox.getInfo()
  const metric = await until('a metric', async () => (await sandbox.getMetrics()).at(-1))
  assert.equal(metric.cpuCount, info.cpuCount)
  assert(metric.memUsed > 0 && metric.memUsed < metric.memTotal)
  assert(metric.memTotal <= info.memoryMB * MIB && metric.diskUsed < metric.diskTotal)
  assert(metric.timestamp > info.startedAt - 2000)
  assert.deepEqual(await get(shared, `/sandboxes/${sandboxId}/metrics?end=1`), [])
  const latest = await get(shared, `/sandboxes/metrics?sandbox_ids=${sandboxId},unknown`)
  assert.deepEqual(Object.keys(latest.sandboxes), [sandboxId])

  await sandbox.setTimeout(123_000)
  const logs = async (query) => (await get(shared, `/v2/sandboxes/${sandboxId}/logs?${query}`)).logs
  const all = await logs('')
  assert(all.some((entry) => entry.fields.event === 'created'))
  assert.deepEqual(await logs('direction=backward&limit=1'), all.slice(-1))
  assert.deepEqual(
    (await logs('search=123%20s')).map((entry) => entry.fields.event),
    ['updated'],
  )
  assert.deepEqual(await logs('level=error'), [])
  const older = await get(shared, `/sandboxes/${sandboxId}/logs`)
  assert.deepEqual(older.logEntries, all)
  assert.equal(JSON.parse(older.logs[0].line).message, all[0].message)
})

test('a bad create is refused with its cause, and leaves nothing', async (t) => {
  const tenant = await newTenant()
  const json = (options) => JSON.stringify({ ...BASE, ...options })
  const unsupported = (name, options) => [json(options), 400, new RegExp(`${name} is not supp`)]
  const cases = [
    ['{"templateID": "ba', 400, /not valid JSON/],
    ['['.repeat(100_000), 400, /not valid JSON/],
    [Buffer.from('{"templateID": "\xff"}', 'latin1'), 400, /not valid JSON/],
    ['[]', 400, /JSON object/],
    ['{}', 400, /templateID is missing/],
    [json({ templateID: 'absent' }), 404, /template 'absent' not found/],
    [json({ templateID: '../'.repeat(100) }), 404, /template .* not found/],
    [json({ timeout: -1 }), 400, /timeout/],
    [json({ timeout: '5' }), 400, /timeout/],
    [json({ metadata: { count: 1 } }), 400, /metadata.count/],
    [json({ metadata: { text: 'x'.repeat(70_000) } }), 400, /metadata is larger/],
    [json({ envVars: { 'A=B': '' } }), 400, /A=B/],
    [json({ envVars: { A: '\0' } }), 400, /NUL/],
    [json({ templateID: 'mcp-gateway', mcp: {} }), 404, /option mcp needs a template/],
    unsupported('iam', { iam: { tokens: {} } }),
    unsupported('egressProxy.tls', {
      network: { egressProxy: { address: 'a.test:1', tls: { enabled: true } } },
    }),
    unsupported('novelty', { novelty: 1 }),
    unsupported('novelty', { network: { novelty: 1 } }),
  ]
  const headers = { 'x-api-key': tenant.key }
  for (const [body, status, message] of cases)
    await t.test(message.source, async () =>
      assertRefused(await request(shared, '/v2/sandboxes', { headers, body }), status, message),
    )
  assert.deepEqual(await listed(tenant), [])
})

test('malformed HTTP and oversized bodies are refused', async () => {
  const head = `POST /v2/sandboxes HTTP/1.1\r\nHost: localhost\r\nX-API-Key: ${shared.key}\r\n`
  const cases = [
    ['NONSENSE\r\n\r\n', 400],
    [`${head}Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}`, 400],
    [`${head}Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n`, 400],
    [`${head}Folded: a\r\n b\r\n\r\n`, 400],
    [`${head}Transfer-Encoding: chunked\r\n\r\nzz\r\n`, 400],
    [`${head}Long: ${'x'.repeat(200_000)}\r\n\r\n`, 431],
    [`${head}Connection: close\r\nContent-Length: ${2 * MIB}\r\n\r\n${' '.repeat(2 * MIB)}`, 413],
  ]
  for (const [bytes, status] of cases) {
    const socket = net.connect(shared.port, '127.0.0.1')
    socket.write(bytes)
    const response = await text(socket)
    assert.match(response, new RegExp(`^HTTP/1.1 ${status} `), bytes.slice(0, 200))
    assert(!response.includes(shared.key))
  }
})

sandboxTest(
  "to a wrong key or another tenant, a sandbox is like one that isn't",
  async (sandbox) => {
    const { sandboxId } = sandbox
    const stranger = await newTenant()
    const absent = 'a'.repeat(sandboxId.length)
    const before = await sandbox.getInfo()
    const routes = [
      ['GET', '/sandboxes/*'],
      ['GET', '/sandboxes/*/metrics'],
      ['GET', '/sandboxes/*/logs'],
      ['GET', '/v2/sandboxes/*/logs'],
      ['GET', '/events/sandboxes/*'],
      ['GET', '/space/v1/sandboxes/*'],
      ['POST', '/sandboxes/*/connect', { timeout: 9999 }],
      ['POST', '/v2/sandboxes/*/connect', { timeout: 9999 }],
      ['POST', '/sandboxes/*/refreshes', { duration: 999 }],
      ['POST', '/sandboxes/*/timeout', { timeout: 0 }],
      ['DELETE', '/sandboxes/*'],
    ]
    for (const [method, route, body] of routes) {
      const ask = (key, id) => api({ ...stranger, key }, method, route.replace('*', id), body)
      const [foreign, missing] = [
        await ask(stranger.key, sandboxId),
        await ask(stranger.key, absent),
      ]
      assertRefused(foreign, 404, /not found/)
      assert.equal(foreign.text.replace(sandboxId, absent), missing.text)
      assertRefused(await ask(`e2b_${'0'.repeat(40)}`, sandboxId), 401, /not valid/)
      assertRefused(await ask(sandbox.envdAccessToken, sandboxId), 401, /not valid/)
      assertRefused(await ask('', sandboxId), 401, /X-API-Key/)
    }
    assert.deepEqual(await listed(stranger), [])
    assert.deepEqual(await get(stranger, '/sandboxes'), [])
    assert.deepEqual(await get(stranger, `/sandboxes/metrics?sandbox_ids=${sandboxId}`), {
      sandboxes: {},
    })
    assert.deepEqual(await sandbox.getInfo(), before)
    assert.equal((await api(shared, 'POST', '/space/v1/keys', { tenant: 'default' })).status, 404)
  },
)

test('the database holds the hash of a key, and neither it nor the log holds the key', async () => {
  const { key } = await newTenant()
  // The write-ahead log first, as its pages may move into the database meanwhile.
  const stored = ['space.db-wal', 'space.db']
    .map((name) => fs.readFileSync(`${shared.dir}/control/${name}`, 'latin1'))
    .join()
  assert(stored.includes(createHash('sha256').update(key).digest('hex')))
  for (const secret of [key, shared.key]) assert(!(stored + shared.log()).includes(secret.slice(4)))
})
