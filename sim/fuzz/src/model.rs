//! Register writes and ring contents into the model.

use huygens_bus::{Bar, DmaAccess};
use huygens_cassini::bar::BarOffset;
use huygens_cassini::command::{
    Command, InlineAtomicCommand, InlinePutCommand, InlineStateCommand, ListCommand,
    SetStateCommand,
};
use huygens_cassini::csr::shared::{ShadowAction, shadow_action_for};
use huygens_cassini::{Chip, Layout, MatchId, PortalIndex, PortalState, ProcessId, csr, pci};
use huygens_driver::rings::CommandRing;
use huygens_driver::{Portal, PortalOptions, Translation};

use crate::scene::{NETWORK, RawSender, SAMPLES, SENDER, Target, on_node, unplug};
use crate::script::Script;

/// Gives a NIC damaged commands, and stores to any register. Commands alone must not reach another
/// resource group's memory, and nothing may reach a peer's guarded region.
pub fn model(data: &[u8]) {
    let (target, mut script) = (Target::new(), Script(data));
    let mut sender = RawSender::new(&target, *script.pick(&Chip::ALL));
    let (group, bus) = (sender.group.clone(), sender.bus().clone());
    let portal = group.create_portal(Some(&sender.queue), &PortalOptions::matching()).unwrap();
    let _binding = portal.bind(NETWORK, ProcessId::ZERO, PortalIndex::ZERO).unwrap();
    let mut lists = group.create_target_queue(64, Some(&sender.queue)).unwrap();
    let strangers = group.device().create_group().unwrap();
    let context = strangers.create_context(&Translation::page_tables()).unwrap();
    let private = group.device().allocate_memory(4096).unwrap();
    let private = context.map(private, DmaAccess::ReadWrite).unwrap();
    let mut has_stored = false;
    // Half of all scripts leave the registers alone, since a store soon ends most else.
    let choices = *script.pick(&[3, 5]);
    while !script.is_over() {
        match script.below(choices) {
            0 | 1 => {
                let command = transmit_command(&sender, &mut script);
                push(&mut sender.transmit, command, &mut script);
            }
            2 => push(&mut lists, list_command(&sender, &portal, &mut script), &mut script),
            _ => {
                has_stored = true;
                store(&*bus.bar, &mut script);
                // The driver turns this off after a fatal flag, which would end the exercise.
                let command = pci::COMMAND_MEMORY_SPACE | pci::COMMAND_BUS_MASTER;
                bus.config.write_config(pci::COMMAND, command).unwrap();
            }
        }
        target.run(2);
        sender.discard_events();
        if !has_stored && sender.transmit.failure().is_some() {
            sender.transmit = group.create_transmit_queue(64, &sender.profile, None).unwrap();
        }
        if !has_stored && lists.failure().is_some() {
            lists = group.create_target_queue(64, Some(&sender.queue)).unwrap();
        }
    }
    target.run(8);
    let mut bytes = [0; 4096];
    private.memory().bytes(0, bytes.len()).unwrap().copy_to(&mut bytes);
    assert!(has_stored || bytes == [0; 4096], "a command wrote another group's memory");
    target.assert_guarded_region_is_untouched();
    unplug(&bus);
}

/// A command as it lies in a ring, where the first byte gives its type, size and opcode.
fn starting<L: Layout>(first_byte: u8, command: L) -> Vec<u64> {
    let mut words = command.words().to_vec();
    words[0] = words[0] & !0xff | u64::from(first_byte);
    words
}

fn transmit_command(sender: &RawSender, script: &mut Script<'_>) -> Vec<u64> {
    let mut dma = sender.put_like(&script.pick(&SAMPLES).0);
    if script.below(2) == 1 {
        dma = dma.with_dfa(on_node(dma.dfa(), SENDER));
    }
    let state = InlineStateCommand::new().with_eq(sender.queue.id());
    match script.below(8) {
        0 => starting(0x15, dma),
        1 => starting(0x25, dma),
        2 => starting(*script.pick(&[0x49, 0x59]), dma.with_request_len(8)),
        3 => starting(0xa0, state.with_write_lac(dma.lac())),
        4 => starting(0x1c, InlinePutCommand::new().with_dfa(dma.dfa()).with_length(100)),
        5 => starting(0x54, InlineAtomicCommand::new().with_dfa(dma.dfa())),
        6 => starting(script.byte(), dma),
        _ => vec![script.byte().into()],
    }
}

fn list_command(sender: &RawSender, portal: &Portal, script: &mut Script<'_>) -> Vec<u64> {
    let entry = ListCommand::new()
        .with_ptlte_index(portal.id())
        .with_lac(sender.memory.context().local_id())
        .with_start(sender.memory.address())
        .with_length(sender.memory.memory().len() as u64)
        .with_match_id(MatchId::ANY)
        .with_ignore_bits(u64::MAX)
        .with_op_put(true)
        .with_op_get(true);
    let state = SetStateCommand::new().with_ptlte_index(portal.id()).with_drop_count(0xff_ffff);
    match script.below(5) {
        0 => starting(0xc7, state.with_ptlte_state(PortalState::ENABLED)),
        1 => starting(0x87, entry),
        2 => starting(0x87, entry.with_use_once(true)),
        3 => starting(0x87, entry.with_manage_local(true).with_min_free(2000)),
        _ => starting(script.byte() | 0x87, entry),
    }
}

fn push(ring: &mut CommandRing, mut command: Vec<u64>, script: &mut Script<'_>) {
    command.resize(command.len().max(8), 0);
    script.damage_words(&mut command);
    command.resize(Command::size_of(command[0]).bytes() / 8, 0);
    // One that finds the ring full is left out.
    let _ = ring.push_words(&command);
    if script.below(2) == 0 {
        ring.launch();
    } else {
        ring.launch_low_latency();
    }
}

/// A store to a register, mostly to a low entry since those are in use, or to a doorbell.
fn store(bar: &dyn Bar, script: &mut Script<'_>) {
    let register = script.pick(csr::all());
    let entries = *script.pick(&[register.entries.min(3), register.entries]);
    let entry = register.entry_offset(script.below(entries));
    let word = entry.word(script.below(register.layout.words));
    let page = BarOffset(script.pick(&[0, 0x400, 0x1001, 0x1002]) << 16);
    let (offset, value) = match script.below(8) {
        0 => {
            let action = ShadowAction::reading(word).with_write(script.below(2) == 1);
            (shadow_action_for(word), action.words()[0])
        }
        1 => (page.word(script.below(600)), script.word()),
        2 => (BarOffset(script.word() as u32), script.word()),
        3..6 => (word, bar.read(word) ^ script.word()),
        _ => (word, script.word()),
    };
    bar.write(offset, value);
}
