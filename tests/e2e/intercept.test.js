// What the gateway does with the requests that it reads, seen by curl in a guest.
import assert from 'node:assert/strict'
import https from 'node:https'
import { text } from 'node:stream/consumers'
import { brotliCompressSync, gzipSync } from 'node:zlib'

import { curl, echoService, egressApi, newValue } from './support/credentials.js'
import { TestHost } from './support/network.js'
import { createSandbox, sh, shared, test, until } from './support/sandbox.js'

const api = egressApi(shared)
const value = newValue()
const stars = '*'.repeat(value.length)
const inject = { type: 'header', name: 'X-Key', format: '{value}' }

test('an intercepted host', async (t) => {
  const sandbox = await createSandbox(t)
  const [host, other] = [new TestHost('service'), await echoService('other')]
  const url = `https://${host.name}`
  const seen = []
  const stream = { go: null }
  const routes = {
    '/echo': (key, response) => response.writeHead(200, { 'x-echo': key }).end(`<${key}>`),
    '/gzip': (key, response) =>
      response.writeHead(200, { 'content-encoding': 'gzip' }).end(gzipSync(key)),
    '/brotli': (key, response) =>
      response.writeHead(200, { 'content-encoding': 'br' }).end(brotliCompressSync(key)),
    '/away': (key, response) => response.writeHead(302, { location: `${other.url}/?${key}` }).end(),
    '/part': (key, response, { range }) => {
      const file = `${'.'.repeat(1000)}${key}${'.'.repeat(1000)}`
      const [first, last] = range.match(/\d+/g).map(Number)
      response.writeHead(206, { 'content-range': `bytes ${first}-${last}/${file.length}` })
      response.end(file.slice(first, last + 1))
    },
    '/events': async (key, response) => {
      response.write(`data: first\n\ndata: ${key.slice(0, 9)}`)
      await new Promise((resolve) => (stream.go = resolve))
      response.end(`${key.slice(9)}\n\n`)
    },
  }
  const serve = async (request, response) => {
    const { url: target, httpVersion, headers } = request
    seen.push({ target, httpVersion, key: headers['x-key'], body: await text(request) })
    const route = routes[target] ?? routes['/echo']
    route(headers['x-key'] ?? 'none', response, headers)
  }
  await Promise.all([host.https(serve), host.http(serve)])
  await host.listen(https.createServer(host.tls, serve), 8443)
  await host.listen(https.createServer(new TestHost('impostor').tls, serve), 9443)
  const services = [host.name, `${host.name}:8443`, `${host.name}:9443`]
  await api.create({ name: 'intercepted', value, services, inject, sandbox: sandbox.sandboxId })

  await t.test(
    'gets the credential in either version of HTTP, and the echo is masked',
    async () => {
      for (const [words, httpVersion] of [
        [`--http1.1 ${url}`, '1.1'],
        [`--http2 ${url}`, '2.0'],
        [`--http2 ${url}:8443`, '1.1'],
      ]) {
        const { body } = await curl(sandbox, `-i -H 'X-Key: mine' -d hello ${words}/a%2fb`)
        assert.deepEqual(seen.at(-1), { target: '/a%2fb', httpVersion, key: value, body: 'hello' })
        assert(body.includes(`x-echo: ${stars}\r\n`) && body.endsWith(`<${stars}>`), body)
      }
    },
  )

  await t.test('cannot show it compressed, in a range or in two pieces', async () => {
    assert.equal((await curl(sandbox, `--compressed ${url}/gzip`)).body, stars)
    const brotli = await curl(sandbox, `--compressed ${url}/brotli`)
    assert.equal(brotli.status, 502)
    assert.match(brotli.body, /Content-Encoding br cannot be masked/)
    assert.deepEqual(await curl(sandbox, `-r 998-1002 ${url}/part`), { status: 206, body: '..***' })

    let heard = ''
    const events = sh(sandbox, `curl -sSN ${url}/events`, { onStdout: (more) => (heard += more) })
    await until('the first event', () => heard.includes('first'))
    stream.go()
    assert.equal(await events, `data: first\n\ndata: ${stars}\n`)
  })

  await t.test('gets it in each of more requests at once than the uplink carries', async () => {
    const before = seen.length
    await sh(sandbox, `curl -sSf --http2 -Z --parallel-max 200 '${url}/many/[1-200]' >/dev/null`)
    assert.deepEqual(
      seen.slice(before).map(({ key }) => key),
      Array(200).fill(value),
    )
  })

  await t.test('is the only one to see it', async () => {
    await curl(sandbox, `-L ${url}/away`)
    assert.equal(other.seen.at(-1).url, `/?${stars}`)
    await curl(sandbox, `--connect-to ::${other.name}: ${url}/echo`)
    await curl(sandbox, `http://${host.name}/echo`)
    await curl(sandbox, `https://${host.address}/echo`)
    assert.deepEqual(
      seen.slice(-3).map(({ key }) => key),
      [value, undefined, undefined],
    )

    const before = seen.length
    for (const version of ['--http1.1', '--http2']) {
      const words = `${version} -o /dev/null ${url} --next ${version} -w '%{http_code}'`
      const { status } = await curl(sandbox, `${words} -H 'Host: ${other.name}' ${url}`)
      assert.equal(status, 421)
    }
    const impostor = await curl(sandbox, `-k ${url}:9443`)
    assert.equal(impostor.status, 502)
    assert.match(impostor.body, /hostname mismatch/)
    assert.equal((await curl(sandbox, `-X TRACE ${url}`)).status, 405)
    assert.equal(seen.length, before + 2)
    assert(!JSON.stringify(other.seen).includes(value))
  })

  await t.test('rules about methods and paths hold, with and without TLS or a name', async () => {
    const hosts = [other.name, host.address]
    const rule = { action: 'allow', hosts, methods: ['GET'], paths: ['/open/*'] }
    await api.setNetwork(sandbox, { rules: [rule, { action: 'deny', name: 'the rest', hosts }] })
    for (const origin of [other.url, `http://${other.name}`, `https://${host.address}`]) {
      assert.equal((await curl(sandbox, `${origin}/open/a`)).status, 200)
      const denied = await curl(sandbox, `--path-as-is ${origin}/open/%2e%2e/shut`)
      assert.equal(denied.status, 403)
      assert.match(denied.body, /denied by the network rule "the rest"/)
    }
    assert.equal((await curl(sandbox, `-X DELETE ${other.url}/open/a`)).status, 403)
    await until('the denial in the audit log', async () => {
      const log = JSON.stringify(await api.audit({ sandbox: sandbox.sandboxId, allowed: false }))
      return log.includes('DELETE')
    })
  })
})
