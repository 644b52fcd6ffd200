//! Loads and stores on BAR 0, and which block each one sets off.

use std::ops::Range;

use huygens_cassini::Layout;
use huygens_cassini::bar::{BarOffset, Window};
use huygens_cassini::csr::shared::{self, ShadowAction};
use huygens_cassini::csr::{
    CatalogIndex, command_queues, errors, event_engine, list_engine, management, message_state,
    network_interface, packet_tracking, portal_lookup, translation_unit,
};

use crate::Nic;
use crate::registers::Location;

/// Runs after a store has reached its register, with the value stored.
type Action = fn(&mut Nic, Location, u64);

const ACTIONS: &[(CatalogIndex, Action)] = &[
    (management::RESET.index(), Nic::follow_reset_lines),
    (management::MSIX_TABLE.index(), Nic::follow_vector_mask),
    (network_interface::MICROCONTROLLER_CALL.index(), Nic::answer_mailbox),
    (shared::COUNTING[0].index(), Nic::control_counting),
    (shared::COUNTING[1].index(), Nic::control_counting),
    (shared::COUNTING[2].index(), Nic::control_counting),
    (shared::COUNTING[3].index(), Nic::control_counting),
    (shared::COUNTING[4].index(), Nic::control_counting),
    (translation_unit::COMMAND_RUN.index(), Nic::start_translation_commands),
    (translation_unit::INBOUND_WAIT.index(), Nic::start_inbound_wait),
    (translation_unit::PAGE_ANSWER.index(), Nic::take_page_answer),
    (translation_unit::PAGE_REQUEST_RING.index(), Nic::restart_page_request_ring),
    (command_queues::TRANSMIT_INIT.index(), Nic::init_transmit_queue),
    (command_queues::TARGET_INIT.index(), Nic::init_target_queue),
    (command_queues::COUNTING_EVENT_INIT.index(), Nic::init_counting_event),
    (command_queues::TRANSMIT_ENABLE.index(), Nic::wake_transmit_queue),
    (command_queues::TARGET_ENABLE.index(), Nic::wake_target_queue),
    (event_engine::QUEUE_INIT.index(), Nic::init_event_queue),
    (event_engine::SOFTWARE_STATE.index(), Nic::follow_event_reader),
    (portal_lookup::NETWORK_X.index(), Nic::forget_lookups),
    (portal_lookup::NETWORK_Y.index(), Nic::validate_network),
    (portal_lookup::NETWORK_INVALIDATE.index(), Nic::invalidate_network),
    (portal_lookup::ENDPOINT_X.index(), Nic::forget_lookups),
    (portal_lookup::ENDPOINT_Y.index(), Nic::validate_endpoint),
    (portal_lookup::ENDPOINT_INVALIDATE.index(), Nic::invalidate_endpoint),
    (portal_lookup::ENDPOINT_PORTALS.index(), Nic::forget_lookups),
    (list_engine::PORTALS.index(), Nic::follow_portal_rewrite),
    (list_engine::POOL_FREE.index(), Nic::credit_pool),
    (message_state::CANCEL.index(), Nic::cancel_message),
    (message_state::MESSAGE_PROBE.index(), Nic::probe_message),
    (packet_tracking::SIMULATED_RESPONSE.index(), Nic::simulate_response),
    (packet_tracking::REPLAY_GROUPS_1.index(), Nic::load_replay_group),
    (packet_tracking::REPLAY_GROUPS_2.index(), Nic::load_replay_group),
    (packet_tracking::RECYCLE_PACKET.index(), Nic::recycle_packet),
];

static ACTION_BY_TABLE: [Option<Action>; CatalogIndex::COUNT] = {
    let mut actions: [Option<Action>; CatalogIndex::COUNT] = [None; CatalogIndex::COUNT];
    let mut index = 0;
    while index < ACTIONS.len() {
        actions[ACTIONS[index].0.get()] = Some(ACTIONS[index].1);
        index += 1;
    }
    index = 0;
    while index < errors::CONTROLS.len() {
        actions[errors::CONTROLS[index].get()] = Some(Nic::control_error_flags);
        index += 1;
    }
    actions
};

/// Each word that an access touches, where the access starts in it, and which of its bytes go there.
fn words_touched(
    offset: BarOffset,
    length: usize,
) -> impl Iterator<Item = (BarOffset, usize, Range<usize>)> {
    let (start, end) = (offset.0 as usize, offset.0 as usize + length);
    (start & !7..end).step_by(8).filter(move |_| length > 0).map(move |word| {
        let first = word.max(start);
        (BarOffset(word as u32), first - word, first - start..end.min(word + 8) - start)
    })
}

impl Nic {
    /// Loads a word from BAR 0. Doorbells, gaps and registers that are not modelled read as zero.
    pub fn read(&mut self, offset: BarOffset) -> u64 {
        if !self.config.decodes_memory() {
            return u64::MAX;
        }
        let at = self.registers.locate(offset).filter(|_| offset.0.is_multiple_of(8));
        at.map_or(0, |at| self.load(at))
    }

