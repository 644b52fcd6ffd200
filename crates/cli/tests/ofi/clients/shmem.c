/*
 * The way a SHMEM library works. Each process registers its static data, its stack and its heap
 * under keys that all have agreed on, so only names are exchanged. Writes are counted and never
 * completed one by one, and a fence orders a flag behind its data.
 *
 * Process 0 is a target that only spins on its own memory: it makes no call until it is told to.
 */
#include "client.h"

#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>

enum { PROCESSES = 4, WRITERS = PROCESSES - 1, ROUNDS = 20, BLOCK = 40000 };
enum segment { STATIC_DATA, STACK, HEAP, SEGMENTS };

/* What each segment holds. */
struct symmetric {
    _Atomic uint64_t round_written[PROCESSES], round_checked, tickets, writers_done;
    char blocks[PROCESSES][BLOCK];
};

/* Stands in for the launcher. */
struct launcher {
    char names[PROCESSES][NAME_BYTES];
    atomic_int started, finished;
};

static struct symmetric static_data;
static struct node node;
static uint64_t posted;

static uint64_t key_of(enum segment segment)
{
    return 100 + segment;
}

static unsigned seed_of(int writer, enum segment segment, uint64_t round)
{
    return (round * PROCESSES + writer) * SEGMENTS + segment;
}

static void quiet(void)
{
    OK(fi_cntr_wait(node.counter, posted, PATIENCE_MS));
}

static void put(enum segment segment, size_t offset, void *source, size_t bytes, uint64_t flags)
{
    struct iovec from = {source, bytes};
    struct fi_rma_iov into = {offset, bytes, key_of(segment)};
    struct fi_msg_rma message = {
        .msg_iov = &from, .iov_count = 1, .addr = 0, .rma_iov = &into, .rma_iov_count = 1};
    POST(&node, fi_writemsg(node.ep, &message, flags));
    posted++;
}

static uint64_t get_word(enum segment segment, size_t offset)
{
    uint64_t word;
    POST(&node, fi_read(node.ep, &word, sizeof word, NULL, 0, offset, key_of(segment), NULL));
    posted++;
    quiet();
    return word;
}

static uint64_t fetch_increment(enum segment segment, size_t offset)
{
    uint64_t one = 1, old;
    POST(&node, fi_fetch_atomic(node.ep, &one, 1, NULL, &old, NULL, 0, offset, key_of(segment),
                                FI_UINT64, FI_SUM, NULL));
    posted++;
    quiet();
    return old;
}

static void write_rounds(int me, struct symmetric **own)
{
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        for (enum segment segment = 0; segment < SEGMENTS; segment++)
            put(segment, offsetof(struct symmetric, blocks[me]),
                fill(own[segment]->blocks[me], BLOCK, seed_of(me, segment, round)), BLOCK, 0);
        put(STACK, offsetof(struct symmetric, round_written[me]), &round, sizeof round,
            FI_FENCE | FI_INJECT);
        uint64_t ticket = fetch_increment(HEAP, offsetof(struct symmetric, tickets));
        CHECK(ticket + WRITERS >= (round - 1) * WRITERS && ticket < round * WRITERS);
        AWAIT(get_word(STATIC_DATA, offsetof(struct symmetric, round_checked)) == round);
    }
    fetch_increment(STATIC_DATA, offsetof(struct symmetric, writers_done));
    CHECK(fi_cntr_read(node.counter) == posted && is_empty(node.tx));
}

static void spin_through_rounds(struct symmetric **own)
{
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        for (int writer = 1; writer < PROCESSES; writer++) {
            AWAIT(own[STACK]->round_written[writer] == round);
            for (enum segment segment = 0; segment < SEGMENTS; segment++)
                CHECK(holds(own[segment]->blocks[writer], BLOCK, seed_of(writer, segment, round)));
        }
        AWAIT(own[HEAP]->tickets == round * WRITERS);
        static_data.round_checked = round;
    }
    AWAIT(static_data.writers_done == WRITERS);
}

static void take_part(int me, struct launcher *launcher)
{
    struct symmetric stack = {0};
    struct symmetric *own[SEGMENTS] = {&static_data, &stack, calloc(1, sizeof stack)};
    node = open_node((struct options){.caps = FI_RMA | FI_ATOMIC | FI_FENCE,
                                      .bind_flags = FI_SELECTIVE_COMPLETION,
                                      .counted = FI_READ | FI_WRITE});
    struct fid_mr *regions[SEGMENTS];
    for (enum segment segment = 0; segment < SEGMENTS; segment++)
        regions[segment] = expose(&node, own[segment], sizeof stack,
                                  FI_REMOTE_READ | FI_REMOTE_WRITE, key_of(segment));
    memcpy(launcher->names[me], node.name, NAME_BYTES);
    launcher->started++;
    AWAIT(launcher->started == PROCESSES);
    for (int process = 0; process < PROCESSES; process++)
        EQUAL(insert(&node, launcher->names[process]), process);

    if (me == 0)
        spin_through_rounds(own);
    else
        write_rounds(me, own);

    launcher->finished++;
    AWAIT(launcher->finished == PROCESSES);
    for (enum segment segment = 0; segment < SEGMENTS; segment++)
        OK(fi_close(&regions[segment]->fid));
    close_node(&node);
}

int main(void)
{
    struct launcher *launcher =
        mmap(NULL, sizeof *launcher, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(launcher != MAP_FAILED);
    for (int process = 0; process < PROCESSES; process++)
        if (fork() == 0) {
            take_part(process, launcher);
            return EXIT_SUCCESS;
        }
    for (int process = 0, status; process < PROCESSES; process++)
        CHECK(wait(&status) > 0 && status == 0);
    printf("%d bytes\n", ROUNDS * WRITERS * SEGMENTS * BLOCK);
    return EXIT_SUCCESS;
}
