/*
 * POST /files. The body passes through gunzip and multipart, where it has them, into a queue of
 * files. A small file is written in one call once it is whole; a large one is streamed. Several are
 * under way at once, and leave the queue in order. The body is taken a slice at a time and only
 * while the queue has room, which bounds memory whatever it unpacks to.
 */
#define ZLIB_CONST
#include <zlib.h>

#include "base/error.h"
#include "control/e2b/entry.h"
#include "control/e2b/files.h"
#include "control/e2b/reply.h"
#include "control/guest_call.h"
#include "http/multipart.h"
#include "wire/channel.h"

#define SLICE_SIZE CHANNEL_CHUNK
#define MAX_WRITES 16 /* under way for one request */
#define MAX_RESULTS_SIZE (32 * MIB)
/* Of the body, in a row, that belong to no file. Nothing else would slow their unpacking down. */
#define MAX_SKIPPED_SIZE MIB
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

#define METADATA_HEADER_PREFIX "x-metadata-"
#define MAX_ATTRIBUTE_NAME_SIZE 255
#define MAX_METADATA_SIZE 4096

typedef struct Upload Upload;

typedef enum {
    FILE_GATHERING,
    FILE_OPENING, /* waits for TAG_READY */
    FILE_STREAMING,
    FILE_CLOSING, /* all is sent */
    FILE_WRITTEN,
} FileState;

typedef struct {
    Upload *upload;
    char *path;
    FileState state;
    Buffer content; /* that is not yet sent */
    bool whole;     /* no more content will come */
    GuestCall *call;
    json_t *result;
} File;

struct Upload {
    HttpExchange *exchange;
    Route *route;
    char *user;
    char *path; /* unless NULL, of every file */
    Buffer metadata;

    Buffer body; /* that has come and is not yet taken */
    bool body_whole, body_taken;
    z_stream *gzip;
    bool gzip_whole; /* at the end of a member, with its checksum verified */
    Multipart *multipart;
    size_t skipped;

    GQueue files;
    File *current; /* where content goes; NULL between files */
    Buffer results;
};

static void pump(Upload *upload);

static void file_free(void *data)
{
    File *file = data;
    g_clear_pointer(&file->call, guest_call_cancel);
    buffer_clear(&file->content);
    json_decref(file->result);
    g_free(file->path);
    g_free(file);
}

/* The guest keeps the old content of every file that was not sent whole. */
static void upload_free(Upload *upload)
{
    g_queue_clear_full(&upload->files, file_free);
    g_clear_pointer(&upload->exchange, http_exchange_release);
    g_clear_pointer(&upload->multipart, multipart_free);
    if (upload->gzip)
        inflateEnd(upload->gzip);
    buffer_clear(&upload->metadata);
    buffer_clear(&upload->body);
    buffer_clear(&upload->results);
    route_unref(upload->route);
    g_free(upload->gzip);
    g_free(upload->user);
    g_free(upload->path);
    g_free(upload);
}

static void upload_fail(Upload *upload, const GError *error)
{
    reply_error(g_steal_pointer(&upload->exchange), upload->route->execution.sandbox, error);
    upload_free(upload);
}

/* From the queue to the guest */

static void fail_garbled(Upload *upload)
{
    g_autoptr(GError) error = NULL;
    reply_fail_garbled(&error);
    upload_fail(upload, error);
}

static void on_guest_message(uint8_t tag, Bytes payload, void *data)
{
    File *file = data;
    if (tag != TAG_READY || file->state != FILE_OPENING) {
        fail_garbled(file->upload);
        return;
    }
    file->state = FILE_STREAMING;
    pump(file->upload);
}

static void on_guest_writable(void *data)
{
    File *file = data;
    pump(file->upload);
}

static void on_guest_closed(Bytes reply, const GError *error, void *data)
{
    File *file = data;
    file->call = NULL;
    if (error) {
        upload_fail(file->upload, error);
        return;
    }
    file->result = file->state == FILE_CLOSING ? entry_describe_upload(reply) : NULL;
    if (!file->result) {
        fail_garbled(file->upload);
        return;
    }
    file->state = FILE_WRITTEN;
    pump(file->upload);
}

static void file_open(File *file)
{
    static const GuestCallHandler handler = {on_guest_message, on_guest_writable, on_guest_closed};
    Upload *upload = file->upload;
    GuestWrite request = {upload->user, file->path, text_list_of(&upload->metadata),
                          buffer_bytes(&file->content), file->whole};
    file->call = guest_call_start(upload->route, GUEST_FILE_WRITE, &request, &handler, file);
    file->state = file->whole ? FILE_CLOSING : FILE_OPENING;
    buffer_clear(&file->content);
}

