//! Hooks of a user's, and those that are built in.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use huygens::{
    Access, Atomic, BuiltinHook, Call, Chip, Collective, Domain, Error, ErrorKind, FindingKind,
    Hook, Incoming, JoinOptions, Members, Operation, OperationKind, Outcome, Outgoing, Region,
    Registration, Selector,
};

use crate::{Pair, contents};

/// Writes down what it hears, and refuses operations with context 13.
struct Diary(&'static str, Arc<Mutex<Vec<String>>>);

impl Diary {
    fn write(&self, what: impl std::fmt::Display) {
        self.1.lock().unwrap().push(format!("{} {what}", self.0));
    }
}

impl Hook for Diary {
    fn allow(&self, call: &Call<'_>) -> Result<(), Error> {
        if call.context == 13 { Err(Error::refused(self.0)) } else { Ok(()) }
    }

    fn posted(&self, call: &Call<'_>) {
        self.write(format_args!("posted {} of {}", call.kind, call.bytes));
    }

    fn completed(&self, call: &Call<'_>, outcome: &Outcome<'_>) {
        self.write(format_args!("ended {} {:?}", call.kind, outcome.result.map_err(Error::kind)));
    }

    fn registered(&self, region: &Region) {
        self.write(format_args!("registered {}", region.len()));
    }
}

fn pair_with(hook: BuiltinHook) -> Pair {
    Pair::with(1, Chip::Cassini1, &Domain::builder().builtin_hook(hook), 4096)
}

#[test]
fn hooks_stack_see_quiet_operations_end_and_can_refuse() {
    let diary = Arc::new(Mutex::new(Vec::new()));
    let settings =
        Domain::builder().hook(Diary("outer", diary.clone())).hook(Diary("inner", diary.clone()));
    let mut pair = Pair::with(1, Chip::Cassini1, &settings, 8);
    let inject = Operation::inject(b"abc", pair.remote.at(0));

    let refusal = pair.endpoint.post(inject.with_context(13)).unwrap_err();
    assert_eq!(refusal.to_string(), "a hook refused the operation: outer");
    pair.cluster.run_for(Duration::from_millis(1));
    assert_eq!(contents(&pair.region), [0; 8]);

    pair.endpoint.post(inject.quiet()).unwrap();
    pair.endpoint.wait_until_idle().unwrap();
    assert!(pair.endpoint.poll().unwrap().is_none(), "it stays quiet");
    drop(pair.region);
    pair.endpoint.post(inject.quiet()).unwrap();
    assert!(pair.endpoint.wait(Duration::from_secs(1)).unwrap().unwrap().result.is_err());
    let expected = [
        "outer registered 8",
        "inner registered 8",
        "outer posted inject of 3",
        "inner posted inject of 3",
        "inner ended inject Ok(())",
        "outer ended inject Ok(())",
        "outer posted inject of 3",
        "inner posted inject of 3",
        "inner ended inject Err(UnknownKey)",
        "outer ended inject Err(UnknownKey)",
    ];
    assert_eq!(*diary.lock().unwrap(), expected);
}

#[test]
fn stats_counts_each_kind_and_finds_its_percentiles() {
    let mut pair = pair_with(BuiltinHook::Stats);
    let (buffer, slow) = (pair.buffer(&[7; 100]), Duration::from_millis(5));
    for round in 0..100 {
        pair.endpoint.post(Operation::put(&buffer, pair.remote.at(0))).unwrap();
        if round % 20 == 0 {
            pair.cluster.run_for(slow);
        }
        pair.endpoint.wait(slow).unwrap().unwrap().result.unwrap();
    }
    let misaligned = pair.endpoint.atomic(Atomic::Sum(1_u64), pair.remote.at(1)).unwrap_err();
    assert_eq!(misaligned.kind(), ErrorKind::Misaligned);

    let [puts, atomics] = pair.initiator.operation_statistics().unwrap()[..] else { panic!() };
    assert_eq!(
        (puts.kind, puts.count, puts.failures, puts.bytes),
        (OperationKind::Put, 100, 0, 10_000)
    );
    assert_eq!((atomics.count, atomics.failures, atomics.bytes), (1, 1, 0));
    let round_trip = Duration::from_micros(1)..Duration::from_micros(10);
    assert!(
        round_trip.contains(&puts.median) && round_trip.contains(&puts.percentile_90),
        "{puts:?}"
    );
    assert!((slow..slow * 102 / 100).contains(&puts.percentile_99), "{puts:?}");
    assert_eq!(pair.target.operation_statistics().unwrap(), []);
}

#[test]
fn check_reports_a_source_that_is_changed_in_flight_and_no_other_change() {
    let mut pair = pair_with(BuiltinHook::Check);
    let source = pair.initiator.allocate(64, Registration::new(Access::NONE).name("halo")).unwrap();
    for (offset, findings) in [(7, 0), (40, 0), (39, 1), (8, 1)] {
        pair.endpoint.post(Operation::put(source.slice(8..40), pair.remote.at(0)).quiet()).unwrap();
        source.write(offset, &[1]).unwrap();
        pair.endpoint.wait_until_idle().unwrap();
        source.write(20, &[offset as u8]).unwrap();
        assert_eq!(pair.initiator.findings().unwrap().len(), findings, "byte {offset}");
    }
    let finding = &pair.initiator.findings().unwrap()[0];
    assert_eq!((finding.kind, &*finding.region), (FindingKind::SourceChanged, "halo"));
    assert!(finding.caller.contains("hooks.rs") && finding.detail.contains("8..40"), "{finding}");
}

#[test]
fn check_reports_just_the_reads_and_atomic_writes_that_depend_on_an_unflushed_write() {
    for (script, is_mistake) in [
        ("put get", true),
        ("put wait get", true),
        ("put wait fetch", true),
        ("put flush get", true),
        ("put flush-half wait get", true),
        ("put publish", true),
        ("put wait publish", true),
        ("put flush-half publish", true),
        ("put flush put publish", true),
        ("put get-elsewhere", false),
        ("put flush wait get", false),
        ("put flush fence get", false),
        ("put flush publish publish", false),
        ("put-visible wait get publish", false),
        ("put chain wait get", false),
    ] {
        let mut pair = pair_with(BuiltinHook::Check);
        let (sink, remote) = (pair.buffer(&[0; 16]), &pair.remote);
        let put = Operation::inject(&[1; 16], remote.at(16));
        let steps = [Operation::flush(remote), Operation::atomic_write(1, remote.at(0))];
        for word in script.split(' ') {
            let operation = match word {
                "put" => put,
                "put-visible" => put.until_visible(),
                "get" => Operation::get(&sink, remote.at(24)),
                "get-elsewhere" => Operation::get(&sink, remote.at(32)),
                "fetch" => Operation::fetch_atomic(Atomic::Sum(1_u64), remote.at(16)),
                "flush" => steps[0],
                "flush-half" => Operation::flush(remote.range(..24)),
                "publish" => steps[1],
                "chain" => Operation::chain(remote, &steps),
                "wait" => {
                    pair.endpoint.wait_until_idle().unwrap();
                    continue;
                }
                _ => {
                    pair.endpoint.fence();
                    continue;
                }
            };
            pair.endpoint.post(operation).unwrap();
        }
        let kinds = pair.initiator.findings().unwrap().iter().map(|it| it.kind).collect::<Vec<_>>();
        assert_eq!(kinds, vec![FindingKind::UnflushedWrite; is_mistake.into()], "{script}");
    }
}

#[test]
fn hooks_see_messages_and_collectives_but_not_what_those_are_made_of() {
    let settings =
        Domain::builder().builtin_hook(BuiltinHook::Stats).builtin_hook(BuiltinHook::Check);
    let pair = Pair::with(1, Chip::Cassini1, &settings, 20_000);
    let (domains, source) = ([&pair.initiator, &pair.target], pair.buffer(&[1; 10_000]));
    let [sender, receiver] = domains.map(|domain| domain.messenger().unwrap());
    let peer = sender.connect(&pair.target.address()).unwrap();
    sender.post_send(Outgoing::new(&source, peer)).unwrap();
    source.write(9_999, &[2]).unwrap();
    receiver
        .receive(Incoming::new(&pair.region, Selector::plain()), Duration::from_secs(1))
        .unwrap();
    sender.wait(Duration::from_secs(1)).unwrap().unwrap().result.unwrap();
    assert_eq!(pair.initiator.findings().unwrap()[0].kind, FindingKind::SourceChanged);

    let members = Members::new(domains.map(Domain::address)).unwrap();
    let mut joinings = domains.map(|it| it.start_join(&members, JoinOptions::default()).unwrap());
    let mut groups = [None, None];
    while groups.iter().any(Option::is_none) {
        for (group, joining) in groups.iter_mut().zip(&mut joinings).filter(|(it, _)| it.is_none())
        {
            *group = joining.poll().unwrap();
        }
    }
    let mut groups = groups.map(Option::unwrap);
    groups[0].post(&Collective::allgather(&[1_u16])).unwrap();
    assert_eq!(groups[1].allgather(&[2_u16]).unwrap(), [1, 2]);
    let counted = pair.target.operation_statistics().unwrap();
    let counted = counted.iter().map(|it| (it.kind, it.count, it.bytes)).collect::<Vec<_>>();
    assert_eq!(counted, [(OperationKind::Receive, 1, 10_000), (OperationKind::Allgather, 1, 2)]);
}
