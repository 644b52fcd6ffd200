//! Collectives that return when they are done. Each posts, and waits for its own completion; those
//! of others are kept for [`Group::poll`].

#![expect(clippy::missing_errors_doc, reason = "`Group::run` lists them for every method")]

use std::time::Duration;

use super::element::load;
use super::{Collective, Elements, Group, Rank, Reduction};
use crate::{AtomicValue, Error};

impl Group {
    /// Posts a collective, waiting for room if need be, and waits for this member's output.
    ///
    /// # Errors
    /// If the collective is not valid, or the group has failed.
    pub fn run(&mut self, collective: &Collective) -> Result<Elements, Error> {
        self.block_patiently(|group| group.has_room().then_some(()))?;
        let id = self.submit(collective)?;
        let completion = self.block_patiently(|group| {
            group.ready.remove(group.ready.iter().position(|completion| completion.id == id)?)
        });
        completion?.result
    }

    /// Waits for the collectives under way, and then frees what joining reserved. The other members
    /// need not leave at the same time.
    ///
    /// # Errors
    /// If a collective whose completion was not taken has failed.
    pub fn leave(mut self) -> Result<(), Error> {
        self.block_patiently(|group| (group.in_flight() == 0).then_some(()))?;
        self.ready.drain(..).try_for_each(|completion| completion.result.map(drop))
    }

    /// Returns once every member has come to it.
    pub fn barrier(&mut self) -> Result<(), Error> {
        self.run(&Collective::barrier()).map(drop)
    }

    /// Replaces `values` by the root's.
    pub fn broadcast<T: AtomicValue>(&mut self, values: &mut [T], root: Rank) -> Result<(), Error> {
        self.run_in_place(&Collective::broadcast(&*values, root), values)
    }

    /// Replaces the root's `values` by those of all members, combined.
    pub fn reduce<T: AtomicValue>(
        &mut self,
        values: &mut [T],
        reduction: Reduction,
        root: Rank,
    ) -> Result<(), Error> {
        self.run_in_place(&Collective::reduce(&*values, reduction, root), values)
    }

    /// Replaces `values` by those of all members, combined.
    pub fn allreduce<T: AtomicValue>(
        &mut self,
        values: &mut [T],
        reduction: Reduction,
    ) -> Result<(), Error> {
        self.run_in_place(&Collective::allreduce(&*values, reduction), values)
    }

    /// Gives the root all members' `values`, and the others nothing.
    pub fn gather<T: AtomicValue>(&mut self, values: &[T], root: Rank) -> Result<Vec<T>, Error> {
        self.run_for_values(&Collective::gather(values, root))
    }

    /// Gives all members' `values`.
    pub fn allgather<T: AtomicValue>(&mut self, values: &[T]) -> Result<Vec<T>, Error> {
        self.run_for_values(&Collective::allgather(values))
    }

    /// Gives this member's share of the root's `values`. All must give as many.
    pub fn scatter<T: AtomicValue>(&mut self, values: &[T], root: Rank) -> Result<Vec<T>, Error> {
        self.run_for_values(&Collective::scatter(values, root))
    }

    /// Gives this member's share of all members' `values`, combined.
    pub fn reduce_scatter<T: AtomicValue>(
        &mut self,
        values: &[T],
        reduction: Reduction,
    ) -> Result<Vec<T>, Error> {
        self.run_for_values(&Collective::reduce_scatter(values, reduction))
    }

    /// Gives this member's share of each member's `values`.
    pub fn all_to_all<T: AtomicValue>(&mut self, values: &[T]) -> Result<Vec<T>, Error> {
        self.run_for_values(&Collective::all_to_all(values))
    }

    fn run_for_values<T: AtomicValue>(&mut self, collective: &Collective) -> Result<Vec<T>, Error> {
        Ok(self.run(collective)?.to_vec().unwrap_or_default())
    }

    fn run_in_place<T: AtomicValue>(
        &mut self,
        collective: &Collective,
        values: &mut [T],
    ) -> Result<(), Error> {
        let output = self.run(collective)?;
        for (value, bytes) in values.iter_mut().zip(output.bytes.chunks_exact(size_of::<T>())) {
            *value = load(bytes);
        }
        Ok(())
    }

    /// Every collective ends by itself, if only at the group's timeout.
    fn block_patiently<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, Error> {
        loop {
            if let Some(value) = self.block(Duration::MAX, &mut attempt)? {
                return Ok(value);
            }
        }
    }
}
