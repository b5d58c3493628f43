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
    'e2b/download.c',
    'e2b/entry.c',
    'e2b/envd.c',
    'e2b/error.c',
    'e2b/filesystem.c',
    'e2b/process.c',
    'e2b/protojson.c',
    'e2b/reply.c',
    'e2b/rpc.c',
    'e2b/rpc_reader.c',
    'e2b/signature.c',
    'e2b/upload.c',
    dependencies: control_libraries),
  dependencies: control_libraries)
unit_tests += {'port_address': [control]}
unit_tests += {'envd_files': [control], 'envd_rpc': [control]}
