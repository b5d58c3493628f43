/* Cached data is read on the loop, straight into the channel. The rest is fetched by a job. */
#include "guest/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include "guest/entry.h"
#include "guest/errand.h"
#include "guest/port.h"

typedef struct {
    Errand errand;
    int fd;
    GuestReadStart start;
    bool announced;
    uint64_t offset, left;
    Buffer fetched;
    Task task;
} Download;

static size_t next_size(const Download *download)
{
    return download->left < CHANNEL_CHUNK ? download->left : CHANNEL_CHUNK;
}

static void advance(Download *download, size_t size)
{
    download->offset += size;
    download->left -= size;
}

static void fetch(Errand *errand)
{
    Download *download = (Download *)errand;
    size_t size = next_size(download);
    ssize_t count = pread(download->fd, buffer_reserve(&download->fetched, size), size,
                          (off_t)download->offset);
    if (count > 0) {
        buffer_commit(&download->fetched, (size_t)count);
        advance(download, (size_t)count);
    } else if (count < 0 && errno != EAGAIN) {
        failure_from_errno(&errand->failure, "cannot read '%s'", errand->path);
    } else if (download->start.sized && size > 0) {
        failure_set(&errand->failure, STATUS_CONFLICT, "'%s' shrank while it was read",
                    errand->path);
    } else {
        download->left = 0;
    }
    if (download->left == 0)
        descriptor_close(&download->fd);
}

/* The kernel's own files make up their sizes, and have no blocks. */
static bool is_sized(int fd, const struct stat *status)
{
    struct statfs system;
    if (status->st_blocks > 0 || fstatfs(fd, &system) < 0)
        return true;
    return system.f_blocks > 0 || (status->st_size > 0 && system.f_type != SYSFS_MAGIC);
}

static void choose_range(GuestReadStart *start, const GuestRead *request)
{
    uint64_t wanted = request->length ? request->length : UINT64_MAX;
    if (request->from_end)
        start->offset = wanted < start->size ? start->size - wanted : 0;
    else
        start->offset = request->offset;
    uint64_t available = start->offset < start->size ? start->size - start->offset : 0;
    start->length = wanted < available ? wanted : available;
}

static void open_file(Errand *errand)
{
    Download *download = (Download *)errand;
    struct stat status;
    /* Looking first, because merely opening a FIFO or a device has effects. */
    bool found = stat(errand->path, &status) == 0;
    if (found && !S_ISREG(status.st_mode)) {
        failure_set(&errand->failure, STATUS_INVALID, "path '%s' is %s", errand->path,
                    S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
        return;
    }
    if (!found && (errno == ENOENT || errno == ENOTDIR)) {
        failure_set(&errand->failure, STATUS_NOT_FOUND, "path '%s' does not exist", errand->path);
        return;
    }
    download->fd = open(errand->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (download->fd < 0 || fstat(download->fd, &status) < 0) {
        failure_from_errno(&errand->failure, "cannot open '%s'", errand->path);
        return;
    }

    GuestReadStart *start = &download->start;
    start->sized = is_sized(download->fd, &status);
    start->modified_ns = entry_modified_ns(&status);
    if (start->sized) {
        start->size = (uint64_t)status.st_size;
        choose_range(start, &errand->call->request.read);
    }
    download->offset = start->length ? start->offset : 0;
    download->left = start->sized ? start->length : UINT64_MAX;
    fetch(errand);
}

static bool send_cached(Download *download, Stream *stream)
{
    size_t size = next_size(download);
    struct iovec space = {stream_reserve(stream, size), size};
    ssize_t count = preadv2(download->fd, &space, 1, (off_t)download->offset, RWF_NOWAIT);
    if (count <= 0)
        return false;
    stream_commit(stream, TAG_DATA, (size_t)count);
    advance(download, (size_t)count);
    return true;
}

static void pump(void *data)
{
    Download *download = data;
    Errand *errand = &download->errand;
    if (errand->busy)
        return;

    Stream *stream = errand->call->stream;
    bool sound = stream && !errand->failure.status;
    if (sound && !download->announced)
        call_send(errand->call, TAG_READY, &guest_read_start_schema, &download->start);
    download->announced = true;
    if (sound && buffer_size(&download->fetched) > 0)
        stream_send(stream, TAG_DATA, buffer_bytes(&download->fetched));
    buffer_clear(&download->fetched);
    port_note_activity();

    if (!sound || download->left == 0) {
        task_cancel(&download->task);
        job_close_descriptor(download->fd);
        errand_end(errand);
    } else if (port_admits(stream, &download->task)) {
        if (download->start.sized && send_cached(download, stream))
            task_schedule(&download->task);
        else
            errand_continue(errand, fetch);
    }
}

static void on_lost(void *data, Status status)
{
    pump(data);
}

void file_read(Call *call)
{
    static const CallHandler handler = {.writable = pump, .lost = on_lost};
    const GuestRead *request = &call->request.read;
    Download *download = NEW(Download);
    download->fd = -1;
    download->task = (Task){pump, download};
    call_set_handler(call, &handler, download);
    errand_start(&download->errand, call, (GuestPath){request->user, request->path}, open_file,
                 pump);
}
