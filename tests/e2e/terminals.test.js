import assert from 'node:assert/strict'

import { sandboxTest, sh, until } from './support/sandbox.js'

/** A new terminal, or with `pid` another view of one. */
async function openTerminal(sandbox, pid) {
  const decoder = new TextDecoder('utf-8', { fatal: true })
  const terminal = {
    screen: '',
    type: (text) => sandbox.pty.sendInput(terminal.handle.pid, Buffer.from(text)),
    shows: (text) => until(`the terminal to show ${text}`, () => terminal.screen.includes(text)),
  }
  const onData = (bytes) => (terminal.screen += decoder.decode(bytes, { stream: true }))
  terminal.handle = await (pid
    ? sandbox.pty.connect(pid, { onData, timeoutMs: 0 })
    : sandbox.pty.create({ cols: 80, rows: 24, onData, timeoutMs: 0 }))
  return terminal
}

sandboxTest('50,000 lines come in order, up to the last before the exit', async (sandbox) => {
  const terminal = await openTerminal(sandbox)
  await terminal.type('seq -f "line %g" 50000; exit 4\n')
  await assert.rejects(terminal.handle.wait(), { exitCode: 4 })
  const numbers = [...terminal.screen.matchAll(/line (\d+)\r\n/g)].map(([, n]) => Number(n))
  assert.equal(numbers.length, 50_000)
  assert(numbers.every((number, i) => number === i + 1))
})

sandboxTest('a terminal has its size, and follows a resize', async (sandbox) => {
  const terminal = await openTerminal(sandbox)
  await terminal.type('echo $(tput cols)x$(tput lines)\n')
  await terminal.shows('80x24')
  await sandbox.pty.resize(terminal.handle.pid, { cols: 132, rows: 50 })
  await terminal.type('echo $(tput cols)x$(tput lines)\n')
  await terminal.shows('132x50')
})

sandboxTest('Ctrl-C stops the job and spares the shell', async (sandbox) => {
  const terminal = await openTerminal(sandbox)
  await terminal.type('sleep 300\n')
  await until('the job', () => sh(sandbox, 'pgrep --exact sleep; true'))
  await terminal.type('\x03')
  await terminal.type('echo status $?\n')
  await terminal.shows('status 130')
})

sandboxTest('a terminal speaks UTF-8, down to erasing a whole character', async (sandbox) => {
  const terminal = await openTerminal(sandbox)
  await terminal.type('echo reading $((1 + 1)); read word; echo "<$word ${#word}>"\n')
  await terminal.shows('reading 2')
  await terminal.type('né🚀\x7f界\n')
  await terminal.shows('<né界 3>')
})

sandboxTest('a terminal keeps its state through a reattach', async (sandbox) => {
  const first = await openTerminal(sandbox)
  await first.type('kept=$((6 * 7)); echo set $kept\n')
  await first.shows('set 42')
  await first.handle.disconnect()

  const second = await openTerminal(sandbox, first.handle.pid)
  await second.type('echo still $kept; exit\n')
  assert.equal((await second.handle.wait()).exitCode, 0)
  assert.match(second.screen, /still 42/)
})

sandboxTest('killing a terminal ends its foreground job too', async (sandbox) => {
  const terminal = await openTerminal(sandbox)
  await terminal.type('sleep 300\n')
  await until('the job', () => sh(sandbox, 'pgrep --exact sleep; true'))
  assert.equal(await terminal.handle.kill(), true)
  await assert.rejects(terminal.handle.wait(), { name: 'CommandExitError' })
  await until('the job to go', async () => !(await sh(sandbox, 'pgrep --exact sleep; true')))
})
