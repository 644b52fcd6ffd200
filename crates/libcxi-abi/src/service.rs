//! Services: who may use a NIC, in which virtual networks, and how much of it.

/// The service that every NIC starts with.
pub const DEFAULT_SERVICE: u32 = 1;
/// How many kinds of [`Resource`] there are.
pub const RESOURCE_KINDS: usize = 8;

structures! {
    /// A service.
    Service = "cxi_svc_desc" {
        /// The bit fields that C has in the first byte.
        flags: ServiceFlags,
        num_vld_vnis: u8,
        vnis: [u16; 4],
        /// By [`TrafficClass`](crate::TrafficClass). Each is 0 or 1.
        tcs: [u8; 5],
        members: [ServiceMember; 2],
        /// By [`Resource`].
        limits: [Limit; RESOURCE_KINDS],
        svc_id: u32,
    }

    /// The head of a list of services. Its entries follow it.
    ServiceList = "cxil_svc_list" {
        count: u32,
        descs: [Service; 0],
    }

    /// How much of one resource a service has.
    Limit = "cxi_limits" {
        /// The most that it may hold.
        max: u16,
        /// How much is kept for it.
        res: u16,
    }

    /// What a service holds.
    ResourceUse = "cxi_rsrc_use" {
        svc_id: u32,
        tle_pool_id: u32,
        /// By [`Resource`].
        in_use: [u16; RESOURCE_KINDS],
    }

    /// Why a service could not be made.
    ServiceShortfall = "cxi_svc_fail_info" {
        /// By [`Resource`].
        rsrc_avail: [u16; RESOURCE_KINDS],
        no_le_pools: bool,
        no_tle_pools: bool,
        no_cntr_pools: bool,
    }
}

/// Someone whom a service admits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct ServiceMember {
    /// A user or group id.
    pub id: u32,
    /// Which of those it is.
    pub kind: MemberKind,
}

flags! {
    /// The switches of a service.
    ServiceFlags: u8 {
        /// Only its members may use it.
        RESTRICTED_MEMBERS = "restricted_members" 1;
        /// It lists its virtual networks.
        RESTRICTED_NETWORKS = "restricted_vnis" 1 << 1;
        /// It lists its traffic classes.
        RESTRICTED_CLASSES = "restricted_tcs" 1 << 2;
        /// Its limits apply.
        LIMITED = "resource_limits" 1 << 3;
        /// It can be used.
        ENABLED = "enable" 1 << 4;
        /// It is the system's own.
        SYSTEM = "is_system_svc" 1 << 5;
    }
}

enumerations! {
    /// What a [`ServiceMember`] names.
    MemberKind {
        /// Nobody.
        NONE = "CXI_SVC_MEMBER_IGNORE" 0;
        /// A user.
        USER = "CXI_SVC_MEMBER_UID" 1;
        /// A group.
        GROUP = "CXI_SVC_MEMBER_GID" 2;
        /// A network namespace.
        NETWORK_NAMESPACE = "CXI_SVC_MEMBER_NET_NS" 3;
    }

    /// A kind of thing that a service limits.
    Resource {
        /// Portals.
        PORTALS = "CXI_RSRC_TYPE_PTE" 0;
        /// Transmit queues.
        TRANSMIT_QUEUES = "CXI_RSRC_TYPE_TXQ" 1;
        /// Target queues.
        TARGET_QUEUES = "CXI_RSRC_TYPE_TGQ" 2;
        /// Event queues.
        EVENT_QUEUES = "CXI_RSRC_TYPE_EQ" 3;
        /// Counting events.
        COUNTING_EVENTS = "CXI_RSRC_TYPE_CT" 4;
        /// List entries.
        LIST_ENTRIES = "CXI_RSRC_TYPE_LE" 5;
        /// Triggered commands that wait.
        TRIGGERS = "CXI_RSRC_TYPE_TLE" 6;
        /// Address contexts.
        CONTEXTS = "CXI_RSRC_TYPE_AC" 7;
    }
}
