import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import http from 'node:http'
import { gzipSync } from 'node:zlib'

import { envdHeaders, request } from './support/http.js'
import {
  MIB,
  createSandbox,
  inParallel,
  sandboxTest,
  sh,
  sha256,
  shared,
  until,
} from './support/sandbox.js'
import { e2b } from './support/sdk.js'

const UPLOADS = [{ useOctetStream: false }, { useOctetStream: true }, { gzip: true }]

async function readBytes(sandbox, path, options) {
  return Buffer.from(await sandbox.files.read(path, { format: 'bytes', ...options }))
}

async function names(sandbox, path, options) {
  return (await sandbox.files.list(path, options)).map((entry) => entry.name)
}

sandboxTest('sizes 0, 1 and 65,537 survive each kind of upload and download', async (sandbox) => {
  for (const size of [0, 1, 65_537]) {
    for (const options of UPLOADS) {
      const bytes = randomBytes(size)
      await sandbox.files.write('file', new Blob([bytes]), options)
      assert.equal(await sh(sandbox, 'sha256sum <file'), `${sha256(bytes)}  -`)
      assert.deepEqual(await readBytes(sandbox, 'file', { gzip: options.gzip }), bytes)
    }
  }
})

sandboxTest('an upload that is cut off leaves the old file, and nothing else', async (sandbox) => {
  await sandbox.files.write('folder/file', 'old')
  const usedMib = async () => Number(await sh(sandbox, 'df -m --output=used . | tail -1'))
  const before = await usedMib()

  const upload = http.request(`${shared.url}/files?path=folder/file`, {
    method: 'POST',
    headers: { ...envdHeaders(sandbox), 'content-type': 'application/octet-stream' },
  })
  upload.on('error', () => {}).write(randomBytes(16 * MIB))
  await until('the first half to arrive', async () => (await usedMib()) >= before + 12)
  assert.equal(await sandbox.files.read('folder/file'), 'old')

  upload.destroy()
  await until('its space to be freed', async () => (await usedMib()) < before + 4)
  assert.equal(await sandbox.files.read('folder/file'), 'old')
  assert.deepEqual(await names(sandbox, 'folder'), ['file'])
})

sandboxTest('awkward names make an exact round trip', async (sandbox) => {
  const awkward = [
    '🚀 é',
    'a"b\'c',
    'a%2Fb',
    'a%22b',
    'a+b c',
    '#a?b&c=d',
    'a\nb',
    'a\\b',
    '-r',
    'x'.repeat(255),
  ]
  for (const [index, options] of UPLOADS.entries()) {
    for (const name of awkward) {
      const path = `/tmp/${index}/${name}`
      const written = await sandbox.files.write(path, name, options)
      assert.deepEqual([written.name, written.path], [name, path])
      assert.equal(await sandbox.files.read(path), name)
      assert.equal((await sandbox.files.getInfo(path)).name, name)
    }
    const seenByGuest = await sh(sandbox, `cd /tmp/${index}; printf '%s/' *`)
    assert.deepEqual(seenByGuest.split('/').slice(0, -1).sort(), awkward.toSorted())
    assert.deepEqual((await names(sandbox, `/tmp/${index}`)).sort(), awkward.toSorted())
  }
})

sandboxTest('many files in one request keep their names', async (sandbox) => {
  const awkward = ['🚀', 'a"b', 'a%2Fb', 'a+b', 'a\nb', 'a;b=c']
  await sandbox.files.write(awkward.map((name) => ({ path: `many/${name}`, data: name })))
  for (const name of awkward) assert.equal(await sandbox.files.read(`many/${name}`), name)
})

sandboxTest('a name that is not UTF-8 spoils no listing, and can be read', async (sandbox) => {
  await sh(sandbox, String.raw`mkdir odd; cd odd; touch a z; echo -n latin >$'m\xe9m'`)
  assert.deepEqual(await names(sandbox, 'odd'), ['a', 'm\ufffdm', 'z'])
  const response = await request(shared, '/files?path=odd/m%E9m', { headers: envdHeaders(sandbox) })
  assert.equal(response.text, 'latin')
})

sandboxTest('50 uploads at once into one new deep folder belong to the user', async (sandbox) => {
  await inParallel(50, 50, (i) => sandbox.files.write(`a/b/c/d/e/${i}`, `${i}`))
  const entries = await sandbox.files.list('a', { depth: 9 })
  assert.equal(entries.length, 4 + 50)
  assert.deepEqual(
    new Set(entries.map(({ owner, group }) => `${owner}:${group}`)),
    new Set(['user:user']),
  )
  await inParallel(50, 10, async (i) =>
    assert.equal(await sandbox.files.read(`a/b/c/d/e/${i}`), `${i}`),
  )
})

sandboxTest(
  'overwriting a script keeps its mode, and a link to it stays a link',
  async (sandbox) => {
    await sh(sandbox, 'echo true >script; chmod 755 script; ln -s script link')
    await sandbox.files.write('script', '#!/bin/sh\necho second')
    assert.equal(await sh(sandbox, './script; stat -c %a script'), 'second\n755')
    await sandbox.files.write('link', '#!/bin/sh\necho third')
    assert.equal(await sh(sandbox, './script; readlink link'), 'third\nscript')
  },
)

