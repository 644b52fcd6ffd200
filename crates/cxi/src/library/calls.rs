//! Making objects. Each holds those that it refers to, so they are destroyed in order.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

use huygens_bus::Memory;
use huygens_cassini::{
    BufferId, CountingEventId, EventQueueId, LocalContextId, NicAddress, PortalId, PortalIndex,
    PortalList, ProcessId, VirtualNetworkId,
};
use huygens_libcxi_abi::{
    CommandQueue, CommandQueueOptions, CommunicationProfile, CountingEvent, Domain, EventQueue,
    EventQueueAttributes, MapFlags, MemoryDescriptor, NetworkInterface, Portal, PortalBinding,
    PortalOptions, ProfileChoice, TrafficClass, TrafficType, WaitObject,
};
use nix::errno::Errno;

use super::object::{Object, Session, check};

/// A resource group under a service. Clones refer to the same one.
#[derive(Clone, Debug)]
pub(crate) struct Interface(Arc<Object<NetworkInterface>>);

impl Interface {
    pub(crate) fn open(session: &Arc<Session>, service: u32) -> Result<Self, Errno> {
        let (functions, device) = (&session.functions, session.device.as_ptr());
        // SAFETY: the device is open, and the object refers to nothing else.
        let interface = unsafe {
            session.make(|it| (functions.alloc_lni)(device, it, service), functions.destroy_lni, ())
        };
        Ok(Self(Arc::new(interface?)))
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.0.session
    }

    /// The profile that triggered commands can use, and so all others too.
    pub(crate) fn create_profile(
        &self,
        network: VirtualNetworkId,
        class: TrafficClass,
    ) -> Result<Object<CommunicationProfile>, Errno> {
        let (functions, this) = (&self.session().functions, self.0.as_ptr());
        let (network, kind) = (network.get().into(), TrafficType::DEFAULT);
        // SAFETY: the interface is alive, and the profile keeps it so.
        unsafe {
            let create = |it| match functions.alloc_trig_cp {
                Some(allocate) => {
                    allocate(this, network, class, kind, ProfileChoice::TRIGGERED, it)
                }
                None => (functions.alloc_cp)(this, network, class, kind, it),
            };
            self.session().make(create, functions.destroy_cp, self.clone())
        }
    }

    /// Takes a process id. `EEXIST` means that someone has it.
    pub(crate) fn claim(
        &self,
        network: VirtualNetworkId,
        process: ProcessId,
    ) -> Result<Object<Domain>, Errno> {
        let (functions, this) = (&self.session().functions, self.0.as_ptr());
        let (network, process) = (network.get().into(), process.get().into());
        // SAFETY: the interface is alive, and the claim keeps it so.
        unsafe {
            let create = |it| (functions.alloc_domain)(this, network, process, it);
            self.session().make(create, functions.destroy_domain, self.clone())
        }
    }

    /// Maps the pages that cover `memory`: at least one.
    pub(crate) fn map(
        &self,
        memory: &Memory,
        flags: MapFlags,
    ) -> Result<Object<MemoryDescriptor>, Errno> {
        let (functions, this) = (&self.session().functions, self.0.as_ptr());
        let (start, length) = (memory.as_ptr().as_ptr().cast(), memory.len().max(1));
        // SAFETY: the mapping keeps the memory, which a device may write at any time.
        unsafe {
            let create = |it| (functions.map)(this, start, length, flags, ptr::null_mut(), it);
            self.session().make(create, functions.unmap, (memory.clone(), self.clone()))
        }
    }

    pub(crate) fn create_wait_object(&self) -> Result<Object<WaitObject>, Errno> {
        let (functions, this) = (&self.session().functions, self.0.as_ptr());
        // SAFETY: the interface is alive, and the object keeps it so.
        unsafe {
            let create = |it| (functions.alloc_wait_obj)(this, it);
            self.session().make(create, functions.destroy_wait_obj, self.clone())
        }
    }

    /// A queue in all of `memory`, whose events and losses signal `wait`.
    pub(crate) fn create_event_queue(
        &self,
        memory: &Memory,
        attributes: EventQueueAttributes,
        wait: &Arc<Object<WaitObject>>,
    ) -> Result<Object<EventQueue>, Errno> {
        let (functions, this) = (&self.session().functions, self.0.as_ptr());
        let mapping = self.map(memory, MapFlags::PIN | MapFlags::READ | MapFlags::WRITE)?;
        let (queue, queue_len) = (memory.as_ptr().as_ptr().cast(), memory.len());
        let attributes = EventQueueAttributes { queue, queue_len, ..attributes };
        let (descriptor, signal) = (mapping.as_ptr(), wait.as_ptr());
        // SAFETY: the queue keeps the wait object, and the mapping, which keeps the rest.
        unsafe {
            let create = |it| {
                (functions.alloc_evtq)(this, descriptor, &raw const attributes, signal, signal, it)
            };
            self.session().make(create, functions.destroy_evtq, (mapping, Arc::clone(wait)))
        }
    }

