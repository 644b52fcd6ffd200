/* What getinfo offers and refuses, address vectors, and calls that are mistakes. */
#include "client.h"

static int ask(struct fi_info *hints)
{
    struct fi_info *offers = NULL;
    int result = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &offers);
    fi_freeinfo(offers);
    fi_freeinfo(hints);
    return result;
}

static void each_capability_is_offered(void)
{
    static const uint64_t capabilities[] = {
        FI_MSG, FI_TAGGED, FI_RMA, FI_ATOMIC, FI_MSG | FI_MULTI_RECV, FI_MSG | FI_SOURCE,
        FI_TAGGED | FI_DIRECTED_RECV, FI_RMA | FI_FENCE, FI_RMA | FI_RMA_EVENT,
        FI_RMA | FI_RMA_PMEM, FI_MSG | FI_COLLECTIVE, FI_MSG | FI_LOCAL_COMM | FI_REMOTE_COMM};
    for (size_t index = 0; index < COUNT(capabilities); index++) {
        uint64_t wanted = capabilities[index];
        struct fi_info *hints = hints_for((struct options){.caps = wanted}), *offers;
        if (fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &offers))
            FAIL("%s is refused", fi_tostr(&wanted, FI_TYPE_CAPS));
        EQUAL(offers->caps & wanted, wanted);
        CHECK(!strcmp(offers->fabric_attr->prov_name, "huygens") && offers->mode == 0);
        CHECK(offers->nic && offers->nic->device_attr->name && offers->nic->link_attr->mtu);
        fi_freeinfo(offers);
        fi_freeinfo(hints);
    }
}

#define CHECK_REFUSED(field, value)                                \
    do {                                                           \
        struct fi_info *hints = hints_for((struct options){0});    \
        hints->field = value;                                      \
        if (ask(hints) != -FI_ENODATA)                             \
            FAIL("%s = %s is not refused", #field, #value);        \
    } while (0)

/* Nor may one of libfabric's own layers offer it on top of the provider. */
static void hints_that_cannot_be_met_are_refused(void)
{
    OK(ask(hints_for((struct options){0})));
    CHECK_REFUSED(ep_attr->type, FI_EP_MSG);
    CHECK_REFUSED(ep_attr->type, FI_EP_DGRAM);
    CHECK_REFUSED(caps, FI_MSG | FI_HMEM);
    CHECK_REFUSED(caps, FI_MSG | FI_MULTICAST);
    CHECK_REFUSED(caps, FI_MSG | FI_NAMED_RX_CTX);
    CHECK_REFUSED(addr_format, FI_SOCKADDR_IN);
    CHECK_REFUSED(ep_attr->max_msg_size, SIZE_MAX);
    CHECK_REFUSED(ep_attr->tx_ctx_cnt, 1 << 20);
    CHECK_REFUSED(tx_attr->inject_size, 1 << 30);
    CHECK_REFUSED(tx_attr->iov_limit, 1 << 20);
    CHECK_REFUSED(rx_attr->iov_limit, 1 << 20);
    CHECK_REFUSED(domain_attr->cq_data_size, 16);
    CHECK_REFUSED(domain_attr->name, strdup("some other NIC"));
    CHECK_REFUSED(fabric_attr->name, strdup("some other fabric"));
}

static void as_many_endpoints_open_as_are_offered(void)
{
    struct node node = open_node((struct options){.wait_obj = FI_WAIT_FD});
    for (size_t count = 1; count < node.info->domain_attr->ep_cnt; count++) {
        struct fid_ep *ep;
        OK(fi_endpoint(node.domain, node.info, &ep, NULL));
        OK(fi_ep_bind(ep, &node.av->fid, 0));
        OK(fi_ep_bind(ep, &node.tx->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_enable(ep));
    }
}

static void addresses_are_inserted_looked_up_and_removed(void)
{
    for (enum fi_av_type type = FI_AV_MAP; type <= FI_AV_TABLE; type++) {
        struct options options = {.av_type = type};
        struct node a = open_node(options), b = open_node(options);
        char names[2 * NAME_BYTES], name[NAME_BYTES], received = 0;
        size_t bytes = 0;
        EQUAL(fi_getname(&a.ep->fid, name, &bytes), -FI_ETOOSMALL);
        memcpy(mempcpy(names, a.name, bytes), b.name, bytes);
        fi_addr_t addresses[2];
        EQUAL(fi_av_insert(a.av, names, 2, addresses, 0, NULL), 2);
        CHECK(type == FI_AV_MAP || (addresses[0] == 0 && addresses[1] == 1));
        size_t found = sizeof name;
        OK(fi_av_lookup(a.av, addresses[1], name, &found));
        CHECK(found == bytes && !memcmp(name, b.name, bytes));
        found = sizeof name;
        CHECK(fi_av_straddr(a.av, b.name, name, &found) == name);
        CHECK(strstr(name, "node ") && strstr(name, ", process ") && strstr(name, ", port 0"));

        POST(&a, fi_recv(a.ep, &received, 1, NULL, FI_ADDR_UNSPEC, NULL));
        POST(&a, fi_inject(a.ep, "s", 1, addresses[0]));
        CHECK(completion(a.rx).len == 1 && received == 's');
        OK(fi_av_remove(a.av, &addresses[1], 1, 0));
        EQUAL(fi_inject(a.ep, "x", 1, addresses[1]), -FI_EINVAL);
        close_node(&a);
        close_node(&b);
    }
}

static void mistakes_are_errors_and_harm_nothing(void)
{
    struct pair p = open_pair((struct options){0});
    char received = 0, nonsense[NAME_BYTES];
    fi_addr_t address;
    CHECK(fi_av_insert(p.a.av, memset(nonsense, 0xff, NAME_BYTES), 1, &address, 0, NULL) <= 0);
    EQUAL(fi_inject(p.a.ep, "x", 1, 12345), -FI_EINVAL);
    EQUAL(fi_close(&p.a.tx->fid), -FI_EBUSY);
    EQUAL(fi_close(&p.a.av->fid), -FI_EBUSY);
    EQUAL(fi_close(&p.a.domain->fid), -FI_EBUSY);
    EQUAL(fi_listen((struct fid_pep *)p.a.ep), -FI_ENOSYS);

    struct fid_ep *unbound;
    OK(fi_endpoint(p.a.domain, p.a.info, &unbound, NULL));
    CHECK(fi_enable(unbound) < 0);
    EQUAL(fi_inject(unbound, "x", 1, p.to_b), -FI_EOPBADSTATE);
    OK(fi_close(&unbound->fid));

    POST(&p.b, fi_recv(p.b.ep, &received, 1, NULL, FI_ADDR_UNSPEC, NULL));
    POST(&p.a, fi_inject(p.a.ep, "y", 1, p.to_b));
    CHECK(completion(p.b.rx).len == 1 && received == 'y');
    POST(&p.b, fi_recv(p.b.ep, &received, 1, NULL, FI_ADDR_UNSPEC, NULL));
    close_pair(&p);
}

int main(int, char **arguments)
{
    static const struct test tests[] = {
        TEST(each_capability_is_offered),
        TEST(hints_that_cannot_be_met_are_refused),
        TEST(as_many_endpoints_open_as_are_offered),
        TEST(addresses_are_inserted_looked_up_and_removed),
        TEST(mistakes_are_errors_and_harm_nothing),
    };
    return run_tests(tests, COUNT(tests), arguments[1]);
}
