#include "control/policy.h"

#include "base/error.h"
#include "control/json.h"
#include "control/store.h"

static const Policy defaults = {
    .on_timeout = ON_TIMEOUT_KILL,
    .pause_memory = true,
    .suspend_after_seconds = 3600,
    .schedule = {.disk_snapshot_seconds = 60,
                 .checkpoint_seconds = 600,
                 .snapshot_budget_mib = 4096},
};

static const char *const timeout_actions[] = {"kill", "pause", NULL};

typedef struct {
    const char *key;
    Field field;
    const char *const *words;
} Setting;

static const Setting known[] = {
    {"onTimeout", FIELD(Policy, on_timeout), timeout_actions},
    {"pauseMemory", FIELD(Policy, pause_memory)},
    {"autoResume", FIELD(Policy, auto_resume)},
    {"idlePauseSeconds", FIELD(Policy, schedule.idle_pause_seconds)},
    {"suspendAfterSeconds", FIELD(Policy, suspend_after_seconds)},
    {"expireAfterSeconds", FIELD(Policy, expire_after_seconds)},
    {"diskSnapshotSeconds", FIELD(Policy, schedule.disk_snapshot_seconds)},
    {"checkpointSeconds", FIELD(Policy, schedule.checkpoint_seconds)},
    {"snapshotBudgetMiB", FIELD(Policy, schedule.snapshot_budget_mib)},
};

static bool apply_setting(Policy *policy, const Setting *setting, const json_t *settings,
                          GError **error)
{
    void *member = G_STRUCT_MEMBER_P(policy, setting->field.offset);
    if (setting->field.kind == FIELD_BOOL)
        return json_member_flag(settings, setting->key, member, error);
    if (setting->words)
        return json_member_word(settings, setting->key, setting->words, member, error);

    int64_t number = *(uint32_t *)member;
    if (!json_member_number(settings, setting->key, 0, INT32_MAX, &number, error))
        return false;
    *(uint32_t *)member = (uint32_t)number;
    return true;
}

bool policy_apply(Policy *policy, const json_t *settings, GError **error)
{
    const char *keys[G_N_ELEMENTS(known) + 1] = {NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        keys[i] = known[i].key;
        if (!apply_setting(policy, &known[i], settings, error))
            return false;
    }
    return json_only_members(settings, keys, error);
}

json_t *policy_describe(const Policy *policy)
{
    json_t *settings = json_object();
    for (const Setting *setting = known; setting < known + G_N_ELEMENTS(known); setting++) {
        uint64_t value = field_read(&setting->field, policy, &(Bytes){0});
        json_object_set_new(settings, setting->key,
                            setting->words                      ? json_string(setting->words[value])
                            : setting->field.kind == FIELD_BOOL ? json_boolean(value)
                                                                : json_integer((json_int_t)value));
    }
    return settings;
}

json_t *policy_get_settings(const char *tenant, const char *template, GError **error)
{
    g_autofree char *text = store_get_policy(tenant, template, error);
    return text ? json_parse_object(bytes_of_text(text), error) : NULL;
}

bool policy_put_settings(const char *tenant, const char *template, const json_t *settings,
                         GError **error)
{
    g_autofree char *text = json_dumps(settings, JSON_COMPACT);
    return policy_apply(&(Policy){0}, settings, error) &&
           store_put_policy(tenant, template, text, error) && store_sync(error);
}

bool policy_resolve(const char *tenant, const char *template, Policy *policy, GError **error)
{
    *policy = defaults;
    const char *const scopes[] = {"", template};
    for (size_t i = 0; i < G_N_ELEMENTS(scopes); i++) {
        g_autoptr(json_t) settings = policy_get_settings(tenant, scopes[i], error);
        if (!settings || !policy_apply(policy, settings, error))
            return false;
    }
    return true;
}
