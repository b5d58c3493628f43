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

cli_libraries = [http, jansson, dependency('libarchive')]
cli = declare_dependency(
  link_with: static_library('cli',
    'access.c',
    'address.c',
    'admin.c',
    'cache.c',
    'e2b.c',
    'e2b_process.c',
    'files.c',
    'host.c',
    'image.c',
    'installation.c',
    'interrupt.c',
    'kernel.c',
    'keys.c',
    'machine.c',
    'manager.c',
    'provision.c',
    'reply.c',
    'runtime.c',
    'say.c',
    'slot.c',
    'tool.c',
    'volume.c',

    'template/context.c',
    'template/dockerfile.c',
    'template/order.c',
    'template/pack.c',
    'template/session.c',
    'template/translate.c',
    'template/translate_commands.c',
    'template/translate_copy.c',
    dependencies: cli_libraries),
  dependencies: cli_libraries)

programs += {'space': {
  'sources': files(
    'command.c',
    'doctor.c',
    'down.c',
    'env.c',
    'key.c',
    'main.c',
    'prepare.c',
    'run.c',
    'template.c',
    'up.c',
  ),
  'dependencies': [cli],
}}

unit_tests += {'cli': [cli], 'dockerfile': [cli]}
