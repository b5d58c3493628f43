// The calls for network policies, credentials and the audit log, with no traffic from a guest.
import assert from 'node:assert/strict'

import { admin, CREDENTIALS, egressApi, newValue } from './support/credentials.js'
import { api, request } from './support/http.js'
import { untried } from './support/openapi.js'
import { inParallel, shared, test } from './support/sandbox.js'
import { Sandbox, Secret } from './support/sdk.js'
import { must, newTenant, spaceApi } from './support/snapshots.js'

const ALL = '0.0.0.0/0'
const HIDDEN = '[hidden]'

/** For bodies whose fault the document cannot express, and those that are no JSON. */
async function refusal(tenant, method, target, value) {
  const body = typeof value === 'string' ? value : JSON.stringify(value)
  const headers = { 'x-api-key': tenant.key }
  const response = await request(tenant, target, { method, headers, body })
  assert.equal(response.status, 400, `${body} gave ${response.text}`)
  return response.json().message
}

test('network policies', async (t) => {
  const tenant = await newTenant()
  const [egress, space] = [egressApi(tenant), spaceApi(tenant)]
  const [literal, password] = [newValue(), newValue()]
  const named = `Bearer ${Secret.fill('token')}`
  const rules = (value) => ({ 'a.test': [{ transform: { headers: { A: value, B: named } } }] })
  const proxy = { address: 'proxy.test:1080', username: 'me' }
  const lists = { allowOut: ['a.test', '10.1.0.0/16'], denyOut: [ALL], dnsServers: ['10.1.0.1'] }
  const network = { ...lists, rules: rules(literal), egressProxy: { ...proxy, password } }
  // Over HTTP, since the older SDK leaves dnsServers out.
  const wish = { templateID: 'base', timeout: 600, network }
  const { sandboxID: id } = await must(tenant, 'POST', '/v2/sandboxes', wish)
  const sandbox = await Sandbox.connect(id, tenant.options)
  t.after(() => sandbox.kill())
  const shown = async () => (await api(tenant, 'GET', `/sandboxes/${id}`)).json()

  await t.test("E2B's options come back, but for their secrets", async () => {
    const { allowOut, denyOut, rules: given, egressProxy } = (await sandbox.getInfo()).network
    assert.deepEqual([allowOut, denyOut], [lists.allowOut, lists.denyOut])
    assert.deepEqual([given, egressProxy], [rules(HIDDEN), proxy])
    assert.deepEqual(await egress.network(sandbox), {
      default: 'allow',
      rules: [
        { action: 'allow', name: 'allowOut[0]', hosts: ['a.test'] },
        { action: 'allow', name: 'allowOut[1]', hosts: ['10.1.0.0/16'] },
        { action: 'allow', name: 'dnsServers[0]', hosts: ['10.1.0.1'] },
        { action: 'deny', name: 'denyOut[0]', hosts: [ALL] },
      ],
      headers: { 'a.test': { A: HIDDEN, B: named } },
      proxy: { url: 'socks5://proxy.test:1080', username: 'me', password: HIDDEN },
      limits: {},
    })
  })

  await t.test('an invalid policy is refused whole, and the entry is named', async () => {
    const before = await egress.network(sandbox)
    const header = (host, headers) => ({ rules: { [host]: [{ transform: { headers } }] } })
    const e2b = [
      [{ allowOut: ['10.0.0.1', '10.0.0.0/33'] }, /^allowOut\[1\]: "10.0.0.0\/33"/],
      [{ denyOut: ['https://a.test/'] }, /^denyOut\[0\]/],
      [{ denyOut: [7] }, /denyOut\[0\] must be a string/],
      [{ allowOut: ['a.test'] }, /add ALL_TRAFFIC/],
      [{ dnsServers: ['dns.test'] }, /dnsServers: "dns.test"/],
      [header('*', { A: 'b' }), /"\*" is not a name/],
      [header('b.test', { Host: 'c.test' }), /b.test: the header Host/],
      [header('b.test', { A: `${literal}\r\nB: c` }), /b.test: A: .*line break/],
      [header('b.test', { A: '${e2b.secrets.open' }), /placeholder/],
      [header('b.test', { A: '${e2b.identity.tokens.aws}' }), /iam/],
      [header('b.test', { A: HIDDEN }), /there is none/],
      [{ rules: { 'b.test': [], 'B.test:443': [] } }, /twice/],
      [{ egressProxy: { address: `me:${password}@proxy.test:1080` } }, /proxy/],
      [{ httpsPorts: [443] }, /httpsPorts is not supported/],
    ].map((row) => [`/sandboxes/${id}/network`, ...row])
    const second = (rule) => ({ rules: [{ action: 'allow' }, { action: 'deny', ...rule }] })
    const own = [
      [second({ action: null }), /^rules\[1\]: .*action/],
      [second({ ports: ['9-1'] }), /^rules\[1\]: "9-1"/],
      [second({ name: 'writes', paths: ['a'] }), /^writes: "a"/],
      [second({ hosts: [] }), /^rules\[1\]: hosts is empty/],
      [second({ host: 'a.test' }), /^rules\[1\]: .*host is not supported/],
      [{ rules: Array(1025).fill({ action: 'deny' }) }, /1024 rules/],
      [{ limits: { connections: 0 } }, /connections/],
      [{ proxy: { ...before.proxy, url: 'socks5://other.test:1080' } }, /there is none/],
    ].map((row) => [`/space/v1/sandboxes/${id}/network`, ...row])
    for (const [target, body, expected] of [...e2b, ...own]) {
      const message = await refusal(tenant, 'PUT', target, body)
      assert.match(message, expected)
      assert(!message.includes(literal) && !message.includes(password))
    }
    assert.deepEqual(await egress.network(sandbox), before)
  })

  await t.test('what was read can be written back', async () => {
    const policy = { ...(await egress.network(sandbox)), limits: { connections: 9 } }
    assert.deepEqual(await egress.setNetwork(sandbox, policy), policy)
  })

  await t.test('a fork inherits, a rollback keeps, and a snapshot passes on nothing', async () => {
    const snapshot = await space.snapshot(sandbox, 'full')
    await sandbox.updateNetwork({ allowInternetAccess: false })
    const closed = await egress.network(sandbox)
    assert.deepEqual([closed.headers, closed.proxy, closed.limits], [{}, null, { connections: 9 }])
    assert.equal((await shown()).allowInternetAccess, false)

    await space.rollback(sandbox, snapshot.id)
    const [fork] = await space.fork(t, sandbox, 1)
    const child = await space.createFrom(t, snapshot.id)
    assert.deepEqual([await egress.network(sandbox), await egress.network(fork)], [closed, closed])
    assert.deepEqual((await egress.network(child)).rules, [])
    await space.remove(snapshot.id)
  })

  await t.test('each change is in the audit log, and no secret is', async () => {
    const entries = await egress.audit({ sandbox: id, type: 'policy', order: 'asc' })
    assert.deepEqual(
      entries.map(({ details }) => details.rules.length),
      [4, 4, 1],
    )
    assert.doesNotMatch(JSON.stringify(entries), new RegExp(`${literal}|${password}|sealed`))
  })

  await t.test("a sandbox's credential lasts as long as the last fork that holds it", async () => {
    const { id: early } = await egress.create({ name: 'early', value: newValue(), sandbox: id })
    const [fork] = await space.fork(t, sandbox, 1)
    const { id: late } = await egress.create({ name: 'late', value: newValue(), sandbox: id })
    const held = async ({ sandboxId }) =>
      (await egress.list({ sandbox: sandboxId })).map(({ name }) => name)
    assert.deepEqual([await held(sandbox), await held(fork)], [['late', 'early'], ['early']])
    assert.deepEqual(await egress.list(), [])

    const stranger = egressApi(await newTenant())
    for (const call of [
      () => stranger.network(sandbox),
      () => stranger.setNetwork(sandbox, {}),
      () => stranger.list({ sandbox: id }),
      () => stranger.create({ name: 'a', value: 'b', sandbox: id }),
      () => stranger.get(early),
      () => stranger.change(early, { services: ['theirs.test'] }),
      () => stranger.remove(early),
    ])
      await assert.rejects(call, { status: 404 })
    assert.deepEqual(await stranger.audit({ sandbox: id }), [])

    await sandbox.kill()
    await assert.rejects(egress.get(late), { status: 404 })
    assert.equal((await egress.get(early)).scope, 'sandbox')
    await Sandbox.kill(fork.sandboxId, tenant.options)
    await assert.rejects(egress.get(early), { status: 404 })
  })
})

