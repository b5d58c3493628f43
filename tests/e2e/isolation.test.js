// What sets a new sandbox apart from the others and from the host.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import dgram from 'node:dgram'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'

import { Process, jailLimits, jailOf, mounts, processesOf } from './support/host.js'
import { portHeaders, request } from './support/http.js'
import {
  MIB,
  background,
  createSandbox,
  inParallel,
  sandboxTest,
  sh,
  shared,
  test,
  until,
} from './support/sandbox.js'

const { O_APPEND, O_RDONLY, O_RDWR, O_WRONLY } = fs.constants
const NAMESPACES = ['mnt', 'pid', 'net', 'ipc', 'uts']
const CAPABILITY_SETS = ['CapInh', 'CapPrm', 'CapEff', 'CapBnd', 'CapAmb']
const SECCOMP_FILTER = '2'

function assertDistinct(values, what) {
  assert.equal(new Set(values).size, values.length, `${what} repeat: ${values}`)
}

test('each new sandbox has the time, and its own randomness, name and variables', async (t) => {
  // More than the pool holds, so that some are restored on demand.
  const facts = await inParallel(4, 2, async (index) => {
    const sandbox = await createSandbox(t, { envs: { OWN: `é "${index}"=$x` } })
    const random = await sh(sandbox, 'od -An -N16 -tx1 /dev/urandom')

    const before = Date.now()
    const [clock, name, own] = (await sh(sandbox, 'date +%s%3N; uname -n; echo "$OWN"')).split('\n')
    assert(clock > before - 1000 && clock < Date.now() + 1000, `${clock - before} ms off`)
    assert.equal(name, sandbox.sandboxId)
    assert.equal(own, `é "${index}"=$x`)

    assert.equal(await sh(sandbox, 'echo mine >>/tmp/mark && cat /tmp/mark'), 'mine')
    return { random, name }
  })
  for (const key of ['random', 'name'])
    assertDistinct(
      facts.map((fact) => fact[key]),
      key,
    )
})

/** Those of `texts` that are in the guest's memory, which is the VMM's mapping of that size. */
function findInMemory(vmm, size, texts) {
  const starts = [...vmm.read('maps').matchAll(/^(\w+)-(\w+) rw-p \S+ \S+ [1-9]/gm)]
    .filter(([, start, end]) => parseInt(end, 16) - parseInt(start, 16) === size)
    .map(([, start]) => parseInt(start, 16))
  assert.equal(starts.length, 1)

  const found = new Set()
  const overlap = 4096
  const piece = Buffer.alloc(4 * MIB + overlap)
  const memory = fs.openSync(`/proc/${vmm.pid}/mem`)
  for (let at = 0; at < size; at += piece.length - overlap) {
    const length = Math.min(piece.length, size - at)
    assert.equal(fs.readSync(memory, piece, 0, length, starts[0] + at), length)
    for (const text of texts) if (piece.includes(text)) found.add(text)
  }
  fs.closeSync(memory)
  return [...found]
}

test("no API key or token gets into a guest's memory", async (t) => {
  const sandbox = await createSandbox(t, { network: { allowPublicTraffic: false } })
  const { envdAccessToken, trafficAccessToken } = sandbox
  await sandbox.files.write('a', 'text')
  assert.equal((await request(shared, await sandbox.downloadUrl('a'))).text, 'text')

  // The server stays, and holds on to what it was sent.
  const server = await background(
    sandbox,
    `perl -MIO::Socket::INET -e '$| = 1;
      $s = IO::Socket::INET->new(LocalPort => 8000, Listen => 1); print "ready";
      $c = $s->accept; sysread $c, $kept, 9999; print $c "HTTP/1.1 204 -\\r\\n\\r\\n"; sleep'`,
  )
  await until('the server', () => server.stdout)
  const harmless = randomUUID()
  const headers = { ...portHeaders(sandbox, 8000), 'e2b-traffic-access-token': trafficAccessToken }
  assert.equal((await request(shared, '/', { headers: { ...headers, harmless } })).status, 204)

  const size = (await sandbox.getInfo()).memoryMB * MIB
  const texts = [harmless, shared.key, envdAccessToken, trafficAccessToken]
  assert.deepEqual(findInMemory(jailOf(shared, sandbox).vmm, size, texts), [harmless])
})

sandboxTest(
  'a guest reaches nothing private, and is refused rather than ignored',
  async (sandbox, t) => {
    // The tests' own network namespace stands in for the host's network.
    const address = '10.213.0.1'
    execFileSync('ip', ['address', 'add', address, 'dev', 'lo'])
    t.after(() => execFileSync('ip', ['address', 'del', `${address}/32`, 'dev', 'lo']))
    let arrivals = 0
    const tcp = net.createServer(() => arrivals++).listen(0, '0.0.0.0')
    await once(tcp, 'listening')
    const { port } = tcp.address()
    const udp = dgram.createSocket('udp4', () => arrivals++).bind(port)
    t.after(() => [tcp, udp].forEach((server) => server.close()))

    await sandbox.files.write(
      'reach.py',
      `import socket
gateway = open('/etc/resolv.conf').read().split()[1]
for target in (gateway, ${port}), ('${address}', ${port}):
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
        with socket.socket(type=kind) as peer:
            peer.settimeout(30)
            try:
                peer.connect(target)
                peer.send(b'hello')
                print(peer.recv(1))
            except OSError as error:
                print(type(error).__name__)`,
    )
    const outcomes = (await sh(sandbox, 'python3 reach.py')).split('\n')
    assert.deepEqual(
      outcomes,
      Array(2).fill(['ConnectionResetError', 'ConnectionRefusedError']).flat(),
    )
    assert.equal(arrivals, 0)
  },
)

