// What a guest can reach. Every server here is the test's own, within the tests' namespace.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import dgram from 'node:dgram'
import { once } from 'node:events'
import net from 'node:net'

import { egressApi } from './support/credentials.js'
import { jailOf } from './support/host.js'
import { api } from './support/http.js'
import { NAME_SERVER, TestHost, queries, setName } from './support/network.js'
import { curl, endlessDownloads, python, socksProxy, website } from './support/peers.js'
import {
  MIB,
  background,
  createSandbox,
  sh,
  sha256,
  shared,
  test,
  until,
} from './support/sandbox.js'
import { Sandbox } from './support/sdk.js'

const FAILED = /^(ConnectionResetError|BrokenPipeError)$/
const [a, b] = [new TestHost('a'), new TestHost('b')]
const closed = new TestHost('closed', { closed: true })
const [seenByA, seenByB, seenByClosed] = await Promise.all([
  website(a, 'A'),
  website(b, 'B'),
  website(closed, 'closed'),
])

await a.listen(
  net.createServer((socket) => socket.end('220 ready')),
  25,
)
await a.listen(
  net.createServer((socket) => socket.pipe(socket)),
  7,
)
const echo = dgram.createSocket('udp4', (data, peer) => echo.send(data, peer.port, peer.address))
await once(echo.bind(7, a.address).unref(), 'listening')

const { audit, setNetwork: setPolicy } = egressApi(shared)

const only = (...hosts) => ({
  default: 'deny',
  rules: [{ action: 'allow', name: 'listed', hosts }],
})

function audited(sandbox, what, matches) {
  const entries = () => audit({ sandbox: sandbox.sandboxId })
  return until(`${what} in the audit log`, async () => (await entries()).find(matches))
}

