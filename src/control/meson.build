control_libraries = [wire, http, jansson, zlib, dependency('sqlite3')]
control = declare_dependency(
  link_with: static_library('control',
    'front.c',
    'json.c',
    'port_headers.c',
    'port_pool.c',
    'port_proxy.c',
    'port_transport.c',
    'public_tls.c',

    'e2b/address.c',
    'e2b/error.c',
    dependencies: control_libraries),
  dependencies: control_libraries)
