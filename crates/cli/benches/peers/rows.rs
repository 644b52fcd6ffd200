//! What is compared with what, and the targets.

use crate::cache::Users;
use crate::rma::{Contender, Measure, RingSetting};
use crate::run::{Run, Unit};
use crate::scale::Things;
use crate::software::Provider;

const SHM: [Provider; 2] = [Provider::Shm, Provider::ShmWithoutCma];

/// One ratio: the figure of `subject` divided by that of a reference in the same round.
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) subject: Run,
    /// One reference at each of its settings, of which the best in each round counts.
    pub(crate) references: Vec<Run>,
    pub(crate) reference_name: String,
    /// The worst ratio that will do: the highest for a time, and the lowest for a rate.
    pub(crate) must: Option<f64>,
    pub(crate) aim: Option<f64>,
}

impl Row {
    fn new(name: &str, title: &str, subject: Run) -> Self {
        let (name, title) = (name.into(), title.into());
        Self {
            name,
            title,
            subject,
            references: Vec::new(),
            reference_name: String::new(),
            must: None,
            aim: None,
        }
    }

    fn rma(group: &str, prefix: &str, measure: Measure, contender: Contender) -> Self {
        let (name, title) = measure.names();
        let title = if prefix.is_empty() { title.into() } else { format!("{prefix}: {title}") };
        Self::new(&format!("{group}/{name}"), &title, Run::Rma(measure, contender))
    }

    fn beside(mut self, reference: Run, name: &str) -> Self {
        self.references.push(reference);
        self.reference_name = name.into();
        self
    }

    fn beside_shm(self, run_on: impl Fn(Provider) -> Run) -> Self {
        SHM.into_iter().fold(self, |row, setting| row.beside(run_on(setting), "shm"))
    }

    fn must(self, ratio: f64) -> Self {
        Self { must: Some(ratio), ..self }
    }

    fn aim(self, ratio: f64) -> Self {
        Self { aim: Some(ratio), ..self }
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Run> {
        self.references.iter().copied().chain([self.subject])
    }

    pub(crate) fn listens_everywhere(&self) -> bool {
        matches!(self.subject, Run::Pingpong { .. })
    }
}

pub(crate) fn all() -> Vec<Row> {
    let large = [Measure::WriteBandwidth, Measure::ReadBandwidth];
    let writes = [Measure::WriteLatency, Measure::WriteBandwidth];
    let mut rows = Vec::new();
    rows.extend(Measure::ALL.map(beside_shm));
    rows.extend(Measure::ALL.map(beside_ucx));
    rows.extend(large.map(beside_ring));
    rows.extend(Measure::ALL.map(through_provider));
    rows.extend([pingpong("8", "8 bytes", 8), pingpong("1m", "1 MiB", 1 << 20)]);
    rows.extend(writes.map(over_tcp));
    rows.extend(writes.map(strict));
    rows.extend([
        tenfold("regions", "8-byte write, 10,000 regions", Things::Regions, 1000, "1,000"),
        tenfold("peers", "8-byte write, 20 peers", Things::Peers, 2, "2"),
        Row {
            name: "scale/many-peers".into(),
            ..tenfold("peers", "8-byte write, 100 peers", Things::Peers, 10, "10")
        },
        tenfold("receives", "Message and echo, 5,000 receives", Things::Receives, 500, "500"),
        two_threads("threads", "their own entries", Users::TwoThreads).must(1.8),
        two_threads("sharing", "the same entries", Users::TwoSharingThreads),
        cache_beside_ucx("1k", "1,024", 1024),
        cache_beside_ucx("512k", "524,288", 524_288),
        Row::new("log/append", "4 KiB append", Run::Append)
            .beside(Run::LocalAppend, "a local file")
            .must(1.2),
    ]);
    rows
}

/// The ratio of `measure`'s figures when the subject takes `times` as long.
fn slower(measure: Measure, times: f64) -> f64 {
    if measure.unit().is_time() { times } else { 1.0 / times }
}

fn beside_shm(measure: Measure) -> Row {
    Row::rma("shm", "", measure, Contender::Huygens)
        .beside_shm(|setting| Run::Rma(measure, Contender::Libfabric(setting)))
        .must(if measure == Measure::WriteRate { 2.0 } else { 1.0 })
}

fn beside_ucx(measure: Measure) -> Row {
    let row = Row::rma("ucx", "", measure, Contender::Huygens)
        .beside(Run::Rma(measure, Contender::Ucx), "UCX");
    match measure.unit() {
        Unit::Microseconds => row.aim(0.8),
        Unit::MillionsPerSecond => row.aim(1.5),
        Unit::GigabytesPerSecond => row,
    }
}

fn beside_ring(measure: Measure) -> Row {
    let row = Row::rma("ring", "", measure, Contender::Huygens).aim(0.9);
    let beside =
        |row: Row, setting| row.beside(Run::Rma(measure, Contender::Ring(setting)), "bare ring");
    RingSetting::ALL.into_iter().fold(row, beside)
}

fn through_provider(measure: Measure) -> Row {
    Row::rma("provider", "Provider", measure, Contender::Libfabric(Provider::Huygens))
        .beside(Run::Rma(measure, Contender::Huygens), "our API")
        .must(if measure.unit().is_time() { 1.15 } else { 0.85 })
}

fn pingpong(name: &str, size: &str, bytes: u32) -> Row {
    let run_on = |provider| Run::Pingpong { bytes, provider };
    Row::new(
        &format!("pingpong/{name}"),
        &format!("fi_pingpong, {size}"),
        run_on(Provider::Huygens),
    )
    .beside_shm(run_on)
    .must(1.25)
    .aim(1.0)
}

fn over_tcp(measure: Measure) -> Row {
    Row::rma("tcp", "TCP cable", measure, Contender::TcpCable)
        .beside(Run::Rma(measure, Contender::Libfabric(Provider::Tcp)), "libfabric's tcp")
        .must(slower(measure, 1.2))
        .aim(1.0)
}

fn strict(measure: Measure) -> Row {
    Row::rma("strict", "Strict mode", measure, Contender::Strict)
        .beside(Run::Rma(measure, Contender::Huygens), "`sim`")
        .must(slower(measure, 20.0))
        .aim(slower(measure, 5.0))
}

fn tenfold(name: &str, title: &str, things: Things, few: usize, in_words: &str) -> Row {
    Row::new(&format!("scale/{name}"), title, Run::Scale(things, 10 * few))
        .beside(Run::Scale(things, few), &format!("{in_words} {name}"))
        .must(1.5)
}

fn two_threads(name: &str, entries: &str, users: Users) -> Row {
    // Each thread picks from 1,024.
    let (count, alone) = match users {
        Users::TwoThreads => (2048, Users::OneOfTwoThreads),
        _ => (1024, Users::OneThread),
    };
    let by = |users| Run::CacheHit { entries: count, users };
    Row::new(
        &format!("cache/{name}"),
        &format!("Cache hits of two threads on {entries}"),
        by(users),
    )
    .beside(by(alone), "one thread")
}

fn cache_beside_ucx(name: &str, in_words: &str, entries: usize) -> Row {
    let by = |users| Run::CacheHit { entries, users };
    Row::new(
        &format!("cache/{name}"),
        &format!("Cache hits, {in_words} entries"),
        by(Users::OneThread),
    )
    .beside(by(Users::Ucx), "UCX")
    .must(1.0)
}
