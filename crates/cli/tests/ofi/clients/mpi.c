/*
 * Usage: mpi LARGEST-MESSAGE-BYTES PART...
 * Runs parts of a job of an even number of ranks, and checks all data. Rank 0 prints the least
 * number of bytes that must have passed between ranks.
 */
#include "ranks.h"

static size_t largest;
static uint64_t bytes_moved;

static size_t at_most(size_t bytes)
{
    return bytes < largest ? bytes : largest;
}

static size_t length_of(const MPI_Status *status)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

static void pass_round_the_ring(size_t bytes, size_t seed)
{
    char *sent = fill(map(bytes), bytes, seed + rank), *received = map(bytes);
    MPI_Status status;
    MPI_Sendrecv(sent, bytes, MPI_BYTE, next, 1, received, bytes + 1, MPI_BYTE, previous, 1, WORLD,
                 &status);
    CHECK(length_of(&status) == bytes && holds(received, bytes, seed + previous));
    CHECK(!received[bytes]);
    unmap(sent, bytes);
    unmap(received, bytes);
    bytes_moved += bytes;
}

static void point_to_point(void)
{
    pass_round_the_ring(0, 0);
    for (size_t bytes = 1; bytes <= largest; bytes *= 4) {
        pass_round_the_ring(bytes, bytes);
        if (bytes < 1 << 20)
            pass_round_the_ring(bytes + 1, bytes + ranks);
    }
    for (int repeat = 0; repeat < 4; repeat++)
        pass_round_the_ring(at_most(1 << 18), repeat * ranks);

    /* A burst that nobody expects yet, with a synchronous send behind it, stays in order. */
    enum { BURST = 200 };
    int numbers[BURST];
    MPI_Request requests[BURST];
    for (int number = 0; number < BURST; number++) {
        numbers[number] = number;
        (number == BURST - 1 ? MPI_Issend : MPI_Isend)(&numbers[number], 1, MPI_INT, next, 2, WORLD,
                                                       &requests[number]);
    }
    MPI_Barrier(WORLD);
    for (int number = 0, received; number < BURST; number++) {
        MPI_Recv(&received, 1, MPI_INT, previous, 2, WORLD, MPI_STATUS_IGNORE);
        CHECK(received == number);
    }
    MPI_Status statuses[BURST];
    MPI_Waitall(BURST, requests, statuses);
}