test("E2B's secrets", async () => {
  const { options } = await newTenant()
  const made = await Secret.create('My-Key', newValue(), { ...options, metadata: { a: 'b' } })
  assert.deepEqual([made.name, made.version, made.metadata], ['my-key', 1, { a: 'b' }])
  await assert.rejects(Secret.create('my-KEY', 'other', options), /already exists/)

  const updated = await Secret.update('MY-KEY', 'two\nlines', options)
  assert.deepEqual([updated.secretId, updated.version], [made.secretId, 2])
  assert.deepEqual(await Secret.getInfo(made.secretId, options), updated)
  assert.deepEqual(updated.metadata, { a: 'b' })

  await inParallel(4, 4, (index) => Secret.create(`more-${index}`, newValue(), options))
  const pages = []
  for (const all = Secret.list({ ...options, limit: 2 }); all.hasNext;)
    pages.push((await all.nextItems()).map(({ name }) => name))
  assert.deepEqual([pages.length, new Set(pages.flat()).size], [3, 5])

  assert.equal(await Secret.destroy('my-key', options), true)
  assert.equal(await Secret.destroy('my-key', options), false)
  assert.equal(await Secret.exists(made.secretId, options), false)
})

test('a credential has versions and settings, and a history', async () => {
  const egress = egressApi(await newTenant())
  const expiresAt = '2040-01-31T12:00:00.123Z'
  const services = ['API.example.test:443', '*.example.test:8443']
  const made = await egress.create({ name: 'api', value: newValue(), services, expiresAt })
  assert.deepEqual(made.services, ['api.example.test', '*.example.test:8443'])
  assert.deepEqual(made.inject, { type: 'header', name: 'Authorization', format: 'Bearer {value}' })

  for (let i = 0; i < 11; i++) await egress.change('api', { value: newValue() })
  assert.equal((await egress.change('api', { version: 3 })).expiresAt, expiresAt)
  for (const version of [2, 13]) await assert.rejects(egress.change('api', { version }), /version/)
  const versions = await egress.versions(made.id)
  assert.deepEqual([versions.length, versions[0].version, versions[9].current], [10, 12, true])
  assert.equal((await egress.change('api', { expiresAt: null })).expiresAt, null)
  await egress.remove('api')

  const history = await egress.audit({ credential: made.id, order: 'asc' })
  assert.deepEqual(
    history.slice(-4).map(({ type, version }) => `${type} ${version}`),
    ['rotated 12', 'rotated 3', 'updated 3', 'deleted 3'].map((end) => `credential.${end}`),
  )
  assert.equal(history[0].type, 'credential.created')
})

