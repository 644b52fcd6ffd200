//! One seed of the crash test.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use huygens::log::{LogAddress, LogReader, LogServer, LogWriter, Record};
use huygens::{Access, Error, ErrorKind};
use rand::rngs::ChaCha8Rng;
use rand::{Rng, RngExt, SeedableRng};

use super::{CrashTest, Protocol, Verdict};
use crate::{BoxedError, Cluster, Machine, Node};

const PATH: &str = "log";
const LOG_BYTES: u64 = 128 << 10;
/// The next mishap comes within this, which is time for admission and a few commits.
const LONGEST_CALM: Duration = Duration::from_micros(45);
/// An answer that left before a mishap has arrived after this.
const LAST_ANSWER: Duration = Duration::from_micros(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mishap {
    PowerCut,
    Kill,
    /// Another writer connects while the old one goes on.
    Takeover,
}

/// What those outside the server know.
#[derive(Debug, Default)]
struct Witness {
    /// Each record that was pushed: its number, epoch and bytes.
    pushed: Vec<(u64, u64, Vec<u8>)>,
    /// The number and the epoch of each that was acknowledged.
    acknowledged: Vec<(u64, u64)>,
    /// The most records that a server has said it recovered.
    recovered: u64,
    /// The epochs that were given out.
    epochs: Vec<u64>,
    /// Of the latest writer.
    is_committing: bool,
    /// A failure that no mishap excuses.
    complaint: Option<String>,
}

struct Story {
    protocol: Protocol,
    random: ChaCha8Rng,
    witness: Rc<RefCell<Witness>>,
    cuts_mid_chain: u64,
    client: Node,
    server: Node,
    cluster: Cluster,
}

pub(super) fn play(test: CrashTest, seed: u64) -> Result<Verdict, BoxedError> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    // The cluster has the same seed, and must not draw the same numbers.
    random.set_stream(1);
    let machine = (Machine::default().platform(test.platform))
        .two_channels(test.two_channels.unwrap_or(random.random()))
        .relaxed_ordering(test.relaxed_ordering.unwrap_or(random.random()));
    let mut cluster = Cluster::new(seed);
    let (client, server) = (cluster.start(&machine)?, cluster.start(&machine)?);
    let (protocol, witness) = (test.protocol, Rc::default());
    let mut story = Story { protocol, random, witness, cuts_mid_chain: 0, client, server, cluster };
    let violation = match story.unfold() {
        Ok(()) => None,
        Err(error) => Some(error.downcast::<Violation>()?.0),
    };
    let records_acknowledged = story.witness.borrow().acknowledged.len() as u64;
    let timeline = violation.as_ref().map(|_| story.cluster.timeline()).unwrap_or_default();
    Ok(Verdict { violation, records_acknowledged, cuts_mid_chain: story.cuts_mid_chain, timeline })
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Violation(String);

impl Story {
    fn unfold(&mut self) -> Result<(), BoxedError> {
        let mut address = self.serve()?;
        for _ in 0..self.random.random_range(0..=2) {
            let mishap = [Mishap::PowerCut, Mishap::Kill, Mishap::Takeover];
            let mishap = mishap[self.random.random_range(0..mishap.len())];
            self.write_until(mishap, address)?;
            if mishap != Mishap::Takeover {
                self.server = self.server.restart()?;
                address = self.serve()?;
            }
        }
        self.write_until(Mishap::PowerCut, address)
    }

    /// Opens the log, and leaves a task to admit its writers.
    fn serve(&mut self) -> Result<LogAddress, BoxedError> {
        let opened = LogServer::open_or_create(&self.server, PATH, LOG_BYTES);
        let mut log = opened.map_err(|error| -> BoxedError {
            if error.kind() == ErrorKind::Damaged {
                Violation(error.to_string()).into()
            } else {
                error.into()
            }
        })?;
        let (address, witness) = (log.address(), Rc::clone(&self.witness));
        self.server.spawn(move |server| {
            loop {
                let records = log.recovered().records;
                server.note(format_args!("the log has recovered {records} records"));
                witness.borrow_mut().note_recovery(records);
                if let Err(error) = log.admit(Duration::MAX) {
                    return witness.borrow_mut().complain(format!("admission failed: {error}"));
                }
            }
        });
        Ok(address)
    }

    fn write_until(&mut self, mishap: Mishap, address: LogAddress) -> Result<(), BoxedError> {
        let writer = Writer {
            protocol: self.protocol,
            random: ChaCha8Rng::seed_from_u64(self.random.next_u64()),
            witness: Rc::clone(&self.witness),
        };
        self.client.spawn(move |client| writer.run(&client, &address));
        self.cluster.run_for(self.random.random_range(Duration::ZERO..LONGEST_CALM));
        match mishap {
            Mishap::Takeover => return Ok(()),
            Mishap::Kill => self.server.kill(),
            Mishap::PowerCut => drop(self.server.cut_power()),
        }
        let was_committing = std::mem::take(&mut self.witness.borrow_mut().is_committing);
        let acknowledged = self.witness.borrow().acknowledged.len();
        self.cluster.run_for(LAST_ANSWER);
        let witness = self.witness.borrow();
        if let Some(complaint) = &witness.complaint {
            return Err(Violation(complaint.clone()).into());
        }
        if mishap == Mishap::PowerCut {
            let is_unanswered = was_committing && witness.acknowledged.len() == acknowledged;
            self.cuts_mid_chain += u64::from(is_unanswered);
            witness.judge(self.server.persistent_bytes(PATH).unwrap_or_default())?;
        }
        Ok(())
    }
}

impl Witness {
    fn complain(&mut self, complaint: String) {
        self.complaint.get_or_insert(complaint);
    }

    fn note_recovery(&mut self, records: u64) {
        self.recovered = self.recovered.max(records);
    }

    fn note_epoch(&mut self, epoch: u64) {
        if self.epochs.contains(&epoch) {
            self.complain(format!("two writers were given epoch {epoch}"));
        }
        self.epochs.push(epoch);
    }

    fn judge(&self, media: Vec<u8>) -> Result<(), Violation> {
        let found = LogReader::from_bytes(media).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let found =
            found.map_err(|error| Violation(format!("the tail points at torn data ({error})")))?;
        let was_pushed = |record: &&Record| {
            let mut pushed = self.pushed.iter();
            pushed.any(|(number, epoch, bytes)| {
                (*number, *epoch, bytes) == (record.number, record.epoch, &record.bytes)
            })
        };
        if let Some(Record { number, .. }) = found.iter().find(|record| !was_pushed(record)) {
            return Err(Violation(format!("record {number} is not what was written")));
        }
        let is_lost = |&&(number, epoch): &&(u64, u64)| {
            found.get(number as usize - 1).is_none_or(|record| record.epoch != epoch)
        };
        if let Some((number, _)) = self.acknowledged.iter().find(is_lost) {
            return Err(Violation(format!("record {number} was acknowledged, and is lost")));
        }
        if self.recovered > found.len() as u64 {
            return Err(Violation(format!("record {} was recovered, and is lost", self.recovered)));
        }
        Ok(())
    }
}

struct Writer {
    protocol: Protocol,
    random: ChaCha8Rng,
    witness: Rc<RefCell<Witness>>,
}

impl Writer {
    fn run(mut self, node: &Node, address: &LogAddress) {
        let Err(error) = self.write(node, address);
        node.note(format_args!("a writer stops: {error}"));
        // These come of a server that is gone, a rival, and a log that is full.
        let excuses = [
            ErrorKind::Unreachable,
            ErrorKind::UnknownKey,
            ErrorKind::KeyInUse,
            ErrorKind::Exhausted,
        ];
        if !excuses.contains(&error.kind()) {
            self.witness.borrow_mut().complain(format!("a writer failed: {error}"));
        }
    }

    fn write(
        &mut self,
        node: &Node,
        address: &LogAddress,
    ) -> Result<std::convert::Infallible, Error> {
        let scratch = node.allocate(8, Access::NONE)?;
        let mut log = LogWriter::connect(node, address)?;
        let epoch = log.epoch();
        self.witness.borrow_mut().note_epoch(epoch);
        loop {
            for _ in 0..self.random.random_range(1..=3) {
                // From nothing to several packets and sectors.
                let longest = [16, 200, 1200, 5000][self.random.random_range(0..4)];
                let mut record = vec![0; self.random.random_range(0..=longest)];
                self.random.fill_bytes(&mut record);
                let number = log.push(&record)?;
                self.witness.borrow_mut().pushed.push((number, epoch, record));
            }
            self.note_committing(epoch, true);
            let numbers = log.commit_by(|batch, endpoint| {
                node.note(format_args!(
                    "the writer of epoch {epoch} posts {} bytes",
                    batch.range.end - batch.range.start
                ));
                self.protocol.commit(batch, endpoint, &scratch)
            });
            self.note_committing(epoch, false);
            let numbers = numbers?;
            node.note(format_args!("the records up to {} are acknowledged", numbers.end - 1));
            self.witness.borrow_mut().acknowledged.extend(numbers.map(|number| (number, epoch)));
            node.sleep(self.random.random_range(Duration::ZERO..Duration::from_micros(2)));
        }
    }

    fn note_committing(&self, epoch: u64, is_committing: bool) {
        let mut witness = self.witness.borrow_mut();
        if witness.epochs.last() == Some(&epoch) {
            witness.is_committing = is_committing;
        }
    }
}
