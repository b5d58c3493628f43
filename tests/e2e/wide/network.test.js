// Real clients in a guest, a company's network, and the network through restarts.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import http from 'node:http'
import net from 'node:net'

import { egressApi } from '../support/credentials.js'
import { jailOf, service } from '../support/host.js'
import { Installation, fromRunner } from '../support/installation.js'
import { TestHost, networkConfig, queries } from '../support/network.js'
import { curl, endlessDownloads, python, socksProxy, tunnel, website } from '../support/peers.js'
import { background, createSandbox, sh, test, until } from '../support/sandbox.js'
import { Sandbox } from '../support/sdk.js'

const PUBLISH = `
mkdir -p simple/greeting greeting-1.dist-info package
echo 'print("from pip")' >greeting.py
printf 'Metadata-Version: 2.1\\nName: greeting\\nVersion: 1\\n' >greeting-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' >greeting-1.dist-info/WHEEL
touch greeting-1.dist-info/RECORD
python3 -m zipfile -c greeting-1-py3-none-any.whl greeting.py greeting-1.dist-info
echo '<a href="/greeting-1-py3-none-any.whl">greeting</a>' >simple/greeting/index.html

echo '{"name": "greeting", "version": "1.0.0"}' >package/package.json
echo 'console.log("from npm")' >package/index.js
tar czf greeting.tgz package
echo '{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
  {"name": "greeting", "version": "1.0.0", "dist": {"tarball": "'$URL'/greeting.tgz"}}}}' >greeting

git init -q work && echo 'from git' >work/words && git -C work add words
git -C work -c user.name=Test -c user.email=test@example.test commit -qm Greet
git clone -q --bare work greeting.git && git -C greeting.git update-server-info
`

test('pip, npm and git work from a guest that may reach only their server', async (t) => {
  const host = new TestHost('packages')
  const url = `https://${host.name}`
  const root = fs.mkdtempSync(`${fromRunner('SPACE_TEST_NETWORK')}/packages-`)
  execFileSync('sh', ['-ec', PUBLISH], { cwd: root, env: { PATH: process.env.PATH, URL: url } })
  await host.https((request, response) => {
    const path = new URL(request.url, url).pathname.replace(/\/$/, '/index.html')
    if (!fs.existsSync(root + path)) return response.writeHead(404).end()
    response.setHeader('content-type', path.endsWith('.html') ? 'text/html' : 'text/plain')
    response.end(fs.readFileSync(root + path))
  })

  const network = { allowOut: [host.name], denyOut: ['0.0.0.0/0'] }
  const sandbox = await createSandbox(t, { network, timeoutMs: 900_000 })
  const commands = {
    pip: `pip install -q --disable-pip-version-check --target lib --index-url ${url}/simple greeting && python3 lib/greeting.py`,
    npm: `npm install --silent --no-audit --no-update-notifier --registry ${url} greeting && node node_modules/greeting`,
    git: `git clone -q ${url}/greeting.git && cat greeting/words`,
  }
  for (const [tool, command] of Object.entries(commands))
    await t.test(tool, async () => assert.equal(await sh(sandbox, command), `from ${tool}`))
})

/** On port 3128. As most do, it takes cleartext only as requests, never through a tunnel. */
async function httpProxy(host, login, addresses) {
  const asked = []
  const admitted = (request) => {
    asked.push(`${request.method} ${request.url}`)
    return request.headers['proxy-authorization'] === `Basic ${btoa(login)}`
  }
  const server = http.createServer((request, response) => {
    const { hostname, pathname: path } = new URL(request.url)
    if (!admitted(request) || !addresses[hostname]) return response.writeHead(403).end()
    const onward = { host: addresses[hostname], path, headers: { host: hostname } }
    http.get(onward, (answer) => answer.pipe(response))
  })
  server.on('connect', (request, socket) => {
    const [name, port] = request.url.split(':')
    if (!admitted(request) || port === '80' || !addresses[name])
      return socket.end('HTTP/1.1 403 Forbidden\r\n\r\n')
    tunnel(socket, addresses[name], port, 'HTTP/1.1 200 OK\r\n\r\n')
  })
  await host.listen(server, 3128)
  return asked
}

