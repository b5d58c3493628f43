#include "control/egress/change.h"

#include "base/random.h"
#include "control/egress/audit.h"
#include "control/egress/delivery.h"
#include "control/json.h"
#include "control/lifecycle.h"

static bool commit(Transaction *transaction, const Sandbox *sandbox, const json_t *document,
                   GError **error)
{
    g_autoptr(json_t) shown = network_describe(document);
    g_autofree char *details = json_dumps(shown, JSON_COMPACT);
    AuditRecord record = {AUDIT_POLICY_CHANGED, sandbox->tenant, sandbox->execution.sandbox,
                          .entry.allowed = true, .details = details};
    return audit_commit(transaction, &record, error);
}

bool network_note_initial(const Sandbox *sandbox, GError **error)
{
    if (!sandbox->network || !*sandbox->network)
        return true;
    g_autoptr(json_t) document = network_of(sandbox, error);
    g_auto(Transaction) transaction = {0};
    return document && commit(&transaction, sandbox, document, error);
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
    g_auto(Transaction) transaction = {0};
    transaction_add(&transaction,
                    DB_STATEMENT("UPDATE sandboxes SET network = ?3 WHERE id = ?1 AND network = ?2",
                                 DB_TEXT_OF(id), DB_TEXT_OF(sandbox->network), DB_TEXT_OF(text)));
    transaction_add(&transaction, DELIVERY_NOTE(change, sandbox->tenant, id));
    return commit(&transaction, sandbox, document, error) && store_sync(error) &&
                   delivery_finish(change, error)
               ? g_steal_pointer(&document)
               : NULL;
}
