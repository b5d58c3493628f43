// Building templates with the SDK.
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'

import { e2b } from './sdk.js'

/** A folder with these files, until the end of the test `t`. */
export function contextWith(t, files) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'space-context-'))
  t.after(() => fs.rmSync(folder, { recursive: true }))
  fs.chmodSync(folder, 0o755)
  for (const [name, data] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true })
    fs.writeFileSync(path.join(folder, name), data, { mode: 0o644 })
  }
  return folder
}

/** Template.build() for a tenant or an installation. Its result, or its error, has the `log`. */
export function buildWith({ options }) {
  return async (template, name, more = {}) => {
    const log = []
    const onBuildLogs = (entry) => log.push(entry.message)
    try {
      return {
        ...(await e2b.Template.build(template, name, { ...options, onBuildLogs, ...more })),
        log,
      }
    } catch (error) {
      throw Object.assign(error, { log })
    }
  }
}
