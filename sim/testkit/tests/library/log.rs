//! The durable log: admission, recovery, limits and damage.

use std::collections::BTreeSet;
use std::time::Duration;

use huygens::log::{LogAddress, LogReader, LogServer, LogWriter};
use huygens::{Error, ErrorKind, Operation, Platform};
use huygens_sim_testkit::{Cluster, Links, Machine, Node, Packet};

use crate::{PLATFORMS, pattern};

const LOG_BYTES: u64 = 64 << 10;
const MICROSECOND: Duration = Duration::from_micros(1);
/// Format 1, which every later version must open.
const SAMPLE: &[u8] = include_bytes!("../../../../fixtures/log-v1.log");

struct Rig {
    client: Node,
    server: Node,
    cluster: Cluster,
}

impl Rig {
    fn new(platform: Platform, seed: u64) -> Self {
        let (mut cluster, machine) = (Cluster::new(seed), Machine::default().platform(platform));
        let [client, server] = [(); 2].map(|()| cluster.start(&machine).unwrap());
        Self { client, server, cluster }
    }

    fn serve(&self) -> LogAddress {
        let mut log = LogServer::open_or_create(&self.server, "log", LOG_BYTES).unwrap();
        let address = log.address();
        self.server.spawn(move |_| while log.admit(Duration::MAX).is_ok() {});
        address.to_string().parse().unwrap()
    }

    fn writer(&self) -> LogWriter {
        LogWriter::connect(&self.client, &self.serve()).unwrap()
    }

    /// The epoch and the bytes of each record on the media.
    fn durable(&self) -> Vec<(u64, Vec<u8>)> {
        let records = LogReader::from_bytes(self.server.persistent_bytes("log").unwrap()).unwrap();
        records.map(|record| record.map(|it| (it.epoch, it.bytes)).unwrap()).collect()
    }
}

#[test]
fn counted_at_the_switch_an_append_takes_one_round_trip() {
    const LATENCY: Duration = Duration::from_micros(200);
    for platform in PLATFORMS {
        let rig = Rig::new(platform, 0);
        let mut writer = rig.writer();
        let mut links = Links::default();
        (links.latency, links.jitter) = (LATENCY, Duration::ZERO);
        rig.cluster.run_for(LATENCY);
        rig.cluster.set_links(links);
        rig.cluster.start_trace();
        let start = rig.cluster.elapsed();
        writer.append(&pattern(4096)).unwrap();
        let (end, trace) = (rig.cluster.elapsed(), rig.cluster.take_trace());
        let arrived = trace.iter().filter(|packet| packet.arrival() <= end);
        let mut senders: Vec<_> = arrived.map(Packet::sender).collect();
        senders.dedup();
        assert_eq!(senders, [rig.client.id(), rig.server.id()], "{platform}");
        assert!(end < start + 2 * LATENCY + 10 * MICROSECOND, "{platform}");
        assert_eq!(rig.durable(), [(1, pattern(4096))]);
    }
}

#[test]
fn a_group_of_records_takes_two_syncs() {
    let rig = Rig::new(Platform::File, 0);
    let mut writer = rig.writer();
    let syncs = || rig.cluster.timeline().matches("is synced").count();
    let before = syncs();
    assert_eq!(writer.commit().unwrap(), 1..1);
    for length in 0..200 {
        assert_eq!(writer.push(&pattern(length)).unwrap(), length as u64 + 1);
    }
    assert_eq!(writer.commit().unwrap(), 1..201);
    assert_eq!(syncs() - before, 2);
    assert!(rig.durable().into_iter().eq((0..200).map(|length| (1, pattern(length)))));
}

#[test]
fn a_new_writer_shuts_the_old_one_out_at_any_moment_of_its_commit() {
    let mut outcomes = BTreeSet::new();
    for (seed, platform) in (0..90).zip(PLATFORMS.into_iter().cycle()) {
        let rig = Rig::new(platform, seed);
        let address = rig.serve();
        let mut old = LogWriter::connect(&rig.client, &address).unwrap();
        let old = rig.client.spawn(move |client| {
            client.sleep(Duration::from_nanos(30 * seed));
            let outcome = old.append(&pattern(9000)).map_err(|error| error.kind());
            client.sleep(100 * MICROSECOND);
            (outcome, old.append(b"late").unwrap_err().kind())
        });
        rig.cluster.run_for(Duration::from_nanos(4000 - 44 * seed));
        let mut new = LogWriter::connect(&rig.client, &address).unwrap();
        let inherited = new.committed();
        assert_eq!(rig.durable().len() as u64, inherited, "what it is told is persistent");
        assert_eq!(new.append(b"new").unwrap(), inherited + 1);
        let (outcome, late) = old.join().unwrap();
        assert_eq!(late, ErrorKind::UnknownKey);
        assert!(outcome.is_err() || inherited == 1);
        let expected = [(1, pattern(9000)), (2, b"new".into())];
        assert!(rig.durable() == expected[1 - inherited as usize..]);
        outcomes.insert((outcome.is_ok(), inherited));
    }
    assert_eq!(outcomes, [(false, 0), (false, 1), (true, 1)].into());
}

