/* Registration, RMA and atomics. */
#include "client.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
enum { KEY = 42, BYTES = 300000 };
static const struct options ONE_SIDED = {.caps = FI_RMA | FI_ATOMIC};

static void write_visibly(struct pair *p, void *source, size_t bytes, uint64_t at, uint64_t key)
{
    struct iovec from = {source, bytes};
    struct fi_rma_iov into = {at, bytes, key};
    struct fi_msg_rma message = {.msg_iov = &from, .iov_count = 1, .addr = p->to_b,
                                 .rma_iov = &into, .rma_iov_count = 1, .context = source};
    POST(&p->a, fi_writemsg(p->a.ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
}

static void check_transfers(int mr_mode)
{
    static char target[BYTES + 2], source[BYTES], copy[BYTES];
    struct pair p = open_pair((struct options){.caps = FI_RMA, .mr_mode = mr_mode});
    int granted = p.b.info->domain_attr->mr_mode;
    EQUAL(granted & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_LOCAL), mr_mode & ~FI_MR_ALLOCATED);
    struct fid_mr *region = expose(&p.b, target, sizeof target, REMOTE, KEY);
    struct fid_mr *local = expose(&p.a, copy, sizeof copy, FI_READ, KEY);
    uint64_t key = fi_mr_key(region), at = 1 + (mr_mode ? (uintptr_t)target : 0);
    CHECK(mr_mode || key == KEY);
    for (size_t bytes = 3; bytes <= BYTES; bytes *= 10) {
        write_visibly(&p, fill(source, bytes, bytes), bytes, at, key);
        struct fi_cq_tagged_entry entry = completion(p.a.tx);
        CHECK(entry.op_context == source && entry.flags == (FI_RMA | FI_WRITE));
        CHECK(holds(target + 1, bytes, bytes) && !target[0] && !target[bytes + 1]);
        POST(&p.a, fi_read(p.a.ep, copy, bytes, fi_mr_desc(local), p.to_b, at, key, copy));
        entry = completion(p.a.tx);
        CHECK(entry.op_context == copy && entry.flags == (FI_RMA | FI_READ));
        CHECK(holds(copy, bytes, bytes));
    }
    POST(&p.a, fi_inject_write(p.a.ep, fill(source, 8, 1), 8, p.to_b, at, key));
    fill(source, 8, 2);
    AWAIT(holds(target + 1, 8, 1));
    CHECK(is_empty(p.a.tx) && is_empty(p.b.rx));
    OK(fi_close(&local->fid));
    OK(fi_close(&region->fid));
    close_pair(&p);
}

static void basic_registration(void)
{
    check_transfers(BASIC_REGISTRATION);
}

static void scalable_registration(void)
{
    check_transfers(0);
}

static void keys_rights_and_bounds_are_enforced(void)
{
    static char writable[64], readable[64], closed[64], source[8] = "changed";
    struct pair p = open_pair((struct options){.caps = FI_RMA, .counted = FI_WRITE});
    struct fid_mr *regions[] = {expose(&p.b, writable, 64, REMOTE, 1),
                                expose(&p.b, readable, 64, FI_REMOTE_READ, 2)}, *clash;
    OK(fi_close(&expose(&p.b, closed, 64, REMOTE, 3)->fid));
    EQUAL(fi_mr_reg(p.b.domain, closed, 64, REMOTE, 0, 1, 0, &clash, NULL), -FI_ENOKEY);
    static const struct fi_rma_iov refused[] = {{57, 8, 1}, {0, 8, 2}, {0, 8, 3}, {0, 8, 4}};
    for (size_t index = 0; index < COUNT(refused); index++) {
        write_visibly(&p, source, 8, refused[index].addr, refused[index].key);
        struct fi_cq_err_entry error = failure(p.a.tx);
        CHECK(error.err > 0 && error.op_context == source && error.flags & FI_WRITE);
    }
    CHECK(!writable[57] && !readable[0] && !closed[0]);
    write_visibly(&p, source, 8, 56, 1);
    completion(p.a.tx);
    CHECK(!strcmp(writable + 56, source));
    CHECK(fi_cntr_read(p.a.counter) == 1 && fi_cntr_readerr(p.a.counter) == COUNT(refused));
    for (size_t index = 0; index < COUNT(regions); index++)
        OK(fi_close(&regions[index]->fid));
    close_pair(&p);
}

static void a_write_with_data_completes_at_the_target(void)
{
    static char target[BYTES], source[BYTES];
    struct pair p = open_pair(ONE_SIDED);
    struct fid_mr *region = expose(&p.b, target, BYTES, REMOTE, KEY);
    POST(&p.a, fi_writedata(p.a.ep, fill(source, BYTES, 1), BYTES, NULL, 77, p.to_b, 0, KEY, NULL));
    struct fi_cq_tagged_entry entry = completion(p.b.rx);
    EQUAL(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    CHECK(entry.data == 77 && holds(target, BYTES, 1));
    completion(p.a.tx);
    OK(fi_close(&region->fid));
    close_pair(&p);
}

static void a_target_counts_writes_by_region_and_by_endpoint(void)
{
    static char target[BYTES], source[BYTES];
    for (int is_by_region = 0; is_by_region < 2; is_by_region++) {
        struct pair p = open_pair((struct options){
            .caps = FI_RMA | FI_RMA_EVENT, .counted = is_by_region ? 0 : FI_REMOTE_WRITE});
        struct fid_mr *region;
        OK(fi_mr_reg(p.b.domain, target, BYTES, REMOTE, 0, KEY, FI_RMA_EVENT, &region, NULL));
        if (is_by_region) {
            p.b.counter = open_counter(&p.b);
            OK(fi_mr_bind(region, &p.b.counter->fid, FI_REMOTE_WRITE));
            OK(fi_mr_enable(region));
        }
        for (unsigned count = 1; count <= 3; count++) {
            fill(source, BYTES, count);
            POST(&p.a, fi_write(p.a.ep, source, BYTES, NULL, p.to_b, 0, KEY, NULL));
            OK(fi_cntr_wait(p.b.counter, count, PATIENCE_MS));
            CHECK(holds(target, BYTES, count) && fi_cntr_read(p.b.counter) == count);
            completion(p.a.tx);
        }
        OK(fi_close(&region->fid));
        close_pair(&p);
    }
}

static void atomics_of_each_form(void)
{
    static struct {
        uint64_t word;
        int32_t small[4];
        double real;
    } target = {5, {1, -2, 3, -4}, 1.5};
    struct pair p = open_pair(ONE_SIDED);
    struct fid_mr *region = expose(&p.b, &target, sizeof target, REMOTE, KEY);
    uint64_t operand = 10, expected = 15, old;
    POST(&p.a, fi_fetch_atomic(p.a.ep, &operand, 1, NULL, &old, NULL, p.to_b, 0, KEY, FI_UINT64,
                               FI_SUM, NULL));
    EQUAL(completion(p.a.tx).flags, FI_ATOMIC | FI_READ);
    EQUAL(old, 5);
    for (int attempt = 0; attempt < 2; attempt++) {
        operand = 99 + attempt;
        POST(&p.a, fi_compare_atomic(p.a.ep, &operand, 1, NULL, &expected, NULL, &old, NULL, p.to_b,
                                     0, KEY, FI_UINT64, FI_CSWAP, NULL));
        completion(p.a.tx);
        EQUAL(old, attempt ? 99 : 15);
    }
    POST(&p.a, fi_fetch_atomic(p.a.ep, NULL, 1, NULL, &old, NULL, p.to_b, 0, KEY, FI_UINT64,
                               FI_ATOMIC_READ, NULL));
    completion(p.a.tx);
    EQUAL(old, 99);

    size_t most;
    OK(fi_atomicvalid(p.a.ep, FI_INT32, FI_MAX, &most));
    size_t count = most < 4 ? 1 : 4;
    static const int32_t zeros[4], raised[4] = {1, 0, 3, 0};
    for (size_t index = 0; index < 4; index += count) {
        POST(&p.a, fi_atomic(p.a.ep, zeros, count, NULL, p.to_b, 8 + 4 * index, KEY, FI_INT32,
                             FI_MAX, NULL));
        EQUAL(completion(p.a.tx).flags, FI_ATOMIC | FI_WRITE);
    }
    POST(&p.a, fi_inject_atomic(p.a.ep, &(double){2.25}, 1, p.to_b, 24, KEY, FI_DOUBLE, FI_SUM));
    AWAIT(target.real == 3.75 && !memcmp(target.small, raised, sizeof raised));
    OK(fi_close(&region->fid));
    close_pair(&p);
}

static void every_atomic_that_is_called_valid_runs_and_no_other(void)
{
    static _Alignas(32) char target[32], operand[32], compared[32], old[32];
    struct pair p = open_pair(ONE_SIDED);
    struct fid_mr *region = expose(&p.b, target, sizeof target, REMOTE, KEY);
    int valid = 0;
    for (enum fi_datatype type = FI_INT8; type <= FI_LONG_DOUBLE_COMPLEX; type++)
        for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++) {
            size_t most;
            bool compares = op >= FI_CSWAP;
            int answer = compares ? fi_compare_atomicvalid(p.a.ep, type, op, &most)
                                  : fi_fetch_atomicvalid(p.a.ep, type, op, &most);
            ssize_t posted;
            AWAIT((posted = compares ? fi_compare_atomic(p.a.ep, operand, 1, NULL, compared, NULL,
                                                         old, NULL, p.to_b, 0, KEY, type, op, NULL)
                                     : fi_fetch_atomic(p.a.ep, operand, 1, NULL, old, NULL, p.to_b,
                                                       0, KEY, type, op, NULL)) != -FI_EAGAIN);
            if ((posted == 0) != (answer == 0))
                FAIL("type %d, operation %d: valid says %d, posting %zd", type, op, answer, posted);
            if (posted == 0) {
                completion(p.a.tx);
                valid++;
            }
        }
    CHECK(valid >= 8 * 10);
    OK(fi_close(&region->fid));
    close_pair(&p);
}

int main(int, char **arguments)
{
    static const struct test tests[] = {
        TEST(basic_registration),
        TEST(scalable_registration),
        TEST(keys_rights_and_bounds_are_enforced),
        TEST(a_write_with_data_completes_at_the_target),
        TEST(a_target_counts_writes_by_region_and_by_endpoint),
        TEST(atomics_of_each_form),
        TEST(every_atomic_that_is_called_valid_runs_and_no_other),
    };
    return run_tests(tests, COUNT(tests), arguments[1]);
}
