/* The log: one line an event on standard error, as text or JSON. Any thread may call it. */
#pragma once

#include "base/text.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARN,
    LOG_LEVEL_ERROR,
    LOG_LEVEL_OFF
};

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON
};

/* NULL-terminated, in the order of the enums. */
extern const char *const log_level_names[];
extern const char *const log_format_names[];

/* The least level that is written; warn at first. */
enum log_level log_get_level(void);
void log_set_level(enum log_level level);
enum log_format log_get_format(void);
void log_set_format(enum log_format format);

/* For the core. Never blocks: while standard error is full, lines are dropped and counted, since a
 * stuck log reader must not stop the heartbeats. */
__attribute__((format(printf, 2, 3))) void log_printf(enum log_level level, const char *format,
                                                      ...);

#define log_debug(...) log_printf(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_printf(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_printf(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_printf(LOG_LEVEL_ERROR, __VA_ARGS__)

/* For the Lua thread: may block, and drops nothing. `traceback` may be NULL. */
void log_message(enum log_level level, struct span message, const char *traceback);