test('by default', async (t) => {
  const sandbox = await createSandbox(t)

  await t.test('names resolve, and HTTP and TLS pass untouched', async () => {
    const output = await sh(
      sandbox,
      `${curl(`http://${a.name}/x%2fy`)}; ${curl(`https://${b.name}/`)}`,
    )
    assert.equal(output, 'A /x%2fy\nB /')
    await audited(sandbox, 'the connection', (entry) => entry.host === b.name && entry.port === 443)
  })

  await t.test('a server may speak first, and each direction ends by itself', async () => {
    const body = randomBytes(8 * MIB)
    const server = net.createServer({ allowHalfOpen: true }, async (socket) => {
      const parts = []
      await once(
        socket.on('data', (part) => parts.push(part)),
        'end',
      )
      socket.end(sha256(Buffer.concat(parts)))
    })
    await a.listen(server, 9000)
    await a.listen(
      net.createServer((socket) => socket.end(body)),
      9001,
    )
    const lines = await python(
      sandbox,
      `
print(read_all(socket.create_connection(('${a.name}', 25))))
body = read_all(socket.create_connection(('${a.name}', 9001)))
peer = socket.create_connection(('${a.name}', 9000))
peer.sendall(body)
peer.shutdown(socket.SHUT_WR)
print(read_all(peer).decode())
attempt(lambda: exchange('${a.name}', 9002))`,
    )
    assert.deepEqual(lines, ["b'220 ready'", sha256(body), 'ConnectionResetError'])
  })

  await t.test('UDP passes at any size, and a closed port is told at once', async () => {
    const lines = await python(
      sandbox,
      `
for size in 0, 1472, 1473, 60000:
    payload = (bytes(range(251)) * 240)[:size]
    print(datagram('${a.name}', 7, payload) == payload)
attempt(lambda: datagram('${a.name}', 8, b'x'))`,
    )
    assert.deepEqual(lines, ['True', 'True', 'True', 'True', 'ConnectionRefusedError'])
  })

  await t.test('the node and private addresses are refused, by whatever name', async () => {
    const local = net.createServer(() => seenByClosed.push('local')).listen(0, '127.0.0.1')
    await once(local.unref(), 'listening')
    setName(`node.${a.name}`, '127.0.0.1')
    const urls = [closed.name, closed.address, `node.${a.name}:${local.address().port}`]
    const output = await sh(sandbox, urls.map((url) => curl(`http://${url}/`)).join(';'))
    assert.equal(output, 'failed\nfailed\nfailed')
    assert.deepEqual(seenByClosed, [])
    const entry = await audited(sandbox, 'the denial', (one) => one.address === '127.0.0.1')
    assert.equal(entry.allowed, false)
    assert.match(entry.rule, /private address/)
  })

  await t.test('a connection is judged by the address that it fell back on', async () => {
    const second = new TestHost('second')
    const { name, address } = second
    setName(name, a.address, address)
    const downloads = await endlessDownloads(second, 4444)
    const inspecting = { action: 'allow', hosts: [name], paths: ['*'] }
    for (const rules of [[{ action: 'allow' }], [inspecting]]) {
      await setPolicy(sandbox, { rules })
      const download = await background(
        sandbox,
        `getent hosts ${name} >&2; curl -skN --resolve ${name}:4444:${a.address} https://${name}:4444/`,
      )
      await until('the download', () => download.stdout.includes('more'))
      await setPolicy(sandbox, { rules: [{ action: 'deny', hosts: [address] }, ...rules] })
      await until('its end', () => downloads.size === 0)
      await assert.rejects(download.wait(), (error) => error.exitCode > 0)
    }
  })

  await t.test('a gateway that dies is replaced, and its connections are reset', async () => {
    await setPolicy(sandbox, only(a.name))
    const held = await background(
      sandbox,
      `exec 3<>/dev/tcp/${a.name}/7; echo 1 >&3; head -1 <&3; cat <&3`,
    )
    await until('the connection', () => held.stdout)
    const { gateway } = jailOf(shared, sandbox)
    gateway.kill()
    await assert.rejects(held.wait(), (error) => /reset/.test(error.stderr))
    await until(
      'the network',
      async () => (await sh(sandbox, curl(`https://${a.name}/`))) === 'A /',
    )
    assert.equal(await sh(sandbox, curl(`https://${b.address}/`)), 'failed')
    assert.notEqual(jailOf(shared, sandbox).gateway.pid, gateway.pid)
  })
})

