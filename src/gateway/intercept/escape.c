#include "gateway/intercept/escape.h"

#include <glib.h>
#include <stdio.h>

#define LONGEST_ENTITY sizeof "&#x10ffff;"
#define JSON_UNIT_SIZE (sizeof "\\u0000" - 1)

/* What one escape stands for. */
typedef struct {
    char bytes[6];
    size_t size, escaped_size;
} Unit;

static EscapeMatch byte_unit(Unit *unit, uint32_t byte, size_t escaped_size)
{
    *unit = (Unit){{(char)byte}, 1, escaped_size};
    return ESCAPE_MATCHES;
}

static EscapeMatch character_unit(Unit *unit, gunichar character, size_t escaped_size)
{
    unit->size = (size_t)g_unichar_to_utf8(character, unit->bytes);
    unit->escaped_size = escaped_size;
    return ESCAPE_MATCHES;
}

/* Reads a number in the form of `shape`, where each '#' is a hexadecimal digit. */
static EscapeMatch read_number(Bytes text, const char *shape, uint32_t *number)
{
    *number = 0;
    for (size_t i = 0; shape[i]; i++) {
        if (i == text.size)
            return ESCAPE_UNDECIDED;
        char byte = (char)text.data[i];
        if (shape[i] == '#' ? !g_ascii_isxdigit(byte) : byte != shape[i])
            return ESCAPE_DIFFERS;
        if (shape[i] == '#')
            *number = *number << 4 | (uint32_t)g_ascii_xdigit_value(byte);
    }
    return ESCAPE_MATCHES;
}

static EscapeMatch read_url_escape(Bytes text, Unit *unit)
{
    uint32_t byte;
    EscapeMatch result = read_number(text, "%##", &byte);
    return result == ESCAPE_MATCHES ? byte_unit(unit, byte, strlen("%##")) : result;
}

static EscapeMatch read_json_escape(Bytes text, Unit *unit)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = text.size > 1 && text.data[1] ? strchr(letters, text.data[1]) : NULL;
    if (letter)
        return byte_unit(unit, (uint8_t)meanings[letter - letters], 2);

    uint32_t code;
    EscapeMatch result = read_number(text, "\\u####", &code);
    if (result != ESCAPE_MATCHES)
        return result;
    if ((code & 0xfc00) != 0xd800)
        return character_unit(unit, code, JSON_UNIT_SIZE);
    result = read_number(text, "\\u####\\u####", &code);
    gunichar paired = 0x10000 + ((code >> 16 & 0x3ff) << 10 | (code & 0x3ff));
    return result == ESCAPE_MATCHES ? character_unit(unit, paired, 2 * JSON_UNIT_SIZE) : result;
}

static EscapeMatch read_html_escape(Bytes text, Unit *unit)
{
    static const struct {
        const char *name;
        char meaning;
    } entities[] = {{"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}};

    char name[LONGEST_ENTITY] = {0};
    size_t end = 1;
    for (; end < MIN(text.size, sizeof name); end++) {
        if (!g_ascii_isalnum(text.data[end]) && text.data[end] != '#')
            break;
        name[end - 1] = (char)text.data[end];
    }
    if (end == text.size)
        return ESCAPE_UNDECIDED;
    if (text.data[end] != ';')
        return ESCAPE_DIFFERS;
    for (size_t i = 0; i < G_N_ELEMENTS(entities); i++)
        if (g_str_equal(name, entities[i].name))
            return byte_unit(unit, (uint8_t)entities[i].meaning, end + 1);

    guint64 code;
    bool hexadecimal = g_ascii_tolower(name[1]) == 'x';
    if (name[0] != '#' || !g_ascii_string_to_unsigned(name + 1 + hexadecimal, hexadecimal ? 16 : 10,
                                                      0, 0x10ffff, &code, NULL))
        return ESCAPE_DIFFERS;
    return character_unit(unit, (gunichar)code, end + 1);
}

static EscapeMatch read_unit(Escaping escaping, Bytes text, Unit *unit)
{
    if (text.size == 0)
        return ESCAPE_UNDECIDED;
    if (text.data[0] != escaping)
        return byte_unit(unit, text.data[0], 1);
    if (escaping == ESCAPING_URL)
        return read_url_escape(text, unit);
    return escaping == ESCAPING_JSON ? read_json_escape(text, unit) : read_html_escape(text, unit);
}

EscapeMatch escape_match(Escaping escaping, Bytes text, Bytes wanted, size_t *size)
{
    *size = 0;
    for (size_t matched = 0; matched < wanted.size;) {
        Unit unit;
        EscapeMatch result = read_unit(escaping, bytes_after(text, *size), &unit);
        if (result != ESCAPE_MATCHES)
            return result;
        if (escaping == ESCAPING_URL && text.data[*size] == '+' && wanted.data[matched] == ' ')
            unit.bytes[0] = ' ';
        if (unit.size > wanted.size - matched ||
            memcmp(unit.bytes, wanted.data + matched, unit.size) != 0)
            return ESCAPE_DIFFERS;
        matched += unit.size;
        *size += unit.escaped_size;
    }
    return ESCAPE_MATCHES;
}

bool escape_equal(Escaping escaping, Bytes text, const char *wanted)
{
    size_t size;
    return escape_match(escaping, text, bytes_of_text(wanted), &size) == ESCAPE_MATCHES &&
           size == text.size;
}

void escape_append(Escaping escaping, const char *text, Buffer *output)
{
    for (; *text; text++) {
        char piece[JSON_UNIT_SIZE + 1] = {*text};
        if (escaping == ESCAPING_URL && !g_ascii_isalnum(*text) && !strchr("-._~", *text))
            snprintf(piece, sizeof piece, "%%%02X", (uint8_t)*text);
        else if (escaping == ESCAPING_JSON && (g_ascii_iscntrl(*text) || strchr("\"\\", *text)))
            snprintf(piece, sizeof piece, "\\u%04x", (uint8_t)*text);
        buffer_append(output, bytes_of_text(piece));
    }
}
