// Space's own API against docs/openapi.json: every route, with good, bad and foreign requests.
import assert from 'node:assert/strict'
import fs from 'node:fs'

import { api } from './support/http.js'
import { operations, untried } from './support/openapi.js'
import { shared, test } from './support/sandbox.js'
import { Sandbox } from './support/sdk.js'
import { assertNotes, must, newTenant, spaceApi } from './support/snapshots.js'

const TENANT_POLICY = '/space/v1/policy'
const TEMPLATE_POLICY = '/space/v1/templates/base/policy'

const tenant = await newTenant()
const space = spaceApi(tenant)

test('the document has the routes that the server has', () => {
  const folder = `${import.meta.dirname}/../../src/control`
  const source = fs
    .readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith('.c') && name !== 'api_admin.c')
    .map((name) => fs.readFileSync(`${folder}/${name}`, 'utf8'))
    .join('')
  const served = [...source.matchAll(/\{"([A-Z]+)", "(\/space\/v1\/.*?)"/g)]
  assert.deepEqual(
    operations.map(({ method, path }) => `${method} ${path.replace(/\{\w+\}/, '*')}`).sort(),
    served.map(([, method, path]) => `${method} ${path}`).sort(),
  )
})

test("a sandbox's settings beat its template's, which beat its tenant's", async (t) => {
  const earlier = await space.create(t)
  const defaults = (await space.describe(earlier)).policy
  assert.deepEqual([defaults.diskSnapshotSeconds, defaults.checkpointSeconds], [60, 600])

  const ofTenant = { onTimeout: 'pause', checkpointSeconds: 1000, snapshotBudgetMiB: 100 }
  const ofTemplate = { checkpointSeconds: 2000, expireAfterSeconds: 3000 }
  assert.deepEqual(await must(tenant, 'PUT', TENANT_POLICY, ofTenant), ofTenant)
  assert.deepEqual(await must(tenant, 'PUT', TEMPLATE_POLICY, ofTemplate), ofTemplate)
  assert.deepEqual(await must(tenant, 'GET', TENANT_POLICY), ofTenant)
  assert.deepEqual(await must(tenant, 'GET', TEMPLATE_POLICY), ofTemplate)
  const stranger = await newTenant()
  for (const path of [TENANT_POLICY, TEMPLATE_POLICY])
    assert.deepEqual(await must(stranger, 'GET', path), {})

  const inherited = { ...defaults, ...ofTenant, ...ofTemplate }
  assert.deepEqual((await space.describe(await space.create(t))).policy, inherited)
  const particular = await space.create(t, { lifecycle: { onTimeout: 'kill' } })
  const { policy } = await space.setPolicy(particular, { checkpointSeconds: 0 })
  assert.deepEqual(policy, { ...inherited, onTimeout: 'kill', checkpointSeconds: 0 })
  assert.deepEqual((await space.describe(earlier)).policy, defaults)

  for (const path of [TENANT_POLICY, TEMPLATE_POLICY])
    assert.deepEqual(await must(tenant, 'PUT', path, {}), {})
})

