/*
 * The parts of MPI that take a library off its usual paths. Rank 0 prints the least number of bytes
 * that must have passed between ranks.
 */
#include "ranks.h"

#include <pthread.h>

enum { FLOOD = 10000 };

static void strided_messages(void)
{
    for (int count = 10; count <= 100000; count *= 100) {
        MPI_Datatype every_other;
        MPI_Type_vector(count, 1, 2, MPI_INT, &every_other);
        MPI_Type_commit(&every_other);
        int *sent = calloc(count, 2 * sizeof(int)), *received = calloc(count, 2 * sizeof(int));
        for (int index = 0; index < 2 * count; index++)
            sent[index] = index + rank + 1;
        MPI_Sendrecv(sent, 1, every_other, next, 0, received, 1, every_other, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        for (int index = 0; index < 2 * count; index++)
            CHECK(received[index] == (index % 2 ? 0 : index + previous + 1));
        free(sent);
        free(received);
        MPI_Type_free(&every_other);
    }
}

static void truncation_and_the_highest_tag(void)
{
    static char received[4];
    int *highest, is_set, class;
    MPI_Comm lenient;
    MPI_Comm_dup(WORLD, &lenient);
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &highest, &is_set);
    MPI_Request request;
    MPI_Isend("read-only", 9, MPI_CHAR, next, *highest, lenient, &request);
    MPI_Error_class(MPI_Recv(received, 4, MPI_CHAR, previous, *highest, lenient, MPI_STATUS_IGNORE),
                    &class);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(class == MPI_ERR_TRUNCATE);
    MPI_Comm_free(&lenient);
}

/* More receives, and then more unexpected messages, than the provider's queues have room for. */
static void floods(void)
{
    static int sent[FLOOD], received[FLOOD];
    static MPI_Request requests[2 * FLOOD];
    static MPI_Status statuses[2 * FLOOD];
    for (int is_expected = 0; is_expected < 2; is_expected++) {
        for (int step = 0; step < 2; step++) {
            for (int number = 0; number < FLOOD; number++)
                if (step == is_expected) {
                    sent[number] = number + is_expected;
                    MPI_Isend(&sent[number], 1, MPI_INT, next, 0, WORLD, &requests[number]);
                } else {
                    MPI_Irecv(&received[number], 1, MPI_INT, previous, 0, WORLD,
                              &requests[FLOOD + number]);
                }
            MPI_Barrier(WORLD);
        }
        MPI_Waitall(2 * FLOOD, requests, statuses);
        CHECK(!memcmp(received, sent, sizeof sent));
    }
}

static void *exchange(void *tag)
{
    for (size_t bytes = 1; bytes < 1 << 18; bytes = 3 * bytes + 1) {
        size_t seed = (size_t)tag * ranks;
        char *sent = fill(map(bytes), bytes, seed + rank), *received = map(bytes);
        MPI_Sendrecv(sent, bytes, MPI_BYTE, next, (intptr_t)tag, received, bytes, MPI_BYTE, previous,
                     (intptr_t)tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(received, bytes, seed + previous));
        unmap(sent, bytes);
        unmap(received, bytes);
    }
    return NULL;
}

static void threads(void)
{
    pthread_t others[2];
    for (intptr_t tag = 0; tag < 2; tag++)
        CHECK(pthread_create(&others[tag], NULL, exchange, (void *)tag) == 0);
    exchange((void *)2);
    for (int tag = 0; tag < 2; tag++)
        CHECK(pthread_join(others[tag], NULL) == 0);
}

static void accumulation_of_arrays(void)
{
    enum { COUNT = 1000 };
    static double exposed[COUNT], terms[COUNT], seen[COUNT];
    for (int index = 0; index < COUNT; index++)
        terms[index] = index;
    MPI_Win window;
    MPI_Win_create(exposed, sizeof exposed, sizeof(double), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    MPI_Accumulate(terms, COUNT, MPI_DOUBLE, 0, 0, COUNT, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_flush(0, window);
    MPI_Barrier(WORLD);
    MPI_Accumulate(&(double){2}, 1, MPI_DOUBLE, 0, 1, 1, MPI_DOUBLE, MPI_PROD, window);
    MPI_Win_flush(0, window);
    MPI_Barrier(WORLD);
    MPI_Get_accumulate(NULL, 0, MPI_DOUBLE, seen, COUNT, MPI_DOUBLE, 0, 0, COUNT, MPI_DOUBLE,
                       MPI_NO_OP, window);
    MPI_Win_unlock_all(window);
    for (int index = 0; index < COUNT; index++)
        CHECK(seen[index] == (index == 1 ? ranks << ranks : index * ranks));
    MPI_Win_free(&window);
}

static void a_dynamic_window_with_a_strided_put(void)
{
    enum { COUNT = 500 };
    static int exposed[2 * COUNT], sent[COUNT];
    MPI_Datatype every_other;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Win window;
    MPI_Aint own, theirs;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, exposed, sizeof exposed);
    MPI_Get_address(exposed, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, WORLD,
                 MPI_STATUS_IGNORE);
    for (int index = 0; index < COUNT; index++)
        sent[index] = index + rank + 1;
    MPI_Win_fence(0, window);
    MPI_Put(sent, COUNT, MPI_INT, next, theirs, 1, every_other, window);
    MPI_Win_fence(0, window);
    for (int index = 0; index < 2 * COUNT; index++)
        CHECK(exposed[index] == (index % 2 ? 0 : index / 2 + previous + 1));
    MPI_Win_detach(window, exposed);
    MPI_Win_free(&window);
    MPI_Type_free(&every_other);
}

static void a_shared_window(void)
{
    MPI_Comm host;
    MPI_Win window;
    int *own, *first, unit, leader = rank;
    MPI_Aint bytes;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Win_allocate_shared(sizeof *own, 1, MPI_INFO_NULL, host, &own, &window);
    *own = rank;
    MPI_Win_fence(0, window);
    MPI_Bcast(&leader, 1, MPI_INT, 0, host);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &first);
    CHECK(*first == leader);
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

int main(int count, char **arguments)
{
    static void (*const corners[])(void) = {
        strided_messages, truncation_and_the_highest_tag, floods, threads, accumulation_of_arrays,
        a_dynamic_window_with_a_strided_put, a_shared_window};
    int threading;
    MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &threading);
    find_neighbours();
    CHECK(threading == MPI_THREAD_MULTIPLE);
    for (size_t index = 0; index < sizeof corners / sizeof *corners; index++) {
        corners[index]();
        MPI_Barrier(WORLD);
    }
    if (rank == 0)
        printf("%zu bytes\n", 2 * FLOOD * sizeof(int) * ranks);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
