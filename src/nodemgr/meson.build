nodemgr_libraries = [wire, dependency('libmnl')]
nodemgr = declare_dependency(
  link_with: static_library('nodemgr',
    'cgroup.c',
    'file.c',
    'jail.c',
    'launch.c',
    'member.c',
    'network.c',
    'request.c',
    'root.c',
    'service.c',
    'spawn.c',
    'steer.c',
    'volume.c',
    dependencies: nodemgr_libraries),
  dependencies: nodemgr_libraries)

programs += {'space-nodemgr': {'sources': files('main.c'), 'dependencies': [nodemgr]}}
unit_tests += {'nodemgr': [nodemgr]}
