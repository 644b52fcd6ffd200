//! Nonsense from software or from a peer never makes the model panic or stay broken.
//!
//! Pure noise is refused at the first check, so most of it is valid input with a few bits flipped.

use std::time::Duration;

use huygens_bus::Bar;
use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::command::{InlineAtomicCommand, InlinePutCommand, SetStateCommand};
use huygens_cassini::csr::shared::{ShadowAction, shadow_action_for};
use huygens_cassini::csr::{self, telemetry};
use huygens_cassini::{
    AtomicOperation, AtomicType, Chip, Comparison, DmaOpcode, Layout, MatchId, PortalState,
    ReturnCode, pci,
};
use huygens_driver::rings::CommandRing;
use huygens_driver::{DeviceOptions, PortalOptions, Translation};
use huygens_sim_attach::VirtualFabric;
use huygens_sim_fabric::{Request, RequestKind, Sequence};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::rig::{
    ADD_WORD, INITIATOR, Node, Pair, SETTLE, TARGET, assert_holds, contents, destination,
    map_random,
};

/// More seeds find more: `HUYGENS_NOISE_SEEDS=5000`.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("HUYGENS_NOISE_SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// Small numbers, single bits, extremes and random words.
fn awkward(random: &mut ChaCha8Rng) -> u64 {
    match random.random_range(0..6) {
        0 => random.random_range(0..8),
        1 => 1 << random.random_range(0..64),
        2 => u64::MAX >> random.random_range(0..64),
        3 => random.random_range(0..40_000),
        4 => random.random::<u64>() & random.random::<u64>() & random.random::<u64>(),
        _ => random.random(),
    }
}

/// Lost packets are cancelled quickly, so that teardown is cheap.
fn impatient_pair(seed: u64) -> Pair {
    let (fabric, mut options) = (VirtualFabric::new(seed), DeviceOptions::default());
    options.peer_timeout = Duration::from_millis(1);
    let chip = Chip::ALL[seed as usize % 2];
    let [initiator, target] = [INITIATOR, TARGET]
        .map(|id| Node::open(&fabric, fabric.attach(chip, id).unwrap(), &options));
    let mut portal = PortalOptions::default();
    (portal.is_matching, portal.has_flow_control) = (seed & 2 != 0, seed & 0b1100 == 0b1100);
    let mut pair = Pair::of(initiator, target, portal);
    pair.target.append(pair.entry().with_manage_local(seed.is_multiple_of(5)));
    for node in [INITIATOR, TARGET] {
        fabric.set_hesitation(node, if seed.is_multiple_of(3) { 30 } else { 0 });
    }
    pair
}

/// A bounded number of steps, since noise can keep a NIC busy for ever.
fn step(pair: &Pair, steps: usize) {
    for _ in 0..steps {
        pair.initiator.device.bus().scheduler.poll();
        pair.target.device.bus().scheduler.poll();
    }
}

/// Valid commands as they lie in a ring: those of a transmit queue, and those of a target queue.
fn valid_commands(pair: &Pair) -> [Vec<Vec<u64>>; 2] {
    fn starting<L: Layout>(first_byte: u64, command: L) -> Vec<u64> {
        let mut words = command.words().to_vec();
        words[0] = words[0] & !0xff | first_byte;
        words
    }
    let address = destination(TARGET).address;
    let atomic = pair.atomic(DmaOpcode::ATOMIC, ADD_WORD).with_request_len(8);
    let inline = InlineAtomicCommand::new().with_dfa(address).with_function(ADD_WORD);
    let enable = SetStateCommand::new().with_ptlte_index(pair.portal.id());
    let entry = pair.entry();
    [
        vec![
            starting(0x15, pair.put(5000)),
            starting(0x25, pair.get(5000)),
            starting(0x49, atomic),
            starting(0x59, atomic),
            starting(0xa0, pair.inline_state()),
            starting(0x1c, InlinePutCommand::new().with_dfa(address).with_length(100)),
            starting(0x54, inline.with_local_addr(pair.initiator.memory.address())),
            vec![0x17],
        ],
        vec![
            starting(0x87, entry),
            starting(0x87, entry.with_use_once(true)),
            starting(0x87, entry.with_manage_local(true).with_min_free(20_000)),
            starting(0xb7, entry),
            starting(
                0xc7,
                enable.with_ptlte_state(PortalState::ENABLED).with_drop_count(0xff_ffff),
            ),
        ],
    ]
}

