project('space', 'c', version: '0.1.0', license: 'Apache-2.0', meson_version: '>=1.0',
  default_options: ['c_std=c17', 'buildtype=debugoptimized', 'warning_level=2', 'b_pie=true'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DSPACE_VERSION="@0@"'.format(meson.project_version()),
  '-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_74', '-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_74',
  '-Wno-unused-parameter', '-Wno-missing-field-initializers', '-Wshadow', '-Wvla', '-Wformat=2',
  '-Wmissing-prototypes', '-Wstrict-prototypes', '-fstack-protector-strong',
  '-ffunction-sections', '-fdata-sections',
  language: 'c')
if get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', '-Wl,--gc-sections', language: 'c')

includes = include_directories('src')
glib = dependency('glib-2.0', version: '>=2.74', include_type: 'system')
jansson = dependency('jansson')
libuv = dependency('libuv')
openssl = dependency('openssl', version: '>=3.0')
seccomp = dependency('libseccomp')
zlib = dependency('zlib')
zstd = dependency('libzstd')

# Each program's folder adds {name: arguments of executable()}, so that all land side by side.
programs = {}
# Each folder with unit tests adds {name: dependencies}, for tests/unit/test_<name>.c.
unit_tests = {}

subdir('src/base')
subdir('src/wire')
subdir('src/http')
subdir('src/guest')
subdir('src/bridge')
subdir('src/gateway')
subdir('src/nodemgr')
subdir('src/node')
subdir('src/control')
subdir('src/cli')
subdir('bench')

foreach name, arguments : programs
  executable(name, kwargs: arguments)
endforeach

foreach name, dependencies : unit_tests
  test(name, executable('test_' + name, 'tests/unit/test_' + name + '.c',
    dependencies: dependencies, build_by_default: false), protocol: 'tap', timeout: 180)
endforeach
