//! Counting events and triggered commands.

use huygens_cassini::CountingEventOpcode as Opcode;
use huygens_cassini::bar::CountingDoorbell;
use huygens_cassini::command::{CountingEventCommand, TriggeredDma};
use huygens_cassini::csr::command_queues::TRIGGERS_IN_USE;
use huygens_cassini::event::Event;
use huygens_cassini::{Chip, EventType, ReturnCode};
use huygens_driver::PortalOptions;
use huygens_driver::rings::{CommandRing, CountingEvent};

use crate::rig::{Node, Pair, SETTLE, only};

struct Counted {
    commands: CommandRing,
    event: CountingEvent,
}

impl Counted {
    fn on(node: &Node) -> Self {
        let commands =
            node.group.create_triggered_queue(64, &node.profile, Some(&node.queue)).unwrap();
        Self { commands, event: node.group.create_counting_event().unwrap() }
    }

    fn command(&self, opcode: Opcode) -> CountingEventCommand {
        CountingEventCommand::new()
            .with_opcode(opcode)
            .with_ct(self.event.id())
            .with_trig_ct(self.event.id())
    }

    fn run(&mut self, command: CountingEventCommand) {
        self.commands.push_counting_event(command).unwrap();
        self.commands.launch();
    }

    fn written(&self, pair: &Pair) -> Option<(u64, u8)> {
        pair.fabric.run_for(SETTLE);
        self.event.take_write_back().map(|count| (count.ct_success(), count.ct_failure()))
    }

    fn read(&mut self, pair: &Pair) -> (u64, u8) {
        self.run(self.command(Opcode::GET));
        self.written(pair).unwrap()
    }
}

#[test]
fn a_count_is_written_back_on_a_get_a_failure_and_a_clear_but_not_on_a_success() {
    let pair = Pair::with_window(Chip::Cassini1);
    let mut counted = Counted::on(&pair.initiator);
    for (doorbell, value, expected) in [
        (CountingDoorbell::AddSuccesses, 5, None),
        (CountingDoorbell::AddFailures, 2, Some((5, 2))),
        (CountingDoorbell::ClearSuccesses, 0, Some((0, 2))),
        (CountingDoorbell::ClearFailures, 0, Some((0, 0))),
    ] {
        counted.event.ring(doorbell, value);
        assert_eq!(counted.written(&pair), expected);
    }
    counted.run(
        counted
            .command(Opcode::SET)
            .with_set_ct_success(true)
            .with_ct_success(40)
            .with_ct_failure(9),
    );
    counted.run(counted.command(Opcode::INC).with_set_ct_success(true).with_ct_success(2));
    assert_eq!(counted.written(&pair), None);
    assert_eq!(counted.read(&pair), (42, 0));
    counted.run(counted.command(Opcode::SET).with_set_ct_failure(true).with_ct_failure(3));
    assert_eq!(counted.written(&pair), Some((42, 3)));
}

#[test]
fn commands_and_entries_count_messages_or_bytes_with_their_events_suppressed() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
    let (mut here, mut there) = (Counted::on(&pair.initiator), Counted::on(&pair.target));
    pair.target.append(
        pair.entry()
            .with_ct(there.event.id())
            .with_event_ct_comm(true)
            .with_event_comm_disable(true),
    );
    let [put, get] = [pair.put(5000), pair.get(300)]
        .map(|it| it.with_ct(here.event.id()).with_event_success_disable(true));
    for (command, expected) in [
        (put, (0, 0)),
        (put.with_event_ct_send(true).with_event_ct_ack(true), (2, 0)),
        (get.with_event_ct_ack(true), (2, 0)),
        (get.with_event_ct_reply(true).with_event_ct_bytes(true), (302, 0)),
        (put.with_event_ct_ack(true).with_remote_offset(1 << 20), (302, 1)),
    ] {
        pair.initiator.send(|ring| ring.push_dma(command));
        assert_eq!(here.read(&pair), expected);
    }
    assert_eq!(there.read(&pair), (4, 1));
}

#[test]
fn triggered_commands_run_by_threshold_and_can_set_each_other_off() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let mut counted = Counted::on(&pair.initiator);
    for threshold in [30, 2, 20, 31] {
        let put = TriggeredDma::Dma(pair.put(8).with_user_ptr(threshold));
        counted
            .commands
            .push_triggered(counted.command(Opcode::NOOP).with_threshold(threshold), put)
            .unwrap();
    }
    let leap = counted.command(Opcode::TRIG_INC).with_set_ct_success(true).with_ct_success(27);
    counted.run(leap.with_threshold(3));
    counted.run(
        counted.command(Opcode::TRIG_EVENT).with_threshold(25).with_eq(pair.initiator.queue.id()),
    );
    let mut after = |doorbell, value| {
        counted.event.ring(doorbell, value);
        let number = |event: Event| match event {
            Event::TriggeredShort(event) => event.threshold(),
            other => other.initiator().unwrap().user_ptr(),
        };
        pair.initiator.take_events().into_iter().map(number).collect::<Vec<_>>()
    };
    assert_eq!(after(CountingDoorbell::AddSuccesses, 1), [0; 0]);
    assert_eq!(after(CountingDoorbell::AddFailures, 1), [2]);
    assert_eq!(after(CountingDoorbell::AddSuccesses, 1), [25, 20, 30]);
    assert_eq!(counted.written(&pair), Some((29, 1)));

    assert_eq!(pair.initiator.register(TRIGGERS_IN_USE.at(0_usize)).count(), 1);
    counted.run(counted.command(Opcode::CANCEL));
    counted.event.ring(CountingDoorbell::AddSuccesses, 100);
    assert_eq!(pair.initiator.take_events(), []);
    assert_eq!(pair.initiator.register(TRIGGERS_IN_USE.at(0_usize)).count(), 0);
}

#[test]
fn an_ordinary_queue_refuses_a_command_on_a_counting_event() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let get = Counted::on(&pair.initiator).command(Opcode::GET);
    let failure = only(&pair.initiator.send(|ring| ring.push_counting_event(get)));
    assert_eq!(
        (failure.event_type(), failure.return_code()),
        (EventType::COMMAND_FAILURE, ReturnCode::OP_VIOLATION)
    );
}
