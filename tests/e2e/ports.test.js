import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { on, once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import http2 from 'node:http2'
import { Readable } from 'node:stream'
import { buffer, text } from 'node:stream/consumers'
import { after } from 'node:test'

import WebSocket from 'ws'

import { open, portHeaders, request } from './support/http.js'
import {
  MIB,
  createSandbox,
  inParallel,
  sandboxTest,
  settled,
  sha256,
  shared,
  test,
  until,
} from './support/sandbox.js'
import { createServingSandbox } from './support/server.js'

const sandbox = await createServingSandbox(
  { after },
  { timeoutMs: 1_800_000, network: { httpsPorts: [8443] } },
)
const domain = shared.env.E2B_DOMAIN.split(':')[0]
const ca = fs.readFileSync(shared.env.NODE_EXTRA_CA_CERTS)

function byHost(target, { port = 8000, owner = sandbox, headers, ...options } = {}) {
  return request(shared, target, { headers: { host: owner.getHost(port), ...headers }, ...options })
}

function byHeaders(target, { port = 8000, owner = sandbox, headers } = {}) {
  return request(shared, target, { headers: { ...portHeaders(owner, port), ...headers } })
}

function openPort(target) {
  return open(shared, target, { headers: { host: sandbox.getHost(8000) } })
}

async function serverState() {
  return (await byHost('/state')).json()
}

function pageWith(headers) {
  return `/headers?${new URLSearchParams(headers)}`
}

test('servers on 0.0.0.0, 127.0.0.1, :: and ::1 answer at the first try', async () => {
  for (const port of [8000, 8001, 8002, 8003]) {
    assert.equal((await byHost('/', { port })).json().port, port)
    assert.equal((await byHeaders('/', { port })).json().port, port)
  }
})

test('method, target, headers and body reach the guest as they were sent', async () => {
  const body = randomBytes(3 * MIB)
  const url = '/a%2fb/../c//?q=%20+&%C3%A9'
  const headers = { authorization: 'Basic YTpi', cookie: 'a=b', 'x-api-key': 'its-own' }
  for (const framing of [{}, { 'transfer-encoding': 'chunked' }]) {
    const options = { method: 'PATCH', headers: { ...headers, ...framing }, body }
    const seen = (await byHost(url, options)).json()
    assert.deepEqual([seen.method, seen.url, seen.hash], ['PATCH', url, sha256(body)])
    assert.deepEqual(seen.headers, { ...seen.headers, ...headers, host: sandbox.getHost(8000) })
  }
})

test('answers without a body, or without a length, end rightly', async () => {
  const head = await byHost(pageWith({ 'content-length': 4 }), { method: 'HEAD' })
  assert.deepEqual([head.status, head.headers['content-length'], head.text], [200, '4', ''])
  assert.equal((await byHost('/', { port: 9002 })).text, 'up to the close')
})

test("a sandbox's host may have any case, any port and a final dot", async () => {
  const name = `8001-${sandbox.sandboxId}.${domain}`
  for (const host of [name, name.toUpperCase(), `${name}:1`, `${name}.`, `${name}.:443`])
    assert.equal((await byHost('/', { headers: { host } })).json().port, 8001)
})

test('an https port is reached over TLS', async () => {
  const { port, encrypted } = (await byHost('/', { port: 8443 })).json()
  assert.deepEqual([port, encrypted], [8443, true])
  const body = randomBytes(2 * MIB)
  assert((await byHost('/mirror', { port: 8443, body })).bytes.equals(body))
})

for (const [scheme, port] of [
  ['ws', 8000],
  ['wss', 8443],
]) {
  test(`a WebSocket to port ${port} over ${scheme} carries both ways, and closes`, async () => {
    const socket = new WebSocket(`${scheme}://127.0.0.1:${shared.port}/socket`, {
      ca,
      headers: { host: sandbox.getHost(port) },
    })
    const messages = on(socket, 'message')
    const next = async () => (await messages.next()).value[0]

    assert.equal(`${await next()}`, 'hello')
    for (const message of [Buffer.from('small'), randomBytes(MIB)]) {
      socket.send(message)
      assert(message.equals(await next()))
    }
    socket.close(4321)
    assert.equal((await once(socket, 'close'))[0], 4321)
  })
}

test('an upgrade that the guest declines is an ordinary answer', async () => {
  const headers = { connection: 'upgrade', upgrade: 'websocket' }
  assert.equal((await byHost('/elsewhere', { headers })).status, 400)
})

test('events arrive as they are sent, and the guest sees the client leave', async () => {
  const response = await openPort('/events')
  const chunks = response[Symbol.asyncIterator]()
  for (const word of ['one', 'two']) {
    await byHost(`/announce?text=${word}`)
    assert.equal(`${(await chunks.next()).value}`, `data: ${word}\n\n`)
  }
  response.destroy()
  await until('the stream to close', async () => (await serverState()).listeners === 0)
})

test('a download waits for its reader', async () => {
  const response = await openPort('/flood?mib=64')
  const sent = await settled('the guest', async () => (await serverState()).flooded)
  assert(sent < 32, `${sent} MiB were buffered for a client that took none`)
  const blocks = Array.from({ length: 64 }, (_, i) => Buffer.alloc(MIB, i))
  assert((await buffer(response)).equals(Buffer.concat(blocks)))
})

test('an upload waits for the guest', async () => {
  let sent = 0
  function* blocks() {
    for (; sent < 64; sent++) yield Buffer.alloc(MIB)
  }
  const upload = http.request(`${shared.url}/sink`, {
    method: 'POST',
    agent: false,
    headers: { host: sandbox.getHost(8000) },
  })
  Readable.from(blocks(), { objectMode: false }).pipe(upload)
  assert((await settled('the upload', () => sent)) < 32, `${sent} MiB were buffered`)
  const [[response]] = await Promise.all([once(upload, 'response'), byHost('/open-sink')])
  assert.equal(await text(response), `${64 * MIB}`)
})

test('200 requests, 50 at a time, each get their own answer on shared connections', async () => {
  const seen = await inParallel(200, 50, async (i) => (await byHost(`/${i}`)).json())
  seen.forEach(({ url }, i) => assert.equal(url, `/${i}`))
  assert(new Set(seen.map(({ connection }) => connection)).size < 200)
})

test('when a kept connection drops, a GET is repeated and a POST never is', async () => {
  async function afterOneDrop(options) {
    const { drops } = await serverState()
    await byHost('/', { port: 8001 })
    const response = await byHost('/drop-if-reused', { port: 8001, ...options })
    return (await serverState()).drops === drops + 1 && response
  }
  assert.equal((await until('a reused connection', () => afterOneDrop({}))).text, 'fresh')
  assert.equal((await until('a reused connection', () => afterOneDrop({ body: '' }))).status, 502)
})

test('an answer that breaks off does not look whole', async () => {
  await assert.rejects(byHost('/cut'), { code: 'ECONNRESET' })
})

test('a closed port, or one that does not speak HTTP, is a 502 that says so', async () => {
  const closed = await byHost('/', { port: 1234 })
  assert.equal(closed.status, 502)
  assert.deepEqual(closed.json(), {
    code: 502,
    message: 'The sandbox is running but port is not open',
    sandboxId: sandbox.sandboxId,
    port: 1234,
  })
  for (const port of [9000, 9001]) {
    const response = await byHost('/', { port })
    assert.equal(response.status, 502)
    assert.match(response.json().message, new RegExp(`^port ${port} gave no answer`))
  }
})

sandboxTest('the port of a killed sandbox is a 502 that says so', async (owner) => {
  await owner.kill()
  const response = await byHost('/', { owner })
  assert.deepEqual(
    [response.status, response.json()],
    [502, { code: 502, message: 'The sandbox was not found', sandboxId: owner.sandboxId }],
  )
})

test('no credential or address of ours enters the guest', async () => {
  const headers = {
    ...portHeaders(sandbox, 8000),
    'x-api-key': shared.key,
    authorization: `Bearer ${shared.key}`,
    'x-access-token': [sandbox.envdAccessToken, sandbox.envdAccessToken],
    'e2b-traffic-access-token': 'any',
  }
  for (const send of [byHost, byHeaders]) {
    const seen = (await send('/', { headers })).json()
    assert.deepEqual(Object.keys(seen.headers).sort(), ['host', 'x-forwarded-proto'])
  }
})

test('a private, masked sandbox', async (t) => {
  const network = { allowPublicTraffic: false, maskRequestHost: 'inside.test:${PORT}' }
  const owner = await createServingSandbox(t, { network })
  const withToken = (token) => ({ owner, headers: { 'e2b-traffic-access-token': token } })

  await t.test('needs its own traffic token', async () => {
    const other = await createSandbox(t, { network })
    for (const send of [byHost, byHeaders]) {
      assert.equal((await send('/', withToken(owner.trafficAccessToken))).status, 200)
      assert.equal((await send('/', { owner })).status, 403)
      for (const wrong of ['', owner.envdAccessToken, other.trafficAccessToken])
        assert.equal((await send('/', withToken(wrong))).status, 403)
    }
  })

  await t.test('sees the mask as its host, and the real one beside it', async () => {
    const options = withToken(owner.trafficAccessToken)
    options.headers['x-forwarded-host'] = 'forged.test'
    assert.deepEqual((await byHost('/', { port: 8001, ...options })).json().headers, {
      host: 'inside.test:8001',
      'x-forwarded-host': owner.getHost(8001),
      'x-forwarded-proto': 'http',
    })
  })

  await t.test('ends its open streams when it is killed', async () => {
    const { headers } = withToken(owner.trafficAccessToken)
    const events = await open(shared, '/events', {
      headers: { ...headers, host: owner.getHost(8000) },
    })
    await Promise.all([assert.rejects(text(events), { code: 'ECONNRESET' }), owner.kill()])
  })
})

test("a guest's origin never leads to the API or the daemon", async () => {
  const key = { 'x-api-key': shared.key }
  const daemon = { ...portHeaders(sandbox, 49983), 'x-access-token': sandbox.envdAccessToken }
  const signed = (await sandbox.downloadUrl('/etc/passwd')).replace(shared.url, '')
  for (const [url, headers] of [
    ['/v2/sandboxes', key],
    ['/health', daemon],
    [signed, {}],
  ])
    assert.equal((await byHost(url, { headers })).json().url, url)

  const list = (name) => byHost('/v2/sandboxes', { headers: { ...key, host: `${name}${domain}` } })
  const id = sandbox.sandboxId
  for (const name of [`api.8000-${id}.`, `0-${id}.`, `65536-${id}.`, '8000-.'])
    assert.equal((await list(name)).status, 400, name)
  for (const name of ['', 'api.', 'sandbox.']) assert.equal((await list(name)).status, 200, name)
})

test('one HTTP/2 connection serves the API and a guest, each by its own host', async (t) => {
  const session = http2.connect(`https://127.0.0.1:${shared.port}`, {
    ca,
    servername: `api.${domain}`,
  })
  t.after(() => session.close())
  const get = async (host) =>
    JSON.parse(
      await text(
        session.request({ ':authority': host, ':path': '/v2/sandboxes', 'x-api-key': shared.key }),
      ),
    )

  assert(Array.isArray(await get(`api.${domain}`)))
  assert.deepEqual((await get(sandbox.getHost(8000))).headers, {
    host: sandbox.getHost(8000),
    'x-forwarded-proto': 'https',
  })

  const body = randomBytes(4 * MIB)
  const mirror = session.request({
    ':authority': sandbox.getHost(8000),
    ':path': '/mirror',
    ':method': 'POST',
  })
  assert((await buffer(mirror.end(body))).equals(body))
})

const FAR_REACHING = {
  'alt-svc': 'h2=":1"',
  'clear-site-data': '"cookies"',
  'strict-transport-security': 'max-age=9',
}

test('a page on its own host cannot reach the parent domain', async () => {
  const { headers } = await byHost(
    pageWith([
      ['set-cookie', `a=1; Path=/;\tdOmAiN = .${domain}; HttpOnly`],
      ['set-cookie', 'domain=2; Secure'],
      ['origin-agent-cluster', '?0'],
      ['cache-control', 'max-age=60'],
      ...Object.entries(FAR_REACHING),
    ]),
  )
  assert.deepEqual(headers['set-cookie'], ['a=1; Path=/; HttpOnly', 'domain=2; Secure'])
  assert.equal(headers['origin-agent-cluster'], '?1')
  assert.equal(headers['cache-control'], 'max-age=60')
  assert.deepEqual(
    Object.keys(FAR_REACHING).filter((name) => name in headers),
    [],
  )
})

test("a page on the API's origin has no powers there, and sees none of its cookies", async () => {
  const dropped = { ...FAR_REACHING, 'set-cookie': 'a=1', 'service-worker-allowed': '/' }
  const { headers } = await byHeaders(pageWith({ ...dropped, 'cache-control': 'max-age=60' }))
  assert.deepEqual(
    Object.keys(dropped).filter((name) => name in headers),
    [],
  )
  assert.equal(headers['cache-control'], 'no-store')
  assert.equal(headers['content-security-policy'], 'sandbox')

  const seen = (await byHeaders('/', { headers: { cookie: 'session=1' } })).json()
  assert.equal(seen.headers.cookie, undefined)
})

test("a guest's file, opened by a signed URL, has no powers on the API's origin", async () => {
  await sandbox.files.write('page.html', '<script>fetch("/v2/sandboxes")</script>')
  const { headers } = await request(shared, await sandbox.downloadUrl('page.html'))
  assert.match(headers['content-security-policy'], /\bsandbox\b/)
  assert.equal(headers['x-content-type-options'], 'nosniff')
})
