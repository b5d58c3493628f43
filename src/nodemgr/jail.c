#include "nodemgr/jail.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/loop.h"
#include "nodemgr/cgroup.h"

#define SEAT_COUNT ((USERS_PER_SLOT - USER_FIRST_JAILED) / JAIL_MEMBER_COUNT)

/* Version 1 does not say when a cgroup empties. No request waits for this. */
#define SWEEP_INTERVAL_MS 20

static uid_t first_user;
static bool seat_taken[SEAT_COUNT];
static unsigned last_seat;
static GHashTable *living; /* by name */
static GPtrArray *dying;
static Timer *sweep_timer;

static Jail *seat_jail(unsigned seat, const char *name)
{
    Jail *jail = g_new0(Jail, 1);
    g_strlcpy(jail->name, name, sizeof jail->name);
    g_snprintf(jail->cgroup, sizeof jail->cgroup, "%u-%s", seat, name);
    jail->seat = seat;
    for (JailMember role = 0; role < JAIL_MEMBER_COUNT; role++)
        jail->members[role].user = first_user + seat * JAIL_MEMBER_COUNT + role;

    seat_taken[seat] = true;
    last_seat = seat;
    g_hash_table_replace(living, jail->name, jail);
    return jail;
}

/* Returns whether it found any. */
static bool find_members(Jail *jail)
{
    bool found = false;
    g_autoptr(GArray) pids = cgroup_processes(jail->cgroup);
    for (guint i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        uid_t user;
        if (!member_recognise(pid, &user))
            continue;
        uid_t role = user - jail->members[0].user;
        if (role < JAIL_MEMBER_COUNT) {
            jail->members[role].pid = pid;
            found = true;
        }
    }
    return found;
}

static void kill_members(const Jail *jail)
{
    for (JailMember role = 0; role < JAIL_MEMBER_COUNT; role++)
        member_kill(&jail->members[role]);
}

static void sweep(void *data)
{
    for (guint i = dying->len; i-- > 0;) {
        Jail *jail = dying->pdata[i];
        if (cgroup_remove(jail->cgroup, NULL)) {
            seat_taken[jail->seat] = false;
            g_ptr_array_remove_index_fast(dying, i);
        } else {
            /* The first attempt may have lacked a descriptor. */
            kill_members(jail);
        }
    }
    if (dying->len > 0)
        timer_start(sweep_timer, SWEEP_INTERVAL_MS);
}

bool jail_parse_cgroup(const char *cgroup, unsigned *seat, const char **name)
{
    char *end;
    unsigned long number = strtoul(cgroup, &end, 10);
    if (!g_ascii_isdigit(*cgroup) || number >= SEAT_COUNT || *end != '-' || !name_is_valid(end + 1))
        return false;
    *seat = (unsigned)number;
    *name = end + 1;
    return true;
}

void jail_adopt_all(unsigned slot)
{
    first_user = layout_user(slot, USER_FIRST_JAILED);
    living = g_hash_table_new(g_str_hash, g_str_equal);
    dying = g_ptr_array_new_with_free_func(g_free);
    sweep_timer = timer_new(sweep, NULL);

    g_auto(GStrv) cgroups = cgroup_list();
    for (char **cgroup = cgroups; *cgroup; cgroup++) {
        unsigned seat;
        const char *name;
        if (!jail_parse_cgroup(*cgroup, &seat, &name))
            continue;
        Jail *jail = seat_jail(seat, name);
        if (!find_members(jail))
            jail_destroy(jail);
    }
    if (g_hash_table_size(living) > 0)
        log_info("found %u running jails", g_hash_table_size(living));
}

Jail *jail_add(const char *name, GError **error)
{
    if (g_hash_table_contains(living, name)) {
        fail(error, STATUS_EXISTS, "the jail %s exists", name);
        return NULL;
    }
    /* In turn, so that a user rests as long as possible between two jails. */
    for (unsigned step = 1; step <= SEAT_COUNT; step++) {
        unsigned seat = (last_seat + step) % SEAT_COUNT;
        if (!seat_taken[seat])
            return seat_jail(seat, name);
    }
    fail(error, STATUS_EXHAUSTED, "all %d jails are in use", SEAT_COUNT);
    return NULL;
}

Jail *jail_find(const char *name, GError **error)
{
    Jail *jail = g_hash_table_lookup(living, name);
    if (!jail)
        fail(error, STATUS_NOT_FOUND, "there is no jail %s", name);
    return jail;
}

void jail_destroy(Jail *jail)
{
    /* In the background, a busy host would not give it the time to exit. */
    cgroup_set_background(jail->cgroup, false, NULL);
    kill_members(jail);
    g_hash_table_remove(living, jail->name);
    if (dying->len == 0)
        timer_start(sweep_timer, SWEEP_INTERVAL_MS);
    g_ptr_array_add(dying, jail);
}

void jail_destroy_all(void)
{
    g_autoptr(GList) jails = g_hash_table_get_values(living);
    for (GList *link = jails; link; link = link->next)
        jail_destroy(link->data);
}

bool jail_none_left(void)
{
    return g_hash_table_size(living) == 0 && dying->len == 0;
}