test('a bad request names its fault and changes nothing', async (t) => {
  const sandbox = await space.create(t)
  const foreign = await space.snapshot(await space.create(t), 'disk')
  const before = await space.describe(sandbox)
  const own = `/space/v1/sandboxes/${sandbox.sandboxId}`
  const fork = `/sandboxes/${sandbox.sandboxId}/fork`

  for (const [method, path, body, status, message] of [
    ['POST', `${own}/snapshots`, { kind: 'memory' }, 400, /kind/],
    ['POST', `${own}/snapshots`, { knid: 'disk' }, 400, /knid/],
    ['POST', `${own}/snapshots`, { name: '../a' }, 400, /name/],
    ['POST', `${own}/snapshots`, { name: 'a'.repeat(129) }, 400, /name/],
    ['POST', `${own}/snapshots`, { name: 'base' }, 409, /template/],
    ['POST', `${own}/rollback`, undefined, 400, /snapshot/],
    ['POST', `${own}/rollback`, { snapshot: 7 }, 400, /snapshot/],
    ['POST', `${own}/rollback`, { snapshot: foreign.id }, 404, /snapshot/],
    ['POST', `${own}/rollback`, { snapshot: `${sandbox.sandboxId}-absent` }, 404, /absent/],
    ['POST', `${own}/rollback`, { snapshot: `${sandbox.sandboxId}-a/..` }, 404, /snapshot/],
    ['POST', `${own}/suspend`, { memory: false }, 400, /memory/],
    ['PATCH', `${own}/policy`, { autoResume: true, checkpointSeconds: -1 }, 400, /checkpoint/],
    ['PATCH', `${own}/policy`, { idlePauseSeconds: 2 ** 31 }, 400, /idlePause/],
    ['PATCH', `${own}/policy`, { onTimeout: 'sleep' }, 400, /onTimeout/],
    ['PUT', TENANT_POLICY, { autoResume: 'yes' }, 400, /autoResume/],
    ['PUT', TEMPLATE_POLICY, { timeout: 1 }, 400, /timeout/],
    ['PUT', '/space/v1/templates/absent/policy', {}, 404, /absent/],
    ['DELETE', '/space/v1/snapshots/absent', undefined, 404, /absent/],
    ['POST', fork, { count: 0 }, 400, /count/],
    ['POST', fork, { count: 101 }, 400, /count.*100/],
  ])
    await assert.rejects(must(tenant, method, path, body), { status, message }, path)

  assert.deepEqual(await space.describe(sandbox), before)
  assert.deepEqual(await space.snapshots(sandbox), [])
  await assertNotes(sandbox, '')
})

test("another tenant's key, or a wrong one, reaches no sandbox and no snapshot", async (t) => {
  const sandbox = await space.create(t)
  const { id } = await space.snapshot(sandbox, 'full', 'private')
  const stranger = await newTenant()
  const calls = [
    ...operations
      .filter(({ path }) => /\{(id|snapshot)\}/.test(path))
      .map(({ method, path, requestBody }) => [
        method,
        path.replace('{id}', sandbox.sandboxId).replace('{snapshot}', id),
        requestBody?.required ? { snapshot: id } : undefined,
      ]),
    ...['pause', 'resume', 'fork', 'snapshots'].map((verb) => [
      'POST',
      `/sandboxes/${sandbox.sandboxId}/${verb}`,
    ]),
    ...[id, 'private'].flatMap((name) => [
      ['POST', '/v2/sandboxes', { templateID: name }],
      ['DELETE', `/templates/${name}`],
      ['GET', `/templates/aliases/${name}`],
    ]),
  ]
  const impostor = { ...shared, key: `e2b_${'0'.repeat(40)}` }
  for (const call of calls) assert.equal((await api(stranger, ...call)).status, 404, `${call}`)
  for (const call of [...calls, ['GET', TENANT_POLICY], ['PUT', TEMPLATE_POLICY]])
    assert.equal((await api(impostor, ...call)).status, 401, `${call}`)

  assert.deepEqual(await Sandbox.listSnapshots(stranger.options).nextItems(), [])
  assert.equal((await space.snapshots(sandbox)).length, 1)
  assert.equal(await space.state(sandbox), 'running')
})

test('events tell the whole life of a sandbox', async (t) => {
  const sandbox = await space.create(t)
  const { id } = await space.snapshot(sandbox, 'full')
  await space.suspend(sandbox)
  await space.rollback(sandbox, id)
  await space.remove(id)
  await sandbox.kill()
  assert.deepEqual(
    (await space.events(sandbox)).map(({ type, generation }) => `${type} ${generation}`),
    ['created 1', 'checkpointed 1', 'paused 1', 'suspended 1', 'rolled_back 2', 'killed 2'],
  )
})

// One with a tag is left to the file that tests that part.
test('the tests above have had a success from every operation', () => {
  assert.deepEqual(untried(), [])
})
