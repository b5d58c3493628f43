control_libraries = [wire, http, jansson, zlib, dependency('sqlite3')]
control = declare_dependency(
  link_with: static_library('control',
    'json.c',

    'e2b/error.c',
    dependencies: control_libraries),
  dependencies: control_libraries)
