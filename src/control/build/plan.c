#include "control/build/plan.h"

#include "control/build/provision_script.h"

/* Changes whenever the same stages would give another result. */
#define KEY_VERSION "1"

/* Each text goes in with its NUL, so that no two lists give the same bytes. */
static void advance_key(char key[KEY_SIZE], const char *const *texts)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(sum, (const guchar *)key, (gssize)strlen(key) + 1);
    for (; *texts; texts++)
        g_checksum_update(sum, (const guchar *)*texts, (gssize)strlen(*texts) + 1);
    g_strlcpy(key, g_checksum_get_string(sum), KEY_SIZE);
}

#define ADVANCE_KEY(key, ...) advance_key(key, (const char *[]){__VA_ARGS__, NULL})

static void add_stage(Plan *plan, StageKind kind, const Step *step, bool changes_disk)
{
    Stage stage = {kind, step, changes_disk, plan->forced};
    memcpy(stage.key, plan->key, KEY_SIZE);
    g_array_append_val(plan->stages, stage);
}

static void add_account(Plan *plan)
{
    ADVANCE_KEY(plan->key, "account");
    add_stage(plan, STAGE_ACCOUNT, NULL, true);
}

static void add_step(Plan *plan, const Recipe *recipe, const Step *step)
{
    const char kind[] = {(char)('A' + step->kind), recipe->escape, '\0'};
    ADVANCE_KEY(plan->key, "step", kind, step->files_hash);
    advance_key(plan->key, step->arguments);
    plan->forced |= step->force;
    add_stage(plan, STAGE_STEP, step, step_needs_builder(recipe, step));
}

void plan_make(Plan *plan, const Recipe *recipe, const char *origin, Resources resources)
{
    *plan = (Plan){g_array_new(FALSE, FALSE, sizeof(Stage)), recipe->force, KEY_VERSION};
    ADVANCE_KEY(plan->key, origin);
    bool image = !recipe->template;
    if (image) {
        add_stage(plan, STAGE_IMAGE, NULL, true);
        ADVANCE_KEY(plan->key, recipe->bare ? "bare" : "tools", PROVISION_SCRIPT);
        add_stage(plan, STAGE_SYSTEM, NULL, true);
    }
    if (image && !recipe->escape)
        add_account(plan);
    for (size_t i = 0; i < recipe->step_count; i++)
        add_step(plan, recipe, &recipe->steps[i]);
    /* Many a Dockerfile makes a user of its own, with this name or the first free number. */
    if (image && recipe->escape)
        add_account(plan);

    g_autofree char *sizes = g_strdup_printf("%u %u %u %c", resources.cpus, resources.memory_mib,
                                             resources.disk_mib, recipe->escape ? 'd' : 'e');
    ADVANCE_KEY(plan->key, sizes, recipe->start ? "start" : "", recipe->ready ? "ready" : "");
    if (recipe->start)
        advance_key(plan->key, recipe->start);
    if (recipe->ready)
        advance_key(plan->key, recipe->ready);
}

void plan_clear(Plan *plan)
{
    g_clear_pointer(&plan->stages, g_array_unref);
}

TextList plan_layers(const Plan *plan, Buffer *list)
{
    for (unsigned i = 0; i < plan->stages->len; i++) {
        const Stage *stage = &g_array_index(plan->stages, Stage, i);
        if (stage->changes_disk && !stage->forced)
            text_list_add(list, stage->key);
    }
    return text_list_of(list);
}

unsigned plan_stages_behind(const Plan *plan, unsigned layers)
{
    unsigned count = 0;
    while (layers > 0)
        layers -= g_array_index(plan->stages, Stage, count++).changes_disk;
    return count;
}
