#include "base/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/log.h"

typedef struct {
    int call;
    uint32_t action;
    struct scmp_arg_cmp conditions[2]; /* all must hold; a zeroed one is none */
} Rule;

#define ALLOW(name) SCMP_SYS(name), SCMP_ACT_ALLOW
#define REFUSE(name, number) SCMP_SYS(name), SCMP_ACT_ERRNO(number)
/* clang-format off */
#define IF_EQUAL(argument, value) {argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value}
#define UNLESS_SET(argument, bits) {argument, SCMP_CMP_MASKED_EQ, bits, 0}
/* clang-format on */

static const Rule descriptor_rules[] = {
    /* Moving bytes and descriptors. */
    {ALLOW(read)},
    {ALLOW(readv)},
    {ALLOW(write)},
    {ALLOW(writev)},
    {ALLOW(recvfrom)},
    {ALLOW(recvmsg)},
    {ALLOW(sendto)},
    {ALLOW(sendmsg)},

    /* Taking, identifying, tuning and ending connections. */
    {ALLOW(accept4)},
    {ALLOW(getpeername)},
    {ALLOW(getsockopt)},
    {ALLOW(setsockopt)},
    {ALLOW(shutdown)},
    {ALLOW(close)},

    /* The loop, which also makes each descriptor that it watches non-blocking. */
    {ALLOW(epoll_ctl)},
    {ALLOW(epoll_wait)},
    {ALLOW(epoll_pwait)},
    {ALLOW(ioctl), {IF_EQUAL(1, FIONBIO)}},
    {ALLOW(fcntl), {IF_EQUAL(1, F_GETFL)}},
    {ALLOW(fcntl), {IF_EQUAL(1, F_SETFL)}},

    /* The allocator. No new code can be mapped. */
    {ALLOW(brk)},
    {ALLOW(mmap), {UNLESS_SET(2, PROT_EXEC)}},
    {ALLOW(mprotect), {UNLESS_SET(2, PROT_EXEC)}},
    {ALLOW(mremap)},
    {ALLOW(munmap)},
    {ALLOW(madvise), {IF_EQUAL(2, MADV_DONTNEED)}},

    {ALLOW(clock_gettime)},   /* where the clock source has no vDSO */
    {ALLOW(gettimeofday)},    /* the same */
    {ALLOW(time)},            /* the same */
    {ALLOW(getrandom)},       /* nonces */
    {ALLOW(getpid)},          /* OpenSSL's check for a fork */
    {ALLOW(futex)},           /* one-time set-up in GLib and OpenSSL */
    {ALLOW(rt_sigprocmask)},  /* libuv's signal handling */
    {ALLOW(rt_sigreturn)},    /* the same */
    {ALLOW(restart_syscall)}, /* after a stop signal */
    {ALLOW(exit)},
    {ALLOW(exit_group)},

    /* Libraries look for optional files (locales, settings), and do without them. */
    {REFUSE(open, EACCES)},
    {REFUSE(openat, EACCES)},
    {REFUSE(openat2, EACCES)},
    {REFUSE(access, EACCES)},
    {REFUSE(newfstatat, EACCES)},
    {REFUSE(io_uring_setup, ENOSYS)},

#ifdef __SANITIZE_ADDRESS__
    /* The sanitizers manage shadow memory and stacks, and probe addresses through a pipe. */
    {ALLOW(madvise)},
    {ALLOW(sigaltstack)},
    {ALLOW(rt_sigaction)},
    {ALLOW(gettid)},
    {ALLOW(sched_yield)},
    {ALLOW(pipe2)},
    {REFUSE(ioctl, ENOTTY), {IF_EQUAL(1, TCGETS)}},
    {REFUSE(readlink, EACCES)},
    {REFUSE(stat, EACCES)},
#endif
};

/* A gateway's, beyond those. With no AF_UNIX, the host's abstract sockets are out of reach. */
static const Rule network_rules[] = {
    {ALLOW(socket), {IF_EQUAL(0, AF_INET), IF_EQUAL(2, 0)}},
    {ALLOW(socket), {IF_EQUAL(0, AF_INET6), IF_EQUAL(2, 0)}},
    {ALLOW(socket), {IF_EQUAL(0, AF_NETLINK), IF_EQUAL(2, NETLINK_ROUTE)}}, /* reach_permits() */
    {ALLOW(connect)},
    {ALLOW(getsockname)},                   /* the address that the guest dialled */
    {ALLOW(pread64)},                       /* the certificate authorities */
    {ALLOW(fcntl), {IF_EQUAL(1, F_SETFD)}}, /* c-ares */

    /* c-ares, OpenSSL and qsort() ask about the host, and do without an answer. */
    {ALLOW(uname)},
    {REFUSE(sysinfo, EACCES)},
    {REFUSE(stat, EACCES)},
    {REFUSE(statx, EACCES)},
};

static bool load_filter(uint32_t otherwise, const Rule *rules, size_t count, GError **error)
{
    scmp_filter_ctx filter = seccomp_init(otherwise);
    int result = filter ? 0 : -ENOMEM;
    for (const Rule *rule = rules; result == 0 && rule < rules + count; rule++)
        result = seccomp_rule_add_array(filter, rule->action, rule->call,
                                        !!rule->conditions[0].op + !!rule->conditions[1].op,
                                        rule->conditions);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result == 0 || fail_errno(error, "cannot load the system call filter");
}

/* From 1.45 on, libuv makes a ring with its loop if it can, and aborts if it loses that later. */
__attribute__((constructor)) static void refuse_io_uring(void)
{
    static const Rule rule = {REFUSE(io_uring_setup, ENOSYS)};
    g_autoptr(GError) error = NULL;
    if (!load_filter(SCMP_ACT_ALLOW, &rule, 1, &error))
        exit(log_fatal(error));
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

/* The leak check at exit would start a thread and trace this process. */
static bool confined;

int __lsan_is_turned_off(void)
{
    return confined;
}
#endif

static bool confine(const Rule *rules, size_t count, GError **error)
{
#ifdef __SANITIZE_ADDRESS__
    confined = true;
#endif
    return load_filter(SCMP_ACT_KILL_PROCESS, rules, count, error);
}

bool confine_to_descriptors(GError **error)
{
    return confine(descriptor_rules, G_N_ELEMENTS(descriptor_rules), error);
}

bool confine_to_network(GError **error)
{
    Rule rules[G_N_ELEMENTS(descriptor_rules) + G_N_ELEMENTS(network_rules)];
    memcpy(mempcpy(rules, descriptor_rules, sizeof descriptor_rules), network_rules,
           sizeof network_rules);
    return confine(rules, G_N_ELEMENTS(rules), error);
}
