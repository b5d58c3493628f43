/* Judges what the kernel says of a jail against what was recorded at its launch. */
#pragma once

#include "wire/manager.h"

/* For the schema of a struct that holds JailFacts. */
#define PROCESS_FACTS_FIELDS(type, member)                                             \
    FIELD(type, member.pid), FIELD(type, member.uid), FIELD(type, member.start_ticks), \
        FIELD(type, member.program_device), FIELD(type, member.program_inode)
#define JAIL_FACTS_FIELDS(type, member)                           \
    PROCESS_FACTS_FIELDS(type, member.members[JAIL_VMM]),         \
        PROCESS_FACTS_FIELDS(type, member.members[JAIL_BRIDGE]),  \
        PROCESS_FACTS_FIELDS(type, member.members[JAIL_GATEWAY]), \
        FIELD(type, member.vmm_channel_inode), FIELD(type, member.bridge_channel_peer)

/* Both fail with STATUS_DENY. */
bool jail_facts_verify(const JailFacts *recorded, const JailFacts *present, GError **error);
/* Whether the other end of the connected `socket` is that member. */
bool jail_peer_verify(const JailFacts *recorded, JailMember member, int socket, GError **error);
