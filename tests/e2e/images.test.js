// Templates from a registry's images. wide/images.test.js has more kinds of registry.
import assert from 'node:assert/strict'

import { buildWith } from './support/builds.js'
import { busyboxProgram, digestOf, hub, images, layer } from './support/images.js'
import { TestHost } from './support/network.js'
import { createSandbox, sandboxTest, sh, shared, test } from './support/sandbox.js'
import { e2b } from './support/sdk.js'

const build = buildWith(shared)
const buildFrom = (reference, name = 'never-built') =>
  build(e2b.Template().fromImage(reference), name)

const NET_RAW = Buffer.from(`01000002${'00200000'.padEnd(32, '0')}`, 'hex')

test('layers give the right tree', async (t) => {
  const image = images.busybox()
  image.layers.push(
    layer([
      { path: 't/gone/deep/file' },
      { path: 't/opaque/old' },
      { path: 't/original', data: 'first' },
      { path: 't/out', link: '../../../../etc' },
      { path: 'etc/resolv.conf', link: '../run/resolver' },
      { path: 'etc/hosts', data: '127.0.0.1 localhost\n10.9.8.7 from-image\n' },
      { path: 'dev/null', data: 'hidden' },
      { path: 'proc/version', data: 'hidden' },
    ]),
    layer([
      { path: 't/.wh.gone' },
      { path: 't/opaque/new' },
      { path: 't/opaque/.wh..wh..opq' },
      { path: 't/twin', hardLink: 't/original' },
      { path: 't/out/through-link', data: 'inside' },
      { path: 't/setuid', mode: 0o4755, uid: 5, gid: 6, time: 1000 },
      { path: 't/zero', device: [1, 5] },
      { path: 't/é', data: 'x' },
      {
        path: 'capable/grep',
        data: busyboxProgram(),
        mode: 0o755,
        attributes: { 'security.capability': NET_RAW },
      },
    ]),
  )
  await buildFrom(await hub.push('layers', image), 'layers')
  const sandbox = await createSandbox(t, { template: 'layers' })

  const lines = async (command) => (await sh(sandbox, command)).split('\n')
  assert.deepEqual(await lines('cd /t; find . -mindepth 1 | sort'), [
    ...['./opaque', './opaque/new', './original', './out'],
    ...['./setuid', './twin', './zero', './é'],
  ])
  assert.deepEqual(
    await lines(`stat -c '%a %u:%g %Y' /t/setuid; stat -c %h /t/twin; stat -c '%F %t:%T' /t/zero
      cat /etc/through-link /dev/null; echo; grep -c from-image /etc/hosts; id -un`),
    ['4755 5:6 1000', '2', 'character special file 1:5', 'inside', '1', 'user'],
  )
  assert.match(await sh(sandbox, '/capable/grep CapPrm /proc/self/status'), /\t0+2000$/)
  assert.match(await sh(sandbox, 'cat /etc/resolv.conf'), /^nameserver /)
})

test('an image that cannot be pulled gets an error that says why', async () => {
  const foreign = await hub.push('foreign', { layers: [], architecture: 'arm64' })
  const closed = new TestHost('closed', { closed: true })
  const detour = new TestHost('detour')
  let reached = 0
  await closed.https((request, response) => response.end(`${++reached}`))
  await detour.https((request, response) => {
    const scheme = request.url.includes('cleartext') ? 'http' : 'https'
    response.writeHead(307, { location: `${scheme}://${closed.address}/` }).end()
  })

  const cases = {
    'No Image': /name must be/,
    'absent:1': /"absent:1".*not found/,
    [`foreign@${digestOf('other')}`]: /not found/,
    [foreign]: /for linux\/arm64/,
    'unknown.test/image': /cannot look up unknown.test/,
    [`${detour.name}:444/image`]: /cannot reach/,
    [`${closed.name}/image`]: /private address.*allow_private/,
    [`${detour.name}/image`]: /private address.*allow_private/,
    [`${detour.name}/cleartext`]: /no TLS.*plain_http_registries/,
  }
  await Promise.all(
    Object.entries(cases).map(([reference, reason], i) =>
      assert.rejects(buildFrom(reference, `never-built-${i}`), reason),
    ),
  )
  assert.equal(reached, 0)
})

sandboxTest('the kernel loads modules as they are needed', async (sandbox) => {
  const output = await sh(
    sandbox,
    `ip link add one type veth peer two && mkdir /tmp/a /tmp/b /tmp/both &&
     mount -t overlay -o lowerdir=/tmp/a:/tmp/b none /tmp/both && ip tuntap add mode tun &&
     ss -tln && cut -d' ' -f1 /proc/modules`,
    { user: 'root' },
  )
  for (const name of ['veth', 'overlay', 'tun', 'tcp_diag'])
    assert(output.split('\n').includes(name), name)
})
