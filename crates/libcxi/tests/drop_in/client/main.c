/* A client of libcxi.so.1. Its argument names a scenario. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include "node.h"
#include "trap.h"

enum { DMA_PUT = 0x15, DMA_GET = 0x25, FETCHING_ATOMIC = 0x59, TRIGGERED_DMA = 0x5a };
enum { COUNT_GET = 0x26, APPEND = 0x87, SET_STATE = 0xc7, PRIORITY = 0, OVERFLOW = 1 };
/* Bits of a list entry. */
enum { QUIET = 36, NO_UNLINK_EVENT = 35, USE_ONCE = 42, MANAGE_LOCAL = 44, GETS = 45, PUTS = 46 };
/* Match bits, and the places in memory that go with them. */
enum { WINDOW = 1, POSTED = 2, EARLY = 3 };
enum { SUM_AT = 0x2000, POSTED_AT = 0x4000, OVERFLOW_AT = 0x5000, FETCHED_AT = 0x8000 };
enum { BYTES = 5000, MESSAGE_BYTES = 300, THREADS = 3, INCREMENTS = 3000 };

static struct node node;
static int peer_socket;

/* Waits for the other process to get as far, and swaps a number with it. */
static uint32_t meet(uint32_t number) {
    EXPECT(write(peer_socket, &number, sizeof number), sizeof number);
    EXPECT(read(peer_socket, &number, sizeof number), sizeof number);
    return number;
}

static uint8_t pattern(size_t index) { return index * 7 % 251 + 1; }

static void expect_pattern(size_t start, size_t bytes) {
    for (size_t index = 0; index < bytes; index++)
        EXPECT(node.memory[start + index], pattern(index));
    EXPECT(node.memory[start + bytes], 0);
}

static struct words dma(uint8_t opcode, uint32_t nid, uint64_t key, size_t local, size_t remote,
                        uint32_t bytes) {
    struct words command = {{opcode}};
    set(&command, 16, node.md->lac);
    set(&command, 19, 1); /* No SEND event. */
    set(&command, 32, (uint64_t)nid << 12 | PROCESS);
    set(&command, 64, remote);
    set(&command, 128, node.md->iova + local);
    set(&command, 192, bytes);
    set(&command, 240, node.events->eqn);
    set(&command, 320, key);
    return command;
}

static void append(unsigned list, uint64_t key, size_t start, size_t bytes, uint64_t flags) {
    struct words command = {{APPEND | flags | 1ull << PUTS | 1ull << NO_UNLINK_EVENT}};
    set(&command, 8, list);
    set(&command, 16, node.portal->ptn);
    set(&command, 64, key);
    set(&command, 80, node.md->lac);
    set(&command, 128, node.md->iova + start);
    set(&command, 192, bytes);
    set(&command, 288, 0xffffffff);
    set(&command, 320, key);
    launch(node.target, command);
}

static void expose_window(void) {
    launch(node.target, (struct words){{SET_STATE | ENABLED << 8 | node.portal->ptn << 16}});
    await(&node, STATE_CHANGE);
    append(PRIORITY, WINDOW, 0, POSTED_AT, 1ull << GETS | 1ull << QUIET);
    await(&node, LINK);
}

