# Debian 13 has llhttp as a library. Debian 12 has only its sources, in the package node-llhttp.
llhttp = dependency('libllhttp', required: false)
if not llhttp.found()
  llhttp_includes = include_directories('/usr/share/include/llhttp', is_system: true)
  llhttp = declare_dependency(
    link_with: static_library('llhttp',
      '/usr/share/llhttp/api.c', '/usr/share/llhttp/http.c', '/usr/share/llhttp/llhttp.c',
      include_directories: llhttp_includes, c_args: ['-w', '-DLLHTTP_STRICT_MODE=1']),
    include_directories: llhttp_includes)
endif

http_libraries = [base, llhttp, dependency('libnghttp2')]
http = declare_dependency(
  link_with: static_library('http',
    'client.c',
    'draft.c',
    'exchange.c',
    'fetch.c',
    'head.c',
    'http1.c',
    'http1_syntax.c',
    'http2.c',
    'http2_syntax.c',
    'multipart.c',
    'query.c',
    'relay.c',
    'server.c',
    dependencies: http_libraries),
  dependencies: http_libraries)

unit_tests += {'form': [http], 'http1': [http], 'http2': [http], 'http_server': [http]}
