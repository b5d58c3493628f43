#include "control/nodes.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/tls.h"
#include "control/control.h"
#include "control/uplink.h"

#define RECONNECT_MS 25
/* A node puts its own limits on all that it waits for. */
#define CALL_TIMEOUT_MS (24 * 3600 * 1000)
#define CALL_ATTEMPTS 3

typedef struct {
    /* Under the mutex. */
    NodeView view;
    bool reachable; /* it takes calls, though its survey may still be under way */

    /* The loop's. */
    const char *socket;
    Link *link;
    Timer *reconnect;
    GArray *survey;      /* while the first report comes in */
    unsigned connection; /* counts them, so that a late survey is not taken for the present one */
} Node;

typedef struct {
    Node *node;
    unsigned connection;
    GArray *sandboxes;
    int64_t heard_ms;
    GError *error;
} Survey;

static const NodesHandler *handler;
static SSL_CTX *tls_context;
static Workers *surveyor;
static GMutex mutex;
static GCond became_ready;
static Node nodes[] = {{.view.id = LOCAL_NODE_NAME, .socket = NODE_SOCKET}};

static Node *find_node(const char *id)
{
    for (size_t i = 0; i < G_N_ELEMENTS(nodes); i++)
        if (id ? g_str_equal(nodes[i].view.id, id) : nodes[i].view.ready)
            return &nodes[i];
    return NULL;
}

static void set_ready(Node *node, bool reachable, bool ready)
{
    LOCK_MUTEX(&mutex);
    node->reachable = reachable;
    node->view.ready = ready;
    g_cond_broadcast(&became_ready);
}

static void on_lost(const GError *error, void *data)
{
    Node *node = data;
    log_warning("lost node %s: %s", node->view.id, error->message);
    set_ready(node, false, false);
    node->connection++;
    g_clear_pointer(&node->link, link_free);
    g_clear_pointer(&node->survey, g_array_unref);
    timer_start(node->reconnect, RECONNECT_MS);
}

static void run_survey(void *data)
{
    Survey *survey = data;
    handler->surveyed(survey->node->view.id, survey->sandboxes, survey->heard_ms, &survey->error);
}

static void finish_survey(void *data)
{
    g_autofree Survey *survey = data;
    g_autoptr(GError) error = survey->error;
    g_array_unref(survey->sandboxes);
    if (survey->connection != survey->node->connection)
        return;
    if (error) {
        on_lost(error, survey->node);
        return;
    }
    set_ready(survey->node, true, true);
    handler->ready();
}

static void receive_sandbox(Node *node, const NodeSandbox *sandbox)
{
    if (node->survey)
        g_array_append_vals(node->survey, sandbox, 1);
    else
        handler->changed(sandbox);
}

static void receive_template(Node *node, const NodeTemplate *template)
{
    LOCK_MUTEX(&mutex);
    GArray *templates = node->view.templates;
    for (unsigned i = templates->len; i-- > 0;)
        if (g_str_equal(g_array_index(templates, NodeTemplate, i).name, template->name))
            g_array_remove_index_fast(templates, i);
    g_array_append_vals(templates, template, 1);
}

static void receive_info(Node *node, const NodeInfo *info)
{
    g_mutex_lock(&mutex);
    node->view.info = *info;
    g_mutex_unlock(&mutex);

    if (node->survey && !*info->progress) {
        Survey survey = {node, node->connection, g_steal_pointer(&node->survey), now_ms()};
        set_ready(node, true, false);
        workers_run(surveyor, run_survey, finish_survey, g_memdup2(&survey, sizeof survey));
    }
}

static void on_report(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    Node *node = data;
    NodeSandbox sandbox;
    NodeTemplate template;
    NodeInfo info;
    if (tag == NODE_TAG_SANDBOX && message_decode(&node_sandbox_schema, payload, &sandbox))
        receive_sandbox(node, &sandbox);
    else if (tag == NODE_TAG_TEMPLATE && message_decode(&node_template_schema, payload, &template))
        receive_template(node, &template);
    else if (tag == NODE_TAG_INFO && message_decode(&node_info_schema, payload, &info))
        receive_info(node, &info);
    else
        log_warning("node %s sent a report that this release cannot read", node->view.id);
}

static void connect_node(void *data)
{
    static const LinkHandler link_handler = {.lost = on_lost};
    static const StreamHandler report_handler = {.message = on_report};
    Node *node = data;
    int fd = fd_connect_unix(node->socket, NULL);
    if (fd < 0) {
        timer_start(node->reconnect, RECONNECT_MS);
        return;
    }
    node->link =
        link_new(tls_transport_connect(socket_transport_new(fd), tls_context, node->view.id),
                 CHANNEL_CALLER, LINK_MAX_STREAMS, &link_handler, node);
    node->survey = g_array_new(FALSE, FALSE, sizeof(NodeSandbox));
    stream_open(link_channel(node->link), &(StreamRequest){NODE_REPORT}, &report_handler, node);
    uplink_serve(link_channel(node->link), node->view.id);
}