test("the jail's properties, as /proc shows them", async (t) => {
  const [sandbox, neighbour] = await inParallel(2, 2, () => createSandbox(t))
  const jail = jailOf(shared, sandbox)
  const other = jailOf(shared, neighbour)
  const host = new Process(process.pid)

  for (const [role, member] of Object.entries(jail)) {
    await t.test(`the ${role} has no rights`, () => {
      const { status, identities } = member
      assert.equal(identities.length, 1)
      assert(identities[0] > 65535)
      for (const set of CAPABILITY_SETS) assert.match(status[set], /^0+$/, set)
      assert.equal(status.NoNewPrivs, '1')
      for (const task of fs.readdirSync(`/proc/${member.pid}/task`))
        assert.equal(new Process(task).status.Seccomp, SECCOMP_FILTER)
      assert.match(member.read('limits'), /^Max core file size +0 +0 /m)
    })

    await t.test(`the ${role} sees nothing of the host, and can write no path`, () => {
      for (const kind of NAMESPACES.filter((one) => role !== 'gateway' || one !== 'net'))
        assertDistinct(
          [member, other[role], host].map((one) => one.namespace(kind)),
          'namespaces',
        )
      for (const { point, flags } of mounts(member.pid))
        for (const flag of ['ro', 'nosuid', 'nodev'])
          assert(flags.includes(flag), `${point} lacks ${flag}`)
      const root = `/proc/${member.pid}/root`
      assert.deepEqual(fs.readdirSync(`${root}/proc`).filter(Number), ['1'])
      for (const path of [shared.dir, '/space', '/etc/shadow', '/sys/kernel', '/dev/kvm'])
        assert(!fs.existsSync(root + path), `it sees ${path}`)
    })

    await t.test(`the ${role} holds only the files that it needs`, () => {
      const own = new RegExp(`/sandboxes/${sandbox.sandboxId}/`)
      const harmless = /^(socket:|pipe:|anon_inode:|\/memfd:|\/dev\/(null|kvm|net\/tun)$)/
      for (const { target, flags } of member.descriptors()) {
        const mode = flags & (O_WRONLY | O_RDWR | O_APPEND)
        const given =
          role === 'vmm'
            ? own.test(target) || (mode === O_RDONLY && /memory/.test(target))
            : (target === shared.logFile && mode === (O_WRONLY | O_APPEND)) ||
              (role === 'gateway' && mode === O_RDONLY && target.endsWith('-authorities.pem'))
        assert(given || harmless.test(target), `it holds ${target}`)
      }
    })
  }

  await t.test('no two members share a user', () => {
    const members = [jail, other].flatMap(Object.values)
    assertDistinct(
      members.map((member) => member.identities[0]),
      'users',
    )
  })

  await t.test('the network has no way out', () => {
    const cards = jail.vmm.read('net/dev').match(/\w+(?=:)/g)
    assert.deepEqual(cards.sort(), ['guest', 'lo'])
    const routes = jail.vmm.read('net/route').split('\n').slice(1)
    for (const route of routes) assert.equal(route.split('\t')[2], '00000000', 'a next hop')
    assert.equal(jail.bridge.namespace('net'), jail.vmm.namespace('net'))
    assert.equal(jail.gateway.namespace('net'), host.namespace('net'), 'it dials for the guest')
  })

  await t.test('cgroups limit CPU, memory and tasks', async () => {
    const { cpuCount, memoryMB } = await sandbox.getInfo()
    for (const member of Object.values(jail)) {
      const { cores, memory, tasks } = jailLimits(member)
      assert.equal(cores, cpuCount + 0.5)
      assert(memory > memoryMB * MIB && memory < (memoryMB + 512) * MIB, `${memory} bytes`)
      assert(tasks > cpuCount && tasks < 256, `${tasks} tasks`)
    }
    assert.notEqual(jail.vmm.cgroup('memory').folder, other.vmm.cgroup('memory').folder)
  })

  await t.test('only the node manager is root', () => {
    const services = processesOf(shared).filter((one) => !one.jail)
    const asRoot = services.filter((one) => one.identities.includes(0))
    assert.deepEqual([...new Set(asRoot.map((one) => one.name))], ['space-nodemgr'])
    for (const name of ['space-control', 'space-node']) {
      const { status } = services.find((one) => one.name === name)
      for (const set of CAPABILITY_SETS) assert.match(status[set], /^0+$/, set)
      assert.equal(status.NoNewPrivs, '1')
    }
  })
})
