#include "guest/volume_fuse.h"

#include <sys/uio.h>

#include "guest/volume_file.h"
#include "guest/volume_link.h"
#include "guest/volume_request.h"

/* The daemon's memory is outside the workload's limit. Beyond this, requests wait in the kernel. */
#define MAX_BUFFERED (6 * MIB)
#define INPUT_SIZE (FUSE_MAX_WRITE + 16 * KIB)

struct FuseServer {
    char volume[NAME_SIZE];
    Poller device; /* its descriptor is -1 once it has stopped */
    unsigned users;
    Link link;
};

static List servers, postponed;
static size_t kept_size;
static struct fuse_in_header *input;

static void release(FuseServer *server)
{
    if (--server->users == 0)
        free(server);
}

static bool send_message(const FuseServer *server, uint64_t unique, int code, Bytes body)
{
    struct fuse_out_header header = {(uint32_t)(sizeof header + body.size), code, unique};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body.data, body.size}};
    return writev(server->device.fd, parts, COUNT_OF(parts)) > 0;
}

bool fuse_reply(FuseRequest *request, Bytes reply)
{
    return send_message(request->server, request->header->unique, 0, reply);
}

void fuse_fail(FuseRequest *request, int error)
{
    send_message(request->server, request->header->unique, -error, NO_BYTES);
}

/* With a negative offset the kernel touches no page, and so cannot wait for this daemon. */
void fuse_forget_attributes(FuseRequest *request)
{
    struct fuse_notify_inval_inode_out notice = {request->header->nodeid, .off = -1};
    send_message(request->server, 0, FUSE_NOTIFY_INVAL_INODE, BYTES(&notice, sizeof notice));
}

static FuseRequest *keep(const FuseRequest *request)
{
    size_t size = request->header->len;
    FuseRequest *copy = allocated(malloc(sizeof *copy + size));
    *copy =
        (FuseRequest){request->server, request->volume, memcpy(copy + 1, request->header, size)};
    copy->server->users++;
    kept_size += size;
    return copy;
}

static void discard(FuseRequest *kept)
{
    kept_size -= kept->header->len;
    release(kept->server);
    free(kept);
}

void fuse_postpone(FuseRequest *request)
{
    list_append(&postponed, &keep(request)->link);
}

static void on_answer(const VolumeReply *reply, void *data)
{
    FuseRequest *request = data;
    if (fuse_is_mounted(request->server))
        request->sequel(request, reply);
    discard(request);
}

void fuse_ask(FuseRequest *request, VolumeRequest question, FuseSequel sequel)
{
    if (question.op >= VOLUME_MAKE)
        volume_files_note_change();
    FuseRequest *kept = keep(request);
    kept->sequel = sequel;
    kept->epoch = volume_files_epoch();
    kept->turnover = volume_files_turnover();
    memcpy(question.volume, request->volume, NAME_SIZE);
    question.inode = question.inode ? question.inode : request->header->nodeid;
    volume_link_ask(&question, on_answer, kept);
}

bool fuse_is_mounted(const FuseServer *server)
{
    return server->device.fd >= 0;
}

static void close_device(FuseServer *server)
{
    if (fuse_is_mounted(server))
        close(poller_stop(&server->device));
    link_remove(&server->link);
    volume_files_close_all(server);
}

/* With no link nothing is taken, so that a copy can tell its own writes from its original's. */
static void receive(void *data)
{
    FuseServer *server = data;
    if (!server->device.readable || !volume_link_is_up())
        return;
    if (kept_size + volume_files_gathered() + volume_link_backlog() > MAX_BUFFERED) {
        volume_files_settle();
        return;
    }
    ssize_t size = read(server->device.fd, input, INPUT_SIZE);
    if (size < 0 && errno == ENODEV) {
        close_device(server);
    } else if (size < 0 && errno == EAGAIN) {
        server->device.readable = false;
    } else {
        task_schedule(&server->device.task);
        if (size > 0)
            fuse_dispatch(&(FuseRequest){server, server->volume, input});
    }
}

void fuse_proceed(void *unused)
{
    for (size_t left = postponed.count; left > 0; left--) {
        FuseRequest *request = LIST_HEAD_ITEM(&postponed, FuseRequest, link);
        link_remove(&request->link);
        if (fuse_is_mounted(request->server))
            fuse_dispatch(request);
        discard(request);
    }
    LIST_EACH (FuseServer, server, &servers, link)
        if (server->device.readable)
            task_schedule(&server->device.task);
}

FuseServer *fuse_start(int fd, const char *volume)
{
    if (!input)
        input = allocated(malloc(INPUT_SIZE));
    FuseServer *server = NEW(FuseServer);
    memcpy(server->volume, volume, NAME_SIZE);
    server->users = 1;
    list_append(&servers, &server->link);
    poller_start(&server->device, fd, EPOLLIN, receive, server);
    return server;
}

void fuse_stop(FuseServer *server)
{
    close_device(server);
    release(server);
}