/* Every other rank sends rank 0 a short and a long message of each of three tags. */
static void wildcards_and_probes(void)
{
    enum { BY_WILDCARD, BY_PROBE, BY_MATCHED_PROBE, WAYS };
    size_t room = at_most(1 << 20);
    char *buffer = map(room);
    for (int way = 0; way < WAYS; way++) {
        int seen[ranks];
        memset(seen, 0, sizeof seen);
        for (int tag = 0; rank > 0 && tag < 2; tag++) {
            size_t bytes = tag ? room - rank : (size_t)rank;
            MPI_Send(fill(buffer, bytes, way + rank), bytes, MPI_BYTE, 0, tag, WORLD);
            bytes_moved += bytes;
        }
        for (int count = 0; rank == 0 && count < 2 * (ranks - 1); count++) {
            MPI_Status status;
            MPI_Message message;
            if (way == BY_WILDCARD) {
                MPI_Recv(buffer, room, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
            } else if (way == BY_PROBE) {
                MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
                MPI_Recv(buffer, length_of(&status), MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG,
                         WORLD, MPI_STATUS_IGNORE);
            } else {
                MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
                MPI_Mrecv(buffer, length_of(&status), MPI_BYTE, &message, MPI_STATUS_IGNORE);
            }
            int source = status.MPI_SOURCE;
            CHECK(source > 0 && source < ranks && status.MPI_TAG == seen[source]++);
            CHECK(length_of(&status) == (status.MPI_TAG ? room - source : (size_t)source));
            CHECK(holds(buffer, length_of(&status), way + source));
        }
        MPI_Barrier(WORLD);
    }
    int is_there, is_cancelled;
    MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &is_there, MPI_STATUS_IGNORE);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(buffer, 1, MPI_BYTE, MPI_ANY_SOURCE, 99, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(!is_there && is_cancelled);
    unmap(buffer, room);
}

static void collectives(void)
{
    for (size_t bytes = 16; bytes <= at_most(1 << 20); bytes *= 16) {
        char *sent = map(bytes * ranks), *received = map(bytes * ranks);
        MPI_Bcast(rank == 1 ? fill(received, bytes, 5) : received, bytes, MPI_BYTE, 1, WORLD);
        CHECK(holds(received, bytes, 5));

        MPI_Allgather(fill(sent, bytes, rank), bytes, MPI_BYTE, received, bytes, MPI_BYTE, WORLD);
        for (int other = 0; other < ranks; other++) {
            CHECK(holds(received + other * bytes, bytes, other));
            fill(sent + other * bytes, bytes, rank * ranks + other);
        }
        MPI_Alltoall(sent, bytes, MPI_BYTE, received, bytes, MPI_BYTE, WORLD);
        for (int other = 0; other < ranks; other++)
            CHECK(holds(received + other * bytes, bytes, other * ranks + rank));
        bytes_moved += 2 * bytes * (ranks - 1);

        int64_t *terms = (int64_t *)sent, *sums = (int64_t *)received, count = bytes / 8;
        for (int64_t index = 0; index < count; index++)
            terms[index] = index + rank;
        MPI_Allreduce(terms, sums, count, MPI_INT64_T, MPI_SUM, WORLD);
        for (int64_t index = 0; index < count; index++)
            CHECK(sums[index] == index * ranks + ranks * (ranks - 1) / 2);
        unmap(sent, bytes * ranks);
        unmap(received, bytes * ranks);
    }
    MPI_Comm half;
    MPI_Request request;
    int highest = -1;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Iallreduce(&rank, &highest, 1, MPI_INT, MPI_MAX, half, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(highest == ranks - 2 + rank % 2);
    MPI_Comm_free(&half);
}

/* A window is some words for atomics, and then a block. */
enum { SUM, TICKETS, WINNER, GUARDED, WORDS, BLOCK = WORDS * sizeof(int64_t), TURNS = 10 };

static MPI_Aint word_at(int index)
{
    return index * sizeof(int64_t);
}

static void synchronise_actively(MPI_Win window, char *base, char *buffer, size_t bytes)
{
    int64_t term = rank + 1;
    MPI_Win_fence(0, window);
    MPI_Put(fill(buffer, bytes, rank), bytes, MPI_BYTE, next, BLOCK, bytes, MPI_BYTE, window);
    MPI_Accumulate(&term, 1, MPI_INT64_T, 0, word_at(SUM), 1, MPI_INT64_T, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(holds(base + BLOCK, bytes, previous));
    CHECK(rank > 0 || ((int64_t *)base)[SUM] == ranks * (ranks + 1) / 2);

    MPI_Group world, origin, target;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &previous, &origin);
    MPI_Group_incl(world, 1, &next, &target);
    MPI_Win_post(origin, 0, window);
    MPI_Win_start(target, 0, window);
    MPI_Get(memset(buffer, 0, bytes), bytes, MPI_BYTE, next, BLOCK, bytes, MPI_BYTE, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    CHECK(holds(buffer, bytes, rank));
    MPI_Group_free(&target);
    MPI_Group_free(&origin);
    MPI_Group_free(&world);
}

static void synchronise_passively(MPI_Win window, char *buffer, size_t bytes)
{
    /* Without the lock, one of these increments would be lost. */
    for (int turn = 0; turn < TURNS; turn++) {
        int64_t value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Get(&value, 1, MPI_INT64_T, 1, word_at(GUARDED), 1, MPI_INT64_T, window);
        MPI_Win_flush(1, window);
        value++;
        MPI_Put(&value, 1, MPI_INT64_T, 1, word_at(GUARDED), 1, MPI_INT64_T, window);
        MPI_Win_unlock(1, window);
    }
    MPI_Barrier(WORLD);

    int64_t zero = 0, one = 1, mine = rank + 1, ticket, winner, guarded;
    MPI_Win_lock_all(0, window);
    MPI_Put(fill(buffer, bytes, ranks + rank), bytes, MPI_BYTE, next, BLOCK, bytes, MPI_BYTE, window);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, word_at(TICKETS), MPI_SUM, window);
    MPI_Compare_and_swap(&mine, &zero, &winner, MPI_INT64_T, 0, word_at(WINNER), window);
    MPI_Get(&guarded, 1, MPI_INT64_T, 1, word_at(GUARDED), 1, MPI_INT64_T, window);
    MPI_Win_flush_all(window);
    MPI_Get(memset(buffer, 0, bytes), bytes, MPI_BYTE, next, BLOCK, bytes, MPI_BYTE, window);
    MPI_Win_unlock_all(window);
    CHECK(holds(buffer, bytes, ranks + rank) && guarded == TURNS * ranks);
    int64_t tallies[] = {1 << ticket, winner == 0};
    MPI_Allreduce(MPI_IN_PLACE, tallies, 2, MPI_INT64_T, MPI_SUM, WORLD);
    CHECK(tallies[0] == (1 << ranks) - 1 && tallies[1] == 1);
}

static void one_sided(bool is_allocated_by_mpi)
{
    size_t bytes = at_most(1 << 20);
    char *base, *buffer = map(bytes);
    MPI_Win window;
    if (is_allocated_by_mpi)
        MPI_Win_allocate(BLOCK + bytes, 1, MPI_INFO_NULL, WORLD, &base, &window);
    else
        MPI_Win_create(base = map(BLOCK + bytes), BLOCK + bytes, 1, MPI_INFO_NULL, WORLD, &window);
    memset(base, 0, BLOCK);
    synchronise_actively(window, base, buffer, bytes);
    MPI_Barrier(WORLD);
    synchronise_passively(window, buffer, bytes);
    MPI_Win_free(&window);
    if (!is_allocated_by_mpi)
        unmap(base, BLOCK + bytes);
    unmap(buffer, bytes);
#ifdef OPEN_MPI
    /* On one host it keeps a window of its own in shared memory, whatever it is told. */
    if (is_allocated_by_mpi)
        return;
#endif
    bytes_moved += 4 * bytes;
}

static void print_cache_statistics(void)
{
    CHECK(rank > 0 || system("huygens ctl $PPID stats --json") == 0);
}

int main(int count, char **arguments)
{
    MPI_Init(&count, &arguments);
    find_neighbours();
    CHECK(count > 2 && ranks % 2 == 0);
    largest = strtoul(arguments[1], NULL, 10);
    for (char **part = arguments + 2; *part; part++) {
        if (!strcmp(*part, "point-to-point"))
            point_to_point();
        else if (!strcmp(*part, "wildcards"))
            wildcards_and_probes();
        else if (!strcmp(*part, "collectives"))
            collectives();
        else if (!strcmp(*part, "created-window"))
            one_sided(false);
        else if (!strcmp(*part, "allocated-window"))
            one_sided(true);
        else if (!strcmp(*part, "cache-statistics"))
            print_cache_statistics();
        else
            CHECK(!"the part is known");
        MPI_Barrier(WORLD);
    }
    uint64_t total;
    MPI_Reduce(&bytes_moved, &total, 1, MPI_UINT64_T, MPI_SUM, 0, WORLD);
    if (rank == 0)
        printf("%llu bytes\n", (unsigned long long)total);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
