/* What follows from a recipe with no builder: its errors, its scope, and the keys of its stages. */
#include "base/error.h"
#include "control/build/plan.h"
#include "control/build/scope.h"

#define STEPS(steps) "{'fromImage': 'a', 'steps': [" steps "]}"
#define DOCKER_STEPS(steps) "{'fromImage': 'a', 'dockerfileEscape': '\\\\', 'steps': [" steps "]}"
#define STEP(type, arguments) "{'type': '" type "', 'args': [" arguments "]}"

/* Apostrophes stand for quotes. */
static Recipe *read_text(const char *text, GError **error)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    g_autoptr(json_t) json = json_loads(quoted, 0, NULL);
    g_assert_nonnull(json);
    return recipe_read(json, error);
}

static void test_refusals(void)
{
    static const char *const cases[][2] = {
        {"{}", "either fromImage or fromTemplate"},
        {"{'fromImage': 'a', 'fromTemplate': 'b'}", "either fromImage or fromTemplate"},
        {"{'fromArchive': '../x'}", "64 lower-case hex digits"},
        {"{'fromImage': 'a', 'cache': 1}", "the option cache is not supported"},
        {"{'fromImage': 'a', 'fromImageRegistry': {'type': 'aws'}}", "\"aws\" is not supported"},
        {"{'fromImage': 'a', 'fromImageRegistry': {'type': 'gcp'}}",
         "lacks its serviceAccountJson"},
        {"{'fromTemplate': 'a', 'fromImageRegistry': {}}", "only for an image from a registry"},
        {"{'fromImage': 'a', 'startCmd': [1]}", "startCmd must hold only strings"},
        {STEPS("1"), "step 1: it must be an object"},
        {STEPS(STEP("RUN", "'a'") "," STEP("EXPOSE", "'80'")), "step 2: type must be one of"},
        {STEPS(STEP("RUN", "")), "RUN takes a command"},
        {STEPS(STEP("ENV", "'A', '1', 'B'")), "ENV takes pairs"},
        {STEPS(STEP("ENV", "'A=B', '1'")), "is no name for a variable"},
        {STEPS(STEP("COPY", "'a', 'b'")), "64 lower-case hex digits"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(read_text(cases[i][0], &error));
        if (!strstr(error->message, cases[i][1]))
            g_assert_cmpstr(error->message, ==, cases[i][1]);
    }
}

/* `expected` is the user, the folder and the variables after the last step. */
static void assert_scope(const char *text, const char *expected)
{
    static const char image[] = "PATH=/opt/bin\0A=old";
    g_autoptr(Recipe) recipe = read_text(text, NULL);
    g_auto(Scope) scope;
    scope_init(&scope, recipe->escape, "", "", (TextList){image, sizeof image});
    for (size_t i = 0; i < recipe->step_count; i++)
        g_assert_true(scope_apply(&scope, &recipe->steps[i], NULL));
    g_autofree char *variables = g_strjoinv(" ", scope.environment);
    g_autofree char *all = g_strjoin(" ", scope_user(&scope), scope.directory, variables, NULL);
    g_assert_cmpstr(all, ==, expected);
}

static void test_scope(void)
{
    assert_scope(STEPS(STEP("ENV", "'PATH', '$HOME/bin:$PATH', 'A', 'new', 'B', '$A'")),
                 "user  PATH=/home/user/bin:/opt/bin A=new B=old");
    assert_scope(
        STEPS(STEP("WORKDIR", "'x/'") "," STEP("USER", "'root'") "," STEP("WORKDIR", "'../$A'")),
        "root /home/user/old PATH=/opt/bin A=old");
    assert_scope(
        DOCKER_STEPS(STEP("ARG", "'A', 'no', 'V', '2'") "," STEP("WORKDIR", "'\\'$A $V\\''")),
        "root /old 2 PATH=/opt/bin A=old");
}

static void test_many_variables(void)
{
    g_autoptr(GStrvBuilder) pairs = g_strv_builder_new();
    for (unsigned i = 0; i <= SCOPE_MAX_VARIABLES; i++) {
        g_autofree char *name = g_strdup_printf("V%u", i);
        g_strv_builder_add_many(pairs, name, "", NULL);
    }
    g_auto(GStrv) arguments = g_strv_builder_end(pairs);
    g_auto(Scope) scope;
    scope_init(&scope, '\0', "", "", (TextList){0});
    g_autoptr(GError) error = NULL;
    g_assert_true(scope_apply(&scope, &(Step){STEP_ENV, (const char **)arguments + 2}, NULL));
    g_assert_false(scope_apply(&scope, &(Step){STEP_ENV, (const char **)arguments}, &error));
    g_assert_cmpstr(error->message, ==, "there are more than 1000 variables");
}

static void test_destinations(void)
{
    static const char *const cases[][2] = {
        {"a", "/app/a"},   {"a/", "/app/a/"},       {".", "/app/"},    {"..", "/"},
        {"/b/../c", "/c"}, {"~/a", "/home/user/a"}, {"a.", "/app/a."},
    };
    g_auto(Scope) scope;
    scope_init(&scope, '\0', "", "/app", (TextList){0});
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = scope_locate(&scope, cases[i][0], NULL);
        g_assert_cmpstr(path, ==, cases[i][1]);
    }
}

