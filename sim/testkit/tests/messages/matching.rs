//! Matching, held to two lists and a loop.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use huygens::{
    Chip, Domain, ErrorKind, Incoming, MessageCompletion, MessageEvent, MessageId, Messenger,
    MessengerOptions, Outgoing, Peer, Region, Selector,
};
use huygens_sim_testkit::Cluster;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{PATIENCE, Party, body};
use crate::contents;

const SENDERS: usize = 2;
const INJECT: usize = Messenger::MAX_INJECT_BYTES;
const EAGER: usize = Messenger::MAX_EAGER_BYTES;
/// Both sides of: empty, inline, one packet (also a rendezvous' eager part), eager, and one burst.
const SIZES: [usize; 13] = [
    0,
    1,
    INJECT,
    INJECT + 1,
    2047,
    2048,
    2049,
    EAGER - 1,
    EAGER,
    EAGER + 1,
    34_816,
    34_817,
    70_000,
];

#[derive(Clone, Copy, Debug)]
struct Filter {
    /// With the bits that are ignored.
    tag: Option<(u64, u64)>,
    sender: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Send {
        sender: usize,
        tag: Option<u64>,
        length: usize,
        has_data: bool,
    },
    /// Enough small messages for software to take the headers over.
    Flood {
        sender: usize,
        tag: Option<u64>,
    },
    Receive {
        filter: Filter,
        room: usize,
        min_free: Option<usize>,
    },
    Probe(Filter),
    Claim {
        filter: Filter,
        room: usize,
    },
    Cancel(usize),
}

#[derive(Clone, Copy, Debug)]
struct Message {
    number: u64,
    sender: usize,
    tag: Option<u64>,
    length: usize,
    data: Option<u64>,
}

#[derive(Debug)]
struct Posted {
    filter: Filter,
    room: usize,
    min_free: Option<usize>,
    is_open: bool,
    was_cancelled: bool,
    /// Each with its offset, and how much of it fits.
    taken: Vec<(Message, usize, usize)>,
}

/// The reference.
#[derive(Debug, Default)]
struct Lists {
    posted: Vec<Posted>,
    unexpected: Vec<Message>,
}

impl Filter {
    fn selects(&self, message: &Message) -> bool {
        let tags_agree = match (self.tag, message.tag) {
            (Some((wanted, ignored)), Some(tag)) => wanted | ignored == tag | ignored,
            (wanted, tag) => wanted.is_none() && tag.is_none(),
        };
        tags_agree && self.sender.is_none_or(|sender| sender == message.sender)
    }
}

impl Posted {
    fn take(&mut self, message: Message) {
        let offset = self.taken.iter().map(|&(_, _, length)| length).sum::<usize>();
        let length = message.length.min(self.room - offset);
        self.taken.push((message, offset, length));
        self.is_open =
            self.min_free.is_some_and(|min_free| self.room - offset - length >= min_free);
    }
}

impl Lists {
    fn arrive(&mut self, message: Message) {
        match self.posted.iter_mut().find(|it| it.is_open && it.filter.selects(&message)) {
            Some(posted) => posted.take(message),
            None => self.unexpected.push(message),
        }
    }

    fn post(&mut self, filter: Filter, room: usize, min_free: Option<usize>) {
        let mut posted = Posted {
            filter,
            room,
            min_free,
            is_open: true,
            was_cancelled: false,
            taken: Vec::new(),
        };
        while posted.is_open
            && let Some(place) = self.find(&filter)
        {
            posted.take(self.unexpected.remove(place));
        }
        self.posted.push(posted);
    }

    fn find(&self, filter: &Filter) -> Option<usize> {
        self.unexpected.iter().position(|message| filter.selects(message))
    }
}

/// The real thing, beside the reference.
struct Run<'parties> {
    receiver: &'parties Party,
    senders: &'parties [Party],
    lists: Lists,
    /// In the order of the reference's.
    receives: Vec<(MessageId, Region)>,
    sent: [usize; SENDERS],
    /// The sender whose messages may still be on their way.
    unsettled: Option<usize>,
    completions: BTreeMap<MessageId, Vec<MessageCompletion>>,
}

