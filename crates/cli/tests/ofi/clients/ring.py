"""An mpi4py job. Rank 0 prints the least number of bytes that must have passed between ranks."""

from array import array

from mpi4py import MPI

BLOCK_BYTES = 1 << 18


def block_of(rank: int) -> bytes:
    """Bytes that no other rank has."""
    return bytes((rank + index) % 251 for index in range(256)) * (BLOCK_BYTES // 256)


def pass_objects(world: MPI.Intracomm, after: int, before: int) -> None:
    """Pickled objects, whose lengths mpi4py finds by a matched probe."""
    request = world.isend({"from": world.rank, "block": block_of(world.rank)}, dest=after)
    assert world.recv(source=MPI.ANY_SOURCE) == {"from": before, "block": block_of(before)}
    request.wait()
    assert world.allgather(world.rank) == list(range(world.size))


def pass_buffers(world: MPI.Intracomm, after: int, before: int) -> None:
    """Buffers, which go as they are."""
    received = bytearray(BLOCK_BYTES)
    world.Sendrecv(block_of(world.rank), dest=after, recvbuf=received, source=before)
    assert received == block_of(before)
    sums = array("d", [world.rank] * 1000)
    world.Allreduce(MPI.IN_PLACE, sums)
    assert set(sums) == {sum(range(world.size))}


def put_into_a_window(world: MPI.Intracomm, after: int, before: int) -> None:
    """One-sided access to memory that Python owns."""
    exposed, block = bytearray(BLOCK_BYTES), block_of(world.rank)
    window = MPI.Win.Create(exposed, comm=world)
    window.Fence()
    window.Put(block, after)
    window.Fence()
    assert exposed == block_of(before)
    window.Free()


def main() -> None:
    """Send one block to the next rank in each way."""
    world = MPI.COMM_WORLD
    ways = (pass_objects, pass_buffers, put_into_a_window)
    for way in ways:
        way(world, (world.rank + 1) % world.size, (world.rank - 1) % world.size)
    if world.rank == 0:
        print(f"{len(ways) * world.size * BLOCK_BYTES} bytes")


if __name__ == "__main__":
    main()
