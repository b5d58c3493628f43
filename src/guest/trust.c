/*
 * An image's own tools are too slow, and may be missing. So each authority is put where they look,
 * for when they do run, and is also added to what they would have made of it.
 */
#include "guest/trust.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>

#include "guest/path.h"
#include "guest/resource.h"

#define ALL_AUTHORITIES "/etc/ssl/space-authorities.pem"
#define HASHED_FOLDER "/etc/ssl/certs"
#define SUDO_SETTINGS "/etc/sudoers.d/space-authorities"
#define MAX_BUNDLE_SIZE (16 * MIB)

#define AUTHORITY_FOREACH(hash, pem, list)                        \
    for (const char *(hash) = text_list_next(list, NULL), *(pem); \
         (hash) && ((pem) = text_list_next(list, hash)); (hash) = text_list_next(list, pem))

/* Where update-ca-certificates and update-ca-trust look, on systems that have the `sign`. */
static const struct {
    const char *sign, *folder;
} sources[] = {
    {"/", "/usr/local/share/ca-certificates"},
    {"/etc/pki/ca-trust", "/etc/pki/ca-trust/source/anchors"},
    {"/etc/pki/trust", "/etc/pki/trust/anchors"},
    {"/etc/ca-certificates/trust-source", "/etc/ca-certificates/trust-source/anchors"},
};

/* What they make. Some are links to others. */
static const char *const bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Alpine, Arch */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Red Hat */
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem", /* SUSE */
    "/etc/ssl/cert.pem",
};

/* Each replaces a program's own store, so they are set only if the system has a bundle. */
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE",                    /* OpenSSL, Go, httpx, uv */
    "REQUESTS_CA_BUNDLE",               /* requests, pip, conda, the AWS tools */
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", /* gRPC's C core */
};
#define NODE_VARIABLE "NODE_EXTRA_CA_CERTS"

static const char *const browser_policies[] = {
    "/etc/chromium/policies/managed/space-authorities.json",
    "/etc/opt/chrome/policies/managed/space-authorities.json",
    "/etc/opt/chrome_for_testing/policies/managed/space-authorities.json",
};

/* Changes when a package or a layer replaces the system's bundle. */
typedef struct {
    const char *path; /* NULL if there is none */
    ino_t inode;
    off_t size;
    struct timespec changed;
} Stamp;

static struct {
    pthread_mutex_t mutex;
    Buffer authorities;
    Stamp stamp;
} installed = {PTHREAD_MUTEX_INITIALIZER};

static Stamp stamp_now(void)
{
    struct stat status;
    for (size_t i = 0; i < COUNT_OF(bundles); i++)
        if (stat(bundles[i], &status) == 0 && S_ISREG(status.st_mode))
            return (Stamp){bundles[i], status.st_ino, status.st_size, status.st_ctim};
    return (Stamp){0};
}

static void append_text(Buffer *buffer, const char *text)
{
    buffer_append(buffer, bytes_of_text(text));
}

/* Appends `text` to the file, unless it is in there. Leaves no half of it. */
static bool ensure_within(int fd, const char *text)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        (size_t)status.st_size > MAX_BUNDLE_SIZE)
        return false;
    size_t size = (size_t)status.st_size;
    auto_free char *present = allocated(malloc(size + 1));
    if (pread(fd, present, size, 0) != status.st_size)
        return false;
    if (memmem(present, size, text, strlen(text)))
        return true;
    if (dprintf(fd, "%s%s", size > 0 && present[size - 1] != '\n' ? "\n" : "", text) > 0)
        return true;
    (void)!ftruncate(fd, status.st_size);
    return false;
}

