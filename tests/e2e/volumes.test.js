// Volumes through the SDK, and mounted in sandboxes. wide/volumes.test.js has faults and limits.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'

import { api, request } from './support/http.js'
import { MIB, createSandbox, inParallel, sh, sha256, shared, test } from './support/sandbox.js'
import { Sandbox, e2b } from './support/sdk.js'
import { newTenant, spaceApi } from './support/snapshots.js'
import { counting, createVolume, startCounting, stopCounting } from './support/volumes.js'

const { Volume } = e2b
const space = spaceApi(shared)
const paths = (entries) => entries.map((entry) => entry.path)

test('a volume belongs to its tenant, and its contents to whoever has its token', async (t) => {
  const [tenant, stranger] = [await newTenant(), await newTenant()]
  const [volume, other] = [await createVolume(t, tenant), await createVolume(t, stranger)]
  const { volumeId, name } = volume
  assert.deepEqual(await Volume.list(tenant.options), [{ volumeId, name }])
  assert.equal((await Volume.connect(volumeId, tenant.options)).token, volume.token)
  await assert.rejects(Volume.create(name, tenant.options), /already a volume/)
  await assert.rejects(Volume.create('a/b', tenant.options), /letters, digits/)

  await assert.rejects(Volume.getInfo(volumeId, stranger.options), /not found/)
  assert.equal(await Volume.destroy(volumeId, stranger.options), false)
  await assert.rejects(
    Sandbox.create({ ...stranger.options, volumeMounts: { '/data': name } }),
    /volumeMounts\[0\]: volume .* not found/,
  )
  for (const headers of [{}, { authorization: `Bearer ${other.token}` }]) {
    const response = await request(shared, `/volumecontent/${volumeId}/dir?path=/`, { headers })
    assert.equal(response.status, 401)
  }

  assert.equal(await Volume.destroy(volumeId, tenant.options), true)
  await assert.rejects(volume.list('/'), /not found/)
  assert.deepEqual(await (await Volume.create(name, tenant.options)).list('/'), [])
})

test('the API reads and writes files and folders', async (t) => {
  const volume = await createVolume(t)
  for (const size of [0, 1, MIB, 2 * MIB + 1]) {
    const bytes = randomBytes(size)
    assert.equal((await volume.writeFile('/file', new Blob([bytes]))).size, size)
    assert.equal(sha256(await volume.readFile('/file', { format: 'bytes' })), sha256(bytes))
  }
  await assert.rejects(volume.writeFile('/file', '', { force: false }), /File exists/)
  await volume.updateMetadata('/file', { uid: 7, mode: 0o750 })
  const { uid, gid, mode, type } = await volume.writeFile('file', 'again')
  assert.deepEqual({ uid, gid, mode, type }, { uid: 7, gid: 1000, mode: 0o750, type: 'file' })

  for (const name of ['🙂 "q"', '%2F+#?', 'a\nb', 'n'.repeat(255)]) {
    assert.equal((await volume.writeFile(`/names/${name}`, name)).name, name)
    assert.equal(await volume.readFile(`/names/${name}`), name)
  }
  await assert.rejects(volume.writeFile('n'.repeat(256), ''), /too long/)
  await assert.rejects(volume.readFile('/../file'), /leads out/)
  await assert.rejects(volume.readFile('/names'), /Is a directory/)
  assert.equal(await volume.exists('/file/below'), false)
  await volume.remove('/names')

  await assert.rejects(volume.makeDir('/a/b'), /not found/)
  assert.equal((await volume.makeDir('/a/b', { force: true, mode: 0o700 })).mode, 0o700)
  await assert.rejects(volume.makeDir('/a'), /File exists/)
  await inParallel(20, 20, (index) => volume.writeFile(`/a/b/c/d/${index}`, `${index}`))
  assert.equal((await volume.list('/a/b/c/d')).length, 20)
  assert.deepEqual(paths(await volume.list('/', { depth: 2 })), ['/a', '/a/b', '/file'])
})

test('a mount that cannot work is refused by name', async (t) => {
  const { name } = await createVolume(t)
  for (const [places, message] of [
    [['data'], /must be absolute/],
    [['//'], /cannot be mounted at \/$/],
    [['/tmp/../proc/x'], /cannot be mounted at \/proc\/x/],
    [['/run'], /cannot be mounted at \/run$/],
    [['/a', '/a/b'], /overlaps the mount at \/a/],
    [['/etc/passwd'], /\/etc\/passwd/],
  ]) {
    const volumeMounts = places.map((path) => ({ name, path }))
    const response = await api(shared, 'POST', '/sandboxes', { templateID: 'base', volumeMounts })
    assert(response.status >= 400 && response.status < 500, response.text)
    assert.match(response.json().message, message)
  }
})

