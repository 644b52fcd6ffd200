/*
 * A program with a registration cache of its own. It misses an munmap, unless it is given the
 * argument `careful`. It checks no data, so by itself it succeeds either way.
 */
#include "client.h"

#include <sys/mman.h>

enum { BYTES = 65536, KEY = 1 };

static struct {
    void *start;
    struct fid_mr *region;
} cache;

/* The function that a finding should name. */
__attribute__((noinline)) struct fid_mr *look_up_or_register(struct node *node, void *start)
{
    if (cache.start != start) {
        OK(fi_mr_reg(node->domain, start, BYTES, FI_WRITE, 0, KEY, 0, &cache.region, NULL));
        cache.start = start;
    }
    return cache.region;
}

static void forget(void)
{
    OK(fi_close(&cache.region->fid));
    cache.start = NULL;
}

int main(int count, char **arguments)
{
    bool is_careful = count > 1 && !strcmp(arguments[1], "careful");
    static char target[BYTES];
    struct pair p = open_pair((struct options){.caps = FI_RMA});
    struct fid_mr *region = expose(&p.b, target, BYTES, FI_REMOTE_WRITE, KEY);
    char *buffer = NULL;
    for (unsigned round = 0; round < 2; round++) {
        if (buffer)
            OK(munmap(buffer, BYTES));
        buffer = mmap(buffer, BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (buffer ? MAP_FIXED_NOREPLACE : 0), -1, 0);
        CHECK(buffer != MAP_FAILED);
        void *descriptor = fi_mr_desc(look_up_or_register(&p.a, fill(buffer, BYTES, round)));
        POST(&p.a, fi_write(p.a.ep, buffer, BYTES, descriptor, p.to_b, 0, KEY, NULL));
        completion(p.a.tx);
        if (is_careful || round == 1)
            forget();
    }
    OK(fi_close(&region->fid));
    close_pair(&p);
    puts("done");
    return EXIT_SUCCESS;
}
