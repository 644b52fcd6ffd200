//! The kernel's IOMMU and its limits.

use std::fs::{self, File};
use std::num::NonZeroUsize;

use huygens::{Access, ErrorKind, ReturnCode};
use huygens_bus::{BusAddress, BusError, DmaAccess, Memory, PAGE_BYTES};
use huygens_cassini::csr::management;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Uid, seteuid};

use crate::card::{CARD, in_child};

const PAGE: u64 = PAGE_BYTES as u64;
/// Far above what the driver hands out.
const UNUSED_ADDRESS: BusAddress = BusAddress(1 << 46);

#[test]
#[ignore = "needs the guest"]
fn the_limits_are_the_kernels() {
    let limits = CARD.bus.iommu.limits().unwrap();
    assert_eq!(limits.ranges, [0..0xfee0_0000, 0xfef0_0000..1 << 48]);
    assert_eq!((limits.page_bytes, limits.max_mappings), (PAGE, 65535));
}

#[test]
#[ignore = "needs the guest"]
fn dma_is_refused_after_an_unmap_and_to_a_read_only_mapping() {
    let region = CARD.domain.allocate(PAGE_BYTES, Access::REMOTE_WRITE).unwrap();
    let (iommu, (address, memory)) = (&CARD.bus.iommu, CARD.mapping_of(&region));
    let assert_refused = || {
        let error = CARD.put(2, &region).unwrap_err();
        assert_eq!(error.return_code(), Some(ReturnCode::PCIE_UNSUCCESS_CMPL), "{error}");
        assert_eq!(region.load_u64(0).unwrap(), 1);
    };
    CARD.put(1, &region).unwrap();

    iommu.unmap(address, PAGE).unwrap();
    assert_refused();
    iommu.map(address, &memory, DmaAccess::Read).unwrap();
    assert_refused();

    iommu.unmap(address, PAGE).unwrap();
    iommu.map(address, &memory, DmaAccess::ReadWrite).unwrap();
    CARD.put(3, &region).unwrap();
    assert_eq!(region.load_u64(0).unwrap(), 3);
}

#[test]
#[ignore = "needs the guest"]
fn memory_lives_until_exactly_its_mapping_is_removed() {
    let is_alive = || fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:kept-alive");
    let file = File::from(memfd_create("kept-alive", MFdFlags::empty()).unwrap());
    file.set_len(2 * PAGE).unwrap();
    let memory = Memory::shared(file, NonZeroUsize::new(2 * PAGE_BYTES).unwrap()).unwrap();
    let iommu = &CARD.bus.iommu;
    iommu.map(UNUSED_ADDRESS, &memory, DmaAccess::ReadWrite).unwrap();
    let overlap = iommu.map(UNUSED_ADDRESS.offset(PAGE), &memory, DmaAccess::ReadWrite);
    assert!(matches!(overlap, Err(BusError::MappingRefused { .. })), "{overlap:?}");
    drop(memory);

    for (offset, bytes) in [(0, PAGE), (0, 4 * PAGE), (8 * PAGE, PAGE)] {
        assert!(iommu.unmap(UNUSED_ADDRESS.offset(offset), bytes).is_err());
        assert!(is_alive());
    }
    iommu.unmap(UNUSED_ADDRESS, 2 * PAGE).unwrap();
    assert!(!is_alive());
}

#[test]
#[ignore = "needs the guest"]
fn a_low_locked_memory_limit_is_named_and_a_smaller_region_then_works() {
    const LIMIT: u64 = 8 << 20;
    let domain = &CARD.domain;
    let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap();
    setrlimit(Resource::RLIMIT_MEMLOCK, LIMIT, hard.max(LIMIT)).unwrap();
    // The limit does not bind root.
    seteuid(Uid::from_raw(65534)).unwrap();
    let too_large = domain.allocate(2 * LIMIT as usize, Access::REMOTE_WRITE);
    let small = domain.allocate(1 << 20, Access::REMOTE_WRITE);
    seteuid(Uid::from_raw(0)).unwrap();
    setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard).unwrap();

    let error = too_large.unwrap_err();
    println!("{error}");
    assert_eq!(error.kind(), ErrorKind::Exhausted);
    for part in ["locked-memory limit", &LIMIT.to_string(), "ulimit -l"] {
        assert!(error.to_string().contains(part), "{error}");
    }
    let small = small.unwrap();
    CARD.put(7, &small).unwrap();
    assert_eq!(small.load_u64(0).unwrap(), 7);
}

#[test]
#[ignore = "needs the guest"]
fn a_forked_child_neither_stores_to_the_card_nor_unmaps() {
    let mut region = Some(CARD.domain.allocate(PAGE_BYTES, Access::REMOTE_WRITE).unwrap());
    let (address, _) = CARD.mapping_of(region.as_ref().unwrap());
    let (bus, scratch) = (&CARD.bus, management::SCRATCH.at(7_usize).offset());
    bus.bar.write(scratch, 1);
    in_child(|| {
        bus.bar.write(scratch, 2);
        assert!(matches!(bus.iommu.unmap(address, PAGE), Err(BusError::Inherited)));
        drop(region.take());
    });
    assert_eq!(bus.bar.read(scratch), 1);
    let region = region.unwrap();
    CARD.put(5, &region).unwrap();
    assert_eq!(region.load_u64(0).unwrap(), 5);
}
