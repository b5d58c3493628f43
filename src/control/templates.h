/*
 * What sandboxes are made from. A template is a name with tags, each of which leads to a version.
 * A version that has lost its last tag cannot be found again.
 *
 * A tenant sees its own templates, then those of SHARED_TENANT, and `base`. Names and tags are
 * compared in lower case. All calls block, and belong on a worker.
 */
#pragma once

#include "control/db.h"
#include "control/versions.h"

#define DEFAULT_TAG "default"
#define MAX_TAGS 10000 /* of one template */

typedef struct {
    char id[NAME_SIZE], tenant[NAME_SIZE];
    char name[TEMPLATE_NAME_SIZE];
    int64_t created_ms, updated_ms, spawned_ms;
    uint64_t spawn_count;
    uint64_t build_count; /* of those that succeeded; with none it is not listed or found */
} Template;

/* For whatever else is named where a template may be. `kind` is for the error. */
bool templates_check_name(const char *kind, const char *name, GError **error);
/* Splits "name[:tag]" and checks both. Without a tag, `tag` is left empty. */
bool templates_parse(const char *reference, char name[TEMPLATE_NAME_SIZE],
                     char tag[TEMPLATE_NAME_SIZE], GError **error);
/* Checks the tag, and adds it to a TextList unless it is there. */
bool templates_add_tag(Buffer *tags, const char *tag, GError **error);

/* The tenant's own template of this name, which is made if it is new. */
bool templates_ensure(const char *tenant, const char *name, Template *template, GError **error);
/* The tenant's own, by ID or name, even if no build of it has succeeded. Else STATUS_NOT_FOUND. */
bool templates_get(const char *tenant, const char *name, Template *template, GError **error);
/* Any that the tenant can use, by ID or name; a tag is ignored. Else STATUS_NOT_FOUND. */
bool templates_find(const char *tenant, const char *name, Template *template, GError **error);
/* An array of the tenant's own, newest first; at most `limit`. */
GArray *templates_list(const char *tenant, Cursor after, int64_t limit, GError **error);
/* With its tags and its policy. Its sandboxes and their snapshots stay as they are. */
bool templates_delete(const Template *template, GError **error);

/*
 * The version for an ID or a name, with or without ":tag" or ":build"; else STATUS_NOT_FOUND.
 * `template` may be NULL.
 */
Version *templates_resolve(const char *tenant, const char *reference, Template *template,
                           GError **error);
/* The tenant's newest version with this key that still has a tag; else STATUS_NOT_FOUND. */
Version *templates_find_version(const char *tenant, const char *key, GError **error);

/*
 * Counts a sandbox that has been recorded. STATUS_CONFLICT if the version has lost its last tag
 * since it was resolved, and so may be gone.
 */
bool templates_note_use(const char *template, const char *version, GError **error);

/* The result of a build. */
typedef struct {
    const char *template; /* its ID */
    const char *build;
    TextList tags; /* none is DEFAULT_TAG */
    /* Unless NULL, it runs in the same transaction; if it changes no row, STATUS_CONFLICT. */
    const DbStatement *guard;
} Release;

/*
 * Moves all the tags to the version at once, durably. STATUS_NOT_FOUND if the template has been
 * deleted, or the version has lost its last tag.
 */
bool templates_release(const Release *release, const char *version, GError **error);

typedef struct {
    char name[TEMPLATE_NAME_SIZE];
    char build[NAME_SIZE], version[NAME_SIZE];
    int64_t created_ms;
} Tag;

/* An array of Tag, newest first. */
GArray *templates_list_tags(const Template *template, GError **error);
/* By its name or its build; "" is DEFAULT_TAG. Else STATUS_NOT_FOUND. */
bool templates_get_tag(const Template *template, const char *name, Tag *tag, GError **error);
/* Moves the tags to where `target` leads. */
bool templates_copy_tag(const Template *template, const Tag *target, TextList tags, GError **error);
/* One that is not there is no error. */
bool templates_remove_tags(const Template *template, TextList tags, GError **error);
