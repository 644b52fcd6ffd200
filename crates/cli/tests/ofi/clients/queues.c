/* Completion queues, counters and event queues. */
#include "client.h"

#include <poll.h>
#include <pthread.h>

enum { BRIEF_MS = 30 };
static int first, second;

static void each_format_has_its_own_size(void)
{
    static const struct {
        enum fi_cq_format format;
        size_t bytes;
    } formats[] = {
        {FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry)},
        {FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry)},
        {FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry)},
        {FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry)},
    };
    for (size_t index = 0; index < COUNT(formats); index++) {
        struct pair p = open_pair((struct options){.cq_format = formats[index].format});
        char inboxes[2][3], entries[3 * sizeof(struct fi_cq_tagged_entry)];
        for (int number = 0; number < 2; number++) {
            char *inbox = inboxes[number];
            POST(&p.b, fi_trecv(p.b.ep, inbox, 3, NULL, FI_ADDR_UNSPEC, 7, 0, inbox));
            POST(&p.a, fi_tinjectdata(p.a.ep, "abc", 3, 11, p.to_b, 7));
        }
        usleep(BRIEF_MS * 1000);
        memset(entries, 0x55, sizeof entries);
        size_t bytes = formats[index].bytes, count = 0;
        ssize_t read;
        AWAIT((read = fi_cq_read(p.b.rx, entries + count * bytes, 2 - count)) > 0 &&
              (count += read) == 2);
        EQUAL(entries[2 * bytes], 0x55);
        for (int number = 0; number < 2; number++) {
            struct fi_cq_tagged_entry actual, expected = {
                .op_context = inboxes[number], .flags = FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA,
                .len = 3, .data = 11, .tag = 7};
            actual = expected;
            memcpy(&actual, entries + number * bytes, bytes);
            actual.buf = NULL; /* It is defined only for a multi-receive. */
            CHECK(!memcmp(&actual, &expected, sizeof actual));
        }
        close_pair(&p);
    }
}

static void truncation_is_an_error_entry(void)
{
    static char sent[300000], received[sizeof sent];
    struct pair p = open_pair((struct options){.counted = FI_RECV});
    for (size_t bytes = 30; bytes <= sizeof sent; bytes *= 10000) {
        size_t room = bytes / 3;
        POST(&p.b, fi_trecv(p.b.ep, received, room, NULL, FI_ADDR_UNSPEC, 2, 0, &first));
        POST(&p.a, fi_tsend(p.a.ep, fill(sent, bytes, 1), bytes, NULL, p.to_b, 2, NULL));
        struct fi_cq_err_entry error = failure(p.b.rx);
        EQUAL(error.err, FI_ETRUNC);
        EQUAL(error.len, room);
        EQUAL(error.olen, bytes - room);
        CHECK(error.op_context == &first && error.tag == 2);
        CHECK(holds(received, room, 1) && !received[room]);
        CHECK(*fi_cq_strerror(p.b.rx, error.prov_errno, error.err_data, NULL, 0));
        EQUAL(fi_cq_readerr(p.b.rx, &error, 0), -FI_EAGAIN);
        completion(p.a.tx);
    }
    CHECK(fi_cntr_readerr(p.b.counter) == 2 && fi_cntr_read(p.b.counter) == 0);
    close_pair(&p);
}

/* The entry's err_data, which is the queue's, then looks like room that its reader has brought. */
static void an_error_entry_can_be_used_again(void)
{
    struct pair p = open_pair((struct options){0});
    struct fi_cq_err_entry reused = {0};
    char received;
    POST(&p.b, fi_trecvmsg(p.b.ep, &(struct fi_msg_tagged){.addr = FI_ADDR_UNSPEC}, FI_PEEK));
    EQUAL(fi_cq_readerr(p.b.rx, &reused, 0), 1);
    EQUAL(reused.err, FI_ENOMSG);
    for (int number = 0; number < 2; number++) {
        POST(&p.b, fi_recv(p.b.ep, &received, 1, NULL, FI_ADDR_UNSPEC, NULL));
        POST(&p.a, fi_inject(p.a.ep, "too long", 8, p.to_b));
    }
    struct fi_cq_err_entry fresh = failure(p.b.rx);
    char *explanation = strdup(fresh.err_data);
    AWAIT(fi_cq_read(p.b.rx, NULL, 0) == -FI_EAVAIL);
    EQUAL(fi_cq_readerr(p.b.rx, &reused, 0), 1);
    CHECK(*explanation && reused.err_data == fresh.err_data && !strcmp(reused.err_data, explanation));
    close_pair(&p);
}

