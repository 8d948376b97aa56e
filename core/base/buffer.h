/* A growable queue of bytes. Zeroed, it is empty. Appending and consuming take amortised time in
 * proportion to the bytes moved. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct buffer {
    char *memory;
    size_t start, end, capacity;
};

static inline char *buffer_data(const struct buffer *buffer)
{
    return buffer->memory ? buffer->memory + buffer->start : NULL;
}

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Returns room for `size` more bytes, or NULL without memory. buffer_commit keeps what was put
 * there. */
char *buffer_reserve(struct buffer *buffer, size_t size);

static inline void buffer_commit(struct buffer *buffer, size_t size)
{
    buffer->end += size;
}

/* Returns false without memory. */
bool buffer_append(struct buffer *buffer, const void *bytes, size_t size);

/* Drops bytes from the front. A buffer that grew large gives its memory back once it is empty. */
void buffer_consume(struct buffer *buffer, size_t size);

void buffer_free(struct buffer *buffer);
