// Servers for a guest to talk to through its gateway, and a client to do it with.
import { once } from 'node:events'
import net from 'node:net'

import { sh } from './sandbox.js'

/** Shell text that prints the body, or "failed". */
export function curl(url, options = '') {
  return `curl -sfk --max-time 60 ${options} ${url} || echo failed`
}

/** Answers on ports 80 and 443 with its label and the path. `seen` gets each Host and path. */
export async function website(host, label) {
  const seen = []
  const handler = (request, response) => {
    seen.push(`${request.headers.host ?? request.headers[':authority']}${request.url}`)
    response.end(`${label} ${request.url}\n`)
  }
  await Promise.all([host.http(handler), host.https(handler)])
  return seen
}

/** Answers with a body that never ends. The result lists the responses that are still open. */
export async function endlessDownloads(host, port) {
  const open = new Set()
  await host.https((request, response) => {
    const timer = setInterval(() => response.write('more\n'), 100).unref()
    open.add(response)
    response.on('close', () => (clearInterval(timer), open.delete(response)))
  }, port)
  return open
}

/** Runs Python in the guest, with a few helpers, and returns the lines that it prints. */
export async function python(sandbox, code) {
  const prelude = `import socket, ssl, struct, time
socket.setdefaulttimeout(60)
def attempt(action):
    try: print(action())
    except OSError as error: print(type(error).__name__)
def read_all(peer): return b''.join(iter(lambda: peer.recv(65536), b''))
def exchange(host, port, *parts):
    with socket.create_connection((host, port)) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for part in parts:
            peer.sendall(part)
            time.sleep(0.15 if len(parts) > 1 else 0)
        return peer.recv(65536)
def datagram(host, port, payload):
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.connect((host, port))
        peer.send(payload)
        return peer.recv(65536)
`
  return (await sh(sandbox, 'python3 -c "$CODE"', { envs: { CODE: prelude + code } })).split('\n')
}

async function take(socket, size) {
  for (let bytes; ; await once(socket, 'readable')) if ((bytes = socket.read(size))) return bytes
}

const takeCounted = async (socket) => `${await take(socket, (await take(socket, 1))[0])}`

/** Joins the socket to the server, once `granted` has been sent. */
export function tunnel(socket, address, port, granted) {
  const onward = net.connect({ host: address, port, allowHalfOpen: true }, () => {
    socket.write(granted)
    socket.pipe(onward).pipe(socket)
  })
  onward.on('error', () => socket.destroy())
  socket.on('close', () => onward.destroy())
}

/** On port 1080. It knows only the hosts in `addresses`. The result lists what it was asked for. */
export async function socksProxy(host, login, addresses) {
  const asked = []
  const serve = async (socket) => {
    await take(socket, (await take(socket, 2))[1])
    socket.write(Buffer.from([5, 2]))
    await take(socket, 1)
    const admitted = `${await takeCounted(socket)}:${await takeCounted(socket)}` === login
    socket.write(Buffer.from([1, admitted ? 0 : 1]))
    if (!admitted) return socket.end()
    const byName = (await take(socket, 4))[3] === 3
    const target = byName ? await takeCounted(socket) : (await take(socket, 4)).join('.')
    const port = (await take(socket, 2)).readUInt16BE()
    asked.push(`${target}:${port}`)
    if (!addresses[target]) return socket.end(Buffer.from([5, 4, 0, 1, 0, 0, 0, 0, 0, 0]))
    tunnel(socket, addresses[target], port, Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]))
  }
  const server = net.createServer({ allowHalfOpen: true }, (one) => serve(one).catch(() => {}))
  await host.listen(server, 1080)
  return asked
}
