//! The resource management unit (RMU): finds the portal for a virtual network and endpoint.
//!
//! Its lists are ternary: an entry's X word has the bits that must be one, its Y word those that
//! must be zero, and storing Y makes the entry valid.

use crate::{Destination, PortalId};

registers! {
    /// Whether the block has left reset.
    INIT_DONE: InitDone = "c_rmu_sts_init_done" at 0x4200_0818;
    /// The virtual networks: bits that must be one.
    NETWORK_X: NetworkKey = "c_rmu_cfg_vni_list_x" at 0x4200_1000 [256 * 8];
    /// The virtual networks: bits that must be zero.
    NETWORK_Y: NetworkKey = "c_rmu_cfg_vni_list_y" at 0x4200_1800 [256 * 8];
    /// A store removes a virtual network.
    NETWORK_INVALIDATE: Invalidate = "c_rmu_cfg_vni_list_invalidate" at 0x4200_2000 [256 * 8];
    /// The portal behind each endpoint entry, four to a word.
    ENDPOINT_PORTALS: FourPortals = "c_rmu_cfg_portal_index_table" at 0x4200_4000 [640 * 8];
    /// The Ethernet filters: bits that must be one.
    ETHERNET_X: EthernetKey = "c_rmu_cfg_ptlte_set_list_x" at 0x4200_6000 [128 * 32];
    /// The Ethernet filters: bits that must be zero.
    ETHERNET_Y: EthernetKey = "c_rmu_cfg_ptlte_set_list_y" at 0x4200_7000 [128 * 32];
    /// A store removes an Ethernet filter.
    ETHERNET_INVALIDATE: Invalidate
        = "c_rmu_cfg_ptlte_set_list_invalidate" at 0x4200_8000 [128 * 32];
    /// How each Ethernet filter spreads its frames.
    ETHERNET_HASHING: EthernetHashing = "c_rmu_cfg_ptlte_set_ctrl_table" at 0x4200_9000 [64 * 8];
    /// The portals that Ethernet frames are spread over.
    ETHERNET_PORTALS: FourPortals = "c_rmu_cfg_portal_index_indir_table" at 0x4200_a000 [544 * 8];
    /// The endpoints: bits that must be one.
    ENDPOINT_X: EndpointKey = "c_rmu_cfg_portal_list_x" at 0x4201_0000 [2560 * 8];
    /// The endpoints: bits that must be zero.
    ENDPOINT_Y: EndpointKey = "c_rmu_cfg_portal_list_y" at 0x4201_8000 [2560 * 8];
    /// A store removes an endpoint.
    ENDPOINT_INVALIDATE: Invalidate = "c_rmu_cfg_portal_list_invalidate" at 0x4202_0000 [2560 * 8];
}

layouts! {
    /// The fields of [`INIT_DONE`].
    pub struct InitDone[1] {
        word 0 { init_done: bool[1] ReadOnly, warm_reset: bool[1] ReadOnly = 1, _: 62, }
    }

    /// The fields of [`NETWORK_X`] and its like.
    pub struct NetworkKey[1] {
        word 0 { vni: u16[16], valid: bool[1] ReadOnly, _: 47, }
    }

    /// The fields of [`NETWORK_INVALIDATE`] and its like.
    pub struct Invalidate[1] {
        word 0 { invalidate: bool[1] Trigger, _: 63, }
    }

    /// The fields of [`ENDPOINT_PORTALS`] and its like.
    pub struct FourPortals[1] {
        word 0 {
            n0_phys_portal_table_idx: PortalId[11], _: 5,
            n1_phys_portal_table_idx: PortalId[11], _: 5,
            n2_phys_portal_table_idx: PortalId[11], _: 5,
            n3_phys_portal_table_idx: PortalId[11], _: 5,
        }
    }

    /// The fields of [`ETHERNET_X`] and its like.
    pub struct EthernetKey[4] {
        word 0 { dipv6_lower: u64[64], }
        ipv 0 { dipv4: u32[32], _: 32, }
        view 0 { dmac: u64[48], vid: u16[12], dei: bool[1], pcp: u8[3], }
        word 1 { dipv6_upper: u64[64], }
        view 1 { vlan_present: bool[1], _: 63, }
        word 2 { lossless: bool[1], _: 7, frame_type: u8[2], _: 54, }
        word 3 { valid: bool[1] ReadOnly, _: 63, }
    }

    /// The fields of [`ETHERNET_HASHING`].
    pub struct EthernetHashing[1] {
        word 0 {
            n0_portal_index_indir_base: u16[11], _: 1,
            n0_hash_bits: u8[4],
            n0_hash_types_enabled: u16[16],
            n1_portal_index_indir_base: u16[11], _: 1,
            n1_hash_bits: u8[4],
            n1_hash_types_enabled: u16[16],
        }
    }

    /// The fields of [`ENDPOINT_X`] and its like.
    pub struct EndpointKey[1] {
        word 0 {
            index_ext: u8[5],
            multicast_id: u16[13], _: 2,
            is_multicast: bool[1], _: 3,
            vni_list_idx: u8[8],
            valid: bool[1] ReadOnly, _: 31,
        }
        view 0 { _: 5, endpoint_defined: u16[12], _: 47, }
    }
}

impl EndpointKey {
    /// The key of a request to `destination` whose virtual network matched entry `network`.
    pub fn unicast(network: u8, destination: Destination) -> Self {
        Self::new()
            .with_vni_list_idx(network)
            .with_endpoint_defined(destination.address.endpoint())
            .with_index_ext(destination.index_extension)
    }

    /// The same for a destination of either form.
    pub fn of(network: u8, destination: Destination) -> Self {
        let key = Self::unicast(network, destination);
        let tree = destination.address.as_multicast();
        tree.map_or(key, |tree| key.with_is_multicast(true).with_multicast_id(tree.multicast_id()))
    }

    /// The Y word that makes an entry with this X word match exactly.
    #[must_use]
    pub fn inverted(self) -> Self {
        Self::new()
            .with_vni_list_idx(!self.vni_list_idx())
            .with_is_multicast(!self.is_multicast())
            .with_multicast_id(!self.multicast_id())
            .with_index_ext(!self.index_ext())
    }
}

impl FourPortals {
    /// The portal in `lane`, which is 0 to 3.
    pub fn portal(&self, lane: usize) -> PortalId {
        Self([self.0[0] >> (16 * lane)]).n0_phys_portal_table_idx()
    }

    /// Replaces the portal in `lane`.
    #[must_use]
    pub fn with_portal(self, lane: usize, portal: PortalId) -> Self {
        let shift = 16 * lane;
        Self([self.0[0] & !(0xffff << shift) | u64::from(portal.get()) << shift])
    }
}
