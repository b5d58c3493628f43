subdir('intercept')

# Debian 13's c-ares deprecates the only interface that Debian 12's has.
cares = declare_dependency(compile_args: '-DCARES_NO_DEPRECATED', dependencies: dependency('libcares'))

gateway_libraries = [wire, cares, intercept]
gateway = declare_dependency(
  link_with: static_library('gateway',
    'audit.c',
    'connection.c',
    'datagram.c',
    'dial.c',
    'dns.c',
    'dns_message.c',
    'egress.c',
    'flow.c',
    'handshake.c',
    'ingress.c',
    'names.c',
    'packet.c',
    'permit.c',
    'policy.c',
    'quota.c',
    'relay.c',
    'resolver.c',
    'sniff.c',
    'uplink.c',
    dependencies: gateway_libraries),
  dependencies: gateway_libraries)
programs += {'space-gateway': {'sources': files('main.c'), 'dependencies': gateway}}

unit_tests += {'capability': [gateway], 'gateway_audit': [gateway], 'gateway_parsers': [gateway]}
