/* The part of libcxi's binary interface that the client uses, written out afresh in C so that it
 * shares no mistake with the library's Rust. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cxil_dev { uint32_t dev_id, nid, pid_bits, rest[35]; };
struct cxil_lni;
struct cxil_pte_map;
struct cxil_wait_obj;
struct cxi_cp { uint32_t vni, tc, tc_type, lcid; };
struct cxil_domain { uint32_t vni, pid; };
struct cxil_pte { uint32_t ptn; };
struct cxi_md { uint64_t iova, va, len; uint8_t lac; };
struct cxi_ct { volatile uint64_t *doorbell; uint32_t ctn; uint64_t *wb; };
struct cxi_cq_alloc_opts { uint32_t count, policy, stat_cnt_pool, flags, lcid, lpe_cdt_thresh_id; };

struct cxi_cq {
    uint32_t size;
    volatile uint64_t *wp_addr;
    uint8_t *ll_64, *ll_128a, *ll_128u, *cmds32;
    uint64_t rp32;
    uint32_t idx, size32;
    uint64_t wp32, hw_wp32;
};

struct cxi_eq {
    uint32_t byte_size;
    uint64_t sw_state;
    volatile uint64_t *sw_state_addr;
    uint64_t last_ts_sec, last_ts_ns;
    uint32_t rd_offset, prev_rd_offset, eqn;
    void *context;
    uint8_t *events;
};

struct cxi_eq_attr {
    void *queue;
    size_t queue_len;
    uint64_t flags;
    uint32_t thresh_base, thresh_delta, thresh_count, ec_delay, cpu_affinity, reserved_slots;
};

struct cxi_pte_status {
    uint32_t drop_count;
    uint8_t state;
    uint16_t les_reserved, les_allocated, les_max;
    uint64_t *ule_offsets;
    uint16_t ule_count;
};

enum { MAP_PIN = 1, MAP_WRITE = 4, MAP_READ = 8 };
enum { CQ_TRANSMIT = 2, CQ_TRIGGERED = 8, EQ_TARGET_LONG = 8, PTE_MATCHING = 1 << 7 };
enum { BEST_EFFORT = 3, TRIG_LCID = 0, NON_TRIG_LCID = 1, PID_ANY = 511, DEFAULT_SERVICE = 1 };
enum { CT_ADD_SUCCESS = 0, CT_ADD_FAILURE = 8, CT_CLEAR_SUCCESS = 16 };
enum { DISABLED = 1, ENABLED = 2, SOFTWARE_MANAGED = 3 };
enum { PUT = 0, PUT_OVERFLOW = 4, ACK = 9, REPLY = 10, LINK = 11, STATE_CHANGE = 13, PADDING = 31 };

int cxil_open_device(uint32_t, struct cxil_dev **);
void cxil_close_device(struct cxil_dev *);
int cxil_inbound_wait(struct cxil_dev *);
int cxil_alloc_lni(struct cxil_dev *, struct cxil_lni **, unsigned);
int cxil_destroy_lni(struct cxil_lni *);
int cxil_alloc_trig_cp(struct cxil_lni *, unsigned, int, int, int, struct cxi_cp **);
int cxil_destroy_cp(struct cxi_cp *);
int cxil_alloc_domain(struct cxil_lni *, unsigned, unsigned, struct cxil_domain **);
int cxil_destroy_domain(struct cxil_domain *);
int cxil_map(struct cxil_lni *, void *, size_t, uint32_t, void *, struct cxi_md **);
int cxil_unmap(struct cxi_md *);
int cxil_alloc_cmdq(struct cxil_lni *, struct cxi_eq *, const struct cxi_cq_alloc_opts *,
                    struct cxi_cq **);
int cxil_destroy_cmdq(struct cxi_cq *);
int cxil_alloc_evtq(struct cxil_lni *, const struct cxi_md *, const struct cxi_eq_attr *,
                    struct cxil_wait_obj *, struct cxil_wait_obj *, struct cxi_eq **);
int cxil_evtq_adjust_reserved_fc(struct cxi_eq *, int);
int cxil_destroy_evtq(struct cxi_eq *);
int cxil_alloc_pte(struct cxil_lni *, struct cxi_eq *, uint64_t *, struct cxil_pte **);
int cxil_map_pte(struct cxil_pte *, struct cxil_domain *, unsigned, bool, struct cxil_pte_map **);
int cxil_invalidate_pte_le(struct cxil_pte *, unsigned, int);
int cxil_pte_status(struct cxil_pte *, struct cxi_pte_status *);
int cxil_pte_transition_sm(struct cxil_pte *, unsigned);
int cxil_unmap_pte(struct cxil_pte_map *);
int cxil_destroy_pte(struct cxil_pte *);
int cxil_alloc_ct(struct cxil_lni *, uint64_t *, struct cxi_ct **);
int cxil_ct_wb_update(struct cxi_ct *, uint64_t *);
int cxil_destroy_ct(struct cxi_ct *);
int cxil_alloc_wait_obj(struct cxil_lni *, struct cxil_wait_obj **);
int cxil_get_wait_obj_fd(struct cxil_wait_obj *);
void cxil_clear_wait_obj(struct cxil_wait_obj *);
int cxil_destroy_wait_obj(struct cxil_wait_obj *);
