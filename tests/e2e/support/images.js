// Container images, assembled from what scripts/test-images has fetched; Debian's registry to push
// them to; and an apt mirror. An image is { layers, config }, where config has Env, User and so on.
import assert from 'node:assert/strict'
import { execFileSync, spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import https from 'node:https'
import path from 'node:path'
import { buffer } from 'node:stream/consumers'
import { gunzipSync, gzipSync } from 'node:zlib'

import { fromRunner } from './installation.js'
import { authorityFile, TestHost } from './network.js'
import { tar } from './tar.js'

const PARTS = '/var/cache/space/test-images-1'
const DOCKER_LAYER = '/var/cache/space/test-image-docker-1/docker.tar.gz'
const BUSYBOX = `${PARTS}/programs/usr/bin/busybox`
const HUB = 'hub.test'
const MIRROR = 'apt.test'
const PATH = 'PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'
const OCI = 'application/vnd.oci.image'

/** The section of space.conf that makes `hub` stand in for Docker Hub. */
export const IMAGES_CONFIG = `[images]\ndefault_registry = ${HUB}\n`

export const digestOf = (data) => `sha256:${createHash('sha256').update(data).digest('hex')}`

/** From entries as tar() takes them. */
export function layer(entries) {
  const plain = tar(entries)
  return { packed: gzipSync(plain, { level: 1 }), plainDigest: digestOf(plain) }
}

function fetchedLayer(file) {
  const packed = fs.readFileSync(file)
  return { packed, plainDigest: digestOf(gunzipSync(packed)) }
}

const mirrorLayer = () =>
  layer([{ path: 'etc/apt/sources.list', data: `deb [trusted=yes] http://${MIRROR}/ ./\n` }])
const debianOf = (...files) => ({
  layers: [...files.map(fetchedLayer), mirrorLayer()],
  config: { Env: [PATH], Cmd: ['bash'] },
})

/** Static. It acts as the program that it is named after. */
export const busyboxProgram = () => fs.readFileSync(BUSYBOX)

function busyboxEntries() {
  const applets = execFileSync(BUSYBOX, ['--list'], { encoding: 'utf8' }).trim().split('\n')
  return [
    { path: 'bin/busybox', data: busyboxProgram(), mode: 0o755 },
    ...applets
      .filter((name) => name !== 'busybox')
      .map((name) => ({ path: `bin/${name}`, link: '/bin/busybox' })),
    { path: 'etc/passwd', data: 'root:x:0:0:root:/root:/bin/sh\n' },
    { path: 'etc/group', data: 'root:x:0:\n' },
    { path: 'etc/profile', data: `export ${PATH}\n` },
    { path: 'root/', mode: 0o700 },
    { path: 'tmp/', mode: 0o1777 },
  ]
}

export const images = {
  /** A minimal Debian 13. Its apt can install `hello`, and what a build adds. */
  debian: () => debianOf(`${PARTS}/debian.tar.gz`),
  /** The same with sudo, curl, git, iproute2, procps and certificates, so a build adds none. */
  debianWithTools: () => debianOf(`${PARTS}/debian.tar.gz`, `${PARTS}/tools.tar.gz`),
  /** Laid out as Alpine is, with no bash; but static, and with no apk. The quickest to build. */
  busybox: () => ({ layers: [layer(busyboxEntries())], config: { Env: [PATH], Cmd: ['sh'] } }),
  /** One static program, /app/echo, and nothing else. */
  noShell: () => ({
    layers: [layer([{ path: 'app/echo', data: busyboxProgram(), mode: 0o755 }])],
    config: { Entrypoint: ['/app/echo'] },
  }),
  /** Debian with those tools, systemd and Docker. Only for wide tests. */
  docker: () => debianOf(DOCKER_LAYER),
}

const jsonOf = (value) => Buffer.from(JSON.stringify(value))
const describe = (mediaType, data) => ({ mediaType, digest: digestOf(data), size: data.length })

/** An image's `manifest`, its `descriptor`, and the `blobs` that it names, the configuration first. */
export function partsOf({ layers, config, architecture = 'amd64' }) {
  const rootfs = { type: 'layers', diff_ids: layers.map((one) => one.plainDigest) }
  const settings = jsonOf({ architecture, os: 'linux', config, rootfs })
  const mediaType = `${OCI}.manifest.v1+json`
  const manifest = jsonOf({
    schemaVersion: 2,
    mediaType,
    config: describe(`${OCI}.config.v1+json`, settings),
    layers: layers.map((one) => describe(`${OCI}.layer.v1.tar+gzip`, one.packed)),
  })
  const descriptor = { ...describe(mediaType, manifest), platform: { architecture, os: 'linux' } }
  return { manifest, descriptor, blobs: [settings, ...layers.map((one) => one.packed)] }
}

/** The files of an OCI layout, as entries for tar(). */
export function ociLayout(image, tag = 'latest') {
  const { manifest, descriptor, blobs } = partsOf(image)
  const annotations = { 'org.opencontainers.image.ref.name': tag }
  const index = { schemaVersion: 2, manifests: [{ ...descriptor, annotations }] }
  return [
    { path: 'oci-layout', data: jsonOf({ imageLayoutVersion: '1.0.0' }) },
    { path: 'index.json', data: jsonOf(index) },
    ...[manifest, ...blobs].map((data) => ({
      path: `blobs/${digestOf(data).replace(':', '/')}`,
      data,
    })),
  ]
}

/** A tar as `docker save` writes it. */
export function dockerArchive(image, name = 'image:latest') {
  const layers = image.layers.map((one, i) => ({
    path: `${i}/layer.tar`,
    data: gunzipSync(one.packed),
  }))
  const entry = { Config: 'config.json', RepoTags: [name], Layers: layers.map((one) => one.path) }
  return tar([
    ...layers,
    { path: 'config.json', data: partsOf(image).blobs[0] },
    { path: 'manifest.json', data: jsonOf([entry]) },
  ])
}

export class Registry {
  /** What this client sends, where the registry asks for a login. */
  authorization = null

  constructor(name) {
    this.name = name
  }

  /** Debian's docker-registry on a test host, until this process ends. `settings` join its own. */
  static async start(host = new TestHost('registry'), settings = {}) {
    const folder = fs.mkdtempSync(path.join(fromRunner('SPACE_TEST_NETWORK'), 'registry-'))
    const identity = path.join(folder, 'identity.pem')
    fs.writeFileSync(identity, host.tls.cert)
    const config = {
      version: '0.1',
      log: { accesslog: { disabled: true } },
      storage: { filesystem: { rootdirectory: folder } },
      http: { addr: `${host.address}:443`, tls: { certificate: identity, key: identity } },
      ...settings,
    }
    fs.writeFileSync(`${folder}/config.yml`, JSON.stringify(config).replace('"0.1"', '0.1'))

    const program = `${PARTS}/programs/usr/bin/docker-registry`
    const command = ['--pdeathsig', 'KILL', program, 'serve', `${folder}/config.yml`]
    const server = spawn('setpriv', command, { stdio: ['ignore', 'ignore', 'pipe'] })
    await new Promise((resolve, reject) => {
      let log = ''
      server.stderr.on('data', (text) => log.includes('listening on') || (log += text))
      server.stderr.on('data', () => log.includes('listening on') && resolve())
      server.on('exit', () => reject(new Error(`the registry has ended: ${log}`)))
    })
    server.unref()
    server.stderr.unref()
    return new Registry(host.name)
  }

  async request(method, target, body, type = 'application/octet-stream') {
    const names = path.join(fromRunner('SPACE_TEST_NETWORK'), 'names', this.name)
    const [host] = JSON.parse(fs.readFileSync(names))
    const headers = { 'content-type': type, host: this.name }
    if (this.authorization) headers.authorization = this.authorization
    const ca = fs.readFileSync(authorityFile())
    const request = https.request({ host, path: target, method, headers, ca, agent: false })
    const [response] = await once(request.end(body), 'response')
    const text = `${await buffer(response)}`
    assert(response.statusCode < 300 || method === 'HEAD', `${method} ${target}: ${text}`)
    return response
  }

  async pushBlob(repository, data) {
    const blobs = `/v2/${repository}/blobs`
    if ((await this.request('HEAD', `${blobs}/${digestOf(data)}`)).statusCode === 200) return
    const upload = new URL((await this.request('POST', `${blobs}/uploads/`)).headers.location)
    await this.request('PUT', `${upload.pathname}${upload.search}&digest=${digestOf(data)}`, data)
  }

  /** Pushes NAME[:TAG], with an index if there are several images. Returns the full reference. */
  async push(name, ...platforms) {
    const [given, tag = 'latest'] = name.split(':')
    const repository = this.name === HUB && !given.includes('/') ? `library/${given}` : given
    const put = (version, data, type) =>
      this.request('PUT', `/v2/${repository}/manifests/${version}`, data, type)

    const parts = platforms.map(partsOf)
    for (const { manifest, descriptor, blobs } of parts) {
      for (const blob of blobs) await this.pushBlob(repository, blob)
      await put(parts.length > 1 ? descriptor.digest : tag, manifest, descriptor.mediaType)
    }
    if (parts.length > 1) {
      const mediaType = `${OCI}.index.v1+json`
      const manifests = parts.map((part) => part.descriptor)
      await put(tag, jsonOf({ schemaVersion: 2, mediaType, manifests }), mediaType)
    }
    return `${this.name}/${repository}:${tag}`
  }
}

/** After `await hub.push('debian:13', images.debian())`, the shared installation has `debian:13`. */
export const hub = new Registry(HUB)

/** The runner's: starts `hub` and the apt mirror. */
export async function startImageHosts() {
  await Registry.start(new TestHost(HUB))
  await new TestHost(MIRROR).http((request, response) => {
    const file = path.join(PARTS, 'mirror', path.basename(request.url))
    fs.readFile(file, (error, data) => {
      response.statusCode = error ? 404 : 200
      response.end(data)
    })
  })
}
