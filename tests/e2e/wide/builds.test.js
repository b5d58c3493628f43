// Builds from images and Dockerfiles, through `space template`, and one that a crash cuts off.
import assert from 'node:assert/strict'
import { execFile, execFileSync } from 'node:child_process'
import { promisify } from 'node:util'

import { buildWith, contextWith } from '../support/builds.js'
import { service } from '../support/host.js'
import { dockerArchive, hub, images, layer, ociLayout } from '../support/images.js'
import { fromRunner, Installation } from '../support/installation.js'
import { sh, shared, test, until } from '../support/sandbox.js'
import { e2b, Sandbox } from '../support/sdk.js'
import { newTenant } from '../support/snapshots.js'

const { Template } = e2b
const tenant = await newTenant()
const env = { ...process.env, ...shared.env, E2B_API_KEY: tenant.key }

/** With no root, and by its descriptor, as the build may lie where only its owner gets. */
function template(...args) {
  const launch = 'exec 3<"$0" setpriv --reuid 65534 /proc/self/fd/3 template "$@"'
  const program = `${fromRunner('SPACE_BUILD')}/space`
  return promisify(execFile)('sh', ['-c', launch, program, ...args], { env })
}

async function create(t, name) {
  const sandbox = await Sandbox.create(name, tenant.options)
  t.after(() => sandbox.kill())
  return sandbox
}

const DOCKERFILE = `\ufeffARG TAG=missing
FROM builds/busybox:$TAG
ARG GREETING=unset
ENV PATH=/opt/tools:$PATH \\
    QUOTED='$PATH and "more"'
RUN echo app:x:1000:1000::/:/bin/sh >>/etc/passwd && echo "$GREETING from $(whoami) in $PWD" >/greeting
WORKDIR site
COPY --chown=app . .
COPY --chmod=755 <<'END' /opt/tools/tool
#!/bin/sh
echo "tool $1"
END
ADD bundle.tgz /opt/
USER app
CMD ["httpd", "-f", "-p", "8080"]
HEALTHCHECK CMD wget -qO- localhost:8080/index.html
`.replaceAll('\n', '\r\n')

test('a Dockerfile from Windows builds with no root, and again from the cache', async (t) => {
  const image = images.busybox()
  image.config = { Env: ['PATH=/image/bin:/bin', 'KEPT=yes'], WorkingDir: '/srv' }
  await hub.push('builds/busybox:1', image)
  const files = {
    'index.html': 'page',
    'key.pem': '',
    'lib/a': 'packed',
    '.dockerignore': '*.pem\r\nlib\r\n',
  }
  const folder = contextWith(t, { ...files, Dockerfile: DOCKERFILE })
  execFileSync('tar', ['czf', 'bundle.tgz', 'lib'], { cwd: folder })
  const build = (...args) =>
    template(
      'build',
      'web',
      folder,
      '--build-arg',
      'TAG=1',
      '--build-arg',
      "GREETING=it's me",
      ...args,
    )
  const { stdout: id } = await build('--cpus', '1', '--memory', '256')

  const sandbox = await create(t, 'web')
  const facts = [
    ['wget -qO- localhost:8080/index.html', 'page'],
    ['cat /greeting', "it's me from root in /srv"],
    ['echo "$PATH|$QUOTED|$KEPT|$GREETING"', '/opt/tools:/image/bin:/bin|$PATH and "more"|yes|'],
    ['whoami; pwd; tool works; id -u user', 'app\n/srv/site\ntool works\n1001'],
    ['ls; stat -c %U index.html /opt/lib/a', 'Dockerfile\nbundle.tgz\nindex.html\napp\nroot'],
  ]
  for (const [command, expected] of facts) assert.equal(await sh(sandbox, command), expected)

  const again = await build('--cpus', '1', '--memory', '256')
  assert.equal(again.stdout, id)
  assert.doesNotMatch(again.stderr, /^(?!CACHED|FROM)./m)
  assert.match((await template('list')).stdout, new RegExp(`^web +${id.trim()} +1 +256 `, 'm'))

  // Only what changed is run, and a build that fails leaves the template as it was.
  const failed = await build('--start', 'echo "$KEPT" >&2; exit 5').catch((error) => error)
  assert.equal(failed.code, 1)
  assert.match(failed.stderr, /CACHED .*ADD[^]*space: the start command: exit status 5\n +yes/)
  assert.equal(await sh(await create(t, 'web'), facts[0][0]), 'page')

  await template('delete', 'web')
  assert.equal(await Template.exists('web', tenant.options), false)
  assert.equal(await sh(sandbox, facts[0][0]), 'page')
})

