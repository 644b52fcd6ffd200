/* FI_RMA_PMEM, and the provider's extension. The current folder must be one to make files in. */
#include "client.h"

#include <fcntl.h>
#include <fi_ext_huygens.h>
#include <sys/mman.h>

enum { KEY = 7, PAGE = 4096, BYTES = 3 * PAGE, RECORD = 1000 };
static const uint64_t READ_WRITE = FI_REMOTE_READ | FI_REMOTE_WRITE;
static const char DIGITS[] = "123456789";
static const uint32_t CRC32C_OF_DIGITS = 0xe3069283;
static const unsigned char SHA256_OF_DIGITS[32] =
    "\x15\xe2\xb0\xd3\xc3\x38\x91\xeb\xb0\xf1\xef\x60\x9e\xc4\x19\x42"
    "\x0c\x20\xe3\x20\xce\x94\xc6\x5f\xbc\x8c\x33\x12\x44\x8e\xb2\x25";

/* Programs have been compiled with these, so no later header may move them. */
#define WORD(structure, member, place) \
    _Static_assert(offsetof(struct structure, member) == 8 * place, #member " has moved")
WORD(fi_huygens_ops, open_file, 1);
WORD(fi_huygens_ops, persist, 2);
WORD(fi_huygens_ops, flush, 3);
WORD(fi_huygens_ops, verify, 4);
WORD(fi_huygens_ops, register_peer, 5);
WORD(fi_huygens_ops, revoke, 6);
WORD(fi_huygens_ops, reserve, 7);
WORD(fi_huygens_ops, switch_bytes, 8);
WORD(fi_huygens_ops, use_topology, 9);
WORD(fid_huygens_file, size, 3);
WORD(fid_huygens_file, base, 4);
WORD(fid_huygens_file, length, 5);
WORD(fi_huygens_reservation, in_flight, 1);
WORD(fi_huygens_reservation, switch_bytes, 2);
WORD(fi_huygens_reservation, offload, 3);
WORD(fi_huygens_reservation, timeout_ms, 4);

static struct fi_huygens_ops *huygens;

static struct pair open_with_extension(int mr_mode)
{
    struct pair pair =
        open_pair((struct options){.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_RMA_PMEM,
                                   .mr_mode = mr_mode});
    OK(fi_open_ops(&pair.a.domain->fid, FI_HUYGENS_OPS, 0, (void **)&huygens, NULL));
    EQUAL(huygens->size, sizeof *huygens);
    return pair;
}

static struct fid_huygens_file *create(struct node *node, const char *path)
{
    struct fid_huygens_file *file;
    unlink(path);
    OK(huygens->open_file(node->domain, path, BYTES, FI_HUYGENS_CREATE, &file, node));
    CHECK(file->size == sizeof *file && file->length == BYTES && file->fid.context == node);
    return file;
}

static bool file_holds(const char *path, off_t offset, unsigned seed)
{
    char record[RECORD];
    int file = open(path, O_RDONLY);
    EQUAL(pread(file, record, RECORD, offset), RECORD);
    close(file);
    return holds(record, RECORD, seed);
}

static void put(struct pair *pair, const void *from, size_t bytes, uint64_t address, uint64_t key)
{
    POST(&pair->a, fi_write(pair->a.ep, from, bytes, NULL, pair->to_b, address, key, NULL));
    completion(pair->a.tx);
}

static void flushes_and_verifies(int mr_mode)
{
    struct pair pair = open_with_extension(mr_mode);
    struct node *a = &pair.a;
    struct fid_huygens_file *file = create(&pair.b, "flushed");
    char *part = (char *)file->base + PAGE + 8, record[RECORD];
    struct fid_mr *region;
    OK(fi_mr_reg(pair.b.domain, part, PAGE, READ_WRITE, 0, KEY, FI_RMA_PMEM, &region, NULL));
    const uint64_t base = mr_mode ? (uintptr_t)part : 0, key = fi_mr_key(region);
#define FLUSH(offset, length, level) \
    huygens->flush(a->ep, pair.to_b, base + offset, length, key, level, record)

    put(&pair, fill(record, RECORD, 1), RECORD, base + 16, key);
    put(&pair, fill(record, RECORD, 2), RECORD, base + PAGE - RECORD, key);
    POST(a, FLUSH(16, RECORD, FI_DELIVERY_COMPLETE));
    struct fi_cq_tagged_entry entry = completion(a->tx);
    CHECK(entry.op_context == record && entry.flags == (FI_RMA | FI_WRITE));
    CHECK(holds(part + 16, RECORD, 1) && !file_holds("flushed", PAGE + 24, 1));
    POST(a, FLUSH(16, RECORD, FI_COMMIT_COMPLETE));
    completion(a->tx);
    CHECK(file_holds("flushed", PAGE + 24, 1) && !file_holds("flushed", 2 * PAGE + 8 - RECORD, 2));
    POST(a, FLUSH(2000, FI_HUYGENS_TO_THE_END, FI_COMMIT_COMPLETE));
    completion(a->tx);
    CHECK(file_holds("flushed", 2 * PAGE + 8 - RECORD, 2));
    POST(a, FLUSH(16, PAGE, FI_COMMIT_COMPLETE));
    EQUAL(failure(a->tx).err, FI_EACCES);
    EQUAL(FLUSH(16, RECORD, 0), -FI_EBADFLAGS);

#define VERIFY(algorithm, digest) \
    huygens->verify(a->ep, pair.to_b, base + 8, 9, key, algorithm, digest, part)
    put(&pair, DIGITS, 9, base + 8, key);
    POST(a, VERIFY(FI_HUYGENS_CRC32C, &CRC32C_OF_DIGITS));
    struct fi_cq_err_entry error = failure(a->tx);
    CHECK(error.err == FI_ECRC && error.op_context == part);
    POST(a, FLUSH(8, 9, FI_COMMIT_COMPLETE));
    POST(a, VERIFY(FI_HUYGENS_CRC32C, &CRC32C_OF_DIGITS));
    POST(a, VERIFY(FI_HUYGENS_SHA256, SHA256_OF_DIGITS));
    completion(a->tx);
    for (int count = 0; count < 2; count++)
        EQUAL(completion(a->tx).flags, FI_RMA | FI_READ);
    EQUAL(VERIFY(0, &CRC32C_OF_DIGITS), -FI_EINVAL);
    EQUAL(VERIFY(FI_HUYGENS_SHA256, NULL), -FI_EINVAL);

    EQUAL(fi_close(&file->fid), -FI_EBUSY);
    OK(fi_close(&region->fid));
    OK(fi_close(&file->fid));
    close_pair(&pair);
}

static void flushes_and_verifies_by_offset(void)
{
    flushes_and_verifies(0);
}

static void flushes_and_verifies_by_virtual_address(void)
{
    flushes_and_verifies(BASIC_REGISTRATION);
}

static void a_file_keeps_only_what_its_owner_persists(void)
{
    struct pair pair = open_with_extension(0);
    struct fid_huygens_file *file = create(&pair.a, "own"), *again;
    fill(file->base, RECORD, 1);
    fill((char *)file->base + PAGE, RECORD, 2);
    OK(huygens->persist(file, PAGE, RECORD));
    EQUAL(huygens->persist(file, PAGE, SIZE_MAX), -FI_EINVAL);
    CHECK(huygens->open_file(pair.b.domain, "own", 0, 0, &again, NULL) < 0);
    OK(fi_close(&file->fid));

    EQUAL(huygens->open_file(pair.a.domain, "own", BYTES, FI_HUYGENS_CREATE, &file, NULL),
          -FI_EINVAL);
    EQUAL(huygens->open_file(pair.a.domain, "own", BYTES, 0, &file, NULL), -FI_EINVAL);
    EQUAL(huygens->open_file(pair.a.domain, "absent", 0, 0, &file, NULL), -FI_EINVAL);
    EQUAL(huygens->open_file(pair.a.domain, NULL, 0, 0, &file, NULL), -FI_EINVAL);
    OK(huygens->open_file(pair.b.domain, "own", 0, 0, &file, NULL));
    CHECK(file->length == BYTES && !holds(file->base, RECORD, 1));
    CHECK(holds((char *)file->base + PAGE, RECORD, 2));
    OK(fi_close(&file->fid));
    close_pair(&pair);
}

static void only_what_can_persist_is_registered_as_persistent(void)
{
    struct pair pair = open_with_extension(0);
    struct fid_huygens_file *file = create(&pair.b, "proper");
    int plain = open("plain", O_RDWR | O_CREAT, 0600);
    OK(ftruncate(plain, PAGE));
    static char heap[PAGE];
    void *refused[] = {
        heap,
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, plain, 0),
        (char *)file->base + BYTES - PAGE + 1,
    };
    struct fid_mr *region;
    for (size_t index = 0; index < COUNT(refused); index++) {
        CHECK(refused[index] != MAP_FAILED);
        EQUAL(fi_mr_reg(pair.b.domain, refused[index], PAGE, READ_WRITE, 0, KEY, FI_RMA_PMEM,
                        &region, NULL),
              -FI_EINVAL);
    }

    /* Without the flag even a proper file is ordinary memory, which can only be made visible. */
    region = expose(&pair.b, file->base, PAGE, READ_WRITE, KEY);
    POST(&pair.a, huygens->flush(pair.a.ep, pair.to_b, 0, PAGE, KEY, FI_COMMIT_COMPLETE, NULL));
    EQUAL(failure(pair.a.tx).err, FI_EKEYREJECTED);
    POST(&pair.a, huygens->flush(pair.a.ep, pair.to_b, 0, PAGE, KEY, FI_DELIVERY_COMPLETE, heap));
    CHECK(completion(pair.a.tx).op_context == heap);
    OK(fi_close(&region->fid));
    OK(fi_close(&file->fid));
    close_pair(&pair);
}

