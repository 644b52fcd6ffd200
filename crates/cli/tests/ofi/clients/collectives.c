/* AV sets, joins and collectives, among several nodes of one process. */
#include "client.h"

#include <complex.h>
#include <fi_ext_huygens.h>
#include <poll.h>

enum { MEMBERS = 4, SHARE = 3, LARGE = 50000 };
#define EACH(rank) for (int rank = 0; rank < MEMBERS; rank++)

static struct member {
    struct node node;
    struct fid_av_set *set;
    struct fid_mc *mc;
    fi_addr_t group;
} members[MEMBERS];

/* Every address vector lists the members backwards, so that no address is its member's rank. */
static fi_addr_t address_of(int rank)
{
    return MEMBERS - 1 - rank;
}

static struct fid_av_set *make_set(struct fid_av *av, struct fi_av_set_attr attr)
{
    struct fid_av_set *set;
    OK(fi_av_set(av, &attr, &set, NULL));
    return set;
}

static struct fid_av_set *empty_set(struct fid_av *av)
{
    return make_set(av, (struct fi_av_set_attr){.start_addr = FI_ADDR_NOTAVAIL,
                                                .end_addr = FI_ADDR_NOTAVAIL});
}

static void open_members(struct options options)
{
    options.caps = FI_MSG | FI_COLLECTIVE;
    options.has_event_queue = true;
    EACH(rank)
        members[rank].node = open_node(options);
    EACH(rank) {
        struct member *member = &members[rank];
        EACH(place)
            insert(&member->node, members[address_of(place)].node.name);
        member->set = empty_set(member->node.av);
        EACH(other)
            OK(fi_av_set_insert(member->set, address_of(other)));
    }
}

static void start_join(struct member *member)
{
    fi_addr_t parent;
    OK(fi_av_set_addr(member->set, &parent));
    OK(fi_join_collective(member->node.ep, parent, member->set, 0, &member->mc, member));
}

static void finish_join(struct member *member)
{
    struct fi_eq_entry entry;
    uint32_t event;
    EQUAL(fi_eq_sread(member->node.eq, &event, &entry, sizeof entry, PATIENCE_MS, 0), sizeof entry);
    CHECK(event == FI_JOIN_COMPLETE && entry.fid == &member->mc->fid && entry.context == member);
    member->group = fi_mc_addr(member->mc);
}

static void join_all(void)
{
    EACH(rank)
        start_join(&members[rank]);
    EACH(rank)
        finish_join(&members[rank]);
}

static void close_members(void)
{
    EACH(rank) {
        if (members[rank].mc)
            OK(fi_close(&members[rank].mc->fid));
        OK(fi_close(&members[rank].set->fid));
        close_node(&members[rank].node);
    }
}

static void all_complete(void)
{
    EACH(rank) {
        struct fi_cq_tagged_entry entry = completion(members[rank].node.tx);
        CHECK(entry.op_context == &members[rank] && entry.flags & FI_COLLECTIVE);
    }
}

/* Has every member make the call, with `ep`, `group` and `member` its own, and waits for all. */
#define ALL(call)                                        \
    do {                                                 \
        EACH(rank) {                                     \
            struct member *member = &members[rank];      \
            struct fid_ep *ep = member->node.ep;         \
            fi_addr_t group = member->group;             \
            OK(call);                                    \
        }                                                \
        all_complete();                                  \
    } while (0)

