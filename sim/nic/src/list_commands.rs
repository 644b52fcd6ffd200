//! The list engine's side that faces software: target commands, the pools of entries, and the
//! registers through which software frees what a destroyed portal leaves behind.

use huygens_cassini::command::{Command, ListCommand, SetStateCommand};
use huygens_cassini::csr::list_engine::{
    self as engine, FREE_WORDS_PER_ENGINE, HeaderPlace, ListLink, POOLS_PER_ENGINE, PoolFree,
    Portal,
};
use huygens_cassini::csr::{Register, command_queues};
use huygens_cassini::{
    ContextId, EventType, Layout, PortalId, PortalList, PortalState, ResourceGroupId, ReturnCode,
    StateChangeReason, TargetOpcode,
};

use crate::Nic;
use crate::command_check::owned;
use crate::command_queues::Halt;
use crate::lists::{Entry, EntryIndex, ListId, list_of};
use crate::registers::Location;
use crate::target_events::{entry_event, target_event};

/// A `drop_count` that enables a portal whatever it has dropped.
const ANY_DROP_COUNT: u32 = 0xff_ffff;

impl Nic {
    pub(crate) fn run_target_command(
        &mut self,
        group: ResourceGroupId,
        command: &Command<'_>,
    ) -> Result<(), Halt> {
        if !self.readiness().can_match {
            return Err(Halt::Wait);
        }
        let check_portal = |id: PortalId| {
            let owner = self.registers.get(command_queues::PORTAL_OWNER.at(id)).rgid();
            owned(owner == group && group != ResourceGroupId::ZERO)
        };
        match command {
            Command::Padding => {}
            Command::SetState(command) => {
                check_portal(command.ptlte_index())?;
                self.set_state(command)?;
            }
            Command::List(command) => {
                check_portal(command.ptlte_index())?;
                self.check_counting_event(group, command.ct())?;
                match command.opcode() {
                    TargetOpcode::APPEND => self.append(group, command)?,
                    TargetOpcode::UNLINK => self.unlink(command),
                    _ => self.search_unexpected(command),
                }
            }
            _ => return Err(ReturnCode::OP_VIOLATION.into()),
        }
        Ok(())
    }

    fn set_state(&mut self, command: &SetStateCommand) -> Result<(), ReturnCode> {
        let (id, wanted) = (command.ptlte_index(), command.ptlte_state());
        if !matches!(
            wanted,
            PortalState::DISABLED | PortalState::ENABLED | PortalState::SOFTWARE_MANAGED
        ) {
            return Err(ReturnCode::CMD_INVALID_ARG);
        }
        let mut portal = self.registers.get(engine::PORTALS.at(id));
        let is_reopening =
            portal.ptl_state() == PortalState::DISABLED && wanted != PortalState::DISABLED;
        let code = if is_reopening
            && ![ANY_DROP_COUNT, portal.drop_count()].contains(&command.drop_count())
        {
            ReturnCode::NO_MATCH
        } else {
            portal = portal.with_ptl_state(wanted).with_drop_count(if is_reopening {
                0
            } else {
                portal.drop_count()
            });
            self.registers.set(engine::PORTALS.at(id), portal);
            ReturnCode::OK
        };
        let event =
            target_event(id, EventType::STATE_CHANGE, code).with_ptlte_state(portal.ptl_state());
        self.post_event(portal.eq_handle(), &event);
        Ok(())
    }

    fn append(&mut self, group: ResourceGroupId, command: &ListCommand) -> Result<(), ReturnCode> {
        let (id, list) = list_of(command);
        if list == PortalList::UNEXPECTED {
            return Err(ReturnCode::CMD_INVALID_ARG);
        }
        // An empty entry needs no memory, and so no context.
        let context = self.context_of(group, command.lac());
        let context = if command.length() == 0 { context.unwrap_or_default() } else { context? };
        let portal = self.registers.get(engine::PORTALS.at(id));
        let is_priority = list == PortalList::PRIORITY;
        let code = if is_priority && portal.ptl_state() == PortalState::SOFTWARE_MANAGED {
            ReturnCode::PTLTE_SW_MANAGED
        } else if portal.list(list).append_disabled() && !command.restart_seq() {
            ReturnCode::NO_SPACE
        } else {
            if portal.list(list).append_disabled() {
                self.disable_appends((id, list), false);
            }
            let rest =
                if is_priority && self.blocks.lists.ends((id, PortalList::UNEXPECTED)).is_some() {
                    self.match_unexpected(&portal, *command, context)
                } else {
                    Some(*command)
                };
            let Some(rest) = rest else { return Ok(()) };
            self.link(&portal, rest, context)
        };
        if code != ReturnCode::OK || !command.event_link_disable() {
            self.report_list_command(command, EventType::LINK, code);
        }
        Ok(())
    }

