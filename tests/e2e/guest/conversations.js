// Runs in a guest: a call in gRPC's form, and a WebSocket. Prints what came back, as JSON.
const { once } = require('node:events')
const http2 = require('node:http2')

async function call(session, path, words) {
  const headers = { ':method': 'POST', 'content-type': 'application/grpc', te: 'trailers' }
  const stream = session.request({ ...headers, ':path': path })
  const result = { replies: [] }
  stream.on('trailers', (trailers) => (result.trailer = trailers['grpc-message']))
  stream.on('response', (head, flags) => {
    if (flags & http2.constants.NGHTTP2_FLAG_END_STREAM) result.only = head['grpc-message']
  })
  // Each waits for its answer, so a gateway that holds one back hangs this.
  for (const word of words) {
    stream.write(Buffer.concat([Buffer.from([0, 0, 0, 0, word.length]), Buffer.from(word)]))
    let reply = Buffer.alloc(0)
    while (reply.length < 5 + (reply[4] ?? 0))
      reply = Buffer.concat([reply, ...(await once(stream, 'data'))])
    result.replies.push(reply.subarray(5).toString())
  }
  await once(stream.end().resume(), 'close')
  return result
}

async function chat(host, words) {
  const socket = new WebSocket(`wss://${host}:8443`)
  await once(socket, 'open')
  const replies = []
  for (const word of words) {
    socket.send(word)
    replies.push((await once(socket, 'message'))[0].data)
  }
  socket.close()
  await once(socket, 'close')
  return replies
}

async function main(host) {
  const words = ['key', 'tell']
  const session = http2.connect(`https://${host}`)
  const calls = [await call(session, '/talk', words), await call(session, '/refuse', [])]
  session.close()
  console.log(JSON.stringify({ calls, chat: await chat(host, words) }))
}

main(process.argv[2])
