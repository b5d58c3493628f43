// Registries as they are found: with logins, redirects, faults and proxies.
import assert from 'node:assert/strict'
import { randomBytes, sign, X509Certificate } from 'node:crypto'
import fs from 'node:fs'
import http from 'node:http'
import net from 'node:net'
import path from 'node:path'

import { buildWith } from '../support/builds.js'
import { digestOf, hub, images, layer, partsOf, Registry } from '../support/images.js'
import { fromRunner, Installation } from '../support/installation.js'
import { networkConfig, TestHost } from '../support/network.js'
import { createSandbox, MIB, sh, sha256, shared, test } from '../support/sandbox.js'
import { e2b } from '../support/sdk.js'

const LOGIN = { username: 'builder', password: 'pass:wörd' }
const BCRYPT_OF_PASSWORD = '$2b$04$abcdefghijklmnopqrstuuWXKr2BvN6MFBGmbO8G1GNLW0JIJkxnC'
const BASIC = `Basic ${Buffer.from(`${LOGIN.username}:${LOGIN.password}`).toString('base64')}`
/** Its error shows that all but the layers could be read, and it costs no boot. */
const FOREIGN = { layers: [], architecture: 'riscv64' }
const WAS_READ = /it is for linux\/riscv64/

let builds = 0
function buildFrom(reference, login, site = shared) {
  const name = `pulled-${builds++}`
  return buildWith(site)(e2b.Template().fromImage(reference, login), name)
}

function fileWith(contents) {
  const file = path.join(fromRunner('SPACE_TEST_NETWORK'), randomBytes(8).toString('hex'))
  fs.writeFileSync(file, contents)
  return file
}

/** A request handler that has one image under every name. `serveBlob` may misbehave. */
function serving(image, serveBlob = (blob, request, response) => response.end(blob)) {
  const { manifest, blobs } = partsOf(image)
  return (request, response) => {
    const blob = blobs.find((data) => request.url.includes(digestOf(data)))
    return blob ? serveBlob(blob, request, response) : response.end(manifest)
  }
}

test('a registry with a password', async () => {
  const htpasswd = { realm: 'test', path: fileWith(`${LOGIN.username}:${BCRYPT_OF_PASSWORD}\n`) }
  const registry = await Registry.start(new TestHost('registry'), { auth: { htpasswd } })
  registry.authorization = BASIC
  const reference = await registry.push('team/image', FOREIGN)

  await assert.rejects(buildFrom(reference, LOGIN), WAS_READ)
  await assert.rejects(buildFrom(reference), /needs credentials/)
  await assert.rejects(buildFrom(reference, { ...LOGIN, password: 'x' }), /credentials are wrong/)
})

test('a registry with a token service, and an index of platforms', async (t) => {
  const service = new TestHost('tokens')
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url')
  const tokenFor = (audience, name, actions) => {
    const x5c = [new X509Certificate(service.tls.cert).raw.toString('base64')]
    const access = [{ type: 'repository', name, actions }]
    const claims = { iss: 'tests', aud: audience, exp: 2 ** 32, access }
    const text = `${encode({ alg: 'ES256', x5c })}.${encode(claims)}`
    const key = { key: service.tls.key, dsaEncoding: 'ieee-p1363' }
    return `${text}.${sign('sha256', Buffer.from(text), key).toString('base64url')}`
  }
  await service.https((request, response) => {
    const query = new URL(request.url, 'https://tokens').searchParams
    const [, name, action] = query.get('scope').split(':')
    const actions = request.headers.authorization === BASIC ? [action] : []
    response.end(JSON.stringify({ token: tokenFor(query.get('service'), name, actions) }))
  })
  const token = {
    realm: `https://${service.name}/token`,
    service: 'a registry',
    issuer: 'tests',
    rootcertbundle: fileWith(`${new X509Certificate(service.tls.cert)}`),
  }
  const registry = await Registry.start(new TestHost('registry'), { auth: { token } })
  registry.authorization = `Bearer ${tokenFor(token.service, 'private', ['pull', 'push'])}`
  const reference = await registry.push('private', FOREIGN, images.noShell())

  const { name } = await buildFrom(reference, LOGIN)
  await assert.rejects(buildFrom(reference), /needs credentials/, 'even though it is cached')

  const sandbox = await createSandbox(t, { template: name })
  await sandbox.files.write('note', 'files work')
  assert.equal(await sandbox.files.read('note'), 'files work')
  await assert.rejects(sh(sandbox, 'true'), /the image has no shell/)
})

