provision_script = configuration_data()
provision_script.set_quoted('PROVISION_SCRIPT',
  import('fs').read('provision.sh').replace('\\', '\\\\').replace('\n', '\\n'))
configure_file(output: 'provision_script.h', configuration: provision_script)

build_sources = files(
  'builds.c',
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