test('with a list of names', async (t) => {
  const allowOut = [a.name, `*.${a.name}`, closed.name]
  const sandbox = await createSandbox(t, { network: { allowOut, denyOut: ['0.0.0.0/0'] } })
  seenByB.length = 0

  await t.test('a query for another name gets NXDOMAIN, and never leaves', async () => {
    const secret = `secret.${b.name}`
    setName(secret, b.address)
    setName(`large.${a.name}`, ...Array(8).fill('x'.repeat(200)))
    const lines = await python(
      sandbox,
      `
def query(name, kind):
    labels = b''.join(bytes([len(label)]) + label.encode() for label in name.split('.'))
    return struct.pack('>6H', 7, 0x100, 1, 0, 0, 0) + labels + struct.pack('>BHH', 0, kind, 1)
own = open('/etc/resolv.conf').read().split()[1]
for server, name, kind in (own, '${secret}', 1), ('${NAME_SERVER}', '${secret}', 16), (own, '${a.name.toUpperCase()}', 1), (own, 'large.${a.name}', 16):
    asked = query(name, kind)
    for reply in datagram(server, 53, asked), exchange(server, 53, struct.pack('>H', len(asked)), asked)[2:]:
        assert reply[:2] == asked[:2] and reply[12:len(asked)] == asked[12:]
        print('code', reply[3] & 15, 'answers', reply[7], 'cut' if reply[2] & 2 else 'whole')`,
    )
    assert.deepEqual(lines, [
      ...Array(4).fill('code 3 answers 0 whole'),
      ...Array(2).fill('code 0 answers 1 whole'),
      'code 0 answers 0 cut',
      'code 0 answers 8 whole',
    ])
    assert.equal(
      await sh(sandbox, curl(`https://${secret}/`, `--resolve ${secret}:443:${a.address}`)),
      'failed',
    )
    assert(!queries().includes(secret))
    const entry = await audited(sandbox, 'the query', (one) => one.host === secret)
    assert.match(entry.rule, /denyOut/)
  })

  await t.test("another's address under an allowed name leads to that name", async () => {
    const commands = [
      curl(`https://${a.name}/tls`, `--resolve ${a.name}:443:${b.address}`),
      curl(`http://${b.address}/plain`, `-H 'Host: ${a.name}'`),
      curl(`https://${b.address}/`),
      curl(`http://${a.address}/`, `-H 'Host: ${b.name}'`),
      curl(`https://${closed.name}/`),
    ]
    assert.equal(await sh(sandbox, commands.join(';')), 'A /tls\nA /plain\nfailed\nfailed\nfailed')
    assert.deepEqual([seenByB, seenByClosed], [[], []])
  })

  async function changeHost() {
    const lines = await python(
      sandbox,
      `
peer = socket.create_connection(('${a.name}', 80))
for host in '${a.name}', '${b.name}':
    peer.sendall(f'HEAD /kept HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n'.encode())
    print(peer.recv(65536)[9:10].decode())`,
    )
    assert.deepEqual(lines, ['2', '4'])
    assert(!seenByA.includes(`${b.name}/kept`))
  }
  await t.test('the Host cannot change on a kept connection', changeHost)

  await t.test('a ClientHello that is split, or late, gets the same decision', async () => {
    await a.https(() => {}, 8443)
    const lines = await python(
      sandbox,
      `
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.set_alpn_protocols(['h2'] + [str(n) * 200 for n in range(9)])
for name in '${a.name}', '${b.name}':
    out = ssl.MemoryBIO()
    try: context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError: hello = out.read()
    assert len(hello) > 2000
    attempt(lambda: exchange('${a.name}', 443, hello[:1], hello[1:90], hello[90:1500], hello[1500:])[0])
    attempt(lambda: exchange('${a.name}', 8443, b'', b'', b'', hello)[0])`,
    )
    assert.deepEqual(lines.slice(0, 2), ['22', '22'])
    for (const line of lines.slice(2)) assert.match(line, FAILED)
  })

  await t.test('protocols without a name go by the one that was looked up', async () => {
    const lines = await python(
      sandbox,
      `
print(exchange('${a.name}', 25), exchange('${a.name}', 7, b'word'), datagram('${a.name}', 7, b'udp'))
attempt(lambda: datagram('${b.address}', 7, b'udp'))
attempt(lambda: exchange('${a.name}', 80, b'\\0 GET / HTTP/1.1'))`,
    )
    assert.deepEqual(lines, [
      "b'220 ready' b'word' b'udp'",
      'ConnectionRefusedError',
      'ConnectionResetError',
    ])
  })

  await t.test('the Host cannot change either where a rule allows all other names', async () => {
    await setPolicy(sandbox, { rules: [{ action: 'deny', hosts: [b.name] }, { action: 'allow' }] })
    await changeHost()
  })

  await t.test('connections and bandwidth are limited', async () => {
    await a.listen(
      net.createServer((socket) => socket.end(Buffer.alloc(MIB))),
      9003,
    )
    await setPolicy(sandbox, { default: 'deny' }) // ends the UDP flows, which would count
    await setPolicy(sandbox, { limits: { connections: 3, kibPerSecond: 512 } })
    const [seconds, ...outcomes] = await python(
      sandbox,
      `
start = time.monotonic()
with socket.create_connection(('${a.address}', 9003)) as peer: assert len(read_all(peer)) == ${MIB}
print(time.monotonic() - start)
held = [socket.create_connection(('${a.address}', 7)) for _ in range(3)]
attempt(lambda: exchange('${a.address}', 7, b'4'))
held[0].send(b'1')
print(held[0].recv(1))`,
    )
    assert(seconds > 1.2, `${seconds} s`)
    assert.match(outcomes[0], FAILED)
    assert.equal(outcomes[1], "b'1'")
  })

  await t.test(
    "the sandbox's own proxy gets the name, and is no way around the operator",
    async () => {
      const proxy = new TestHost('socks')
      const asked = await socksProxy(proxy, 'me:p@ss', {
        [a.name]: a.address,
        'inner.test': b.address,
      })
      const askedClosed = await socksProxy(closed, 'me:p@ss', { [a.name]: a.address })
      const use = (host, password) =>
        setPolicy(sandbox, {
          proxy: { url: `socks5://${host.name}:1080`, username: 'me', password },
        })

      await use(proxy, 'p@ss')
      assert.equal(
        await sh(sandbox, `${curl(`https://${a.name}/`)}; ${curl('https://inner.test/')}`),
        'A /\nB /',
      )
      const lines = await python(
        sandbox,
        `print(exchange('${a.name}', 25))
attempt(lambda: datagram('${a.name}', 7, b'udp'))`,
      )
      assert.deepEqual(lines, ["b'220 ready'", 'ConnectionRefusedError'])
      assert.deepEqual([...new Set(asked)], [`${a.name}:443`, 'inner.test:443', `${a.name}:25`])

      for (const [host, password] of [
        [proxy, 'wrong'],
        [closed, 'p@ss'],
      ]) {
        await use(host, password)
        assert.equal(await sh(sandbox, curl(`https://${a.name}/`)), 'failed')
      }
      assert.deepEqual(askedClosed, [])
    },
  )
})

test('a tighter policy ends a download, and holds after a fork, a resume and a rollback', async (t) => {
  const sandbox = await createSandbox(t)
  const [fromA, fromB] = await Promise.all([a, b].map((host) => endlessDownloads(host, 4443)))
  const download = (host) => background(sandbox, `curl -skN https://${host.name}:4443/`)
  const [kept, ended] = await Promise.all([a, b].map(download))
  await until('both downloads', () => kept.stdout && ended.stdout)
  const { snapshotId } = await sandbox.createSnapshot()
  t.after(() => Sandbox.deleteSnapshot(snapshotId, shared.options))

  await setPolicy(sandbox, only(a.name))
  await assert.rejects(ended.wait(), (error) => error.exitCode > 0)
  await until("the end of B's download", () => fromB.size === 0)
  const size = kept.stdout.length
  await until("more of A's download", () => kept.stdout.length > size && fromA.size === 1)

  // It knocks all the time, so it would find any moment without a policy.
  seenByB.length = 0
  await background(
    sandbox,
    `while :; do printf 'GET / HTTP/1.0\\r\\n\\r\\n' >/dev/tcp/${b.address}/80; read -t 0.05 <&3; done 3<> <(:) 2>/dev/null`,
  )
  const check = async (one) =>
    assert.equal(
      await sh(one, `${curl(`https://${a.name}/`)}; ${curl(`https://${b.address}/`)}`),
      'A /\nfailed',
    )

  const [child] = await sandbox.fork({ timeoutMs: 300_000 })
  t.after(() => child.kill())
  await check(child)
  await until(
    "the end of the child's download",
    async () => !(await sh(child, 'pgrep -x curl || true')),
  )
  await sandbox.pause()
  await sandbox.connect()
  await check(sandbox)
  const rollback = await api(shared, 'POST', `/space/v1/sandboxes/${sandbox.sandboxId}/rollback`, {
    snapshot: snapshotId,
  })
  assert(rollback.status < 300, rollback.text)
  await check(sandbox)
  assert.deepEqual(seenByB, [])
})