test('an image with no shell builds from an archive of either kind', async (t) => {
  const image = images.noShell()
  const layout = Object.fromEntries(ociLayout(image).map(({ path, data }) => [path, data]))
  await template('build', 'lean', '--archive', contextWith(t, layout))
  const sandbox = await create(t, 'lean')
  assert.equal((await sandbox.files.write('note', 'text')).path, '/home/user/note')
  assert.equal((await sandbox.files.getInfo('note')).owner, 'user')
  await assert.rejects(sandbox.commands.run('true'), /shell|\/bin\/(ba)?sh/)

  const Dockerfile = 'FROM replaced\nRUN ["/app/echo", "with no shell"]\nRUN in a shell'
  const folder = contextWith(t, { Dockerfile, 'saved.tar': dockerArchive(image) })
  await assert.rejects(template('build', 'lean', folder, '--archive', `${folder}/saved.tar`), {
    stderr: /^with no shell$[^]*space: .*line 3: RUN in a shell: .*\/bin\/sh/m,
  })
})

test('a build adds to Debian what it lacks of what the SDKs assume', async (t) => {
  const image = images.debian()
  // The image brings its own of the tools that take longest to install.
  const own = { data: '#!/bin/sh\necho own', mode: 0o755 }
  const names = ['git', 'curl', 'ss', 'update-ca-trust']
  image.layers.push(layer(names.map((name) => ({ path: `opt/bin/${name}`, ...own }))))
  image.config.Env = ['PATH=/opt/bin:/usr/sbin:/usr/bin']
  const recipe = Template()
    .fromImage(await hub.push('builds/debian:13', image))
    .runCmd('test -f .bashrc && git')
    .setStartCmd('sleep 600', e2b.waitForProcess('sleep'))
  await buildWith(tenant)(recipe, 'debian')
  const said = await sh(await create(t, 'debian'), 'whoami; sudo whoami; git; ls /usr/bin/git || :')
  assert.equal(said, 'user\nroot\nown')
})

test('bad input is refused with its cause, and makes no template', async (t) => {
  const folder = contextWith(t, { Dockerfile: 'FROM a\nRUM b', 'junk.tar': 'junk' })
  const cases = [
    [[folder], /Dockerfile: line 2: RUM is no instruction/],
    [['--image', 'builds/none'], /FROM builds\/none: /],
    [['--image', 'Not A Name'], /FROM Not A Name: /],
    [['--archive', `${folder}/junk.tar`], /FROM the uploaded image: /],
    [['--archive', folder], /is no OCI layout/],
    [['--template', 'base', '--memory', '1'], /memoryMB must be from 128/],
  ]
  for (const [args, stderr] of cases)
    await assert.rejects(template('build', 'bad', ...args), { code: 1, stderr })
  assert.equal(await Template.exists('bad', tenant.options), false)
})

test('after kill -9 of the control plane a build fails, and the next goes on', async (t) => {
  const own = await Installation.start(t)
  own.expectedTrouble = /control.* died of signal/
  const first = () => Template().fromTemplate('base').runCmd('echo $RANDOM$RANDOM | tee stamp')
  const info = await Template.buildInBackground(
    first().runCmd('echo begun; sleep 600'),
    'cut',
    own.options,
  )
  const status = () => Template.getBuildStatus(info, own.options).catch(() => null)
  const { logEntries } = await until('the second step', async () => {
    const now = await status()
    return now?.logEntries.at(-1)?.message === 'begun' && now
  })
  process.kill(service(own, 'control').pid, 'SIGKILL')

  const reason = await until('the failure', async () => (await status())?.reason)
  assert.match(reason.message, /the control plane stopped during the build/)
  assert.equal(await Template.exists('cut', own.options), false)
  const stamp = logEntries.find(({ message }) => /^\d+$/.test(message)).message
  await assert.rejects(buildWith(own)(first().runCmd('cat stamp; false'), 'cut'), new RegExp(stamp))
})
