// A template with systemd and Docker.
import assert from 'node:assert/strict'
import { before, test } from 'node:test'

import { buildWith } from '../support/builds.js'
import { dockerArchive, hub, images, layer } from '../support/images.js'
import { TestHost } from '../support/network.js'
import { createSandbox, sh, shared, until } from '../support/sandbox.js'
import { e2b, Sandbox } from '../support/sdk.js'

const LIMIT = { timeout: 900_000 }
const ROOT = { user: 'root' }
const template = 'systemd'

const unit = (name, command) => ({
  path: `etc/systemd/system/${name}.service`,
  data: `[Service]\nExecStart=/bin/sh -c '${command}'\n`,
})

before(async () => {
  const image = images.docker()
  image.layers.push(
    layer([
      unit('ticker', 'while echo >>/tmp/ticks; do sleep 0.2; done'),
      unit('later', 'exec sleep 9999'),
      { path: 'tmp/built', data: 'kept' },
      { path: 'opt/busybox.tar', data: dockerArchive(images.busybox(), 'busybox:latest') },
    ]),
  )
  const recipe = e2b
    .Template()
    .fromImage(await hub.push('systemd', image))
    .setStartCmd('sudo systemctl start ticker docker', 'systemctl is-active ticker docker.service')
  await buildWith(shared)(recipe, template, { cpuCount: 2, memoryMB: 1024 })
}, LIMIT)

test('systemd comes up with no failed unit', LIMIT, async (t) => {
  const sandbox = await createSandbox(t, { template, timeoutMs: LIMIT.timeout })
  const command = 'systemctl is-system-running --wait || systemctl status --failed --full || :'
  assert.equal(await sh(sandbox, command, ROOT), 'running')
})

test('services start, run on in each sandbox, and stop', LIMIT, async (t) => {
  const sandbox = await createSandbox(t, { template, timeoutMs: LIMIT.timeout })
  const ticks = async () => (await sandbox.files.read('/tmp/ticks')).length
  assert.equal(await sandbox.files.read('/tmp/built'), 'kept')

  await sh(sandbox, 'sudo systemctl start later')
  const pid = await sh(sandbox, 'systemctl show --value --property MainPID later')
  assert.equal(await sh(sandbox, `cat /proc/${pid}/cgroup`), '0::/system.slice/later.service')
  await sh(sandbox, 'systemctl daemon-reload && systemctl stop later', ROOT)
  await assert.rejects(sh(sandbox, `test -e /proc/${pid}`))

  await sandbox.pause()
  await Sandbox.connect(sandbox.sandboxId, shared.options)
  const resumed = await ticks()
  await until('the service to go on', async () => (await ticks()) > resumed)

  // The daemon is not the first process here, so the kernel does not shield it.
  await sh(sandbox, 'pkill -TERM -x space-guest; pkill -HUP -x space-guest', ROOT)
  await assert.rejects(sh(sandbox, 'kill -TERM $$'), /signal|exit/)
  assert.equal(await sh(sandbox, 'echo alive'), 'alive')
})

test('Docker runs a container, with limits, a port and the network', LIMIT, async (t) => {
  const outside = new TestHost()
  await outside.http((request, response) => response.end('from outside'))
  const sandbox = await createSandbox(t, { template, timeoutMs: LIMIT.timeout })
  const docker = (command) => sh(sandbox, `docker ${command}`, ROOT)

  await docker('load --input /opt/busybox.tar')
  await docker('run --detach --name web --memory 64m --publish 8080:80 busybox httpd -fh /etc')
  const inside = `cat /sys/fs/cgroup/memory.max; wget -qO- http://${outside.name}`
  assert.equal(await docker(`exec web sh -c '${inside}'`), `${64 << 20}\nfrom outside`)

  const [child] = await sandbox.fork({ ...shared.options, count: 1 })
  t.after(() => child.kill())
  for (const one of [sandbox, child])
    assert.equal(
      await sh(one, 'curl -sS --retry 5 --retry-all-errors localhost:8080/group'),
      'root:x:0:',
    )
})
