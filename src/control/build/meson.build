provision_script = configuration_data()
provision_script.set_quoted('PROVISION_SCRIPT',
  import('fs').read('provision.sh').replace('\\', '\\\\').replace('\n', '\\n'))
configure_file(output: 'provision_script.h', configuration: provision_script)

build_sources = files(
  'builds.c',
  'builtin.c',
  'command.c',
  'engine.c',
  'job.c',
  'journal.c',
  'plan.c',
  'provision.c',
  'recipe.c',
  'scope.c',
  'step.c',
  'uploads.c',
)

interpreter_files = configuration_data()
foreach macro, names : {
  'INSTALLER_FILES': ['requirements.txt', 'install.sh'],
  'SERVER_FILES': [
    'start.sh',
    'space_interpreter/__init__.py',
    'space_interpreter/charts.py',
    'space_interpreter/context.py',
    'space_interpreter/formats.py',
    'space_interpreter/jupyter.py',
    'space_interpreter/kernel.bash',
    'space_interpreter/kernel.cjs',
    'space_interpreter/kernel.py',
    'space_interpreter/piped.py',
    'space_interpreter/python_kernel.py',
    'space_interpreter/reader.cjs',
    'space_interpreter/sandbox.py',
    'space_interpreter/server.py',
    'space_interpreter/zygote.py',
  ],
}
  entries = ''
  foreach name : names
    text = import('fs').read('../../../templates/code-interpreter' / name)
    # An escaped question mark starts no trigraph.
    foreach special : ['\\', '"', '?']
      text = text.replace(special, '\\' + special)
    endforeach
    entries += '{"' + name + '", "' + text.replace('\n', '\\n') + '"},'
  endforeach
  interpreter_files.set(macro, entries)
endforeach
configure_file(output: 'interpreter_files.h', configuration: interpreter_files)
