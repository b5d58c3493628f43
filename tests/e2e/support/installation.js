// Temporary installations. All lie in the runner's folder, so that it can remove what a test left.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import { promisify } from 'node:util'

const EXCERPT_LINES = 60
const TROUBLE =
  /Sanitizer|runtime error:|-CRITICAL|[Aa]ssertion.* failed|died of signal|exited with status/

export function fromRunner(name) {
  assert(process.env[name], `${name} is not set: run the tests with scripts/test-e2e`)
  return process.env[name]
}

/** Runs the `space` under test. Rejects with `code`, `stdout` and `stderr` if it fails. */
export function space(args, options = {}) {
  const program = path.join(fromRunner('SPACE_BUILD'), 'space')
  return promisify(execFile)(program, args, { timeout: 900_000, ...options })
}

export class Installation {
  /** Matches the lines of the log that the test has caused on purpose, such as by a kill. */
  expectedTrouble = null

  constructor(dir) {
    this.dir = dir
  }

  /** One that is not yet up. `config` is the text of its space.conf. */
  static create(config = '') {
    const dir = fs.mkdtempSync(path.join(fromRunner('SPACE_TEST_FOLDER'), 'space-'))
    fs.chmodSync(dir, 0o755)
    fs.writeFileSync(path.join(dir, 'space.conf'), config)
    return new Installation(dir)
  }

  /** One that is up until the end of the test `t`. It costs a boot, so prefer shared(). */
  static async start(t, config = '[node]\npool_size = 1\n') {
    const installation = Installation.create(config)
    t.after(() => installation.remove())
    await installation.up()
    return installation
  }

  /** The one that the E2B_* variables name. Other tests use it too, so never disturb it. */
  static async shared() {
    const installation = new Installation(fromRunner('SPACE_TEST_SHARED'))
    await installation.readAccess()
    return installation
  }

  space(command, ...args) {
    return space([command, '--dir', this.dir, ...args])
  }

  /** After the first time it keeps its port, so that clients carry on. */
  async up() {
    await this.space('up', '--listen', `127.0.0.1:${this.port ?? 0}`, '--detach')
    await this.readAccess()
  }

  down() {
    return this.space('down')
  }

  /** What `space env` exports. */
  async variables(...args) {
    const { stdout } = await this.space('env', ...args)
    const lines = stdout.matchAll(/^export (\w+)='?(.*?)'?$/gm)
    return Object.fromEntries([...lines].map(([, name, value]) => [name, value]))
  }

  async readAccess() {
    this.env = await this.variables()
    this.url = this.env.E2B_API_URL
    this.port = Number(new URL(this.url).port)
    this.key = this.env.E2B_API_KEY
    /** Point any call of the SDK here. */
    this.options = {
      apiUrl: this.url,
      sandboxUrl: this.env.E2B_SANDBOX_URL,
      domain: this.env.E2B_DOMAIN,
      apiKey: this.key,
    }
  }

  get logFile() {
    return path.join(this.dir, 'space.log')
  }

  log() {
    return fs.existsSync(this.logFile) ? fs.readFileSync(this.logFile, 'utf8') : ''
  }

  logTail() {
    return [`--- ${this.logFile}`, ...this.log().split('\n').slice(-EXCERPT_LINES)].join('\n')
  }

  /** Purges it, and rejects if its log shows a crash or a sanitizer's report. */
  async remove() {
    if (!fs.existsSync(this.dir)) return
    // `space down` leaves a folder alone that never became an installation.
    if (fs.readdirSync(this.dir).every((name) => name === 'space.conf'))
      return fs.rmSync(this.dir, { recursive: true })
    // Held open, the log outlasts the purge, and has what the services said as they stopped.
    const log = fs.existsSync(this.logFile) ? await fs.promises.open(this.logFile) : null
    await this.space('down', '--purge')
    const lines = (await log?.readFile('utf8'))?.split('\n') ?? []
    await log?.close()

    const first = lines.findIndex((line) => TROUBLE.test(line) && !this.expectedTrouble?.test(line))
    const excerpt = lines.slice(first, first + EXCERPT_LINES).join('\n')
    assert(first < 0, `a service crashed, or a sanitizer reported:\n${excerpt}`)
  }
}
