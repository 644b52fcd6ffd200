//! Command queues.

use std::sync::{Arc, OnceLock, Weak};

use huygens_bus::{Memory, PAGE_BYTES, lock};
use huygens_cassini::LocalProfileId;
use huygens_cassini::bar::LowLatencyLaunch;
use huygens_cassini::command::{FIRST_SLOT, MAX_SLOTS, SLOT_BYTES};
use huygens_driver::rings::RingKind;
use huygens_driver::{CommandQueueOptions, WriteBackPolicy};
use huygens_libcxi_abi::{self as abi, CommandQueueFlags, Resource};
use nix::errno::Errno;

use crate::doorbells::Watch;
use crate::error::{Error, Result, Status};
use crate::event_queue::EventQueue;
use crate::handle::{Given, Made, Object, Out, Session, Surrendered};
use crate::interface::Interface;
use crate::services::Charge;

#[derive(Debug)]
pub(crate) struct CommandQueue {
    /// It ends before the queue does, whose number may then be another's.
    watch: OnceLock<Watch>,
    queue: huygens_driver::CommandQueue,
    launch_page: Memory,
    nic: Session,
    _owners: (Charge, Option<Arc<EventQueue>>, Arc<Interface>),
}

impl Object for CommandQueue {
    type Public = abi::CommandQueue;
}

pub(crate) extern "C" fn create(
    interface: Given<'_, Interface>,
    errors: Given<'_, EventQueue>,
    asked: Option<&abi::CommandQueueOptions>,
    made: Made<'_, CommandQueue>,
) -> Status {
    let build = || {
        let ((interface, nic), errors) = (interface.get()?, errors.optional()?);
        let asked = asked.ok_or(Error::INVALID)?;
        let options = translate(asked)?;
        let (resource, profile) = if options.kind == RingKind::Target {
            (Resource::TARGET_QUEUES, None)
        } else {
            let id = u8::try_from(asked.lcid).ok().and_then(LocalProfileId::new);
            let profile =
                id.and_then(|id| lock(&interface.profiles).get(&id).and_then(Weak::upgrade));
            (Resource::TRANSMIT_QUEUES, Some(profile.ok_or(Error::INVALID)?))
        };
        let charge = interface.service.charge(resource)?;
        let (group, error_queue) = (&interface.group, errors.map(|errors| &errors.queue));
        let (queue, _) = group.create_command_queue(&options, profile.as_deref(), error_queue)?;
        let queue = CommandQueue {
            watch: OnceLock::new(),
            queue,
            launch_page: Memory::zeroed(PAGE_BYTES)?,
            nic: nic.clone(),
            _owners: (charge, errors.cloned(), Arc::clone(interface)),
        };
        Ok((queue.public(), queue, nic))
    };
    made.make_watched(build, |CommandQueue { watch, queue, launch_page, nic, .. }, public| {
        watch.get_or_init(|| nic.doorbells.watch_commands(queue.id(), launch_page.clone(), public));
    })
}

fn translate(asked: &abi::CommandQueueOptions) -> Result<CommandQueueOptions> {
    if asked.flags.contains(CommandQueueFlags::ETHERNET) {
        return Err(Error::unsupported("Ethernet"));
    }
    Error(Errno::E2BIG).unless(asked.count <= MAX_SLOTS)?;
    let has = |flag| asked.flags.contains(flag);
    let kind = match (has(CommandQueueFlags::TRANSMIT), has(CommandQueueFlags::TRIGGERED)) {
        (true, true) => RingKind::Triggered,
        (true, false) => RingKind::Transmit,
        (false, _) => RingKind::Target,
    };
    let mut options = CommandQueueOptions::new(kind, asked.count as usize);
    options.policy = match asked.policy {
        abi::WriteBackPolicy::ALWAYS => WriteBackPolicy::Always,
        abi::WriteBackPolicy::OFTEN_AND_WHEN_EMPTY => WriteBackPolicy::OftenAndWhenEmpty,
        abi::WriteBackPolicy::SELDOM_AND_WHEN_EMPTY => WriteBackPolicy::SeldomAndWhenEmpty,
        abi::WriteBackPolicy::SELDOM => WriteBackPolicy::Seldom,
        _ => return Err(Error::INVALID),
    };
    Ok(options)
}

impl CommandQueue {
    fn public(&self) -> abi::CommandQueue {
        let (ring, page) = (self.queue.memory(), self.launch_page.as_ptr());
        let (slots, first) = ((ring.len() / SLOT_BYTES) as u32, u64::from(2 * FIRST_SLOT));
        let area = |form: LowLatencyLaunch| page.as_ptr().wrapping_add(form.offset(0) as usize);
        abi::CommandQueue {
            size: slots,
            wp_addr: page.cast().as_ptr(),
            ll_64: area(LowLatencyLaunch::OneSlot),
            ll_128a: area(LowLatencyLaunch::TwoSlots),
            ll_128u: area(LowLatencyLaunch::TwoSlotsAfterPadding),
            cmds32: ring.as_ptr().as_ptr(),
            rp32: first,
            idx: self.queue.id().launch_index() as u32,
            size32: 2 * slots,
            wp32: first,
            hw_wp32: first,
        }
    }
}

pub(crate) extern "C" fn unanswered(queue: Given<'_, CommandQueue>, out: Out<'_, u32>) -> Status {
    out.fill(|| Ok(queue.get()?.0.queue.unanswered()?))
}

pub(crate) extern "C" fn destroy(queue: Surrendered<CommandQueue>) -> Status {
    queue.destroy()
}
