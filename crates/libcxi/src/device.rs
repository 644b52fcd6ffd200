//! Listing and opening the device.

use std::ffi::c_int;
use std::fs;
use std::sync::atomic::AtomicBool;

use huygens_cassini::csr::{command_queues, list_engine, packet_tracking};
use huygens_cassini::{
    AtomicOperation, ContextId, CountingEventId, EventQueueId, Layout, PortalId, TargetQueueId,
    TransmitQueueId,
};
use huygens_driver::{Device, LinkState};
use huygens_libcxi_abi::{self as abi, ChipVersion};
use nix::errno::Errno;

use crate::error::{Error, Result, Status};
use crate::handle::{Given, List, Made, Object, Out, Session, Surrendered};
use crate::nic::Nic;

const NAME: &str = "cxi0";
/// A packet's payload and its largest headers.
const LINK_MTU: usize = 2112;

#[derive(Debug, Default)]
pub(crate) struct OpenDevice {
    pub(crate) has_mapped_registers: AtomicBool,
}

impl Object for OpenDevice {
    type Public = abi::Device;
}

pub(crate) extern "C" fn list(list: Out<'_, List<abi::DeviceList>>) -> Status {
    list.fill(|| {
        // Why there is none has been said, and a host with no NIC has an empty list.
        let found = Vec::from_iter(Nic::of_this_process().map(|nic| describe(&nic.device)));
        List::new(abi::DeviceList { count: found.len() as u32, info: [] }, &found)
    })
}

pub(crate) extern "C" fn free_list(list: List<abi::DeviceList>) {
    list.free();
}

pub(crate) extern "C" fn open(number: u32, made: Made<'_, OpenDevice>) -> Status {
    made.make(|| {
        Error(Errno::ENOENT).unless(number == 0)?;
        let nic = Nic::of_this_process()?;
        Ok((abi::Device { info: describe(&nic.device) }, OpenDevice::default(), Session::new(nic)))
    })
}

pub(crate) extern "C" fn close(device: Surrendered<OpenDevice>) {
    device.destroy_with_all_later();
}

pub(crate) extern "C" fn atomic_remap(
    device: Given<'_, OpenDevice>,
    out: Out<'_, c_int>,
) -> Status {
    out.fill(|| apply_atomic_remap(&device.get()?.1.device))
}

/// DMA goes by address, or to pages that the kernel has pinned, so a parent keeps its own.
pub(crate) extern "C" fn is_copy_on_fork() -> bool {
    true
}

/// A store to the sysfs file reaches no driver of ours, so the NIC follows it when it is next read.
pub(crate) fn apply_atomic_remap(device: &Device) -> Result<c_int> {
    let path = format!("/sys/class/cxi/{NAME}/device/{}", abi::ATOMIC_REMAP_FILE);
    let text = fs::read_to_string(&path).unwrap_or_else(|_| abi::DEFAULT_ATOMIC_REMAP.to_string());
    let number = text.trim().parse().ok().filter(|number| (-1..16).contains(number));
    let number: c_int = number.ok_or_else(|| {
        let problem = format!("{path} holds {text:?}; write an atomic operation's number, or -1");
        Error::explained(Errno::EINVAL, problem)
    })?;
    device.remap_to_fetch_add(u8::try_from(number).ok().map(AtomicOperation))?;
    Ok(number)
}

pub(crate) fn describe(device: &Device) -> abi::DeviceInfo {
    let (identity, bits) = (device.identity(), u32::from(Device::PROCESS_BITS.get()));
    let (pci_domain, pci_bus, pci_device, pci_function) = abi::STAND_IN_PCI_ADDRESS;
    let retry_queue = device.bus().bar.read(packet_tracking::RETRY_QUEUE.offset());
    let first_generation =
        if identity.revision == 1 { ChipVersion::CASSINI_1_0 } else { ChipVersion::CASSINI_1_1 };
    abi::DeviceInfo {
        nid: device.node_id().get(),
        pid_bits: bits,
        pid_count: (1 << bits) - 1,
        pid_granule: 1 << (17 - bits),
        rdzv_get_idx: Device::RENDEZVOUS_INDEX.get().into(),
        device_name: padded(NAME),
        driver_name: padded("huygens"),
        vendor_id: identity.chip.pci_id().vendor.into(),
        device_id: identity.chip.pci_id().device.into(),
        device_rev: identity.revision.into(),
        num_ptes: PortalId::COUNT as u16,
        num_txqs: TransmitQueueId::COUNT as u16,
        num_tgqs: TargetQueueId::COUNT as u16,
        num_eqs: EventQueueId::COUNT as u16 - 1,
        num_cts: CountingEventId::COUNT as u16 - 1,
        num_acs: ContextId::COUNT as u16 - 2,
        num_tles: command_queues::TRIGGER_ENTRIES as u16,
        num_les: list_engine::ENTRIES_PER_ENGINE as u16,
        pci_domain,
        pci_bus,
        pci_device,
        pci_function,
        link_mtu: LINK_MTU,
        link_speed: abi::STAND_IN_LINK_SPEED,
        link_state: (LinkState::read(device.bus(), identity.chip) == LinkState::Up).into(),
        pct_eq: packet_tracking::EventRoute::from_words(&[retry_queue]).eq_handle().get().into(),
        cassini_version: identity.chip.choose(first_generation, ChipVersion::CASSINI_2_0),
        fru_description: padded("Huygens"),
        ..abi::DeviceInfo::default()
    }
}

fn padded<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}
