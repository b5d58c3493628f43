// The kernel of JavaScript, or with --typescript of TypeScript. piped.py describes what it reads and
// writes. Cells run as in a browser's console: `await` works, and a name can be declared again.
'use strict'

const fs = require('node:fs')
const inspector = require('node:inspector')
const { createRequire } = require('node:module')
const net = require('node:net')
const path = require('node:path')
const util = require('node:util')
const vm = require('node:vm')
const { Worker } = require('node:worker_threads')

/** @typedef {Record<string, string>} Variables */
/** @typedef {{code: string, lasting: Variables, temporary: Variables, reseed: boolean}} Cell */
/** @typedef {{start: number, end: number, text: string}} Edit */

// Debian's npm brings Babel with it.
const LIBRARIES = '/usr/share/nodejs'
const FILE = path.resolve('cell.js')
const typescript = process.argv.includes('--typescript')

const server = new net.Socket({ fd: 0, readable: false })
const session = new inspector.Session()
/** @type {(error: Error) => void} */
let interrupt = () => {}

/** What the text of a cell can reach, as `__space`. */
const bridge = {
  /** @type {(name: string, options?: object) => Promise<object>} */
  import: vm.runInThisContext('(name, options) => import(name, options)', {
    filename: FILE,
    importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
  }),
  /** @type {unknown} */
  value: undefined,
}

/** @param {unknown} message */
function send(message) {
  server.write(JSON.stringify(message) + '\n')
}

/** V8's own generator cannot be reseeded, so one that reads the kernel's takes its place. */
function reseed() {
  const words = new Uint32Array(4096)
  let used = words.length
  Math.random = function random() {
    if (used === words.length) {
      const source = fs.openSync('/dev/urandom', 'r')
      fs.readSync(source, words)
      fs.closeSync(source)
      used = 0
    }
    return ((words[used++] >>> 11) * 2 ** 32 + words[used++]) / 2 ** 53
  }
}

/** @param {string} code */
function withoutTypes(code) {
  return require(`${LIBRARIES}/@babel/core`).transformSync(code, {
    babelrc: false,
    configFile: false,
    retainLines: true,
    parserOpts: { allowAwaitOutsideFunction: true },
    plugins: [[`${LIBRARIES}/@babel/plugin-transform-typescript`, { onlyRemoveTypeImports: true }]],
  }).code
}

/**
 * A declaration that does what an import statement would.
 * @param {any} node
 */
function importAsDeclaration(node) {
  const module = `await __space.import(${node.source.raw})`
  /** @type {string[]} */
  const declarations = node.specifiers.map((/** @type {any} */ { type, local, imported }) => {
    if (type === 'ImportNamespaceSpecifier') return `${local.name} = ${module}`
    const name = imported ? (imported.raw ?? imported.name) : 'default'
    return `{ ${name}: ${local.name} } = ${module}`
  })
  return declarations.length > 0 ? `const ${declarations.join(', ')};` : `void (${module});`
}

/**
 * The code as a script. If it cannot be parsed, V8 is left to say why.
 * @param {string} code
 */
function withoutModuleSyntax(code) {
  if (!/\b(import|export)\b/.test(code)) return code
  /** @type {Edit[]} */
  const edits = []
  /** @param {any} node */
  const visit = (node) => {
    const { type, start, end, declaration } = node ?? {}
    if (type === 'ImportDeclaration') edits.push({ start, end, text: importAsDeclaration(node) })
    if (type === 'ImportExpression') edits.push({ start, end: start, text: '__space.' })
    if (type?.startsWith?.('Export') && type.endsWith('Declaration') && !node.source)
      edits.push({ start, end: declaration?.start ?? end, text: '' })
    if (node && typeof node === 'object') Object.values(node).forEach(visit)
  }
  try {
    const options = { ecmaVersion: 'latest', allowImportExportEverywhere: true }
    visit(
      require(`${LIBRARIES}/acorn`).parse(code, { ...options, allowAwaitOutsideFunction: true }),
    )
  } catch {
    return code
  }
  return edits
    .sort((a, b) => b.start - a.start)
    .reduce((text, edit) => text.slice(0, edit.start) + edit.text + text.slice(edit.end), code)
}

/**
 * The value behind the inspector's description of it.
 * @param {inspector.Runtime.RemoteObject} remote
 */
function fetchValue({ objectId, unserializableValue, value }) {
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value
  const functionDeclaration = 'function (value) { __space.value = value }'
  session.post('Runtime.callFunctionOn', {
    objectId,
    functionDeclaration,
    arguments: [{ objectId }],
  })
  const fetched = bridge.value
  bridge.value = undefined
  return fetched
}

/**
 * @param {string} code
 * @returns {Promise<unknown>}
 */
function evaluate(code) {
  const expression = `${withoutModuleSyntax(typescript ? withoutTypes(code) : code)}\n//# sourceURL=cell`
  const request = { expression, replMode: true, awaitPromise: true, objectGroup: 'cell' }
  return new Promise((resolve, reject) => {
    interrupt = reject
    // Apart from run(), which an interrupt would otherwise end too.
    queueMicrotask(() =>
      session.post('Runtime.evaluate', request, (error, /** @type {any} */ reply) => {
        if (error) reject(interrupted())
        else if (reply.exceptionDetails) reject(fetchValue(reply.result))
        else Promise.resolve(fetchValue(reply.result)).then(resolve, reject)
      }),
    )
  })
}

function interrupted() {
  return Object.assign(new Error('the cell was interrupted'), { name: 'Interrupted', stack: '' })
}

/** @param {unknown} thrown */
function errorEvent(thrown) {
  if (!util.types.isNativeError(thrown))
    return { type: 'error', name: 'Error', value: util.inspect(thrown), traceback: '' }
  // The frames from the inspector down are the kernel's.
  const traceback = String(thrown.stack).replace(/\n +at .*node:inspector[^]*/, '')
  return { type: 'error', name: String(thrown.name), value: String(thrown.message), traceback }
}

/** @param {Cell} cell */
async function run({ code, lasting, temporary, reseed: isNewSandbox }) {
  if (isNewSandbox) reseed()
  Object.assign(process.env, lasting)
  const before = { ...process.env }
  Object.assign(process.env, temporary)
  send('begun')
  try {
    const value = await evaluate(code)
    const text = typeof value === 'string' ? value : util.inspect(value)
    if (value !== undefined) send({ type: 'result', is_main_result: true, text })
  } catch (thrown) {
    send(errorEvent(thrown))
  }
  session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  for (const name of Object.keys(temporary))
    if (name in before) process.env[name] = before[name]
    else delete process.env[name]
  send('done')
}

Object.defineProperty(globalThis, '__space', { value: bridge })
Object.assign(globalThis, { require: createRequire(FILE) })
session.connect()
process.on('SIGINT', () => {})
// A callback that fails after its cell has ended must not take the context's state with it.
process.on('uncaughtException', (error) => console.error(error))
new Worker(`${__dirname}/reader.cjs`)
  .on('message', (message) =>
    message === 'interrupt' ? interrupt(interrupted()) : message && run(message),
  )
  .on('exit', () => process.exit())
send('done')