    /// `options` need not name the profile, which a target queue ignores.
    pub(crate) fn create_command_queue(
        &self,
        options: CommandQueueOptions,
        profile: &Arc<Object<CommunicationProfile>>,
        errors: Option<&Arc<Object<EventQueue>>>,
    ) -> Result<Object<CommandQueue>, Errno> {
        let (functions, this) = (&self.session().functions, self.0.as_ptr());
        let options = CommandQueueOptions { lcid: profile.read().lcid, ..options };
        let events = errors.map_or(ptr::null_mut(), |queue| queue.as_ptr());
        let needs = (errors.cloned(), Arc::clone(profile), self.clone());
        // SAFETY: all that is named is alive, and the queue keeps it so.
        unsafe {
            let create = |it| (functions.alloc_cmdq)(this, events, &raw const options, it);
            self.session().make(create, functions.destroy_cmdq, needs)
        }
    }

    pub(crate) fn create_portal(
        &self,
        events: &Arc<Object<EventQueue>>,
        mut options: PortalOptions,
    ) -> Result<Object<Portal>, Errno> {
        let (functions, this) = (&self.session().functions, self.0.as_ptr());
        // SAFETY: the interface and the queue are alive, and the portal keeps them so.
        unsafe {
            let create = |it| (functions.alloc_pte)(this, events.as_ptr(), &raw mut options, it);
            self.session().make(create, functions.destroy_pte, (Arc::clone(events), self.clone()))
        }
    }

    /// A counting event that the NIC copies to the first word of `write_back`.
    pub(crate) fn create_counting_event(
        &self,
        write_back: &Memory,
    ) -> Result<Object<CountingEvent>, Errno> {
        let (functions, this) = (&self.session().functions, self.0.as_ptr());
        let word = write_back.words().first().ok_or(Errno::EINVAL)?.as_ptr();
        // SAFETY: the counting event keeps the word, which a device may write at any time.
        unsafe {
            let create = |it| (functions.alloc_ct)(this, word, it);
            self.session().make(create, functions.destroy_ct, (write_back.clone(), self.clone()))
        }
    }
}

impl Object<MemoryDescriptor> {
    /// How commands name the first byte of the `memory` that it was made for.
    pub(crate) fn locate(&self, memory: &Memory) -> (LocalContextId, NicAddress) {
        let MemoryDescriptor { iova, va, lac, .. } = self.read();
        let address = NicAddress(iova).offset(memory.address().wrapping_sub(va));
        (LocalContextId::wrapping(lac.into()), address)
    }
}

impl Object<EventQueue> {
    pub(crate) fn id(&self) -> EventQueueId {
        // SAFETY: the queue is alive, and its number never changes.
        EventQueueId::wrapping(unsafe { (*self.as_ptr()).eqn } as usize)
    }
}

impl Object<CountingEvent> {
    pub(crate) fn id(&self) -> CountingEventId {
        CountingEventId::wrapping(self.read().ctn as usize)
    }
}

impl Object<CommandQueue> {
    /// How many of the commands that the NIC has taken are not finished.
    pub(crate) fn unfinished(&self) -> Result<u32, Errno> {
        let mut count = 0;
        // SAFETY: the queue is alive, and the result has a place.
        check(unsafe { (self.session.functions.cmdq_ack_counter)(self.as_ptr(), &raw mut count) })?;
        Ok(count)
    }
}

impl Object<WaitObject> {
    pub(crate) fn clear(&self) {
        // SAFETY: the object is alive.
        unsafe { (self.session.functions.clear_wait_obj)(self.as_ptr()) };
    }
}

impl AsFd for Object<WaitObject> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the object is alive, and keeps its descriptor open for as long as it is.
        unsafe { BorrowedFd::borrow_raw((self.session.functions.get_wait_obj_fd)(self.as_ptr())) }
    }
}

impl Object<Portal> {
    pub(crate) fn id(&self) -> PortalId {
        PortalId::wrapping(self.read().ptn as usize)
    }

    pub(crate) fn bind(
        self: &Arc<Self>,
        process: &Arc<Object<Domain>>,
        index: PortalIndex,
    ) -> Result<Object<PortalBinding>, Errno> {
        let (functions, index) = (&self.session.functions, index.index() as u32);
        // SAFETY: the portal and the claim are alive, and the binding keeps them so.
        unsafe {
            let create =
                |it| (functions.map_pte)(self.as_ptr(), process.as_ptr(), index, false, it);
            self.session.make(create, functions.unmap_pte, (Arc::clone(self), Arc::clone(process)))
        }
    }

    pub(crate) fn cancel_arrivals(&self, list: PortalList, buffer: BufferId) -> Result<(), Errno> {
        let (buffer, list) = (buffer.get().into(), list.0.into());
        // SAFETY: the portal is alive.
        check(unsafe { (self.session.functions.invalidate_pte_le)(self.as_ptr(), buffer, list) })
    }
}
