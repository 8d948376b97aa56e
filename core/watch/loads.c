#include "watch/loads.h"

#include "base/containers.h"

/* A key, such as a room, for which some member has a load. */
struct load_key {
    struct heap heap; /* the tallies of the members that are in the overall heap */
    size_t tally_count;
    UT_hash_handle hh;
    char name[];
};

/* One member's load for one key. There is none for a load of zero. */
struct tally {
    struct ranked ranked;
    struct load_key *key;
    struct tally *prev, *next; /* among the guesses, if the member did not report it */
    UT_hash_handle hh;
};

/* Equal loads take turns. */
static bool precedes(const struct ranked *a, const struct ranked *b)
{
    if (a->amount != b->amount)
        return a->amount < b->amount;
    if (a->last_pick != b->last_pick)
        return a->last_pick < b->last_pick;
    return strcmp(a->load->id, b->load->id) < 0;
}

static bool heap_reserve(struct heap *heap, size_t count)
{
    if (count < heap->capacity)
        return true;
    struct ranked **entries = reallocarray(heap->entries, 2 * count, sizeof(struct ranked *));
    if (!entries)
        return false;
    heap->entries = entries;
    heap->capacity = 2 * count;
    return true;
}

static void heap_put(struct heap *heap, struct ranked *entry, size_t place)
{
    heap->entries[place] = entry;
    entry->place = place;
}

/* Puts the entry where it belongs, starting from a vacant place. */
static void heap_settle(struct heap *heap, struct ranked *entry, size_t place)
{
    struct ranked **entries = heap->entries;
    for (; place > 1 && precedes(entry, entries[place / 2]); place /= 2)
        heap_put(heap, entries[place / 2], place);
    for (size_t child; (child = 2 * place) <= heap->count; place = child) {
        if (child < heap->count && precedes(entries[child + 1], entries[child]))
            child++;
        if (!precedes(entries[child], entry))
            break;
        heap_put(heap, entries[child], place);
    }
    heap_put(heap, entry, place);
}

/* Adds the entry, or moves it after a change. Its room has been reserved. */
static void heap_rank(struct heap *heap, struct ranked *entry)
{
    heap_settle(heap, entry, entry->place ? entry->place : ++heap->count);
}

static void heap_remove(struct heap *heap, struct ranked *entry)
{
    if (!entry->place)
        return;
    struct ranked *last = heap->entries[heap->count--];
    if (last != entry)
        heap_settle(heap, last, entry->place);
    entry->place = 0;
}

static struct load_key *find_key(const struct loads *loads, struct span name)
{
    struct load_key *key;
    HASH_FIND(hh, loads->keys, name.data, name.size, key);
    return key;
}

static struct load_key *add_key(struct loads *loads, struct span name)
{
    struct load_key *key = calloc(1, sizeof *key + name.size);
    if (!key)
        return NULL;
    memcpy(key->name, name.data, name.size);
    HASH_ADD_KEYPTR(hh, loads->keys, key->name, name.size, key);
    if (HASH_ADDED(key))
        return key;
    free(key);
    return NULL;
}

static void drop_key_if_unused(struct loads *loads, struct load_key *key)
{
    if (key->tally_count > 0)
        return;
    HASH_DELETE(hh, loads->keys, key);
    free(key->heap.entries);
    free(key);
}

static struct tally *find_tally(const struct load *load, const struct load_key *key)
{
    struct tally *tally;
    HASH_FIND_BYHASHVALUE(hh, load->tallies, &key, sizeof(void *), key->hh.hashv, tally);
    return tally;
}

/* Returns the member's tally for the key, which starts at zero, or NULL without memory. */
static struct tally *ensure_tally(struct loads *loads, struct load *load, struct span name)
{
    struct load_key *key = find_key(loads, name);
    if (!key && !(key = add_key(loads, name)))
        return NULL;
    struct tally *tally = find_tally(load, key);
    if (tally)
        return tally;
    if (heap_reserve(&key->heap, key->tally_count + 1) && (tally = malloc(sizeof *tally))) {
        *tally = (struct tally){.ranked = {.load = load}, .key = key};
        HASH_ADD_BYHASHVALUE(hh, load->tallies, key, sizeof(void *), key->hh.hashv, tally);
        if (HASH_ADDED(tally)) {
            key->tally_count++;
            return tally;
        }
    }
    free(tally);
    drop_key_if_unused(loads, key);
    return NULL;
}

