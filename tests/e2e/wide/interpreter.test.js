// The built-in code interpreter, from its first use on. All tests share that one build.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import test, { after } from 'node:test'
import { promisify } from 'node:util'

import { envdHeaders, portHeaders, request } from '../support/http.js'
import { Installation, fromRunner, space } from '../support/installation.js'
import { INTERPRETER_PORT, Interpreter, outcome, run } from '../support/interpreter.js'
import { TestHost, networkConfig } from '../support/network.js'
import { sh, sha256, until } from '../support/sandbox.js'
import { must, newTenant } from '../support/snapshots.js'
import { cells } from './interpreter/cells.js'

const TEMPLATE = 'code-interpreter-v1'
const LIMIT = { timeout: 1_200_000 }

const wheels = fromRunner('SPACE_TEST_WHEELS')
const downloads = []
let indexIsUp = false

/** A package index with the pinned wheels. */
function serveWheels({ method, url }, response) {
  const [, kind, name] = url.split('/')
  const projectOf = (wheel) => wheel.split('-')[0].toLowerCase().replaceAll('_', '-')
  const wheel = fs.readdirSync(wheels).find((file) => file === name || projectOf(file) === name)
  if (!indexIsUp || !wheel) return response.writeHead(404).end()
  const bytes = fs.readFileSync(path.join(wheels, wheel))
  if (kind === 'simple') {
    response.setHeader('content-type', 'text/html')
    return response.end(`<a href="/files/${wheel}#sha256=${sha256(bytes)}">${wheel}</a>`)
  }
  if (method === 'GET') downloads.push(wheel)
  response.end(bytes)
}

const index = new TestHost('wheels')
await index.http(serveWheels)
const installation = Installation.create(
  `[node]\npool_size = 0\n[templates]\npython_index = http://${index.name}/simple\n${networkConfig()}`,
)
after(() => installation.remove())
await installation.up()

const patient = { ...installation.options, timeoutMs: LIMIT.timeout, requestTimeoutMs: 0 }

/** Tries again for as long as the answer is that the template is being built. */
async function create(t, options) {
  for (;;) {
    try {
      const sandbox = await Interpreter.create({ ...patient, ...options })
      t.after(() => sandbox.kill())
      return sandbox
    } catch (error) {
      if (!/is being built for its first use/.test(error.message)) throw error
    }
  }
}

const buildAhead = () => space(['template', 'build', '--dir', installation.dir, TEMPLATE])

/** Runs a program of the tests' Python environment, pointed at the installation. */
function python(...args) {
  const program = path.join(fromRunner('SPACE_BUILD'), 'venv/bin/python')
  const env = { ...process.env, ...installation.env, PYTHONDONTWRITEBYTECODE: '1' }
  return promisify(execFile)(program, args, { env, ...LIMIT }).catch((error) =>
    assert.fail(`${error.stdout}\n${error.stderr}`),
  )
}

test('a first use that cannot get its packages says so', LIMIT, async (t) => {
  await assert.rejects(create(t), /cannot build code-interpreter-v1: [^]*No matching distribution/)
  indexIsUp = true
})

test('first uses share one build, and all tenants its result', LIMIT, async (t) => {
  indexIsUp = true
  const { options } = await newTenant(installation)
  const [own, other, { stderr }] = await Promise.all([create(t), create(t, options), buildAhead()])
  assert.match(stderr, /Installing the Python packages[^]*Saving the template/)
  for (const sandbox of [own, other]) assert.equal((await run(sandbox, '6 * 7')).text, '42')

  const fetched = downloads.length
  assert.equal(downloads.filter((wheel) => wheel.startsWith('pandas-')).length, 1)
  assert.match((await buildAhead()).stderr, /CACHED .*Installing the Python packages/)
  assert((await must(installation, 'POST', '/space/v1/interpreter/builds')).buildID)
  assert.equal(downloads.length, fetched)
})

