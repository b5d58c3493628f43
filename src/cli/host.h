/* What this machine offers. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/config.h"
#include "cli/address.h"

bool host_check_root(GError **error);

/* Whether KVM really works. If not, the error says why. */
bool host_check_kvm(GError **error);

/* "kvm" or "tcg"; NULL if emulated sandboxes would be open to the network without consent. */
const char *host_choose_accelerator(const Config *config, const Address *address, GError **error);

/* Words for the user about "kvm" or "tcg". */
const char *host_describe_accelerator(const char *accelerator);
