/*
 * What the Huygens provider offers beyond libfabric.
 *
 *	struct fi_huygens_ops *huygens;
 *	fi_open_ops(&domain->fid, FI_HUYGENS_OPS, 0, (void **)&huygens, NULL);
 *
 * The fabric gives the same table. It is constant, and lasts as long as the provider is loaded.
 * Calls return 0 or a negative FI_ error number; FI_LOG_LEVEL=warn shows the reason.
 *
 * This interface only grows. Every structure begins with its size, and gains members only at its
 * end. Test for a call with FI_CHECK_OP(huygens, struct fi_huygens_ops, name).
 */
#ifndef FI_EXT_HUYGENS_H
#define FI_EXT_HUYGENS_H

#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_HUYGENS_OPS "huygens_ops"

/* For open_file: make the file, which must not exist, with `length` zeros. */
#define FI_HUYGENS_CREATE (1ULL << 0)

/* For flush and verify, as a length: from the address to the end of the region. */
#define FI_HUYGENS_TO_THE_END (~(uint64_t)0)

/* For verify. A CRC-32C is a uint32_t, and a SHA-256 is 32 bytes. */
#define FI_HUYGENS_CRC32C 1
#define FI_HUYGENS_SHA256 2

/* What a join does if the switch has no room, or the device has no switch. */
#define FI_HUYGENS_OFFLOAD_PREFERRED 0 /* It falls back to software. */
#define FI_HUYGENS_OFFLOAD_REQUIRED 1  /* It fails with FI_ENOSPC, on every member. */
#define FI_HUYGENS_OFFLOAD_NEVER 2     /* It asks nothing of the switch. */

/*
 * A file or a device-DAX node as memory. To let peers commit writes to any part of it, pass that
 * part to fi_mr_reg with the flag FI_RMA_PMEM. Only what is committed, flushed with
 * FI_COMMIT_COMPLETE or persisted reaches a file: closing it writes nothing.
 * Close its regions, and then it, with fi_close.
 */
struct fid_huygens_file {
	struct fid fid;
	size_t size; /* Of this structure, which the provider allocates. */
	void *base;
	size_t length;
};

/* What a join reserves. Zero means the default. All members must agree, except on the timeout. */
struct fi_huygens_reservation {
	size_t size;         /* sizeof(struct fi_huygens_reservation) */
	size_t in_flight;    /* Collectives at once: 8. A domain's groups have 256 between them. */
	size_t switch_bytes; /* The largest that the switch is to do: 256, which is the most. */
	uint64_t offload;    /* FI_HUYGENS_OFFLOAD_ */
	uint64_t timeout_ms; /* For a member that is alive and takes no part: ten minutes. */
};

struct fi_huygens_ops {
	size_t size;

	/* Opens a file or device DAX, which nobody else may have open in this way.
	 * `length` must be 0 unless `flags` has FI_HUYGENS_CREATE. */
	int (*open_file)(struct fid_domain *domain, const char *path, size_t length,
			 uint64_t flags, struct fid_huygens_file **file, void *context);

	/* Returns when this process's own stores to that part of the file are persistent. */
	int (*persist)(struct fid_huygens_file *file, size_t offset, size_t length);

	/* Completes like a write, once the endpoint's earlier writes to the range are visible to the
	 * target's CPU (`flags` is FI_DELIVERY_COMPLETE) or persistent (FI_COMMIT_COMPLETE).
	 * `address` and `key` are as for fi_write. It always has a completion. */
	ssize_t (*flush)(struct fid_ep *ep, fi_addr_t peer, uint64_t address, uint64_t length,
			 uint64_t key, uint64_t flags, void *context);

	/* Completes like a read, after the endpoint's earlier writes, and fails with FI_ECRC unless
	 * the range as stored has the `expected` digest. A file stores only what is persistent.
	 * The region needs FI_RMA_PMEM and FI_REMOTE_READ. It always has a completion. */
	ssize_t (*verify)(struct fid_ep *ep, fi_addr_t peer, uint64_t address, uint64_t length,
			  uint64_t key, uint32_t algorithm, const void *expected, void *context);

	/* Like fi_mr_regattr, for another device's memory: what `fd` exports from `offset` on. The
	 * descriptor must be one that can be mapped, and need not stay open. The one iovec gives the
	 * length, and the address by which the first byte goes, which nothing follows. With the
	 * region's fi_mr_desc such addresses are local buffers for sends, reads and writes. Injects,
	 * receives, atomics and collectives need host memory. */
	int (*register_peer)(struct fid_domain *domain, int fd, uint64_t offset,
			     const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr);

	/* Returns when the NIC is done with a region from register_peer. Transfers that use it fail,
	 * those under way too. It must still be closed. */
	int (*revoke)(struct fid_mr *mr);

	/* Sets what later joins of `set` reserve. */
	int (*reserve)(struct fid_av_set *set, const struct fi_huygens_reservation *reservation);

	/* After FI_JOIN_COMPLETE: the largest collective that the group does in the switch, or 0. */
	ssize_t (*switch_bytes)(struct fid_mc *group);

	/* Takes the host's topology from a file that hwloc has exported as XML, in place of sysfs.
	 * The fabric's later domains open the card that is nearest to the calling thread, unless
	 * HUYGENS_DEVICE names a device. Writes that card's name to `device`, which has `length`
	 * bytes or is NULL. FI_ENODEV means that the topology has no card. */
	int (*use_topology)(struct fid_fabric *fabric, const char *path, char *device,
			    size_t length);
};

#ifdef __cplusplus
}
#endif

#endif
