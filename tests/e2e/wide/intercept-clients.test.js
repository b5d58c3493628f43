// A guest's own tools against intercepted hosts, with no flags.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import http2 from 'node:http2'
import https from 'node:https'
import { after } from 'node:test'

import { WebSocketServer } from 'ws'

import { egressApi, newValue } from '../support/credentials.js'
import { TestHost } from '../support/network.js'
import { createSandbox, sh, shared, test } from '../support/sandbox.js'
import { spaceApi } from '../support/snapshots.js'

const api = egressApi(shared)
const space = spaceApi(shared)
const value = newValue()
const stars = '*'.repeat(value.length)
const BUNDLE = '/etc/ssl/certs/ca-certificates.crt'

function intercept({ sandboxId }, { name }, ...ports) {
  return api.create({
    name: name.replace('.', '-'),
    value,
    services: ports.map((port) => `${name}:${port}`),
    inject: { type: 'header', name: 'X-Key', format: '{value}' },
    sandbox: sandboxId,
  })
}

const host = new TestHost('tools')
const url = `https://${host.name}`
const keys = []
await host.https((request, response) => {
  keys.push(request.headers['x-key'])
  const answers = {
    '/info/refs': ['text/plain', `${'0'.repeat(39)}1\trefs/heads/verified\n`],
    '/HEAD': ['text/plain', 'ref: refs/heads/verified\n'],
    '/verified/': ['text/html', '<a href="verified-1.0.tar.gz">verified-1.0.tar.gz</a>'],
    '/-/whoami': ['application/json', '{"username": "verified"}'],
  }
  const [type, body] = answers[request.url.split('?')[0]] ?? ['text/plain', 'verified']
  response.writeHead(200, { 'content-type': type }).end(body)
})
const sandbox = await createSandbox({ after }, { timeoutMs: 3_600_000 })
await intercept(sandbox, host, 443)
const verifies = async (where, command) => {
  keys.length = 0
  assert.match(await sh(where, command), /verified/, command)
  assert.deepEqual(new Set(keys), new Set([value]), command)
}

const python = `import ssl, urllib.request as r
assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
print(r.urlopen("${url}").read())`
const tools = {
  curl: `curl -sS ${url}`,
  git: `git ls-remote ${url}`,
  python: `python3 -c '${python}'`,
  pip: `pip index versions --disable-pip-version-check --index-url ${url} verified`,
  node: `node -e 'fetch("${url}").then((r) => r.text()).then(console.log)'`,
  npm: `npm whoami --no-update-notifier --registry ${url} --//${host.name}/:_authToken=x`,
}
for (const [name, command] of Object.entries(tools))
  test(`${name} trusts the gateway`, () => verifies(sandbox, command))

test('tools trust it under sudo, and with no environment', async () => {
  for (const name of ['curl', 'git', 'python']) await verifies(sandbox, `sudo ${tools[name]}`)
  await verifies(sandbox, `env -i ${tools.curl}`)
  const variables = 'SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS'
  const kept = await sh(sandbox, `sudo printenv ${variables}`)
  assert.deepEqual(kept.split('\n'), [BUNDLE, BUNDLE, '/etc/ssl/space-authorities.pem'])
})

test('tools trust it in a fork, and after a boot from its disk', async (t) => {
  const [child] = await space.fork(t, sandbox, 1)
  await verifies(child, tools.curl)
  const size = await sh(child, `wc -c <${BUNDLE}`)
  await space.pause(child, false)
  await space.resume(child, false)
  await verifies(child, tools.curl)
  assert.equal(await sh(child, `wc -c <${BUNDLE}`), size)
})

test('gRPC and WebSocket converse through the gateway', async () => {
  const peer = new TestHost('talk')
  // "key" is how the secret starts, so the gateway must know that the message ends there.
  const answer = (word, headers) => (`${word}` === 'tell' ? headers['x-key'] : `${word}`)
  const calls = http2.createSecureServer(peer.tls).on('stream', (stream, headers) => {
    const status = { 'grpc-status': '7', 'grpc-message': `${headers.te} ${headers['x-key']}` }
    const head = { 'content-type': 'application/grpc' }
    if (headers[':path'] === '/refuse')
      return stream.respond({ ...head, ...status }, { endStream: true })
    stream.respond(head, { waitForTrailers: true })
    stream.on('data', (message) => {
      const reply = Buffer.from(answer(message.subarray(5), headers))
      stream.write(Buffer.concat([Buffer.from([0, 0, 0, 0, reply.length]), reply]))
    })
    stream.on('end', () => stream.end()).on('wantTrailers', () => stream.sendTrailers(status))
  })
  await peer.listen(calls, 443)
  const server = await peer.listen(https.createServer(peer.tls), 8443)
  const sockets = new WebSocketServer({ server, perMessageDeflate: { threshold: 0 } })
  sockets.on('connection', (socket, { headers }) =>
    socket.on('message', (word) => {
      const reply = answer(word, headers)
      socket.send(reply.slice(0, 2), { fin: false })
      socket.ping()
      socket.send(reply.slice(2))
    }),
  )

  await intercept(sandbox, peer, 443, 8443)
  const program = fs.readFileSync(new URL('../guest/conversations.js', import.meta.url), 'utf8')
  await sandbox.files.write('conversations.js', program)
  const output = await sh(sandbox, `node --experimental-websocket conversations.js ${peer.name}`)
  assert.deepEqual(JSON.parse(output), {
    calls: [
      { replies: ['key', stars], trailer: `trailers ${stars}` },
      { replies: [], only: `trailers ${stars}` },
    ],
    chat: ['key', stars],
  })
})

test("tools trust it after the system's bundle is made anew, replaced or moved", async () => {
  // Of the system's authorities one is enough, and takes far less time.
  await sh(sandbox, `sudo sed -i '/ISRG_Root_X1/!d' /etc/ca-certificates.conf`)
  const onlyBundle = `${tools.curl} --capath /none --cacert $SSL_CERT_FILE`
  await verifies(sandbox, `sudo update-ca-certificates --fresh >/dev/null && ${onlyBundle}`)
  await sh(sandbox, `sudo cp /etc/ssl/certs/ISRG_Root_X1.pem ${BUNDLE}`)
  await verifies(sandbox, onlyBundle)

  // With no bundle, programs keep the stores that they bring.
  await sh(sandbox, `sudo rm ${BUNDLE}`)
  assert.equal(await sh(sandbox, 'echo "$SSL_CERT_FILE$REQUESTS_CA_BUNDLE"'), '')
  const redHat = '/etc/pki/ca-trust/extracted/pem'
  await sh(sandbox, `sudo install -D /etc/ssl/certs/ISRG_Root_X1.pem ${redHat}/tls-ca-bundle.pem`)
  await verifies(sandbox, `ls /etc/pki/ca-trust/source/anchors/space-* && ${onlyBundle}`)
})
