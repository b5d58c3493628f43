#include "wire/manager.h"

#include "base/error.h"
#include "base/layout.h"
#include "base/workers.h"

bool manager_call(ManagerRequest *request, const FdList *send, JailFacts *facts, FdList *got,
                  GError **error)
{
    static GMutex turn;
    LOCK_MUTEX(&turn);

    request->version = MANAGER_PROTOCOL_VERSION;
    if (!fd_send_message(SERVICE_FD_MANAGER, BYTES(request, sizeof *request), send, error))
        return fail_context(error, "node manager");

    ManagerReply reply;
    g_auto(FdList) fds = {0};
    ssize_t size = fd_receive_message(SERVICE_FD_MANAGER, &reply, sizeof reply, &fds, error);
    if (size < 0)
        return fail_context(error, "node manager");
    if (size != sizeof reply)
        return fail(error, STATUS_UNAVAILABLE, "the node manager has gone");
    if (reply.status != STATUS_OK)
        return fail(error, reply.status, "%.*s", (int)sizeof reply.message, reply.message);

    if (facts)
        *facts = reply.facts;
    if (got) {
        *got = fds;
        fds.count = 0;
    }
    return true;
}
