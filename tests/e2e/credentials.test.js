// Credentials on their way from the store into a guest's requests.
import assert from 'node:assert/strict'

import {
  admin,
  CREDENTIALS,
  curl,
  echoService,
  egressApi,
  newValue,
} from './support/credentials.js'
import { api } from './support/http.js'
import { createSandbox, sh, shared, test, until } from './support/sandbox.js'
import { Secret } from './support/sdk.js'
import { newTenant, spaceApi } from './support/snapshots.js'

test('credentials', async (t) => {
  const tenant = await newTenant()
  const egress = egressApi(tenant)
  const sandbox = await createSandbox(t, tenant.options)
  const { sandboxId } = sandbox

  /** What the service saw of a request that must succeed. */
  async function sent(service, words = '', from = sandbox) {
    const { status, body } = await curl(from, `${service.url}/${words}`)
    assert.equal(status, 200, body)
    return { ...service.seen.at(-1), echo: body }
  }

  async function assertRefused(service, status, message) {
    const before = service.seen.length
    const response = await curl(sandbox, service.url)
    assert.deepEqual([response.status, service.seen.length], [status, before], response.body)
    assert.match(response.body, message)
  }

  await t.test('the narrowest scope wins, and each change holds for the next request', async () => {
    const service = await echoService('scopes')
    const bearer = async (from) => (await sent(service, '', from)).headers.authorization?.slice(7)
    const [wide, own, narrow, rotated] = Array.from({ length: 4 }, newValue)
    const services = [service.name]
    await admin(shared, 'POST', CREDENTIALS, { name: tenant.name, value: wide, services })
    assert.equal(await bearer(), wide)
    await egress.create({ name: 'own', value: own, services })
    assert.equal(await bearer(), own)
    const { id } = await egress.create({
      name: 'narrow',
      value: narrow,
      services,
      sandbox: sandboxId,
    })
    const [fork] = await spaceApi(tenant).fork(t, sandbox, 1)
    assert.equal(await bearer(fork), narrow)
    await egress.change(id, { value: rotated })
    assert.equal(await bearer(fork), rotated)
    await egress.remove(id)
    assert.equal(await bearer(fork), own)

    await egress.remove('own')
    await admin(shared, 'DELETE', `${CREDENTIALS}/${tenant.name}`)
    const issuer = await sh(sandbox, `curl -ksv ${service.url} 2>&1 | grep issuer`)
    assert.match(issuer, /Test hosts/, 'it is no longer intercepted')
    assert.equal(service.seen.at(-1).headers.authorization, undefined)

    const uses = await egress.audit({ type: 'credential.used', credential: id, order: 'asc' })
    assert.deepEqual(
      uses.map((use) => [use.sandbox, use.host, use.version]),
      [1, 2].map((version) => [fork.sandboxId, service.name, version]),
    )
  })

  await t.test('go into basic auth, a query and a login form, and never come back', async () => {
    const service = await echoService('methods')
    const values = { basic: newValue(), query: `${newValue()} &+`, field: `${newValue()}"&=` }
    const settings = {
      basic: { inject: { type: 'basic', username: 'me' } },
      query: { inject: { type: 'query', name: 'key' } },
      field: { inject: { type: 'field', name: 'pass', placeholder: 'X' }, paths: ['/login'] },
    }
    for (const [name, value] of Object.entries(values))
      await egress.create({ name, value, services: [service.name], ...settings[name] })

    const login = await sent(service, `login?a=b -d 'user=X&pass=X'`)
    const basic = btoa(`me:${values.basic}`)
    assert.equal(login.headers.authorization, `Basic ${basic}`)
    const query = new URL(login.url, service.url).searchParams
    assert.deepEqual(Object.fromEntries(query), { a: 'b', key: values.query })
    const form = Object.fromEntries(new URLSearchParams(login.body))
    assert.deepEqual(form, { user: 'X', pass: values.field })
    for (const secret of [basic, ...Object.values(values).map((value) => value.slice(0, 36))])
      assert(!login.echo.includes(secret), login.echo)

    assert.equal((await sent(service, `comment -d pass=X`)).body, 'pass=X')
    await curl(sandbox, `http://${service.name}/login -d pass=X`)
    assert.doesNotMatch(JSON.stringify(service.seen.at(-1)), /key-|Basic/)
  })

  await t.test("E2B's transforms set literal values and secrets", async () => {
    const service = await echoService('transforms')
    const headers = { 'X-Plain': 'as-it-is', 'X-Key': `Token ${Secret.fill('Later')}` }
    await sandbox.updateNetwork({ rules: { [service.name]: [{ transform: { headers } }] } })
    await assertRefused(service, 403, /credential later was not found/)

    const value = newValue()
    await Secret.create('later', value, tenant.options)
    const { headers: seen, echo } = await sent(service, ` -H 'X-Key: own'`)
    assert.deepEqual([seen['x-plain'], seen['x-key']], ['as-it-is', `Token ${value}`])
    assert(echo.includes('as-it-is') && !echo.includes(value))
  })

  await t.test('a rate limit and an expiry end a request, and say so', async () => {
    const service = await echoService('limits')
    const services = [service.name]
    await egress.create({ name: 'scarce', value: newValue(), services, requestsPerMinute: 1 })
    await sent(service)
    await assertRefused(service, 429, /credential scarce is over its rate limit/)
    await egress.change('scarce', { requestsPerMinute: null, expiresAt: new Date().toISOString() })
    await assertRefused(service, 403, /credential scarce has expired/)
    assert.equal((await egress.audit({ credential: 'scarce', allowed: false })).length, 2)
  })

  await t.test("a denial names its rule, in the audit log and the sandbox's own", async () => {
    const { name } = await echoService('denied')
    const rule = { action: 'deny', name: 'no plain HTTP', hosts: [name], ports: ['80'] }
    await egress.setNetwork(sandbox, { rules: [rule] })
    await sh(sandbox, `! curl -sf http://${name}/`)
    const query = { sandbox: sandboxId, host: name, allowed: false }
    const entry = await until('the denial', async () => (await egress.audit(query))[0])
    assert.deepEqual([entry.rule, entry.port], [rule.name, 80])
    const { text } = await api(tenant, 'GET', `/v2/sandboxes/${sandboxId}/logs?level=warn`)
    assert.match(text, new RegExp(`denied [^"]*${name} port 80: no plain HTTP`))
  })
})