bool nodes_start(const NodesHandler *nodes_handler, GError **error)
{
    tls_context = tls_mutual_context(CONTROL_IDENTITY_FILE, LINK_AUTHORITY_FILE, NULL, error);
    if (!tls_context)
        return false;
    handler = nodes_handler;
    surveyor = workers_new(1);
    for (size_t i = 0; i < G_N_ELEMENTS(nodes); i++) {
        nodes[i].view.templates = g_array_new(FALSE, FALSE, sizeof(NodeTemplate));
        nodes[i].reconnect = timer_new(connect_node, &nodes[i]);
        connect_node(&nodes[i]);
    }
    return true;
}

void nodes_each(void (*each)(const NodeView *node, void *data), void *data)
{
    LOCK_MUTEX(&mutex);
    for (size_t i = 0; i < G_N_ELEMENTS(nodes); i++)
        each(&nodes[i].view, data);
}

static Node *wait_for(const char *id, bool surveyed, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + NODE_WAIT_MS * G_TIME_SPAN_MILLISECOND;
    LOCK_MUTEX(&mutex);
    do {
        Node *node = find_node(id);
        if (node && (surveyed ? node->view.ready : node->reachable))
            return node;
    } while (g_cond_wait_until(&became_ready, &mutex, deadline));
    fail(error, STATUS_DISCONNECTED, "%s",
         id ? "the sandbox's node is not ready" : "no node is ready");
    return NULL;
}

bool nodes_wait(const char *id, GError **error)
{
    return wait_for(id, true, error) != NULL;
}

Channel *nodes_channel(const char *id)
{
    /* Only the loop changes `ready`. */
    Node *node = find_node(id);
    return node && node->view.ready ? link_channel(node->link) : NULL;
}

static bool call_node(const char *id, const LinkCall *call, Buffer *reply, GError **error)
{
    for (int attempt = 1;; attempt++) {
        Node *node = wait_for(id, false, error);
        if (!node)
            return false;
        if (call->messages)
            g_ptr_array_set_size(call->messages, 0);
        g_autoptr(GError) fault = NULL;
        if (link_call(&node->link, call, reply, &fault))
            return true;
        if (fault->code != STATUS_DISCONNECTED || attempt == CALL_ATTEMPTS) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
}

bool nodes_call(const Sandbox *sandbox, const NodeCall *call, GError **error)
{
    Execution execution = sandbox->execution;
    if (call->next_execution) {
        execution.generation++;
        execution.activation = sandbox->attempt;
    }
    auto_buffer Buffer capability = {0}, body = {0}, reply = {0};
    NodeRequest request = {
        .capability = capability_sign(control.signing_key, &execution, (Access){PURPOSE_LIFECYCLE},
                                      now_ms(), &capability),
        .body = call->request_schema ? message_encode(call->request_schema, call->request, &body)
                                     : NO_BYTES,
    };
    g_strlcpy(request.sandbox, execution.sandbox, NAME_SIZE);
    g_strlcpy(request.tenant, sandbox->tenant, NAME_SIZE);

    LinkCall outer = {call->op, &node_request_schema, &request, CALL_TIMEOUT_MS, call->messages};
    return call_node(execution.node, &outer, &reply, error) &&
           (!call->reply_schema ||
            message_decode(call->reply_schema, buffer_bytes(&reply), call->reply) ||
            fail(error, STATUS_DISCONNECTED, "this release cannot read the node's reply"));
}

bool nodes_call_any(const LinkCall *call, Buffer *reply, GError **error)
{
    return call_node(NULL, call, reply, error);
}

bool nodes_call_about(const Placement *placement, const char *tenant, const char *id, NodeOp op,
                      GError **error)
{
    Sandbox subject = {0};
    scheduler_assign(placement, &subject.execution);
    g_strlcpy(subject.execution.sandbox, id, NAME_SIZE);
    g_strlcpy(subject.tenant, tenant, NAME_SIZE);
    return nodes_call(&subject, &(NodeCall){op}, error);
}

bool nodes_resize_pool(const char *id, uint32_t size, GError **error)
{
    return call_node(id,
                     &(LinkCall){NODE_POOL, &node_pool_schema, &(NodePool){size}, CALL_TIMEOUT_MS},
                     NULL, error);
}