static void initiate(void) {
    for (size_t index = 0; index < BYTES; index++)
        node.memory[index] = pattern(index);
    uint32_t peer = meet(node.device->nid);
    EXPECT(peer != node.device->nid, true);

    launch(node.transmit, dma(DMA_PUT, peer, WINDOW, 0, 0, BYTES));
    await(&node, ACK);
    launch_low_latency(node.transmit, dma(DMA_GET, peer, WINDOW, FETCHED_AT, 0, BYTES));
    await(&node, REPLY);
    expect_pattern(FETCHED_AT, BYTES);

    uint64_t *words = (uint64_t *)(node.memory + SUM_AT);
    words[0] = 2;
    struct words add = dma(FETCHING_ATOMIC, peer, WINDOW, SUM_AT, SUM_AT, 8);
    set(&add, 512, node.md->iova + SUM_AT + 8);
    set(&add, 576, 2 | 7 << 8); /* SUM of UINT64. */
    set(&add, 608, node.md->lac);
    launch(node.transmit, add);
    await(&node, REPLY);
    EXPECT(words[1], 40);
    meet(0);

    meet(0);
    launch(node.transmit, dma(DMA_PUT, peer, POSTED, 0, 0, MESSAGE_BYTES));
    struct words answer = await(&node, ACK);
    EXPECT(get(&answer, 96, 2), PRIORITY);
    launch(node.transmit, dma(DMA_PUT, peer, EARLY, 0, 0, MESSAGE_BYTES));
    answer = await(&node, ACK);
    EXPECT(get(&answer, 96, 2), OVERFLOW);

    /* The put carries the word as it is when the count reaches 3, and not when it was launched. */
    struct words put = dma(DMA_PUT, peer, WINDOW, SUM_AT, SUM_AT + 8, 8);
    struct words triggered = {{TRIGGERED_DMA | (uint64_t)node.count->ctn << 32, 0, 3}};
    memcpy(&triggered.at[3], &put, 64);
    launch(node.triggered, triggered);
    node.count->doorbell[CT_ADD_SUCCESS] = 2;
    launch(node.triggered, (struct words){{COUNT_GET | node.count->ctn << 16}});
    EXPECT(await_count(&node.write_back), 2);
    __atomic_store_n(&words[0], 77, __ATOMIC_SEQ_CST);
    node.count->doorbell[CT_ADD_SUCCESS] = 1;
    await(&node, ACK);
    meet(0);
}

static void serve(void) {
    uint64_t *words = (uint64_t *)(node.memory + SUM_AT);
    words[0] = 40;
    expose_window();
    append(PRIORITY, POSTED, POSTED_AT, 4096, 1ull << USE_ONCE);
    await(&node, LINK);
    append(OVERFLOW, EARLY, OVERFLOW_AT, 4096, 1ull << MANAGE_LOCAL);
    await(&node, LINK);
    meet(node.device->nid);
    meet(0);
    expect_pattern(0, BYTES);
    EXPECT(words[0], 42);

    struct pollfd sleeper = {.fd = cxil_get_wait_obj_fd(node.wait), .events = POLLPRI};
    cxil_clear_wait_obj(node.wait);
    EXPECT(poll(&sleeper, 1, 0), 0);
    meet(0);
    EXPECT(poll(&sleeper, 1, -1), 1);
    struct words event = await(&node, PUT);
    EXPECT(get(&event, 192, 16), POSTED);
    expect_pattern(POSTED_AT, MESSAGE_BYTES);

    await(&node, PUT);
    uint64_t place = 0;
    struct cxi_pte_status status = {.ule_offsets = &place, .ule_count = 1};
    MUST(cxil_pte_status(node.portal, &status));
    EXPECT(status.ule_count, 1);
    EXPECT(place, node.md->iova + OVERFLOW_AT);
    append(PRIORITY, EARLY, FETCHED_AT, 4096, 1ull << USE_ONCE);
    event = await(&node, PUT_OVERFLOW);
    EXPECT(get(&event, 384, 57), place);
    EXPECT(get(&event, 256, 32), MESSAGE_BYTES);
    expect_pattern(OVERFLOW_AT, MESSAGE_BYTES);

    meet(0);
    EXPECT(words[1], 77);
}

