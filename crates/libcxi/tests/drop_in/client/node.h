/* One process's objects, and the use of their rings by plain loads and stores. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "interface.h"

#define EXPECT(actual, wanted) expect(actual, wanted, #actual, __LINE__)
#define MUST(call) EXPECT(call, 0)

enum { NETWORK = 10, PROCESS = 5, MEMORY_BYTES = 1 << 16, RING_BYTES = 4096 };

struct node {
    struct cxil_dev *device;
    struct cxil_lni *lni;
    struct cxi_cp *profile;
    struct cxil_domain *domain;
    struct cxil_wait_obj *wait;
    struct cxi_md *md;
    struct cxi_eq *events;
    struct cxi_cq *transmit, *triggered, *target;
    struct cxi_ct *count;
    struct cxil_pte *portal;
    struct cxil_pte_map *route;
    uint8_t *memory;
    uint64_t write_back;
};

/* A command or an event. */
struct words { uint64_t at[16]; };

static void expect(int64_t actual, int64_t wanted, const char *what, int line) {
    if (actual != wanted) {
        fprintf(stderr, "line %d: %s is %ld, not %ld\n", line, what, actual, wanted);
        exit(1);
    }
}

static int outcome_of(pid_t child) {
    int status;
    EXPECT(waitpid(child, &status, 0), child);
    return status;
}

static void set(struct words *words, unsigned bit, uint64_t value) {
    words->at[bit / 64] |= value << bit % 64;
}

static uint64_t get(const struct words *words, unsigned bit, unsigned width) {
    return words->at[bit / 64] >> bit % 64 & ~0ull >> (64 - width);
}

static void *pages(size_t bytes, int protection) {
    return mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static struct cxi_cq *command_queue(struct node *node, uint32_t flags) {
    struct cxi_cq *queue;
    struct cxi_cq_alloc_opts options = {.count = 64, .flags = flags};
    MUST(cxil_alloc_cmdq(node->lni, node->events, &options, &queue));
    return queue;
}

/* The event ring lies behind the node's data, in the same mapping. */
static void open_node(struct node *node) {
    uint64_t options = PTE_MATCHING;
    node->memory = pages(MEMORY_BYTES + RING_BYTES, PROT_READ | PROT_WRITE);
    struct cxi_eq_attr ring = {
        .queue = memset(node->memory + MEMORY_BYTES, 0xff, RING_BYTES),
        .queue_len = RING_BYTES,
        .flags = EQ_TARGET_LONG,
    };
    MUST(cxil_open_device(0, &node->device));
    MUST(cxil_alloc_lni(node->device, &node->lni, DEFAULT_SERVICE));
    MUST(cxil_alloc_trig_cp(node->lni, NETWORK, BEST_EFFORT, 0, TRIG_LCID, &node->profile));
    MUST(cxil_alloc_domain(node->lni, NETWORK, PROCESS, &node->domain));
    MUST(cxil_map(node->lni, node->memory, MEMORY_BYTES + RING_BYTES,
                  MAP_PIN | MAP_READ | MAP_WRITE, NULL, &node->md));
    MUST(cxil_alloc_wait_obj(node->lni, &node->wait));
    MUST(cxil_alloc_evtq(node->lni, node->md, &ring, node->wait, NULL, &node->events));
    node->transmit = command_queue(node, CQ_TRANSMIT);
    node->triggered = command_queue(node, CQ_TRANSMIT | CQ_TRIGGERED);
    node->target = command_queue(node, 0);
    node->write_back = 0;
    MUST(cxil_alloc_ct(node->lni, &node->write_back, &node->count));
    MUST(cxil_alloc_pte(node->lni, node->events, &options, &node->portal));
    MUST(cxil_map_pte(node->portal, node->domain, 0, false, &node->route));
}

static void close_node(struct node *node) {
    MUST(cxil_unmap_pte(node->route));
    MUST(cxil_destroy_pte(node->portal));
    MUST(cxil_destroy_ct(node->count));
    MUST(cxil_destroy_cmdq(node->target));
    MUST(cxil_destroy_cmdq(node->triggered));
    MUST(cxil_destroy_cmdq(node->transmit));
    MUST(cxil_destroy_evtq(node->events));
    MUST(cxil_destroy_wait_obj(node->wait));
    MUST(cxil_unmap(node->md));
    MUST(cxil_destroy_domain(node->domain));
    MUST(cxil_destroy_cp(node->profile));
    MUST(cxil_destroy_lni(node->lni));
    cxil_close_device(node->device);
}

static void store(struct cxi_cq *queue, const void *command, unsigned halves) {
    memcpy(queue->cmds32 + 32 * queue->wp32, command, 32 * halves);
    queue->wp32 = queue->wp32 + halves == queue->size32 ? 8 : queue->wp32 + halves;
}

/* Each command is awaited before many follow, so the ring always has room. */
static void push(struct cxi_cq *queue, struct words command) {
    unsigned halves = 1 << get(&command, 2, 2);
    struct words padding = {{get(&command, 0, 2) == 2 ? 0x06 : 0}};
    if (queue->wp32 % halves)
        store(queue, &padding, 2);
    store(queue, &command, halves);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static void launch(struct cxi_cq *queue, struct words command) {
    push(queue, command);
    __atomic_store_n(&queue->hw_wp32, queue->wp32, __ATOMIC_RELEASE);
    *queue->wp_addr = queue->wp32 / 2;
}

/* A copy of a one-slot command stands in for the write pointer. */
static void launch_low_latency(struct cxi_cq *queue, struct words command) {
    push(queue, command);
    memcpy(queue->ll_64 + queue->hw_wp32 / 2 % 16 * 64, &command, 64);
    __atomic_store_n(&queue->hw_wp32, queue->wp32, __ATOMIC_RELEASE);
}

/* Waits for the next event, which must be of this type. */
static struct words await_any_outcome(struct node *node, unsigned type) {
    struct cxi_eq *queue = node->events;
    for (;;) {
        uint8_t *start = queue->events + queue->rd_offset;
        unsigned size = __atomic_load_n(start + 14, __ATOMIC_ACQUIRE) & 3, bytes = 8 << size;
        if (size == 0 || __atomic_load_n(start + bytes - 1, __ATOMIC_ACQUIRE) == 0) {
            sched_yield();
            continue;
        }
        struct words event = {{0}};
        memcpy(&event, start, bytes);
        memset(start, 0, bytes);
        queue->rd_offset = queue->rd_offset + bytes == queue->byte_size ? 64 : queue->rd_offset + bytes;
        __atomic_thread_fence(__ATOMIC_RELEASE);
        *queue->sw_state_addr = queue->rd_offset / 64;
        if (get(&event, 114, 5) != PADDING) {
            EXPECT(get(&event, 114, 5), type);
            return event;
        }
    }
}

/* The return code is in an event's last byte. */
static bool is_success(const struct words *event) {
    return get(event, (64 << get(event, 112, 2)) - 8, 6) == 1;
}

static struct words await(struct node *node, unsigned type) {
    struct words event = await_any_outcome(node, type);
    EXPECT(is_success(&event), true);
    return event;
}

/* Waits for the NIC to write a count back, and gives its failures above its 48 bits of successes. */
static uint64_t await_count(uint64_t *write_back) {
    while (__atomic_load_n(write_back, __ATOMIC_ACQUIRE) >> 63 == 0)
        sched_yield();
    return __atomic_exchange_n(write_back, 0, __ATOMIC_ACQUIRE) & ~0ull >> 9;
}
