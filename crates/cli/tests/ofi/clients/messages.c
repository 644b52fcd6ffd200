/* Sends and receives: matching, and each way to post them. */
#include "client.h"

#include <pthread.h>

static int first, second;

static void sizes_expected_or_not(void)
{
    static const size_t sizes[] = {0, 1, 8, 193, 2048, 4097, 65536, (1 << 20) + 3};
    struct pair p = open_pair((struct options){0});
    for (unsigned round = 0; round < 2 * COUNT(sizes); round++) {
        size_t bytes = sizes[round / 2];
        bool is_expected = round % 2;
        char *sent = fill(malloc(bytes), bytes, round), *received = calloc(bytes + 1, 1);
        if (is_expected)
            POST(&p.b, fi_recv(p.b.ep, received, bytes + 1, NULL, FI_ADDR_UNSPEC, &second));
        POST(&p.a, fi_send(p.a.ep, sent, bytes, NULL, p.to_b, &first));
        if (!is_expected) {
            usleep(2000);
            POST(&p.b, fi_recv(p.b.ep, received, bytes + 1, NULL, FI_ADDR_UNSPEC, &second));
        }
        struct fi_cq_tagged_entry entry = completion(p.b.rx);
        CHECK(entry.op_context == &second && holds(received, bytes, round) && !received[bytes]);
        EQUAL(entry.len, bytes);
        EQUAL(entry.flags, FI_MSG | FI_RECV);
        entry = completion(p.a.tx);
        CHECK(entry.op_context == &first);
        EQUAL(entry.flags, FI_MSG | FI_SEND);
        free(sent);
        free(received);
    }
    close_pair(&p);
}

static void tags_match_apart_from_plain_messages(void)
{
    struct pair p = open_pair((struct options){0});
    char plain = 0, exact = 0, masked = 0;
    POST(&p.b, fi_trecv(p.b.ep, &exact, 1, NULL, FI_ADDR_UNSPEC, 0x1200, 0, &exact));
    POST(&p.b, fi_trecv(p.b.ep, &masked, 1, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, &masked));
    POST(&p.b, fi_recv(p.b.ep, &plain, 1, NULL, FI_ADDR_UNSPEC, &plain));
    POST(&p.a, fi_inject(p.a.ep, "p", 1, p.to_b));
    CHECK(completion(p.b.rx).op_context == &plain);
    POST(&p.a, fi_tinject(p.a.ep, "m", 1, p.to_b, 0x1234));
    struct fi_cq_tagged_entry entry = completion(p.b.rx);
    CHECK(entry.op_context == &masked && entry.tag == 0x1234);
    EQUAL(entry.flags, FI_TAGGED | FI_RECV);
    POST(&p.a, fi_tinject(p.a.ep, "e", 1, p.to_b, 0x1200));
    CHECK(completion(p.b.rx).op_context == &exact);
    CHECK(plain == 'p' && masked == 'm' && exact == 'e' && is_empty(p.a.tx));
    close_pair(&p);
}

static void an_injected_buffer_is_free_at_once(void)
{
    struct pair p = open_pair((struct options){0});
    size_t bytes = p.a.info->tx_attr->inject_size;
    char *sent = malloc(bytes + 1), *received = malloc(bytes);
    for (unsigned round = 0; round < 300; round++)
        POST(&p.a, fi_inject(p.a.ep, fill(sent, bytes, round), bytes, p.to_b));
    for (unsigned round = 0; round < 300; round++) {
        POST(&p.b, fi_recv(p.b.ep, received, bytes, NULL, FI_ADDR_UNSPEC, NULL));
        CHECK(completion(p.b.rx).len == bytes && holds(received, bytes, round));
    }
    ssize_t refusal = fi_inject(p.a.ep, sent, bytes + 1, p.to_b);
    CHECK(refusal == -FI_EMSGSIZE || refusal == -FI_EINVAL);
    close_pair(&p);
}