/* The fork comes after the parent has its NIC, so the child must get one of its own. */
static void transfers(void) {
    int sockets[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    pid_t child = fork();
    peer_socket = sockets[child == 0];
    close(sockets[child != 0]);
    if (child == 0) {
        alarm(60);
        EXPECT(cxil_destroy_ct(node.count), -ENODEV);
        open_node(&node);
        initiate();
        close_node(&node);
        exit(0);
    }
    serve();
    MUST(outcome_of(child));
}

static void *increment(void *unused) {
    for (int round = 0; round < INCREMENTS; round++)
        node.count->doorbell[CT_ADD_SUCCESS] = 1;
    return unused;
}

static void doorbells(void) {
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++)
        MUST(pthread_create(&threads[index], NULL, increment, NULL));
    for (int index = 0; index < THREADS; index++)
        MUST(pthread_join(threads[index], NULL));
    launch(node.triggered, (struct words){{COUNT_GET | node.count->ctn << 16}});
    EXPECT(await_count(&node.write_back), THREADS * INCREMENTS);

    static uint64_t moved;
    MUST(cxil_ct_wb_update(node.count, &moved));
    node.count->doorbell[CT_CLEAR_SUCCESS] = 0;
    EXPECT(await_count(&moved), 0);
    node.count->doorbell[CT_ADD_SUCCESS] = 5;
    node.count->doorbell[CT_ADD_FAILURE] = 1;
    EXPECT(await_count(&moved), 1ull << 48 | 5);
    EXPECT(node.write_back, 0);
    store_in_every_form(&node.count->doorbell[CT_ADD_SUCCESS]);
    launch(node.triggered, (struct words){{COUNT_GET | node.count->ctn << 16}});
    EXPECT(await_count(&moved), 1ull << 48 | (5 + 63));

    /* Several laps of both rings, with the two kinds of launch mixed. */
    expose_window();
    for (int round = 0; round < 200; round++) {
        node.memory[FETCHED_AT] = pattern(round);
        struct words put = dma(DMA_PUT, node.device->nid, WINDOW, FETCHED_AT, round, 1);
        (round % 7 ? launch_low_latency : launch)(node.transmit, put);
        await(&node, ACK);
    }
    expect_pattern(0, 200);

    /* A put finds the entry whose append was launched just before it. */
    for (int round = 0; round < 200; round++) {
        append(PRIORITY, POSTED, POSTED_AT, 8, 1ull << USE_ONCE | 1ull << QUIET);
        launch(node.transmit, dma(DMA_PUT, node.device->nid, POSTED, 0, 0, 8));
        await(&node, LINK);
        await(&node, ACK);
    }
}

/* The first get leaves the translation in the NIC's cache. */
static void unmapping(void) {
    uint8_t *sink = pages(4096, PROT_READ | PROT_WRITE);
    struct cxi_md *md;
    MUST(cxil_map(node.lni, sink, 4096, MAP_PIN | MAP_READ | MAP_WRITE, NULL, &md));
    EXPECT(md->lac, node.md->lac);
    struct words fetch = dma(DMA_GET, node.device->nid, WINDOW, md->iova - node.md->iova, 0, 1);
    expose_window();
    node.memory[0] = 1;
    launch(node.transmit, fetch);
    await(&node, REPLY);
    EXPECT(sink[0], 1);

    MUST(cxil_unmap(md));
    node.memory[0] = 2;
    launch(node.transmit, fetch);
    struct words reply = await_any_outcome(&node, REPLY);
    EXPECT(is_success(&reply), false);
    EXPECT(sink[0], 1);
}

