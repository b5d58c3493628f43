guest_sources = files(
  'account.c',
  'boot.c',
  'call.c',
  'cgroup.c',
  'connections.c',
  'defaults.c',
  'dial.c',
  'disk.c',
  'dispatch.c',
  'entry.c',
  'errand.c',
  'failure.c',
  'feed.c',
  'file.c',
  'file_list.c',
  'file_read.c',
  'file_unpack.c',
  'file_write.c',
  'input.c',
  'intake.c',
  'job.c',
  'journal.c',
  'kernel.c',
  'ledger.c',
  'lifecycle.c',
  'loop.c',
  'metrics.c',
  'network.c',
  'output.c',
  'path.c',
  'ping.c',
  'port.c',
  'process.c',
  'spawn.c',
  'table.c',
  'tree.c',
  'trust.c',
  'unpacker.c',
  'watch.c',
) + base_portable + wire_portable

# It needs nothing from the image. Sanitizers cannot be linked statically.
programs += {'space-guest': {
  'sources': guest_sources + files('main.c'),
  'include_directories': includes,
  'dependencies': dependency('threads'),
  'link_args': '-static',
  'pie': false,
  'override_options': ['b_sanitize=none', 'b_pie=false'],
}}

# The parts that also run on a host.
guest = declare_dependency(
  link_with: static_library('guest', guest_sources, include_directories: includes,
    build_by_default: false),
  include_directories: includes, dependencies: [glib, dependency('threads')])
unit_tests += {'guest_feed': [guest], 'guest_files': [guest], 'guest_loop': [guest]}
