// HTTP without the SDK. Every connection goes to loopback, whatever the Host says.
import http from 'node:http'
import https from 'node:https'
import { buffer } from 'node:stream/consumers'

import { assertDescribed } from './openapi.js'

/**
 * Resolves with the response as a stream. `target` is a path, or a URL of which the path and query
 * count. `tls` holds options for TLS, and the rest are those of http.request().
 */
export function open(installation, target, { body, tls, ...options } = {}) {
  return new Promise((resolve, reject) => {
    ;(tls ? https : http)
      .request(
        {
          host: '127.0.0.1',
          port: installation.port,
          path: target.replace(/^https?:\/\/[^/]+/, ''),
          method: body === undefined ? 'GET' : 'POST',
          agent: false,
          ...tls,
          ...options,
        },
        resolve,
      )
      .on('error', reject)
      .end(body)
  })
}

/** As open(), but with the whole response: status, headers, bytes, text and json(). */
export async function request(installation, target, options) {
  const response = await open(installation, target, options)
  const bytes = await buffer(response)
  const text = bytes.toString()
  const { statusCode: status, headers } = response
  return { status, headers, bytes, text, json: () => JSON.parse(text) }
}

/** A call of the control API, with the installation's key. `value`, if any, is sent as JSON. */
export async function api(installation, method, target, value) {
  const headers = { 'x-api-key': installation.key, 'content-type': 'application/json' }
  const body = JSON.stringify(value)
  const response = await request(installation, target, { method, headers, body })
  if (target.startsWith('/space/v1/'))
    assertDescribed(method, target.split('?')[0], value, response)
  return response
}

export function portHeaders(sandbox, port) {
  return { 'e2b-sandbox-id': sandbox.sandboxId, 'e2b-sandbox-port': port }
}

export function envdHeaders(sandbox) {
  return { ...portHeaders(sandbox, 49983), 'x-access-token': sandbox.envdAccessToken }
}
