subdir('intercept')

gateway = declare_dependency(sources: files('ingress.c', 'uplink.c'), dependencies: wire)
programs += {'space-gateway': {'sources': files('main.c'), 'dependencies': gateway}}

unit_tests += {'capability': [gateway]}
