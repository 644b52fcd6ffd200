//! Loading the library.

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;

use huygens_libcxi_abi::{
    CommandQueue, CommandQueueOptions, CommunicationProfile, CountingEvent, Device, Domain,
    EventQueue, EventQueueAttributes, MapFlags, MappingHints, MemoryDescriptor, NetworkInterface,
    Portal, PortalBinding, PortalOptions, ProfileChoice, Service, ServiceList, TrafficClass,
    TrafficType, WaitObject,
};
use libloading::Library;

/// Those under `newer` are missing from older releases.
macro_rules! functions {
    (
        $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*
        newer { $(fn $newer:ident($($newer_argument:ty),*) -> $newer_result:ty;)* }
    ) => {
        #[derive(Debug)]
        pub(super) struct Functions {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub(super) $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)*
        }

        impl Functions {
            /// The library is never unloaded: it may have threads and signal handlers.
            pub(super) fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: whoever names a library as libcxi vouches for it, and each type above
                // is that function's published signature.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(Library::new(path)?);
                    Ok(Self {
                        $($name: *library.get(concat!("cxil_", stringify!($name)).as_bytes())?,)*
                        $($newer: (library.get(concat!("cxil_", stringify!($newer)).as_bytes()))
                            .ok()
                            .map(|symbol| *symbol),)*
                    })
                }
            }
        }
    };
}

functions! {
    fn open_device(u32, *mut *mut Device) -> c_int;
    fn close_device(*mut Device);
    fn read_cntr(*mut Device, c_uint, *mut u64, *mut c_void) -> c_int;
    fn get_svc(*mut Device, c_uint, *mut Service) -> c_int;
    fn get_svc_list(*mut Device, *mut *mut ServiceList) -> c_int;
    fn free_svc_list(*mut ServiceList);
    fn alloc_lni(*mut Device, *mut *mut NetworkInterface, c_uint) -> c_int;
    fn destroy_lni(*mut NetworkInterface) -> c_int;
    fn alloc_cp(
        *mut NetworkInterface, c_uint, TrafficClass, TrafficType, *mut *mut CommunicationProfile
    ) -> c_int;
    fn destroy_cp(*mut CommunicationProfile) -> c_int;
    fn alloc_domain(*mut NetworkInterface, c_uint, c_uint, *mut *mut Domain) -> c_int;
    fn destroy_domain(*mut Domain) -> c_int;
    fn map(
        *mut NetworkInterface, *mut c_void, usize, MapFlags, *mut MappingHints,
        *mut *mut MemoryDescriptor
    ) -> c_int;
    fn unmap(*mut MemoryDescriptor) -> c_int;
    fn alloc_cmdq(
        *mut NetworkInterface, *mut EventQueue, *const CommandQueueOptions, *mut *mut CommandQueue
    ) -> c_int;
    fn destroy_cmdq(*mut CommandQueue) -> c_int;
    fn cmdq_ack_counter(*mut CommandQueue, *mut c_uint) -> c_int;
    fn alloc_evtq(
        *mut NetworkInterface, *const MemoryDescriptor, *const EventQueueAttributes,
        *mut WaitObject, *mut WaitObject, *mut *mut EventQueue
    ) -> c_int;
    fn destroy_evtq(*mut EventQueue) -> c_int;
    fn alloc_wait_obj(*mut NetworkInterface, *mut *mut WaitObject) -> c_int;
    fn get_wait_obj_fd(*mut WaitObject) -> c_int;
    fn clear_wait_obj(*mut WaitObject);
    fn destroy_wait_obj(*mut WaitObject) -> c_int;
    fn alloc_pte(
        *mut NetworkInterface, *mut EventQueue, *mut PortalOptions, *mut *mut Portal
    ) -> c_int;
    fn destroy_pte(*mut Portal) -> c_int;
    fn map_pte(*mut Portal, *mut Domain, c_uint, bool, *mut *mut PortalBinding) -> c_int;
    fn unmap_pte(*mut PortalBinding) -> c_int;
    fn invalidate_pte_le(*mut Portal, c_uint, c_uint) -> c_int;
    fn alloc_ct(*mut NetworkInterface, *mut u64, *mut *mut CountingEvent) -> c_int;
    fn destroy_ct(*mut CountingEvent) -> c_int;
    newer {
        fn alloc_trig_cp(
            *mut NetworkInterface, c_uint, TrafficClass, TrafficType, ProfileChoice,
            *mut *mut CommunicationProfile
        ) -> c_int;
        fn svc_get_vni_range(*mut Device, c_uint, *mut u16, *mut u16) -> c_int;
        fn svc_get_netns(*mut Device, c_uint, *mut c_uint) -> c_int;
    }
}