sandboxTest('special files give their bytes or an error, never a hang', async (sandbox) => {
  assert.equal(
    await sandbox.files.read('/proc/version'),
    `${await sh(sandbox, 'cat /proc/version')}\n`,
  )
  await sh(sandbox, 'mkfifo fifo')
  for (const path of ['fifo', '/dev/zero', '/tmp'])
    await assert.rejects(sandbox.files.read(path), e2b.InvalidArgumentError)
  await assert.rejects(sandbox.files.write('fifo', 'text'), e2b.InvalidArgumentError)
})

sandboxTest('a .gz file is not unpacked on its way', async (sandbox) => {
  const packed = gzipSync('text '.repeat(1000))
  await sandbox.files.write('a.txt.gz', new Blob([packed]))
  assert.deepEqual(await readBytes(sandbox, 'a.txt.gz'), packed)
  assert.deepEqual(await readBytes(sandbox, 'a.txt.gz', { gzip: true }), packed)
})

sandboxTest('byte ranges', async (sandbox) => {
  await sandbox.files.write('digits', '0123456789')
  const read = (range) =>
    request(shared, '/files?path=digits', { headers: { ...envdHeaders(sandbox), range } })
  for (const [range, text, span] of [
    ['2-4', '234', '2-4'],
    ['7-', '789', '7-9'],
    ['-2', '89', '8-9'],
    ['8-99', '89', '8-9'],
  ]) {
    const response = await read(`bytes=${range}`)
    assert.deepEqual(
      [response.status, response.text, response.headers['content-range']],
      [206, text, `bytes ${span}/10`],
    )
  }
  assert.equal((await read('bytes=10-')).status, 416)
})

sandboxTest('make, list, move and remove', async (sandbox) => {
  assert.equal(await sandbox.files.makeDir('~/top/b'), true)
  assert.equal(await sandbox.files.makeDir('top/b'), false)
  await sandbox.files.write(['top/c', 'top/b/z', 'top/a'].map((path) => ({ path, data: path })))
  assert.deepEqual(await names(sandbox, 'top'), ['a', 'b', 'c'])
  assert.deepEqual(await names(sandbox, 'top', { depth: 2 }), ['a', 'b', 'z', 'c'])

  assert.equal((await sandbox.files.rename('top/b', 'new/home')).path, '/home/user/new/home')
  assert.equal(await sandbox.files.read('new/home/z'), 'top/b/z')
  await sandbox.files.remove('new')
  await sandbox.files.remove('new')
  assert.equal(await sandbox.files.exists('new'), false)
})

sandboxTest('an entry tells its size, mode, owner, time and metadata', async (sandbox) => {
  await sandbox.files.write('note', 'four', { user: 'root', metadata: { origin: 'a test' } })
  await sh(sandbox, 'chmod 640 note; touch -d @1000000000 note', { user: 'root' })
  const { path, type, size, mode, owner, group, modifiedTime, metadata } =
    await sandbox.files.getInfo('/root/note')
  assert.deepEqual(
    [path, type, size, mode, owner, group, modifiedTime, metadata],
    ['/root/note', 'file', 4, 0o640, 'root', 'root', new Date(1e12), { origin: 'a test' }],
  )
})

sandboxTest('a signed URL needs no header, and finds its own sandbox', async (sandbox, t) => {
  const other = await createSandbox(t)
  await other.files.write('a b+é', 'other')

  const form = new FormData()
  form.append('file', new Blob(['mine']), 'ignored')
  const upload = await fetch(await sandbox.uploadUrl('a b+é'), { method: 'POST', body: form })
  assert.equal(upload.status, 200)

  const url = await sandbox.downloadUrl('a b+é', { useSignatureExpiration: 600 })
  assert.equal((await request(shared, url)).text, 'mine')
  assert.equal((await request(shared, await other.downloadUrl('a b+é'))).text, 'other')
  const byHost = (owner) => request(shared, url, { headers: { host: owner.getHost(49983) } })
  assert.equal((await byHost(sandbox)).text, 'mine')
  assert.equal((await byHost(other)).status, 401)
})

sandboxTest('a signed URL grants one operation on one path, for a time', async (sandbox) => {
  await sandbox.files.write([
    { path: 'open', data: 'open' },
    { path: 'secret', data: 'secret' },
  ])
  const url = await sandbox.downloadUrl('open', { useSignatureExpiration: 600 })
  const write = { body: 'changed', headers: { 'content-type': 'application/octet-stream' } }
  for (const [target, options] of [
    [url.replace('path=open', 'path=secret')],
    [url.replace('expiration=', 'expiration=9')],
    [`${url}&username=root`],
    [url, write],
    [await sandbox.uploadUrl('open')],
    [await sandbox.downloadUrl('open', { useSignatureExpiration: -60 })],
  ])
    assert.equal((await request(shared, target, options)).status, 401, target)
  assert.equal((await request(shared, url)).text, 'open')
})
