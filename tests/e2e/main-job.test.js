import assert from 'node:assert/strict'

import { test } from './support/sandbox.js'
import { Sandbox } from './support/sdk.js'

test('with only the variables of `space env`, the SDK writes a program and runs it', async () => {
  const sbx = await Sandbox.create()
  await sbx.files.write('a.py', 'print(6 * 7)')
  assert.equal((await sbx.commands.run('python3 a.py')).stdout, '42\n')
  assert.equal(await sbx.kill(), true)
  assert.equal(await sbx.isRunning(), false)
})