test("in a company's network", async (t) => {
  const [outside, inside, proxy, socks] = ['outside', 'inside', 'proxy', 'socks'].map(
    (label) => new TestHost(label),
  )
  const closed = new TestHost('closed', { closed: true })
  await Promise.all([website(outside, 'outside'), website(inside, 'inside')])
  await outside.listen(
    net.createServer((socket) => socket.end('220 ready')),
    25,
  )
  const addresses = { [outside.name]: outside.address, [socks.name]: socks.address }
  const asked = await httpProxy(proxy, 'me:p@ss', addresses)
  const own = await Installation.start(
    t,
    `[node]
pool_size = 0
${networkConfig()}
proxy = http://me:p%40ss@${proxy.name}:3128
proxy_resolves = true
no_proxy = ${inside.name}
`,
  )
  const sandbox = await Sandbox.create({ ...own.options, timeoutMs: 900_000 })
  const egress = egressApi(own)

  await t.test("all goes through the operator's proxy, which alone knows the names", async () => {
    const urls = [
      `https://${outside.name}/a`,
      `http://${outside.name}/b`,
      `https://${inside.name}/c`,
      `http://${closed.address}/`,
    ]
    const output = await sh(sandbox, urls.map((url) => curl(url)).join(';'))
    assert.equal(output, 'outside /a\noutside /b\ninside /c\nfailed')
    assert.deepEqual(await python(sandbox, `print(exchange('${outside.name}', 25))`), [
      "b'220 ready'",
    ])
    const expected = [
      `CONNECT ${outside.name}:443`,
      `GET http://${outside.name}:80/b`,
      `CONNECT ${outside.name}:25`,
    ]
    assert.deepEqual(asked, expected)
    assert(!queries().includes(outside.name))
  })

  await t.test('the proxy is never asked to echo its password', async () => {
    asked.length = 0
    assert.equal(await sh(sandbox, curl(`http://${outside.name}/`, '-X TRACE')), 'failed')
    assert.deepEqual(asked, [])
  })

  await t.test("the sandbox's own proxy is reached through it", async () => {
    const askedOfSocks = await socksProxy(socks, 'you:word', addresses)
    const url = `socks5://${socks.name}:1080`
    await egress.setNetwork(sandbox, { proxy: { url, username: 'you', password: 'word' } })
    assert.equal(await sh(sandbox, curl(`https://${outside.name}/`)), 'outside /')
    assert.deepEqual(
      [asked, askedOfSocks],
      [[`CONNECT ${socks.name}:1080`], [`${outside.name}:443`]],
    )
  })

  await t.test('downloads outlast the node, and the policy outlasts the gateway too', async () => {
    const rules = [{ action: 'allow', hosts: [inside.name] }]
    await egress.setNetwork(sandbox, { default: 'deny', rules })
    await endlessDownloads(inside, 4443)
    const download = await background(sandbox, `curl -skN https://${inside.name}:4443/`)
    await until('the download', () => download.stdout)
    const both = `${curl(`https://${inside.name}/`)}; ${curl(`https://${outside.name}/`)}`
    const policyHolds = () =>
      until(
        'the policy',
        async () => (await sh(sandbox, both).catch(() => '')) === 'inside /\nfailed',
      )
    own.expectedTrouble = /died of signal/

    service(own, 'node').kill()
    await policyHolds()
    const size = download.stdout.length
    await until('more of the download', () => download.stdout.length > size)

    // The second time, the node has to adopt a jail whose gateway is gone, and is not on record.
    for (const victims of [[], [service(own, 'node')]]) {
      for (const victim of [...victims, jailOf(own, sandbox).gateway]) victim.kill()
      await policyHolds()
    }
    await assert.rejects(download.wait(), (error) => error.exitCode > 0)
  })

  await t.test('what a sandbox did just before its end is in the audit log', async () => {
    await sh(sandbox, curl('https://last.test/'))
    await sandbox.kill()
    const denials = () => egress.audit({ sandbox: sandbox.sandboxId, allowed: false })
    await until('the entry', async () => (await denials()).some(({ host }) => host === 'last.test'))
  })
})
