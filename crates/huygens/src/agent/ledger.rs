//! What an agent remembers about one region's chains, so that each runs at most once, and only
//! after all its writes. Every table is bounded, whatever peers send.

use std::collections::{BTreeMap, VecDeque};

use super::message::{ChainId, Failure, Outcome, Reason, Request, Status};

/// Chains whose writes have come and whose request has not.
const MAX_TALLIES: usize = 1024;
/// Endpoints. The one that has been silent longest is forgotten first.
const MAX_SESSIONS: usize = 4096;
/// Chains of one endpoint that it may still ask about: twice what it can have under way.
const MAX_REMEMBERED: usize = 8192;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// The tag of each chain's first write, and a bit for each write that has succeeded.
    tallies: VecDeque<(u64, u64)>,
    sessions: BTreeMap<u64, Session>,
    requests_seen: u64,
}

#[derive(Debug, Default)]
struct Session {
    oldest_unanswered: u64,
    /// Those that were admitted, by rising number.
    chains: VecDeque<(u64, Status)>,
    last_heard: u64,
}

/// What to do with a request.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Run,
    Answer(Status),
    /// It is a stray copy of one whose answer has arrived.
    Ignore,
}

impl Ledger {
    /// Notes that the write with this tag has succeeded.
    pub(super) fn note_write(&mut self, tag: u64) {
        let (chain, index) = ChainId::split_tag(tag);
        if let Some((_, writes)) = self.tallies.iter_mut().rev().find(|tally| tally.0 == chain) {
            *writes |= 1 << index;
            return;
        }
        if self.tallies.len() >= MAX_TALLIES {
            self.tallies.pop_front();
        }
        self.tallies.push_back((chain, 1 << index));
    }

    /// After [`Verdict::Run`], the chain's outcome must be [noted](Self::note_outcome).
    pub(super) fn judge(&mut self, request: &Request, has_room: bool) -> Verdict {
        let ChainId { session, number } = request.chain;
        self.make_room_for(session);
        self.requests_seen += 1;
        let session = self.sessions.entry(session).or_default();
        session.last_heard = self.requests_seen;
        session.forget_before(request.oldest_unanswered);
        let place = match session.place_of(number) {
            _ if number < session.oldest_unanswered => return Verdict::Ignore,
            Ok(place) => return Verdict::Answer(session.chains[place].1),
            Err(place) => place,
        };
        if request.stores() && place < session.chains.len() {
            let failure = Failure { step: 0, reason: Reason::Overtaken };
            return Verdict::Answer(Status::Ended(Err(failure)));
        }
        // The oldest is always let in, since only its answer lets the others be forgotten.
        let is_oldest = number == session.oldest_unanswered;
        let has_room = has_room && (session.chains.len() < MAX_REMEMBERED || is_oldest);
        if !has_room || !take_tally(&mut self.tallies, request) {
            return Verdict::Answer(Status::NotYet);
        }
        session.chains.insert(place, (number, Status::Working));
        Verdict::Run
    }

    pub(super) fn note_outcome(&mut self, chain: ChainId, outcome: Outcome) {
        if let Some(session) = self.sessions.get_mut(&chain.session)
            && let Ok(place) = session.place_of(chain.number)
        {
            session.chains[place].1 = Status::Ended(outcome);
        }
    }

    fn make_room_for(&mut self, session: u64) {
        if self.sessions.len() >= MAX_SESSIONS && !self.sessions.contains_key(&session) {
            let quietest = self.sessions.iter().min_by_key(|(_, session)| session.last_heard);
            if let Some((&quietest, _)) = quietest {
                self.sessions.remove(&quietest);
            }
        }
    }
}

/// Whether every write of the request's chain has succeeded. If so, they are forgotten.
fn take_tally(tallies: &mut VecDeque<(u64, u64)>, request: &Request) -> bool {
    if request.writes == 0 {
        return true;
    }
    let complete = (request.chain.tag(0), u64::MAX >> (u64::BITS - u32::from(request.writes)));
    let place = tallies.iter().rposition(|&tally| tally == complete);
    place.and_then(|place| tallies.remove(place)).is_some()
}

impl Session {
    fn place_of(&self, number: u64) -> Result<usize, usize> {
        self.chains.binary_search_by_key(&number, |&(number, _)| number)
    }

    fn forget_before(&mut self, oldest_unanswered: u64) {
        self.oldest_unanswered = self.oldest_unanswered.max(oldest_unanswered);
        let answered = self.place_of(self.oldest_unanswered).unwrap_or_else(|place| place);
        self.chains.drain(..answered);
    }
}

#[cfg(test)]
mod tests {
    use super::super::message::Step;
    use super::super::message::tests::request;
    use super::*;

    const STORE: &[Step] = &[Step::Store { offset: 0, value: 1 }];
    const NOT_YET: Verdict = Verdict::Answer(Status::NotYet);

    #[test]
    fn a_chain_waits_for_each_of_its_own_writes() {
        let mut ledger = Ledger::default();
        let chain = Request { writes: 64, ..request(1, 0, STORE) };
        for write in (1..64).chain([1]) {
            ledger.note_write(chain.chain.tag(write));
        }
        ledger.note_write(request(1, 1, STORE).chain.tag(0));
        assert_eq!(ledger.judge(&chain, true), NOT_YET);
        ledger.note_write(chain.chain.tag(0));
        assert_eq!(ledger.judge(&chain, false), NOT_YET);
        assert_eq!(ledger.judge(&chain, true), Verdict::Run);
    }

    #[test]
    fn a_repeated_request_never_runs_again() {
        let (mut ledger, first) = (Ledger::default(), request(1, 0, STORE));
        assert_eq!(ledger.judge(&first, true), Verdict::Run);
        assert_eq!(ledger.judge(&first, true), Verdict::Answer(Status::Working));
        ledger.note_outcome(first.chain, Ok(None));
        assert_eq!(ledger.judge(&first, true), Verdict::Answer(Status::Ended(Ok(None))));
        let second = Request { oldest_unanswered: 1, ..request(1, 1, STORE) };
        assert_eq!(ledger.judge(&second, true), Verdict::Run);
        assert_eq!(ledger.judge(&first, true), Verdict::Ignore);
    }

    #[test]
    fn a_store_never_follows_a_later_chain() {
        let mut ledger = Ledger::default();
        assert_eq!(ledger.judge(&request(1, 2, &[]), true), Verdict::Run);
        assert_eq!(ledger.judge(&request(1, 0, &[]), true), Verdict::Run);
        let overtaken = Err(Failure { step: 0, reason: Reason::Overtaken });
        assert_eq!(
            ledger.judge(&request(1, 1, STORE), true),
            Verdict::Answer(Status::Ended(overtaken))
        );
        assert_eq!(ledger.judge(&request(2, 1, STORE), true), Verdict::Run);
    }

    #[test]
    fn no_table_grows_without_bound() {
        let mut ledger = Ledger::default();
        for count in 1..=9000 {
            ledger.note_write(count << 6);
            ledger.judge(&request(0, count, &[]), true);
            ledger.judge(&request(count.min(4200), 0, &[]), true);
        }
        assert_eq!((ledger.tallies.len(), ledger.sessions.len()), (MAX_TALLIES, MAX_SESSIONS));
        assert_eq!(ledger.sessions[&0].chains.len(), MAX_REMEMBERED);
        assert_eq!(ledger.judge(&request(0, 0, &[]), true), Verdict::Run, "the oldest is let in");
    }
}