static void vectors_up_to_the_limit(void)
{
    enum { PIECE = 3000, MOST = 4 };
    static char sent[MOST * PIECE], received[MOST * PIECE];
    struct pair p = open_pair((struct options){0});
    size_t count = MOST;
    while (count > p.a.info->tx_attr->iov_limit || count > p.b.info->rx_attr->iov_limit)
        count--;
    struct iovec from[MOST], into[MOST];
    for (size_t piece = 0; piece < count; piece++) {
        from[piece] = (struct iovec){fill(sent + piece * PIECE, PIECE, piece), PIECE};
        into[piece] = (struct iovec){received + (count - 1 - piece) * PIECE, PIECE};
    }
    POST(&p.b, fi_trecvv(p.b.ep, into, NULL, count, FI_ADDR_UNSPEC, 1, 0, NULL));
    POST(&p.a, fi_tsendv(p.a.ep, from, NULL, count, p.to_b, 1, NULL));
    CHECK(count > 0 && completion(p.b.rx).len == count * PIECE);
    completion(p.a.tx);
    for (size_t piece = 0; piece < count; piece++)
        CHECK(holds(into[piece].iov_base, PIECE, piece));
    close_pair(&p);
}

static void a_multi_receive_is_released_when_too_little_is_left(void)
{
    enum { MESSAGE = 96, FITTING = 4 };
    struct pair p = open_pair((struct options){.caps = FI_MSG | FI_MULTI_RECV});
    size_t least = MESSAGE;
    OK(fi_setopt(&p.b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    static char buffers[2][FITTING * MESSAGE + MESSAGE / 2], sent[MESSAGE];
    for (unsigned number = 0; number < 2 * FITTING; number++) {
        POST(&p.a, fi_send(p.a.ep, fill(sent, MESSAGE, number), MESSAGE, NULL, p.to_b, NULL));
        if (number == 1)
            for (int buffer = 0; buffer < 2; buffer++) {
                struct iovec into = {buffers[buffer], sizeof buffers[0]};
                struct fi_msg message = {
                    .msg_iov = &into, .iov_count = 1, .addr = FI_ADDR_UNSPEC,
                    .context = buffers[buffer]};
                POST(&p.b, fi_recvmsg(p.b.ep, &message, FI_MULTI_RECV | FI_COMPLETION));
            }
        completion(p.a.tx);
    }
    for (unsigned number = 0; number < 2 * FITTING; number++) {
        char *buffer = buffers[number / FITTING];
        struct fi_cq_tagged_entry entry = completion(p.b.rx);
        CHECK(entry.op_context == buffer && entry.len == MESSAGE);
        CHECK(entry.buf == buffer + number % FITTING * MESSAGE && holds(entry.buf, MESSAGE, number));
        bool is_last = number % FITTING == FITTING - 1;
        /* The release may be an entry of its own. */
        if (is_last && !(entry.flags & FI_MULTI_RECV))
            entry = completion(p.b.rx);
        CHECK(entry.op_context == buffer && is_last == !!(entry.flags & FI_MULTI_RECV));
    }
    close_pair(&p);
}

static void check_sources(enum fi_av_type av_type)
{
    struct options options = {.caps = FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE, .av_type = av_type};
    struct pair p = open_pair(options);
    struct node c = open_node(options), stranger = open_node(options);
    fi_addr_t to_c = insert(&p.b, c.name), source;
    char from_c = 0, from_any = 0;
    POST(&p.b, fi_trecv(p.b.ep, &from_c, 1, NULL, to_c, 5, 0, &from_c));
    POST(&p.b, fi_trecv(p.b.ep, &from_any, 1, NULL, FI_ADDR_UNSPEC, 5, 0, &from_any));
    POST(&p.a, fi_tinject(p.a.ep, "a", 1, p.to_b, 5));
    CHECK(completion_from(p.b.rx, &source).op_context == &from_any && source == p.to_a);
    fi_addr_t c_to_b = insert(&c, p.b.name), stranger_to_b = insert(&stranger, p.b.name);
    POST(&c, fi_tinject(c.ep, "c", 1, c_to_b, 5));
    CHECK(completion_from(p.b.rx, &source).op_context == &from_c && source == to_c);
    CHECK(from_any == 'a' && from_c == 'c');

    POST(&p.b, fi_trecv(p.b.ep, &from_any, 1, NULL, FI_ADDR_UNSPEC, 5, 0, NULL));
    POST(&stranger, fi_tinject(stranger.ep, "s", 1, stranger_to_b, 5));
    completion_from(p.b.rx, &source);
    CHECK(from_any == 's' && source == FI_ADDR_NOTAVAIL);
    close_node(&stranger);
    close_node(&c);
    close_pair(&p);
}

static void directed_receives_and_sources_by_table(void)
{
    check_sources(FI_AV_TABLE);
}

static void directed_receives_and_sources_by_map(void)
{
    check_sources(FI_AV_MAP);
}

static void remote_cq_data(void)
{
    static char sent[100000], received[sizeof sent];
    struct pair p = open_pair((struct options){0});
    size_t data_bytes = p.a.info->domain_attr->cq_data_size;
    CHECK(data_bytes >= 4);
    uint64_t data = 0xf1e2d3c4b5a69788 >> (64 - 8 * data_bytes);
    POST(&p.a, fi_injectdata(p.a.ep, NULL, 0, data, p.to_b));
    POST(&p.a, fi_tsenddata(p.a.ep, sent, sizeof sent, NULL, data - 1, p.to_b, 3, NULL));
    for (uint64_t number = 0; number < 2; number++) {
        POST(&p.b, number ? fi_trecv(p.b.ep, received, sizeof sent, NULL, FI_ADDR_UNSPEC, 3, 0, NULL)
                          : fi_recv(p.b.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
        struct fi_cq_tagged_entry entry = completion(p.b.rx);
        CHECK(entry.flags & FI_REMOTE_CQ_DATA);
        EQUAL(entry.data, data - number);
    }
    completion(p.a.tx);
    close_pair(&p);
}

static void post_tagged(struct node *node, void *buffer, size_t bytes, uint64_t tag, void *context,
                        uint64_t flags)
{
    struct iovec into = {buffer, bytes};
    struct fi_msg_tagged message = {.msg_iov = &into, .iov_count = buffer != NULL,
                                    .addr = FI_ADDR_UNSPEC, .tag = tag, .context = context};
    POST(node, fi_trecvmsg(node->ep, &message, flags | FI_COMPLETION));
}

static bool peek(struct node *node, uint64_t tag, void *context, uint64_t flags, size_t bytes)
{
    post_tagged(node, NULL, 0, tag, context, FI_PEEK | flags);
    struct fi_cq_tagged_entry entry;
    ssize_t read;
    AWAIT((read = fi_cq_read(node->rx, &entry, 1)) != -FI_EAGAIN);
    if (read == 1)
        CHECK(entry.op_context == context && entry.tag == tag && entry.len == bytes);
    else
        EQUAL(failure(node->rx).err, FI_ENOMSG);
    return read == 1;
}

static void peek_claim_and_discard(void)
{
    static char sent[3][200000], received[200000];
    struct pair p = open_pair((struct options){0});
    struct fi_context2 look, claim;
    for (size_t bytes = 20; bytes <= sizeof received; bytes *= 10000) {
        CHECK(!peek(&p.b, 9, &look, 0, 0));
        for (unsigned number = 0; number < 3; number++)
            POST(&p.a, fi_tsend(p.a.ep, fill(sent[number], bytes - number, number), bytes - number,
                                NULL, p.to_b, 9, NULL));
        AWAIT(peek(&p.b, 9, &look, 0, bytes));
        CHECK(peek(&p.b, 9, &claim, FI_CLAIM, bytes));
        post_tagged(&p.b, received, bytes, 9, &look, 0);
        CHECK(completion(p.b.rx).len == bytes - 1 && holds(received, bytes - 1, 1));
        post_tagged(&p.b, received, bytes, 9, &claim, FI_CLAIM);
        CHECK(completion(p.b.rx).op_context == &claim && holds(received, bytes, 0));
        AWAIT(peek(&p.b, 9, &claim, FI_CLAIM, bytes - 2));
        post_tagged(&p.b, NULL, 0, 9, &claim, FI_CLAIM | FI_DISCARD);
        CHECK(completion(p.b.rx).op_context == &claim);
        for (unsigned number = 0; number < 3; number++)
            completion(p.a.tx);
    }
    close_pair(&p);
}

static void a_cancelled_receive_takes_nothing(void)
{
    struct pair p = open_pair((struct options){0});
    char cancelled = 0, kept = 0;
    post_tagged(&p.b, &cancelled, 1, 4, &first, 0);
    post_tagged(&p.b, &kept, 1, 4, &second, 0);
    OK(fi_cancel(&p.b.ep->fid, &first));
    struct fi_cq_err_entry error = failure(p.b.rx);
    CHECK(error.err == FI_ECANCELED && error.op_context == &first);
    POST(&p.a, fi_tinject(p.a.ep, "k", 1, p.to_b, 4));
    CHECK(completion(p.b.rx).op_context == &second && kept == 'k' && !cancelled);
    close_pair(&p);
}

enum { THREADS = 4, PER_THREAD = 200 };
static struct pair shared;
static uint64_t outboxes[THREADS][PER_THREAD], inboxes[THREADS][PER_THREAD];

/* Any thread may read any other's completion. */
static void *exchange(void *argument)
{
    uintptr_t thread = (uintptr_t)argument;
    for (uint64_t number = 0; number < PER_THREAD; number++) {
        uint64_t *sent = &outboxes[thread][number], *received = &inboxes[thread][number];
        *sent = thread * PER_THREAD + number;
        POST(&shared.b, fi_trecv(shared.b.ep, received, 8, NULL, FI_ADDR_UNSPEC, thread, 0, NULL));
        POST(&shared.a, fi_tsend(shared.a.ep, sent, 8, NULL, shared.to_b, thread, NULL));
        completion(shared.a.tx);
        completion(shared.b.rx);
    }
    return NULL;
}

static void threads_share_an_endpoint(void)
{
    shared = open_pair((struct options){.threading = FI_THREAD_SAFE});
    EQUAL(shared.a.info->domain_attr->threading, FI_THREAD_SAFE);
    pthread_t threads[THREADS];
    for (uintptr_t thread = 0; thread < THREADS; thread++)
        OK(pthread_create(&threads[thread], NULL, exchange, (void *)thread));
    for (int thread = 0; thread < THREADS; thread++)
        OK(pthread_join(threads[thread], NULL));
    CHECK(!memcmp(inboxes, outboxes, sizeof inboxes) && is_empty(shared.b.rx));
    close_pair(&shared);
}

int main(int, char **arguments)
{
    static const struct test tests[] = {
        TEST(sizes_expected_or_not),
        TEST(tags_match_apart_from_plain_messages),
        TEST(an_injected_buffer_is_free_at_once),
        TEST(vectors_up_to_the_limit),
        TEST(a_multi_receive_is_released_when_too_little_is_left),
        TEST(directed_receives_and_sources_by_table),
        TEST(directed_receives_and_sources_by_map),
        TEST(remote_cq_data),
        TEST(peek_claim_and_discard),
        TEST(a_cancelled_receive_takes_nothing),
        TEST(threads_share_an_endpoint),
    };
    return run_tests(tests, COUNT(tests), arguments[1]);
}