static void every_collective_gives_each_member_its_part(void)
{
    open_members((struct options){0});
    join_all();
    int32_t in[MEMBERS][MEMBERS * SHARE], out[MEMBERS][MEMBERS * SHARE];
    const int root = 1, all = MEMBERS * SHARE;
    const fi_addr_t at = address_of(root);
    EACH(rank)
        for (int index = 0; index < all; index++)
            in[rank][index] = 100 * rank + index;
#define SUM(index) (600 + MEMBERS * (index))
#define GIVES(call, expected)                          \
    memset(out, -1, sizeof out);                       \
    ALL(call);                                         \
    EACH(rank)                                         \
        for (int index = 0; index < all; index++)      \
    EQUAL(out[rank][index], expected)

    GIVES(fi_allreduce(ep, in[rank], all, NULL, out[rank], NULL, group, FI_INT32, FI_SUM, 0,
                       member),
          SUM(index));
    GIVES(fi_reduce(ep, in[rank], all, NULL, rank == root ? out[rank] : NULL, NULL, group, at,
                    FI_INT32, FI_MAX, 0, member),
          rank == root ? 300 + index : -1);
    GIVES(fi_reduce_scatter(ep, in[rank], all, NULL, out[rank], NULL, group, FI_INT32, FI_SUM, 0,
                            member),
          index < SHARE ? SUM(SHARE * rank + index) : -1);
    GIVES(fi_broadcast(ep, rank == root ? in[rank] : out[rank], all, NULL, group, at, FI_INT32, 0,
                       member),
          rank == root ? -1 : in[root][index]);
    GIVES(fi_allgather(ep, in[rank], SHARE, NULL, out[rank], NULL, group, FI_INT32, 0, member),
          in[index / SHARE][index % SHARE]);
    GIVES(fi_gather(ep, in[rank], SHARE, NULL, rank == root ? out[rank] : NULL, NULL, group, at,
                    FI_INT32, 0, member),
          rank == root ? in[index / SHARE][index % SHARE] : -1);
    GIVES(fi_scatter(ep, rank == root ? in[rank] : NULL, SHARE, NULL, out[rank], NULL, group, at,
                     FI_INT32, 0, member),
          index < SHARE ? in[root][SHARE * rank + index] : -1);
    GIVES(fi_alltoall(ep, in[rank], all, NULL, out[rank], NULL, group, FI_INT32, 0, member),
          in[index / SHARE][SHARE * rank + index % SHARE]);
    close_members();
}

static void reductions_work_in_place_on_each_type(void)
{
    open_members((struct options){0});
    join_all();
#define REDUCES(type, datatype, op, input, expected)                                         \
    do {                                                                                     \
        type values[MEMBERS];                                                                \
        EACH(rank)                                                                           \
            values[rank] = input;                                                            \
        ALL(fi_allreduce(ep, &values[rank], 1, NULL, &values[rank], NULL, group, datatype, op, 0, \
                         member));                                                           \
        EACH(rank)                                                                           \
            CHECK(values[rank] == (expected));                                               \
    } while (0)
    REDUCES(int8_t, FI_INT8, FI_MIN, 1 - rank, -2);
    REDUCES(uint8_t, FI_UINT8, FI_MAX, 1 - rank, 255);
    REDUCES(int16_t, FI_INT16, FI_MAX, 1 - rank, 1);
    REDUCES(uint16_t, FI_UINT16, FI_BXOR, 3 << rank, 17);
    REDUCES(int32_t, FI_INT32, FI_LXOR, rank, 1);
    REDUCES(uint32_t, FI_UINT32, FI_LAND, rank + 4, 1);
    REDUCES(uint32_t, FI_UINT32, FI_LOR, 8 * rank, 1);
    REDUCES(int64_t, FI_INT64, FI_BAND, 4 + rank, 4);
    REDUCES(uint64_t, FI_UINT64, FI_BOR, 3ULL << (40 + rank), 31ULL << 40);
    REDUCES(unsigned __int128, FI_UINT128, FI_SUM, UINT64_MAX, (unsigned __int128)UINT64_MAX * 4);
    REDUCES(float, FI_FLOAT, FI_PROD, rank + 0.5f, 6.5625f);
    REDUCES(double, FI_DOUBLE, FI_SUM, rank + 0.25, 7);
    REDUCES(float complex, FI_FLOAT_COMPLEX, FI_PROD, 1 + I, -4);
    REDUCES(double complex, FI_DOUBLE_COMPLEX, FI_SUM, 1 + rank * I, 4 + 6 * I);

    static double large[MEMBERS][LARGE];
    EACH(rank)
        for (int index = 0; index < LARGE; index++)
            large[rank][index] = rank * index;
    ALL(fi_allreduce(ep, large[rank], LARGE, NULL, large[rank], NULL, group, FI_DOUBLE, FI_SUM, 0,
                     member));
    EACH(rank)
        for (int index = 0; index < LARGE; index++)
            CHECK(large[rank][index] == 6 * index);
    close_members();
}

