import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'

import { selfSigned } from './certificate.js'
import { background, createSandbox, until } from './sandbox.js'

const tests = path.dirname(import.meta.dirname)
const library = fs
  .readdirSync(`${tests}/node_modules/ws`, { recursive: true })
  .filter((name) => /\.(m?js|json)$/.test(name))
  .map((name) => `node_modules/ws/${name}`)

/** A sandbox in which guest/server.js listens. */
export async function createServingSandbox(t, options) {
  const sandbox = await createSandbox(t, options)
  await sandbox.files.write([
    { path: 'guest/identity.pem', data: selfSigned('guest.test') },
    ...['package.json', 'guest/server.js', ...library].map((name) => ({
      path: name,
      data: fs.readFileSync(`${tests}/${name}`, 'utf8'),
    })),
  ])
  const server = await background(sandbox, 'node guest/server.js')
  await until('the server', () => server.stdout || server.stderr)
  assert.equal(server.stderr, '')
  return sandbox
}
