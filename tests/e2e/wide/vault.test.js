// Credentials in a real Vault, and what a failure of Vault or of Space does to a change.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import fs from 'node:fs'

import { curl, echoService, egressApi, newValue } from '../support/credentials.js'
import { service } from '../support/host.js'
import { Installation } from '../support/installation.js'
import { networkConfig, TestHost } from '../support/network.js'
import { createSandbox, sh, test, until } from '../support/sandbox.js'
import { newTenant } from '../support/snapshots.js'

const ROOT_TOKEN = 'root-of-the-test'
// The one in docs/credentials.md.
const POLICY = `
  path "secret/data/space/*"     { capabilities = ["create", "read"] }
  path "secret/metadata/space/*" { capabilities = ["delete"] }`

async function startVault(t) {
  const home = fs.mkdtempSync('/var/tmp/space-vault-')
  const address = `${new TestHost('vault').address}:8200`
  const flags = ['-dev', `-dev-root-token-id=${ROOT_TOKEN}`, `-dev-listen-address=${address}`]
  const env = { PATH: process.env.PATH, HOME: home }
  const server = spawn('vault', ['server', ...flags], { env, stdio: 'ignore' })
  t.after(() => {
    server.kill('SIGKILL')
    fs.rmSync(home, { recursive: true })
  })
  async function call(method, path, value) {
    const options = { method, headers: { 'x-vault-token': ROOT_TOKEN } }
    const url = `http://${address}/v1/${path}`
    const response = await fetch(url, { ...options, body: JSON.stringify(value) })
    return response.status === 200 ? response.json() : undefined
  }
  await until('Vault', () => call('GET', 'secret/config').catch(() => false))
  await call('PUT', 'sys/policies/acl/space', { policy: POLICY })
  const { auth } = await call('POST', 'auth/token/create', { policies: ['space'], period: '1h' })
  fs.writeFileSync(`${home}/token`, `\ufeff${auth.client_token}\r\n`)
  const config = `[credentials]\nback_end = vault\nvault_address = http://${address}/\n`
  return { call, token: auth.client_token, config: `${config}vault_token_file = ${home}/token\n` }
}

test('an installation with Vault', async (t) => {
  const vault = await startVault(t)
  const config = `[node]\npool_size = 0\n${networkConfig()}${vault.config}`
  const installation = await Installation.start(t, config)
  const tenant = await newTenant(installation)
  const egress = egressApi(tenant)
  const sandbox = await createSandbox({ after() {} }, { ...tenant.options, timeoutMs: 900_000 })
  const echo = await echoService('vault-user')
  const folder = `space/tenants/${tenant.name}`
  const stored = async () => (await vault.call('LIST', `secret/metadata/${folder}`))?.data.keys
  const [first, second] = [newValue(), `${newValue()}"\\é`]

  async function bearer() {
    assert.equal((await curl(sandbox, echo.url)).status, 200)
    return Buffer.from(echo.seen.at(-1).headers.authorization.slice(7), 'latin1').toString()
  }

  await t.test('keeps each version there, and erases them with the credential', async () => {
    await egress.create({ name: 'api', value: first, services: [echo.name] })
    const { data } = await vault.call('GET', `secret/data/${folder}/${(await stored())[0]}`)
    assert.deepEqual([data.data.value, await bearer()], [first, first])
    await egress.change('api', { value: second })
    assert.deepEqual([(await stored()).length, await bearer()], [2, second])
    await egress.change('api', { version: 1 })
    assert.equal(await bearer(), first)
    await egress.remove('api')
    await until('the values to be erased', async () => !(await stored()))
  })

  await t.test('renews its token', () =>
    until('a renewal', async () => {
      const { data } = await vault.call('POST', 'auth/token/lookup', { token: vault.token })
      return data.last_renewal
    }),
  )

  await t.test('sends nothing while Vault is sealed, and says why', async () => {
    await egress.create({ name: 'api', value: first, services: [echo.name] })
    await vault.call('PUT', 'sys/seal')
    const before = echo.seen.length
    assert.match((await curl(sandbox, echo.url)).body, /credential api cannot be read/)
    assert.equal(echo.seen.length, before)
    await assert.rejects(egress.change('api', { value: second }), {
      status: 503,
      message: /sealed/,
    })
    assert.equal((await egress.get('api')).version, 1)
    assert.match(installation.log(), /Vault answered 503: it is sealed/)
    for (const secret of [first, second, vault.token]) assert(!installation.log().includes(secret))
  })

  await t.test('delivers a change of policy that a crash has cut off', async () => {
    const reach = () => sh(sandbox, `curl -sf http://${echo.name} >/dev/null; echo $?`)
    assert.equal(await reach(), '0')
    installation.expectedTrouble = /died of signal 9/
    const [node, control] = [service(installation, 'node'), service(installation, 'control')]
    process.kill(node.pid, 'SIGSTOP')
    const unanswered = assert.rejects(egress.setNetwork(sandbox, { default: 'deny' }))
    await until('the change', async () => (await egress.network(sandbox)).default === 'deny')
    control.kill()
    node.kill()
    await unanswered
    await until('the new policy', async () => (await reach().catch(() => '0')) !== '0')
  })
})
