//! VFIO's system calls, each behind a safe function.

#![expect(unsafe_code, reason = "passes structures to the kernel by address")]

use std::ffi::CStr;
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use huygens_bus::{BusAddress, DmaAccess, Memory};
use nix::errno::Errno;
use nix::libc::{self, c_int};
use vfio_bindings::bindings::vfio::{
    VFIO_BASE, VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE, VFIO_IRQ_SET_ACTION_TRIGGER,
    VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_TYPE, VFIO_TYPE1v2_IOMMU,
    vfio_device_info, vfio_group_status, vfio_iommu_type1_dma_map, vfio_iommu_type1_dma_unmap,
    vfio_iommu_type1_info, vfio_irq_info, vfio_irq_set, vfio_region_info,
};

/// Each request's distance from `VFIO_BASE`.
mod request {
    pub(super) const CHECK_EXTENSION: u32 = 1;
    pub(super) const SET_IOMMU: u32 = 2;
    pub(super) const GROUP_GET_STATUS: u32 = 3;
    pub(super) const GROUP_SET_CONTAINER: u32 = 4;
    pub(super) const GROUP_GET_DEVICE_FD: u32 = 6;
    pub(super) const DEVICE_GET_INFO: u32 = 7;
    pub(super) const DEVICE_GET_REGION_INFO: u32 = 8;
    pub(super) const DEVICE_GET_IRQ_INFO: u32 = 9;
    pub(super) const DEVICE_SET_IRQS: u32 = 10;
    pub(super) const DEVICE_RESET: u32 = 11;
    pub(super) const IOMMU_GET_INFO: u32 = 12;
    pub(super) const IOMMU_MAP_DMA: u32 = 13;
    pub(super) const IOMMU_UNMAP_DMA: u32 = 14;
}

/// # Safety
/// `argument` must be what `request` expects, and valid for whatever the kernel does with it.
unsafe fn call<T>(file: &File, request: u32, argument: *mut T) -> nix::Result<c_int> {
    let code = nix::request_code_none!(VFIO_TYPE, VFIO_BASE + request);
    // SAFETY: the caller vouches for the argument.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), code, argument) })
}

const fn argument_size<T>() -> u32 {
    size_of::<T>() as u32
}

const TYPE_1_VERSION_2: *mut () = std::ptr::without_provenance_mut(VFIO_TYPE1v2_IOMMU as usize);

pub(super) fn has_type1v2(container: &File) -> nix::Result<bool> {
    // SAFETY: the argument is a number.
    unsafe { call(container, request::CHECK_EXTENSION, TYPE_1_VERSION_2) }.map(|has| has > 0)
}

pub(super) fn choose_type1v2(container: &File) -> nix::Result<()> {
    // SAFETY: the argument is a number.
    unsafe { call(container, request::SET_IOMMU, TYPE_1_VERSION_2) }.map(drop)
}

pub(super) fn group_flags(group: &File) -> nix::Result<u32> {
    let mut status = vfio_group_status { argsz: argument_size::<vfio_group_status>(), flags: 0 };
    // SAFETY: the kernel writes no more than `argsz` bytes.
    unsafe { call(group, request::GROUP_GET_STATUS, &raw mut status) }.map(|_| status.flags)
}

pub(super) fn set_container(group: &File, container: &File) -> nix::Result<()> {
    let mut descriptor = container.as_raw_fd();
    // SAFETY: the kernel reads one integer.
    unsafe { call(group, request::GROUP_SET_CONTAINER, &raw mut descriptor) }.map(drop)
}

pub(super) fn open_device(group: &File, name: &CStr) -> nix::Result<File> {
    // SAFETY: the kernel only reads the string.
    let device = unsafe { call(group, request::GROUP_GET_DEVICE_FD, name.as_ptr().cast_mut()) }?;
    // SAFETY: the kernel has just made this descriptor for us alone.
    Ok(unsafe { File::from_raw_fd(device) })
}

pub(super) fn device_flags(device: &File) -> nix::Result<u32> {
    let argsz = argument_size::<vfio_device_info>();
    let mut info = vfio_device_info { argsz, ..Default::default() };
    // SAFETY: the kernel writes no more than `argsz` bytes.
    unsafe { call(device, request::DEVICE_GET_INFO, &raw mut info) }.map(|_| info.flags)
}

pub(super) fn reset(device: &File) -> nix::Result<()> {
    // SAFETY: the request has no argument.
    unsafe { call(device, request::DEVICE_RESET, std::ptr::null_mut::<()>()) }.map(drop)
}

/// The bytes of a `vfio_region_info` and its capabilities.
pub(super) fn region_info(device: &File, index: u32) -> nix::Result<Vec<u8>> {
    let mut question = vec![0; size_of::<vfio_region_info>()];
    question[offset_of!(vfio_region_info, index)..][..4].copy_from_slice(&index.to_ne_bytes());
    // SAFETY: the request only fills in a structure of that size.
    unsafe { ask_with_room(device, request::DEVICE_GET_REGION_INFO, question) }
}

