import assert from 'node:assert/strict'
import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import tls from 'node:tls'

import { selfSigned } from './support/certificate.js'
import { Installation } from './support/installation.js'
import { createSandbox, sh, shared, test, until } from './support/sandbox.js'

async function handshake(installation, options) {
  const socket = tls.connect({ host: '127.0.0.1', port: installation.port, ...options })
  await once(socket, 'secureConnect')
  const result = {
    protocol: socket.alpnProtocol,
    fingerprint: socket.getPeerX509Certificate().fingerprint256,
  }
  socket.end()
  return result
}

test('the generated certificate holds for our names, and no others', async () => {
  const ca = fs.readFileSync(`${shared.dir}/authority.pem`)
  const domain = shared.env.E2B_DOMAIN.split(':')[0]
  for (const servername of [undefined, 'localhost', domain, `api.${domain}`, `80-abc.${domain}`])
    await handshake(shared, { ca, servername })
  await assert.rejects(handshake(shared, { ca, servername: 'other.test' }), {
    code: 'ERR_TLS_CERT_ALTNAME_INVALID',
  })
})

test('the listener prefers HTTP/2, and also speaks HTTP/1.1', async () => {
  assert.equal((await handshake(shared, { ALPNProtocols: ['http/1.1', 'h2'] })).protocol, 'h2')
  assert.equal((await handshake(shared, { ALPNProtocols: ['http/1.1'] })).protocol, 'http/1.1')
})

test('the SDK works over TLS with what `space env --tls` prints', async (t) => {
  const { E2B_API_URL: apiUrl, E2B_SANDBOX_URL: sandboxUrl } = await shared.variables('--tls')
  assert.match(`${apiUrl} ${sandboxUrl}`, /^https:\S+ https:/)
  const sandbox = await createSandbox(t, { apiUrl, sandboxUrl })
  const content = 'line\n'.repeat(1_000_000)
  await sandbox.files.write('file', content)
  assert((await sandbox.files.read('file')) === content)
  assert.equal(await sh(sandbox, 'wc -l <file'), '1000000')
})

test('a renewed certificate loads without a restart, and a broken one is ignored', async (t) => {
  const domain = 'sandboxes.test'
  const [first, second, third] = [1, 2, 3].map(() => selfSigned(domain))
  const folder = fs.mkdtempSync('/var/tmp/space-certificate-')
  t.after(() => fs.rmSync(folder, { recursive: true }))
  function install(name, pem) {
    fs.writeFileSync(`${folder}/new`, pem, { mode: 0o600 })
    fs.renameSync(`${folder}/new`, `${folder}/${name}`)
  }
  install('chain', first)
  install('key', first)

  const installation = await Installation.start(
    t,
    `
[api]
domain = ${domain}
certificate = ${folder}/chain
private_key = ${folder}/key
[node]
pool_size = 0
`,
  )
  async function serves(pem) {
    const options = { rejectUnauthorized: false }
    return (
      (await handshake(installation, options)).fingerprint ===
      new X509Certificate(pem).fingerprint256
    )
  }
  const complaints = () => installation.log().split('keeping the old certificate').length - 1
  await handshake(installation, { ca: first, servername: `80-abc.${domain}` })

  install('chain', second)
  await until('a complaint', async () => {
    assert(await serves(first))
    return complaints() > 0
  })
  for (let check = 0; check < 2; check++) {
    await sleep(1100)
    assert(await serves(first))
  }
  assert.equal(complaints(), 1)

  install('key', second)
  await until('the renewal', () => serves(second))
  install('key', third)
  install('chain', third)
  await until('the next renewal', () => serves(third))
})
