//! Running out of each kind of object, and arguments that are refused.

use huygens_bus::{DmaAccess, InterruptTarget, Memory};
use huygens_cassini::csr::list_engine::{self, ENTRIES_PER_ENGINE};
use huygens_cassini::{Chip, PortalIndex, ProcessId, ReturnCode, VirtualNetworkId};
use huygens_driver::{
    Device, DeviceOptions, Error, EventQueueOptions, Portal, PortalOptions, ResourceGroup,
    Translation,
};
use huygens_sim_attach::VirtualFabric;

use crate::rig::{INDEX, NETWORK, Node, PROCESS, Pair, TARGET};
use crate::taps::Ledger;

const SMALL_WINDOW: Translation = Translation::PageTables { window: 0..16 << 20 };

/// `create` works `count` times on a fresh device, then fails with `message`, and works again
/// once an object is dropped. It is given how many objects there are.
#[track_caller]
fn assert_runs_out<T>(
    count: usize,
    message: &str,
    mut create: impl FnMut(&ResourceGroup, usize) -> Result<T, Error>,
) {
    let (bus, ledger) =
        Ledger::watching(VirtualFabric::new(1).attach(Chip::Cassini1, TARGET).unwrap());
    let group = Device::open(bus, &DeviceOptions::default()).unwrap().create_group().unwrap();
    let mut objects: Vec<_> = (0..count).map(|number| create(&group, number).unwrap()).collect();
    let mapped = ledger.mapped().len();
    for _ in 0..3 {
        let error = create(&group, count).map(drop).unwrap_err();
        assert!(error.to_string().starts_with(message), "{error}");
    }
    assert_eq!(ledger.mapped().len(), mapped);
    objects.swap_remove(count / 2);
    create(&group, count).map(drop).unwrap();
}

/// Runs `create` in a new group each time that the last has `per_group` objects.
fn over_groups<T>(
    per_group: usize,
    create: impl Fn(&ResourceGroup) -> Result<T, Error>,
) -> impl FnMut(&ResourceGroup, usize) -> Result<T, Error> {
    let mut groups = Vec::new();
    move |first, number| {
        groups.resize_with(number / per_group + 1, || first.device().create_group().unwrap());
        create(&groups[number / per_group])
    }
}

#[test]
fn groups_contexts_and_profiles_run_out_and_recover() {
    assert_runs_out(254, "all 255 resource groups", |group, _| group.device().create_group());
    let context = |group: &ResourceGroup| group.create_context(&SMALL_WINDOW);
    assert_runs_out(8, "all 8 address contexts of a group", |group, _| context(group));
    assert_runs_out(1022, "all 1022 address contexts", over_groups(8, context));
    let profile = |group: &ResourceGroup| group.create_profile(NETWORK);
    assert_runs_out(16, "all 16 profiles of a group", |group, _| profile(group));
    assert_runs_out(255, "all 255 communication profiles", over_groups(16, profile));
}

#[test]
fn queues_and_vectors_run_out_and_recover() {
    let mut profile = None;
    assert_runs_out(1024, "all 1024 transmit queues", |group, _| {
        let profile = profile.get_or_insert_with(|| group.create_profile(NETWORK).unwrap());
        group.create_transmit_queue(64, profile, None)
    });
    assert_runs_out(512, "all 512 target queues", |group, _| group.create_target_queue(64, None));
    // The driver keeps one queue and one vector for itself.
    let options = EventQueueOptions::with_blocks(1);
    assert_runs_out(2046, "all 2047 event queues", |group, _| group.create_event_queue(&options));
    assert_runs_out(479, "all 480 interrupt vectors", |group, _| {
        let (queue, _) = group.create_event_queue(&options)?;
        queue.set_interrupt(InterruptTarget::Ignore).map(|()| queue)
    });
}

#[test]
fn portals_and_their_bindings_run_out_and_recover() {
    let create = |group: &ResourceGroup| group.create_portal(None, &PortalOptions::default());
    assert_runs_out(2047, "all 2047 portals", |group, _| create(group));
    assert_runs_out(256, "all 256 virtual network entries", |group, number| {
        create(group)?.bind(VirtualNetworkId::wrapping(1 + number), PROCESS, INDEX)
    });
    let mut portal = None;
    assert_runs_out(2560, "all 2560 portal bindings", |group, number| {
        let portal = portal.get_or_insert_with(|| create(group).unwrap());
        portal.bind(NETWORK, ProcessId::wrapping(number / 256), PortalIndex::wrapping(number % 256))
    });
}

