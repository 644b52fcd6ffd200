/* What the MPI clients share: checks, buffers, and a ring of ranks. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CHECK(condition)                                                                    \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "rank %d, line %d: %s does not hold\n", rank, __LINE__, #condition); \
            MPI_Abort(WORLD, EXIT_FAILURE);                                                 \
        }                                                                                   \
    } while (0)
#define WORLD MPI_COMM_WORLD

static int rank, ranks, next, previous;

/* Fresh pages each time, most likely at an address that a cache has seen. */
static inline void *map(size_t bytes)
{
    void *start = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static inline void unmap(void *start, size_t bytes)
{
    CHECK(munmap(start, bytes + 1) == 0);
}

static inline unsigned char pattern_at(size_t index, size_t seed)
{
    return 1 | (uint32_t)((index + seed * 7919) * 2654435761u) >> 24;
}

static inline void *fill(void *start, size_t bytes, size_t seed)
{
    for (size_t index = 0; index < bytes; index++)
        ((unsigned char *)start)[index] = pattern_at(index, seed);
    return start;
}

static inline bool holds(const void *start, size_t bytes, size_t seed)
{
    unsigned char differences = 0;
    for (size_t index = 0; index < bytes; index++)
        differences |= ((const unsigned char *)start)[index] ^ pattern_at(index, seed);
    return !differences;
}

static inline void find_neighbours(void)
{
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
}
