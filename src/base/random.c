#include "base/random.h"

#include <stdlib.h>

void random_fill(void *memory, size_t size)
{
    arc4random_buf(memory, size);
}

uint64_t random_id(void)
{
    uint64_t id;
    random_fill(&id, sizeof id);
    return id ? id : 1;
}

void random_name(char *name, size_t length)
{
    static const char alphabet[] = "abcdefghijkmnpqrstuvwxyz23456789";
    random_fill(name, length);
    for (size_t i = 0; i < length; i++)
        name[i] = alphabet[(unsigned char)name[i] % (sizeof alphabet - 1)];
    name[length] = '\0';
}