#[test]
fn only_256_non_matching_portals_go_without_a_space_check() {
    let node = Node::attach(&VirtualFabric::new(1), Chip::Cassini1, TARGET);
    let create = || node.group.create_portal(None, &PortalOptions::default()).unwrap();
    let checks_space =
        |portal: &Portal| node.register(list_engine::PORTALS.at(portal.id())).do_space_check();
    let mut portals: Vec<_> = std::iter::repeat_with(create).take(257).collect();
    assert_eq!(portals.iter().position(checks_space), Some(256));
    portals.remove(0);
    assert!(!checks_space(&create()));
}

#[test]
fn an_address_window_runs_out_and_recovers() {
    let mut context = None;
    assert_runs_out(16, "no 1048576 contiguous bytes are free", |group, _| {
        let context = context.get_or_insert_with(|| group.create_context(&SMALL_WINDOW).unwrap());
        context.map(Memory::zeroed(1 << 20)?, DmaAccess::Read)
    });
}

#[test]
fn list_entries_run_out_and_come_back_with_their_portal() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
    let entry = pair.entry().with_event_link_disable(true);
    for key in 0..ENTRIES_PER_ENGINE as u64 {
        pair.target.lists.push_list(entry.with_match_bits(key)).unwrap();
        pair.target.lists.launch();
    }
    assert_eq!(
        pair.target.configure(|ring| ring.push_list(entry)).return_code(),
        ReturnCode::NO_SPACE
    );
    let last = pair.put(8).with_match_bits(ENTRIES_PER_ENGINE as u64 - 1);
    assert_eq!(pair.initiator.run(last).return_code(), ReturnCode::OK);
    pair.target.take_events();
    let Pair { initiator, target, binding, portal, .. } = pair;
    drop((binding, portal));
    let mut pair = Pair::of(initiator, target, PortalOptions::default()).exposing_memory();
    assert_eq!(pair.portal.id(), entry.ptlte_index());
    assert_eq!(pair.initiator.run(last).return_code(), ReturnCode::OK);
}

#[track_caller]
fn assert_invalid<T>(outcome: Result<T, Error>, words: &str) {
    let outcome = outcome.map(drop);
    assert!(
        matches!(&outcome, Err(Error::InvalidArgument(message)) if message.contains(words)),
        "{outcome:?}"
    );
}

#[test]
fn the_handles_of_another_group_or_device_are_refused() {
    let pair = Pair::with_window(Chip::Cassini1);
    let Node { profile, queue, device, .. } = &pair.initiator;
    for group in [&device.create_group().unwrap(), &pair.target.group] {
        let (own, refusal) = (group.create_profile(NETWORK).unwrap(), "another resource group");
        assert_invalid(group.create_transmit_queue(64, profile, None), refusal);
        assert_invalid(group.create_transmit_queue(64, &own, Some(queue)), refusal);
        assert_invalid(group.create_target_queue(64, Some(queue)), refusal);
        assert_invalid(group.create_portal(Some(queue), &PortalOptions::default()), refusal);
    }
}

#[test]
fn arguments_out_of_range_are_refused() {
    let pair = Pair::with_window(Chip::Cassini1);
    let (group, portal) = (&pair.target.group, &pair.portal);
    assert_invalid(group.create_target_queue(65537, None), "at most 65536 slots");
    assert_invalid(group.create_profile(VirtualNetworkId::ZERO), "virtual network 0");
    for blocks in [0, usize::MAX] {
        assert_invalid(group.create_event_queue(&EventQueueOptions::with_blocks(blocks)), "blocks");
    }
    for window in
        [0..0, 0..8 << 20, 0..24 << 20, 16 << 20..48 << 20, 1 << 56..(1 << 56) + (1 << 30)]
    {
        assert_invalid(group.create_context(&Translation::PageTables { window }), "address window");
    }
    assert_invalid(portal.bind(NETWORK, PROCESS, INDEX), "already bound");
    assert_invalid(portal.bind(NETWORK, ProcessId::wrapping(511), INDEX), "no endpoint");
    assert_invalid(portal.bind(NETWORK, PROCESS, PortalIndex::wrapping(256)), "no endpoint");
}

#[test]
fn the_largest_ring_wraps() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (put, node) = (pair.put(8), &mut pair.initiator);
    node.transmit = node.group.create_transmit_queue(65536, &node.profile, None).unwrap();
    for _ in 0..3 {
        let event = node.answer(|ring| {
            (0..50_000).try_for_each(|_| ring.push_fence())?;
            ring.push_dma(put)
        });
        assert_eq!(event.return_code(), ReturnCode::OK);
    }
}
