#include "base/error.h"
#include "control/control.h"
#include "control/templates.h"
#include "scratch.h"

#define TAGS(text) ((TextList){text, sizeof(text)})
#define NO_TAGS ((TextList){0})

#define ASSERT_FAILS(status, call)                          \
    do {                                                    \
        g_autoptr(GError) error = NULL;                     \
        g_assert_false(call);                               \
        g_assert_cmpint(error_status(error), ==, (status)); \
    } while (0)

Control control;

static Template template_named(const char *tenant, const char *name)
{
    static bool opened;
    g_assert_true(opened || (opened = store_open("space.db", NULL)));
    Template template;
    g_assert_true(templates_ensure(tenant, name, &template, NULL));
    return template;
}

static void add_sandbox(const char *id, const Template *template, const char *version)
{
    Sandbox sandbox = {.state = STATE_RUNNING};
    g_strlcpy(sandbox.execution.sandbox, id, NAME_SIZE);
    g_strlcpy(sandbox.tenant, template->tenant, NAME_SIZE);
    g_strlcpy(sandbox.template, template->id, NAME_SIZE);
    g_strlcpy(sandbox.version, version, NAME_SIZE);
    g_auto(Transaction) transaction = {0};
    store_insert(&transaction, &sandbox);
    g_assert_true(transaction_commit(&transaction, false, NULL));
}

static void kill_sandbox(const char *id)
{
    g_autoptr(Sandbox) sandbox = store_get(id, NULL);
    sandbox->state = sandbox->desired = STATE_DELETED;
    g_assert_true(store_update(sandbox, NULL, NULL, NULL));
}

/* As builder_publish() has it before the release. */
static Version unreleased(const Template *template)
{
    static unsigned builders;
    Version version = {.defaults = {"someone", "/srv", TAGS("A=1")}};
    g_strlcpy(version.tenant, template->tenant, NAME_SIZE);
    g_snprintf(version.builder, NAME_SIZE, "builder%u", builders++);
    add_sandbox(version.builder, template, BLANK_TEMPLATE);
    g_assert_true(versions_add(&version, NULL));
    return version;
}

static Version build(const Template *template, const char *id, TextList tags)
{
    Version version = unreleased(template);
    g_assert_true(templates_release(&(Release){template->id, id, tags}, version.id, NULL));
    return version;
}

static void assert_resolves(const char *tenant, const char *reference, const Version *expected)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Version) version = templates_resolve(tenant, reference, NULL, &error);
    g_assert_cmpint(error_status(error), ==, expected ? STATUS_OK : STATUS_NOT_FOUND);
    if (!expected)
        return;
    g_assert_cmpstr(version->id, ==, expected->id);
    g_assert_cmpstr(version->defaults.user, ==, "someone");
    g_assert_cmpstr(version->defaults.environment.data, ==, "A=1");
}

static bool is_needed(const Version *version)
{
    g_autoptr(GPtrArray) unneeded = versions_list_unneeded(NULL);
    for (unsigned i = 0; i < unneeded->len; i++)
        if (g_str_equal(((Version *)unneeded->pdata[i])->id, version->id))
            return false;
    return true;
}

static void test_names(void)
{
    char name[TEMPLATE_NAME_SIZE], tag[TEMPLATE_NAME_SIZE];
    g_assert_true(templates_parse("My_App-2.x:V1.0", name, tag, NULL));
    g_assert_cmpstr(name, ==, "my_app-2.x");
    g_assert_cmpstr(tag, ==, "v1.0");

    g_autofree char *overlong = g_strnfill(TEMPLATE_NAME_SIZE, 'a');
    g_assert_true(templates_parse(overlong + 1, name, tag, NULL));
    g_assert_cmpstr(tag, ==, "");
    const char *const wrong[] = {"",    ":a",  "a:", "a:b:c", "../a",
                                 "a b", "a\r", "-a", "é",     overlong};
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        ASSERT_FAILS(STATUS_INVALID, templates_parse(wrong[i], name, tag, &error));

    Template first = template_named("ann", "names"), again = template_named("ann", "NAMES");
    g_assert_cmpstr(first.id, ==, again.id);
    ASSERT_FAILS(STATUS_FORBIDDEN, templates_ensure("ann", "Base", &again, &error));
    add_sandbox("named", &first, "");
    g_assert_true(store_add_snapshot(&(UserSnapshot){"named-1", "ann", "named", "Taken"}, NULL));
    ASSERT_FAILS(STATUS_CONFLICT, templates_ensure("ann", "taken", &again, &error));
}