/// Returns whether the queue is still running.
fn push_mutated(ring: &mut CommandRing, valid: &[Vec<u64>], random: &mut ChaCha8Rng) -> bool {
    let mut words = valid.choose(random).unwrap().clone();
    for _ in 0..random.random_range(0..3) {
        let word = random.random_range(0..words.len());
        words[word] ^=
            if random.random() { 1 << random.random_range(0..64) } else { awkward(random) };
    }
    if random.random_ratio(1, 50) {
        words = (0..4).map(|_| random.random()).collect();
    }
    // A command that has shrunk, or finds the ring full, is left out.
    let _ = ring.push_words(&words);
    if random.random() {
        ring.launch();
    } else {
        ring.launch_low_latency();
    }
    ring.failure().is_none()
}

/// A new portal and new queues on the same NICs carry a put.
fn assert_still_works(pair: Pair) {
    let Pair { mut initiator, mut target, binding, portal, fabric } = pair;
    drop((binding, portal));
    for node in [&mut initiator, &mut target] {
        node.transmit = node.group.create_transmit_queue(64, &node.profile, None).unwrap();
        node.lists = node.group.create_target_queue(64, None).unwrap();
    }
    fabric.run_for(Duration::from_secs(100));
    initiator.take_events();
    target.take_events();
    let mut pair = Pair::of(initiator, target, PortalOptions::default()).exposing_memory();
    assert_eq!(pair.initiator.run(pair.put(5000)).return_code(), ReturnCode::OK);
}

#[test]
fn random_ring_contents_leave_another_groups_memory_alone_and_the_nics_working() {
    let mut matches = 0;
    for seed in seeds(16) {
        let (mut pair, mut random) = (impatient_pair(seed), ChaCha8Rng::seed_from_u64(seed));
        let stranger = pair.target.device.create_group().unwrap();
        let context = stranger.create_context(&Translation::page_tables()).unwrap();
        let private = map_random(&pair.target.device, &context, 8192);
        let (before, [transmit, lists]) = (contents(&private), valid_commands(&pair));
        for _ in 0..150 {
            let node = &mut pair.initiator;
            if !push_mutated(&mut node.transmit, &transmit, &mut random)
                || random.random_ratio(1, 10)
            {
                node.transmit = node.group.create_transmit_queue(64, &node.profile, None).unwrap();
            }
            let node = &mut pair.target;
            if !push_mutated(&mut node.lists, &lists, &mut random) {
                node.lists = node.group.create_target_queue(64, Some(&node.queue)).unwrap();
            }
            step(&pair, 2);
            pair.fabric.take_trace();
        }
        matches += pair.target.count(telemetry::MATCHES);
        assert_still_works(pair);
        assert_holds(&private, &before);
    }
    assert!(matches > 300, "the noise got no further than {matches} matches");
}

fn mutated_request(mut request: Request, random: &mut ChaCha8Rng) -> Request {
    // As it is, it would only be a repeat.
    request.sequence = if random.random_ratio(1, 4) {
        let place = Sequence::from_bits(random.random()).with_number(random.random_range(0..4));
        place.with_connection(random.random_range(1..100))
    } else {
        Sequence::NONE
    };
    for _ in 0..random.random_range(0..4) {
        let value = awkward(random);
        match random.random_range(0..12) {
            0 => request.message_bytes = value as u32,
            1 => request.message_offset = value as u32,
            2 => request.remote_offset = value,
            3 => request.match_bits = value,
            4 => request.initiator = MatchId(value as u32),
            5 => request.restricted ^= true,
            6 => request.flush ^= true,
            7 => request.source_error ^= true,
            8 => request.payload_bytes = value as u16 % 2049,
            9 if value.is_multiple_of(2) => request.packets = random.random_range(1..=16),
            9 => request.message = request.message.next(),
            10 => {
                let kinds = [
                    RequestKind::Put,
                    RequestKind::Get,
                    RequestKind::Atomic,
                    RequestKind::FetchingAtomic,
                ];
                request.kind = kinds[value as usize % 4];
            }
            _ => {
                request.function = AtomicFunction {
                    operation: AtomicOperation(random.random_range(0..16)),
                    operand_type: AtomicType(random.random_range(0..16)),
                    comparison: Comparison(random.random_range(0..8)),
                };
            }
        }
    }
    request
}

