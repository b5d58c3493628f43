// The web server that the tests of ports run in a guest.
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import https from 'node:https'
import net from 'node:net'
import { buffer } from 'node:stream/consumers'

import { WebSocketServer } from 'ws'

const state = { flooded: 0, listeners: 0, drops: 0 }
const listeners = new Set()
const used = new WeakSet()
let openSink

const routes = {
  '/state': (request, response) => response.end(JSON.stringify(state)),
  '/headers': (request, response, query) => response.writeHead(200, [...query].flat()).end('page'),
  '/mirror': (request, response) => request.pipe(response),
  '/cut': (request, response) => response.write('half', () => request.socket.destroy()),

  '/events'(request, response) {
    state.listeners = listeners.add(response).size
    response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders()
    response.on('close', () => (state.listeners -= listeners.delete(response)))
  },
  '/announce'(request, response, query) {
    listeners.forEach((listener) => listener.write(`data: ${query.get('text')}\n\n`))
    response.end()
  },

  async '/flood'(request, response, query) {
    for (state.flooded = 0; state.flooded < query.get('mib'); state.flooded++) {
      if (!response.write(Buffer.alloc(1 << 20, state.flooded))) await once(response, 'drain')
    }
    response.end()
  },
  async '/sink'(request, response) {
    await new Promise((resolve) => (openSink = resolve))
    let size = 0
    for await (const chunk of request) size += chunk.length
    response.end(`${size}`)
  },
  '/open-sink': (request, response) => response.end(openSink()),

  // Plays a server that closes an idle connection just as the next request comes.
  '/drop-if-reused'(request, response) {
    if (!used.has(request.socket)) return response.end('fresh')
    state.drops++
    request.socket.destroy()
  },
}

async function describe(request, response) {
  const { method, url, headers, socket } = request
  const hash = createHash('sha256')
    .update(await buffer(request))
    .digest('hex')
  const { localPort: port, remotePort: connection, encrypted = false } = socket
  response.end(JSON.stringify({ method, url, headers, hash, port, connection, encrypted }))
}

function serve(request, response) {
  const [path, query] = request.url.split('?')
  const route = routes[path] ?? describe
  route(request, response, new URLSearchParams(query))
  used.add(request.socket)
}

function withWebSockets(server) {
  new WebSocketServer({ server, path: '/socket' }).on('connection', (socket) => {
    socket.send('hello')
    socket.on('message', (data, binary) => socket.send(data, { binary }))
  })
  return server
}

function answering(text) {
  return net.createServer((socket) =>
    socket.on('error', () => {}).once('data', () => socket.end(text)),
  )
}

const pem = fs.readFileSync(new URL('identity.pem', import.meta.url))
await Promise.all(
  [
    withWebSockets(http.createServer(serve)).listen(8000, '0.0.0.0'),
    http.createServer(serve).listen(8001, '127.0.0.1'),
    http.createServer(serve).listen({ port: 8002, host: '::', ipv6Only: true }),
    http.createServer(serve).listen(8003, '::1'),
    withWebSockets(https.createServer({ key: pem, cert: pem }, serve)).listen(8443),
    answering('SSH-2.0-not-http\r\n').listen(9000),
    answering('HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab').listen(9001),
    answering('HTTP/1.0 200 OK\r\n\r\nup to the close').listen(9002),
  ].map((server) => once(server, 'listening')),
)
console.log('listening')
