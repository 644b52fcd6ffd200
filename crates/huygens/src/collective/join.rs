//! Joining a group: each member reserves what it needs, and then all learn how that went.

use std::time::Duration;

use huygens_bus::Tree;
use huygens_cassini::reduction::{DATA_BYTES, REDUCTIONS_PER_TREE};

use super::engine::{Engine, MAX_IN_FLIGHT};
use super::members::digest;
use super::offload::Offload;
use super::seat::{GroupName, Seat};
use super::tree_port::TreePort;
use super::{Collective, CollectiveCompletion, Group, Members, Rank, Reduction};
use crate::error::Lift;
use crate::{Access, Domain, Error, ErrorKind, Registration};

/// How long a switch waits for the rest of a round before it passes on a partial result.
const SWITCH_TIMEOUT: Duration = Duration::from_millis(10);

/// Whether a group's collectives may be done in the switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Offloading {
    /// They are if the switch has room, and else they fall back to software.
    #[default]
    Preferred,
    /// If the switch has no room, joining fails.
    Required,
    /// Nothing is asked of the switch.
    Never,
}

/// What joining reserves. All members must give the same, except for the timeout.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct JoinOptions {
    in_flight: usize,
    switch_bytes: usize,
    offloading: Offloading,
    tag: u64,
    timeout: Duration,
}

/// A join that is under way. Dropping it gives up.
#[derive(Debug)]
#[must_use = "a join makes progress only while it or another group of its domain is polled"]
pub struct Joining {
    group: Option<Group>,
    options: JoinOptions,
    /// Why this member has no tree, if it wanted one.
    switch_refusal: Option<Error>,
}

impl Default for JoinOptions {
    fn default() -> Self {
        Self {
            in_flight: 8,
            switch_bytes: Self::MAX_SWITCH_BYTES,
            offloading: Offloading::default(),
            tag: 0,
            timeout: Duration::from_secs(600),
        }
    }
}

impl JoinOptions {
    /// The most switch buffer that one group can have.
    pub const MAX_SWITCH_BYTES: usize = REDUCTIONS_PER_TREE * DATA_BYTES;

    /// How many collectives the group holds, counting those whose completions have not been taken.
    /// The default is 8, and the groups of one domain can have 256 between them.
    pub fn in_flight(self, in_flight: usize) -> Self {
        Self { in_flight, ..self }
    }

    /// How much of the switch's buffer to reserve, in steps of 32 bytes. That is also the largest
    /// collective that is offloaded. The default is [`Self::MAX_SWITCH_BYTES`].
    pub fn switch_bytes(self, switch_bytes: usize) -> Self {
        Self { switch_bytes, ..self }
    }

    /// What happens if the switch has no room, or the device no switch.
    pub fn offloading(self, offloading: Offloading) -> Self {
        Self { offloading, ..self }
    }

    /// Pairs up the members' joins: each one's n-th join of the same members under the same tag is
    /// of one group. Take a new tag after a join that not all of them have made.
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// How long the join, and each collective, waits for a member that is alive and takes no part.
    /// The default is ten minutes. One that has died is noticed within the peer timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn check(&self) -> Result<(), Error> {
        let (Self { in_flight, switch_bytes, .. }, most) = (self, Self::MAX_SWITCH_BYTES);
        if *in_flight == 0 || *switch_bytes == 0 {
            return Err(Error::invalid(format_args!(
                "in_flight and switch_bytes must be at least 1, not {in_flight} and {switch_bytes}; a switch gives up to {most} bytes"
            )));
        }
        Ok(())
    }

    /// Of all that the members must agree on.
    fn digest(&self) -> u64 {
        let words = [self.in_flight, self.switch_bytes, self.offloading as usize];
        digest(words.map(usize::to_le_bytes).as_flattened())
    }
}

impl Domain {
    /// Joins a group that this domain is a member of, and waits until all the others have.
    ///
    /// # Errors
    /// As [`Self::start_join`] and [`Joining::poll`].
    pub fn join(&self, members: &Members, options: JoinOptions) -> Result<Group, Error> {
        self.start_join(members, options)?.wait()
    }

