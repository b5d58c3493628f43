#include "wire/execution.h"

bool execution_equal(const Execution *a, const Execution *b)
{
    return strcmp(a->sandbox, b->sandbox) == 0 && a->generation == b->generation &&
           strcmp(a->node, b->node) == 0 && strcmp(a->substrate, b->substrate) == 0 &&
           a->activation == b->activation;
}

bool name_is_valid(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return length > 0 && length < NAME_SIZE && name[length] == '\0' && name[0] != '-';
}
