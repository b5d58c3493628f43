/* All that a guest's saved memory depends on. A snapshot loads only into the same machine. */
#pragma once

#include "wire/node.h"

typedef struct {
    char runtime[NAME_SIZE];
    uint32_t devices; /* the version of the VMM driver's device set */
    bool kvm;
    char cpu[128];            /* the model, in the VMM driver's words */
    char host_cpu[NAME_SIZE]; /* under KVM, a digest of what the guest sees of the host's */
    uint32_t tsc_khz;         /* the guest's clock counts the host's cycles */
    Resources resources;
} Machine;

#define MACHINE_FIELDS(type, member)                                                        \
    FIELD(type, member.runtime), FIELD(type, member.devices), FIELD(type, member.kvm),      \
        FIELD(type, member.cpu), FIELD(type, member.host_cpu), FIELD(type, member.tsc_khz), \
        RESOURCES_FIELDS(type, member.resources)

/* Learns about this host. */
bool machine_init(GError **error);

/* What a guest that boots here and now gets. */
Machine machine_for(Resources resources);

/* Whether memory saved from `machine` can run here. The error says what differs. */
bool machine_fits(const Machine *machine, GError **error);

static inline uint64_t machine_memory_size(const Machine *machine)
{
    return (uint64_t)machine->resources.memory_mib * MIB;
}
