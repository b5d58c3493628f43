// What cells do within one sandbox. Each case is given one, and leaves its contexts usable.
import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'

import { execute, outcome, run } from '../../support/interpreter.js'
import { MIB } from '../../support/sandbox.js'

const stdout = (execution) => execution.logs.stdout.join('')

/** Gives up on a cell once it has printed, as an SDK does at its timeout. */
async function abandon(sandbox, language, code) {
  for await (const event of execute(sandbox, { language, code })) if (event.type === 'stdout') break
}

export const cells = {
  async 'Python keeps its state, and counts its cells from one'(sandbox) {
    const first = await run(sandbox, 'x = 20; print("é😀"); import sys; print(1, file=sys.stderr)')
    assert.deepEqual(first.logs, { stdout: ['é😀\n'], stderr: ['1\n'] })
    assert.deepEqual([first.executionCount, first.results], [1, []])
    const second = await run(sandbox, '\n    x += 1\n    x * 2\n')
    assert.deepEqual([second.executionCount, second.text], [2, '42'])
    assert.equal((await run(sandbox, '"text"')).text, 'text')
    assert.equal((await run(sandbox, 'import asyncio; await asyncio.sleep(0, 5)')).text, '5')
    assert.equal(stdout(await run(sandbox, '!pwd')).trim(), '/home/user')
    const child = await run(sandbox, 'import os; os.system("seq 20000; echo e >&2");')
    assert.deepEqual([stdout(child).split('\n').length, child.logs.stderr], [20001, ['e\n']])
  },

  async 'an error has a name, a value and a plain traceback'(sandbox) {
    const { error, logs } = await outcome(sandbox, 'print("before"); 1 / 0')
    assert.deepEqual([error.name, error.value], ['ZeroDivisionError', 'division by zero'])
    assert.match(error.traceback, /1 \/ 0/)
    assert(!error.traceback.includes('\x1b'))
    assert.deepEqual(logs.stdout, ['before\n'])
    assert.equal((await outcome(sandbox, 'def (')).error.name, 'SyntaxError')
    assert.equal((await outcome(sandbox, 'input()')).error.name, 'StdinNotImplementedError')
  },

  async 'output arrives while the cell runs, in every language'(sandbox) {
    const waits = {
      python: 'import os, time\nprint("a")\nwhile not os.path.exists("python"): time.sleep(0.05)',
      bash: 'echo a; until [ -e bash ]; do sleep 0.05; done',
      js: 'console.log("a"); while (!require("fs").existsSync("js"));',
    }
    for (const [language, code] of Object.entries(waits)) {
      const onStdout = () => sandbox.files.write(language, '')
      assert.equal(stdout(await run(sandbox, code, { language, onStdout })), 'a\n')
    }
  },

  async 'a table has data, whatever its columns hold'(sandbox) {
    const code = `
      import numpy as np, pandas as pd
      pd.DataFrame({"n": [1.5, np.nan], 2: pd.array([1, None], "Int64"), "s": ["a", None],
                    "t": pd.to_datetime(["2024-01-02", None])})`
    const [result] = (await run(sandbox, code)).results
    const t = ['2024-01-02T00:00:00', null]
    assert.deepEqual(result.data, { n: [1.5, null], 2: [1, null], s: ['a', null], t })
    assert.match(result.html, /<table/)

    const large = await run(sandbox, 'pd.DataFrame(np.zeros((1001, 1000)))')
    assert.equal(large.results[0].data, undefined)
    assert.match(large.logs.stderr.join(''), /no data: it has over 1,000,000 values/)
    const [collection] = (await run(sandbox, '{"a": np.arange(2), "b": [float("inf")]}')).results
    assert.deepEqual(collection.json, { a: [0, 1], b: [null] })
  },

  async 'the libraries work'(sandbox) {
    const code = `
      import pandas as pd, plotly.express as px, scipy.stats
      from PIL import Image
      from sklearn.linear_model import LinearRegression
      pd.DataFrame({"x": [1, 2, 3], "y": [3, 5, 7]}).to_excel("t.xlsx")
      t = pd.read_excel("t.xlsx")
      px.line(t, x="x", y="y").show()
      Image.new("RGB", (2, 2)).save("saved.png")
      Image.new("RGB", (2, 2)).show()
      print(LinearRegression().fit(t[["x"]], t.y).coef_.round(6), scipy.stats.norm.cdf(0))`
    const execution = await run(sandbox, code)
    assert.equal(stdout(execution), '[2.] 0.5\n')
    const plot = execution.results.find((r) => r.raw.extra['application/vnd.plotly.v1+json'])
    assert.match(plot.html, /Plotly\.newPlot/)
    assert.equal(execution.results.filter((result) => result.png).length, 2)
  },

  async 'bash keeps its state, and reports a status'(sandbox) {
    const bash = (code) => outcome(sandbox, code, { language: 'bash' })
    await bash('declare -A m=([k]=v); f() { echo "$1!"; }; cd /tmp; sleep 300 &')
    const { logs, error } = await bash(
      'cat <<END\n${m[k]} $PWD\nEND\ncat; f é; echo e >&2; (exit 3)',
    )
    assert.deepEqual([logs.stdout.join(''), logs.stderr], ['v /tmp\né!\n', ['e\n']])
    assert.deepEqual([error.name, error.value], ['ExitStatus', '3'])
    assert.match((await bash('if "')).logs.stderr.join(''), /unexpected EOF/)

    const strict = await bash('set -euo pipefail; echo one; false; echo two')
    assert.deepEqual([stdout(strict), strict.error.value], ['one\n', '1'])
    assert.equal(stdout(await bash('echo ${m[k]}; false; echo on')), 'v\non\n')

    const exit = await bash('echo last; exit 7')
    assert.equal(stdout(exit), 'last\n')
    assert.match(exit.error.value, /exited with status 7/)
    assert.equal(stdout(await bash('pwd')), '/home/user\n')
  },

  async 'JavaScript keeps its state, awaits and imports'(sandbox) {
    const js = (code) => outcome(sandbox, code, { language: 'js' })
    await js('const n = 1; class A { m() { return n } }')
    assert.equal((await js('const n = await Promise.resolve(2); new A().m()')).text, '2')
    assert.equal((await js('Promise.resolve({ a: [1n] })')).text, '{ a: [ 1n ] }')
    await js('require("fs").writeFileSync("m.mjs", "export default 3; export const b = 4")')
    const imports = `import a, { b as c } from './m.mjs'; import * as os from 'os'
      export const sum = a + c + (await import('./m.mjs')).b
      console.log(sum, os.platform(), 'import x from "y"')`
    assert.equal(stdout(await js(imports)), '11 linux import x from "y"\n')

    const { error } = await js('setTimeout(() => { throw 1 }); null.x')
    assert.equal(error.name, 'TypeError')
    assert.doesNotMatch(error.traceback, /kernel\.cjs/)
    assert.equal((await js('let (')).error.name, 'SyntaxError')
    assert.equal((await js('await Promise.reject("no")')).error.value, "'no'")
    assert.equal((await js('sum')).text, '11')

    const typed = 'enum E { A = 5 }; const e: E = await E.A; e'
    assert.equal((await run(sandbox, typed, { language: 'ts' })).text, '5')
  },

  async 'another language is refused by name'(sandbox) {
    await assert.rejects(sandbox.runCode('1', { language: 'r' }), /language "r" is not supported/)
    await assert.rejects(sandbox.createCodeContext({ language: 'java' }), /"java" is not supported/)
  },

  async "a cell's variables beat the sandbox's, for that cell"(sandbox) {
    const value = `it's "$(a)" \\ \n é`
    const readers = {
      python: 'import os; print(os.getenv("OWN"), os.getenv("EXTRA", "none"))',
      bash: 'echo "$(printenv OWN) ${EXTRA-none}"',
      js: 'console.log(process.env.OWN, process.env.EXTRA ?? "none")',
    }
    for (const [language, code] of Object.entries(readers)) {
      const envs = { OWN: value, EXTRA: '' }
      assert.equal(stdout(await run(sandbox, code, { language, envs })), `${value} \n`)
      assert.equal(stdout(await run(sandbox, code, { language })), "the sandbox's none\n")
    }
  },

  async 'a client that leaves interrupts its cell, and the state stays'(sandbox) {
    const loops = [
      ['python', 'import time; kept = 1; print(0); time.sleep(1e6)', 'print(kept)'],
      ['bash', 'kept=1; f() { sleep 1000; }; echo 0; while :; do f; done', 'echo $kept'],
      ['bash', 'echo 0; while :; do :; done', 'echo $kept'],
      ['js', 'var kept = 1; console.log(0); for (;;);', 'console.log(kept)'],
      ['js', 'console.log(0); await new Promise(() => {})', 'console.log(kept)'],
      ['js', 'await 0; console.log(0); for (;;);', 'console.log(kept)'],
    ]
    for (const [language, loop, check] of loops) {
      await abandon(sandbox, language, loop)
      assert.equal(stdout(await run(sandbox, check, { language })), '1\n', loop)
    }
    await assert.rejects(sandbox.runCode('while True: pass', { timeoutMs: 1000 }), /timed out/)
    assert.equal((await run(sandbox, 'kept')).text, '1')
  },

  async 'cells of one context take turns, and each gets its own output'(sandbox) {
    const executions = await Promise.all([0, 1, 2, 3, 4].map((n) => run(sandbox, `print(${n})`)))
    assert.deepEqual(executions.map(stdout), ['0\n', '1\n', '2\n', '3\n', '4\n'])
  },

  async 'a slow client gets all the output, in order'(sandbox) {
    const floods = {
      python: 'for n in range(2000): print(f"{n:8191}", flush=n % 2)',
      bash: "printf '%8191d\\n' {0..1999}",
    }
    for (const [language, code] of Object.entries(floods)) {
      let text = ''
      for await (const event of execute(sandbox, { language, code })) {
        if (!text && event.text) await sleep(1000)
        text += event.text ?? ''
      }
      assert(text.length > 15 * MIB)
      assert.deepEqual(text.trim().split(/\s+/).map(Number), [...Array(2000).keys()])
    }
  },

  async 'contexts are made, listed, restarted and removed'(sandbox) {
    const context = await sandbox.createCodeContext({ cwd: '/root' })
    const listed = await sandbox.listCodeContexts()
    assert.deepEqual(listed.at(-1), { id: context.id, language: 'python', cwd: '/root' })
    assert.deepEqual([listed[0].language, listed[1].language], ['python', 'javascript'])
    await run(sandbox, 'mine = 1')
    assert.equal((await outcome(sandbox, 'mine', { context })).error.name, 'NameError')
    assert.equal((await run(sandbox, 'import os; y = 1; os.getcwd()', { context })).text, '/root')

    const onStdout = () => sandbox.restartCodeContext(context)
    const cut = await outcome(sandbox, 'print(0)\nwhile True: pass', { context, onStdout })
    assert.equal(cut.error.name, 'ContextStopped')
    assert.equal((await outcome(sandbox, 'y', { context })).error.name, 'NameError')

    const died = await outcome(sandbox, 'import os; os.kill(os.getpid(), 9)', { context })
    assert.match(died.error.value, /killed by signal 9/)
    assert.equal((await run(sandbox, '1 + 1', { context })).text, '2')

    await sandbox.removeCodeContext(context)
    await assert.rejects(sandbox.runCode('1', { context }), /context .* was not found/)
    await assert.rejects(sandbox.createCodeContext({ cwd: '/none' }), /folder \/none was not/)
    assert.equal((await sandbox.listCodeContexts()).length, listed.length - 1)
  },

  async 'a bad request is told what is wrong'(sandbox) {
    const cases = [
      [{}, /code is missing/],
      [{ code: 1 }, /code must be text/],
      [{ code: '', cwd: '/' }, /"cwd" is not supported/],
      [{ code: '', language: 'js', context_id: 'a' }, /not both/],
      [{ code: '', env_vars: { 'A=B': 'c' } }, /variable "A=B"/],
      [[], /must be a JSON object/],
    ]
    for (const [body, message] of cases)
      await assert.rejects(execute(sandbox, body).next(), message)
  },
}
