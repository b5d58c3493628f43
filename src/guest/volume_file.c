#include "guest/volume_file.h"

#include "guest/table.h"
#include "guest/volume_link.h"

#define GATHER_MS 1000

static void on_alarm(void *unused);

static List files;
static Table by_key;
static size_t gathered;
static uint64_t epoch = 1, turnover;
static Alarm gathering = {on_alarm};

static uint64_t key_of(const void *mount, uint64_t inode)
{
    return table_key_of(BYTES(((uint64_t[]){(uintptr_t)mount, inode}), 2 * sizeof(uint64_t)));
}

VolumeFile *volume_file_find(const void *mount, uint64_t inode)
{
    return table_get(&by_key, key_of(mount, inode));
}

VolumeFile *volume_file_open(const void *mount, const char *volume, uint64_t inode)
{
    VolumeFile *file = volume_file_find(mount, inode);
    if (!file) {
        file = NEW(VolumeFile);
        *file = (VolumeFile){.inode = inode, .mount = mount};
        memcpy(file->volume, volume, NAME_SIZE);
        table_set(&by_key, key_of(mount, inode), file);
        list_append(&files, &file->link);
        turnover++;
    }
    file->opens++;
    return file;
}

static void ask(const VolumeFile *file, VolumeRequest request, VolumeDone done, void *data)
{
    memcpy(request.volume, file->volume, NAME_SIZE);
    request.inode = file->inode;
    volume_link_ask(&request, done, data);
}

static void ignore_reply(const VolumeReply *reply, void *unused)
{
}

void volume_file_release(const char *volume, uint64_t inode)
{
    VolumeRequest request = {.op = VOLUME_RELEASE, .inode = inode};
    memcpy(request.volume, volume, NAME_SIZE);
    volume_link_ask(&request, ignore_reply, NULL);
}

void volume_writer_add(VolumeFile *file, uint64_t handle)
{
    VolumeWriter *writer = NEW(VolumeWriter);
    *writer = (VolumeWriter){handle};
    list_append(&file->writers, &writer->link);
}

VolumeWriter *volume_writer_find(VolumeFile *file, uint64_t handle)
{
    if (!file)
        return NULL;
    LIST_EACH (VolumeWriter, writer, &file->writers, link)
        if (writer->handle == handle)
            return writer;
    return NULL;
}

void volume_writer_free(VolumeWriter *writer)
{
    link_remove(&writer->link);
    free(writer);
}

static void free_if_unused(VolumeFile *file)
{
    if (file->opens > 0 || !volume_file_settle(file) || file->holds_asked > 0)
        return;
    if (file->held)
        volume_file_release(file->volume, file->inode);
    LIST_EACH (VolumeWriter, writer, &file->writers, link)
        volume_writer_free(writer);
    turnover++;
    table_remove(&by_key, key_of(file->mount, file->inode), file);
    link_remove(&file->link);
    free(file);
}

void volume_file_close(VolumeFile *file)
{
    file->opens--;
    free_if_unused(file);
}

void volume_files_list(const void *mount, Buffer *inodes)
{
    LIST_EACH (VolumeFile, file, &files, link)
        if (file->mount == mount && buffer_size(inodes) < VOLUME_BLOCK_SIZE)
            buffer_append(inodes, BYTES(&file->inode, sizeof file->inode));
}

uint64_t volume_files_turnover(void)
{
    return turnover;
}

static void on_held(const VolumeReply *reply, void *data)
{
    VolumeFile *file = data;
    file->holds_asked--;
    free_if_unused(file);
}

void volume_file_hold(VolumeFile *file)
{
    file->holds_asked++;
    ask(file, (VolumeRequest){.op = VOLUME_HOLD}, on_held, file);
}

static void on_written(const VolumeReply *reply, void *data);

/* An append goes whole, so that no other writer's comes into the middle of a line. */
static void send_if_due(VolumeFile *file)
{
    Bytes data = buffer_bytes(&file->gathered);
    size_t block = VOLUME_BLOCK_SIZE - (file->append ? 0 : file->offset % VOLUME_BLOCK_SIZE);
    if (file->writing || data.size == 0 || (data.size < block && !file->urgent))
        return;
    if (!file->append && data.size > block)
        data.size = block;
    ask(file,
        (VolumeRequest){.op = VOLUME_WRITE,
                        .flags = file->append ? VOLUME_APPEND : 0,
                        .offset = file->offset,
                        .data = data},
        on_written, file);
    file->writing = true;
    file->offset += data.size;
    gathered -= data.size;
    buffer_consume(&file->gathered, data.size);
    if (buffer_size(&file->gathered) == 0) {
        buffer_clear(&file->gathered);
        file->urgent = false;
    }
}

static void on_written(const VolumeReply *reply, void *data)
{
    VolumeFile *file = data;
    file->writing = false;
    file->epoch = ++epoch;
    if (reply->error)
        LIST_EACH (VolumeWriter, writer, &file->writers, link)
            writer->error = (int)reply->error;
    send_if_due(file);
    free_if_unused(file);
}

bool volume_file_settle(VolumeFile *file)
{
    if (!file)
        return true;
    file->urgent = buffer_size(&file->gathered) > 0;
    send_if_due(file);
    return !file->writing;
}

void volume_files_settle(void)
{
    LIST_EACH (VolumeFile, file, &files, link)
        volume_file_settle(file);
}

static void on_alarm(void *unused)
{
    volume_files_settle();
}

bool volume_file_write(VolumeFile *file, uint64_t offset, bool append, Bytes data)
{
    size_t size = buffer_size(&file->gathered);
    bool continues = append == file->append && (append || offset == file->offset + size);
    if (!continues)
        volume_file_settle(file);
    if (buffer_size(&file->gathered) >= (continues ? VOLUME_BLOCK_SIZE : 1))
        return false;

    if (buffer_size(&file->gathered) == 0)
        file->offset = offset;
    file->append = append;
    file->end = file->end > offset + data.size ? file->end : offset + data.size;
    buffer_append(&file->gathered, data);
    gathered += data.size;
    epoch++;
    send_if_due(file);
    if (!gathering.place)
        alarm_start(&gathering, GATHER_MS);
    return true;
}

size_t volume_files_gathered(void)
{
    return gathered;
}

uint64_t volume_files_epoch(void)
{
    return epoch;
}

void volume_files_note_change(void)
{
    epoch++;
}

void volume_files_hold_again(void)
{
    LIST_EACH (VolumeFile, file, &files, link)
        if (file->held)
            volume_file_hold(file);
}

void volume_files_close_all(const void *mount)
{
    LIST_EACH (VolumeFile, file, &files, link) {
        if (file->mount != mount)
            continue;
        /* Another mount may get the same address while the last write is under way. */
        table_remove(&by_key, key_of(mount, file->inode), file);
        file->mount = NULL;
        file->opens = 0;
        free_if_unused(file);
    }
}
