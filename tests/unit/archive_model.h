/* Guests as files on btrfs, each beside a copy in memory that a fetch must reproduce. */
#pragma once

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/error.h"
#include "node/archive.h"
#include "node/archive_collector.h"
#include "scratch_volume.h"

#define VOLUME "/mnt/volume"
#define TEMPLATE_ID "base-1"
#define NAME(tenant, snapshot) ((ArchiveName){tenant, "box", snapshot})
#define STORED(tenant, rest) "objects/tenants/" tenant "/" rest

typedef struct {
    int fd;
    GByteArray *bytes; /* NULL, with an fd of -1, for no image */
} Image;

typedef struct {
    Image memory, disk;
    char info[32], devices[32];
} Guest;

static inline void guest_clear(Guest *guest)
{
    fd_clear(&guest->memory.fd);
    fd_clear(&guest->disk.fd);
    g_clear_pointer(&guest->memory.bytes, g_byte_array_unref);
    g_clear_pointer(&guest->disk.bytes, g_byte_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Guest, guest_clear)

static inline Image image_new(const Image *base)
{
    Image image = {scratch_file(VOLUME, base ? base->fd : -1), g_byte_array_sized_new(1)};
    if (base)
        g_byte_array_append(image.bytes, base->bytes->data, base->bytes->len);
    return image;
}

static inline void image_resize(Image *image, size_t size)
{
    size_t old_size = image->bytes->len;
    g_assert_no_errno(ftruncate(image->fd, (off_t)size));
    g_byte_array_set_size(image->bytes, (unsigned)size);
    if (size > old_size)
        memset(image->bytes->data + old_size, 0, size - old_size);
}

/* Writes what the model now holds there. */
static inline void image_flush(const Image *image, size_t offset, size_t size)
{
    write_at(image->fd, offset, BYTES(image->bytes->data + offset, size));
}

/* Bytes that do not compress, the same for the same seed. */
static inline void image_scribble(Image *image, size_t offset, size_t size, uint32_t seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (size_t i = 0; i < size; i += sizeof(uint32_t))
        memcpy(image->bytes->data + offset + i, &(uint32_t){g_rand_int(random)},
               MIN(sizeof(uint32_t), size - i));
    image_flush(image, offset, size);
}

/* A reflink of `base`, or with NULL a guest of empty images. */
static inline Guest guest_new(const Guest *base, const char *label)
{
    Guest guest = {image_new(base ? &base->memory : NULL), image_new(base ? &base->disk : NULL)};
    g_snprintf(guest.info, sizeof guest.info, "info of %s", label);
    g_snprintf(guest.devices, sizeof guest.devices, "devices of %s", label);
    return guest;
}

/* Makes four chunks: its devices, one window of memory and two of disk. */
static inline Guest template_new(void)
{
    Guest template = guest_new(NULL, "the template");
    image_resize(&template.memory, 8 * MIB);
    image_scribble(&template.memory, 0, MIB, 1);
    image_resize(&template.disk, 12 * MIB);
    image_scribble(&template.disk, 3 * MIB, 2 * MIB, 2);
    return template;
}

/* Makes three chunks: its devices, and one window of each image. */
static inline Guest guest_edited(const Guest *template, uint32_t seed)
{
    g_autofree char *label = g_strdup_printf("guest %u", seed);
    Guest guest = guest_new(template, label);
    image_scribble(&guest.memory, PAGE, 8 * PAGE, 1000 + 2 * seed);
    image_scribble(&guest.disk, 4 * MIB, 8 * PAGE, 1001 + 2 * seed);
    return guest;
}

static inline ArchiveParts parts_of(const Guest *guest)
{
    return (ArchiveParts){bytes_of_text(guest->info), bytes_of_text(guest->devices),
                          guest->memory.fd, guest->disk.fd};
}

static inline bool try_put(ArchiveName name, const Guest *guest, const Guest *template,
                           GError **error)
{
    ArchiveParts parts = parts_of(guest), base = parts_of(template ? template : guest);
    return archive_put(name, &parts, template ? TEMPLATE_ID : NULL, template ? &base : NULL, error);
}

static inline void put(ArchiveName name, const Guest *guest, const Guest *template)
{
    g_autoptr(GError) error = NULL;
    bool stored = try_put(name, guest, template, &error);
    g_assert_no_error(error);
    g_assert_true(stored);
}

static inline void assert_image(int fd, const Image *model)
{
    size_t size = model->bytes->len;
    g_autofree uint8_t *bytes = g_malloc(size + 1);
    g_assert_cmpint(pread(fd, bytes, size + 1, 0), ==, (ssize_t)size);
    g_assert_cmpmem(bytes, size, model->bytes->data, size);
}

/* A fetch may fail, but if it succeeds it must be right. */
static inline bool try_fetch_open(const Archived *archived, const Guest *model,
                                  const Guest *template, GError **error)
{
    auto_fd int memory = model->memory.bytes ? scratch_file(VOLUME, -1) : -1;
    auto_fd int disk = scratch_file(VOLUME, -1);
    auto_buffer Buffer devices = {0};
    ArchiveParts base = parts_of(template ? template : model);
    if (!archived_fetch(archived, template ? &base : NULL, memory, disk, &devices, error))
        return false;
    Bytes info = archived_info(archived);
    g_assert_cmpmem(info.data, info.size, model->info, strlen(model->info));
    g_assert_cmpmem(buffer_bytes(&devices).data, buffer_size(&devices), model->devices,
                    strlen(model->devices));
    g_assert_cmpstr(archived_template(archived), ==, template ? TEMPLATE_ID : NULL);
    if (memory >= 0)
        assert_image(memory, &model->memory);
    assert_image(disk, &model->disk);
    return true;
}

static inline bool try_fetch(ArchiveName name, const Guest *model, const Guest *template,
                             GError **error)
{
    g_autoptr(Archived) archived = archive_open(name, error);
    return archived && try_fetch_open(archived, model, template, error);
}

static inline void assert_stored(ArchiveName name, const Guest *model, const Guest *template)
{
    g_autoptr(GError) error = NULL;
    bool fetched = try_fetch(name, model, template, &error);
    g_assert_no_error(error);
    g_assert_true(fetched);
}

/* Clears the error. */
static inline void assert_failure(GError **error, Status status, const char *words)
{
    g_assert_error(*error, SPACE_ERROR, (int)status);
    if (!strstr((*error)->message, words))
        g_error("\"%s\" does not say \"%s\"", (*error)->message, words);
    g_clear_error(error);
}

static inline unsigned count_listed(const char *tenant)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) infos = archive_list(tenant, "box", &error);
    g_assert_no_error(error);
    return infos->len;
}

