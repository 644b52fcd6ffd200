//! Completion levels, flushes and verifies, against what the host model holds at each stage.

use std::time::Duration;

use huygens::{
    Access, Algorithm, Atomic, Chip, Domain, Endpoint, ErrorKind, Level, Operation,
    PersistentMemory, Platform, Region, Registration, RemoteRegion, Translation,
};
use huygens_sim_testkit::{Cluster, Machine, Node};

use crate::{PLATFORMS, contents, pattern};

pub(crate) const BYTES: usize = 1 << 20;
const DISK_FULL: i32 = 28;

/// A client, and a server that gives it a persistent region.
pub(crate) struct Rig {
    pub(crate) endpoint: Endpoint,
    pub(crate) remote: RemoteRegion,
    /// Holds [`pattern`].
    pub(crate) source: Region,
    pub(crate) region: Region,
    pub(crate) memory: PersistentMemory,
    pub(crate) client: Node,
    pub(crate) server: Node,
    pub(crate) cluster: Cluster,
}

/// Only a flush makes a write visible soon.
pub(crate) fn machine(platform: Platform) -> Machine {
    Machine::default()
        .platform(platform)
        .posting_delay(Duration::from_millis(500))
        .two_channels(true)
}

impl Rig {
    pub(crate) fn new(platform: Platform) -> Self {
        Self::with(&machine(platform), Access::all())
    }

    pub(crate) fn with(machine: &Machine, how: impl Into<Registration>) -> Self {
        let mut cluster = Cluster::new(1);
        let [client, server] = [(); 2].map(|()| cluster.start(machine).unwrap());
        let memory = server.create_persistent("data", BYTES as u64).unwrap();
        let region = server.register_persistent(&memory, how).unwrap();
        Self {
            endpoint: client.endpoint().unwrap(),
            remote: client.connect(&region.descriptor()).unwrap(),
            source: client.register(pattern(BYTES), Access::NONE).unwrap(),
            region,
            memory,
            client,
            server,
            cluster,
        }
    }

    pub(crate) fn media(&self) -> Vec<u8> {
        self.server.persistent_bytes("data").unwrap()
    }

    /// Puts the pattern's first bytes at `offset`, and waits only for the target's NIC.
    fn put(&mut self, length: usize, offset: u64) {
        let put = Operation::put(self.source.slice(..length), self.remote.at(offset));
        drop(self.endpoint.run(put).unwrap());
    }
}

#[test]
fn each_level_completes_at_its_own_stage() {
    for platform in PLATFORMS {
        let is_steered = platform == Platform::Steered;
        for (level, expected) in [
            (Level::Inject, [false, false, false]),
            (Level::Transmit, [true, false, false]),
            (Level::Delivery, [true, true, is_steered]),
            (Level::Commit, [true, true, true]),
        ] {
            for kind in 0..4 {
                let mut rig = Rig::new(platform);
                let (bytes, place) = (pattern(8), rig.remote.at(64));
                let word = u64::from_le_bytes(bytes.clone().try_into().unwrap());
                let writes = [
                    Operation::put(rig.source.slice(..8), place),
                    Operation::inject(&bytes, place),
                    Operation::atomic(Atomic::Sum(word), place),
                    Operation::atomic_write(word, place),
                ];
                let start = rig.cluster.elapsed();
                drop(rig.endpoint.run(writes[kind].until(level)).unwrap());
                let has_travelled = rig.cluster.elapsed() > start + Duration::from_micros(1);
                let is_visible = rig.region.load_u64(64).unwrap() == word;
                let found = [has_travelled, is_visible, rig.media()[64..72] == bytes];
                assert_eq!(found, expected, "{platform}, {level:?}, write {kind}");
            }
        }
    }
}

