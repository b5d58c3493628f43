bench_includes = include_directories('..')
bench_libraries = [cli, wire]
bench = declare_dependency(
  link_with: static_library('bench',
    'baseline.c',
    'child.c',
    'client.c',
    'container.c',
    'figure.c',
    'monitor.c',
    'origin.c',
    'pace.c',
    'report.c',
    'rows_create.c',
    'rows_egress.c',
    'rows_idle.c',
    'rows_snapshot.c',
    'rows_transfer.c',
    'site.c',
    'stock.c',
    'stock_guest.c',
    'usage.c',
    include_directories: bench_includes,
    dependencies: bench_libraries),
  include_directories: bench_includes,
  dependencies: bench_libraries)

programs += {'space': {
  'sources': programs['space']['sources'] + files('command.c'),
  'dependencies': [bench],
}}

unit_tests += {'bench': [bench]}