static inline GPtrArray *paths_in(const char *folder)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    for (const char *name; dir && (name = g_dir_read_name(dir));)
        g_ptr_array_add(paths, g_build_filename(folder, name, NULL));
    return paths;
}

static inline unsigned count_in(const char *folder)
{
    g_autoptr(GPtrArray) paths = paths_in(folder);
    return paths->len;
}

static inline void collect(void)
{
    g_autoptr(GError) error = NULL;
    collector_run(&error);
    g_assert_no_error(error);
}

typedef struct {
    const char *name;
    void (*run)(const Guest *template);
} ArchiveTest;

/* The archive starts once in a process, so each test has its own, with a tmpfs for its store. */
static inline void run_archive_test(const void *data)
{
    if (geteuid() != 0) {
        g_test_skip("needs root");
        return;
    }
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        /* The collector is still running at the exit. */
        OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
        g_assert_no_errno(unshare(CLONE_NEWNS));
        shell("mkdir -p objects; mount -t tmpfs objects objects; head -c 32 /dev/urandom >key");
        g_assert_true(archive_start("objects", "key", NULL));
        Guest template = template_new();
        ((const ArchiveTest *)data)->run(&template);
        guest_clear(&template);
        exit(EXIT_SUCCESS);
    }
    int status;
    g_assert_cmpint(waitpid(child, &status, 0), ==, child);
    g_assert_cmpint(status, ==, 0);
}

static inline int run_archive_tests(const ArchiveTest *tests, size_t count)
{
    if (geteuid() == 0) {
        scratch_enter();
        scratch_mount("volume", "btrfs", "noatime");
    }
    for (size_t i = 0; i < count; i++)
        g_test_add_data_func(tests[i].name, &tests[i], run_archive_test);
    return g_test_run();
}
