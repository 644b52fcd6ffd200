/* Orders, fences and completion levels. Strict mode and lost packets are what would expose them. */
#include "client.h"

#include <complex.h>
#include <fcntl.h>
#include <fi_ext_huygens.h>
#include <math.h>

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
enum { KEY = 1, OTHER_KEY = 2, BYTES = 200000, ROUNDS = 20 };
static _Alignas(16) char target[BYTES], source[BYTES], copy[BYTES];

static ssize_t write_with(struct pair *p, void *from, size_t bytes, uint64_t at, uint64_t key,
                          uint64_t flags)
{
    struct fi_msg_rma message = {.msg_iov = &(struct iovec){from, bytes}, .iov_count = 1,
                                 .addr = p->to_b, .rma_iov = &(struct fi_rma_iov){at, bytes, key},
                                 .rma_iov_count = 1, .context = from};
    return fi_writemsg(p->a.ep, &message, flags);
}

static ssize_t send_with(struct pair *p, size_t bytes, uint64_t flags)
{
    struct fi_msg message = {
        .msg_iov = &(struct iovec){source, bytes}, .iov_count = 1, .addr = p->to_b};
    return fi_sendmsg(p->a.ep, &message, flags);
}

static void complete(struct pair *p, int count)
{
    while (count--)
        completion(p->a.tx);
}

static void reads_and_writes_keep_the_order_asked_for(void)
{
    struct pair p = open_pair((struct options){
        .caps = FI_RMA, .order = FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW});
    expose(&p.b, target, BYTES, REMOTE, KEY);
    for (unsigned round = 0; round < ROUNDS; round++) {
        char end[8];
        fill(source, BYTES, round);
        POST(&p.a, fi_write(p.a.ep, source, BYTES, NULL, p.to_b, 0, KEY, NULL));
        POST(&p.a, fi_read(p.a.ep, end, 8, NULL, p.to_b, BYTES - 8, KEY, NULL));
        POST(&p.a, fi_read(p.a.ep, copy, BYTES, NULL, p.to_b, 0, KEY, NULL));
        POST(&p.a, fi_inject_write(p.a.ep, "too soon", 8, p.to_b, BYTES - 8, KEY));
        complete(&p, 3);
        CHECK(!memcmp(end, source + BYTES - 8, 8) && holds(copy, BYTES, round));

        POST(&p.a, fi_write(p.a.ep, source, BYTES, NULL, p.to_b, 0, KEY, NULL));
        POST(&p.a, fi_inject_writedata(p.a.ep, "the last", 8, round, p.to_b, BYTES - 8, KEY));
        EQUAL(completion(p.b.rx).data, round);
        CHECK(holds(target, BYTES - 8, round) && !memcmp(target + BYTES - 8, "the last", 8));
        complete(&p, 1);
    }
}

static void atomics_keep_the_order_asked_for(void)
{
    enum { STEPS = 200 };
    struct pair p = open_pair((struct options){
        .caps = FI_ATOMIC, .order = FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR});
    expose(&p.b, target, 8, REMOTE, KEY);
    uint64_t one = 1, old[STEPS];
    for (int step = 0; step < STEPS; step++) {
        POST(&p.a, fi_inject_atomic(p.a.ep, &one, 1, p.to_b, 0, KEY, FI_UINT64, FI_SUM));
        POST(&p.a, fi_fetch_atomic(p.a.ep, &one, 1, NULL, &old[step], NULL, p.to_b, 0, KEY,
                                   FI_UINT64, FI_SUM, NULL));
    }
    complete(&p, STEPS);
    for (int step = 0; step < STEPS; step++)
        EQUAL(old[step], 2 * step + 1);
}

