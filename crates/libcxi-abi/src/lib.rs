//! The structures and constants of `libcxi.so.1`, for those who call it and those who stand in for
//! it. Fields keep their C names. Of the members of a union, only one is given.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]
#![no_std]

#[macro_use]
mod description;
mod device;
mod memory;
mod portal;
mod queues;
mod service;

pub use description::{Described, Description, Member};
pub use device::*;
pub use memory::*;
pub use portal::*;
pub use queues::*;
pub use service::*;

/// The name under which programs ask the loader for the library.
pub const SONAME: &str = "libcxi.so.1";

/// The layout of every structure here.
pub const STRUCTURES: &[Description] = &[
    DeviceInfo::DESCRIPTION,
    DeviceList::DESCRIPTION,
    Device::DESCRIPTION,
    NetworkInterface::DESCRIPTION,
    CommunicationProfile::DESCRIPTION,
    Domain::DESCRIPTION,
    MemoryDescriptor::DESCRIPTION,
    MappingHints::DESCRIPTION,
    Portal::DESCRIPTION,
    PortalStatus::DESCRIPTION,
    CommandQueue::DESCRIPTION,
    CommandQueueOptions::DESCRIPTION,
    EventQueue::DESCRIPTION,
    EventQueueAttributes::DESCRIPTION,
    CountingEvent::DESCRIPTION,
    Service::DESCRIPTION,
    ServiceList::DESCRIPTION,
    Limit::DESCRIPTION,
    ResourceUse::DESCRIPTION,
    ServiceShortfall::DESCRIPTION,
];
