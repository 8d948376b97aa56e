#include "base/resolve.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/containers.h"

/* Outlives a cancelled resolver, because getaddrinfo cannot be interrupted. */
struct lookup {
    uv_getaddrinfo_t request;
    struct resolver *resolver;
};

static void finish(struct job *job)
{
    struct resolver *resolver = CONTAINER_OF(job, struct resolver, finish);
    resolver->done(resolver);
}

static void on_answer(uv_getaddrinfo_t *request, int status, struct addrinfo *answers)
{
    struct lookup *lookup = CONTAINER_OF(request, struct lookup, request);
    struct resolver *resolver = lookup->resolver;
    if (resolver) {
        resolver->lookup = NULL;
        resolver->status = status;
        for (struct addrinfo *a = answers; a && resolver->count < RESOLVE_LIMIT; a = a->ai_next)
            memcpy(&resolver->endpoints[resolver->count++], a->ai_addr, a->ai_addrlen);
        loop_defer(resolver->loop, &resolver->finish, finish);
    }
    uv_freeaddrinfo(answers);
    free(lookup);
}

static int look_up(struct resolver *resolver, const struct address *address)
{
    struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return UV_ENOMEM;
    lookup->resolver = resolver;
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int status = uv_getaddrinfo(&resolver->loop->uv, &lookup->request, on_answer, address->host,
                                port, &hints);
    if (status < 0)
        free(lookup);
    else
        resolver->lookup = lookup;
    return status;
}

void resolver_start(struct resolver *resolver, struct loop *loop, const struct address *address,
                    void (*done)(struct resolver *))
{
    resolver_cancel(resolver);
    *resolver = (struct resolver){.done = done, .loop = loop};
    if (uv_ip4_addr(address->host, address->port, &resolver->endpoints[0].v4) == 0 ||
        uv_ip6_addr(address->host, address->port, &resolver->endpoints[0].v6) == 0)
        resolver->count = 1;
    else
        resolver->status = look_up(resolver, address);
    if (!resolver->lookup)
        loop_defer(loop, &resolver->finish, finish);
}

void resolver_cancel(struct resolver *resolver)
{
    if (resolver->lookup) {
        resolver->lookup->resolver = NULL;
        uv_cancel((uv_req_t *)&resolver->lookup->request);
        resolver->lookup = NULL;
    }
    loop_cancel(resolver->loop, &resolver->finish);
}