static void a_fence_orders_messages_and_rma(void)
{
    struct pair p = open_pair((struct options){.caps = FI_MSG | FI_RMA | FI_FENCE});
    expose(&p.b, target, BYTES, REMOTE, KEY);
    for (unsigned round = 0; round < ROUNDS; round++) {
        POST(&p.b, fi_recv(p.b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
        POST(&p.a, write_with(&p, fill(source, BYTES, round), BYTES, 0, KEY, FI_DELIVERY_COMPLETE));
        POST(&p.a, send_with(&p, 0, FI_FENCE));
        completion(p.b.rx);
        CHECK(holds(target, BYTES, round));
        complete(&p, 2);

        POST(&p.b, fi_recv(p.b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
        POST(&p.a, fi_read(p.a.ep, copy, BYTES, NULL, p.to_b, 0, KEY, NULL));
        POST(&p.a, send_with(&p, 0, FI_FENCE));
        completion(p.b.rx);
        memset(target, 0, BYTES);
        complete(&p, 2);
        CHECK(holds(copy, BYTES, round));
    }
    /* A long message is under way until it is received. */
    POST(&p.a, send_with(&p, BYTES, 0));
    EQUAL(write_with(&p, source, 8, 0, KEY, FI_FENCE), -FI_EAGAIN);
    POST(&p.b, fi_recv(p.b.ep, copy, BYTES, NULL, FI_ADDR_UNSPEC, NULL));
    POST(&p.a, write_with(&p, source, 8, 0, KEY, FI_FENCE));
    EQUAL(completion(p.a.tx).flags, FI_MSG | FI_SEND);
    EQUAL(completion(p.a.tx).flags, FI_RMA | FI_WRITE);
}

static void a_delivered_fetch_is_visible(void)
{
    struct pair p = open_pair((struct options){.caps = FI_ATOMIC});
    expose(&p.b, target, 8, REMOTE, KEY);
    uint64_t one = 1, old, defaults = FI_TRANSMIT | FI_DELIVERY_COMPLETE;
    OK(fi_control(&p.a.ep->fid, FI_SETOPSFLAG, &defaults));
    for (uint64_t count = 0; count < 100; count++) {
        POST(&p.a, fi_fetch_atomic(p.a.ep, &one, 1, NULL, &old, NULL, p.to_b, 0, KEY, FI_UINT64,
                                   FI_SUM, NULL));
        complete(&p, 1);
        CHECK(old == count && *(volatile uint64_t *)target == count + 1 && is_empty(p.a.tx));
    }
}

static void a_matched_send_waits_for_its_receive(void)
{
    struct pair p = open_pair((struct options){0});
    fill(source, 8, 1);
    POST(&p.a, send_with(&p, 8, FI_MATCH_COMPLETE | FI_INJECT));
    fill(source, 8, 2);
    for (long until = now_ms() + 50; now_ms() < until; progress(&p.b))
        CHECK(is_empty(p.a.tx));
    POST(&p.b, fi_recv(p.b.ep, copy, 8, NULL, FI_ADDR_UNSPEC, NULL));
    CHECK(completion(p.b.rx).len == 8 && holds(copy, 8, 1));
    complete(&p, 1);
    EQUAL(send_with(&p, 8, FI_COMMIT_COMPLETE), -FI_EOPNOTSUPP);
}

static ssize_t peek(struct node *node, uint64_t tag)
{
    struct fi_msg_tagged message = {.addr = FI_ADDR_UNSPEC, .tag = tag};
    return fi_trecvmsg(node->ep, &message, FI_PEEK);
}

static void receives_beyond_the_nics_room_match_in_order(void)
{
    enum { MANY = 10000, FILLER = 0x100, WILD = MANY, EXACT, CANCELLED, LAST };
    static int received[LAST + 1];
    struct pair p = open_pair((struct options){0});
    for (int index = 0; index <= LAST; index++)
        OK(fi_trecv(p.b.ep, &received[index], sizeof(int), NULL, FI_ADDR_UNSPEC,
                    index < MANY ? FILLER : 1, index == WILD ? 0xff : 0, &received[index]));
    OK(fi_cancel(&p.b.ep->fid, &received[CANCELLED]));
    CHECK(failure(p.b.rx).op_context == &received[CANCELLED]);

    /* The wildcard is oldest, so it gets the oldest message, and a peek sees only the one left. */
    static const uint64_t tags[] = {2, 1, 1, 1};
    for (int number = 1; number <= 4; number++) {
        POST(&p.a, fi_tsenddata(p.a.ep, &number, sizeof number, NULL, number, p.to_b,
                                tags[number - 1], NULL));
        complete(&p, 1);
    }
    POST(&p.b, peek(&p.b, 1));
    for (int count = 0; count < 4; count++) {
        struct fi_cq_tagged_entry entry = completion(p.b.rx);
        CHECK(entry.op_context || entry.data == 4);
    }
    CHECK(received[WILD] == 1 && received[EXACT] == 2 && received[LAST] == 3);

    POST(&p.b, fi_trecv(p.b.ep, copy, BYTES, NULL, FI_ADDR_UNSPEC, 3, 0, copy));
    POST(&p.a, fi_tsend(p.a.ep, fill(source, BYTES, 1), BYTES, NULL, p.to_b, 3, NULL));
    CHECK(completion(p.b.rx).op_context == copy && holds(copy, BYTES, 1));

    for (int number = 0; number < MANY; number++)
        POST(&p.a, fi_tinject(p.a.ep, &number, sizeof number, p.to_b, FILLER));
    for (int number = 0; number < MANY; number++)
        completion(p.b.rx);
    for (int number = 0; number < MANY; number++)
        EQUAL(received[number], number);
}

static bool file_holds(const char *path, unsigned seed)
{
    int file = open(path, O_RDONLY);
    EQUAL(read(file, copy, BYTES), BYTES);
    close(file);
    return holds(copy, BYTES, seed);
}

/* DMA lands in a copy of a file, which therefore holds only what has been committed. */
static void a_fence_commits_the_writes_before_it(void)
{
    struct pair p = open_pair((struct options){.caps = FI_RMA | FI_RMA_PMEM | FI_FENCE});
    struct fi_huygens_ops *huygens;
    OK(fi_open_ops(&p.b.domain->fid, FI_HUYGENS_OPS, 0, (void **)&huygens, NULL));
    static const char *const paths[] = {[KEY] = "data", [OTHER_KEY] = "index"};
    for (int key = KEY; key <= OTHER_KEY; key++) {
        struct fid_huygens_file *file;
        struct fid_mr *region;
        OK(huygens->open_file(p.b.domain, paths[key], BYTES, FI_HUYGENS_CREATE, &file, NULL));
        OK(fi_mr_reg(p.b.domain, file->base, BYTES, REMOTE, 0, key, FI_RMA_PMEM, &region, NULL));
    }
    fill(source, BYTES, 1);
    POST(&p.a, write_with(&p, source + 100, BYTES - 100, 100, KEY, FI_DELIVERY_COMPLETE));
    POST(&p.a, write_with(&p, source, 100, 0, KEY, FI_DELIVERY_COMPLETE));
    complete(&p, 2);
    CHECK(!file_holds(paths[KEY], 1));
    POST(&p.a, write_with(&p, source, BYTES, 0, OTHER_KEY, FI_FENCE | FI_COMMIT_COMPLETE));
    complete(&p, 1);
    CHECK(file_holds(paths[KEY], 1) && file_holds(paths[OTHER_KEY], 1));

    /* A write to ordinary memory cannot be committed, so what is fenced behind it is not done. */
    expose(&p.b, target, BYTES, REMOTE, 3);
    POST(&p.a, write_with(&p, fill(source, BYTES, 2), 8, 0, 3, 0));
    complete(&p, 1);
    POST(&p.a, write_with(&p, source, BYTES, 0, KEY, FI_FENCE | FI_COMMIT_COMPLETE));
    CHECK(failure(p.a.tx).op_context == source && file_holds(paths[KEY], 1));
    POST(&p.a, write_with(&p, source, BYTES, 0, KEY, FI_FENCE | FI_COMMIT_COMPLETE));
    complete(&p, 1);
    CHECK(file_holds(paths[KEY], 2));
}

static void a_fence_commits_by_peer_and_not_by_address(void)
{
    const struct options options = {.caps = FI_RMA | FI_RMA_PMEM | FI_FENCE};
    struct pair p = open_pair(options);
    struct node other = open_node(options);
    struct fi_huygens_ops *huygens;
    struct fid_huygens_file *file;
    struct fid_mr *region;
    OK(fi_open_ops(&p.b.domain->fid, FI_HUYGENS_OPS, 0, (void **)&huygens, NULL));
    OK(huygens->open_file(p.b.domain, "aliased", BYTES, FI_HUYGENS_CREATE, &file, NULL));
    OK(fi_mr_reg(p.b.domain, file->base, BYTES, REMOTE, 0, KEY, FI_RMA_PMEM, &region, NULL));
    expose(&other, target, BYTES, REMOTE, OTHER_KEY);

    /* The second address of b was that of a peer whose writes cannot be committed. */
    fi_addr_t second = insert(&p.a, other.name);
    POST(&p.a, fi_write(p.a.ep, fill(source, BYTES, 1), 8, NULL, second, 0, OTHER_KEY, NULL));
    POST(&p.a, fi_write(p.a.ep, source, BYTES, NULL, p.to_b, 0, KEY, NULL));
    complete(&p, 2);
    OK(fi_av_remove(p.a.av, &second, 1, 0));
    EQUAL(p.to_b = insert(&p.a, p.b.name), second);
    POST(&p.a, write_with(&p, source, 8, 0, KEY, FI_FENCE | FI_COMMIT_COMPLETE));
    complete(&p, 1);
    CHECK(file_holds("aliased", 1));
}

/* Otherwise a second try could succeed, and so vouch for writes that were never committed. */
static void a_commit_that_got_no_answer_is_owed_by_the_next_fence(void)
{
    setenv("FI_HUYGENS_PEER_TIMEOUT", "200ms", 1);
    const struct options options = {.caps = FI_MSG | FI_RMA | FI_RMA_PMEM | FI_FENCE};
    /* The peer is a process, so that its NIC falls silent too. */
    int ends[2];
    OK(pipe(ends));
    if (fork() == 0) {
        struct node peer = open_node(options);
        EQUAL(write(ends[1], peer.name, NAME_BYTES), NAME_BYTES);
        close_node(&peer);
        exit(EXIT_SUCCESS);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    char name[NAME_BYTES];
    EQUAL(read(ends[0], name, NAME_BYTES), NAME_BYTES);
    struct pair p = {.a = open_node(options)};
    p.to_b = insert(&p.a, name);
    POST(&p.a, write_with(&p, source, 8, 0, KEY, 0));
    EQUAL(failure(p.a.tx).err, FI_EHOSTUNREACH);
    for (int attempt = 0; attempt < 2; attempt++) {
        POST(&p.a, send_with(&p, 0, FI_FENCE | FI_COMMIT_COMPLETE));
        CHECK(strstr(failure(p.a.tx).err_data, "persistent flush"));
    }
}

static void vectors_are_gathered_and_scattered(void)
{
    struct pair p = open_pair((struct options){.caps = FI_RMA, .mr_mode = BASIC_REGISTRATION});
    uint64_t key = fi_mr_key(expose(&p.b, target, BYTES, REMOTE, 0)), at = (uintptr_t)target + 1;
    for (size_t bytes = 10; bytes < BYTES; bytes *= 100) {
        fill(source, bytes, bytes);
        struct iovec from[] = {{source, 3}, {NULL, 0}, {source + 3, bytes - 3}};
        struct iovec into[] = {{copy, bytes - 1}, {copy + bytes - 1, 1}};
        POST(&p.a, fi_writev(p.a.ep, from, NULL, COUNT(from), p.to_b, at, key, NULL));
        complete(&p, 1);
        POST(&p.a, fi_readv(p.a.ep, into, NULL, COUNT(into), p.to_b, at, key, NULL));
        complete(&p, 1);
        CHECK(holds(copy, bytes, bytes) && holds(target + 1, bytes, bytes) && is_empty(p.a.tx));
    }
}

/* Applies an atomic to a `before`, and compares the bits that it fetches and leaves. */
#define COMPUTES(type, datatype, op, before, operand, compared, after)                          \
    do {                                                                                        \
        type values[] = {before, operand, compared, after}, old, left;                          \
        memcpy(target, &values[0], sizeof(type));                                               \
        POST(&p.a, op >= FI_CSWAP                                                               \
                       ? fi_compare_atomic(p.a.ep, &values[1], 1, NULL, &values[2], NULL, &old, \
                                           NULL, p.to_b, 0, KEY, datatype, op, NULL)            \
                       : fi_fetch_atomic(p.a.ep, &values[1], 1, NULL, &old, NULL, p.to_b, 0,    \
                                         KEY, datatype, op, NULL));                             \
        complete(&p, 1);                                                                        \
        POST(&p.a, fi_read(p.a.ep, &left, sizeof left, NULL, p.to_b, 0, KEY, NULL));            \
        complete(&p, 1);                                                                        \
        CHECK(!memcmp(&old, &values[0], sizeof old) && !memcmp(&left, &values[3], sizeof left)); \
    } while (0)

static void atomics_compute_what_the_manual_says(void)
{
    struct pair p = open_pair((struct options){.caps = FI_RMA | FI_ATOMIC});
    expose(&p.b, target, 16, REMOTE, KEY);
    COMPUTES(int8_t, FI_INT8, FI_MIN, 3, -4, 0, -4);
    COMPUTES(uint8_t, FI_UINT8, FI_MAX, 3, 200, 0, 200);
    COMPUTES(uint16_t, FI_UINT16, FI_LOR, 0, 6, 0, 1);
    COMPUTES(uint16_t, FI_UINT16, FI_LAND, 1, 6, 0, 1);
    COMPUTES(uint16_t, FI_UINT16, FI_LXOR, 1, 6, 0, 0);
    COMPUTES(uint32_t, FI_UINT32, FI_BOR, 3, 6, 0, 7);
    COMPUTES(uint32_t, FI_UINT32, FI_BAND, 3, 6, 0, 2);
    COMPUTES(uint32_t, FI_UINT32, FI_BXOR, 3, 6, 0, 5);
    COMPUTES(uint64_t, FI_UINT64, FI_MSWAP, 0x1234, 0xabcd, 0x0ff0, 0x1bc4);
    COMPUTES(int32_t, FI_INT32, FI_CSWAP_NE, 5, 9, 5, 5);
    COMPUTES(int32_t, FI_INT32, FI_CSWAP_LE, 5, 9, 5, 9);
    COMPUTES(int32_t, FI_INT32, FI_CSWAP_LT, 5, 9, -1, 9);
    COMPUTES(int32_t, FI_INT32, FI_CSWAP_GE, 5, 9, -1, 5);
    COMPUTES(int32_t, FI_INT32, FI_CSWAP_GT, 5, 9, 6, 9);
    COMPUTES(float, FI_FLOAT, FI_ATOMIC_READ, -0.0, 1, 0, -0.0);
    COMPUTES(double, FI_DOUBLE, FI_ATOMIC_WRITE, 0.0, -0.0, 0, -0.0);
    COMPUTES(double, FI_DOUBLE, FI_ATOMIC_WRITE, NAN, 2, 0, 2);
    COMPUTES(float complex, FI_FLOAT_COMPLEX, FI_SUM, 1 + 2 * I, 3 + 5 * I, 0, 4 + 7 * I);
    COMPUTES(double complex, FI_DOUBLE_COMPLEX, FI_ATOMIC_WRITE, 1, 3 + 5 * I, 0, 3 + 5 * I);
    COMPUTES(__int128, FI_INT128, FI_CSWAP, -2, 7, -2, 7);
}

/* A node id can be opened only once, like a card. */
static void domains_share_a_nic_that_opens_once(void)
{
    setenv("HUYGENS_NODE", "77", 1);
    struct pair p = open_pair((struct options){0});
    POST(&p.a, fi_inject(p.a.ep, "hello", 6, p.to_b));
    close_node(&p.a);
    POST(&p.b, fi_recv(p.b.ep, copy, 6, NULL, FI_ADDR_UNSPEC, NULL));
    CHECK(completion(p.b.rx).len == 6 && !strcmp(copy, "hello"));
    close_node(&p.b);
}

static void a_peer_that_has_gone_fails_even_an_inject(void)
{
    setenv("FI_HUYGENS_PEER_TIMEOUT", "200ms", 1);
    struct pair p = open_pair((struct options){.caps = FI_MSG | FI_RMA, .wait_obj = FI_WAIT_FD});
    close_node(&p.b);
    POST(&p.a, fi_inject_write(p.a.ep, source, 8, p.to_b, 0, KEY));
    POST(&p.a, fi_inject(p.a.ep, source, 8, p.to_b));
    uint64_t flags = 0;
    for (int count = 0; count < 2; count++) {
        EQUAL(fi_cq_sread(p.a.tx, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
        struct fi_cq_err_entry error = failure(p.a.tx);
        CHECK(error.err == FI_EHOSTUNREACH && strstr(error.err_data, "node"));
        flags |= error.flags;
    }
    EQUAL(flags, FI_RMA | FI_WRITE | FI_MSG | FI_SEND);
    close_node(&p.a);
}

int main(int, char **arguments)
{
    static const struct test tests[] = {
        TEST(reads_and_writes_keep_the_order_asked_for),
        TEST(atomics_keep_the_order_asked_for),
        TEST(a_fence_orders_messages_and_rma),
        TEST(a_delivered_fetch_is_visible),
        TEST(a_matched_send_waits_for_its_receive),
        TEST(receives_beyond_the_nics_room_match_in_order),
        TEST(a_fence_commits_the_writes_before_it),
        TEST(a_fence_commits_by_peer_and_not_by_address),
        TEST(a_commit_that_got_no_answer_is_owed_by_the_next_fence),
        TEST(vectors_are_gathered_and_scattered),
        TEST(atomics_compute_what_the_manual_says),
        TEST(domains_share_a_nic_that_opens_once),
        TEST(a_peer_that_has_gone_fails_even_an_inject),
    };
    return run_tests(tests, COUNT(tests), arguments[1]);
}