    /// Stores a word to BAR 0. Most of its consequences wait for the next step.
    #[inline]
    pub fn write(&mut self, offset: BarOffset, value: u64) {
        if !self.config.decodes_memory() || !offset.0.is_multiple_of(8) {
            return;
        }
        match offset.window() {
            Window::Registers => self.write_register(offset, value),
            Window::Launch(queue, within) => self.launch(queue, within, value),
            Window::EventQueue(queue, 0) => {
                let table = event_engine::SOFTWARE_STATE.index();
                self.store(Location { table, entry: queue.index(), word: 0 }, value);
            }
            Window::CountingEvent(id, within) => self.ring_counting_event(id, within, value),
            Window::EventQueue(..) | Window::Nothing => {}
        }
    }

    /// Loads any run of bytes from BAR 0, by loading each word that it touches.
    pub fn read_bytes(&mut self, offset: BarOffset, into: &mut [u8]) {
        for (word, within, run) in words_touched(offset, into.len()) {
            let bytes = self.read(word).to_le_bytes();
            into[run.clone()].copy_from_slice(&bytes[within..][..run.len()]);
        }
    }

    /// Stores any run of bytes to BAR 0. Only the MSI-X table takes part of a word: elsewhere
    /// that part is dropped.
    pub fn write_bytes(&mut self, offset: BarOffset, from: &[u8]) {
        for (word, within, run) in words_touched(offset, from.len()) {
            let mut bytes = [0; 8];
            if run.len() < bytes.len() {
                let at = self.registers.locate(word);
                let at = at.filter(|at| at.table == management::MSIX_TABLE.index());
                let Some(at) = at else { continue };
                bytes = self.registers.word(at).to_le_bytes();
            }
            bytes[within..][..run.len()].copy_from_slice(&from[run]);
            self.write(word, u64::from_le_bytes(bytes));
        }
    }

    /// Does the same as a [`Self::write`] of each store in turn, and is quicker at the long runs
    /// of zeros that fill a table.
    #[inline]
    pub fn write_all(&mut self, mut stores: &[(BarOffset, u64)]) {
        while let [(offset, value), rest @ ..] = stores {
            let filled = if rest.is_empty() { None } else { self.absorb_fill(stores) };
            stores = filled.map_or_else(
                || {
                    self.write(*offset, *value);
                    rest
                },
                |count| &stores[count..],
            );
        }
    }

    /// Takes the leading stores that put zeros in consecutive entries that are zero already,
    /// directly or through the shadow buffer, and says how many those were.
    fn absorb_fill(&mut self, stores: &[(BarOffset, u64)]) -> Option<usize> {
        let &(offset, value) = stores.first().filter(|_| self.config.decodes_memory())?;
        let buffer = shared::shadow_buffer(offset);
        let start = buffer.map_or(offset, |_| ShadowAction::from_words(&[value]).entry(offset));
        let at = self.registers.locate(start)?;
        let table = at.table.info();
        let is_plain = ACTION_BY_TABLE[at.table.get()].is_none()
            && buffer.map_or(table.layout.words == 1, |buffer| self.registers.is_clear(buffer));
        let expected =
            (at.entry..table.entries).map(|entry| table.entry_offset(entry)).map(|entry| {
                buffer.map_or((entry, 0), |_| (offset, ShadowAction::writing(entry).words()[0]))
            });
        let count = expected
            .zip(stores)
            .take_while(|(expected, store)| is_plain && expected == *store)
            .count();
        self.readiness = None;
        (count > 0 && self.registers.fill_untouched(at.table, at.entry, count)).then_some(count)
    }

    #[inline(never)]
    fn write_register(&mut self, offset: BarOffset, value: u64) {
        self.readiness = None;
        if offset == shared::shadow_action_for(offset) {
            self.run_shadow_action(offset, ShadowAction::from_words(&[value]));
        } else if let Some(at) = self.registers.locate(offset) {
            self.store(at, value);
        }
    }

    fn load(&mut self, at: Location) -> u64 {
        if !self.registers.is_written(at) {
            self.report_corrupt(at.table);
        }
        match at.table {
            table if table == list_engine::LIST_ENTRIES.index() => self.list_entry_word(at),
            table if table == message_state::MESSAGES.index() => self.message_word(at),
            _ if self.is_stopped_counter(at.table) => 0,
            _ => self.registers.word(at),
        }
    }

    #[inline]
    fn store(&mut self, at: Location, value: u64) {
        self.registers.store(at, value);
        if let Some(action) = ACTION_BY_TABLE[at.table.get()] {
            action(self, at, value);
        }
    }

    fn run_shadow_action(&mut self, stored_at: BarOffset, action: ShadowAction) {
        let Some(buffer) = shared::shadow_buffer(stored_at) else { return };
        let Some(entry) = self.registers.locate(action.entry(stored_at)) else { return };
        for word in 0..entry.table.info().layout.words.min(buffer.info().layout.words) {
            let (in_buffer, in_entry) =
                (Location { table: buffer, entry: 0, word }, Location { word, ..entry });
            if action.write() {
                self.store(in_entry, self.registers.word(in_buffer));
            } else {
                let value = self.load(in_entry);
                self.registers.set_word(in_buffer, value);
            }
        }
    }
}
