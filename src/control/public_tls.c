#include "control/public_tls.h"

#include <openssl/x509v3.h>
#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/tls.h"
#include "control/control.h"
#include "wire/manager.h"

#define MAX_PEM_SIZE (256 * KIB)
#define LEAF_DAYS 90
#define LEAF_RENEWAL_MS (INT64_C(30) * 24 * 60 * 60 * 1000)
#define MIN_CHECK_INTERVAL_US G_USEC_PER_SEC
/* So that the first connection after a quiet season does not meet an expired certificate. */
#define MAX_CHECK_INTERVAL_MS (UINT64_C(60) * 60 * 1000)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(NAME_CONSTRAINTS, NAME_CONSTRAINTS_free)

/* The loop's. */
static struct {
    SSL_CTX *context;
    Timer *timer;
    int64_t checked_us;
    bool checking;
} serving;

/* Of the one check that is under way, on a worker. */
static struct {
    SSL_CTX *context;  /* the renewal that it found */
    char *files_hash;  /* of the operator's files in use */
    int64_t issued_ms; /* of the generated certificate in use */
    char *complaint;   /* what was last logged */
} renewal;

static bool read_pem(int fd, Buffer *pem, GError **error)
{
    ssize_t size = pread(fd, buffer_reserve(pem, MAX_PEM_SIZE), MAX_PEM_SIZE, 0);
    if (size < 0)
        return fail_errno(error, "cannot read");
    if ((size_t)size == MAX_PEM_SIZE)
        return fail(error, STATUS_TOO_LARGE, "a PEM file must be under %zu KiB",
                    MAX_PEM_SIZE / KIB);
    buffer_commit(pem, (size_t)size);
    return true;
}

static bool load_operators(GError **error)
{
    g_auto(FdList) files = {0};
    auto_buffer Buffer chain = {0};
    auto_buffer Buffer key = {0};
    if (!manager_call(&(ManagerRequest){.op = MANAGER_CERTIFICATE}, NULL, NULL, &files, error) ||
        !read_pem(files.fds[0], &chain, error) || !read_pem(files.fds[1], &key, error))
        return false;

    Bytes chain_pem = buffer_bytes(&chain), key_pem = buffer_bytes(&key);
    g_autofree char *hash = g_compute_hmac_for_data(G_CHECKSUM_SHA256, key_pem.data, key_pem.size,
                                                    chain_pem.data, chain_pem.size);
    if (g_strcmp0(hash, renewal.files_hash) == 0)
        return true;
    renewal.context = tls_server_context(chain_pem, key_pem, error);
    if (!renewal.context)
        return false;
    g_free(renewal.files_hash);
    renewal.files_hash = g_steal_pointer(&hash);
    return true;
}

/* Clients refuse a whole certificate for one name that its authority may not vouch for. */
static bool authority_permits(const Identity *authority, const char *name)
{
    g_autoptr(NAME_CONSTRAINTS) constraints =
        X509_get_ext_d2i(authority->certificate, NID_name_constraints, NULL, NULL);
    g_autoptr(Identity) trial = identity_issue(authority, (const char *[]){name, NULL}, 1, NULL);
    /* A purpose of -1 only decodes the extensions, which the check then reads. */
    return trial && X509_check_purpose(trial->certificate, -1, 0) == 1 &&
           (!constraints || NAME_CONSTRAINTS_check(trial->certificate, constraints) == X509_V_OK);
}

static bool issue_own(GError **error)
{
    if (renewal.issued_ms && ABS(now_ms() - renewal.issued_ms) < LEAF_RENEWAL_MS)
        return true;
    g_autoptr(Identity) authority = identity_load(PUBLIC_AUTHORITY_IDENTITY_FILE, error);
    if (!authority)
        return false;

    const char *domain = control.config->domain;
    g_autofree char *wildcard = g_strconcat("*.", domain, NULL);
    const char *wanted[] = {domain,      wildcard, "localhost",
                            "127.0.0.1", "::1",    control.listen_address};
    const char *names[G_N_ELEMENTS(wanted) + 1] = {0};
    for (size_t i = 0, count = 0; i < G_N_ELEMENTS(wanted); i++)
        if (!g_strv_contains(names, wanted[i]) && authority_permits(authority, wanted[i]))
            names[count++] = wanted[i];
    if (!g_strv_contains(names, wildcard))
        return fail(error, STATUS_INVALID, "it was made for another domain than %s", domain);

    g_autoptr(Identity) leaf = identity_issue(authority, names, LEAF_DAYS, error);
    renewal.context = leaf ? tls_server_context_for(leaf, error) : NULL;
    if (!renewal.context)
        return false;
    renewal.issued_ms = now_ms();
    return true;
}

/* Sets `renewal.context` unless the certificate in use is still the right one. */
static bool find_certificate(GError **error)
{
    if (*control.config->certificate)
        return load_operators(error) || fail_context(error, "%s", control.config->certificate);
    return issue_own(error) || fail_context(error, PUBLIC_AUTHORITY_IDENTITY_FILE);
}

static void look_for_renewal(void *unused)
{
    g_autoptr(GError) error = NULL;
    if (!find_certificate(&error) && g_strcmp0(error->message, renewal.complaint) != 0)
        log_warning("keeping the old certificate: %s", error->message);
    else if (renewal.context)
        log_info("loaded a renewed certificate");
    g_free(renewal.complaint);
    renewal.complaint = error ? g_strdup(error->message) : NULL;
}

static void finish_check(void *unused)
{
    if (renewal.context) {
        SSL_CTX_free(serving.context);
        serving.context = g_steal_pointer(&renewal.context);
    }
    serving.checking = false;
    serving.checked_us = g_get_monotonic_time();
    timer_start(serving.timer, MAX_CHECK_INTERVAL_MS);
}

static void start_check(void *unused)
{
    if (serving.checking)
        return;
    serving.checking = true;
    workers_run(control.operations, look_for_renewal, finish_check, NULL);
}

bool public_tls_start(GError **error)
{
    if (!find_certificate(error))
        return false;
    serving.timer = timer_new(start_check, NULL);
    finish_check(NULL);
    return true;
}

SSL_CTX *public_tls_context(void *unused)
{
    if (g_get_monotonic_time() - serving.checked_us >= MIN_CHECK_INTERVAL_US)
        start_check(NULL);
    return serving.context;
}