static bool add_to_bundle(const char *path, const char *pem)
{
    auto_close int fd = open(path, O_RDWR | O_APPEND | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? errno == ENOENT : ensure_within(fd, pem);
}

static bool make_folder_of(const char *path)
{
    auto_free char *folder = path_parent(path);
    return path_make_folders(folder, &(Account){0}, &(Failure){0});
}

/* Writes nothing if the file is already so. */
static bool ensure_file(const char *path, const char *text, mode_t mode)
{
    if (!make_folder_of(path))
        return false;
    auto_close int fd =
        open(path, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, mode);
    size_t size = strlen(text);
    auto_free char *present = allocated(malloc(size + 1));
    if (pread(fd, present, size + 1, 0) == (ssize_t)size && memcmp(present, text, size) == 0)
        return true;
    return ftruncate(fd, 0) == 0 && ensure_within(fd, text);
}

static bool install_one(const char *hash, const char *pem)
{
    char path[PATH_MAX], link[PATH_MAX];
    bool done = true;
    for (size_t i = 0; i < COUNT_OF(bundles); i++)
        done &= add_to_bundle(bundles[i], pem);
    /* Backwards, to end on the one that every system gets. */
    for (size_t i = COUNT_OF(sources); i-- > 0;) {
        snprintf(path, sizeof path, "%s/space-%s.crt", sources[i].folder, hash);
        done &= access(sources[i].sign, F_OK) < 0 || ensure_file(path, pem, 0644);
    }
    snprintf(link, sizeof link, HASHED_FOLDER "/%s", hash);
    return make_folder_of(link) && (symlink(path, link) == 0 || errno == EEXIST) && done;
}

/* As a JSON string: the lines between the first and the last. */
static void append_base64(Buffer *json, const char *pem)
{
    append_text(json, "\"");
    for (size_t size; (size = strcspn(pem, "\n")) > 0; pem += size + (pem[size] == '\n'))
        if (*pem != '-')
            buffer_append(json, BYTES(pem, size));
    append_text(json, "\"");
}

static bool install_for_browsers(TextList authorities)
{
    auto_buffer Buffer policy = {0};
    append_text(&policy, "{\"CACertificates\": [");
    AUTHORITY_FOREACH (hash, pem, authorities) {
        append_text(&policy, hash == authorities.data ? "" : ", ");
        append_base64(&policy, pem);
    }
    text_list_add(&policy, "]}\n");
    bool done = true;
    for (size_t i = 0; i < COUNT_OF(browser_policies); i++)
        done &= ensure_file(browser_policies[i], text_list_of(&policy).data, 0644);
    return done;
}

static bool install_for_sudo(void)
{
    auto_buffer Buffer settings = {0};
    append_text(&settings, "Defaults env_keep += \"");
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++) {
        append_text(&settings, bundle_variables[i]);
        append_text(&settings, " ");
    }
    text_list_add(&settings, NODE_VARIABLE "\"\n");
    return ensure_file(SUDO_SETTINGS, text_list_of(&settings).data, 0440);
}

static bool install(TextList authorities)
{
    auto_buffer Buffer all = {0};
    bool done = true;
    AUTHORITY_FOREACH (hash, pem, authorities) {
        done &= install_one(hash, pem);
        append_text(&all, pem);
    }
    text_list_add(&all, "");
    done &= ensure_file(ALL_AUTHORITIES, text_list_of(&all).data, 0644);
    done &= install_for_browsers(authorities);
    return install_for_sudo() && done;
}

static void add_variable(Buffer *variables, const char *name, const char *value)
{
    append_text(variables, name);
    append_text(variables, "=");
    text_list_add(variables, value);
}

void trust_prepare(TextList authorities, Buffer *variables)
{
    if (authorities.size == 0)
        return;
    pthread_mutex_lock(&installed.mutex);
    Stamp stamp = stamp_now();
    Bytes known = buffer_bytes(&installed.authorities);
    bool current = known.size == authorities.size &&
                   memcmp(known.data, authorities.data, known.size) == 0 &&
                   memcmp(&stamp, &installed.stamp, sizeof stamp) == 0;
    if (!current && install(authorities)) {
        buffer_clear(&installed.authorities);
        buffer_append(&installed.authorities, BYTES(authorities.data, authorities.size));
        installed.stamp = stamp_now();
    }
    pthread_mutex_unlock(&installed.mutex);

    add_variable(variables, NODE_VARIABLE, ALL_AUTHORITIES);
    for (size_t i = 0; stamp.path && i < COUNT_OF(bundle_variables); i++)
        add_variable(variables, bundle_variables[i], stamp.path);
}