test('a redirect takes no credentials along, and a broken download goes on', async (t) => {
  const data = randomBytes(8 * MIB)
  const image = images.busybox()
  image.layers.push(layer([{ path: 'large', data }]))
  const [front, store] = [new TestHost('front'), new TestHost('store')]
  const seen = []

  const inPieces = (blob, request, response) => {
    seen.push(request.headers)
    const start = Number(/\d+/.exec(request.headers.range ?? 0))
    const range = { 'content-range': `bytes ${start}-${blob.length - 1}/${blob.length}` }
    response.writeHead(start ? 206 : 200, { 'content-length': blob.length - start, ...range })
    if (blob.length - start <= 3 * MIB) response.end(blob.subarray(start))
    else response.write(blob.subarray(start, start + 3 * MIB), () => request.socket.end())
  }
  await store.https(serving(image, inPieces))
  const redirecting = serving(image, (blob, request, response) =>
    response.writeHead(307, { location: `https://${store.name}${request.url}` }).end('elsewhere'),
  )
  let failures = 1
  await front.https((request, response) => {
    if (request.headers.authorization !== BASIC)
      response.writeHead(401, { 'www-authenticate': 'Basic realm="front"' }).end()
    else if (failures-- > 0) response.writeHead(503).end()
    else redirecting(request, response)
  })

  const { name } = await buildFrom(`${front.name}/image`, LOGIN)
  const sandbox = await createSandbox(t, { template: name })
  assert.equal(await sh(sandbox, 'sha256sum </large | cut -c-64'), sha256(data))
  assert.equal(seen.filter((headers) => headers.range).length, 2)
  assert(seen.every((headers) => !headers.authorization))
})

test('content that is not what its digest says leaves no template', async () => {
  const [honest, other] = ['honest', 'other'].map((data) => layer([{ path: 'file', data }]))
  const swapping = new TestHost('swapping')
  await swapping.https(
    serving({ layers: [honest] }, (blob, request, response) =>
      response.end(blob === honest.packed ? other.packed : blob),
    ),
  )
  const pinned = `${swapping.name}/image@${digestOf('another manifest')}`
  await assert.rejects(buildFrom(pinned), /its manifest: the content is damaged/)
  await assert.rejects(buildFrom(`${swapping.name}/image`), /layer 1 .*the content is damaged/)

  // The cache knows an image by its configuration, so that must hold for the layers too.
  const impostor = await hub.push('impostor', { layers: [{ ...honest, packed: other.packed }] })
  await assert.rejects(buildFrom(impostor), /layer 1 .*the content is damaged/)
  await assert.rejects(e2b.Sandbox.create(`pulled-${builds - 1}`, shared.options), /template/)
})

test("pulls go through the operator's proxy, also to a mirror without TLS", async (t) => {
  const [proxy, mirror, direct] = ['proxy', 'mirror', 'direct'].map((name) => new TestHost(name))
  const tunnels = new Set()
  const paths = []
  const server = await proxy.listen(http.createServer(), 3128)
  server.on('connect', (request, socket) => {
    tunnels.add(`${request.url} ${request.headers['proxy-authorization']}`)
    const [host, port] = request.url.split(':')
    const onward = net.connect(port, host, () => socket.write('HTTP/1.1 200 OK\r\n\r\n'))
    socket.pipe(onward.on('error', () => socket.destroy())).pipe(socket)
  })
  const plain = await mirror.http(serving(FOREIGN), 5000)
  plain.on('request', (request) => paths.push(request.url))
  await direct.https(serving(FOREIGN))

  const site = await Installation.start(
    t,
    `[node]\npool_size = 0\n${networkConfig()}
     proxy = http://a:b@${proxy.address}:3128\nno_proxy = ${direct.name}
     [images]\ndefault_registry = ${mirror.name}:5000\nplain_http_registries = ${mirror.name}:5000`,
  )
  for (const reference of ['alpine:3', `${direct.name}/image`])
    await assert.rejects(buildFrom(reference, undefined, site), WAS_READ)
  assert.equal(paths[0], '/v2/library/alpine/manifests/3')
  assert.deepEqual([...tunnels], [`${mirror.address}:5000 Basic ${btoa('a:b')}`])
})
