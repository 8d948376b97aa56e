/* Intrusive lists and hash tables, and the way back from a member to its owner. */
#pragma once

#include <stddef.h>

/* uthash exits the process when it cannot allocate, unless told otherwise. Check HASH_ADDED. */
#define HASH_NONFATAL_OOM 1
#include <uthash.h>
#include <utlist.h>

#define HASH_ADDED(item) ((item)->hh.tbl != NULL)

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