impl Run<'_> {
    /// Above those of the steps. It is never ignored.
    const MARKER: u64 = 1 << 40;

    fn source(&self, sender: usize) -> Peer {
        self.receiver.peer(&self.senders[sender])
    }

    fn selector(&self, filter: Filter) -> Selector {
        let selector = filter
            .tag
            .map_or(Selector::plain(), |(tag, ignored)| Selector::tagged(tag).ignoring(ignored));
        filter.sender.map_or(selector, |sender| selector.sent_by(self.source(sender)))
    }

    /// Waits for a marker that follows the last sender's messages. Only another sender or a probe
    /// needs that: whether a message or its receive comes first must not change the outcome.
    fn settle(&mut self) {
        let Some(sender) = self.unsettled.take().map(|sender| &self.senders[sender]) else {
            return;
        };
        let marker = Outgoing::inject(&[], sender.peer(self.receiver)).tagged(Self::MARKER);
        sender.messenger.send(marker, PATIENCE).unwrap();
        let nothing = self.receiver.room(0);
        self.receiver
            .messenger
            .receive(Incoming::new(&nothing, Selector::tagged(Self::MARKER)), PATIENCE)
            .unwrap();
    }

    fn send(&mut self, sender: usize, tag: Option<u64>, length: usize, has_data: bool) {
        if self.unsettled != Some(sender) {
            self.settle();
        }
        let (party, number) = (&self.senders[sender], self.sent.iter().sum::<usize>() as u64);
        let (bytes, peer) = (body(number, length), party.peer(self.receiver));
        let region = (length > INJECT || number % 3 == 0).then(|| party.holding(&bytes));
        let outgoing =
            region.as_ref().map_or(Outgoing::inject(&bytes, peer), |it| Outgoing::new(it, peer));
        let data = has_data.then_some(!number);
        let outgoing = tag.map_or(outgoing, |tag| outgoing.tagged(tag));
        party.messenger.post_send(data.map_or(outgoing, |data| outgoing.with_data(data))).unwrap();
        self.lists.arrive(Message { number, sender, tag, length, data });
        self.sent[sender] += 1;
        self.unsettled = Some(sender);
    }

    fn receive(&mut self, filter: Filter, room: usize, min_free: Option<usize>) {
        let region = self.receiver.room(room + 1);
        let incoming = Incoming::new(region.slice(..room), self.selector(filter));
        let incoming = min_free.map_or(incoming, |min_free| incoming.multiple(min_free));
        self.receives.push((self.receiver.messenger.post_receive(incoming).unwrap(), region));
        self.lists.post(filter, room, min_free);
    }

    fn cancel(&mut self, index: usize) {
        self.settle();
        let (posted, id) = (&mut self.lists.posted[index], self.receives[index].0);
        self.receiver.messenger.cancel(id).unwrap();
        posted.was_cancelled |= std::mem::take(&mut posted.is_open);
        self.await_end(index);
    }

    fn await_end(&mut self, index: usize) {
        let (id, is_multiple) =
            (self.receives[index].0, self.lists.posted[index].min_free.is_some());
        let is_last = |it: &MessageCompletion| !is_multiple || it.event == MessageEvent::Released;
        while !self.completions.get(&id).and_then(|all| all.last()).is_some_and(is_last) {
            let completion = self.receiver.next();
            self.completions.entry(completion.id).or_default().push(completion);
        }
    }

    fn assert_describes(&self, envelope: Option<huygens::Envelope>, message: Option<&Message>) {
        assert_eq!(
            envelope.map(|it| (it.source, it.tag, it.length, it.data)),
            message.map(|it| (self.source(it.sender), it.tag, it.length, it.data))
        );
    }

    fn step(&mut self, step: Step) {
        let messenger = &self.receiver.messenger;
        match step {
            Step::Send { sender, tag, length, has_data } => {
                self.send(sender, tag, length, has_data);
            }
            Step::Flood { sender, tag } => {
                (0..140).for_each(|it| self.send(sender, tag, it % 4, true));
            }
            Step::Receive { filter, room, min_free } => self.receive(filter, room, min_free),
            Step::Probe(filter) => {
                self.settle();
                let expected = self.lists.find(&filter).map(|place| &self.lists.unexpected[place]);
                self.assert_describes(messenger.probe(self.selector(filter)).unwrap(), expected);
            }
            Step::Claim { filter, room } => {
                self.settle();
                let expected = self.lists.find(&filter).map(|place| &self.lists.unexpected[place]);
                let claim = messenger.claim(self.selector(filter)).unwrap();
                self.assert_describes(claim.map(|it| it.envelope), expected);
                if let Some(claim) = claim {
                    let region = self.receiver.room(room + 1);
                    let id = messenger
                        .post_receive(Incoming::claimed(region.slice(..room), claim))
                        .unwrap();
                    self.receives.push((id, region));
                    self.lists.post(filter, room, None);
                }
            }
            Step::Cancel(_) if self.receives.is_empty() => {}
            Step::Cancel(index) => self.cancel(index % self.receives.len()),
        }
    }

    fn finish(mut self) {
        let room = self.lists.unexpected.iter().map(|it| it.length).sum::<usize>() + 1;
        for tag in [None, Some((0, !Self::MARKER))] {
            self.settle();
            self.receive(Filter { tag, sender: None }, room, Some(1));
        }
        for index in 0..self.receives.len() {
            self.cancel(index);
            self.check(index);
        }
        for (sender, sent) in self.senders.iter().zip(self.sent) {
            (0..sent).for_each(|_| sender.next().result.unwrap());
        }
        for party in self.senders.iter().chain([self.receiver]) {
            assert!(party.messenger.poll().unwrap().is_none());
            assert_eq!(party.messenger.unexpected_bytes().unwrap(), 0);
            assert_eq!(party.domain.findings().unwrap(), []);
        }
    }

    fn check(&self, index: usize) {
        let (posted, (id, region)) = (&self.lists.posted[index], &self.receives[index]);
        let kind_of = |it: &MessageCompletion| it.result.as_ref().err().map(huygens::Error::kind);
        let (mut found, mut endings) = (Vec::new(), Vec::new());
        for completion in &self.completions[id] {
            match completion.event {
                MessageEvent::Received { envelope: it, offset, length } => {
                    found.push((
                        offset,
                        length,
                        it.source,
                        it.tag,
                        it.length,
                        it.data,
                        kind_of(completion).map(|it| it as u8),
                    ));
                }
                _ => endings.push(kind_of(completion)),
            }
        }
        let (mut expected, mut memory) = (Vec::new(), vec![0; posted.room + 1]);
        for &(it, offset, length) in &posted.taken {
            let error = (length < it.length).then_some(ErrorKind::Truncated as u8);
            expected.push((
                offset,
                length,
                self.source(it.sender),
                it.tag,
                it.length,
                it.data,
                error,
            ));
            memory[offset..][..length].copy_from_slice(&body(it.number, length));
        }
        // A long message completes after a short one that matched later.
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected, "receive {index}");
        assert!(contents(region) == memory, "receive {index} has the wrong bytes");
        let ending = posted.was_cancelled.then_some(ErrorKind::Cancelled);
        let has_ending = posted.was_cancelled || posted.min_free.is_some();
        assert_eq!(endings, Vec::from_iter(has_ending.then_some(ending)), "receive {index}");
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    // Two low bits, and the highest.
    let bits = || (0..8_u64).prop_map(|bits| (bits % 4) | (bits / 4) << 55);
    let (tag, size) = (|| prop::option::weighted(0.8, bits()), || prop::sample::select(&SIZES[..]));
    let filter = || {
        (prop::option::weighted(0.8, (bits(), bits())), prop::option::of(0..SENDERS))
            .prop_map(|(tag, sender)| Filter { tag, sender })
    };
    let step = prop_oneof![
        24 => (0..SENDERS, tag(), size(), any::<bool>())
            .prop_map(|(sender, tag, length, has_data)| Step::Send { sender, tag, length, has_data }),
        1 => (0..SENDERS, tag()).prop_map(|(sender, tag)| Step::Flood { sender, tag }),
        16 => (filter(), size()).prop_map(|(filter, room)| Step::Receive { filter, room, min_free: None }),
        3 => (filter(), size(), size())
            .prop_map(|(filter, room, least)| Step::Receive { filter, room: 3 * room, min_free: Some(least.max(1)) }),
        2 => filter().prop_map(Step::Probe),
        2 => (filter(), size()).prop_map(|(filter, room)| Step::Claim { filter, room }),
        2 => any::<usize>().prop_map(Step::Cancel),
    ];
    prop::collection::vec(step, 1..60)
}

