// What the host's kernel says of an installation: its processes, jails and cgroups.
import assert from 'node:assert/strict'
import fs from 'node:fs'

/** The result of `read`, or undefined if what it reads has gone meanwhile. */
export function unlessGone(read) {
  try {
    return read()
  } catch (error) {
    if (!['ENOENT', 'ESRCH', 'ENODEV', 'EINVAL'].includes(error.code)) throw error
  }
}

export function readText(path) {
  return fs.readFileSync(path, 'utf8').trimEnd()
}

/** The lines of /proc/PID/mountinfo. */
export function mounts(pid = 'self') {
  return readText(`/proc/${pid}/mountinfo`)
    .split('\n')
    .filter(Boolean)
    .map((line) => {
      const [[, , , root, point, flags], [type, , options]] = line
        .split(' - ')
        .map((half) => half.split(' '))
      return { root, point, type, flags: flags.split(','), options: options.split(',') }
    })
}

export class Process {
  constructor(pid) {
    const [, name, rest] = readText(`/proc/${pid}/stat`).match(/^\d+ \((.*)\) (.*)$/s)
    const fields = rest.split(' ')
    Object.assign(this, { pid, name, ended: fields[0] === 'Z', startTicks: fields[19] })
    this.cgroups = this.read('cgroup')
    this.arguments = this.read('cmdline').split('\0')
  }

  static all() {
    const pids = fs.readdirSync('/proc').map(Number).filter(Boolean)
    return pids.map((pid) => unlessGone(() => new Process(pid))).filter((one) => one && !one.ended)
  }

  read(name) {
    return readText(`/proc/${this.pid}/${name}`)
  }

  get alive() {
    const now = unlessGone(() => new Process(this.pid))
    return now?.startTicks === this.startTicks && !now.ended
  }

  get status() {
    const lines = this.read('status').matchAll(/^(\w+):(.*)$/gm)
    return Object.fromEntries([...lines].map(([, key, value]) => [key, value.trim()]))
  }

  /** Each user and group that it has or can return to, once. */
  get identities() {
    const { Uid, Gid, Groups } = this.status
    return [...new Set(`${Uid} ${Gid} ${Groups}`.match(/\d+/g).map(Number))]
  }

  /** The name of the jail that it is in, if any. */
  get jail() {
    return this.cgroups.match(/\/space-\d+\/\d+-(\w+)$/m)?.[1]
  }

  namespace(kind) {
    return fs.readlinkSync(`/proc/${this.pid}/ns/${kind}`)
  }

  descriptors() {
    const describe = (fd) => ({
      target: fs.readlinkSync(`/proc/${this.pid}/fd/${fd}`),
      flags: parseInt(this.read(`fdinfo/${fd}`).match(/^flags:\s*(\d+)/m)[1], 8),
    })
    const fds = unlessGone(() => fs.readdirSync(`/proc/${this.pid}/fd`)) ?? []
    return fds.map((fd) => unlessGone(() => describe(fd))).filter(Boolean)
  }

  /** Its group for one controller, in version 1 or 2 of cgroups. */
  cgroup(controller) {
    const legacy = mounts().find((m) => m.type === 'cgroup' && m.options.includes(controller))
    const { point } = legacy ?? mounts().find((m) => m.type === 'cgroup2')
    const [, , path] = this.cgroups
      .split('\n')
      .map((line) => line.split(':'))
      .find(([, names]) => names.split(',').includes(legacy ? controller : ''))
    return { folder: point + path, unified: !legacy }
  }

  kill() {
    process.kill(this.pid, 'SIGKILL')
  }
}

export function processesOf(installation) {
  const [, slot] = readText(`${installation.dir}/installation`).match(/^slot=(\d+)$/m)
  return Process.all().filter((one) =>
    one.name === 'space-nodemgr'
      ? one.arguments.includes(installation.dir)
      : one.cgroups.includes(`/space-${slot}/`),
  )
}

/** `name` is control, node or nodemgr. A child that has yet to execute has its parent's name. */
export function service(installation, name) {
  const found = processesOf(installation).filter((one) => one.name === `space-${name}`)
  return found.sort((a, b) => a.startTicks - b.startTicks)[0]
}

/** The volume may be mounted only where the node sees it. */
export function volumeOf(installation) {
  return `/proc/${service(installation, 'node').pid}/root/space/volume`
}

/** The VMM, the bridge and the gateway of a sandbox that runs. */
export function jailOf(installation, sandbox) {
  const jailed = processesOf(installation).filter((one) => one.jail)
  const holdsDisk = (one) => one.descriptors().some((fd) => fd.target.includes(sandbox.sandboxId))
  const vmm = jailed.find(holdsDisk)
  assert(vmm, 'no jailed process holds the disk of the sandbox')
  const member = (name) => jailed.find((one) => one.jail === vmm.jail && one.name === name)
  return { vmm, bridge: member('space-bridge'), gateway: member('space-gateway') }
}

export function jailLimits(member) {
  const read = (controller, legacyFiles, unifiedFile) => {
    const { folder, unified } = member.cgroup(controller)
    const files = unified ? [unifiedFile] : legacyFiles
    return files.flatMap((file) => readText(`${folder}/${file}`).split(' ')).map(Number)
  }
  const [quota, period] = read('cpu', ['cpu.cfs_quota_us', 'cpu.cfs_period_us'], 'cpu.max')
  const [memory] = read('memory', ['memory.limit_in_bytes'], 'memory.max')
  const [tasks] = read('pids', ['pids.max'], 'pids.max')
  return { cores: quota / period, memory, tasks }
}