static void a_message_says_how_much_room_it_has(void)
{
    open_members((struct options){0});
    join_all();
    int64_t in[MEMBERS], out[MEMBERS][MEMBERS];
    EACH(rank) {
        struct member *member = &members[rank];
        in[rank] = 10 + rank;
        struct fi_ioc input = {&in[rank], 1}, result = {out[rank], MEMBERS - 1};
        struct fi_msg_collective message = {
            .msg_iov = &input, .iov_count = 1, .coll_addr = member->group, .coll = FI_ALLGATHER,
            .datatype = FI_INT64, .op = FI_NOOP, .context = member};
        struct fid_ep *ep = member->node.ep;
        EQUAL(ep->collective->msg(ep, &message, &result, NULL, 1, 0), -FI_EMSGSIZE);
        result.count = MEMBERS;
        EQUAL(ep->collective->msg(ep, &message, &result, NULL, 1, FI_FENCE), -FI_EBADFLAGS);
        OK(ep->collective->msg(ep, &message, &result, NULL, 1, 0));
    }
    all_complete();
    EACH(rank)
        CHECK(!memcmp(out[rank], in, sizeof in));
    close_members();
}

static void a_barrier_waits_for_the_last_and_then_wakes_a_descriptor(void)
{
    open_members((struct options){.wait_obj = FI_WAIT_FD});
    join_all();
    struct node *first = &members[0].node;
    for (int rank = 0; rank < MEMBERS - 1; rank++)
        OK(fi_barrier(members[rank].node.ep, members[rank].group, &members[rank]));
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(first->tx, &entry, 1, NULL, 50), -FI_EAGAIN);

    struct pollfd descriptor = {.events = POLLIN};
    struct fid *queue = &first->tx->fid;
    OK(fi_control(queue, FI_GETWAIT, &descriptor.fd));
    AWAIT(fi_trywait(first->fabric, &queue, 1) == 0);
    struct member *last = &members[MEMBERS - 1];
    OK(fi_barrier2(last->node.ep, last->group, FI_COMPLETION, last));
    EQUAL(poll(&descriptor, 1, PATIENCE_MS), 1);
    all_complete();
    close_members();
}

static void selective_completion_leaves_only_the_counter(void)
{
    open_members((struct options){.bind_flags = FI_SELECTIVE_COMPLETION, .counted = FI_SEND});
    join_all();
    EACH(rank)
        OK(fi_barrier(members[rank].node.ep, members[rank].group, NULL));
    EACH(rank) {
        OK(fi_cntr_wait(members[rank].node.counter, 1, PATIENCE_MS));
        CHECK(is_empty(members[rank].node.tx));
    }
    ALL(fi_barrier2(ep, group, FI_COMPLETION, member));
    close_members();
}

/* The set's members in their order, as a join and an allgather show them, one digit each. */
static int ranks_in_sets(unsigned taking_part)
{
    int32_t own[MEMBERS], gathered[MEMBERS][MEMBERS] = {0};
    int digits = 0;
#define PARTAKERS(rank) EACH(rank) if (taking_part >> rank & 1)
    PARTAKERS(rank)
        start_join(&members[rank]);
    PARTAKERS(rank) {
        finish_join(&members[rank]);
        own[rank] = rank + 1;
        OK(fi_allgather(members[rank].node.ep, &own[rank], 1, NULL, gathered[rank], NULL,
                        members[rank].group, FI_INT32, 0, NULL));
    }
    PARTAKERS(rank)
        completion(members[rank].node.tx);
    PARTAKERS(rank) {
        OK(fi_close(&members[rank].mc->fid));
        members[rank].mc = NULL;
        digits = 0;
        for (int place = 0; place < MEMBERS && gathered[rank][place]; place++)
            digits = 10 * digits + gathered[rank][place];
    }
    return digits;
}

