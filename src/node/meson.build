node_libraries = [wire, jansson, zlib]
node = declare_dependency(
  link_with: static_library('node',
    'capacity.c',
    'evidence.c',
    'extents.c',
    'guest.c',
    'machine.c',
    'memory.c',
    'pool.c',
    'qmp.c',
    'registry.c',
    'report.c',
    'sandbox.c',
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