#[test]
fn a_persistent_flush_covers_its_range_or_the_whole_region() {
    for platform in PLATFORMS {
        let mut rig = Rig::new(platform);
        rig.put(600_000, 3);
        rig.put(5000, 700_000);
        rig.endpoint.persist(rig.remote.range(3..600_003)).unwrap();
        assert!(rig.media()[3..600_003] == pattern(600_000), "{platform}");
        assert_eq!(rig.media()[700_000] != 0, platform == Platform::Steered);
        rig.endpoint.persist(&rig.remote).unwrap();
        assert!(rig.media() == contents(&rig.region) && rig.media()[700_000] != 0, "{platform}");
    }
}

#[test]
fn steering_works_under_every_translation() {
    for translation in [Translation::PassThrough, Translation::OnDemand, Translation::Ats] {
        let settings = Domain::builder().translation(translation);
        let machine = machine(Platform::Steered).chip(Chip::Cassini2).settings(settings);
        let mut rig = Rig::with(&machine, Access::all());
        rig.put(10_000, 4000);
        rig.endpoint.persist(&rig.remote).unwrap();
        assert!(rig.media()[4000..14_000] == pattern(10_000), "{translation:?}");
    }
}

#[test]
fn sync_covers_every_earlier_write_and_reports_one_that_failed() {
    for platform in PLATFORMS {
        let mut rig = Rig::new(platform);
        let memory = rig.server.create_persistent("other", 4096).unwrap();
        let other = rig.server.register_persistent(&memory, Access::all()).unwrap();
        let second = rig.client.connect(&other.descriptor().with_length(8192)).unwrap();
        let publish = [Operation::atomic_write(9, rig.remote.at(0))];
        for write in [
            Operation::put(rig.source.slice(..9000), rig.remote.at(100)),
            Operation::inject(b"second", second.at(4000)),
            Operation::chain(&rig.remote, &publish),
        ] {
            rig.endpoint.post(write.quiet()).unwrap();
        }
        rig.endpoint.sync().unwrap();
        assert!(rig.media()[100..9100] == pattern(9000) && rig.media()[0] == 9, "{platform}");
        assert_eq!(&rig.server.persistent_bytes("other").unwrap()[4000..4006], b"second");

        rig.endpoint.post(Operation::inject(b"outside", second.at(5000))).unwrap();
        assert_eq!(rig.endpoint.sync().unwrap_err().kind(), ErrorKind::OutOfBounds);
        rig.endpoint.sync().unwrap();
    }
}

#[test]
fn ordinary_memory_is_never_said_to_persist() {
    let mut rig = Rig::new(Platform::Cached);
    assert_eq!(rig.server.allocate(8, Access::all()).unwrap_err().kind(), ErrorKind::InvalidInput);
    let region = rig.server.allocate(8, Access::VOLATILE).unwrap();
    for claimed in [Access::VOLATILE, Access::all()] {
        let remote = rig.client.connect(&region.descriptor().with_access(claimed)).unwrap();
        rig.endpoint.inject(b"gone", remote.at(0)).unwrap();
        assert_eq!(rig.endpoint.sync().unwrap_err().kind(), ErrorKind::AccessDenied);
        assert_eq!(rig.endpoint.persist(&remote).unwrap_err().kind(), ErrorKind::AccessDenied);
    }
}

#[test]
fn flushing_persisting_and_verifying_each_need_their_own_right() {
    let rights = [Access::REMOTE_FLUSH, Access::REMOTE_PERSIST, Access::REMOTE_VERIFY];
    for given in rights {
        let mut rig = Rig::with(&machine(Platform::Cached), Access::REMOTE_WRITE | given);
        let forged = rig.region.descriptor().with_access(Access::all());
        // The initiator refuses the first, and the agent the second.
        for remote in [rig.remote, rig.client.connect(&forged).unwrap()] {
            let steps = [
                Operation::flush(&remote),
                Operation::persist(&remote),
                Operation::digest(&remote, Algorithm::Crc32c),
            ];
            for (step, needs) in steps.into_iter().zip(rights) {
                let refusal = rig.endpoint.run(Operation::chain(&remote, &[step])).err();
                let expected = (needs != given).then_some(ErrorKind::AccessDenied);
                assert_eq!(refusal.map(|it| it.kind()), expected, "{needs:?} with {given:?}");
            }
        }
    }
}