static void drop_tally(struct loads *loads, struct tally *tally)
{
    struct load_key *key = tally->key;
    heap_remove(&key->heap, &tally->ranked);
    HASH_DELETE(hh, tally->ranked.load->tallies, tally);
    if (tally->prev) {
        DL_DELETE(loads->guesses, tally);
        loads->guess_count--;
    }
    free(tally);
    key->tally_count--;
    drop_key_if_unused(loads, key);
}

static void forget(struct loads *loads, struct load *load)
{
    heap_remove(&loads->overall, &load->overall);
    struct tally *tally, *next;
    HASH_ITER (hh, load->tallies, tally, next)
        drop_tally(loads, tally);
}

bool loads_add(struct loads *loads, struct load *load, const char *id)
{
    if (!heap_reserve(&loads->overall, loads->member_count + 1))
        return false;
    loads->member_count++;
    *load = (struct load){.id = id, .overall = {.load = load}};
    return true;
}

void loads_remove(struct loads *loads, struct load *load)
{
    forget(loads, load);
    loads->member_count--;
}

bool loads_report(struct loads *loads, struct load *load, json_t *report, double capacity)
{
    forget(loads, load);
    load->capacity = capacity;
    load->overall.amount = json_number_value(report);
    const char *name;
    json_t *amount;
    json_object_foreach (report, name, amount) {
        if (json_number_value(amount) == 0)
            continue;
        struct tally *tally = ensure_tally(loads, load, span_of(name));
        if (!tally)
            return false;
        tally->ranked.amount = json_number_value(amount);
        load->overall.amount += tally->ranked.amount;
    }
    return true;
}

void loads_offer(struct loads *loads, struct load *load, bool offered)
{
    offered = offered && load->overall.amount < load->capacity;
    if (offered == (load->overall.place != 0))
        return;
    void (*apply)(struct heap *, struct ranked *) = offered ? heap_rank : heap_remove;
    apply(&loads->overall, &load->overall);
    for (struct tally *tally = load->tallies; tally; tally = tally->hh.next)
        apply(&tally->key->heap, &tally->ranked);
}

/* The first at or below a place in the heap that has no tally for the key, if it precedes `best`.
 */
static const struct ranked *first_without(const struct heap *heap, size_t place,
                                          const struct load_key *key, const struct ranked *best)
{
    if (place > heap->count || (best && !precedes(heap->entries[place], best)))
        return best;
    if (!find_tally(heap->entries[place]->load, key))
        return heap->entries[place];
    return first_without(heap, 2 * place + 1, key, first_without(heap, 2 * place, key, best));
}

struct load *loads_least(const struct loads *loads, const struct span *name, double *amount)
{
    const struct heap *heap = &loads->overall;
    if (heap->count == 0)
        return NULL;
    const struct load_key *key = name ? find_key(loads, *name) : NULL;
    if (name && (!key || key->heap.count < heap->count)) {
        *amount = 0;
        return (key ? first_without(heap, 1, key, NULL) : heap->entries[1])->load;
    }
    const struct ranked *least = (key ? &key->heap : heap)->entries[1];
    *amount = least->amount;
    return least->load;
}

static void raise_by_one(struct loads *loads, struct heap *heap, struct ranked *entry)
{
    entry->amount++;
    entry->last_pick = ++loads->picks;
    heap_rank(heap, entry);
}

bool loads_count_pick(struct loads *loads, struct load *load, const struct span *name)
{
    if (name) {
        struct tally *tally = ensure_tally(loads, load, *name);
        if (!tally)
            return false;
        if (tally->ranked.amount == 0) {
            DL_APPEND(loads->guesses, tally);
            loads->guess_count++;
        }
        raise_by_one(loads, &tally->key->heap, &tally->ranked);
        if (loads->guess_count > LOADS_GUESS_LIMIT)
            drop_tally(loads, loads->guesses);
    }
    raise_by_one(loads, &loads->overall, &load->overall);
    loads_offer(loads, load, true);
    return true;
}

void loads_free(struct loads *loads)
{
    free(loads->overall.entries);
}
