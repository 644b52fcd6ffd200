/* What the libfabric clients share: checks, opening an endpoint, and waiting with a deadline. */
#pragma once
#define _GNU_SOURCE

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define API_VERSION FI_VERSION(1, 17)
#define PATIENCE_MS 20000
#define NAME_BYTES 256
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BASIC_REGISTRATION (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

#define FAIL(...)                                       \
    do {                                                \
        fprintf(stderr, "%s:%d: ", __FILE__, __LINE__); \
        fprintf(stderr, __VA_ARGS__);                   \
        fputc('\n', stderr);                            \
        exit(EXIT_FAILURE);                             \
    } while (0)

#define CHECK(condition)                           \
    do {                                           \
        if (!(condition))                          \
            FAIL("%s does not hold", #condition);  \
    } while (0)

#define EQUAL(actual, expected)                                                          \
    do {                                                                                 \
        long long actual_ = (long long)(actual), expected_ = (long long)(expected);      \
        if (actual_ != expected_)                                                        \
            FAIL("%s is %lld (%#llx), not %s", #actual, actual_, actual_, #expected);    \
    } while (0)

#define OK(call) EQUAL(call, 0)

/* Spins until the condition holds. */
#define AWAIT(condition)                                                     \
    for (long deadline_ = now_ms() + PATIENCE_MS; !(condition); sched_yield()) \
        if (now_ms() > deadline_)                                            \
    FAIL("waited in vain for %s", #condition)

/* Repeats a call for as long as the provider has no room for it. */
#define POST(node, call)                                                            \
    do {                                                                            \
        ssize_t result_;                                                            \
        AWAIT((result_ = (call)) != -FI_EAGAIN || (progress(node), false));         \
        if (result_)                                                                \
            FAIL("%s: %s", #call, fi_strerror((int)-result_));                      \
    } while (0)

/* How to open a node. What is left zero gets a default. */
struct options {
    uint64_t caps;
    int mr_mode;
    enum fi_av_type av_type;
    enum fi_cq_format cq_format;
    enum fi_wait_obj wait_obj;
    enum fi_threading threading;
    /* Asked for besides FI_ORDER_SAS. */
    uint64_t order;
    /* Added when the completion queues are bound. */
    uint64_t bind_flags;
    /* If not zero, the node has a counter that counts these. */
    uint64_t counted;
    bool has_event_queue;
};

/* An endpoint with a domain of its own. */
struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *tx, *rx;
    struct fid_cntr *counter;
    struct fid_eq *eq;
    struct fid_ep *ep;
    char name[NAME_BYTES];
};

static inline long now_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static inline struct fi_info *hints_for(struct options options)
{
    struct fi_info *hints = fi_allocinfo();
    CHECK(hints);
    hints->caps = options.caps ?: FI_MSG | FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | options.order;
    hints->domain_attr->mr_mode = options.mr_mode;
    hints->domain_attr->av_type = options.av_type ?: FI_AV_TABLE;
    hints->domain_attr->threading = options.threading ?: FI_THREAD_DOMAIN;
    return hints;
}

static inline struct fid_cntr *open_counter(struct node *node)
{
    struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC};
    struct fid_cntr *counter;
    OK(fi_cntr_open(node->domain, &attr, &counter, NULL));
    return counter;
}

static inline struct node open_node(struct options options)
{
    struct node node = {0};
    struct fi_info *hints = hints_for(options);
    OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &node.info));
    fi_freeinfo(hints);
    OK(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
    OK(fi_domain(node.fabric, node.info, &node.domain, NULL));

    struct fi_av_attr av = {.type = node.info->domain_attr->av_type};
    struct fi_cq_attr cq = {.format = options.cq_format ?: FI_CQ_FORMAT_TAGGED,
                            .wait_obj = options.wait_obj};
    OK(fi_av_open(node.domain, &av, &node.av, NULL));
    OK(fi_cq_open(node.domain, &cq, &node.tx, NULL));
    OK(fi_cq_open(node.domain, &cq, &node.rx, NULL));
    OK(fi_endpoint(node.domain, node.info, &node.ep, NULL));
    OK(fi_ep_bind(node.ep, &node.av->fid, 0));
    OK(fi_ep_bind(node.ep, &node.tx->fid, FI_TRANSMIT | options.bind_flags));
    OK(fi_ep_bind(node.ep, &node.rx->fid, FI_RECV | options.bind_flags));
    if (options.counted) {
        node.counter = open_counter(&node);
        OK(fi_ep_bind(node.ep, &node.counter->fid, options.counted));
    }
    if (options.has_event_queue) {
        OK(fi_eq_open(node.fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &node.eq, NULL));
        OK(fi_ep_bind(node.ep, &node.eq->fid, 0));
    }
    OK(fi_enable(node.ep));
    size_t name_bytes = sizeof node.name;
    OK(fi_getname(&node.ep->fid, node.name, &name_bytes));
    return node;
}

static inline void close_node(struct node *node)
{
    OK(fi_close(&node->ep->fid));
    if (node->counter)
        OK(fi_close(&node->counter->fid));
    if (node->eq)
        OK(fi_close(&node->eq->fid));
    OK(fi_close(&node->rx->fid));
    OK(fi_close(&node->tx->fid));
    OK(fi_close(&node->av->fid));
    OK(fi_close(&node->domain->fid));
    OK(fi_close(&node->fabric->fid));
    fi_freeinfo(node->info);
}

static inline fi_addr_t insert(struct node *node, const void *name)
{
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    EQUAL(fi_av_insert(node->av, name, 1, &address, 0, NULL), 1);
    return address;
}

static inline struct fid_mr *expose(struct node *node, const void *start, size_t bytes,
                                    uint64_t access, uint64_t key)
{
    struct fid_mr *region;
    OK(fi_mr_reg(node->domain, start, bytes, access, 0, key, 0, &region, NULL));
    return region;
}

static inline void progress(struct node *node)
{
    fi_cq_read(node->tx, NULL, 0);
}

/* The next entry, which must be a success. What the queue's format lacks is zero. */
static inline struct fi_cq_tagged_entry completion_from(struct fid_cq *cq, fi_addr_t *source)
{
    struct fi_cq_tagged_entry entry = {0};
    ssize_t read;
    AWAIT((read = source ? fi_cq_readfrom(cq, &entry, 1, source) : fi_cq_read(cq, &entry, 1)) !=
          -FI_EAGAIN);
    struct fi_cq_err_entry error = {0};
    if (read == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
        FAIL("an operation failed: %s; %s", fi_strerror(error.err),
             fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
    EQUAL(read, 1);
    return entry;
}

static inline struct fi_cq_tagged_entry completion(struct fid_cq *cq)
{
    return completion_from(cq, NULL);
}

/* The next entry, which must be an error. */
static inline struct fi_cq_err_entry failure(struct fid_cq *cq)
{
    struct fi_cq_tagged_entry entry;
    ssize_t read;
    AWAIT((read = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN);
    EQUAL(read, -FI_EAVAIL);
    struct fi_cq_err_entry error = {0};
    EQUAL(fi_cq_readerr(cq, &error, 0), 1);
    return error;
}

static inline bool is_empty(struct fid_cq *cq)
{
    struct fi_cq_tagged_entry entry;
    return fi_cq_read(cq, &entry, 1) == -FI_EAGAIN;
}

/* Never zero, and different for each seed and each page. */
static inline unsigned char pattern_at(size_t index, unsigned seed)
{
    return (unsigned char)(1 + (index + index / 4096 + seed * 37) % 251);
}

static inline void *fill(void *start, size_t bytes, unsigned seed)
{
    for (size_t index = 0; index < bytes; index++)
        ((unsigned char *)start)[index] = pattern_at(index, seed);
    return start;
}

static inline bool holds(const void *start, size_t bytes, unsigned seed)
{
    for (size_t index = 0; index < bytes; index++)
        if (((const volatile unsigned char *)start)[index] != pattern_at(index, seed))
            return false;
    return true;
}

struct test {
    const char *name;
    void (*run)(void);
};

#define TEST(function) {#function, function}

/* Runs each test in a process of its own, or only the one that is named. */
static inline int run_tests(const struct test *tests, size_t count, const char *only)
{
    size_t passed = 0, failed = 0;
    for (const struct test *test = tests; test < tests + count; test++) {
        if (only && strcmp(only, test->name))
            continue;
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            alarm(2 * PATIENCE_MS / 1000);
            test->run();
            exit(EXIT_SUCCESS);
        }
        int status;
        CHECK(child > 0 && waitpid(child, &status, 0) == child);
        printf("%s: %s\n", test->name, status == 0 ? "ok" : "FAILED");
        *(status == 0 ? &passed : &failed) += 1;
    }
    return passed > 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Two nodes of one process that know each other. */
struct pair {
    struct node a, b;
    fi_addr_t to_a, to_b;
};

static inline struct pair open_pair(struct options options)
{
    struct pair pair = {.a = open_node(options), .b = open_node(options)};
    pair.to_b = insert(&pair.a, pair.b.name);
    pair.to_a = insert(&pair.b, pair.a.name);
    return pair;
}

static inline void close_pair(struct pair *pair)
{
    close_node(&pair->a);
    close_node(&pair->b);
}
