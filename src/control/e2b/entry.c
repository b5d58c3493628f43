#include "control/e2b/entry.h"

#include <sys/stat.h>

#include "wire/guest.h"

/* The form of Go's fs.FileMode, which E2B reports: a letter for each property, then the rights. */
static json_t *describe_permissions(uint32_t mode)
{
    static const struct {
        uint32_t mask, value;
        char letter;
    } properties[] = {
        {S_IFMT, S_IFDIR, 'd'},  {S_IFMT, S_IFLNK, 'L'},  {S_IFMT, S_IFBLK, 'D'},
        {S_IFMT, S_IFCHR, 'D'},  {S_IFMT, S_IFIFO, 'p'},  {S_IFMT, S_IFSOCK, 'S'},
        {S_ISUID, S_ISUID, 'u'}, {S_ISGID, S_ISGID, 'g'}, {S_IFMT, S_IFCHR, 'c'},
        {S_ISVTX, S_ISVTX, 't'},
    };
    static const char rights[] = "rwxrwxrwx";

    char text[G_N_ELEMENTS(properties) + sizeof rights];
    size_t size = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(properties); i++)
        if ((mode & properties[i].mask) == properties[i].value)
            text[size++] = properties[i].letter;
    if (size == 0)
        text[size++] = '-';
    for (size_t i = 0; rights[i]; i++)
        text[size++] = (char)(mode & (S_IRUSR >> i) ? rights[i] : '-');
    return json_stringn_nocheck(text, size);
}

/* Clients leave an entry with no type out of a listing. */
static const char *type_of(const GuestEntry *entry)
{
    uint32_t mode = S_ISLNK(entry->mode) ? entry->target_mode : entry->mode;
    if (S_ISREG(mode))
        return "FILE_TYPE_FILE";
    if (S_ISDIR(mode))
        return "FILE_TYPE_DIRECTORY";
    return S_ISLNK(entry->mode) ? "FILE_TYPE_SYMLINK" : "FILE_TYPE_UNSPECIFIED";
}

static json_t *describe_metadata(TextList map)
{
    json_t *metadata = map.size > 0 ? json_object() : NULL;
    for (const char *key = text_list_next(map, NULL); key;) {
        const char *value = text_list_next(map, key);
        g_autofree char *name = g_utf8_make_valid(key, -1);
        json_object_set_new(metadata, name, json_text(value));
        key = text_list_next(map, value);
    }
    return metadata;
}

/* Decodes the entry, and gives what both forms have. */
static json_t *describe_common(Bytes encoded, GuestEntry *entry)
{
    if (!message_decode(&guest_entry_schema, encoded, entry) || entry->path[0] != '/' ||
        text_list_count(entry->metadata) % 2 != 0)
        return NULL;
    g_autofree char *name = g_path_get_basename(entry->path);
    return json_pack("{s:o, s:o, s:o*}", "name", json_text(name), "path", json_text(entry->path),
                     "metadata", describe_metadata(entry->metadata));
}

json_t *entry_describe_upload(Bytes encoded)
{
    GuestEntry entry;
    json_t *result = describe_common(encoded, &entry);
    if (result)
        json_object_set_new(result, "type", json_string("file"));
    return result;
}

json_t *entry_describe(Bytes encoded)
{
    GuestEntry entry;
    json_t *result = describe_common(encoded, &entry);
    if (!result)
        return NULL;

    /* A link has the type and mode of its target, but its own permissions. */
    bool link = S_ISLNK(entry.mode);
    uint32_t mode = (link ? entry.target_mode : entry.mode) & ACCESSPERMS;
    json_object_set_new(result, "type", json_string(type_of(&entry)));
    json_object_set_new(result, "size",
                        json_sprintf("%" G_GUINT64_FORMAT, MIN(entry.size, (uint64_t)INT64_MAX)));
    json_object_set_new(result, "mode", json_integer(mode));
    json_object_set_new(result, "permissions", describe_permissions(entry.mode));
    json_object_set_new(result, "owner", json_text(entry.owner));
    json_object_set_new(result, "group", json_text(entry.group));
    json_object_set_new(result, "modifiedTime", json_time(entry.modified_ns / 1000000));
    if (link) {
        json_object_set_new(result, "isSymlink", json_true());
        json_object_set_new(result, "symlinkTarget", json_text(entry.link_target));
    }
    return result;
}