test('a faulty credential is refused, and no error shows its value', async () => {
  const tenant = await newTenant()
  const value = 'hunter2-hunter2'
  const served = { name: 'a', value, services: ['a.test'] }
  for (const [body, expected] of [
    [{ value }, /^name must/],
    [{ name: 'sec_a', value }, /^name must/],
    [{ name: 'a' }, /^value must/],
    [{ name: 'a', value: value.repeat(3000) }, /32 KiB/],
    [{ name: 'a', value, inject: { type: 'basic' } }, /inject needs services/],
    [{ ...served, value: `${value}\r\n` }, /line break/],
    [{ ...served, sandbox: '' }, /sandbox is empty/],
    [{ ...served, services: [] }, /services is empty/],
    [{ ...served, services: ['https://a.test'] }, /^services: "https/],
    [{ ...served, inject: { name: 'A', format: value } }, /^inject: format must/],
    [{ ...served, inject: { type: 'query' } }, /^inject: name is missing/],
    [{ ...served, inject: { type: 'query', name: 'a', format: 'b' } }, /format is not supported/],
    [{ ...served, inject: { type: 'field', name: 'password' } }, /paths/],
    [{ ...served, expiresAt: 'tomorrow' }, /^expiresAt/],
    [`{"name": "a", "value" "${value}"}`, /not valid JSON/],
  ]) {
    const message = await refusal(tenant, 'POST', CREDENTIALS, body)
    assert.match(message, expected)
    assert.doesNotMatch(message, /hunter/)
  }
  assert.deepEqual(await egressApi(tenant).audit(), [])
})

test("only the operator sees and changes the installation's credentials", async () => {
  const credential = { name: 'operator-api-test', value: newValue() }
  assert.match((await admin(shared, 'POST', CREDENTIALS, credential)).text, /needs services/)
  const services = ['operator-api.test']
  const made = (await admin(shared, 'POST', CREDENTIALS, { ...credential, services })).json()
  assert.equal(made.scope, 'installation')
  const egress = egressApi(await newTenant())
  for (const name of [made.id, made.name]) await assert.rejects(egress.get(name), { status: 404 })
  assert.deepEqual([await egress.list(), await egress.audit()], [[], []])
  assert.equal((await admin(shared, 'DELETE', `${CREDENTIALS}/${made.name}`)).status, 204)
  const history = await admin(shared, 'GET', `/space/v1/audit?credential=${made.id}`)
  assert.equal(history.json().length, 2)
})

test('the audit log is filtered, paged and exported', async () => {
  const tenant = await newTenant()
  const egress = egressApi(tenant)
  const metadata = { padding: 'x'.repeat(8000) }
  await inParallel(40, 4, (index) => egress.create({ name: `n${index}`, value: 'v', metadata }))
  const all = await egress.audit({ order: 'asc' })
  assert.equal(all.length, 40)
  assert.deepEqual(await egress.audit(), all.toReversed())

  const first = await api(tenant, 'GET', '/space/v1/audit?order=asc&limit=30')
  const rest = await egress.audit({ order: 'asc', nextToken: first.headers['x-next-token'] })
  assert.deepEqual([...first.json(), ...rest], all)

  const { time } = all[20]
  const parts = [{ before: time }, { since: time }].map((q) => egress.audit({ ...q, order: 'asc' }))
  assert.deepEqual((await Promise.all(parts)).flat(), all)
  for (const query of [{ allowed: false }, { type: 'network' }, { host: 'a.test' }])
    assert.deepEqual(await egress.audit(query), [])
  for (const query of ['type=cred', 'since=yesterday', 'sandboxID=a', `tenant=${tenant.name}`])
    assert.match(
      await refusal(tenant, 'GET', `/space/v1/audit?${query}`),
      RegExp(query.split('=')[0]),
    )

  for (const query of ['', '?limit=7']) {
    const { text } = await api(tenant, 'GET', `/space/v1/audit/export${query}`)
    assert.equal(text, all.map((entry) => `${JSON.stringify(entry)}\n`).join(''))
  }
})

test('the tests above have had a success from every operation', () => {
  assert.deepEqual(untried('network'), [])
})