    fn link(&mut self, portal: &Portal, entry: ListCommand, context: ContextId) -> ReturnCode {
        let (id, list) = list_of(&entry);
        if let Some(index) = self.allocate_entry(portal) {
            self.blocks.lists.append(index, entry, context, portal.le_pool());
            self.show_list_ends((id, list));
            ReturnCode::OK
        } else if list == PortalList::PRIORITY
            && self.leave_to_software(id, StateChangeReason::SM_APPEND_FAIL)
        {
            ReturnCode::PTLTE_SW_MANAGED
        } else {
            self.disable_appends((id, list), true);
            ReturnCode::NO_SPACE
        }
    }

    fn disable_appends(&mut self, (id, list): ListId, are_disabled: bool) {
        self.registers.update(engine::PORTALS.at(id), |portal| {
            portal.with_list(list, portal.list(list).with_append_disabled(are_disabled))
        });
    }

    /// Makes an enabled portal software-managed, if it allows that, and says whether it did.
    pub(crate) fn leave_to_software(&mut self, id: PortalId, reason: StateChangeReason) -> bool {
        let portal = self.registers.get(engine::PORTALS.at(id));
        let is_allowed = portal.en_sw_hw_st_chng() && portal.ptl_state() == PortalState::ENABLED;
        if is_allowed {
            self.change_own_state(id, portal.with_ptl_state(PortalState::SOFTWARE_MANAGED), reason);
        }
        is_allowed
    }

    pub(crate) fn change_own_state(
        &mut self,
        id: PortalId,
        changed: Portal,
        reason: StateChangeReason,
    ) {
        self.registers.set(engine::PORTALS.at(id), changed);
        let event = target_event(id, EventType::STATE_CHANGE, ReturnCode::OK)
            .with_ptlte_state(changed.ptl_state())
            .with_sc_nic_auto(true)
            .with_sc_reason(reason);
        self.post_event(changed.eq_handle(), &event);
    }

    fn unlink(&mut self, command: &ListCommand) {
        let found = self.blocks.lists.find_buffer(list_of(command), command.buffer_id());
        let code = found.map_or(ReturnCode::ENTRY_NOT_FOUND, |index| {
            self.free_entry(index);
            ReturnCode::OK
        });
        self.report_list_command(command, EventType::UNLINK, code);
    }

    pub(crate) fn report_list_command(
        &mut self,
        command: &ListCommand,
        event_type: EventType,
        code: ReturnCode,
    ) {
        let queue = self.registers.get(engine::PORTALS.at(command.ptlte_index())).eq_handle();
        self.post_event(queue, &entry_event(command, event_type, code));
    }

    pub(crate) fn allocate_entry(&mut self, portal: &Portal) -> Option<EntryIndex> {
        let engine = usize::from(portal.pe_num());
        let pool = engine * POOLS_PER_ENGINE + usize::from(portal.le_pool());
        let in_use = self.registers.get(engine::POOL_USE.at(pool)).num_allocated();
        if in_use >= self.registers.get(engine::POOL_LIMITS.at(pool)).max_alloc() {
            return None;
        }
        let index = loop {
            let spare =
                self.blocks.lists.spares[engine].pop().or_else(|| self.find_spares(engine))?;
            let (word, bit) = place_in_mask(spare);
            if self.registers.get(word) & bit != 0 {
                break spare;
            }
        };
        // Software may have freed an entry that was still linked.
        if self.blocks.lists.entry(index).is_some() {
            self.blocks.lists.remove(index);
        }
        self.mark_free(index, false);
        self.change_pool_use(pool, 1);
        Some(index)
    }

