// E2B's code-interpreter SDK, and the interpreter's protocol without it.
import assert from 'node:assert/strict'
import http from 'node:http'
import { text } from 'node:stream/consumers'

import { envdHeaders, portHeaders } from './http.js'
import { sdkPackage } from './sdk.js'

export const INTERPRETER_PORT = 49999
export const { Sandbox: Interpreter } = await import(
  sdkPackage === 'e2b' ? '@e2b/code-interpreter' : 'code-interpreter-node20'
)

/** The execution of a cell, with no deadline. */
export function outcome(sandbox, code, options) {
  return sandbox.runCode(code, { timeoutMs: 0, requestTimeoutMs: 0, ...options })
}

/** The same, for one that must succeed. */
export async function run(sandbox, code, options) {
  const execution = await outcome(sandbox, code, options)
  assert.equal(execution.error, undefined)
  return execution
}

/** The events of POST /execute, read only as they are taken. Leaving the loop disconnects. */
export async function* execute(sandbox, body) {
  const url = `${sandbox.connectionConfig.sandboxUrl}/execute`
  const headers = { ...envdHeaders(sandbox), ...portHeaders(sandbox, INTERPRETER_PORT) }
  const response = await new Promise((resolve, reject) => {
    const request = http.request(url, { method: 'POST', headers, agent: false }, resolve)
    request.on('error', reject).end(JSON.stringify(body))
  })
  if (response.statusCode !== 200) throw new Error(`${response.statusCode} ${await text(response)}`)
  let rest = ''
  for await (const chunk of response) {
    const lines = (rest + chunk).split('\n')
    rest = lines.pop()
    yield* lines.map((line) => JSON.parse(line))
  }
}
