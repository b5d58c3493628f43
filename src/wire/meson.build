# These need only libc, so the guest daemon shares them.
wire_portable = files('execution.c', 'guest.c', 'message.c')

wire = declare_dependency(
  link_with: static_library('wire', wire_portable,
    'manager.c',
    dependencies: base),
  dependencies: base)
