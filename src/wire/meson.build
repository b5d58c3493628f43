# These need only libc, so the guest daemon shares them.
wire_portable = files('channel.c', 'execution.c', 'frame.c', 'guest.c', 'message.c', 'stream.c',
  'volume.c')

wire = declare_dependency(
  link_with: static_library('wire', wire_portable,
    'blob.c',
    'capability.c',
    'egress.c',
    'egress_rules.c',
    'link.c',
    'manager.c',
    'node.c',
    'tunnel.c',
    'uplink.c',
    dependencies: base),
  dependencies: base)

unit_tests += {'channel': [wire], 'message': [wire], 'egress_rules': [wire]}
