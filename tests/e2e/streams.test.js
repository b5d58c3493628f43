import assert from 'node:assert/strict'

import { background, inParallel, sandboxTest, sh, shared, until } from './support/sandbox.js'

const READERS = 900
const WATCHES = 100

async function holdStreams(sandbox) {
  await sandbox.files.makeDir('w')
  const cat = await background(sandbox, 'cat', { stdin: true })
  const readers = await inParallel(READERS, 50, () =>
    sandbox.commands.connect(cat.pid, { timeoutMs: 0 }),
  )
  const notified = new Set()
  await inParallel(WATCHES, 50, (i) =>
    sandbox.files.watchDir('w', () => notified.add(i), { timeoutMs: 0 }),
  )

  await sh(sandbox, 'touch w/file')
  await until('every watch to report', () => notified.size === WATCHES)
  await sandbox.commands.sendStdin(cat.pid, 'to all')
  await sandbox.commands.closeStdin(cat.pid)
  for (const reader of readers) assert.equal((await reader.wait()).stdout, 'to all')
}

const { E2B_API_URL: apiUrl, E2B_SANDBOX_URL: sandboxUrl } = await shared.variables('--tls')

sandboxTest('one client holds 1,000 open streams', holdStreams)
sandboxTest('one client holds 1,000 open streams over TLS', { apiUrl, sandboxUrl }, holdStreams)
