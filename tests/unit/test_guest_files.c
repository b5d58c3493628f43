/* The guest daemon's paths, accounts and watched trees, in a temporary folder. */
#include <glib.h>

#include "guest/entry.h"
#include "guest/file.h"
#include "guest/path.h"
#include "guest/resource.h"
#include "guest/tree.h"

static char *folder;

static void shell(const char *script)
{
    const char *arguments[] = {"/bin/sh", "-ec", script, NULL};
    int status;
    g_assert_true(g_spawn_sync(folder, (char **)arguments, NULL, G_SPAWN_DEFAULT, NULL, NULL, NULL,
                               NULL, &status, NULL));
    g_assert_cmpint(status, ==, 0);
}

static void test_resolve(void)
{
    static const char *const cases[][2] = {
        {"", "/home/u"},
        {"~", "/home/u"},
        {"~/a/", "/home/u/a"},
        {"~a", "/home/u/~a"},
        {"./a//b", "/home/u/a/b"},
        {"../v/a", "/home/v/a"},
        {"../../../..", "/"},
        {"//a/./b/", "/a/b"},
        {"/link/../a", "/link/../a"},
        {"...", "/home/u/..."},
        {"/", "/"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_free char *path = path_resolve("/home/u", cases[i][0]);
        g_assert_cmpstr(path, ==, cases[i][1]);
    }
}

static void test_make_and_remove(void)
{
    Failure failure = {0};
    Account owner = {getuid(), getgid()};
    auto_free char *top = path_join(folder, "top");
    auto_free char *deep = path_join(top, "a/b");
    auto_free char *under_file = path_join(deep, "file/c");
    g_assert_true(path_make_folders(deep, &owner, &failure));
    shell("mkdir kept; touch kept/file top/a/b/file; ln -s ../kept top/link\n"
          /* Deeper than a path can say. */
          "cd top; mkdir -p $(yes folder/ | head -n 1000 | tr -d '\\n')");

    g_assert_false(path_make_folders(under_file, &owner, &failure));
    g_assert_cmpint(failure.status, ==, STATUS_INVALID);
    g_assert_true(path_remove(top, &failure));
    g_assert_true(path_remove(top, &failure));
    shell("test ! -e top; test -f kept/file");
}

static void assert_account(const char *user, const char *expected)
{
    Account account;
    Failure failure;
    if (!account_find(user, &account, &failure)) {
        g_assert_cmpint(failure.status, ==, STATUS_UNKNOWN_USER);
        g_assert_cmpstr(failure.message, ==, expected);
        return;
    }
    auto_buffer Buffer groups = {0};
    account_groups(&account, &groups);
    g_autofree char *actual =
        g_strdup_printf("%s %u:%u %s %s %zu", account.name, account.uid, account.gid, account.home,
                        account.shell, buffer_size(&groups) / sizeof(gid_t));
    g_assert_cmpstr(actual, ==, expected);
    account_clear(&account);
}

static void test_accounts(void)
{
    accounts_refresh(folder);
    assert_account("", "root 0:0 /root /bin/sh 1");
    assert_account("root", "root 0:0 /root /bin/sh 1");
    assert_account("ann", "there is no user 'ann'");

    shell("printf 'nonsense\\nann:x:1000:100::/home/ann:/bin/zsh\\n' >passwd\n"
          "printf 'users:x:100:ann\\nsudo:x:27:bob,ann\\nann:x:5:\\n' >group");
    accounts_refresh(folder);
    assert_account("ann", "ann 1000:100 /home/ann /bin/zsh 2");
    assert_account("1000:sudo", "ann 1000:27 /home/ann /bin/zsh 2");
    assert_account("7:8", "7 7:8 / /bin/sh 1");
    assert_account("ann:none", "there is no group 'none'");
    assert_account("4294967296", "there is no user '4294967296'");

    char name[ACCOUNT_NAME_SIZE];
    account_name_group(27, name);
    g_assert_cmpstr(name, ==, "sudo");
    account_name_user(27, name);
    g_assert_cmpstr(name, ==, "27");
}

/* The script has ended before the tree looks, which is the worst that a race can do. */
static void assert_events(Tree *tree, const char *script, const char *expected)
{
    static const char *const kinds[] = {
        [GUEST_EVENT_CREATE] = "create", [GUEST_EVENT_WRITE] = "write",
        [GUEST_EVENT_REMOVE] = "remove", [GUEST_EVENT_RENAME] = "rename",
        [GUEST_EVENT_CHMOD] = "chmod",
    };
    shell(script);
    auto_buffer Buffer batch = {0};
    Failure failure = {0};
    g_assert_false(tree_collect(tree, &batch, &failure));
    g_assert_cmpint(failure.status, ==, STATUS_OK);

    g_autoptr(GString) actual = g_string_new("");
    for (Bytes item; batch_take(&batch, &item);) {
        GuestEvent event;
        g_assert_true(message_decode(&guest_event_schema, item, &event));
        g_string_append_printf(actual, "%s%s %s", actual->len ? ", " : "", kinds[event.kind],
                               event.name);
    }
    g_assert_cmpstr(actual->str, ==, expected);
}

static void test_tree(void)
{
    shell("mkdir -p w/old outside");
    auto_free char *path = path_join(folder, "w");
    Failure failure = {0};
    Tree *tree = tree_new(path, true, false, &failure);
    g_assert_nonnull(tree);

    assert_events(tree, "echo >w/old/f", "create old/f, write old/f");
    assert_events(tree, "mkdir -p w/a/b; echo >w/a/b/f",
                  "create a, create a/b, create a/b/f, write a/b/f");
    assert_events(tree, "mv w/a w/c; echo >>w/c/b/f", "rename a, create c, write c/b/f");
    assert_events(tree, "mkdir w/c/late; mv w/c w/d", "create c/late, rename c, create d");
    assert_events(tree, ": >w/d/late/f", "create d/late/f");
    assert_events(tree, "mv w/d outside; echo >>outside/d/b/f", "rename d");
    assert_events(tree, "chmod 700 w/old", "chmod old");
    assert_events(tree, "echo >w/" UPLOAD_PREFIX "r1; mv w/" UPLOAD_PREFIX "r1 w/old/f",
                  "write old/f");
    assert_events(tree, "echo >w/" UPLOAD_PREFIX "c1; mv w/" UPLOAD_PREFIX "c1 w/old/g; rm w/old/g",
                  "create old/g, write old/g, remove old/g");
    assert_events(tree, "rm -r w", "remove old/f, remove old, remove .");
    tree_free(tree);

    g_assert_null(tree_new(path, true, false, &failure));
    g_assert_cmpint(failure.status, ==, STATUS_NOT_FOUND);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    folder = g_dir_make_tmp("space-guest-XXXXXX", NULL);
    g_assert_nonnull(folder);
    g_test_add_func("/path/resolve", test_resolve);
    g_test_add_func("/path/make-and-remove", test_make_and_remove);
    g_test_add_func("/accounts", test_accounts);
    g_test_add_func("/tree", test_tree);
    int result = g_test_run();

    Failure failure;
    g_assert_true(path_remove(folder, &failure));
    return result;
}
