#include "cli/host.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"

bool host_check_root(GError **error)
{
    if (geteuid() != 0)
        return fail(error, STATUS_FORBIDDEN, "this needs root; run it with sudo");
    return true;
}

bool host_check_kvm(GError **error)
{
    /* Some hosts have a /dev/kvm without these flags, and a stock kernel crawls or faults on it. */
    g_autofree char *cpus = NULL;
    if (!g_file_get_contents("/proc/cpuinfo", &cpus, NULL, error))
        return false;
    if (!g_regex_match_simple("^flags\\s*:.* (vmx|svm)( |$)", cpus, G_REGEX_MULTILINE, 0))
        return fail(error, STATUS_UNSUPPORTED, "the CPU shows neither vmx nor svm");

    auto_fd int device = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (device < 0)
        return fail_errno(error, "cannot open /dev/kvm");
    auto_fd int machine = TEMP_FAILURE_RETRY(ioctl(device, KVM_CREATE_VM, 0));
    if (machine < 0)
        return fail_errno(error, "/dev/kvm cannot create a VM");
    return true;
}

const char *host_choose_accelerator(const Config *config, const Address *address, GError **error)
{
    g_autoptr(GError) reason = NULL;
    if (host_check_kvm(&reason))
        return "kvm";
    if (address->loopback || config->expose_emulation)
        return "tcg";
    fail(error, STATUS_FORBIDDEN,
         "refusing to listen on %s without KVM (%s): emulation is no security boundary. Listen on "
         "loopback, or set expose_emulation = true under [api] in " CONFIG_FILE,
         address->host, reason->message);
    return NULL;
}

const char *host_describe_accelerator(const char *accelerator)
{
    return g_str_equal(accelerator, "kvm") ? "KVM" : "software emulation (tcg)";
}
