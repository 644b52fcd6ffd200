//! The overflow buffers, in which messages land that no receive has asked for yet.
//!
//! Software copies each message out as soon as it hears of it, so a message that nobody wants
//! holds up no buffer. When too much has been copied the buffers are taken off the list, and the
//! next unexpected message sets off flow control.

use std::sync::Arc;

use huygens_bus::DmaAccess;
use huygens_cassini::event::TargetLongEvent;
use huygens_cassini::{BufferId, EventType, LocalContextId, PortalList, ReturnCode, TargetOpcode};
use huygens_objects::Mapping;

use super::Messenger;
use super::description::Buffer;
use super::engine::{Withdrawal, Workshop};
use super::timer::RECHECK;
use super::wire::Pattern;
use crate::error::Lift;
use crate::{Domain, Error};

const BUFFERS: usize = 4;
const LARGEST_BUFFER_BYTES: usize = 64 << 10;
/// Behind the buffers lie *pockets*, which stand in for short receives into memory that is not
/// mapped. A copy costs less than asking the cache, let alone a miss.
const POCKETS: usize = 64;
pub(super) const POCKET_BYTES: usize = 256;
/// Above the handle of any receive.
const FIRST_HANDLE: usize = 0xff00;

#[derive(Debug)]
pub(super) struct Shelf {
    mapping: Arc<Mapping>,
    buffer_bytes: usize,
    states: [State; BUFFERS],
}

#[derive(Clone, Copy, Debug)]
enum State {
    Idle,
    /// The NIC had no entry for it. It is offered again at this moment.
    Refused(huygens_bus::Timestamp),
    /// Events may come in any order, so it is idle only when as much has been `read` as it `holds`.
    Offered {
        read: usize,
        holds: Option<usize>,
    },
    Unlinking,
    Withdrawn(Withdrawal),
}

impl Shelf {
    pub(super) fn new(domain: &Domain, unexpected_bytes: usize) -> Result<Self, Error> {
        let buffer_bytes = (unexpected_bytes / BUFFERS)
            .clamp(2 * Messenger::MAX_EAGER_BYTES, LARGEST_BUFFER_BYTES);
        let memory =
            domain.0.nic.allocate_memory(BUFFERS * buffer_bytes + POCKETS * POCKET_BYTES).lift()?;
        let mapping = Arc::new(domain.map_with_room(&memory, DmaAccess::ReadWrite)?);
        Ok(Self { mapping, buffer_bytes, states: [State::Idle; BUFFERS] })
    }

    pub(super) fn pockets(&self) -> Vec<Buffer> {
        let first = self.mapping.address().offset((BUFFERS * self.buffer_bytes) as u64);
        let pocket = |index: usize| Buffer {
            mapping: Arc::clone(&self.mapping),
            address: first.offset((index * POCKET_BYTES) as u64),
            length: 0,
        };
        (0..POCKETS).map(pocket).collect()
    }

    pub(super) fn owns(buffer: BufferId) -> bool {
        (FIRST_HANDLE..FIRST_HANDLE + BUFFERS).contains(&buffer.index())
    }

    pub(super) fn context(&self) -> LocalContextId {
        self.mapping.context()
    }

    pub(super) fn has_room(&self) -> bool {
        self.states.iter().any(|state| matches!(state, State::Offered { holds: None, .. }))
    }

    /// Puts the buffers on the list, or takes them off.
    pub(super) fn advance(&mut self, is_wanted: bool, shop: &mut Workshop) {
        for (index, state) in self.states.iter_mut().enumerate() {
            let (list, handle) = (PortalList::OVERFLOW, BufferId::wrapping(FIRST_HANDLE + index));
            let is_idle = match state {
                State::Idle => true,
                State::Refused(next_try) => shop.timer.has_reached(*next_try),
                State::Withdrawn(withdrawal) => withdrawal.is_complete(list, handle, shop),
                State::Offered { holds: None, .. } if !is_wanted => {
                    shop.queues.list(shop.queues.messages.command(
                        TargetOpcode::UNLINK,
                        list,
                        handle,
                    ));
                    *state = State::Unlinking;
                    false
                }
                _ => false,
            };
            if is_idle && is_wanted {
                let append = (shop.queues.messages.append(list, handle, &Pattern::ANY))
                    .with_lac(self.mapping.context())
                    .with_start(self.mapping.address().offset((index * self.buffer_bytes) as u64))
                    .with_length(self.buffer_bytes as u64)
                    .with_op_put(true)
                    .with_manage_local(true)
                    .with_no_truncate(true)
                    .with_min_free(Messenger::MAX_EAGER_BYTES as u32)
                    .with_event_link_disable(true);
                shop.queues.list(append);
                *state = State::Offered { read: 0, holds: None };
            } else if is_idle {
                *state = State::Idle;
            }
        }
    }

    /// Takes an event about one of its buffers, and returns the data if a message has landed.
    pub(super) fn take_event(
        &mut self,
        event: &TargetLongEvent,
        shop: &mut Workshop,
    ) -> Option<Box<[u8]>> {
        let index = event.buffer_id().index() - FIRST_HANDLE;
        let state = &mut self.states[index];
        match event.event_type() {
            EventType::LINK
                if event.return_code() != ReturnCode::OK && !matches!(state, State::Unlinking) =>
            {
                *state = State::Refused(shop.timer.after(RECHECK));
            }
            EventType::UNLINK => *state = State::Withdrawn(Withdrawal::default()),
            EventType::PUT => {
                let offset = event.start().0.wrapping_sub(self.mapping.address().0) as usize;
                let landed = self.mapping.memory().bytes(offset, event.mlength() as usize)?;
                let mut data = vec![0; landed.len()].into_boxed_slice();
                landed.copy_to(&mut data);
                if let State::Offered { read, holds } = state {
                    *read += data.len();
                    if event.auto_unlinked() {
                        *holds = Some(offset % self.buffer_bytes + data.len());
                    }
                    if holds.is_some_and(|holds| *read >= holds) {
                        *state = State::Idle;
                    }
                }
                return Some(data);
            }
            _ => {}
        }
        None
    }
}
