//! Objects' headers, attributes, descriptions of operations, and entries.

use std::ffi::{c_char, c_int, c_uint, c_void};

#[allow(clippy::wildcard_imports, reason = "nearly all of them are used")]
use super::*;

structures! {
    Provider = "fi_provider" {
        version: u32, fi_version: u32, context: [usize; 4], name: *const c_char,
        getinfo: Function, fabric: Function, cleanup: Function,
    }

    /// The start of every object.
    Fid = "fid" { fclass: ObjectClass, context: Context, ops: *const ObjectTable }
    FidFabric = "fid_fabric" { fid: Fid, ops: *const FabricTable, api_version: u32 }
    FidDomain = "fid_domain" { fid: Fid, ops: *const DomainTable, mr: *const RegistrationTable }
    FidVector = "fid_av" { fid: Fid, ops: *const VectorTable }
    FidSet = "fid_av_set" { fid: Fid, ops: *const SetTable }
    FidGroup = "fid_mc" { fid: Fid, fi_addr: FabricAddress }
    FidRegion = "fid_mr" { fid: Fid, mem_desc: *mut c_void, key: u64 }
    FidEventQueue = "fid_eq" { fid: Fid, ops: *const EventQueueTable }
    FidCompletionQueue = "fid_cq" { fid: Fid, ops: *const CompletionQueueTable }
    FidCounter = "fid_cntr" { fid: Fid, ops: *const CounterTable }
    FidEndpoint = "fid_ep" {
        fid: Fid, ops: *const EndpointTable, cm: *const ConnectionTable, msg: *const MessageTable,
        rma: *const RmaTable, tagged: *const TaggedTable, atomic: *const AtomicTable,
        collective: *const CollectiveTable,
    }
    FidNic = "fid_nic" {
        fid: Fid, device_attr: *mut DeviceAttributes, bus_attr: *mut BusAttributes,
        link_attr: *mut LinkAttributes, prov_attr: *mut c_void,
    }

    Info = "fi_info" {
        next: *mut Info, caps: Flags, mode: u64, addr_format: u32, src_addrlen: usize,
        dest_addrlen: usize, src_addr: *mut u8, dest_addr: *mut u8, handle: *mut Fid,
        tx_attr: *mut TransmitAttributes, rx_attr: *mut ReceiveAttributes,
        ep_attr: *mut EndpointAttributes, domain_attr: *mut DomainAttributes,
        fabric_attr: *mut FabricAttributes, nic: *mut FidNic,
    }
    TransmitAttributes = "fi_tx_attr" {
        caps: Flags, mode: u64, op_flags: Flags, msg_order: Order, comp_order: Order,
        inject_size: usize, size: usize, iov_limit: usize, rma_iov_limit: usize, tclass: u32,
    }
    ReceiveAttributes = "fi_rx_attr" {
        caps: Flags, mode: u64, op_flags: Flags, msg_order: Order, comp_order: Order,
        total_buffered_recv: usize, size: usize, iov_limit: usize,
    }
    EndpointAttributes = "fi_ep_attr" {
        r#type: EndpointType, protocol: u32, protocol_version: u32, max_msg_size: usize,
        msg_prefix_size: usize, max_order_raw_size: usize, max_order_war_size: usize,
        max_order_waw_size: usize, mem_tag_format: u64, tx_ctx_cnt: usize, rx_ctx_cnt: usize,
        auth_key_size: usize, auth_key: *mut u8,
    }
    DomainAttributes = "fi_domain_attr" {
        domain: *mut FidDomain, name: *mut c_char, threading: Threading, control_progress: Progress,
        data_progress: Progress, resource_mgmt: ResourceManagement, av_type: VectorType,
        mr_mode: RegistrationMode, mr_key_size: usize, cq_data_size: usize, cq_cnt: usize,
        ep_cnt: usize, tx_ctx_cnt: usize, rx_ctx_cnt: usize, max_ep_tx_ctx: usize,
        max_ep_rx_ctx: usize, max_ep_stx_ctx: usize, max_ep_srx_ctx: usize, cntr_cnt: usize,
        mr_iov_limit: usize, caps: Flags, mode: u64, auth_key: *mut u8, auth_key_size: usize,
        max_err_data: usize, mr_cnt: usize, tclass: u32,
    }
    FabricAttributes = "fi_fabric_attr" {
        fabric: *mut FidFabric, name: *mut c_char, prov_name: *mut c_char, prov_version: u32,
        api_version: u32,
    }
    DeviceAttributes = "fi_device_attr" {
        name: *const c_char, device_id: *const c_char, device_version: *const c_char,
        vendor_id: *const c_char, driver: *const c_char, firmware: *const c_char,
    }
    BusAttributes = "fi_bus_attr" { bus_type: BusType, attr: PciAttributes }
    PciAttributes = "fi_pci_attr" { domain_id: u16, bus_id: u8, device_id: u8, function_id: u8 }
    LinkAttributes = "fi_link_attr" {
        address: *const c_char, mtu: usize, speed: usize, state: LinkState, network_type: *const c_char,
    }

    VectorAttributes = "fi_av_attr" {
        r#type: VectorType, rx_ctx_bits: c_int, count: usize, ep_per_node: usize,
        name: *const c_char, map_addr: *mut c_void, flags: Flags,
    }
    SetAttributes = "fi_av_set_attr" {
        count: usize, start_addr: FabricAddress, end_addr: FabricAddress, stride: u64,
        comm_key_size: usize, comm_key: *const u8, flags: Flags,
    }
    RegionAttributes = "fi_mr_attr" {
        mr_iov: *const IoVector, iov_count: usize, access: Flags, offset: u64, requested_key: u64,
        context: Context, auth_key_size: usize, auth_key: *mut u8, iface: c_uint, device: u64,
    }
    EventQueueAttributes = "fi_eq_attr" {
        size: usize, flags: Flags, wait_obj: WaitObject, signaling_vector: c_int, wait_set: *mut c_void,
    }
    CompletionQueueAttributes = "fi_cq_attr" {
        size: usize, flags: Flags, format: EntryFormat, wait_obj: WaitObject, signaling_vector: c_int,
        wait_cond: c_uint, wait_set: *mut c_void,
    }
    CounterAttributes = "fi_cntr_attr" {
        events: c_uint, wait_obj: WaitObject, wait_set: *mut c_void, flags: Flags,
    }
    AtomicAttributes = "fi_atomic_attr" { count: usize, size: usize }
    CollectiveAttributes = "fi_collective_attr" {
        op: Operator, datatype: Datatype, datatype_attr: AtomicAttributes, max_members: usize,
        mode: u64,
    }

    IoVector = "iovec" { iov_base: *mut u8, iov_len: usize }
    ElementVector = "fi_ioc" { addr: *mut u8, count: usize }
    RemoteVector = "fi_rma_iov" { addr: u64, len: usize, key: u64 }
    RemoteElements = "fi_rma_ioc" { addr: u64, count: usize, key: u64 }
    Message = "fi_msg" {
        msg_iov: *const IoVector, desc: *const *mut c_void, iov_count: usize, addr: FabricAddress,
        context: Context, data: u64,
    }
    TaggedMessage = "fi_msg_tagged" {
        msg_iov: *const IoVector, desc: *const *mut c_void, iov_count: usize, addr: FabricAddress,
        tag: u64, ignore: u64, context: Context, data: u64,
    }
    RmaMessage = "fi_msg_rma" {
        msg_iov: *const IoVector, desc: *const *mut c_void, iov_count: usize, addr: FabricAddress,
        rma_iov: *const RemoteVector, rma_iov_count: usize, context: Context, data: u64,
    }
    AtomicMessage = "fi_msg_atomic" {
        msg_iov: *const ElementVector, desc: *const *mut c_void, iov_count: usize,
        addr: FabricAddress, rma_iov: *const RemoteElements, rma_iov_count: usize,
        datatype: Datatype, op: Operator, context: Context, data: u64,
    }
    CollectiveMessage = "fi_msg_collective" {
        msg_iov: *const ElementVector, desc: *const *mut c_void, iov_count: usize,
        coll_addr: FabricAddress, root_addr: FabricAddress, coll: CollectiveKind, datatype: Datatype,
        op: Operator, context: Context,
    }

    ContextEntry = "fi_cq_entry" { op_context: Context }
    MessageEntry = "fi_cq_msg_entry" { op_context: Context, flags: Flags, len: usize }
    DataEntry = "fi_cq_data_entry" { op_context: Context, flags: Flags, len: usize, buf: usize, data: u64 }
    /// The other formats are prefixes of this one.
    TaggedEntry = "fi_cq_tagged_entry" {
        op_context: Context, flags: Flags, len: usize, buf: usize, data: u64, tag: u64,
    }
    ErrorEntry = "fi_cq_err_entry" {
        op_context: Context, flags: Flags, len: usize, buf: usize, data: u64, tag: u64, olen: usize,
        err: Code, prov_errno: c_int, err_data: *mut c_char, err_data_size: usize,
    }
    EventEntry = "fi_eq_entry" { fid: usize, context: Context, data: u64 }
    EventErrorEntry = "fi_eq_err_entry" {
        fid: usize, context: Context, data: u64, err: Code, prov_errno: c_int, err_data: *mut c_char,
        err_data_size: usize,
    }
}
