# These need only libc, so the guest daemon shares them.
base_portable = files('buffer.c', 'status.c')

base_libraries = [glib, libuv, openssl, seccomp]
base = declare_dependency(
  link_with: static_library('base', base_portable,
    'certificate.c',
    'config.c',
    'confine.c',
    'error.c',
    'error_openssl.c',
    'fd.c',
    'host.c',
    'ip.c',
    'layout.c',
    'log.c',
    'loop.c',
    'proxy.c',
    'random.c',
    'reach.c',
    'sealed.c',
    'socket.c',
    'tls.c',
    'tls_context.c',
    'word.c',
    'workers.c',
    include_directories: includes, dependencies: base_libraries),
  include_directories: includes, dependencies: base_libraries)

unit_tests += {'confine': [base]}
unit_tests += {'transport': [base]}
unit_tests += {'config': [base]}
unit_tests += {'workers': [base]}