test('sandboxes and the API share a mounted volume', async (t) => {
  const volume = await createVolume(t)
  const volumeMounts = { '/mnt/data': volume }
  const [one, two] = await inParallel(2, 2, () => createSandbox(t, { volumeMounts }))
  const inside = (sandbox, command) => sh(sandbox, `set -e; ${command}`, { cwd: '/mnt/data' })
  const { volumeMounts: described } = await one.getInfo()
  assert.deepEqual(described, [{ name: volume.name, path: '/mnt/data' }])

  await t.test('what is closed in one place is seen by the next open in another', async () => {
    for (const text of ['first', 'a longer second', '3']) {
      await volume.writeFile('/note', text)
      assert.equal(await inside(one, `echo "$(<note)"; printf %s '${text}!' >note`), text)
      assert.equal(await inside(two, 'echo "$(<note)"'), `${text}!`)
      assert.equal(await volume.readFile('/note'), `${text}!`)
    }
    const bytes = randomBytes(3 * MIB + 5)
    await one.files.write('/mnt/data/deep/large', new Blob([bytes]))
    assert.equal(sha256(await volume.readFile('/deep/large', { format: 'bytes' })), sha256(bytes))
    const read = await two.files.read('/mnt/data/deep/large', { format: 'bytes' })
    assert.equal(sha256(read), sha256(bytes))
  })

  await t.test('it behaves as a file system', async () => {
    const output = await inside(
      one,
      `mkdir -p x/y; echo 'echo ran' >x/run; chmod 750 x/run; x/run
      ln x/run x/hard; ln -s ../hard x/y/soft; mv x z; touch -d @1000000000 z/run
      stat -Lc '%a %h %Y %U' z/y/soft; rmdir z 2>&1 || :
      exec 3<>gone 4<gone; rm gone; echo nameless >&3; cat <&4
      for i in {1..60}; do : >z/y/$i; done; ls -a z/y | wc -l`,
    )
    assert.deepEqual(output.split('\n'), [
      'ran',
      '750 2 1000000000 user',
      "rmdir: failed to remove 'z': Directory not empty",
      'nameless',
      '63',
    ])
    assert.equal((await volume.getInfo('/z/y/soft')).target, '../hard')
    assert.equal(await volume.readFile('/z/y/soft'), 'echo ran\n')
    await volume.writeFile('/private', '', { uid: 0, mode: 0o600 })
    assert.match(await inside(two, 'cat private 2>&1 || :'), /Permission denied/)
  })

  await t.test('two writers lose no appended line', async () => {
    const append = (sandbox, index) =>
      inside(sandbox, `for i in {1..20}; do echo ${index}-$i >>both; done`)
    await Promise.all([one, two].map(append))
    assert.equal(new Set((await volume.readFile('/both')).trim().split('\n')).size, 40)
  })

  await t.test('it outlives a sandbox, and once deleted fails every use', async () => {
    await one.kill()
    assert.equal(await inside(two, 'cat note'), '3!')
    await Volume.destroy(volume.volumeId)
    assert.match(await sh(two, 'cat /mnt/data/note 2>&1 || :'), /Stale file handle/)
  })
})

test('a mount goes on through snapshots, and passes only to forks', async (t) => {
  const volume = await createVolume(t)
  const sandbox = await createSandbox(t, { volumeMounts: { '/data': volume } })
  await startCounting(sandbox, '/data')
  await counting(volume)
  await space.snapshot(sandbox, 'full')
  await counting(volume)
  await space.pause(sandbox, true)
  await space.resume(sandbox)
  await counting(volume)
  await stopCounting(sandbox, volume)

  const [fork] = await space.fork(t, sandbox, 1)
  await sh(fork, 'echo fork >/data/from')
  assert.equal(await sh(sandbox, 'cat /data/from'), 'fork')

  const { snapshotId } = await sandbox.createSnapshot()
  t.after(() => Sandbox.deleteSnapshot(snapshotId))
  const child = await space.createFrom(t, snapshotId)
  assert.equal(await sh(child, 'ls -A /data; grep -c fuse /proc/mounts || :'), '0')
})