/// `open` gives the receiver's domain and the senders', from a seed.
fn check(cases: u32, open: impl Fn(u64) -> [Domain; 1 + SENDERS]) {
    let cases = if std::env::var_os("HUYGENS_SOAK").is_some() { 30 * cases } else { cases };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&(any::<u64>(), steps()), |(seed, steps)| {
        let options = MessengerOptions::default().depth(8192);
        let [receiver, senders @ ..] = &open(seed).map(|domain| Party::new(domain, &options));
        let (lists, buffers, sent, unsettled, completions) = Default::default();
        let mut run =
            Run { receiver, senders, lists, receives: buffers, sent, unsettled, completions };
        for step in steps {
            run.step(step);
        }
        run.finish();
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn matching_agrees_with_the_reference_on_the_virtual_clock() {
    check(100, |seed| {
        let mut cluster = Cluster::new(seed);
        cluster.set_burst_packets(if seed & 1 == 0 { 1 } else { 16 });
        let chip = if seed & 2 == 0 { Chip::Cassini1 } else { Chip::Cassini2 };
        [(); 1 + SENDERS].map(|()| cluster.add_node_with(chip, &Domain::builder()).unwrap())
    });
}

#[test]
fn matching_agrees_with_the_reference_in_strict_mode() {
    let runs = AtomicUsize::new(0);
    check(20, |_| {
        let fabric = format!("matching-{}-{}", std::process::id(), runs.fetch_add(1, Relaxed));
        let mut nic = huygens_sim_attach::InProcess::on_fabric(fabric.as_bytes());
        nic.strict.insert(huygens_sim_attach::Strict::default()).lock_limit =
            huygens_sim_attach::LockLimit::Bytes(u64::MAX);
        [(); 1 + SENDERS].map(|()| Domain::builder().open_on(nic.attach().unwrap()).unwrap())
    });
}