/* How many layers of the first the second can use, and whether its version. */
static void assert_shared(const char *first, const char *second, unsigned layers, bool version)
{
    g_autoptr(Recipe) one = read_text(first, NULL), two = read_text(second, NULL);
    g_auto(Plan) built, wanted;
    plan_make(&built, one, "origin", (Resources){0});
    plan_make(&wanted, two, "origin", (Resources){0});
    auto_buffer Buffer kept = {0}, asked = {0};
    TextList have = plan_layers(&built, &kept), want = plan_layers(&wanted, &asked);
    unsigned shared = 0;
    TEXT_LIST_FOREACH (key, want)
        shared += memmem(have.data, have.size, key, KEY_SIZE) != NULL;
    g_assert_cmpuint(shared, ==, layers);
    g_assert_cmpint(!wanted.forced && g_str_equal(built.key, wanted.key), ==, version);
}

static void test_keys(void)
{
#define RUN_A STEP("RUN", "'a'")
#define RUN_B STEP("RUN", "'b'")
    const char *built = STEPS(RUN_A "," RUN_B);
    const unsigned prepared = 3; /* the image, its tools and its account */
    assert_shared(built, built, prepared + 2, true);
    assert_shared(built, STEPS(RUN_A "," STEP("RUN", "'b', 'root'")), prepared + 1, false);
    assert_shared(built, STEPS(RUN_A "," STEP("ENV", "'X', '1'") "," RUN_B), prepared + 1, false);
    assert_shared(built, STEPS("{'type': 'RUN', 'args': ['a'], 'force': true}," RUN_B), prepared,
                  false);
    assert_shared(built, "{'fromImage': 'a', 'force': true}", 0, false);
    assert_shared(built, "{'fromImage': 'a', 'bare': true}", 1, false);
    assert_shared(built, DOCKER_STEPS(RUN_A "," RUN_B), prepared - 1, false);
    assert_shared("{'fromImage': 'a', 'startCmd': 'x'}", "{'fromImage': 'a', 'readyCmd': 'x'}",
                  prepared, false);
    assert_shared(STEPS(STEP("EXEC", "'a', 'bc'")), STEPS(STEP("EXEC", "'ab', 'c'")), prepared,
                  false);
}

static void test_entrypoint(void)
{
    static const char *const cases[][2] = {
        {"{'fromImage': 'a', 'startCmd': ['db'], 'afterEntrypoint': true}", "init|--|db"},
        {"{'fromImage': 'a', 'startCmd': ['db']}", "db"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Recipe) recipe = read_text(cases[i][0], NULL);
        recipe_use_entrypoint(recipe, (TextList){"init\0--", sizeof "init\0--"});
        g_autofree char *words = g_strjoinv("|", (char **)recipe->start);
        g_assert_cmpstr(words, ==, cases[i][1]);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/recipe/refusals", test_refusals);
    g_test_add_func("/recipe/scope", test_scope);
    g_test_add_func("/recipe/many-variables", test_many_variables);
    g_test_add_func("/recipe/destinations", test_destinations);
    g_test_add_func("/recipe/keys", test_keys);
    g_test_add_func("/recipe/entrypoint", test_entrypoint);
    return g_test_run();
}