/* Each message costs the guest time, so all but the last are full. */
static void file_stream(File *file)
{
    Bytes content = buffer_bytes(&file->content);
    if (!file->whole)
        content.size -= content.size % CHANNEL_CHUNK;
    if (content.size > 0)
        guest_call_send(file->call, TAG_DATA, content);
    buffer_consume(&file->content, content.size);
    if (file->whole) {
        guest_call_send(file->call, TAG_END, NO_BYTES);
        file->state = FILE_CLOSING;
    }
}

static const char *name_of(const File *file)
{
    const char *slash = strrchr(file->path, '/');
    return slash ? slash + 1 : file->path;
}

/* The last write to a path must win. Only the guest can resolve paths, so this compares names. */
static bool follows_namesake(const GList *link)
{
    for (const GList *earlier = link->prev; earlier; earlier = earlier->prev) {
        const File *file = earlier->data;
        if (file->state != FILE_WRITTEN && g_str_equal(name_of(file), name_of(link->data)))
            return true;
    }
    return false;
}

static bool advance_files(Upload *upload, GError **error)
{
    for (File *file; (file = g_queue_peek_head(&upload->files)) && file->state == FILE_WRITTEN;) {
        if (buffer_size(&upload->results) > strlen("["))
            buffer_append(&upload->results, bytes_of_text(","));
        json_append(file->result, &upload->results);
        file_free(g_queue_pop_head(&upload->files));
        if (buffer_size(&upload->results) > MAX_RESULTS_SIZE)
            return fail(error, STATUS_TOO_LARGE, "too many files for one request");
    }

    GList *link = upload->files.head;
    for (int i = 0; link && i < MAX_WRITES; i++, link = link->next) {
        File *file = link->data;
        if (!file->whole && buffer_size(&file->content) < CHANNEL_CHUNK)
            continue;
        if (file->state == FILE_GATHERING && !follows_namesake(link))
            file_open(file);
        else if (file->state == FILE_STREAMING && guest_call_writable(file->call))
            file_stream(file);
    }
    return true;
}

/* From the body to the queue */

static bool begin_file(Upload *upload, const char *path, GError **error)
{
    if (!path || !*path)
        return fail(error, STATUS_INVALID, "a file needs a path, in the query or as its filename");
    upload->current = g_new(File, 1);
    *upload->current = (File){upload, g_strdup(path)};
    g_queue_push_tail(&upload->files, upload->current);
    upload->skipped = 0;
    return true;
}

static bool begin_part(const char *name, const char *filename, void *data, GError **error)
{
    Upload *upload = data;
    return g_strcmp0(name, "file") != 0 || begin_file(upload, upload->path ?: filename, error);
}

static bool add_content(Bytes bytes, void *data, GError **error)
{
    Upload *upload = data;
    if (upload->current) {
        buffer_append(&upload->current->content, bytes);
        upload->skipped = 0;
    }
    return true;
}

static bool end_file(void *data, GError **error)
{
    Upload *upload = data;
    if (upload->current)
        upload->current->whole = true;
    upload->current = NULL;
    return true;
}

static bool take_plain(Upload *upload, Bytes bytes, GError **error)
{
    if (!upload->multipart)
        return add_content(bytes, upload, error);
    upload->skipped += bytes.size;
    if (upload->skipped > MAX_SKIPPED_SIZE)
        return fail(error, STATUS_TOO_LARGE,
                    "too much of the form is outside parts named \"file\"");
    return multipart_push(upload->multipart, bytes, error);
}

static bool take_gzip(Upload *upload, Bytes *slice, GError **error)
{
    static uint8_t plain[SLICE_SIZE];
    z_stream *gzip = upload->gzip;
    if (upload->gzip_whole)
        inflateReset(gzip);
    gzip->next_in = slice->data;
    gzip->avail_in = (uInt)slice->size;
    gzip->next_out = plain;
    gzip->avail_out = sizeof plain;

    /* A member's trailer is read after all its output, so no output waits once the input is gone.
     */
    int result = inflate(gzip, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END)
        return fail(error, STATUS_INVALID, "the body is not valid gzip: %s",
                    gzip->msg ?: zError(result));
    upload->gzip_whole = result == Z_STREAM_END;
    slice->size -= gzip->avail_in;
    return take_plain(upload, BYTES(plain, sizeof plain - gzip->avail_out), error);
}

static bool take_slice(Upload *upload, GError **error)
{
    Bytes slice = buffer_bytes(&upload->body);
    slice.size = MIN(slice.size, SLICE_SIZE);
    if (!(upload->gzip ? take_gzip(upload, &slice, error) : take_plain(upload, slice, error)))
        return false;
    buffer_consume(&upload->body, slice.size);
    return true;
}

static bool take_end(Upload *upload, GError **error)
{
    upload->body_taken = true;
    if (upload->gzip && !upload->gzip_whole)
        return fail(error, STATUS_INVALID, "the gzip body is cut short");
    return upload->multipart ? multipart_finish(upload->multipart, error) : end_file(upload, error);
}