#[test]
fn random_requests_stay_inside_their_list_entry_and_leave_the_nics_working() {
    let mut writes = 0;
    for seed in seeds(16) {
        let (mut pair, mut random) = (impatient_pair(seed), ChaCha8Rng::seed_from_u64(seed));
        let (put, get) = (pair.put(5000), pair.get(5000));
        let add = pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD);
        pair.initiator
            .send(|ring| ring.push_dma(put).and(ring.push_dma(get)).and(ring.push_dma_atomic(add)));
        let (valid, neighbour) = (pair.take_requests(), pair.target.map(8192));
        let before = contents(&neighbour);
        for &request in valid.iter().cycle().take(1500) {
            let request = mutated_request(request, &mut random);
            pair.fabric.inject(
                TARGET,
                &request,
                &[seed as u8; 2048][..request.payload_bytes.into()],
            );
            if random.random_ratio(1, 20) {
                pair.target.take_events();
                pair.fabric.take_trace();
            }
        }
        pair.fabric.run_for(SETTLE);
        writes += pair.target.count(telemetry::HOST_WRITES);
        assert_still_works(pair);
        assert_holds(&neighbour, &before);
    }
    assert!(writes > 1000, "the noise got no further than {writes} writes");
}

/// A store to a register, mostly to a low entry since those are in use, or to a doorbell.
fn store_noise(bar: &dyn Bar, random: &mut ChaCha8Rng) {
    let register = csr::all().choose(random).unwrap();
    let entries =
        if random.random_ratio(9, 10) { register.entries.min(3) } else { register.entries };
    let entry = register.entry_offset(random.random_range(0..entries));
    let word = entry.word(random.random_range(0..register.layout.words));
    let page = [0, 0x400, 0x1001, 0x1002].choose(random).unwrap() << 16;
    let (offset, value) = match random.random_range(0..10) {
        0 => (
            shadow_action_for(word),
            ShadowAction::reading(word).with_write(random.random()).words()[0],
        ),
        1 => (BarOffset(page), random.random_range(0..70)),
        2 => (BarOffset(page).word(random.random_range(0..600)), awkward(random)),
        3 => (BarOffset(random.random()), awkward(random)),
        4..7 => (word, bar.read(word) ^ awkward(random)),
        _ => (word, awkward(random)),
    };
    bar.write(offset, value);
}

#[test]
fn after_random_register_stores_a_nic_can_be_opened_afresh() {
    for seed in seeds(24) {
        let (mut pair, mut random) = (impatient_pair(seed), ChaCha8Rng::seed_from_u64(seed));
        let [transmit, lists] = valid_commands(&pair);
        let noisy = if seed & 4 == 0 { &pair.initiator } else { &pair.target };
        let bus = noisy.device.bus().clone();
        for _ in 0..150 {
            for _ in 0..8 {
                store_noise(&*bus.bar, &mut random);
            }
            // The driver turns this off after a fatal flag, which would end the exercise.
            let command = pci::COMMAND_MEMORY_SPACE | pci::COMMAND_BUS_MASTER;
            bus.config.write_config(pci::COMMAND, command).unwrap();
            let _ = pair.initiator.transmit.push_words(transmit.choose(&mut random).unwrap());
            let _ = pair.target.lists.push_words(lists.choose(&mut random).unwrap());
            pair.initiator.transmit.launch();
            pair.target.lists.launch();
            step(&pair, 2);
            pair.fabric.take_trace();
        }
        let fabric = pair.fabric.clone();
        for node in [&pair.initiator, &pair.target] {
            node.device.bus().config.write_config(pci::COMMAND, 0).unwrap();
        }
        drop(pair);
        bus.config.write_config(pci::COMMAND, pci::COMMAND_MEMORY_SPACE).unwrap();
        let node = Node::open(&fabric, bus, &DeviceOptions::default());
        fabric.run_for(SETTLE);
        let mut pair = Pair::around(node);
        assert_eq!(pair.initiator.run(pair.put(5000)).return_code(), ReturnCode::OK, "seed {seed}");
    }
}
