// Writes tar files that no file system would give: any order, owner, path or attribute.

const BLOCK = 512
const TYPES = { file: '0', hardLink: '1', link: '2', character: '3', folder: '5', fifo: '6' }

const padded = (data) => Buffer.concat([data, Buffer.alloc(-data.length & (BLOCK - 1))])
const octal = (number, width) => number.toString(8).padStart(width - 1, '0')

function header(type, { mode = 0, uid = 0, gid = 0, size, time = 0, device = [0, 0] }) {
  const block = Buffer.alloc(BLOCK)
  const numbers = [
    [100, 8, mode],
    [108, 8, uid],
    [116, 8, gid],
    [124, 12, size],
    [136, 12, time],
    [329, 8, device[0]],
    [337, 8, device[1]],
  ]
  for (const [offset, width, number] of numbers) block.write(octal(number, width), offset)
  block.write('member')
  block.write(`        ${type}member`, 148)
  block.write('ustar\x0000', 257)
  const sum = block.reduce((total, byte) => total + byte)
  block.write(`${octal(sum, 7)}\0`, 148)
  return block
}

function paxRecord([key, value]) {
  const text = Buffer.concat([Buffer.from(` ${key}=`), Buffer.from(value), Buffer.from('\n')])
  const digits = `${text.length + `${text.length}`.length}`.length
  return Buffer.concat([Buffer.from(`${text.length + digits}`), text])
}

/**
 * Each entry has a `path`, which is a folder's if it ends with a slash. It may have `data`, `link`,
 * `hardLink`, `device` as [major, minor], `fifo`, `mode`, `uid`, `gid`, `time` and `attributes`.
 */
export function tar(entries) {
  const blocks = entries.flatMap((entry) => {
    const { path, link, hardLink, attributes = {} } = entry
    const kind =
      ['link', 'hardLink', 'fifo'].find((name) => entry[name]) ??
      (entry.device ? 'character' : path.endsWith('/') ? 'folder' : 'file')
    const data = Buffer.from(entry.data ?? '')
    const records = [
      ['path', path],
      ...((link ?? hardLink) ? [['linkpath', link ?? hardLink]] : []),
      ...Object.entries(attributes).map(([name, value]) => [`SCHILY.xattr.${name}`, value]),
    ]
    const pax = Buffer.concat(records.map(paxRecord))
    const mode = kind === 'folder' ? 0o755 : 0o644
    return [
      header('x', { size: pax.length }),
      padded(pax),
      header(TYPES[kind], { mode, ...entry, size: data.length }),
      padded(data),
    ]
  })
  return Buffer.concat([...blocks, Buffer.alloc(2 * BLOCK)])
}