static bool queue_has_room(const Upload *upload)
{
    return upload->files.length <= MAX_WRITES &&
           (!upload->current || buffer_size(&upload->current->content) < CHANNEL_CHUNK);
}

static bool advance(Upload *upload, GError **error)
{
    while (advance_files(upload, error)) {
        bool waiting = buffer_size(&upload->body) > 0;
        if (waiting ? !queue_has_room(upload) : !upload->body_whole || upload->body_taken)
            return true;
        if (!(waiting ? take_slice(upload, error) : take_end(upload, error)))
            break;
    }
    return false;
}

/* Does all that can be done now. May free the Upload. */
static void pump(Upload *upload)
{
    g_autoptr(GError) error = NULL;
    if (!advance(upload, &error)) {
        upload_fail(upload, error);
    } else if (upload->body_taken && g_queue_is_empty(&upload->files)) {
        buffer_append(&upload->results, bytes_of_text("]"));
        reply_json(g_steal_pointer(&upload->exchange), 200, buffer_bytes(&upload->results));
        upload_free(upload);
    } else {
        http_set_reading(upload->exchange, buffer_size(&upload->body) == 0);
    }
}

static void on_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    Upload *upload = data;
    buffer_append(&upload->body, bytes);
    pump(upload);
}

static void on_end(HttpExchange *exchange, void *data)
{
    Upload *upload = data;
    upload->body_whole = true;
    pump(upload);
}

static void on_client_left(HttpExchange *exchange, const GError *error, void *data)
{
    upload_free(data);
}

/* The head */

static bool is_printable(const char *text)
{
    while (g_ascii_isprint(*text))
        text++;
    return !*text;
}

static bool read_metadata(const HttpHead *head, Buffer *map, GError **error)
{
    size_t total = 0;
    for (const HttpHeader *header = head->headers; header < head->headers + head->header_count;
         header++) {
        /* Of a repeated header, the first counts. */
        if (!g_str_has_prefix(header->name, METADATA_HEADER_PREFIX) ||
            http_header(head, header->name) != header->value)
            continue;
        const char *key = header->name + strlen(METADATA_HEADER_PREFIX);
        size_t name_size = strlen(GUEST_METADATA_PREFIX) + strlen(key);
        total += name_size + strlen(header->value);
        if (!*key || name_size > MAX_ATTRIBUTE_NAME_SIZE)
            return fail(error, STATUS_INVALID, "a metadata key must have 1 to %zu bytes",
                        MAX_ATTRIBUTE_NAME_SIZE - strlen(GUEST_METADATA_PREFIX));
        if (!is_printable(header->value))
            return fail(error, STATUS_INVALID, "metadata \"%s\" must be printable ASCII", key);
        if (total > MAX_METADATA_SIZE)
            return fail(error, STATUS_INVALID, "a file's metadata may have %d bytes at most",
                        MAX_METADATA_SIZE);
        text_list_add(map, key);
        text_list_add(map, header->value);
    }
    return true;
}

static bool read_encoding(Upload *upload, const char *encoding, GError **error)
{
    if (!encoding || g_ascii_strcasecmp(encoding, "identity") == 0)
        return true;
    if (g_ascii_strcasecmp(encoding, "gzip") != 0)
        return fail(error, STATUS_UNSUPPORTED, "Content-Encoding must be gzip or identity");
    upload->gzip = g_new0(z_stream, 1);
    return inflateInit2(upload->gzip, GZIP_WINDOW_BITS) == Z_OK ||
           fail(error, STATUS_EXHAUSTED, "out of memory");
}

static bool read_head(Upload *upload, const HttpHead *head, GError **error)
{
    static const MultipartHandler handler = {begin_part, add_content, end_file};
    if (!read_metadata(head, &upload->metadata, error) ||
        !read_encoding(upload, http_header(head, "content-encoding"), error))
        return false;
    if (request_has_type(head, "application/octet-stream"))
        return begin_file(upload, upload->path, error);
    if (!request_has_type(head, "multipart/form-data"))
        return fail(error, STATUS_UNSUPPORTED,
                    "Content-Type must be multipart/form-data or application/octet-stream");
    upload->multipart = multipart_new(http_header(head, "content-type"), &handler, upload, error);
    return upload->multipart;
}

void upload_serve(HttpExchange *exchange, Route *route, const Query *query)
{
    static const HttpHandler handler = {.body = on_body, .end = on_end, .failed = on_client_left};
    Upload *upload = g_new(Upload, 1);
    *upload = (Upload){exchange, route_ref(route), g_strdup(query_get(query, "username")),
                       g_strdup(query_get(query, "path"))};
    buffer_append(&upload->results, bytes_of_text("["));
    http_exchange_set_handler(exchange, &handler, upload);

    g_autoptr(GError) error = NULL;
    if (!read_head(upload, http_incoming(exchange), &error))
        upload_fail(upload, error);
}
