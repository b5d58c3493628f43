// Connect RPC without the SDK, for raw bytes, slow readers and calls that the SDK does not make.
import { envdHeaders, open, request } from './http.js'
import { shared } from './sandbox.js'

const FRAME_HEADER_SIZE = 5

export function call(sandbox, method, message) {
  const headers = { ...envdHeaders(sandbox), 'content-type': 'application/json' }
  return request(shared, `/${method}`, { headers, body: JSON.stringify(message) })
}

async function* readFrames(response) {
  let pending = Buffer.alloc(0)
  for await (const chunk of response) {
    pending = Buffer.concat([pending, chunk])
    while (pending.length >= FRAME_HEADER_SIZE) {
      const end = FRAME_HEADER_SIZE + pending.readUInt32BE(1)
      if (pending.length < end) break
      yield JSON.parse(pending.subarray(FRAME_HEADER_SIZE, end))
      pending = pending.subarray(end)
    }
  }
}

/** The messages of a server stream. The connection is read only as they are taken. */
export async function stream(sandbox, method, message) {
  const json = Buffer.from(JSON.stringify(message))
  const body = Buffer.concat([Buffer.alloc(FRAME_HEADER_SIZE), json])
  body.writeUInt32BE(json.length, 1)
  const headers = { ...envdHeaders(sandbox), 'content-type': 'application/connect+json' }
  return readFrames(await open(shared, `/${method}`, { headers, body }))
}

async function follow(messages) {
  const { pid } = (await messages.next()).value.event.start
  async function finish() {
    const chunks = { stdout: [], stderr: [] }
    const result = {}
    for await (const { event, error } of messages) {
      for (const [name, base64] of Object.entries(event?.data ?? {}))
        chunks[name].push(Buffer.from(base64, 'base64'))
      if (event?.end) result.exitCode = event.end.exitCode ?? 0
      result.error = error
    }
    return { ...result, stdout: Buffer.concat(chunks.stdout), stderr: Buffer.concat(chunks.stderr) }
  }
  return { pid, finish }
}

/** A process that is not read until finish(), which gives stdout, stderr, exitCode and error. */
export async function startUnread(sandbox, command, options) {
  const process = { cmd: '/bin/bash', args: ['-c', command] }
  return follow(await stream(sandbox, 'process.Process/Start', { process, ...options }))
}

export async function attachUnread(sandbox, pid) {
  return follow(await stream(sandbox, 'process.Process/Connect', { process: { pid } }))
}
