#include "input.h"

#include <sys/param.h>

#include "base/buffer.h"

static struct buffer copies; /* pointers */

void fail_requirement(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
    abort();
}

static struct span take_front(struct span *input, size_t size)
{
    struct span front = {input->data, MIN(size, input->size)};
    *input = (struct span){input->data + front.size, input->size - front.size};
    return front;
}

unsigned next_byte(struct span *input)
{
    struct span front = take_front(input, 1);
    return front.size ? (unsigned char)front.data[0] : 0;
}

struct span next_text(struct span *input)
{
    return take_front(input, next_byte(input));
}

static char *copy(struct span text, size_t extra)
{
    char *memory = calloc(1, text.size + extra);
    REQUIRE(memory && buffer_append(&copies, &memory, sizeof memory));
    return memcpy(memory, text.data, text.size);
}

struct span next_field(struct span *input, char separator)
{
    const char *end = memchr(input->data, separator, input->size);
    struct span field = take_front(input, end ? (size_t)(end - input->data) : input->size);
    take_front(input, 1);
    return (struct span){copy(field, 0), field.size};
}

char *as_string(struct span text)
{
    return copy(text, 1);
}

void require_error(const struct error *error, const char *code)
{
    REQUIRE(error_is(error, code));
    REQUIRE(error->message[0] && memchr(error->message, '\0', sizeof error->message));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz((struct span){(const char *)data, size});
    for (char *memory; buffer_size(&copies) > 0; buffer_consume(&copies, sizeof memory)) {
        memcpy(&memory, buffer_data(&copies), sizeof memory);
        free(memory);
    }
    return 0;
}