static void selective_completion_reports_what_asks_and_counts_all(void)
{
    struct pair p = open_pair(
        (struct options){.bind_flags = FI_SELECTIVE_COMPLETION, .counted = FI_SEND | FI_RECV});
    char sent = 's', received = 0;
    struct iovec from = {&sent, 1}, into = {&received, 1};
    for (int number = 0; number < 3; number++) {
        uint64_t flags = number == 1 ? FI_COMPLETION : 0;
        struct fi_msg message = {.msg_iov = &into, .iov_count = 1, .addr = FI_ADDR_UNSPEC,
                                 .context = flags ? &second : &first};
        POST(&p.b, fi_recvmsg(p.b.ep, &message, flags));
        message.msg_iov = &from;
        message.addr = p.to_b;
        POST(&p.a, fi_sendmsg(p.a.ep, &message, flags));
    }
    OK(fi_cntr_wait(p.a.counter, 3, PATIENCE_MS));
    OK(fi_cntr_wait(p.b.counter, 3, PATIENCE_MS));
    CHECK(completion(p.a.tx).op_context == &second && is_empty(p.a.tx));
    CHECK(completion(p.b.rx).op_context == &second && is_empty(p.b.rx) && received == 's');

    struct fi_msg quiet = {.msg_iov = &into, .iov_count = 1, .addr = FI_ADDR_UNSPEC};
    POST(&p.b, fi_recvmsg(p.b.ep, &quiet, 0));
    POST(&p.a, fi_inject(p.a.ep, "too long", 8, p.to_b));
    EQUAL(failure(p.b.rx).err, FI_ETRUNC);
    close_pair(&p);
}

static void *send_later(void *argument)
{
    struct pair *p = argument;
    usleep(BRIEF_MS * 1000);
    POST(&p->a, fi_inject(p->a.ep, "x", 1, p->to_b));
    return NULL;
}

static void *signal_later(void *cq)
{
    usleep(BRIEF_MS * 1000);
    OK(fi_cq_signal(cq));
    return NULL;
}

