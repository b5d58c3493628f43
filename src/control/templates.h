/*
 * What sandboxes are made from. A version is a saved guest in object storage, and never changes. A
 * template is a name with tags, each of which leads to a version. A version that has lost its last
 * tag cannot be found again, and goes once no sandbox or snapshot needs it.
 *
 * A tenant sees its own templates, then those of SHARED_TENANT, and `base`. Names and tags are
 * compared in lower case. All calls block, and belong on a worker.
 */
#pragma once

#include "control/store.h"

#define DEFAULT_TAG "default"
#define TEMPLATE_NAME_SIZE 129 /* of a tag too */

typedef struct {
    char id[NAME_SIZE], tenant[NAME_SIZE];
    char name[TEMPLATE_NAME_SIZE];
    int64_t created_ms, updated_ms, spawned_ms;
    uint64_t spawn_count;
    uint64_t build_count; /* of those that succeeded; with none it is not listed or resolved */
} Template;

/* What a version gives its sandboxes. */
typedef struct {
    const char *user;
    const char *directory; /* empty is the user's home */
    TextList environment;
    /* Each a GuestStart, or empty. They run again only on a node where its memory cannot. */
    Bytes start, ready;
} VersionDefaults;

typedef struct {
    char id[NAME_SIZE]; /* empty for `base` */
    char tenant[NAME_SIZE];
    const char *key; /* stands for all that went into it */
    char builder[NAME_SIZE];
    Resources resources;
    VersionDefaults defaults;
    GStringChunk *strings; /* what the pointers lead to */
} Version;

void version_free(Version *version);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Version, version_free)

/* Splits "name[:tag]" and checks both. Without a tag, `tag` is left empty. */
bool templates_parse(const char *reference, char name[TEMPLATE_NAME_SIZE],
                     char tag[TEMPLATE_NAME_SIZE], GError **error);
/* Checks the tag, and adds it to a TextList unless it is there. */
bool templates_add_tag(Buffer *tags, const char *tag, GError **error);

/* The tenant's own template of this name, which is made if it is new. */
bool templates_ensure(const char *tenant, const char *name, Template *template, GError **error);
/* The tenant's own, by ID or name, even if no build of it has succeeded. Else STATUS_NOT_FOUND. */
bool templates_get(const char *tenant, const char *name, Template *template, GError **error);

/*
 * The version for an ID or a name, with or without ":tag" or ":build"; else STATUS_NOT_FOUND.
 * `template` may be NULL.
 */
Version *templates_resolve(const char *tenant, const char *reference, Template *template,
                           GError **error);
/* The tenant's newest version with this key that still has a tag; else STATUS_NOT_FOUND. */
Version *templates_find_version(const char *tenant, const char *key, GError **error);

/* The result of a build. */
typedef struct {
    const char *template; /* its ID */
    const char *build;
    TextList tags; /* none is DEFAULT_TAG */
} Release;

/*
 * Moves all the tags to the version at once, durably. STATUS_NOT_FOUND if the template has been
 * deleted, or the version has lost its last tag.
 */
bool templates_release(const Release *release, const char *version, GError **error);