static void sets_keep_their_order_through_each_operation(void)
{
    open_members((struct options){0});
    struct fid_av_set *odd[MEMBERS], *universe[MEMBERS];
    EACH(rank) {
        struct fid_av *av = members[rank].node.av;
        odd[rank] =
            make_set(av, (struct fi_av_set_attr){.start_addr = 1, .end_addr = 9, .stride = 2});
        universe[rank] = make_set(av, (struct fi_av_set_attr){.flags = FI_UNIVERSE});
        OK(fi_av_set_diff(members[rank].set, odd[rank]));
    }
    EQUAL(ranks_in_sets(0b1010), 24);
    EACH(rank)
        OK(fi_av_set_union(members[rank].set, universe[rank]));
    EQUAL(ranks_in_sets(0b1111), 2431);
    EACH(rank)
        OK(fi_av_set_remove(members[rank].set, address_of(3)));
    EQUAL(ranks_in_sets(0b0111), 231);
    EACH(rank) {
        OK(fi_av_set_intersect(members[rank].set, members[rank].set));
        OK(fi_av_set_intersect(members[rank].set, odd[rank]));
    }
    EQUAL(ranks_in_sets(0b0101), 31);

    struct member *outsider = &members[1];
    EQUAL(fi_join_collective(outsider->node.ep, FI_ADDR_NOTAVAIL, outsider->set, 0, &outsider->mc,
                             NULL),
          -FI_EINVAL);
    EQUAL(fi_av_set_insert(odd[0], 1), -FI_EINVAL);
    EQUAL(fi_av_set_insert(odd[0], MEMBERS), -FI_EINVAL);
    EQUAL(fi_av_set_remove(odd[0], 0), -FI_EINVAL);
    EQUAL(fi_av_set_union(odd[0], odd[1]), -FI_EINVAL);
    struct fi_av_set_attr endless = {.start_addr = 0, .end_addr = 3, .stride = 0};
    EQUAL(fi_av_set(outsider->node.av, &endless, &odd[0], NULL), -FI_EINVAL);
    EACH(rank) {
        OK(fi_close(&odd[rank]->fid));
        OK(fi_close(&universe[rank]->fid));
    }
    close_members();
}

static void a_query_and_a_call_refuse_the_same(void)
{
    open_members((struct options){0});
    join_all();
    struct member *member = &members[0];
    struct fi_collective_attr attr = {.op = FI_NOOP, .datatype = FI_VOID};
    OK(fi_query_collective(member->node.domain, FI_BARRIER, &attr, 0));
    CHECK(attr.max_members >= MEMBERS);
    attr = (struct fi_collective_attr){.op = FI_SUM, .datatype = FI_DOUBLE};
    OK(fi_query_collective(member->node.domain, FI_ALLREDUCE, &attr, 0));
    CHECK(attr.datatype_attr.size == sizeof(double) && attr.datatype_attr.count >= LARGE);
    EQUAL(fi_query_collective(member->node.domain, FI_GATHER + 1, &attr, 0), -FI_EOPNOTSUPP);

    char bytes[64] = {0};
#define ALLREDUCE(count, group, datatype, op) \
    fi_allreduce(member->node.ep, bytes, count, NULL, bytes, NULL, group, datatype, op, 0, NULL)
    EQUAL(ALLREDUCE(attr.datatype_attr.count + 1, member->group, FI_DOUBLE, FI_SUM), -FI_EMSGSIZE);
    EQUAL(ALLREDUCE(SIZE_MAX, member->group, FI_DOUBLE, FI_SUM), -FI_EMSGSIZE);
    EQUAL(ALLREDUCE(1, 0, FI_DOUBLE, FI_SUM), -FI_EINVAL);
    const struct fi_collective_attr absent[] = {
        {.op = FI_BOR, .datatype = FI_FLOAT},        {.op = FI_MIN, .datatype = FI_DOUBLE_COMPLEX},
        {.op = FI_SUM, .datatype = FI_LONG_DOUBLE},  {.op = FI_CSWAP, .datatype = FI_INT32},
        {.op = FI_NOOP, .datatype = FI_INT32},       {.op = FI_SUM, .datatype = FI_VOID},
    };
    for (size_t index = 0; index < COUNT(absent); index++) {
        attr = absent[index];
        EQUAL(fi_query_collective(member->node.domain, FI_ALLREDUCE, &attr, 0), -FI_EOPNOTSUPP);
        EQUAL(ALLREDUCE(1, member->group, attr.datatype, attr.op), -FI_EOPNOTSUPP);
    }
    EQUAL(fi_broadcast(member->node.ep, bytes, 1, NULL, member->group, MEMBERS, FI_INT8, 0, NULL),
          -FI_EINVAL);
    EQUAL(fi_allgather(member->node.ep, bytes, 1, NULL, NULL, NULL, member->group, FI_INT8, 0,
                       NULL),
          -FI_EINVAL);
    ALL(fi_barrier(ep, group, member));
    close_members();
}

