// Names, tags and versions of templates. The tests run in order, on one template.
import assert from 'node:assert/strict'
import fs from 'node:fs'

import { buildWith } from './support/builds.js'
import { api } from './support/http.js'
import { sh, shared, test, until } from './support/sandbox.js'
import { e2b, Sandbox } from './support/sdk.js'
import { must, newTenant, spaceApi } from './support/snapshots.js'

const { Template } = e2b
const tenant = await newTenant()
const { options } = tenant
const space = spaceApi(tenant)
const build = buildWith(tenant)

/** Only the memory of its server knows the word. */
const saying = (word) =>
  Template()
    .fromTemplate('base')
    .setEnvs({ A: 'image', B: 'image', C: 'image' })
    .setStartCmd(
      `cd /dev/shm; mkfifo say; while :; do echo ${word} >say; echo said; sleep 0.1; done`,
      'test -p /dev/shm/say',
    )
const wordOf = (sandbox) => sh(sandbox, 'head -1 /dev/shm/say')

function stored(kind) {
  const folder = `${shared.dir}/objects/tenants/${tenant.name}/${kind}`
  return fs.existsSync(folder) ? fs.readdirSync(folder) : []
}

const first = await build(saying('one'), 'App:v1')

test('tags lead to versions, and no other tenant sees them', async (t) => {
  await assert.rejects(Sandbox.create('app', options), /'app' has no tag 'default'/)
  const assigned = await Template.assignTags('app:v1', ['default', 'Stable'], options)
  assert.deepEqual(assigned, { buildId: first.buildId, tags: ['default', 'stable'] })
  await Template.removeTags('app', 'v1', options)
  const tags = await Template.getTags(first.templateId, options)
  assert.deepEqual(tags.map(({ tag }) => tag).sort(), ['default', 'stable'])
  await assert.rejects(Sandbox.create('app:v1', options), /no tag 'v1'/)

  const sandbox = await space.createFrom(t, `app:${first.buildId}`)
  const info = await sandbox.getInfo()
  assert.deepEqual([info.templateId, info.name], [first.templateId, 'app'])
  const [listed, ...rest] = await must(tenant, 'GET', '/v2/templates')
  assert.deepEqual(
    [listed.names, listed.buildID, listed.memoryMB, listed.spawnCount, listed.public, rest],
    [['app'], first.buildId, info.memoryMB, 1, false, []],
  )
  const { builds } = await must(tenant, 'GET', '/templates/app')
  assert.deepEqual(
    builds.map(({ buildID }) => buildID),
    [first.buildId],
  )

  const other = await newTenant()
  assert.deepEqual(await must(other, 'GET', '/templates'), [])
  const refusals = [
    [other, 'POST', '/v2/sandboxes', { templateID: first.templateId }, 404, /not found/],
    [other, 'GET', '/templates/aliases/app', undefined, 404, /not found/],
    [other, 'GET', `/templates/${first.templateId}/tags`, undefined, 404, /not found/],
    [other, 'POST', '/templates/tags', { target: first.templateId, tags: ['x'] }, 404, /not found/],
    [other, 'DELETE', `/templates/${first.templateId}`, undefined, 404, /not found/],
    [tenant, 'POST', '/templates/tags', { target: 'app', tags: ['a', 'b c'] }, 400, /"b c"/],
    [tenant, 'POST', '/templates/tags', { target: 'app:none', tags: ['a'] }, 404, /no tag/],
    [tenant, 'POST', '/templates/tags', { target: 'base', tags: ['a'] }, 403, /built in/],
    [tenant, 'GET', '/templates/aliases/app:a', undefined, 404, /no tag 'a'/],
    [tenant, 'DELETE', '/templates/app:stable', undefined, 400, /without a tag/],
    [tenant, 'DELETE', '/templates/base', undefined, 403, /built in/],
    [tenant, 'PATCH', '/v2/templates/app', { public: true }, 400, /public is not supported/],
    [tenant, 'POST', `/sandboxes/${sandbox.sandboxId}/snapshots`, { name: 'app' }, 409, /template/],
  ]
  for (const [who, method, path, body, status, message] of refusals)
    await assert.rejects(must(who, method, path, body), { status, message }, `${method} ${path}`)
})

test("a command's variables beat the sandbox's, which beat the template's", async (t) => {
  await must(tenant, 'PUT', '/space/v1/templates/app/policy', { expireAfterSeconds: 4321 })
  const sandbox = await Sandbox.create('app', { ...options, envs: { B: 'sandbox', C: 'sandbox' } })
  t.after(() => sandbox.kill())
  assert.equal((await space.describe(sandbox)).policy.expireAfterSeconds, 4321)
  const [child] = await space.fork(t, sandbox, 1)
  for (const one of [sandbox, child])
    assert.equal(
      await sh(one, 'echo $A $B $C', { envs: { C: 'command' } }),
      'image sandbox command',
    )
})

test('a version outlasts its tags for as long as a sandbox or a snapshot needs it', async (t) => {
  const [running, suspended] = [await space.createFrom(t, 'app'), await space.createFrom(t, 'app')]
  const snapshot = await space.snapshot(running, 'full')
  await space.suspend(suspended)
  const [old] = stored('sandboxes/templates')

  await build(saying('two'), 'app', { tags: ['default', 'stable'] })
  const newer = await space.createFrom(t, 'app:stable')
  assert.equal(await wordOf(newer), 'two')
  await newer.kill()
  assert.equal((await api(tenant, 'DELETE', '/templates/app')).status, 204)
  assert.equal(await Template.exists('app', options), false)
  await until('the new version to go', () => stored('sandboxes/templates').length === 1)
  assert.deepEqual(stored('sandboxes/templates'), [old])

  await space.resume(suspended, true)
  assert.deepEqual([await wordOf(running), await wordOf(suspended)], ['one', 'one'])
  await Promise.all([running.kill(), suspended.kill()])
  const heir = await space.createFrom(t, snapshot.id)
  await space.remove(snapshot.id)
  await space.suspend(heir)
  await space.resume(heir, true)
  assert.equal(await wordOf(heir), 'one')

  await heir.kill()
  await until('all objects to go', () => stored('chunks').length === 0)
  assert.deepEqual(stored('sandboxes/templates'), [])
})
