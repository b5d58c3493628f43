// A credential in real use, and the search for what it may have left behind.
import assert from 'node:assert/strict'
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import { buffer } from 'node:stream/consumers'

import { curl, echoService, egressApi, newValue } from '../support/credentials.js'
import { volumeOf } from '../support/host.js'
import { api } from '../support/http.js'
import { TestHost } from '../support/network.js'
import { createSandbox, sh, shared, test } from '../support/sandbox.js'
import { newTenant, spaceApi } from '../support/snapshots.js'

/** A Git server over HTTPS that lets only this password in. Returns the repository's folder. */
async function serveGit(t, host, password) {
  const root = fs.mkdtempSync('/var/tmp/space-git-')
  t.after(() => fs.rmSync(root, { recursive: true }))
  execFileSync('git', ['init', '-q', '--bare', '-b', 'main', `${root}/private.git`])
  await host.https(async (request, response) => {
    if (request.headers.authorization !== `Basic ${btoa(`agent:${password}`)}`)
      return response.writeHead(401).end()
    const [path, query = ''] = request.url.split('?')
    const env = {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: root,
      GIT_HTTP_EXPORT_ALL: '1',
      REMOTE_USER: 'agent',
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: request.headers['content-type'],
      PATH_INFO: path,
      QUERY_STRING: query,
    }
    const output = execFileSync('git', ['http-backend'], { env, input: await buffer(request) })
    const [, type] = output.toString('latin1').match(/Content-Type: (.*)/)
    response.writeHead(200, { 'content-type': type })
    response.end(output.subarray(output.indexOf('\r\n\r\n') + 4))
  })
  return `${root}/private.git`
}

/** Those of the texts that occur in the files. Tar skips their holes. */
async function foundIn(files, texts) {
  const tar = spawn('tar', [
    '-cSP',
    '-b',
    '2048',
    '--warning=none',
    '--ignore-failed-read',
    ...files,
  ])
  const ended = once(tar, 'close')
  const found = new Set()
  let tail = Buffer.alloc(0)
  for await (const chunk of tar.stdout) {
    const window = Buffer.concat([tail, chunk])
    for (const text of texts) if (window.includes(text)) found.add(text)
    tail = window.subarray(-256)
  }
  assert((await ended)[0] <= 1, 'tar failed')
  return [...found]
}

test('a secret is used, and is then found nowhere', async (t) => {
  const tenant = await newTenant()
  const [egress, space] = [egressApi(tenant), spaceApi(tenant)]
  const [key, password, literal, proxyPassword, canary] = Array.from({ length: 5 }, newValue)
  const [echo, quiet, git] = [await echoService('api'), new TestHost('quiet'), new TestHost('git')]
  const repository = await serveGit(t, git, password)
  await quiet.https((request, response) => response.end(`${request.headers['x-key'] === literal}`))

  const egressProxy = { address: 'unused.test:1080', username: 'me', password: proxyPassword }
  const sandbox = await createSandbox(t, { ...tenant.options, network: { egressProxy } })
  await space.setPolicy(sandbox, { diskSnapshotSeconds: 0, checkpointSeconds: 0 })
  await egress.setNetwork(sandbox, { headers: { [quiet.name]: { 'X-Key': literal } } })
  await egress.create({ name: 'api', value: key, services: [echo.name] })
  const inject = { type: 'basic', username: 'agent' }
  await egress.create({ name: 'git', value: password, services: [git.name], inject })

  await t.test('git clones and pushes', async () => {
    await sh(
      sandbox,
      `set -e; git clone -q https://${git.name}/private.git; cd private; echo pushed >file; git add .
       git -c user.name=a -c user.email=a@b commit -qm First; git push -q origin HEAD:main`,
    )
    assert.equal(`${execFileSync('git', ['-C', repository, 'show', 'main:file'])}`, 'pushed\n')
  })
  await sh(sandbox, `curl -sSv ${echo.url}/${canary} &>echo; cp echo /dev/shm; sync`)
  assert.equal(echo.seen[0].headers.authorization, `Bearer ${key}`)
  assert.equal((await curl(sandbox, `https://${quiet.name}`)).body, 'true')
  await space.snapshot(sandbox, 'full')

  // The canary went the same ways as the key, unmasked. It shows that each search can find.
  const texts = [key, password, btoa(`agent:${password}`), literal, proxyPassword, canary]
  const folder = `${volumeOf(shared)}/sandboxes/${sandbox.sandboxId}`
  const large = fs
    .readdirSync(folder, { recursive: true })
    .map((name) => `${folder}/${name}`)
    .filter((file) => fs.statSync(file).isFile())
  const images = large.filter((file) => /\/(disk|changes\.\d+)$/.test(file))
  assert(images.length >= 3, `the disk, and the snapshot's disk and memory, are among ${large}`)
  for (const file of large)
    assert.deepEqual(await foundIn([file], texts), images.includes(file) ? [canary] : [], file)

  await space.suspend(sandbox)
  const kept = ['control', 'node', 'objects', 'space.log'].map((name) => `${shared.dir}/${name}`)
  assert.deepEqual(await foundIn(kept, texts), [canary])

  const id = sandbox.sandboxId
  const calls = [`/sandboxes/${id}`, `/sandboxes/${id}/logs`, `/space/v1/sandboxes/${id}/network`]
  calls.push('/secrets', '/space/v1/credentials', '/space/v1/audit/export')
  const answers = await Promise.all(calls.map((target) => api(tenant, 'GET', target)))
  const shown = texts.filter((text) => answers.some((answer) => answer.text.includes(text)))
  assert.deepEqual(shown, [canary])
})
