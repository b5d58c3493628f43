/* The part of audit.h that shows a record. */
#include "control/egress/audit.h"
#include "control/json.h"

static const char *const protocols[] = {"", "tcp", "udp", "dns", "http"};

json_t *audit_describe(const AuditRecord *record)
{
    const AuditEntry *entry = &record->entry;
    json_t *object = json_pack("{s:s, s:o, s:s, s:b, s:I}", "id", record->id, "time",
                               json_time(entry->time_ms), "type", audit_types[record->type],
                               "allowed", entry->allowed, "count", (json_int_t)entry->repeats + 1);
    const struct {
        const char *key, *text;
    } texts[] = {
        {"tenant", record->tenant},
        {"sandbox", record->sandbox},
        {"protocol", protocols[entry->protocol]},
        {"host", entry->host},
        {"address", entry->address},
        {"method", entry->method},
        {"path", entry->path},
        {"rule", entry->rule},
        {"credential", record->credential},
        {"credentialId", record->credential_id},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (*texts[i].text)
            json_object_set_new(object, texts[i].key, json_text(texts[i].text));
    if (entry->port)
        json_object_set_new(object, "port", json_integer(entry->port));
    if (record->version)
        json_object_set_new(object, "version", json_integer((json_int_t)record->version));
    if (*record->details)
        json_object_set_new(object, "details", json_loads(record->details, 0, NULL));
    return object;
}

char *audit_explain(const AuditRecord *record)
{
    const AuditEntry *entry = &record->entry;
    const char *host = *entry->host ? entry->host : entry->address;
    GString *text = g_string_new("denied ");
    if (record->type == AUDIT_LOOKUP)
        g_string_append_printf(text, "a lookup of %s", host);
    else if (record->type == AUDIT_CONNECTION)
        g_string_append_printf(text, "%s to %s port %u", protocols[entry->protocol], host,
                               entry->port);
    else
        g_string_append_printf(text, "%s %s at %s port %u", entry->method, entry->path, host,
                               entry->port);
    if (entry->repeats)
        g_string_append_printf(text, ", %" G_GUINT64_FORMAT " times", (uint64_t)entry->repeats + 1);
    g_string_append_printf(text, ": %s", entry->rule);
    return g_string_free(text, FALSE);
}