    /// Starts to [join](Self::join), without waiting for anyone.
    ///
    /// # Errors
    /// If this domain is not among the members, one is on another fabric, or an option is zero.
    /// Also if the NIC has no room for the group's queues. To the others, this domain has then not
    /// joined.
    pub fn start_join(&self, members: &Members, options: JoinOptions) -> Result<Joining, Error> {
        self.check_process()?;
        options.check()?;
        let rank = members.rank_of(&self.address()).ok_or_else(|| {
            Error::invalid("this domain is not among the group's members; join from one that is")
        })?;
        let network = &self.0.host.network;
        members.addresses().iter().try_for_each(|it| network.connect(it.node, &it.route)).lift()?;
        let words = [members.digest, options.tag, self.count_join(members.digest, options.tag)];
        let name = GroupName(digest(words.map(u64::to_le_bytes).as_flattened()));
        // The beacon tells the others that they may send, so the engine comes first.
        let engine = Engine::of(self)?;
        let how = Registration::new(Access::REMOTE_READ | Access::REMOTE_WRITE).internal();
        let beacon = self.allocate(8, how.key(name.beacon_key()))?;
        let mut seat = Seat::new(name, members.clone(), rank, options.timeout, beacon);
        let wants_tree = options.offloading != Offloading::Never;
        let tree = wants_tree.then(|| self.reserve_tree(name, members, rank, options.switch_bytes));
        let mut switch_refusal = None;
        seat.offload = tree.and_then(|tree| tree.map_err(|it| switch_refusal = Some(it)).ok());

        let mut state = engine.lock()?;
        let taken: usize = state.seats.values().map(|seat| seat.reserved).sum();
        let has_room = options.in_flight <= MAX_IN_FLIGHT - taken;
        seat.reserved = if has_room { options.in_flight } else { 0 };
        state.seats.insert(name, seat);
        drop(state);

        let mut group = Group::new(engine, name, members.clone(), rank, options.in_flight);
        let objection = |objects: bool| if objects { rank.0 as u64 + 1 } else { 0 };
        let (room, switch) = (objection(!has_room), objection(switch_refusal.is_some()));
        let vote = [room, switch, options.digest(), !options.digest()];
        group.submit(&Collective::allreduce(&vote, Reduction::Max))?;
        Ok(Joining { group: Some(group), options, switch_refusal })
    }

    fn reserve_tree(
        &self,
        name: GroupName,
        members: &Members,
        rank: Rank,
        bytes: usize,
    ) -> Result<Offload, Error> {
        let most = JoinOptions::MAX_SWITCH_BYTES;
        if bytes > most {
            let message = format_args!("a tree has at most {most} bytes of buffer, not {bytes}");
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let (addresses, is_root) = (members.addresses(), rank == Rank(0));
        let leaves = if is_root { &addresses[1..] } else { &[] };
        let reductions = bytes.div_ceil(DATA_BYTES);
        let tree = Tree {
            name: name.0,
            root: addresses[0].node,
            leaves: leaves.iter().map(|leaf| leaf.node).collect(),
            reductions,
            timeout: SWITCH_TIMEOUT,
        };
        let leaves = is_root.then_some(leaves.len() as u32);
        Ok(Offload::new(TreePort::open(self, tree)?, reductions, leaves))
    }
}

impl Joining {
    /// Gives the group once every member has joined, after lending this thread to the NIC.
    ///
    /// # Errors
    /// On every member: [`ErrorKind::Exhausted`] if a reservation of any cannot be met, and others
    /// if their options differ, or one dies or does not join in time. Nothing stays reserved.
    pub fn poll(&mut self) -> Result<Option<Group>, Error> {
        let vote = self.group()?.poll()?;
        vote.map(|vote| self.conclude(vote)).transpose()
    }

    /// Waits until every member has joined.
    ///
    /// # Errors
    /// As [`Self::poll`].
    pub fn wait(mut self) -> Result<Group, Error> {
        loop {
            // The vote ends by itself, if only by timing out.
            if let Some(vote) = self.group()?.wait(Duration::MAX)? {
                return self.conclude(vote);
            }
        }
    }

    fn group(&mut self) -> Result<&mut Group, Error> {
        self.group.as_mut().ok_or_else(has_ended)
    }

    fn conclude(&mut self, vote: CollectiveCompletion) -> Result<Group, Error> {
        let mut group = self.group.take().ok_or_else(has_ended)?;
        let vote = vote.result?.to_vec::<u64>().unwrap_or_default();
        let (JoinOptions { in_flight, offloading, .. }, digest) =
            (self.options, self.options.digest());
        let refusal = |reason: &dyn std::fmt::Display| {
            Err(Error::new(ErrorKind::Exhausted, format_args!("cannot join the group: {reason}")))
        };
        match vote[..] {
            [_, _, highest, lowest] if [highest, !lowest] != [digest; 2] => Err(Error::invalid(
                "cannot join the group: its members' options differ; give all the same in_flight, switch_bytes and offloading",
            )),
            [room, ..] if room > 0 => refusal(&format_args!(
                "rank {} has no room for {in_flight} more collectives in flight, of {MAX_IN_FLIGHT} in all; ask for fewer, or leave a group",
                room - 1
            )),
            [_, switch, ..] if switch > 0 && offloading == Offloading::Required => {
                let reason = self.switch_refusal.as_ref().map_or_else(
                    || format!("rank {} got no room in the switch", switch - 1),
                    Error::to_string,
                );
                refusal(&format_args!("{reason}; ask for less, leave a group, or let it fall back"))
            }
            _ => group.open(matches!(vote[..], [_, 0, ..])).map(|()| group),
        }
    }
}

fn has_ended() -> Error {
    Error::invalid("this join has ended; use the group that it gave, or start another")
}
