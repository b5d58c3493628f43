import { execFileSync } from 'node:child_process'

/** A new key and its self-signed certificate for `domain` and the names below it, as one PEM. */
export function selfSigned(domain) {
  return execFileSync(
    'openssl',
    [
      'req',
      '-x509',
      '-newkey',
      'ec',
      '-pkeyopt',
      'ec_paramgen_curve:P-256',
      '-noenc',
      '-keyout',
      '-',
      '-subj',
      `/CN=${domain}`,
      '-addext',
      `subjectAltName=DNS:${domain},DNS:*.${domain}`,
    ],
    { encoding: 'utf8', stdio: 'pipe' },
  )
}
