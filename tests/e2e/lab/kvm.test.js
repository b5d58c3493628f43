// Shows that the lab's other tests run on what it is there for: KVM and cgroup v2.
import assert from 'node:assert/strict'
import fs from 'node:fs'

import { sandboxTest, sh, shared, test } from '../support/sandbox.js'

test('Space chooses KVM, on a host with cgroup v2 alone', async () => {
  assert.match((await shared.space('up', '--detach')).stderr, /ready on \S+, with KVM$/m)
  assert.match(fs.readFileSync('/proc/self/cgroup', 'utf8'), /^0::\S+\n$/)
})

sandboxTest('a guest runs under KVM, with its addresses randomised', async (sandbox) => {
  assert.match(await sh(sandbox, 'sudo dmesg'), /Hypervisor detected: KVM/)
  assert.equal(await sh(sandbox, 'cat /proc/sys/kernel/randomize_va_space'), '2')
})
