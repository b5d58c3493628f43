#include "node/evidence.h"

#include <sys/socket.h>

#include "base/error.h"

static const char *const member_names[] = {"VMM", "bridge", "gateway"};

bool jail_facts_verify(const JailFacts *recorded, const JailFacts *present, GError **error)
{
    for (int member = 0; member < JAIL_MEMBER_COUNT; member++) {
        const ProcessFacts *then = &recorded->members[member], *now = &present->members[member];
        if (then->pid != now->pid || then->uid != now->uid || then->start_ticks != now->start_ticks)
            return fail(error, STATUS_DENY, "the %s is not the process that was launched",
                        member_names[member]);
        if (then->program_device != now->program_device ||
            then->program_inode != now->program_inode)
            return fail(error, STATUS_DENY, "the %s runs another program than it was launched with",
                        member_names[member]);
    }
    if (present->vmm_channel_inode == 0 ||
        present->vmm_channel_inode != recorded->vmm_channel_inode ||
        present->bridge_channel_peer != present->vmm_channel_inode)
        return fail(error, STATUS_DENY, "the bridge's channel does not lead to its VMM");
    return true;
}

bool jail_peer_verify(const JailFacts *recorded, JailMember member, int socket, GError **error)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return fail_errno(error, "cannot tell who listens for the %s", member_names[member]);
    if ((uint32_t)peer.pid != recorded->members[member].pid ||
        peer.uid != recorded->members[member].uid)
        return fail(error, STATUS_DENY, "another process listens in place of the %s",
                    member_names[member]);
    return true;
}