/* A memfd stands in for what a device exports, and no CPU could follow the device's address. */
static void peer_memory_is_a_target_and_a_source_until_it_is_revoked(void)
{
    struct pair pair = open_with_extension(BASIC_REGISTRATION);
    struct node *a = &pair.a, *b = &pair.b;
    int device = memfd_create("device", 0);
    OK(ftruncate(device, BYTES));
    char *const pointer = (char *)0x10000, record[RECORD];
    struct iovec range = {pointer, PAGE};
    struct fi_mr_attr attr = {.mr_iov = &range, .iov_count = 1, .access = READ_WRITE | FI_SEND};
    struct fid_mr *region;
    EQUAL(huygens->register_peer(b->domain, -1, 0, &attr, 0, &region), -FI_EINVAL);
    EQUAL(huygens->register_peer(b->domain, device, BYTES, &attr, 0, &region), -FI_EINVAL);
    OK(huygens->register_peer(b->domain, device, PAGE, &attr, 0, &region));
    const uint64_t key = fi_mr_key(region), address = (uintptr_t)pointer + 8;

    put(&pair, fill(record, RECORD, 1), RECORD, address, key);
    POST(a, huygens->flush(a->ep, pair.to_b, address, RECORD, key, FI_DELIVERY_COMPLETE, NULL));
    completion(a->tx);
    EQUAL(pread(device, memset(record, 0, RECORD), RECORD, PAGE + 8), RECORD);
    CHECK(holds(record, RECORD, 1));
    for (size_t bytes = 10; bytes <= RECORD; bytes *= 100) {
        POST(a, fi_recv(a->ep, memset(record, 0, RECORD), RECORD, NULL, FI_ADDR_UNSPEC, NULL));
        POST(b, fi_send(b->ep, pointer + 8, bytes, fi_mr_desc(region), pair.to_a, NULL));
        completion(b->tx);
        CHECK(completion(a->rx).len == bytes && holds(record, bytes, 1));
    }
    EQUAL(fi_send(b->ep, pointer + 1, PAGE, fi_mr_desc(region), pair.to_a, NULL), -FI_EINVAL);
    struct iovec small = {pointer, 8};
    void *descriptor = fi_mr_desc(region);
    struct fi_msg message = {
        .msg_iov = &small, .desc = &descriptor, .iov_count = 1, .addr = pair.to_a};
    EQUAL(fi_sendmsg(b->ep, &message, FI_INJECT), -FI_EINVAL);
    /* A receive cannot use it, even one that has to wait for room in the NIC. */
    for (size_t count = 0; count < b->info->rx_attr->size; count++)
        POST(b, fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
    EQUAL(fi_trecv(b->ep, pointer, 8, descriptor, FI_ADDR_UNSPEC, 1, 0, NULL), -FI_EINVAL);

    OK(huygens->revoke(region));
    EQUAL(fi_send(b->ep, pointer, RECORD, fi_mr_desc(region), pair.to_a, NULL), -FI_EACCES);
    POST(a, fi_write(a->ep, record, RECORD, NULL, pair.to_b, address, key, NULL));
    EQUAL(failure(a->tx).err, FI_EKEYREJECTED);
    OK(fi_close(&region->fid));

    region = expose(b, record, RECORD, READ_WRITE, KEY);
    EQUAL(huygens->revoke(region), -FI_EINVAL);
    OK(fi_close(&region->fid));
    close_pair(&pair);
}

static const char *topology(const char *devices)
{
    FILE *file = fopen("topology.xml", "w");
    fprintf(file,
            "<topology version=\"2.0\"><object type=\"Machine\" cpuset=\"0x1\">"
            "<object type=\"PU\" os_index=\"0\" cpuset=\"0x1\"/>%s</object></topology>\n",
            devices);
    OK(fclose(file));
    return "topology.xml";
}

/* No host has a card at this address. */
static void a_topology_picks_the_card_unless_a_device_is_named(void)
{
    struct pair pair = open_with_extension(0);
    struct node *a = &pair.a;
    struct fi_huygens_ops *of_fabric;
    OK(fi_open_ops(&a->fabric->fid, FI_HUYGENS_OPS, 0, (void **)&of_fabric, NULL));
    CHECK(of_fabric == huygens);
    EQUAL(fi_open_ops(&a->fabric->fid, "other_ops", 0, (void **)&of_fabric, NULL), -FI_ENOSYS);

    char device[32];
    EQUAL(huygens->use_topology(a->fabric, topology("<"), NULL, 0), -FI_EINVAL);
    EQUAL(huygens->use_topology(a->fabric, topology(""), NULL, 0), -FI_ENODEV);
    const char *path = topology("<object type=\"PCIDev\" pci_busid=\"fffe:fe:1f.0\" "
                                "pci_type=\"0200 [17db:0501] [0000:0000] 02\"/>");
    EQUAL(huygens->use_topology(a->fabric, path, device, 4), -FI_ETOOSMALL);
    OK(huygens->use_topology(a->fabric, path, device, sizeof device));
    CHECK(!strcmp(device, "vfio:fffe:fe:1f.0"));

    struct fid_domain *domain;
    OK(setenv("HUYGENS_DEVICE", a->info->domain_attr->name, true));
    OK(fi_domain(a->fabric, a->info, &domain, NULL));
    OK(fi_close(&domain->fid));
    OK(unsetenv("HUYGENS_DEVICE"));
    CHECK(fi_domain(a->fabric, a->info, &domain, NULL) < 0);
    close_pair(&pair);
}

int main(int count, char **arguments)
{
    const struct test tests[] = {
        TEST(flushes_and_verifies_by_offset),
        TEST(flushes_and_verifies_by_virtual_address),
        TEST(a_file_keeps_only_what_its_owner_persists),
        TEST(only_what_can_persist_is_registered_as_persistent),
        TEST(peer_memory_is_a_target_and_a_source_until_it_is_revoked),
        TEST(a_topology_picks_the_card_unless_a_device_is_named),
    };
    return run_tests(tests, COUNT(tests), count > 1 ? arguments[1] : NULL);
}
