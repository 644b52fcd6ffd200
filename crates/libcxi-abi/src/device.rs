//! Devices, and what a process holds on one in order to send and to be addressed.

/// The process id that asks for any free one.
pub const ANY_PROCESS: u32 = 511;

structures! {
    /// What a NIC is and has.
    DeviceInfo = "cxil_devinfo" {
        dev_id: u32,
        nid: u32,
        pid_bits: u32,
        pid_count: u32,
        /// How many portal indices a process id has.
        pid_granule: u32,
        min_free_shift: u32,
        rdzv_get_idx: u32,
        device_name: [u8; 14],
        driver_name: [u8; 9],
        vendor_id: u32,
        device_id: u32,
        device_rev: u32,
        device_proto: u32,
        /// 0 for a chip.
        device_platform: u32,
        num_ptes: u16,
        num_txqs: u16,
        num_tgqs: u16,
        num_eqs: u16,
        num_cts: u16,
        num_acs: u16,
        num_tles: u16,
        num_les: u16,
        pci_domain: u16,
        pci_bus: u8,
        pci_device: u8,
        pci_function: u8,
        link_mtu: usize,
        /// In Mb/s.
        link_speed: usize,
        link_state: u8,
        uc_nic: i32,
        /// The retry handler's event queue, or 0 while there is none.
        pct_eq: u32,
        cassini_version: ChipVersion,
        fru_description: [u8; 16],
        is_vf: bool,
        system_type_identifier: u32,
    }

    /// The head of a list of NICs. Its entries follow it.
    DeviceList = "cxil_device_list" {
        count: u32,
        info: [DeviceInfo; 0],
    }

    /// An open NIC.
    Device = "cxil_dev" {
        info: DeviceInfo,
    }

    /// A logical network interface (LNI): a resource group under a service.
    NetworkInterface = "cxil_lni" {
        id: u32,
    }

    /// Leave to send in one virtual network and traffic class.
    CommunicationProfile = "cxi_cp" {
        vni: u32,
        tc: TrafficClass,
        tc_type: TrafficType,
        lcid: u32,
    }

    /// A claim to one process id in one virtual network.
    Domain = "cxil_domain" {
        vni: u32,
        pid: u32,
    }
}

enumerations! {
    /// A chip's generation in the upper four bits, and its stepping in the lower.
    ChipVersion {
        /// Cassini 1.0.
        CASSINI_1_0 = "CASSINI_1_0" 0x11;
        /// Cassini 1.1.
        CASSINI_1_1 = "CASSINI_1_1" 0x12;
        /// Cassini 2.0.
        CASSINI_2_0 = "CASSINI_2_0" 0x21;
    }

    /// A traffic class.
    TrafficClass {
        /// Dedicated access.
        DEDICATED_ACCESS = "CXI_TC_DEDICATED_ACCESS" 0;
        /// Low latency.
        LOW_LATENCY = "CXI_TC_LOW_LATENCY" 1;
        /// Bulk data.
        BULK_DATA = "CXI_TC_BULK_DATA" 2;
        /// Best effort.
        BEST_EFFORT = "CXI_TC_BEST_EFFORT" 3;
        /// Ethernet.
        ETHERNET = "CXI_TC_ETH" 4;
    }

    /// How a profile uses its traffic class.
    TrafficType {
        /// For any request.
        DEFAULT = "CXI_TC_TYPE_DEFAULT" 0;
        /// For puts that a switch acknowledges.
        HIGH_RATE_PUT = "CXI_TC_TYPE_HRP" 1;
        /// For restricted requests.
        RESTRICTED = "CXI_TC_TYPE_RESTRICTED" 2;
        /// For the leaves of a reduction.
        COLLECTIVE_LEAF = "CXI_TC_TYPE_COLL_LEAF" 3;
    }

    /// Which local numbers a new profile may get. Triggered queues send only under number 0.
    ProfileChoice {
        /// 0.
        TRIGGERED = "TRIG_LCID" 0;
        /// 1 to 15.
        NOT_TRIGGERED = "NON_TRIG_LCID" 1;
        /// 0 to 15.
        ANY = "ANY_LCID" 2;
    }
}

/// Where a program finds the stand-in's NIC in sysfs: its PCI domain, bus, device and function.
pub const STAND_IN_PCI_ADDRESS: (u16, u8, u8, u8) = (0, 0x41, 0, 0);
/// The speed that the stand-in claims for its link, in Mb/s.
pub const STAND_IN_LINK_SPEED: usize = 200_000;
/// The file in a device's sysfs folder that numbers the atomic which becomes a PCIe fetch-add.
pub const ATOMIC_REMAP_FILE: &str = "properties/amo_remap_to_pcie_fadd";
/// What HPE's driver has there unless told otherwise: SWAP.
pub const DEFAULT_ATOMIC_REMAP: i32 = 10;
