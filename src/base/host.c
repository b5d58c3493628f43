#include "base/host.h"

#define MAX_LABEL_SIZE 63
#define DIGITS "0123456789"

bool host_is_name(const char *text)
{
    if (strlen(text) >= HOST_SIZE)
        return false;
    for (const char *label = text;;) {
        size_t size = strspn(label, "abcdefghijklmnopqrstuvwxyz-_" DIGITS);
        if (size == 0 || size > MAX_LABEL_SIZE)
            return false;
        /* To inet_aton(), and so to many a proxy, 127.1 and 0x7f000001 are addresses. */
        if (label[size] != '.')
            return !label[size] && strspn(label, DIGITS) < size && !g_str_has_prefix(label, "0x");
        label += size + 1;
    }
}

bool host_normalise(Bytes text, char name[HOST_SIZE])
{
    if (text.size > 0 && text.data[text.size - 1] == '.')
        text.size--;
    size_t size = text.size < HOST_SIZE ? text.size : 0;
    for (size_t i = 0; i < size; i++)
        name[i] = g_ascii_tolower((char)text.data[i]);
    name[size] = '\0';
    if (strlen(name) == size && host_is_name(name))
        return true;
    *name = '\0';
    return false;
}

bool host_is_pattern(const char *text)
{
    return g_str_equal(text, "*") || host_is_name(g_str_has_prefix(text, "*.") ? text + 2 : text);
}

bool host_matches(const char *pattern, const char *name)
{
    return *name &&
           (*pattern == '*' ? g_str_has_suffix(name, pattern + 1) : g_str_equal(name, pattern));
}

char *host_split_port(const char *text, uint16_t *port)
{
    const char *end = strchr(text, ':'), *rest = end;
    if (*text == '[') {
        if (!(end = strchr(++text, ']')))
            return NULL;
        rest = end + 1;
    } else if (!end || strchr(end + 1, ':')) {
        end = rest = text + strlen(text);
    }

    guint64 number = 0;
    if (*rest &&
        (*rest != ':' || !g_ascii_string_to_unsigned(rest + 1, 10, 1, UINT16_MAX, &number, NULL)))
        return NULL;
    *port = (uint16_t)number;
    return g_strndup(text, (size_t)(end - text));
}

char *host_join_port(const char *host, uint16_t port)
{
    return g_strdup_printf(strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
}

GStrv host_split_list(const char *text)
{
    GStrv items = g_strsplit_set(text, ", \t", 0), kept = items;
    for (GStrv item = items; *item; item++) {
        if (**item)
            *kept++ = *item;
        else
            g_free(*item);
    }
    *kept = NULL;
    return items;
}
