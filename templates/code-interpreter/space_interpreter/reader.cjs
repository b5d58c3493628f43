// The thread of kernel.cjs that listens to the server. Being one, it can stop a loop that never yields.
'use strict'

const inspector = require('node:inspector')
const net = require('node:net')
const readline = require('node:readline')
const { parentPort } = require('node:worker_threads')

const session = new inspector.Session()
session.connectToMainThread()

readline.createInterface({ input: new net.Socket({ fd: 0 }) }).on('line', (line) => {
  const message = JSON.parse(line)
  if (message !== 'interrupt') return parentPort?.postMessage(message)
  session.post('Runtime.terminateExecution', () => parentPort?.postMessage(message))
  // That ends the code that runs, or else the next. Let that be the handler of this.
  parentPort?.postMessage(null)
})
