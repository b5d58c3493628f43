// The outside world of the tests. All of it lies within their network namespace: hosts with private
// addresses, a name server and a certificate authority, which the runner sets up for all files.
import { execFileSync } from 'node:child_process'
import dgram from 'node:dgram'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import http2 from 'node:http2'
import net from 'node:net'
import path from 'node:path'

import { fromRunner } from './installation.js'

const OPENED = '10.77'
const CLOSED = '10.78'
const TYPE_A = 1
const TYPE_TXT = 16
const NXDOMAIN = 3
const TRUNCATED = 0x02
const UDP_SIZE = 512

export const NAME_SERVER = `${OPENED}.255.53`

const file = (...names) => path.join(fromRunner('SPACE_TEST_NETWORK'), ...names)
const run = (program, ...args) => execFileSync(program, args, { encoding: 'utf8', stdio: 'pipe' })

/** The certificate of the private authority, which signs for the test hosts. */
export const authorityFile = () => file('authority.pem')

/** The section of space.conf that lets an installation reach the test hosts. Append more to it. */
export function networkConfig() {
  return [
    '[network]',
    `allow_private = ${OPENED}.0.0/16`,
    `name_servers = ${NAME_SERVER}`,
    `authorities = ${authorityFile()}\n`,
  ].join('\n')
}

/** Each name that the name server has been asked for. */
export function queries() {
  return fs.readFileSync(file('queries'), 'utf8').split('\n')
}

function certify(subject, ...args) {
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'.split(' ')
  return run('openssl', ...request, '-subj', `/CN=${subject}`, ...args)
}

function record(type, data) {
  const head = Buffer.from([0xc0, 12, 0, type, 0, 1, 0, 0, 0, 0, 0, 0])
  head.writeUInt16BE(data.length, 10)
  return Buffer.concat([head, data])
}

function answer(query, limit) {
  const labels = []
  let end = 12
  for (; query[end]; end += query[end] + 1)
    labels.push(query.toString('latin1', end + 1, end + 1 + query[end]))
  const name = labels.join('.').toLowerCase()
  const type = query.readUInt16BE(end + 1)
  fs.appendFileSync(file('queries'), `${name}\n`)

  const known = fs.readdirSync(file('names')).includes(name)
  const values = known ? JSON.parse(fs.readFileSync(file('names', name))) : []
  const records = values
    .filter((value) => type === (net.isIPv4(value) ? TYPE_A : TYPE_TXT))
    .map((value) => (type === TYPE_A ? value.split('.') : [value.length, ...Buffer.from(value)]))
    .map((data) => record(type, Buffer.from(data)))

  const head = Buffer.from(query.subarray(0, end + 5))
  const fits = head.length + Buffer.concat(records).length <= limit
  const flags = [0x81 | (fits ? 0 : TRUNCATED), 0x80 | (known ? 0 : NXDOMAIN)]
  head.set([...flags, 0, 1, 0, fits ? records.length : 0, 0, 0, 0, 0], 2)
  return Buffer.concat(fits ? [head, ...records] : [head])
}

function serveNames() {
  const udp = dgram.createSocket('udp4', (query, peer) =>
    udp.send(answer(query, UDP_SIZE), peer.port, peer.address),
  )
  const tcp = net.createServer((socket) => {
    socket.on('error', () => {}).unref()
    socket.on('data', (query) => {
      const reply = answer(query.subarray(2), Infinity)
      socket.write(Buffer.concat([Buffer.from([reply.length >> 8, reply.length]), reply]))
    })
  })
  const servers = [udp.bind(53, NAME_SERVER).unref(), tcp.listen(53, NAME_SERVER).unref()]
  return Promise.all(servers.map((server) => once(server, 'listening')))
}

/** The runner's. Returns what removes it all again. */
export async function startNetwork() {
  const folder = (process.env.SPACE_TEST_NETWORK = fs.mkdtempSync('/var/tmp/space-network-'))
  for (const name of ['names', 'hosts']) fs.mkdirSync(file(name))
  fs.writeFileSync(file('queries'), '')
  for (const prefix of [OPENED, CLOSED])
    run('ip', 'route', 'add', 'local', `${prefix}.0.0/16`, 'dev', 'lo')
  const files = ['-keyout', file('authority.key'), '-out', authorityFile()]
  certify('Test hosts', ...files, '-addext', 'keyUsage=critical,keyCertSign')
  await serveNames()
  return () => fs.rmSync(folder, { recursive: true })
}

/** Gives a name these IPv4 addresses. Any other value is a TXT record. */
export function setName(name, ...values) {
  fs.writeFileSync(file(`${process.pid}.name`), JSON.stringify(values))
  fs.renameSync(file(`${process.pid}.name`), file('names', name))
}

function claimNumber() {
  for (let number = 1; ; number++)
    if (fs.mkdirSync(file('hosts', `${number}`), { recursive: true })) return number
}

/** A `name` and an `address` of its own, so any port is free. Its servers end with the process. */
export class TestHost {
  /** The name is made from `label`, unless that has a dot. `closed`: the operator has not opened it. */
  constructor(label = 'host', { closed = false } = {}) {
    const number = claimNumber()
    this.address = `${closed ? CLOSED : OPENED}.${number >> 7}.${(number & 127) + 1}`
    this.name = label.includes('.') ? label : `${label}-${number}.test`
    setName(this.name, this.address)
  }

  /** `key` and `cert` for its name, those below it, and its address. */
  get tls() {
    const names = `DNS:${this.name},DNS:*.${this.name},IP:${this.address}`
    this.pem ??= certify(
      this.name,
      ...['-keyout', '-', '-CA', authorityFile(), '-CAkey', file('authority.key')],
      ...['-addext', `subjectAltName=${names}`, '-addext', 'basicConstraints=CA:FALSE'],
    )
    return { key: this.pem, cert: this.pem }
  }

  /** Any server of node:net's kind. */
  async listen(server, port) {
    server.on('connection', (socket) => socket.on('error', () => {}))
    await once(server.listen(port, this.address).unref(), 'listening')
    return server
  }

  http(handler, port = 80) {
    return this.listen(http.createServer(handler), port)
  }

  /** With HTTP/2 and HTTP/1.1. */
  https(handler, port = 443) {
    return this.listen(http2.createSecureServer({ ...this.tls, allowHTTP1: true }, handler), port)
  }
}