#[test]
fn opening_persists_a_tail_that_a_killed_server_left_in_the_cache() {
    for platform in [Platform::Cached, Platform::File] {
        let mut rig = Rig::new(platform, 0);
        let mut writer = rig.writer();
        rig.client.spawn(move |_| writer.append(b"one"));
        while LogReader::open_in(&rig.server, "log").unwrap().count() == 0 {
            rig.cluster.run_for(Duration::from_nanos(100));
        }
        rig.server = rig.server.restart().unwrap();
        assert_eq!(rig.durable(), []);
        assert_eq!(LogServer::open(&rig.server, "log").unwrap().recovered().records, 1);
        assert_eq!(rig.durable(), [(1, b"one".into())]);
    }
}

#[test]
fn a_tail_does_not_fit_the_records_that_an_earlier_writer_left_behind_it() {
    let rig = Rig::new(Platform::Steered, 0);
    let address = rig.serve();
    let [first, second] = [b"old", b"new"].map(|record| {
        let mut writer = LogWriter::connect(&rig.client, &address).unwrap();
        writer.push(record).unwrap();
        writer.commit_by(|batch, endpoint| {
            let half = match record {
                b"old" => Operation::put(batch.records, batch.region.at(batch.range.start)),
                _ => Operation::atomic_write(batch.tail, batch.region.at(0)),
            };
            endpoint.run(half.until_visible()).map(drop)
        })
    });
    first.and(second).unwrap();
    let error = LogReader::open_in(&rig.server, "log").unwrap().check().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
}

#[test]
fn a_full_log_refuses_the_record_and_keeps_the_rest() {
    let rig = Rig::new(Platform::File, 0);
    let mut writer = rig.writer();
    let length = writer.room() as usize - 2 * 16;
    writer.push(&pattern(length)).unwrap();
    let error = writer.push(b"x").unwrap_err();
    assert!(error.kind() == ErrorKind::Exhausted && error.to_string().contains("full"), "{error}");
    assert_eq!((writer.append(b"").unwrap(), writer.room()), (2, 0));
    assert!(rig.durable() == [(1, pattern(length)), (1, Vec::new())]);
}

#[test]
fn a_writer_whose_commit_failed_must_connect_again() {
    let rig = Rig::new(Platform::File, 0);
    let mut writer = rig.writer();
    rig.server.fail_syncs(Some(5));
    assert_eq!(writer.append(b"one").unwrap_err().kind(), ErrorKind::Storage);
    assert!(writer.append(b"two").unwrap_err().to_string().contains("connect"));
    assert_eq!(rig.durable(), []);
}

#[test]
fn a_server_that_admits_nobody_is_given_up_on() {
    let rig = Rig::new(Platform::File, 0);
    let log = LogServer::open_or_create(&rig.server, "log", LOG_BYTES).unwrap();
    let error = LogWriter::connect(&rig.client, &log.address()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
}

#[test]
fn a_blank_device_becomes_a_log_wherever_the_power_fails() {
    for seed in 0..60 {
        let mut rig = Rig::new(Platform::Cached, seed);
        rig.server.install("log", &[0; 16384]).unwrap();
        rig.server.spawn(|server| LogServer::open_or_create(&server, "log", 0).map(drop));
        rig.cluster.run_for(Duration::from_nanos(20 * seed));
        rig.server.cut_power();
        rig.server = rig.server.restart().unwrap();
        assert_eq!(rig.writer().append(b"one").unwrap(), 1);
    }
    let rig = Rig::new(Platform::Cached, 0);
    rig.server.install("log", &[&vec![0; 100_000][..], b"precious"].concat()).unwrap();
    let error = LogServer::open_or_create(&rig.server, "log", 0).unwrap_err();
    assert!(error.to_string().contains("not a Huygens log"), "{error}");
}

#[test]
fn the_sample_of_format_1_opens_and_takes_more() {
    let rig = Rig::new(Platform::File, 0);
    rig.server.install("log", SAMPLE).unwrap();
    assert_eq!(rig.writer().append(b"more").unwrap(), 5);
    let records = [(1, "first"), (1, ""), (2, "a second writer"), (2, "Grüße"), (3, "more")];
    assert_eq!(rig.durable(), records.map(|(epoch, text)| (epoch, text.into())));
}

#[test]
fn any_changed_bit_or_length_is_noticed() {
    let check = |bytes: Vec<u8>| LogReader::from_bytes(bytes).and_then(|mut it| it.check());
    let used = 4096 + check(SAMPLE.into()).unwrap().used_bytes as usize;
    for at in 0..used {
        for bit in 0..8 {
            let mut bytes = SAMPLE.to_vec();
            bytes[at] ^= 1 << bit;
            let kind = check(bytes).err().as_ref().map(Error::kind);
            let is_label = at < 12 && kind == Some(ErrorKind::InvalidInput);
            assert!(is_label || kind == Some(ErrorKind::Damaged), "bit {bit} of byte {at}");
        }
    }
    let mut zeroed = SAMPLE.to_vec();
    zeroed[4088..4096].fill(0);
    check(zeroed).unwrap_err();
    for length in (0..SAMPLE.len()).chain([SAMPLE.len() + 1]) {
        check(SAMPLE.iter().copied().chain([0]).take(length).collect()).unwrap_err();
    }
}
