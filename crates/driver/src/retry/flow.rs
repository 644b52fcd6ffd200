//! When to resend and when to give up. Nothing here touches the device.
//!
//! A *flow* is the halted packets of one ordered connection, or one restricted packet. It is
//! resent in *rounds*, each of which starts when the fate of all its packets is known.

use std::time::Duration;

use huygens_bus::Timestamp;
use huygens_cassini::csr::connection_tables::SEQUENCE_MODULUS;
use huygens_cassini::{Chip, ConnectionSlot, DmaOpcode, PacketSlot, ReturnCode};

use super::tracker::{Halt, Packet};

/// The first round resends this many packets. Each later one resends twice what the last got
/// through, so a silent peer is only probed.
const FIRST_BATCH: usize = 16;
const LARGEST_BATCH: usize = 256;
/// This many rounds in a row may get nothing through before the pauses begin.
const ROUNDS_WITHOUT_PAUSE: u32 = 2;

/// The two timeouts, and all that follows from them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// The packet timeout as a power of two of clocks.
    pub(crate) packet_exponent: u8,
    pub(crate) packet: Duration,
    pub(crate) peer: Duration,
}

impl Timeouts {
    /// Rounds `packet` down to what the hardware can count.
    pub(crate) fn new(chip: Chip, packet: Duration, peer: Duration) -> Self {
        let fits = |&exponent: &u8| chip.epoch(exponent) <= packet;
        // From about a microsecond to about a day.
        let packet_exponent = (10..=46).rfind(fits).unwrap_or(10);
        Self { packet_exponent, packet: chip.epoch(packet_exponent), peer }
    }

    /// How long a flow may get nothing through. We hear of a packet up to two timeouts after it
    /// was sent, and a little is left for the failure to be reported.
    fn patience(&self) -> Duration {
        self.peer.saturating_sub(2 * self.packet + self.peer / 32)
    }