static void test_tags(void)
{
    Template app = template_named("ann", "app");
    assert_resolves("ann", "app", NULL);
    ASSERT_FAILS(STATUS_NOT_FOUND, templates_find("ann", "app", &(Template){0}, &error));

    Version one = build(&app, "build-1", TAGS("v1\0stable"));
    assert_resolves("ann", "app", NULL);
    Version two = build(&app, "build-2", NO_TAGS);
    assert_resolves("ann", "app", &two);
    assert_resolves("ann", app.id, &two);
    assert_resolves("ann", "APP:Stable", &one);
    assert_resolves("ann", "app:build-1", &one);

    Tag tag;
    g_assert_true(templates_get_tag(&app, "", &tag, NULL));
    g_assert_true(templates_copy_tag(&app, &tag, TAGS("stable"), NULL));
    assert_resolves("ann", "app:stable", &two);
    g_assert_true(templates_get_tag(&app, "v1", &tag, NULL));
    g_assert_true(templates_remove_tags(&app, TAGS("v1\0absent"), NULL));
    assert_resolves("ann", "app:v1", NULL);
    assert_resolves("ann", "app:build-1", NULL);

    /* It may be on its way out of object storage. */
    ASSERT_FAILS(STATUS_NOT_FOUND, templates_copy_tag(&app, &tag, TAGS("stable"), &error));
    ASSERT_FAILS(STATUS_CONFLICT, templates_note_use(app.id, one.id, &error));
    assert_resolves("ann", "app:stable", &two);
}

static void test_tenants(void)
{
    Template own = template_named("ann", "tool"), shared = template_named(SHARED_TENANT, "tool");
    Version of_ann = build(&own, "build", NO_TAGS);
    assert_resolves("bob", "tool", NULL);
    assert_resolves("bob", own.id, NULL);

    Version of_all = build(&shared, "build", NO_TAGS);
    assert_resolves("ann", "tool", &of_ann);
    assert_resolves("ann", shared.id, &of_all);
    assert_resolves("bob", "tool", &of_all);
    ASSERT_FAILS(STATUS_NOT_FOUND, templates_get("bob", "tool", &(Template){0}, &error));

    g_autoptr(GArray) listed = templates_list("bob", (Cursor){0}, 10, NULL);
    g_assert_cmpuint(listed->len, ==, 0);
}

static void test_release_is_atomic(void)
{
    Template app = template_named("ann", "atomic");
    Version old = build(&app, "old", TAGS("a\0b")), next = unreleased(&app);
    DbStatement guard = {"UPDATE tenants SET created_ms = 0 WHERE id = 'nobody'"};
    Release release = {app.id, "next", TAGS("a\0b\0c"), &guard};
    ASSERT_FAILS(STATUS_CONFLICT, templates_release(&release, next.id, &error));

    release.guard = NULL;
    kill_sandbox(next.builder);
    ASSERT_FAILS(STATUS_NOT_FOUND, templates_release(&release, next.id, &error));
    assert_resolves("ann", "atomic:a", &old);
    assert_resolves("ann", "atomic:c", NULL);

    next = unreleased(&app);
    g_assert_true(templates_delete(&app, NULL));
    ASSERT_FAILS(STATUS_NOT_FOUND, templates_release(&release, next.id, &error));
    assert_resolves("ann", "atomic:a", NULL);
}

static void test_pins(void)
{
    Template app = template_named("ann", "pins"), twin = template_named("ann", "twin");
    Version abandoned = unreleased(&app);
    g_assert_true(is_needed(&abandoned));
    kill_sandbox(abandoned.builder);
    g_assert_false(is_needed(&abandoned));

    Version version = build(&app, "first", NO_TAGS);
    g_assert_true(templates_release(&(Release){twin.id, "cached"}, version.id, NULL));
    build(&app, "second", NO_TAGS);
    g_assert_true(is_needed(&version));

    add_sandbox("user", &twin, version.id);
    g_assert_true(templates_note_use(twin.id, version.id, NULL));
    g_assert_true(templates_delete(&twin, NULL));
    g_assert_true(is_needed(&version));

    g_assert_true(store_add_snapshot(&(UserSnapshot){"user-1", "ann", "user", ""}, NULL));
    kill_sandbox("user");
    g_assert_true(is_needed(&version));
    g_assert_true(store_remove_snapshot("user-1", NULL));
    g_assert_false(is_needed(&version));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/templates/names", test_names);
    g_test_add_func("/templates/tags", test_tags);
    g_test_add_func("/templates/tenants", test_tenants);
    g_test_add_func("/templates/release-is-atomic", test_release_is_atomic);
    g_test_add_func("/templates/pins", test_pins);
    return scratch_run_tests();
}