static void a_blocking_read_ends_by_entry_signal_or_timeout(void)
{
    struct pair p =
        open_pair((struct options){.wait_obj = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
    struct fi_cq_tagged_entry entry;
    long start = now_ms();
    EQUAL(fi_cq_sread(p.b.rx, &entry, 1, NULL, BRIEF_MS), -FI_EAGAIN);
    CHECK(now_ms() - start >= BRIEF_MS - 1);

    char received = 0;
    pthread_t thread;
    POST(&p.b, fi_recv(p.b.ep, &received, 1, NULL, FI_ADDR_UNSPEC, &first));
    OK(pthread_create(&thread, NULL, send_later, &p));
    EQUAL(fi_cq_sread(p.b.rx, &entry, 1, NULL, -1), 1);
    CHECK(entry.op_context == &first && received == 'x');
    OK(pthread_join(thread, NULL));

    OK(pthread_create(&thread, NULL, signal_later, p.b.rx));
    ssize_t read = fi_cq_sread(p.b.rx, &entry, 1, NULL, -1);
    CHECK(read == -FI_EAGAIN || read == -FI_ECANCELED);
    OK(pthread_join(thread, NULL));
    close_pair(&p);
}

/* Sleeps in poll alone, as an event loop does, and says how often it woke. */
static int sleep_until_entry(struct node *node, struct fid_cq *cq)
{
    struct pollfd descriptor = {.events = POLLIN};
    OK(fi_control(&cq->fid, FI_GETWAIT, &descriptor.fd));
    struct fid *watched = &cq->fid;
    struct fi_cq_tagged_entry entry;
    int wakings = 0;
    while (fi_cq_read(cq, &entry, 1) != 1)
        if (fi_trywait(node->fabric, &watched, 1) == 0) {
            EQUAL(poll(&descriptor, 1, PATIENCE_MS), 1);
            wakings++;
        }
    return wakings;
}

static void a_descriptor_wakes_a_sleeper(void)
{
    static char sent[1 << 20], received[sizeof sent];
    struct pair p = open_pair((struct options){.wait_obj = FI_WAIT_FD});
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        POST(&p.b, fi_recv(p.b.ep, received, 1, NULL, FI_ADDR_UNSPEC, NULL));
        OK(pthread_create(&thread, NULL, send_later, &p));
        /* A descriptor that is always ready would make this thousands. */
        CHECK(sleep_until_entry(&p.b, p.b.rx) < 50);
        OK(pthread_join(thread, NULL));
    }
    POST(&p.b, fi_recv(p.b.ep, received, sizeof sent, NULL, FI_ADDR_UNSPEC, NULL));
    POST(&p.a, fi_send(p.a.ep, fill(sent, sizeof sent, 3), sizeof sent, NULL, p.to_b, NULL));
    sleep_until_entry(&p.b, p.b.rx);
    sleep_until_entry(&p.a, p.a.tx);
    CHECK(holds(received, sizeof sent, 3));
    close_pair(&p);
}

static void counters_are_set_added_to_and_awaited(void)
{
    struct pair p = open_pair((struct options){.counted = FI_RECV});
    struct fid_cntr *counter = p.b.counter;
    OK(fi_cntr_set(counter, 40));
    OK(fi_cntr_add(counter, 2));
    EQUAL(fi_cntr_wait(counter, 43, BRIEF_MS), -FI_ETIMEDOUT);
    char received;
    pthread_t thread;
    POST(&p.b, fi_recv(p.b.ep, &received, 1, NULL, FI_ADDR_UNSPEC, NULL));
    OK(pthread_create(&thread, NULL, send_later, &p));
    OK(fi_cntr_wait(counter, 43, PATIENCE_MS));
    OK(pthread_join(thread, NULL));
    OK(fi_cntr_seterr(counter, 5));
    OK(fi_cntr_adderr(counter, 1));
    CHECK(fi_cntr_read(counter) == 43 && fi_cntr_readerr(counter) == 6);
    close_pair(&p);
}

static void an_event_queue_returns_what_was_written(void)
{
    struct node node = open_node((struct options){0});
    struct fi_eq_attr attr = {.size = 4, .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC};
    struct fid_eq *eq;
    OK(fi_eq_open(node.fabric, &attr, &eq, NULL));
    struct fi_eq_entry written = {.context = &first, .data = 12}, read = {0};
    uint32_t event;
    EQUAL(fi_eq_read(eq, &event, &read, sizeof read, 0), -FI_EAGAIN);
    EQUAL(fi_eq_write(eq, FI_NOTIFY, &written, sizeof written, 0), sizeof written);
    EQUAL(fi_eq_read(eq, &event, &read, sizeof read, FI_PEEK), sizeof read);
    EQUAL(fi_eq_sread(eq, &event, &read, sizeof read, PATIENCE_MS, 0), sizeof read);
    CHECK(event == FI_NOTIFY && read.context == &first && read.data == 12);
    EQUAL(fi_eq_sread(eq, &event, &read, sizeof read, BRIEF_MS, 0), -FI_EAGAIN);
    OK(fi_close(&eq->fid));
    close_node(&node);
}

int main(int, char **arguments)
{
    static const struct test tests[] = {
        TEST(each_format_has_its_own_size),
        TEST(truncation_is_an_error_entry),
        TEST(an_error_entry_can_be_used_again),
        TEST(selective_completion_reports_what_asks_and_counts_all),
        TEST(a_blocking_read_ends_by_entry_signal_or_timeout),
        TEST(a_descriptor_wakes_a_sleeper),
        TEST(counters_are_set_added_to_and_awaited),
        TEST(an_event_queue_returns_what_was_written),
    };
    return run_tests(tests, COUNT(tests), arguments[1]);
}
