//! The sends to one peer, which must be matched in order whatever is refused on the way.
//!
//! A portal that has refused one message refuses all later ones, until it has been told of every
//! refusal. So the lane stops, waits for all its answers, tells the peer, and starts again from the
//! first that was refused. A portal that is not there yet keeps no such count, so until one message
//! has arrived they go one at a time.

use std::collections::VecDeque;
use std::time::Duration;

use huygens_bus::Timestamp;

use super::queues::WINDOW;
use super::timer::Timer;

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// Less than the messenger's, so that one silent peer does not hold up the others.
const FULL_WINDOW: usize = WINDOW * 3 / 4;
/// The peer may have room for only one.
const WINDOW_AFTER_STALL: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Lane {
    /// The slots of the sends that are yet to go, in order.
    pub(super) waiting: VecDeque<usize>,
    pub(super) unanswered: usize,
    pub(super) refused: Vec<usize>,
    /// It is among those that the sender serves in turn.
    pub(super) has_turn: bool,
    state: State,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Untried,
    /// The peer has had no messenger `since` then.
    Absent {
        since: Timestamp,
        next_try: Timestamp,
    },
    Open {
        window: usize,
    },
    Stalled,
    /// The peer has gone. The sends that were on their way together cannot be tried again in order.
    Lost,
}

impl Lane {
    pub(super) fn may_send(&self, timer: &mut Timer) -> bool {
        self.refused.is_empty()
            && match self.state {
                State::Untried | State::Lost => self.unanswered == 0,
                State::Absent { next_try, .. } => {
                    self.unanswered == 0 && timer.has_reached(next_try)
                }
                State::Open { window } => self.unanswered < window,
                State::Stalled => false,
            }
    }

    /// Whether nothing waits in it, and a send may go at once.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        matches!(self.state, State::Open { window } if self.unanswered < window)
            && self.waiting.is_empty()
            && self.refused.is_empty()
    }

    pub(super) fn is_stalled(&self) -> bool {
        matches!(self.state, State::Stalled)
    }

    pub(super) fn is_pausing(&self) -> bool {
        matches!(self.state, State::Absent { .. }) && self.unanswered == 0
    }

    /// The first that was waiting has gone.
    pub(super) fn note_departure(&mut self) {
        self.waiting.pop_front();
        self.unanswered += 1;
        if matches!(self.state, State::Lost) {
            self.state = State::Untried;
        }
    }

    pub(super) fn note_arrival(&mut self) {
        self.state = match self.state {
            State::Open { window } => State::Open { window: FULL_WINDOW.min(window + 1) },
            State::Stalled => State::Stalled,
            _ => State::Open { window: FULL_WINDOW },
        };
    }

    /// Says whether to try again, which it does for `patience` if the peer has never been there.
    pub(super) fn note_absence(&mut self, timer: &mut Timer, patience: Duration) -> bool {
        let now = timer.now();
        let since = match self.state {
            State::Untried => now,
            State::Absent { since, .. } if since.until(now) < patience => since,
            _ => return false,
        };
        let pause = (since.until(now) / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.state = State::Absent { since, next_try: timer.after(pause) };
        true
    }

    /// Once all is answered, puts the refused sends back, and returns how many they were.
    pub(super) fn stall(&mut self) -> Option<u32> {
        let drops =
            Some(self.refused.len() as u32).filter(|&drops| drops > 0 && self.unanswered == 0)?;
        self.refused.drain(..).rev().for_each(|slot| self.waiting.push_front(slot));
        self.state = State::Stalled;
        Some(drops)
    }

    pub(super) fn resume(&mut self) {
        if self.is_stalled() {
            self.state = State::Open { window: WINDOW_AFTER_STALL };
        }
    }

    /// Forgets the peer, and returns the sends that had yet to go.
    pub(super) fn reset(&mut self) -> VecDeque<usize> {
        self.state = State::Lost;
        std::mem::take(&mut self.waiting)
    }
}
