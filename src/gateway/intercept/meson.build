# It calls the gateway's audit, dial, policy and uplink, which its test replaces.
intercept = declare_dependency(
  link_with: static_library('intercept',
    'escape.c',
    'inject.c',
    'intercept.c',
    'leaf.c',
    'mask.c',
    'messages.c',
    'range.c',
    'request.c',
    'screen.c',
    'upstream.c',
    dependencies: [wire, http, zlib]),
  dependencies: [wire, http, zlib])

unit_tests += {'intercept': [intercept], 'secrecy': [intercept]}