static void refusals(void) {
    void *made, *constant = pages(4096, PROT_READ);
    struct cxi_md *md;
    struct cxi_cp *profile;
    EXPECT(cxil_open_device(1, (void *)&made), -ENOENT);
    EXPECT(cxil_alloc_lni(NULL, (void *)&made, DEFAULT_SERVICE), -EINVAL);
    EXPECT(cxil_alloc_lni(node.device, NULL, DEFAULT_SERVICE), -EINVAL);
    EXPECT(cxil_alloc_lni(node.device, (void *)&made, 99), -EINVAL);
    EXPECT(cxil_alloc_domain(node.lni, NETWORK, PROCESS, (void *)&made), -EEXIST);
    EXPECT(cxil_alloc_domain(node.lni, 11, PID_ANY, (void *)&made), -EINVAL);
    EXPECT(cxil_alloc_trig_cp(node.lni, 1, BEST_EFFORT, 0, TRIG_LCID, &profile), -ENOSPC);
    MUST(cxil_alloc_trig_cp(node.lni, 1, BEST_EFFORT, 0, NON_TRIG_LCID, &profile));
    struct cxi_cq_alloc_opts queue = {.flags = CQ_TRANSMIT | CQ_TRIGGERED, .lcid = profile->lcid};
    EXPECT(cxil_alloc_cmdq(node.lni, NULL, &queue, (void *)&made), -EINVAL);
    MUST(cxil_destroy_cp(profile));
    queue = (struct cxi_cq_alloc_opts){.count = 65537};
    EXPECT(cxil_alloc_cmdq(node.lni, NULL, &queue, (void *)&made), -E2BIG);

    EXPECT(cxil_map(node.lni, constant, 0, MAP_PIN | MAP_READ, NULL, &md), -EINVAL);
    EXPECT(cxil_map(node.lni, constant, -1, MAP_PIN | MAP_READ, NULL, &md), -EINVAL);
    EXPECT(cxil_map(node.lni, constant, 1, MAP_PIN | MAP_WRITE, NULL, &md), -EINVAL);
    MUST(cxil_map(node.lni, (char *)constant + 9, 1, MAP_PIN | MAP_READ, NULL, &md));
    EXPECT(md->va, (uintptr_t)constant);
    EXPECT(md->len, 4096);
    struct cxi_eq_attr outside = {.queue = node.memory, .queue_len = 4096};
    EXPECT(cxil_alloc_evtq(node.lni, md, &outside, NULL, NULL, (void *)&made), -EINVAL);
    MUST(cxil_unmap(md));
    EXPECT(cxil_alloc_ct(node.lni, (uint64_t *)constant + 1, (void *)&made), -EFAULT);
    EXPECT(cxil_ct_wb_update(node.count, constant), -EFAULT);
    EXPECT(node.count->wb == &node.write_back, true);

    EXPECT(cxil_evtq_adjust_reserved_fc(node.events, 7), 7);
    EXPECT(cxil_evtq_adjust_reserved_fc(node.events, -8), -EINVAL);
    EXPECT(cxil_evtq_adjust_reserved_fc(node.events, 64), -ENOSPC);
    MUST(cxil_invalidate_pte_le(node.portal, 0xc3bd0000, PRIORITY));
    EXPECT(cxil_invalidate_pte_le(node.portal, 1, 4), -EINVAL);
    EXPECT(cxil_pte_transition_sm(node.portal, 1), -EAGAIN);
    MUST(cxil_pte_transition_sm(node.portal, 0));
    struct cxi_pte_status status = {0};
    MUST(cxil_pte_status(node.portal, &status));
    EXPECT(status.state, SOFTWARE_MANAGED);

    EXPECT(cxil_destroy_lni(node.lni), -EBUSY);
    EXPECT(cxil_unmap(node.md), -EBUSY);
    EXPECT(cxil_destroy_evtq(node.events), -EBUSY);
    EXPECT(cxil_destroy_pte(node.portal), -EBUSY);
    EXPECT(cxil_destroy_domain(node.domain), -EBUSY);
    EXPECT(cxil_destroy_wait_obj(node.wait), -EBUSY);
    EXPECT(cxil_inbound_wait(node.device), -EOPNOTSUPP);
}

static void limit_descriptors(rlim_t most) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = most;
    MUST(setrlimit(RLIMIT_NOFILE, &limit));
}

/* Neither the NIC nor the first counting event can be had, until there are descriptors again. */
static void shortage(void) {
    struct cxi_ct *count;
    limit_descriptors(3);
    EXPECT(cxil_open_device(0, &node.device) < 0, true);
    limit_descriptors(256);
    MUST(cxil_open_device(0, &node.device));
    MUST(cxil_alloc_lni(node.device, &node.lni, DEFAULT_SERVICE));
    limit_descriptors(3);
    EXPECT(cxil_alloc_ct(node.lni, NULL, &count), -ENOMEM);
    limit_descriptors(256);
    MUST(cxil_alloc_ct(node.lni, NULL, &count));
}

/* The next node takes the same process id and route. Another opening's objects are left alone. */
static void closing(void) {
    struct cxil_dev *other;
    struct cxil_lni *kept, *lost = node.lni;
    MUST(cxil_open_device(0, &other));
    MUST(cxil_alloc_lni(other, &kept, DEFAULT_SERVICE));
    expose_window();
    cxil_close_device(node.device);
    open_node(&node);
    EXPECT(cxil_destroy_lni(lost), -EBADF);
    MUST(cxil_destroy_lni(kept));
    cxil_close_device(other);
}

int main(int count, char **arguments) {
    EXPECT(count, 2);
    alarm(60);
    if (strcmp(arguments[1], "faults") == 0) {
        faults();
        return 0;
    }
    if (strcmp(arguments[1], "shortage") == 0) {
        shortage();
        return 0;
    }
    open_node(&node);
    if (strcmp(arguments[1], "transfers") == 0)
        transfers();
    else if (strcmp(arguments[1], "doorbells") == 0)
        doorbells();
    else if (strcmp(arguments[1], "unmapping") == 0)
        unmapping();
    else if (strcmp(arguments[1], "closing") == 0)
        closing();
    else
        refusals();
    close_node(&node);
    return 0;
}
