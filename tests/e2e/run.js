// Runs the given test files, or all, beside one shared installation. scripts/test-e2e starts it.
import { setMaxListeners } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { pipeline } from 'node:stream/promises'
import { run } from 'node:test'
import { spec } from 'node:test/reporters'
import { parseArgs } from 'node:util'

import { IMAGES_CONFIG, startImageHosts } from './support/images.js'
import { Installation } from './support/installation.js'
import { networkConfig, startNetwork } from './support/network.js'
import { sdkPackage } from './support/sdk.js'

const FILES_AT_ONCE = 2
const SHARED_CONFIG = '[node]\npool_size = 2\n'

const here = import.meta.dirname
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    name: { type: 'string' },
    minutes: { type: 'string', default: '30' },
    wide: { type: 'boolean' },
  },
})
const suite = values.wide ? `${here}/wide` : here
const allFiles = fs.readdirSync(suite).filter((name) => name.endsWith('.test.js'))
const files = positionals.length > 0 ? positionals : allFiles.map((name) => `${suite}/${name}`)

const counts = { passed: 0, failed: 0 }
const stop = new AbortController()
setMaxListeners(Infinity, stop.signal) // each file listens

function fail(error) {
  console.error(error.message)
  counts.failed++
}

async function runTests(shared) {
  await shared.up()
  Object.assign(process.env, shared.env, { SPACE_TEST_SHARED: shared.dir })

  const events = run({
    files,
    concurrency: FILES_AT_ONCE,
    forceExit: true,
    signal: stop.signal,
    testNamePatterns: values.name,
  })
  const counted = (event) => event.details.type !== 'suite' && !event.skip
  events.on('test:pass', (event) => (counts.passed += counted(event)))
  events.on('test:fail', () => counts.failed++)
  await pipeline(events, spec(), process.stdout, { end: false })
}

for (const name of Object.keys(process.env).filter((key) => key.startsWith('E2B_')))
  delete process.env[name]
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
  process.on(signal, () => stop.abort(new Error(`stopped by ${signal}`)))
setTimeout(() => stop.abort(new Error('out of time')), values.minutes * 60_000).unref()

const { version } = JSON.parse(fs.readFileSync(`${here}/node_modules/${sdkPackage}/package.json`))
console.log(`End-to-end tests with e2b ${version} on Node ${process.versions.node}`)

// Not in /tmp, which may be held in memory.
const folder = fs.mkdtempSync('/var/tmp/space-test-')
fs.chmodSync(folder, 0o755)
process.env.SPACE_TEST_FOLDER = folder

const removeNetwork = await startNetwork()
await startImageHosts()
await runTests(Installation.create(SHARED_CONFIG + IMAGES_CONFIG + networkConfig())).catch(fail)
if (stop.signal.aborted) fail(stop.signal.reason)

for (const name of fs.readdirSync(folder)) {
  const installation = new Installation(path.join(folder, name))
  if (counts.failed > 0) console.error(installation.logTail())
  await installation.remove().catch(fail)
}
await fs.promises.rmdir(folder).catch(fail)
removeNetwork()

console.log(`${counts.passed} passed, ${counts.failed} failed`)
process.exitCode = counts.failed > 0 || counts.passed === 0 ? 1 : 0