    /// Gives the lowest free entry, and keeps as spares the others that have the same bit.
    #[cold]
    fn find_spares(&mut self, engine: usize) -> Option<EntryIndex> {
        let words = || {
            (0..FREE_WORDS_PER_ENGINE)
                .map(|word| (word, self.registers.get(free_word(engine, word))))
        };
        let bit =
            words().map(|(_, free)| free.trailing_zeros()).min().filter(|&bit| bit < u64::BITS)?;
        let free = words().rev().filter(|(_, free)| free >> bit & 1 != 0);
        let spares = &mut self.blocks.lists.spares[engine];
        spares.extend(
            free.map(|(word, _)| {
                EntryIndex::new(engine, bit as usize * FREE_WORDS_PER_ENGINE + word)
            }),
        );
        spares.pop()
    }

    /// Unlinks an entry and returns it to its pool.
    #[inline(never)]
    pub(crate) fn free_entry(&mut self, index: EntryIndex) {
        let Some((list, pool)) = self.blocks.lists.remove(index) else { return };
        self.show_list_ends(list);
        self.mark_free(index, true);
        self.blocks.lists.spares[index.engine()].push(index);
        self.change_pool_use(index.engine() * POOLS_PER_ENGINE + usize::from(pool), -1);
    }

    #[inline(always)]
    fn mark_free(&mut self, index: EntryIndex, is_free: bool) {
        let (word, bit) = place_in_mask(index);
        self.registers.update(word, |free| if is_free { free | bit } else { free & !bit });
    }

    #[inline(always)]
    fn change_pool_use(&mut self, pool: usize, change: i16) {
        self.registers.update(engine::POOL_USE.at(pool), |pool| {
            pool.with_num_allocated(pool.num_allocated().saturating_add_signed(change))
        });
    }

    #[inline(always)]
    pub(crate) fn show_list_ends(&mut self, (id, list): ListId) {
        let ends = self.blocks.lists.ends((id, list));
        let (head, tail) =
            ends.map_or((0, 0), |(first, last)| (first.within_engine(), last.within_engine()));
        self.registers.update(engine::PORTALS.at(id), |portal| {
            portal.with_list(
                list,
                portal.list(list).with_list_vld(ends.is_some()).with_head(head).with_tail(tail),
            )
        });
    }

    pub(crate) fn credit_pool(&mut self, at: Location, value: u64) {
        let credit = PoolFree::from_words(&[value]);
        if credit.free_en() {
            self.change_pool_use(at.entry * POOLS_PER_ENGINE + usize::from(credit.le_pool()), -1);
        }
    }

    /// A list whose head software has wiped is gone. Its entries stay taken until software frees
    /// them, so a driver that forgets to runs out.
    pub(crate) fn follow_portal_rewrite(&mut self, at: Location, _: u64) {
        let id = PortalId::wrapping(at.entry);
        if !matches!(at.word, 1 | 2) || self.blocks.lists.is_unused() {
            return;
        }
        let portal = self.registers.get(engine::PORTALS.at(id));
        for &list in PortalList::ALL.iter().filter(|&&list| !portal.list(list).list_vld()) {
            while let Some((first, _)) = self.blocks.lists.ends((id, list)) {
                self.blocks.lists.remove(first);
            }
        }
    }

    /// Of an entry's words, only the link to the next and a header's place are modelled.
    pub(crate) fn list_entry_word(&self, at: Location) -> u64 {
        let (lists, index) = (&self.blocks.lists, EntryIndex(at.entry as u16));
        let link = lists.entry(index).and_then(Entry::next).map_or(0, |next| {
            ListLink::new().with_vld(true).with_addr(next.within_engine()).words()[at.word]
        });
        let place = lists.header(index).map(|header| HeaderPlace::of(header.place()));
        link | place.map_or(0, |place| place.words()[at.word])
    }
}

/// The word of the mask of free entries that has this one, and its bit there.
#[inline(always)]
fn place_in_mask(index: EntryIndex) -> (Register<u64>, u64) {
    let within = usize::from(index.within_engine());
    (
        free_word(index.engine(), within % FREE_WORDS_PER_ENGINE),
        1 << (within / FREE_WORDS_PER_ENGINE),
    )
}

#[inline(always)]
fn free_word(engine: usize, word: usize) -> Register<u64> {
    engine::FREE_MASK.at(engine * FREE_WORDS_PER_ENGINE + word).viewed_as()
}
