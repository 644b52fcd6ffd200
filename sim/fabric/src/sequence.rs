//! A request's place on an ordered connection.

use bitfield_struct::bitfield;

/// The most requests that lie between a connection's oldest unanswered one and its newest.
pub const WINDOW: u32 = 512;

/// What a target needs in order to run each of a connection's requests once, and in turn.
#[bitfield(u64)]
#[derive(PartialEq, Eq)]
pub struct Sequence {
    /// Counts the connection's requests, and wraps.
    #[bits(29)]
    pub number: u32,
    /// The sender waits for no earlier request. So the target may forget their results, skip those
    /// that never came, or open the connection here.
    pub is_oldest: bool,
    /// An earlier copy went unanswered, and so may have run.
    pub is_repeat: bool,
    /// The response may be lost, so the target is to store it.
    pub wants_result_stored: bool,
    /// The sender's name for the connection, which it does not use again. Zero means none.
    pub connection: u32,
}

impl Sequence {
    /// That of a request which is on no connection.
    pub const NONE: Self = Self::new();

    /// Whether the request is on no connection.
    #[inline]
    pub const fn is_none(self) -> bool {
        self.connection() == 0
    }

    /// The same connection's next place, as a request has it that follows hard on this one.
    #[inline]
    #[must_use]
    pub const fn next(self) -> Self {
        self.with_number((self.number() + 1) % (1 << Self::NUMBER_BITS))
            .with_is_oldest(false)
            .with_is_repeat(false)
    }

    /// How many places it lies after `other`, or before it if negative.
    #[inline]
    pub const fn places_after(self, other: Self) -> i32 {
        const UNUSED: usize = 32 - Sequence::NUMBER_BITS;
        (self.number().wrapping_sub(other.number()) << UNUSED).cast_signed() >> UNUSED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_counted_across_the_wrap() {
        let last = Sequence::new().with_connection(7).with_number((1 << 29) - 1);
        let second = last.next().next();
        assert_eq!((second.connection(), second.number()), (7, 1));
        assert_eq!((second.places_after(last), last.places_after(second)), (2, -2));
    }
}
