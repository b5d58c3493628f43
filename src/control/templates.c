#include "control/templates.h"

#include "base/error.h"
#include "base/random.h"
#include "control/table.h"

#define ID_LENGTH 20
#define MAX_TEMPLATES 10000
/* How long a name is kept, with the logs of its builds, if none of them has succeeded. */
#define KEEP_UNBUILT_MS (INT64_C(7) * 24 * 3600 * 1000)

static const Column columns[] = {
    COLUMN(Template, "id", id),
    COLUMN(Template, "tenant", tenant),
    COLUMN(Template, "name", name),
    COLUMN(Template, "created_ms", created_ms),
    COLUMN(Template, "updated_ms", updated_ms),
    COLUMN(Template, "spawned_ms", spawned_ms),
    COLUMN(Template, "spawn_count", spawn_count),
    COLUMN(Template, "build_count", build_count),
};

static Table templates = {"templates", columns, G_N_ELEMENTS(columns)};

__attribute__((constructor)) static void prepare_table(void)
{
    table_init(&templates);
}

static bool read_word(const char *kind, const char *text, size_t length,
                      char word[TEMPLATE_NAME_SIZE], GError **error)
{
    bool valid = length > 0 && length < TEMPLATE_NAME_SIZE && g_ascii_isalnum(*text);
    for (size_t i = 0; valid && i < length; i++) {
        valid = g_ascii_isalnum(text[i]) || strchr("._-", text[i]);
        word[i] = g_ascii_tolower(text[i]);
    }
    word[valid ? length : 0] = '\0';
    return valid || fail(error, STATUS_INVALID,
                         "\"%.*s\" cannot be a %s: that starts with a letter or digit, and has up "
                         "to %d letters, digits, dots, hyphens and underscores",
                         (int)MIN(length, 200), text, kind, TEMPLATE_NAME_SIZE - 1);
}

bool templates_check_name(const char *kind, const char *name, GError **error)
{
    char word[TEMPLATE_NAME_SIZE];
    return read_word(kind, name, strlen(name), word, error);
}

bool templates_parse(const char *reference, char name[TEMPLATE_NAME_SIZE],
                     char tag[TEMPLATE_NAME_SIZE], GError **error)
{
    size_t length = strcspn(reference, ":");
    const char *rest = reference + length;
    *tag = '\0';
    return read_word("template's name", reference, length, name, error) &&
           (!*rest || read_word("tag", rest + 1, strlen(rest + 1), tag, error));
}

bool templates_add_tag(Buffer *tags, const char *tag, GError **error)
{
    char word[TEMPLATE_NAME_SIZE];
    if (!read_word("tag", tag, strlen(tag), word, error))
        return false;
    TEXT_LIST_FOREACH (present, text_list_of(tags))
        if (g_str_equal(present, word))
            return true;
    if (text_list_count(text_list_of(tags)) >= MAX_TAGS)
        return fail(error, STATUS_INVALID, "a template can have %d tags", MAX_TAGS);
    text_list_add(tags, word);
    return true;
}

static bool fail_missing(const char *name, GError **error)
{
    return fail(error, STATUS_NOT_FOUND, "template '%.200s' not found", name);
}

static bool append_template(const DbValue *row, void *array)
{
    Template template;
    table_read(&templates, row, &template, NULL);
    g_array_append_val(array, template);
    return true;
}

static GArray *select_all(DbStatement where, GError **error)
{
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(Template));
    return table_select(&templates, where, append_template, found, error) ? g_steal_pointer(&found)
                                                                          : NULL;
}

static bool select_first(DbStatement where, const char *name, Template *template, GError **error)
{
    g_autoptr(GArray) found = select_all(where, error);
    if (!found)
        return false;
    if (found->len == 0)
        return fail_missing(name, error);
    *template = g_array_index(found, Template, 0);
    return true;
}

bool templates_get(const char *tenant, const char *name, Template *template, GError **error)
{
    g_autofree char *folded = g_ascii_strdown(name, -1);
    return select_first(DB_STATEMENT("tenant = ?1 AND (id = ?2 OR name = ?2) ORDER BY id <> ?2",
                                     DB_TEXT_OF(tenant), DB_TEXT_OF(folded)),
                        name, template, error);
}

bool templates_find(const char *tenant, const char *name, Template *template, GError **error)
{
    g_autofree char *folded = g_ascii_strdown(name, (gssize)strcspn(name, ":"));
    if (g_str_equal(folded, BASE_TEMPLATE)) {
        *template = (Template){BASE_TEMPLATE, SHARED_TENANT, BASE_TEMPLATE, .build_count = 1};
        return true;
    }
    return select_first(DB_STATEMENT("(id = ?2 AND tenant IN (?1, '" SHARED_TENANT "') "
                                     "OR name = ?2 AND tenant IN (?1, '" SHARED_TENANT "')) "
                                     "AND build_count > 0 ORDER BY id <> ?2, tenant <> ?1",
                                     DB_TEXT_OF(tenant), DB_TEXT_OF(folded)),
                        name, template, error);
}

