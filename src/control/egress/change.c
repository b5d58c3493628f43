#include "control/egress/change.h"

#include "base/random.h"
#include "control/egress/audit.h"
#include "control/egress/delivery.h"
#include "control/json.h"
#include "control/lifecycle.h"

static bool write_with_audit(const Sandbox *sandbox, const json_t *document,
                             const DbStatement *statements, size_t count, GError **error)
{
    g_autoptr(json_t) shown = network_describe(document);
    g_autofree char *details = json_dumps(shown, JSON_COMPACT);
    AuditRecord record = {AUDIT_POLICY_CHANGED, sandbox->tenant, sandbox->execution.sandbox,
                          .entry.allowed = true, .details = details};
    return audit_write(&record, statements, count, error);
}

bool network_note_initial(const Sandbox *sandbox, GError **error)
{
    if (!sandbox->network || !*sandbox->network)
        return true;
    g_autoptr(json_t) document = network_of(sandbox, error);
    return document && write_with_audit(sandbox, document, NULL, 0, error);
}

json_t *network_change(const char *tenant, const char *id, NetworkReader *read, json_t *settings,
                       GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get(tenant, id, error);
    g_autoptr(json_t) earlier = sandbox ? network_of(sandbox, error) : NULL;
    g_autoptr(json_t) document = earlier ? read(sandbox->tenant, settings, earlier, error) : NULL;
    g_autofree char *text = document ? network_text(document, error) : NULL;
    if (!text)
        return NULL;

    uint64_t change = random_id();
    DbStatement statements[] = {
        DB_STATEMENT("UPDATE sandboxes SET network = ?3 WHERE id = ?1 AND network = ?2",
                     DB_TEXT_OF(id), DB_TEXT_OF(sandbox->network), DB_TEXT_OF(text)),
        DELIVERY_NOTE(change, sandbox->tenant, id),
    };
    return write_with_audit(sandbox, document, statements, G_N_ELEMENTS(statements), error) &&
                   store_sync(error) && delivery_finish(change, error)
               ? g_steal_pointer(&document)
               : NULL;
}
