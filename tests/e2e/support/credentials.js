// Credentials, network policies and the audit log, and a service that shows what it was sent.
import { randomBytes } from 'node:crypto'
import path from 'node:path'
import { text } from 'node:stream/consumers'

import { request } from './http.js'
import { TestHost } from './network.js'
import { sh } from './sandbox.js'
import { must } from './snapshots.js'

export const CREDENTIALS = '/space/v1/credentials'

export const newValue = () => `key-${randomBytes(16).toString('hex')}`

/** The calls of one tenant. */
export function egressApi(tenant) {
  const network = (sandbox) => `/space/v1/sandboxes/${sandbox.sandboxId}/network`
  return {
    create: (credential) => must(tenant, 'POST', CREDENTIALS, credential),
    get: (name) => must(tenant, 'GET', `${CREDENTIALS}/${name}`),
    change: (name, change) => must(tenant, 'PATCH', `${CREDENTIALS}/${name}`, change),
    remove: (name) => must(tenant, 'DELETE', `${CREDENTIALS}/${name}`),
    versions: (name) => must(tenant, 'GET', `${CREDENTIALS}/${name}/versions`),
    list: (query) => must(tenant, 'GET', `${CREDENTIALS}?${new URLSearchParams(query)}`),
    audit: (query) => must(tenant, 'GET', `/space/v1/audit?${new URLSearchParams(query)}`),
    network: (sandbox) => must(tenant, 'GET', network(sandbox)),
    setNetwork: (sandbox, policy) => must(tenant, 'PUT', network(sandbox), policy),
  }
}

/** A call on the operator's socket. */
export function admin(installation, method, target, value) {
  const socketPath = path.join(installation.dir, 'control/admin.sock')
  return request(installation, target, { socketPath, method, body: JSON.stringify(value) })
}

/** A host that answers each request with a copy of it, and keeps the copies in `seen`. */
export async function echoService(label) {
  const host = new TestHost(label)
  const seen = []
  const echo = async (incoming, response) => {
    const { method, url, headers } = incoming
    seen.push({ method, url, headers, body: await text(incoming) })
    response.end(JSON.stringify(seen.at(-1)))
  }
  await Promise.all([host.https(echo), host.http(echo)])
  return { name: host.name, url: `https://${host.name}`, seen }
}

/** The `status` and `body` that the guest gets. */
export async function curl(sandbox, words) {
  const output = await sh(sandbox, `curl -sS -w '%{http_code}' ${words}`)
  return { status: Number(output.slice(-3)), body: output.slice(0, -3) }
}
