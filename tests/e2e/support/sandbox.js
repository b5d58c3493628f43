// A sandbox for each test, and small tools for tests that use one.
import { createHash } from 'node:crypto'
import nodeTest from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import { Installation } from './installation.js'
import { Sandbox } from './sdk.js'

// Limits that only end a hang. None is a claim of speed.
export const TEST_TIMEOUT_MS = 240_000
const WAIT_TIMEOUT_MS = 90_000

export const MIB = 1024 * 1024
export const shared = await Installation.shared()

/** node:test's, with a time limit. */
export function test(name, body) {
  return nodeTest(name, { timeout: TEST_TIMEOUT_MS }, body)
}

/** Lives until the end of the test `t`. It is in the shared installation unless `options` say. */
export async function createSandbox(t, options = {}) {
  const sandbox = await Sandbox.create({ ...shared.options, ...options })
  t.after(() => sandbox.kill())
  return sandbox
}

/** sandboxTest(name, [options of Sandbox.create,] async (sandbox, t) => ...) */
export function sandboxTest(name, ...rest) {
  const body = rest.pop()
  return test(name, async (t) => body(await createSandbox(t, rest[0]), t))
}

/** The output of a command that must succeed, without its last newline. */
export async function sh(sandbox, command, options) {
  const { stdout } = await sandbox.commands.run(command, { timeoutMs: 0, ...options })
  return stdout.replace(/\n$/, '')
}

/** Starts a command with no deadline, and returns its handle. */
export function background(sandbox, command, options) {
  return sandbox.commands.run(command, { background: true, timeoutMs: 0, ...options })
}

/** Returns the first true result of `check`. `what` completes "waited in vain for". */
export async function until(what, check) {
  for (const deadline = Date.now() + WAIT_TIMEOUT_MS; Date.now() < deadline; await sleep(50)) {
    const result = await check()
    if (result) return result
  }
  throw new Error(`waited in vain for ${what}`)
}

/** The results of `job(0)` to `job(count - 1)`, of which `width` run at a time. */
export async function inParallel(count, width, job) {
  const results = []
  let next = 0
  await Promise.all(
    Array.from({ length: width }, async () => {
      for (let index; (index = next++) < count;) results[index] = await job(index)
    }),
  )
  return results
}

export function sha256(data) {
  return createHash('sha256').update(data).digest('hex')
}

/** The value that `measure` settles on: one that lasts for a second. */
export async function settled(what, measure) {
  let last = await measure()
  await until(`${what} to settle`, async () => {
    const before = last
    await sleep(1000)
    last = await measure()
    return last === before
  })
  return last
}

/** Shell text that waits until the test makes this file. */
export function awaitFile(name) {
  return `until [ -e ${name} ]; do sleep 0.05; done`
}
