// Template builds through the SDK. wide/builds.test.js has images, the command line and crashes.
import assert from 'node:assert/strict'

import { buildWith, contextWith } from './support/builds.js'
import { api, request } from './support/http.js'
import { sh, test, until } from './support/sandbox.js'
import { e2b, Sandbox } from './support/sdk.js'
import { must, newTenant } from './support/snapshots.js'

const { Template, waitForPort } = e2b
const tenant = await newTenant()
const build = buildWith(tenant)
const fromBase = (options) => Template(options).fromTemplate('base')

test('steps make a template whose server is up, and a rebuild takes all from the cache', async (t) => {
  const fileContextPath = contextWith(t, {
    'site/index.html': 'hello',
    'site/deep/é x': '',
    one: '1',
  })
  const recipe = () =>
    fromBase({ fileContextPath })
      .setEnvs({ PATH: '/opt/tools:$PATH', NOTE: `it's "\\$HOME"` })
      .setUser('guest')
      .setWorkdir('/srv/app')
      .copy('site', 'public')
      .copy('site/*', 'matched')
      .copy('one', '/etc/renamed', { user: 'root', mode: 0o600 })
      .runCmd('echo $RANDOM$RANDOM | tee stamp; printf "1%%\\r100%%\\n" >&2; sleep 600 & ')
      .setStartCmd('python3 -m http.server -d public 8000', waitForPort(8000))
  const first = await build(recipe(), 'site:v1', { tags: ['default'] })

  const sandbox = await Sandbox.create('site', tenant.options)
  t.after(() => sandbox.kill())
  const facts =
    'curl -s localhost:8000; echo; whoami; pwd; echo "$NOTE ${PATH%%:*}"; pgrep -c sleep'
  assert.equal(
    await sh(sandbox, `${facts} || true`),
    `hello\nguest\n/srv/app\nit's "$HOME" /opt/tools\n0`,
  )
  const owners = await sh(sandbox, 'stat -c "%U %a" . matched/deep/é* /etc/renamed')
  assert.equal(owners, 'guest 755\nguest 644\nroot 600')
  const stamp = await sh(sandbox, 'cat stamp')
  assert(first.log.includes(stamp) && first.log.includes('100%'), first.log.join('\n'))

  const again = await build(recipe(), 'site:v2')
  assert.equal(again.log.filter((line) => line.startsWith('CACHED')).length, 7)
  assert.equal(again.log.filter((line) => line.startsWith('Skipping upload')).length, 3)
  assert(!again.log.includes('Saving the template'))
  const twin = await Sandbox.create('site:v2', tenant.options)
  t.after(() => twin.kill())
  assert.equal(await sh(twin, 'cat stamp'), stamp)
})

test('a failed step is named with its output, and leaves no template', async () => {
  const recipe = fromBase()
    .setEnvs({ A: 'b' })
    .runCmd('seq 250; printf "no \\xff luck" >&2; exit 7')
  const { message, log } = await build(recipe, 'broken').catch((failure) => failure)
  assert.match(message, /^\[2\/2\] RUN seq 250.*: exit status 7\n[^]* 250\n/)
  assert.match(message, /no \ufffd luck/)
  const numbers = Array.from({ length: 250 }, (_, i) => `${i + 1}`)
  assert.deepEqual(
    log.filter((line) => /^\d+$/.test(line)),
    numbers,
  )
  assert.equal(await Template.exists('broken', tenant.options), false)

  const stranger = fromBase().runCmd('id', { user: 'nobody2' })
  await assert.rejects(build(stranger, 'broken'), /invalid username: 'nobody2'/)
  const dies = fromBase().setStartCmd('echo bye; exit 3', 'false')
  await assert.rejects(build(dies, 'broken'), /the start command: exit status 3\n +bye/)
  await assert.rejects(build(Template().fromTemplate('none'), 'broken'), /'none' not found/)
})

test('output streams while a step runs, and a cancelled build stays cancelled', async () => {
  const recipe = fromBase().runCmd('echo begun; sleep 600')
  const info = await Template.buildInBackground(recipe, 'slow', tenant.options)
  const status = () => Template.getBuildStatus(info, tenant.options)
  await until('the output', async () => (await status()).logEntries.at(-1)?.message === 'begun')
  assert.equal((await status()).status, 'building')
  assert.deepEqual(await Sandbox.list(tenant.options).nextItems(), [])

  const path = `/templates/${info.templateId}/builds/${info.buildId}`
  const { logs } = await must(tenant, 'GET', `${path}/logs?direction=backward&limit=1`)
  assert.deepEqual(
    logs.map(({ message, step }) => [message, step]),
    [['begun', '1']],
  )
  assert.equal((await api(tenant, 'POST', `/v2${path}`, { fromTemplate: 'base' })).status, 409)
  assert.equal((await api(await newTenant(), 'POST', `${path}/cancel`)).status, 404)
  await must(tenant, 'POST', `${path}/cancel`)
  assert.equal((await status()).reason.message, 'the build was cancelled')
})

test("uploads need their link, and are their tenant's alone", async () => {
  const hash = 'a'.repeat(64)
  const ask = async (who) => {
    const { templateID, buildID } = await must(who, 'POST', '/v3/templates', { name: 'up' })
    const link = await must(who, 'GET', `/templates/${templateID}/files/${hash}`)
    return { ...link, path: `/templates/${templateID}/builds/${buildID}` }
  }
  const put = async (url) => (await request(tenant, url, { method: 'PUT', body: 'no tar' })).status
  const { present, url, path } = await ask(tenant)
  assert.equal(present, false)
  assert.equal(await put(url.replace(hash, 'b'.repeat(64))), 403)
  assert.deepEqual([await put(url), await put(url)], [200, 200])
  assert.equal((await ask(tenant)).present, true)
  assert.equal((await ask(await newTenant())).present, false)

  await assert.rejects(must(tenant, 'POST', `/v2${path}`, {}), /either fromImage or fromTemplate/)
  const steps = [{ type: 'COPY', args: ['a', 'b'], filesHash: hash }]
  await must(tenant, 'POST', `/v2${path}`, { fromTemplate: 'base', steps })
  const reason = await until(
    'the end',
    async () => (await must(tenant, 'GET', `${path}/status`)).reason,
  )
  assert.equal(reason.step, '1')
  assert.match(reason.message, /COPY a b: .*(tar|archive)/)
})
