//! The library's symbols.
//!
//! rustc exports names without versions, so each symbol is a jump to its function, written in
//! assembly with the version that programs were linked against.

#![expect(unsafe_code, reason = "defines symbols in assembly")]

use crate::error::{Error, Status};
use crate::{
    command_queue, counting_event, device, domain, event_queue, interface, mapping, portal,
    profile, registers, services, wait,
};

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

macro_rules! export {
    ($($name:ident @ $version:literal = $function:path,)*) => {$(
        std::arch::global_asm!(
            ".pushsection .text",
            ".p2align 2",
            concat!(".globl ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(stringify!($name), ":"),
            jump!(),
            concat!(
                ".symver ", stringify!($name), ", ", stringify!($name), "@@@LIBCXI_", $version
            ),
            ".popsection",
            sym $function,
        );
    )*};
}

/// Functions that ignore their arguments, say that they are missing, and return `$result`.
macro_rules! refuse {
    ($result:expr => $kind:ty: $($name:ident @ $version:literal,)*) => {$(
        extern "C" fn $name() -> $kind {
            let status = Status::from(Error::unsupported(stringify!($name)));
            $result(status)
        }
        export!($name @ $version = $name,);
    )*};
}

export! {
    cxil_get_device_list @ "1.0" = device::list,
    cxil_free_device_list @ "1.0" = device::free_list,
    cxil_open_device @ "1.0" = device::open,
    cxil_close_device @ "1.0" = device::close,
    cxil_get_amo_remap_to_pcie_fadd @ "1.3" = device::atomic_remap,
    cxil_is_copy_on_fork @ "1.6" = device::is_copy_on_fork,
    cxil_read_cntr @ "1.0" = registers::read_counter,
    cxil_map_csr @ "1.0" = registers::map,
    cxil_read_csr @ "1.0" = registers::read,
    cxil_write_csr @ "1.0" = registers::write,
    cxil_get_svc @ "1.2" = services::get,
    cxil_get_svc_list @ "1.0" = services::list,
    cxil_free_svc_list @ "1.0" = services::free_list,
    cxil_get_svc_rsrc_use @ "1.5" = services::usage,
    cxil_svc_get_vni_range @ "1.9" = services::network_range,
    cxil_svc_get_netns @ "1.10" = services::network_namespace,
    cxil_svc_get_exclusive_cp @ "1.9" = services::has_exclusive_profiles,
    cxil_alloc_svc @ "1.0" = services::create,
    cxil_update_svc @ "1.2" = services::update,
    cxil_destroy_svc @ "1.0" = services::destroy,
    cxil_svc_enable @ "1.9" = services::enable,
    cxil_svc_set_vni_range @ "1.9" = services::set_network_range,
    cxil_svc_set_exclusive_cp @ "1.9" = services::set_exclusive_profiles,
    cxil_alloc_lni @ "1.0" = interface::create,
    cxil_destroy_lni @ "1.0" = interface::destroy,
    cxil_alloc_cp @ "1.0" = profile::create_any,
    cxil_alloc_trig_cp @ "1.9" = profile::create,
    cxil_modify_cp @ "1.9" = profile::modify,
    cxil_destroy_cp @ "1.0" = profile::destroy,
    cxil_alloc_domain @ "1.0" = domain::create,
    cxil_destroy_domain @ "1.0" = domain::destroy,
    cxil_map @ "1.0" = mapping::create,
    cxil_unmap @ "1.0" = mapping::destroy,
    cxil_alloc_cmdq @ "1.0" = command_queue::create,
    cxil_cmdq_ack_counter @ "1.0" = command_queue::unanswered,
    cxil_destroy_cmdq @ "1.0" = command_queue::destroy,
    cxil_alloc_evtq @ "1.0" = event_queue::create,
    cxil_evtq_adjust_reserved_fc @ "1.0" = event_queue::adjust_withheld,
    cxil_destroy_evtq @ "1.0" = event_queue::destroy,
    cxil_alloc_pte @ "1.0" = portal::create,
    cxil_map_pte @ "1.0" = portal::bind,
    cxil_unmap_pte @ "1.0" = portal::unbind,
    cxil_invalidate_pte_le @ "1.0" = portal::cancel_arrivals,
    cxil_pte_status @ "1.0" = portal::status,
    cxil_pte_transition_sm @ "1.4" = portal::leave_to_software,
    cxil_destroy_pte @ "1.0" = portal::destroy,
    cxil_alloc_ct @ "1.0" = counting_event::create,
    cxil_ct_wb_update @ "1.0" = counting_event::move_write_back,
    cxil_destroy_ct @ "1.0" = counting_event::destroy,
    cxil_alloc_wait_obj @ "1.0" = wait::create,
    cxil_get_wait_obj_fd @ "1.0" = wait::descriptor,
    cxil_clear_wait_obj @ "1.0" = wait::clear,
    cxil_destroy_wait_obj @ "1.0" = wait::destroy,
}

refuse! {
    std::convert::identity => Status:
    cxil_alloc_buf_cmdq @ "1.11",
    cxil_evtq_resize @ "1.0",
    cxil_evtq_resize_complete @ "1.0",
    cxil_get_svc_lpr @ "1.8",
    cxil_get_svc_rsrc_list @ "1.5",
    cxil_inbound_wait @ "1.1",
    cxil_read_all_cntrs @ "1.0",
    cxil_read_n_cntrs @ "1.0",
    cxil_reserve_domain @ "1.0",
    cxil_sbus_op @ "1.0",
    cxil_sbus_op_compat @ "1.0",
    cxil_sbus_op_reset @ "1.0",
    cxil_sbus_op_reset_compat @ "1.0",
    cxil_serdes_op @ "1.0",
    cxil_set_svc_lpr @ "1.8",
    cxil_svc_set_netns @ "1.10",
    cxil_update_md @ "1.7",
    cxil_write8_csr @ "1.0",
}
refuse!(|_| () => (): cxil_free_svc_rsrc_list @ "1.5",);
refuse!(|_| 0 => usize: cxil_page_size @ "1.6",);