    fn longest_pause(&self) -> Duration {
        self.peer / 16
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FlowId {
    Ordered(ConnectionSlot),
    Alone(PacketSlot),
}

impl FlowId {
    pub(super) fn of(packet: &Packet) -> Self {
        packet.connection.map_or(Self::Alone(packet.slot), Self::Ordered)
    }

    pub(super) fn connection(self) -> Option<ConnectionSlot> {
        match self {
            Self::Ordered(connection) => Some(connection),
            Self::Alone(_) => None,
        }
    }
}

#[derive(Debug)]
pub(super) enum Decision {
    Wait,
    Resend(Vec<Packet>),
    GiveUp(ReturnCode),
}

#[derive(Debug)]
pub(super) struct Flow {
    /// In the order in which they were first sent.
    packets: Vec<Packet>,
    give_up_at: Timestamp,
    /// Set during the pause before a round.
    resend_at: Option<Timestamp>,
    /// When it wants to be looked at, whatever else happens.
    due: Timestamp,
    batch: usize,
    /// The rounds begun since a packet last ended.
    fruitless_rounds: u32,
    /// `give_up_at` has been put off since then, which happens only once.
    was_excused: bool,
}

impl Flow {
    pub(super) fn new(now: Timestamp, timeouts: &Timeouts) -> Self {
        Self {
            packets: Vec::new(),
            give_up_at: now + timeouts.patience(),
            resend_at: None,
            due: now,
            fruitless_rounds: 0,
            batch: FIRST_BATCH,
            was_excused: false,
        }
    }

    pub(super) fn due(&self) -> Timestamp {
        self.due
    }

    pub(super) fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = PacketSlot> {
        self.packets.iter().map(|packet| packet.slot)
    }

    pub(super) fn take_first(&mut self) -> Option<Packet> {
        (!self.is_empty()).then(|| self.packets.remove(0))
    }

    pub(super) fn add(&mut self, packet: Packet) {
        let is_earlier = |other: &Packet| {
            packet.sequence.wrapping_sub(other.sequence) % SEQUENCE_MODULUS < SEQUENCE_MODULUS / 2
        };
        self.packets.insert(self.packets.partition_point(is_earlier), packet);
    }

    pub(super) fn note_halted(&mut self, slot: PacketSlot, halt: Halt) {
        if let Some(packet) = self.packets.iter_mut().find(|packet| packet.slot == slot) {
            packet.halt = Some(halt);
        }
    }

    /// The peer has answered, so it gets its whole time again.
    pub(super) fn note_ended(&mut self, slot: PacketSlot, now: Timestamp, timeouts: &Timeouts) {
        self.packets.retain(|packet| packet.slot != slot);
        (self.give_up_at, self.resend_at) = (now + timeouts.patience(), None);
        (self.fruitless_rounds, self.batch, self.was_excused) = (0, self.batch + 2, false);
    }

    /// `unanswered` counts the flow's packets that have not ended, as the NIC sees them.
    pub(super) fn decide(
        &mut self,
        now: Timestamp,
        timeouts: &Timeouts,
        unanswered: impl FnOnce() -> usize,
        chance: impl FnOnce() -> u64,
    ) -> Decision {
        let lateness = self.due.until(now);
        if lateness > timeouts.peer / 4 && !std::mem::replace(&mut self.was_excused, true) {
            // This process was not running. That is not the peer's fault.
            self.give_up_at = self.give_up_at + lateness;
        }
        let Some(&first) = self.packets.first() else { return Decision::Wait };
        let is_repeatable = first.connection.is_some() || is_harmless_twice(first.opcode);
        if !is_repeatable && (now >= self.give_up_at || first.halt == Some(Halt::Refused)) {
            return Decision::GiveUp(ReturnCode::CANCELED);
        }
        if now >= self.give_up_at {
            return Decision::GiveUp(ReturnCode::UNDELIVERABLE);
        }
        let (decision, due) = if !is_repeatable {
            // Its response may only be late.
            (Decision::Wait, now + timeouts.longest_pause())
        } else if self.packets.iter().any(|packet| packet.halt.is_none()) {
            (Decision::Wait, now + 2 * timeouts.packet)
        } else if unanswered() > self.packets.len() {
            // One that we have not been told of will end without an event, if all goes well.
            (Decision::Wait, now + timeouts.packet / 16)
        } else {
            let resend_at = self.resend_at.unwrap_or_else(|| now + self.pause(timeouts, chance));
            self.resend_at = Some(resend_at);
            if now < resend_at {
                (Decision::Wait, resend_at)
            } else {
                (self.begin_round(), now + 2 * timeouts.packet)
            }
        };
        self.due = due.min(self.give_up_at);
        decision
    }

    /// It doubles, and is partly chance, so that senders which were refused together part.
    fn pause(&self, timeouts: &Timeouts, chance: impl FnOnce() -> u64) -> Duration {
        // Nothing stops both copies of a restricted packet from landing, so the first gets longer.
        let least = match self.packets[0].connection {
            Some(_) => Duration::ZERO,
            None => timeouts.packet,
        };
        let Some(doublings) = self.fruitless_rounds.checked_sub(ROUNDS_WITHOUT_PAUSE) else {
            return least;
        };
        let full = (timeouts.packet / 8).saturating_mul(2_u32.saturating_pow(doublings));
        let share = 512 + (chance() % 512) as u32;
        least.max(full.min(timeouts.longest_pause()) / 1024 * share)
    }

    fn begin_round(&mut self) -> Decision {
        let count = std::mem::take(&mut self.batch).clamp(1, LARGEST_BATCH).min(self.packets.len());
        (self.resend_at, self.fruitless_rounds) = (None, self.fruitless_rounds + 1);
        self.packets[..count].iter_mut().for_each(|packet| packet.halt = None);
        Decision::Resend(self.packets[..count].to_vec())
    }
}

/// Whether a request that is on no connection can be sent again.
fn is_harmless_twice(opcode: Option<DmaOpcode>) -> bool {
    use DmaOpcode as Opcode;
    matches!(opcode, Some(Opcode::PUT | Opcode::GET | Opcode::NOMATCH_PUT | Opcode::NOMATCH_GET))
}
