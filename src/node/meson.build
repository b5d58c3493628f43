node_libraries = [wire, jansson, zlib, zstd]
node = declare_dependency(
  link_with: static_library('node',
    'archive.c',
    'archive_collector.c',
    'capacity.c',
    'chunk.c',
    'delta.c',
    'evidence.c',
    'extents.c',
    'guest.c',
    'keyring.c',
    'machine.c',
    'manifest.c',
    'memory.c',
    'objects_folder.c',
    'parallel.c',
    'pins.c',
    'pool.c',
    'qmp.c',
    'registry.c',
    'report.c',
    'sandbox.c',
    'sealed.c',
    'server.c',
    'snapshot.c',
    'storage.c',
    'template.c',
    'vm.c',
    'vmm_qemu.c',
    dependencies: node_libraries),
  dependencies: node_libraries)
programs += {'space-node': {'sources': files('main.c'), 'dependencies': node}}

unit_tests += {'node_records': [node]}
unit_tests += {'archive': [node], 'archive_collector': [node], 'extents': [node]}
