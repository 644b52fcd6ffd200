//! Knowing when every search that was under way has ended.
//!
//! A search takes a *seat*, which is as a rule its thread's own, so threads share no cache line
//! and a search never waits for a change. Whoever has put something out of searches' reach waits
//! for the seats that are taken, and may then free it.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

const SEATS: usize = 64;
const SPINS: u32 = 100;
/// A search that outlasts the spinning has lost its core. Sleeping gives it one, whatever its
/// priority.
const NAP: Duration = Duration::from_micros(10);

thread_local! {
    /// The seat that this thread tries first. One that finds it taken moves for good.
    static FAVOURITE: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Readers {
    seats: Box<[Seat; SEATS]>,
    /// No seat from this one on has ever been taken.
    used: AtomicUsize,
}

/// Processors fetch cache lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    /// Odd while it is taken.
    turn: AtomicU64,
    finds: AtomicU64,
}

/// A search under way. Nothing that it can reach by `SeqCst` loads is freed while it lasts.
pub(super) struct Reading<'readers> {
    seat: &'readers Seat,
    turn: u64,
}

impl Readers {
    pub(super) fn new() -> Self {
        Self { seats: Box::new(std::array::from_fn(|_| Seat::default())), used: 0.into() }
    }

    #[inline]
    pub(super) fn enter(&self) -> Reading<'_> {
        let favourite = FAVOURITE.get() % SEATS;
        if favourite < self.used.load(SeqCst)
            && let Some(reading) = self.seats[favourite].take()
        {
            return reading;
        }
        self.enter_anywhere(favourite)
    }

    #[cold]
    fn enter_anywhere(&self, mut number: usize) -> Reading<'_> {
        let mut patience = Patience::default();
        loop {
            self.used.fetch_max(number + 1, SeqCst);
            if let Some(reading) = self.seats[number].take() {
                FAVOURITE.set(number);
                return reading;
            }
            number = (number + 1) % SEATS;
            patience.wait();
        }
    }

    /// Returns once no search is left that began before the caller's last `SeqCst` store.
    pub(super) fn wait_for_earlier(&self) {
        for seat in &self.seats[..self.used.load(SeqCst)] {
            let (turn, mut patience) = (seat.turn.load(SeqCst), Patience::default());
            while turn % 2 == 1 && seat.turn.load(SeqCst) == turn {
                patience.wait();
            }
        }
    }

    /// How many searches have found something.
    pub(super) fn finds(&self) -> u64 {
        self.seats.iter().map(|seat| seat.finds.load(Relaxed)).sum()
    }
}

impl Seat {
    #[inline]
    fn take(&self) -> Option<Reading<'_>> {
        let free = self.turn.load(Relaxed) & !1;
        self.turn.compare_exchange(free, free + 1, SeqCst, Relaxed).ok()?;
        Some(Reading { seat: self, turn: free + 1 })
    }
}

impl Reading<'_> {
    #[inline]
    pub(super) fn count_find(&self) {
        self.seat.finds.store(self.seat.finds.load(Relaxed) + 1, Relaxed);
    }
}

impl Drop for Reading<'_> {
    #[inline]
    fn drop(&mut self) {
        self.seat.turn.store(self.turn + 1, Release);
    }
}

#[derive(Default)]
struct Patience(u32);

impl Patience {
    fn wait(&mut self) {
        if self.0 < SPINS {
            self.0 += 1;
            std::hint::spin_loop();
        } else {
            thread::sleep(NAP);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn a_change_waits_for_each_search_under_way() {
        let (readers, has_ended) = (Readers::new(), AtomicBool::new(false));
        let mut readings: Vec<_> = (0..SEATS).map(|_| readers.enter()).collect();
        readings.iter().for_each(Reading::count_find);
        assert_eq!(readers.finds(), SEATS as u64);
        let last = readings.pop();
        drop(readings);
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(50));
                has_ended.store(true, SeqCst);
                drop(last);
            });
            readers.wait_for_earlier();
            assert!(has_ended.load(SeqCst));
        });
    }
}
