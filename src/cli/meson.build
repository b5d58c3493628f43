fs = import('fs')

recipes = configuration_data()
foreach name, path : {
  'BASE_PACKAGES': '../../templates/base/packages',
  'BASE_SETUP': '../../templates/base/setup.sh',
  'RUNTIME_PACKAGES': 'runtime/packages',
  'RUNTIME_SETUP': 'runtime/setup.sh',
}
  recipes.set_quoted(name, fs.read(path).replace('\\', '\\\\').replace('\n', '\\n'))
endforeach
configure_file(output: 'recipes.h', configuration: recipes)

programs += {'space': {
  'sources': files(
    'access.c',
    'address.c',
    'admin.c',
    'cache.c',
    'command.c',
    'doctor.c',
    'down.c',
    'e2b.c',
    'e2b_process.c',
    'env.c',
    'files.c',
    'host.c',
    'image.c',
    'installation.c',
    'interrupt.c',
    'kernel.c',
    'key.c',
    'keys.c',
    'machine.c',
    'main.c',
    'manager.c',
    'prepare.c',
    'provision.c',
    'reply.c',
    'run.c',
    'runtime.c',
    'say.c',
    'slot.c',
    'tool.c',
    'up.c',
    'volume.c',
  ),
  'dependencies': [http, jansson, dependency('libarchive')],
}}