/// The bytes of a `vfio_iommu_type1_info` and its capabilities.
pub(super) fn iommu_info(container: &File) -> nix::Result<Vec<u8>> {
    let question = vec![0; size_of::<vfio_iommu_type1_info>()];
    // SAFETY: the request only fills in a structure of that size.
    unsafe { ask_with_room(container, request::IOMMU_GET_INFO, question) }
}

/// Asks once for the size of the answer, and again with that much room.
///
/// # Safety
/// `request` must only fill in its argument, which starts with `argsz` and fits in `bytes`.
unsafe fn ask_with_room(file: &File, request: u32, mut bytes: Vec<u8>) -> nix::Result<Vec<u8>> {
    for _ in 0..2 {
        let room = bytes.len() as u32;
        bytes[..4].copy_from_slice(&room.to_ne_bytes());
        // SAFETY: the kernel writes no more than `argsz` bytes.
        unsafe { call(file, request, bytes.as_mut_ptr()) }?;
        let needed = u32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
        if needed <= room {
            return Ok(bytes);
        }
        bytes.resize(needed as usize, 0);
    }
    Err(Errno::EOVERFLOW)
}

pub(super) fn msix_count(device: &File) -> nix::Result<usize> {
    let argsz = argument_size::<vfio_irq_info>();
    let mut info = vfio_irq_info { argsz, index: VFIO_PCI_MSIX_IRQ_INDEX, ..Default::default() };
    // SAFETY: the kernel writes no more than `argsz` bytes.
    unsafe { call(device, request::DEVICE_GET_IRQ_INFO, &raw mut info) }?;
    Ok(info.count as usize)
}

/// Connects the vectors from `first` on to `eventfds`, where -1 means none. The first call enables
/// MSI-X. If the host has too few vectors for that, nothing is done, and this gives their number.
pub(super) fn set_msix_triggers(
    device: &File,
    first: u32,
    eventfds: &[RawFd],
) -> nix::Result<Option<usize>> {
    let size = (size_of::<vfio_irq_set>() + size_of_val(eventfds)) as u32;
    let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
    let mut set = vec![size, flags, VFIO_PCI_MSIX_IRQ_INDEX, first, eventfds.len() as u32];
    set.extend(eventfds.iter().map(|eventfd| eventfd.cast_unsigned()));
    // SAFETY: these are the five words of a `vfio_irq_set` and its data, which the kernel reads.
    let available = unsafe { call(device, request::DEVICE_SET_IRQS, set.as_mut_ptr()) }?;
    Ok((available > 0).then_some(available.unsigned_abs() as usize))
}

/// Pins and maps the pages that cover `memory`.
///
/// # Safety
/// The caller must keep a handle to `memory` until the mapping is removed.
pub(super) unsafe fn map(
    container: &File,
    address: BusAddress,
    memory: &Memory,
    page_bytes: u64,
    access: DmaAccess,
) -> nix::Result<()> {
    let start = memory.as_ptr().as_ptr().wrapping_sub(memory.page_offset(page_bytes) as usize);
    let size = memory.covering_bytes(page_bytes);
    let flags = match access {
        DmaAccess::ReadWrite => VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
        DmaAccess::Read => {
            // Before Linux 6.2, a pin for reading takes the shared zero page where nothing has
            // been written yet, and the device never sees a later store.
            // SAFETY: this faults the pages in, and changes none of their bytes.
            unsafe { libc::madvise(start.cast(), size as usize, libc::MADV_POPULATE_WRITE) };
            VFIO_DMA_MAP_FLAG_READ
        }
    };
    let (argsz, vaddr) = (argument_size::<vfio_iommu_type1_dma_map>(), start.expose_provenance());
    let mut map =
        vfio_iommu_type1_dma_map { argsz, flags, vaddr: vaddr as u64, iova: address.0, size };
    // SAFETY: the kernel reads the structure. `Memory` may be written by a device at any time,
    // and the caller keeps it alive.
    unsafe { call(container, request::IOMMU_MAP_DMA, &raw mut map) }.map(drop)
}

/// Gives the number of bytes that the kernel removed.
pub(super) fn unmap(container: &File, address: BusAddress, bytes: u64) -> nix::Result<u64> {
    let argsz = argument_size::<vfio_iommu_type1_dma_unmap>();
    let mut unmap =
        vfio_iommu_type1_dma_unmap { argsz, iova: address.0, size: bytes, ..Default::default() };
    // SAFETY: the kernel writes no more than `argsz` bytes.
    unsafe { call(container, request::IOMMU_UNMAP_DMA, &raw mut unmap) }.map(|_| unmap.size)
}
