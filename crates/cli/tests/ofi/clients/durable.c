/*
 * Usage: durable PATH-OF-HUYGENS FILE commit|delivery
 * A writer puts records into a target's file, and takes a completion to mean that one is safe. The
 * target loses its power in mid-stream, several times. The status is 3 if such a record was lost.
 */
#include "client.h"

#include <fcntl.h>
#include <fi_ext_huygens.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { KEY = 1, RECORD = 1000, CUTS = 3, LEAST_PER_LIFE = 20, MOST_PER_LIFE = 1000, EXIT_LOST = 3 };
static const struct options PERSISTENT = {.caps = FI_RMA | FI_RMA_PMEM};

/* What outlasts the cuts. */
static struct observer {
    char target[NAME_BYTES];
    atomic_bool is_serving;
    atomic_uint safe_records;
} *observer;

static void serve(const char *path, bool is_new)
{
    struct node node = open_node(PERSISTENT);
    struct fi_huygens_ops *huygens;
    struct fid_huygens_file *file;
    struct fid_mr *region;
    OK(fi_open_ops(&node.domain->fid, FI_HUYGENS_OPS, 0, (void **)&huygens, NULL));
    OK(huygens->open_file(node.domain, path, is_new ? CUTS * MOST_PER_LIFE * RECORD : 0,
                          is_new ? FI_HUYGENS_CREATE : 0, &file, NULL));
    OK(fi_mr_reg(node.domain, file->base, file->length, FI_REMOTE_WRITE, 0, KEY, FI_RMA_PMEM,
                 &region, NULL));
    memcpy(observer->target, node.name, NAME_BYTES);
    observer->is_serving = true;
    sleep(PATIENCE_MS / 1000);
    FAIL("the power was never cut");
}

static void write_records(uint64_t level)
{
    struct node node = open_node(PERSISTENT);
    fi_addr_t target = insert(&node, observer->target);
    for (int count = 0; count < MOST_PER_LIFE; count++) {
        char record[RECORD];
        unsigned number = observer->safe_records;
        struct iovec from = {fill(record, RECORD, number), RECORD};
        struct fi_rma_iov into = {number * RECORD, RECORD, KEY};
        struct fi_msg_rma message = {
            .msg_iov = &from, .iov_count = 1, .addr = target, .rma_iov = &into, .rma_iov_count = 1};
        POST(&node, fi_writemsg(node.ep, &message, FI_COMPLETION | level));
        struct fi_cq_tagged_entry entry;
        ssize_t read;
        AWAIT((read = fi_cq_read(node.tx, &entry, 1)) != -FI_EAGAIN);
        if (read != 1)
            break;
        observer->safe_records++;
    }
    exit(EXIT_SUCCESS);
}

static void cut_power(const char *huygens, pid_t target)
{
    char id[16];
    snprintf(id, sizeof id, "%d", target);
    pid_t command = fork();
    if (command == 0)
        exit(execl(huygens, huygens, "ctl", id, "power-cut", NULL));
    int status;
    CHECK(waitpid(command, &status, 0) == command && status == 0);
    CHECK(waitpid(target, &status, WNOHANG) == target && WTERMSIG(status) == SIGKILL);
}

static unsigned count_lost(const char *path)
{
    int file = open(path, O_RDONLY);
    unsigned lost = 0;
    for (unsigned number = 0; number < observer->safe_records; number++) {
        char record[RECORD];
        EQUAL(read(file, record, RECORD), RECORD);
        lost += !holds(record, RECORD, number);
    }
    close(file);
    return lost;
}

int main(int count, char **arguments)
{
    CHECK(count == 4);
    const char *huygens = arguments[1], *path = arguments[2];
    uint64_t level = strcmp(arguments[3], "commit") ? FI_DELIVERY_COMPLETE : FI_COMMIT_COMPLETE;
    observer =
        mmap(NULL, sizeof *observer, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(observer != MAP_FAILED);
    for (int cut = 0; cut < CUTS; cut++) {
        unsigned enough = observer->safe_records + LEAST_PER_LIFE;
        observer->is_serving = false;
        pid_t target = fork();
        if (target == 0)
            serve(path, cut == 0);
        AWAIT(observer->is_serving);
        pid_t writer = fork();
        if (writer == 0)
            write_records(level);
        CHECK(target > 0 && writer > 0);
        AWAIT(observer->safe_records >= enough);
        cut_power(huygens, target);
        CHECK(kill(writer, SIGKILL) == 0 && waitpid(writer, NULL, 0) == writer);

        unsigned lost = count_lost(path);
        printf("%u of %u records are lost\n", lost, observer->safe_records);
        fflush(stdout);
        if (lost)
            return EXIT_LOST;
    }
    return EXIT_SUCCESS;
}