#[test]
fn a_verify_sees_what_is_stored() {
    let data = pattern(600_000);
    for platform in PLATFORMS {
        for algorithm in [Algorithm::Crc32c, Algorithm::Sha256] {
            let mut rig = Rig::new(platform);
            rig.put(data.len(), 5);
            let range = rig.remote.range(5..600_005);
            let stored =
                if platform == Platform::File { vec![0; data.len()] } else { data.clone() };
            assert_eq!(rig.endpoint.digest(range, algorithm).unwrap(), algorithm.digest(&stored));
            rig.endpoint.persist(range).unwrap();
            rig.endpoint.verify(range, algorithm.digest(&data)).unwrap();
            rig.endpoint.verify(rig.remote.range(9..9), algorithm.digest(&[])).unwrap();
            let error = rig.endpoint.verify(range, algorithm.digest(b"other")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch);
            assert!(error.to_string().contains(&algorithm.digest(&data).to_string()), "{error}");
        }
    }
}

#[test]
fn a_failed_sync_fails_every_later_flush_of_that_memory() {
    let mut rig = Rig::new(Platform::File);
    rig.put(100, 0);
    rig.server.fail_syncs(Some(DISK_FULL));
    let error = rig.endpoint.persist(&rig.remote).unwrap_err();
    assert!(error.to_string().contains("No space left"), "{error}");
    rig.server.fail_syncs(None);
    let steps = [Operation::atomic_write(1, rig.remote.at(512)).until(Level::Commit)];
    for error in [
        rig.endpoint.persist(rig.remote.range(4096..4104)).unwrap_err(),
        rig.endpoint.run(Operation::chain(&rig.remote, &steps)).unwrap_err(),
        rig.memory.persist(..).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Storage);
    }
    assert_eq!(rig.region.load_u64(512).unwrap(), 0);
}

#[test]
fn a_slow_sync_holds_up_neither_reads_nor_other_regions() {
    let slow = machine(Platform::File).storage_step(Duration::from_millis(100));
    let mut rig = Rig::with(&slow, Access::all());
    let other = rig.server.allocate(8, Access::VOLATILE).unwrap();
    let second = rig.client.connect(&other.descriptor()).unwrap();
    let mut bystander = rig.client.endpoint().unwrap();
    for _ in 0..4 {
        rig.endpoint.post(Operation::persist(rig.remote.range(..8))).unwrap();
    }
    bystander.get(rig.source.slice(..8), rig.remote.at(0)).unwrap();
    bystander.inject(b"write", rig.remote.at(0)).unwrap();
    assert!(rig.cluster.elapsed() < Duration::from_millis(1));
    bystander.verify(&second, Algorithm::Crc32c.digest(&[0; 8])).unwrap();
    assert!(rig.endpoint.poll().unwrap().is_none() || rig.endpoint.in_flight() >= 3);
    rig.endpoint.wait_until_idle().unwrap();
    assert!(rig.cluster.elapsed() >= Duration::from_millis(400));
}

#[test]
fn sync_covers_a_write_that_was_waiting_for_a_counter_when_a_flush_passed_it() {
    let mut rig = Rig::new(Platform::Steered);
    let go = rig.client.counter().unwrap();
    let put = Operation::put(rig.source.slice(..4096), rig.remote.at(0));
    rig.endpoint.post(put.after(&go, 1).quiet()).unwrap();
    drop(rig.endpoint.run(Operation::persist(&rig.remote)).unwrap());
    let _starter = rig.client.spawn(move |client| {
        client.sleep(Duration::from_millis(1));
        go.add(1).unwrap();
    });
    rig.endpoint.sync().unwrap();
    assert!(rig.media()[..4096] == pattern(4096));
}
