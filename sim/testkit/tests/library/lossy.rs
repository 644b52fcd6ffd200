//! A fabric that loses, reorders and duplicates packets, under atomics, ordered data and the log.

use std::time::Duration;

use huygens::log::{LogReader, LogServer, LogWriter};
use huygens::{Access, Atomic, Chip, Domain, Error, Level, Operation, RegionDescriptor};
use huygens_sim_testkit::{Cluster, FaultCounts, Faults, Machine, Node};

use crate::{contents, pattern};

const CLIENTS: u64 = 2;
const ROUNDS: u64 = 6;
/// Three packets.
const BLOCK_BYTES: usize = 4200;
/// The shared counter comes first. Then each client has a word and a block.
const LANE_BYTES: u64 = 8 + BLOCK_BYTES as u64;
const RECORDS: usize = 4;
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, PartialEq)]
struct Tally {
    faults: FaultCounts,
    resent: u64,
    suppressed: u64,
    elapsed: Duration,
}

/// Posts all its rounds at once. Each adds to the counter, swaps its number into a word, and
/// overwrites all but a step of the last one's block, so that only the right order leaves a
/// staircase. Gives what the additions fetched.
fn pipeline(client: &Node, shared: &RegionDescriptor, lane: u64) -> Result<Vec<u64>, Error> {
    let (remote, mut endpoint) = (client.connect(shared)?, client.endpoint()?);
    let (word, block) = (remote.at(8 + lane * LANE_BYTES), 16 + lane * LANE_BYTES);
    let mut staircase = [0; BLOCK_BYTES];
    for round in 0..ROUNDS {
        let stair = &mut staircase[round as usize..];
        stair.fill(round as u8 + 1);
        let source = client.register(stair.to_vec(), Access::NONE)?;
        let put = Operation::put(&source, remote.at(block + round));
        endpoint.post(Operation::fetch_atomic(Atomic::Sum(1_u64), remote.at(0)))?;
        endpoint.post(Operation::fetch_atomic(Atomic::Swap(round + 1), word))?;
        // Half of the writes free their buffer when they are sent, so the NIC has to keep a copy.
        endpoint.post(if round % 2 == 0 { put } else { put.until(Level::Inject) })?;
    }
    let sink = client.allocate(BLOCK_BYTES, Access::NONE)?;
    endpoint.fence();
    endpoint.get(&sink, remote.at(block))?;
    endpoint.wait_until_idle()?;
    let mut completions = Vec::new();
    while let Some(completion) = endpoint.poll()? {
        completions.push((completion.id, completion.fetched::<u64>()));
        completion.result?;
    }
    completions.sort_unstable();
    assert_eq!(completions.len() as u64, 3 * ROUNDS, "each operation completes once");
    let fetched = |place| completions.iter().skip(place).step_by(3).map(|it| it.1.unwrap());
    assert!(fetched(1).eq(0..ROUNDS), "the swaps ran in order");
    assert!(contents(&sink) == staircase, "the puts landed in order");
    Ok(fetched(0).collect())
}

fn run(seed: u64, has_retry_handler: bool) -> Result<Tally, Failure> {
    let mut cluster = Cluster::new(seed);
    cluster.set_burst_packets(if seed.is_multiple_of(3) { 2 } else { 1 });
    cluster.set_faults(&Faults::none().loss(0.05).reordering(0.05).duplication(0.05));
    let machine = Machine::default()
        .settings(Domain::builder().peer_timeout(PEER_TIMEOUT))
        .chip(Chip::ALL[seed as usize % 2]);
    let server = cluster.start(&machine)?;
    let clients = [cluster.start(&machine)?, cluster.start(&machine)?];
    let nodes = [&server, &clients[0], &clients[1]];
    if !has_retry_handler {
        nodes.into_iter().for_each(Node::stop_retry_handler);
    }

    let shared = server.allocate((8 + CLIENTS * LANE_BYTES) as usize, Access::VOLATILE)?;
    let descriptor = shared.descriptor();
    let pipelines: Vec<_> = (0..)
        .zip(&clients)
        .map(|(lane, client)| client.spawn(move |client| pipeline(&client, &descriptor, lane)))
        .collect();
    let mut log = LogServer::open_or_create(&server, "log", 1 << 16)?;
    let address = log.address();
    let writer = clients[0].spawn(move |client| {
        let mut writer = LogWriter::connect(&client, &address)?;
        (0..RECORDS).try_for_each(|record| writer.append(&pattern(900 * record)).map(drop))
    });
    log.admit(PEER_TIMEOUT)?;

    let mut fetched = Vec::new();
    for pipeline in pipelines {
        fetched.extend(pipeline.join().unwrap()?);
    }
    fetched.sort_unstable();
    assert!(fetched.into_iter().eq(0..CLIENTS * ROUNDS), "each addition saw its own value");
    writer.join().unwrap()?;
    // Copies that are still under way get their chance to do harm.
    cluster.run_for(Duration::from_micros(100));
    assert_eq!(shared.load_u64(0)?, CLIENTS * ROUNDS);

    let sum = |name| nodes.iter().map(|node| node.telemetry().unwrap()[name]).sum();
    let (resent, suppressed) = (sum("retry_srb_requests"), sum("trs_hit_on_req"));
    let faults = cluster.fault_counts();
    server.cut_power();
    let stored = LogReader::from_bytes(server.persistent_bytes("log").unwrap())?;
    let stored: Vec<_> = stored.map(|record| record.unwrap().bytes).collect();
    assert!(stored.into_iter().eq((0..RECORDS).map(|record| pattern(900 * record))));
    Ok(Tally { faults, resent, suppressed, elapsed: cluster.elapsed() })
}

#[test]
fn totals_order_and_the_log_survive_loss_reordering_and_duplication() {
    let seeds = if std::env::var_os("HUYGENS_SOAK").is_some() { 20_000 } else { 1000 };
    let (mut faults, mut resent, mut suppressed) = (FaultCounts::default(), 0, 0);
    for seed in 0..seeds {
        let tally = run(seed, true).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(tally.faults.lost > 0 && tally.resent > 0, "seed {seed}: {tally:?}");
        faults = faults + tally.faults;
        (resent, suppressed) = (resent + tally.resent, suppressed + tally.suppressed);
    }
    println!("{seeds} seeds: {faults:?}, {resent} resent, {suppressed} repeats suppressed");
    for count in [faults.lost, faults.reordered, faults.duplicated, suppressed] {
        assert!(count > seeds);
    }
}

#[test]
fn the_same_fails_with_the_retry_handler_off() {
    for seed in 0..5 {
        let error = run(seed, false).unwrap_err();
        let kind = error.downcast_ref::<Error>().map(Error::kind);
        assert_eq!(kind, Some(huygens::ErrorKind::TimedOut), "seed {seed}: {error}");
    }
}

#[test]
fn a_seed_repeats_its_faults() {
    let [first, again, other] = [5, 5, 11].map(|seed| run(seed, true).unwrap());
    assert_eq!(first, again);
    assert_ne!(first, other);
}
