//! Which of the NIC's numbered objects are free.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;

use huygens_bus::lock;

use crate::Error;

/// Hands out the lowest free number, which keeps the hardware's tables dense.
#[derive(Debug)]
pub(crate) struct Pool<Id> {
    what: &'static str,
    all: Range<usize>,
    free: Mutex<Free>,
    make: fn(usize) -> Id,
}

#[derive(Debug)]
struct Free {
    never_used: Range<usize>,
    returned: BTreeSet<usize>,
}

impl<Id: Into<usize>> Pool<Id> {
    /// `what` names the objects in the plural.
    pub(crate) fn new(what: &'static str, all: Range<usize>, make: fn(usize) -> Id) -> Self {
        let free = Mutex::new(Free { never_used: all.clone(), returned: BTreeSet::new() });
        Self { what, all, free, make }
    }

    pub(crate) fn take(&self) -> Result<Id, Error> {
        let mut free = lock(&self.free);
        let number = free.returned.pop_first().or_else(|| free.never_used.next());
        number.map(self.make).ok_or(Error::Exhausted { what: self.what, limit: self.all.len() })
    }

    /// Takes the lowest free number among `wanted`.
    pub(crate) fn take_within(&self, wanted: Range<usize>) -> Result<Id, Error> {
        let Free { never_used, returned } = &mut *lock(&self.free);
        let limit = wanted.len();
        returned.extend(never_used.by_ref().take(wanted.end));
        let number = returned.iter().copied().find(|number| wanted.contains(number));
        let number = number.and_then(|number| returned.take(&number));
        number.map(self.make).ok_or(Error::Exhausted { what: self.what, limit })
    }

    /// Takes a number here and one from `other`, or neither.
    pub(crate) fn take_with<Other: Into<usize>>(
        &self,
        other: &Pool<Other>,
    ) -> Result<(Id, Other), Error> {
        let id = self.take()?;
        match other.take() {
            Ok(other) => Ok((id, other)),
            Err(error) => {
                self.give_back(id);
                Err(error)
            }
        }
    }

    pub(crate) fn give_back(&self, id: Id) {
        lock(&self.free).returned.insert(id.into());
    }
}