test('cells', LIMIT, async (t) => {
  const sandbox = await create(t, { envs: { OWN: "the sandbox's" } })
  for (const [name, check] of Object.entries(cells)) await t.test(name, () => check(sandbox))
})

test('code runs only with the access token', LIMIT, async (t) => {
  const [sandbox, other] = await Promise.all([create(t), create(t)])
  const call = (target, headers) =>
    request(installation, target, { headers, body: '{"code": "ran = 1"}' })
  const port = portHeaders(sandbox, INTERPRETER_PORT)
  const refusals = [
    await call('/execute', port),
    await call('/%65xecute', port),
    await call('/execute', { ...envdHeaders(other), ...port }),
    await call('/execute', { host: sandbox.getHost(INTERPRETER_PORT) }),
  ]
  for (const { status, text } of refusals) assert(status === 401 && /X-Access-Token/.test(text))
  assert.equal((await outcome(sandbox, 'ran')).error.name, 'NameError')
  assert.equal((await call('/execute', { ...envdHeaders(sandbox), ...port })).status, 200)
  assert.equal((await run(sandbox, 'ran')).text, '1')
})

test('sandboxes and forks draw their own numbers; a pause changes nothing', LIMIT, async (t) => {
  const draws = {
    python: 'import random, numpy; print(random.random(), numpy.random.rand())',
    js: 'console.log(Math.random())',
    bash: 'echo $RANDOM$RANDOM$RANDOM',
  }
  const draw = async (sandbox, languages = Object.keys(draws)) => {
    const executions = languages.map((language) => run(sandbox, draws[language], { language }))
    return (await Promise.all(executions)).flatMap(({ logs }) => logs.stdout[0].trim().split(' '))
  }
  const [parent, stranger] = await Promise.all([create(t), create(t)])
  const numbers = [...(await draw(parent)), ...(await draw(stranger, ['python']))]
  await run(parent, 'random.seed(1); numpy.random.seed(1); kept = 7')
  for (const child of await parent.fork({ ...patient, count: 2 })) {
    t.after(() => child.kill())
    numbers.push(...(await draw(child)))
    assert.equal((await run(child, 'kept')).text, '7')
  }
  assert.deepEqual([numbers.length, new Set(numbers).size], [14, 14])

  await parent.pause()
  await parent.connect(patient)
  assert.deepEqual(await draw(parent, ['python']), ['0.13436424411240122', '0.417022004702574'])
})

test('a removed package is gone from a kernel that has not run yet', LIMIT, async (t) => {
  const sandbox = await create(t)
  // Without numpy there is little left to load, which keeps this short.
  await sh(sandbox, 'uv pip uninstall --system numpy')
  assert.equal((await outcome(sandbox, 'import numpy')).error.name, 'ModuleNotFoundError')

  await sh(sandbox, 'sudo pkill -KILL -f "[s]pace_interpreter.server"')
  await until('the server', () => sandbox.listCodeContexts().catch(() => null))
  assert.equal((await run(sandbox, '1 + 1')).text, '2')
})

test('the Python SDK, and charts', LIMIT, async () => {
  const file = `${import.meta.dirname}/interpreter/test_sdk.py`
  await python('-m', 'pytest', '--quiet', '--tb=short', '-p', 'no:cacheprovider', file)
})

test('the example gets a different chart from each fork', LIMIT, async (t) => {
  const folder = fs.mkdtempSync('/var/tmp/space-charts-')
  t.after(() => fs.rmSync(folder, { recursive: true }))
  const { stdout } = await python(`${import.meta.dirname}/../../../examples/fork_charts.py`, folder)
  assert.deepEqual(stdout.match(/a \w+ chart/g), ['a bar chart', 'a line chart', 'a scatter chart'])
  const images = fs.readdirSync(folder).map((name) => fs.readFileSync(path.join(folder, name)))
  assert(images.every((image) => image.toString('latin1', 1, 4) === 'PNG'))
  assert.equal(new Set(images.map(sha256)).size, 3)
})
