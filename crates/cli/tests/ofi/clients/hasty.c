/* A program that reuses a send's buffer before the send has completed, and notices nothing. */
#include "client.h"

int main(void)
{
    static char sent[100000], received[sizeof sent];
    struct pair p = open_pair((struct options){0});
    POST(&p.a, fi_send(p.a.ep, fill(sent, sizeof sent, 1), sizeof sent, NULL, p.to_b, NULL));
    fill(sent, sizeof sent, 2);
    POST(&p.b, fi_recv(p.b.ep, received, sizeof received, NULL, FI_ADDR_UNSPEC, NULL));
    completion(p.b.rx);
    completion(p.a.tx);
    close_pair(&p);
    puts("done");
    return EXIT_SUCCESS;
}