static void a_member_that_leaves_fails_the_others_and_cancels_its_own(void)
{
    open_members((struct options){0});
    join_all();
    for (int rank = 1; rank < MEMBERS; rank++)
        OK(fi_barrier(members[rank].node.ep, members[rank].group, &members[rank]));
    for (int rank = 0; rank < 2; rank++) {
        OK(fi_close(&members[rank].mc->fid));
        members[rank].mc = NULL;
    }
    for (int rank = 1; rank < MEMBERS; rank++) {
        struct fi_cq_err_entry error = failure(members[rank].node.tx);
        CHECK(error.op_context == &members[rank] && error.flags & FI_COLLECTIVE);
        EQUAL(error.err, rank == 1 ? FI_ECANCELED : FI_EHOSTUNREACH);
    }
    EQUAL(fi_barrier(members[0].node.ep, members[0].group, NULL), -FI_EINVAL);
    close_members();
}

static struct fi_huygens_ops *reserve(struct fi_huygens_reservation reservation)
{
    struct fi_huygens_ops *huygens;
    OK(fi_open_ops(&members[0].node.domain->fid, FI_HUYGENS_OPS, 0, (void **)&huygens, NULL));
    reservation.size = sizeof reservation;
    EACH(rank) {
        if (members[rank].mc)
            OK(fi_close(&members[rank].mc->fid));
        OK(huygens->reserve(members[rank].set, &reservation));
    }
    return huygens;
}

static void a_join_gets_what_was_reserved_or_fails_everywhere(void)
{
    open_members((struct options){0});
    struct fi_huygens_ops *huygens =
        reserve((struct fi_huygens_reservation){.in_flight = 2, .switch_bytes = 64});
    join_all();
    EQUAL(huygens->switch_bytes(members[0].mc), 64);
    for (int count = 0; count < 3; count++)
        EQUAL(fi_barrier(members[0].node.ep, members[0].group, NULL), count < 2 ? 0 : -FI_EAGAIN);

    reserve((struct fi_huygens_reservation){.offload = FI_HUYGENS_OFFLOAD_NEVER});
    join_all();
    EQUAL(huygens->switch_bytes(members[0].mc), 0);

    reserve((struct fi_huygens_reservation){.switch_bytes = 512,
                                            .offload = FI_HUYGENS_OFFLOAD_REQUIRED});
    EACH(rank)
        start_join(&members[rank]);
    EACH(rank) {
        struct fi_eq_err_entry error = {0};
        uint32_t event;
        EQUAL(fi_eq_sread(members[rank].node.eq, &event, NULL, 0, PATIENCE_MS, 0), -FI_EAVAIL);
        EQUAL(fi_eq_readerr(members[rank].node.eq, &error, 0), sizeof error);
        CHECK(error.err == FI_ENOSPC && error.context == &members[rank]);
    }

    /* What a newer header adds is taken only if it is left zero. */
    struct {
        struct fi_huygens_reservation known;
        uint64_t unknown;
    } newer = {.known.size = sizeof newer};
    OK(huygens->reserve(members[0].set, &newer.known));
    newer.unknown = 1;
    EQUAL(huygens->reserve(members[0].set, &newer.known), -FI_ENOSYS);
    newer.known.size = 0;
    EQUAL(huygens->reserve(members[0].set, &newer.known), -FI_EINVAL);
    close_members();
}

int main(int count, char **arguments)
{
    const struct test tests[] = {
        TEST(every_collective_gives_each_member_its_part),
        TEST(reductions_work_in_place_on_each_type),
        TEST(a_message_says_how_much_room_it_has),
        TEST(a_barrier_waits_for_the_last_and_then_wakes_a_descriptor),
        TEST(selective_completion_leaves_only_the_counter),
        TEST(sets_keep_their_order_through_each_operation),
        TEST(a_query_and_a_call_refuse_the_same),
        TEST(a_member_that_leaves_fails_the_others_and_cancels_its_own),
        TEST(a_join_gets_what_was_reserved_or_fails_everywhere),
    };
    return run_tests(tests, COUNT(tests), count > 1 ? arguments[1] : NULL);
}