GArray *templates_list(const char *tenant, Cursor after, int64_t limit, GError **error)
{
    return select_all(
        DB_STATEMENT("tenant = ?1 AND build_count > 0 AND (created_ms, id) < (?2, ?3) "
                     "ORDER BY created_ms DESC, id DESC LIMIT ?4",
                     DB_TEXT_OF(tenant), DB_NUMBER_OF(after.id ? after.time : INT64_MAX),
                     DB_TEXT_OF(after.id ? after.id : ""), DB_NUMBER_OF(limit)),
        error);
}

static bool check_free(const char *tenant, const char *name, GError **error)
{
    char snapshot[NAME_SIZE];
    if (g_str_equal(name, BASE_TEMPLATE))
        return fail(error, STATUS_FORBIDDEN, "the template %s is built in", name);
    return table_select_name(
               DB_STATEMENT(
                   "SELECT id FROM snapshots WHERE tenant = ?1 AND ?2 IN (id, lower(name))",
                   DB_TEXT_OF(tenant), DB_TEXT_OF(name)),
               snapshot, error) &&
           (!*snapshot || fail(error, STATUS_CONFLICT, "a snapshot has the name %s", name));
}

bool templates_ensure(const char *tenant, const char *given, Template *template, GError **error)
{
    char name[TEMPLATE_NAME_SIZE], id[ID_LENGTH + 1];
    if (!read_word("template's name", given, strlen(given), name, error) ||
        !check_free(tenant, name, error))
        return false;
    random_name(id, ID_LENGTH);
    int64_t now = now_ms();
    DbStatement statements[] = {
        DB_STATEMENT("INSERT INTO tenants (id, created_ms) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                     DB_TEXT_OF(tenant), DB_NUMBER_OF(now)),
        DB_STATEMENT("DELETE FROM templates WHERE tenant = ?1 AND build_count = 0 "
                     "AND updated_ms < ?2",
                     DB_TEXT_OF(tenant), DB_NUMBER_OF(now - KEEP_UNBUILT_MS)),
        DB_STATEMENT("INSERT INTO templates SELECT ?1, ?2, ?3, ?4, ?4, 0, 0, 0 "
                     "WHERE (SELECT count(*) FROM templates WHERE tenant = ?2) < ?5 "
                     "AND NOT EXISTS (SELECT 1 FROM templates WHERE tenant = ?2 AND id = ?3) "
                     "ON CONFLICT (tenant, name) DO UPDATE SET updated_ms = ?4 "
                     "WHERE templates.build_count = 0",
                     DB_TEXT_OF(id), DB_TEXT_OF(tenant), DB_TEXT_OF(name), DB_NUMBER_OF(now),
                     DB_NUMBER_OF(MAX_TEMPLATES)),
    };
    return db_write(statements, G_N_ELEMENTS(statements), false, error) &&
           (templates_get(tenant, name, template, NULL) ||
            fail(error, STATUS_CONFLICT, "a tenant can have %d templates; delete some first",
                 MAX_TEMPLATES));
}

bool templates_delete(const Template *template, GError **error)
{
    DbStatement statements[] = {
        DB_STATEMENT("DELETE FROM templates WHERE id = ?1", DB_TEXT_OF(template->id)),
        DB_STATEMENT("DELETE FROM policies WHERE template = ?1", DB_TEXT_OF(template->id)),
    };
    return db_write(statements, G_N_ELEMENTS(statements), false, error) && db_sync(error);
}

Version *templates_resolve(const char *tenant, const char *reference, Template *template,
                           GError **error)
{
    char name[TEMPLATE_NAME_SIZE], tag_name[TEMPLATE_NAME_SIZE];
    Template found;
    if (!templates_parse(reference, name, tag_name, NULL)) {
        fail_missing(reference, error);
        return NULL;
    }
    if (!templates_find(tenant, name, &found, error))
        return NULL;
    if (template)
        *template = found;
    if (g_str_equal(name, BASE_TEMPLATE) && (!*tag_name || g_str_equal(tag_name, DEFAULT_TAG)))
        return versions_get_base(error);
    Tag tag;
    return templates_get_tag(&found, tag_name, &tag, error) ? versions_get(tag.version, error)
                                                            : NULL;
}

Version *templates_find_version(const char *tenant, const char *key, GError **error)
{
    char id[NAME_SIZE];
    g_autofree char *full_key = versions_qualify_key(key, error);
    return full_key && table_select_name(
                           DB_STATEMENT(
                               "SELECT id FROM versions WHERE tenant = ?1 AND content_key = ?2 "
                               "AND EXISTS (SELECT 1 FROM tags WHERE version = versions.id) "
                               "ORDER BY created_ms DESC",
                               DB_TEXT_OF(tenant), DB_TEXT_OF(full_key)),
                           id, error)
               ? versions_get(id, error)
               : NULL;
}

bool templates_note_use(const char *template, const char *version, GError **error)
{
    return db_write(
        &DB_STATEMENT("UPDATE templates SET spawn_count = spawn_count + 1, spawned_ms = ?3 "
                      "WHERE id = ?1 AND EXISTS (SELECT 1 FROM tags WHERE version = ?2)",
                      DB_TEXT_OF(template), DB_TEXT_OF(version), DB_NUMBER_OF(now_ms())),
        1, true, error);
}
