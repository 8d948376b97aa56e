#include "redis/words.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

bool word_is(struct span word, const char *text)
{
    return word.size == strlen(text) && memcmp(word.data, text, word.size) == 0;
}

bool word_is_any_case(struct span word, const char *text)
{
    return word.size == strlen(text) && strncasecmp(word.data, text, word.size) == 0;
}

bool words_contain(struct span text, const char *part)
{
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

bool words_skip(struct span *text, const char *prefix)
{
    size_t size = strlen(prefix);
    if (text->size < size || memcmp(text->data, prefix, size) != 0)
        return false;
    *text = (struct span){text->data + size, text->size - size};
    return true;
}

struct span words_shift(struct span *text, char separator)
{
    const char *found = memchr(text->data, separator, text->size);
    struct span word = {text->data, found ? (size_t)(found - text->data) : text->size};
    size_t taken = word.size + (found != NULL);
    *text = (struct span){text->data + taken, text->size - taken};
    return word;
}

struct span words_pop(struct span *text, char separator)
{
    const char *found = memrchr(text->data, separator, text->size);
    const char *start = found ? found + 1 : text->data;
    struct span word = {start, (size_t)(text->data + text->size - start)};
    text->size = found ? (size_t)(found - text->data) : 0;
    return word;
}

bool word_to_number(struct span word, uint64_t most, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < word.size; i++)
        if (!isdigit((unsigned char)word.data[i]) || __builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, word.data[i] - '0', number))
            return false;
    return word.size > 0 && *number <= most;
}

bool word_to_address(struct span host, uint64_t port, struct address *address)
{
    if (host.size == 0 || host.size >= sizeof address->host || port == 0 || port > UINT16_MAX)
        return false;
    for (size_t i = 0; i < host.size; i++)
        if (!isalnum((unsigned char)host.data[i]) &&
            (host.data[i] == '\0' || !strchr(".-_:%", host.data[i])))
            return false;
    memcpy(address->host, host.data, host.size);
    address->host[host.size] = '\0';
    address->port = (uint16_t)port;
    return true;
}

bool same_address(const struct address *a, const struct address *b)
{
    return a->port == b->port && strcasecmp(a->host, b->host) == 0;
}
