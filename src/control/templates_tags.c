/* The part of templates.h about tags. */
#include "base/error.h"
#include "control/table.h"
#include "control/templates.h"
#include "control/transaction.h"

static const Column columns[] = {
    COLUMN(Tag, "name", name),
    COLUMN(Tag, "build", build),
    COLUMN(Tag, "version", version),
    COLUMN(Tag, "created_ms", created_ms),
};

static Table tags = {"tags", columns, G_N_ELEMENTS(columns)};

__attribute__((constructor)) static void prepare_table(void)
{
    table_init(&tags);
}

static bool append_tag(const DbValue *row, void *array)
{
    Tag tag;
    table_read(&tags, row, &tag, NULL);
    g_array_append_val(array, tag);
    return true;
}

static GArray *select_all(DbStatement where, GError **error)
{
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(Tag));
    return table_select(&tags, where, append_tag, found, error) ? g_steal_pointer(&found) : NULL;
}

GArray *templates_list_tags(const Template *template, GError **error)
{
    return select_all(
        DB_STATEMENT("template = ?1 ORDER BY created_ms DESC, name", DB_TEXT_OF(template->id)),
        error);
}

bool templates_get_tag(const Template *template, const char *name, Tag *tag, GError **error)
{
    name = *name ? name : DEFAULT_TAG;
    g_autoptr(GArray) found = select_all(
        DB_STATEMENT("template = ?1 AND (name = ?2 OR build = ?2) ORDER BY name <> ?2 LIMIT 1",
                     DB_TEXT_OF(template->id), DB_TEXT_OF(name)),
        error);
    if (!found)
        return false;
    if (found->len == 0)
        return fail(error, STATUS_NOT_FOUND, "template '%s' has no tag '%s'", template->name, name);
    *tag = g_array_index(found, Tag, 0);
    return true;
}

static bool commit(const Transaction *transaction, bool guarded, GError **error)
{
    return transaction_commit(transaction, guarded, error) && db_sync(error);
}

/* The ID of version ?1 if it can take a tag: the sweeper has not found it unneeded. */
#define LIVING_VERSION                                     \
    "SELECT id FROM versions WHERE id = ?1 "               \
    "AND (EXISTS (SELECT 1 FROM tags WHERE version = ?1) " \
    "OR EXISTS (SELECT 1 FROM sandboxes WHERE id = versions.builder AND state <> 'deleted'))"

/* A version or a template that is gone breaks a constraint, which undoes the whole transaction. */
static void add_moves(Transaction *transaction, const char *template, const char *build,
                      const char *version, TextList names)
{
    int64_t now = now_ms();
    TEXT_LIST_FOREACH (name, names)
        transaction_add(
            transaction,
            DB_STATEMENT("INSERT INTO tags VALUES (?2, ?3, ?4, (" LIVING_VERSION "), ?5) "
                         "ON CONFLICT (template, name) "
                         "DO UPDATE SET build = ?4, version = excluded.version, created_ms = ?5",
                         DB_TEXT_OF(version), DB_TEXT_OF(template), DB_TEXT_OF(name),
                         DB_TEXT_OF(build), DB_NUMBER_OF(now)));
    transaction_add(transaction, DB_STATEMENT("UPDATE templates SET updated_ms = ?2 WHERE id = ?1",
                                              DB_TEXT_OF(template), DB_NUMBER_OF(now)));
}

static bool check_exists(DbStatement query, const char *what, GError **error)
{
    char id[NAME_SIZE];
    return table_select_name(query, id, error) &&
           (*id || fail(error, STATUS_NOT_FOUND, "%s has been deleted", what));
}

static bool check_room(const char *template, TextList names, GError **error)
{
    g_autoptr(GArray) present =
        select_all(DB_STATEMENT("template = ?1", DB_TEXT_OF(template)), error);
    if (!present)
        return false;
    g_autoptr(GHashTable) all = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < present->len; i++)
        g_hash_table_add(all, g_array_index(present, Tag, i).name);
    TEXT_LIST_FOREACH (name, names)
        g_hash_table_add(all, (char *)name);
    return g_hash_table_size(all) <= MAX(MAX_TAGS, present->len) ||
           fail(error, STATUS_CONFLICT, "a template can have %d tags; remove some first", MAX_TAGS);
}

static bool commit_moves(const Transaction *transaction, bool guarded, const char *template,
                         const char *version, GError **error)
{
    g_autoptr(GError) fault = NULL;
    if (commit(transaction, guarded, &fault))
        return true;
    if (check_exists(DB_STATEMENT("SELECT id FROM templates WHERE id = ?1", DB_TEXT_OF(template)),
                     "the template", error) &&
        check_exists(DB_STATEMENT(LIVING_VERSION, DB_TEXT_OF(version)),
                     "that version of the template", error))
        g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

bool templates_release(const Release *release, const char *version, GError **error)
{
    TextList names =
        release->tags.size > 0 ? release->tags : (TextList){DEFAULT_TAG, sizeof DEFAULT_TAG};
    g_auto(Transaction) transaction = {0};
    if (release->guard)
        transaction_add(&transaction, *release->guard);
    add_moves(&transaction, release->template, release->build, version, names);
    transaction_add(&transaction, DB_STATEMENT("UPDATE versions SET builder = '' WHERE id = ?1",
                                               DB_TEXT_OF(version)));
    transaction_add(&transaction,
                    DB_STATEMENT("UPDATE templates SET build_count = build_count + 1 WHERE id = ?1",
                                 DB_TEXT_OF(release->template)));
    return check_room(release->template, names, error) &&
           commit_moves(&transaction, release->guard != NULL, release->template, version, error);
}

bool templates_copy_tag(const Template *template, const Tag *target, TextList names, GError **error)
{
    g_auto(Transaction) transaction = {0};
    add_moves(&transaction, template->id, target->build, target->version, names);
    return check_room(template->id, names, error) &&
           commit_moves(&transaction, false, template->id, target->version, error);
}

bool templates_remove_tags(const Template *template, TextList names, GError **error)
{
    g_auto(Transaction) transaction = {0};
    TEXT_LIST_FOREACH (name, names)
        transaction_add(&transaction,
                        DB_STATEMENT("DELETE FROM tags WHERE template = ?1 AND name = ?2",
                                     DB_TEXT_OF(template->id), DB_TEXT_OF(name)));
    return commit(&transaction, false, error);
}
