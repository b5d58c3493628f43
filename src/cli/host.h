/* What this machine offers. */
#pragma once

#include <glib.h>
#include <stdbool.h>

bool host_check_root(GError **error);

/* Whether KVM really works. If not, the error says why. */
bool host_check_kvm(GError **error);

/* Words for the user about "kvm" or "tcg". */
const char *host_describe_accelerator(const char *accelerator);
