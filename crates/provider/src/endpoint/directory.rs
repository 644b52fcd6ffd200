//! An endpoint's copies of the addresses that it has lately used, which it reads with no lock.

use std::sync::Arc;

use crate::abi::FabricAddress;
use crate::addresses::{AddressVector, Destination};
use crate::error::Result;

const COPIES: usize = 64;

#[derive(Debug)]
pub(super) struct Directory {
    pub(super) vector: Arc<AddressVector>,
    /// Each is good for as long as the vector has had just that many removals.
    copies: Box<[Option<(FabricAddress, u64, Destination)>; COPIES]>,
}

impl Directory {
    pub(super) fn new(vector: Arc<AddressVector>) -> Self {
        Self { vector, copies: Box::new([None; COPIES]) }
    }

    #[inline(always)]
    pub(super) fn copy_of(&self, index: FabricAddress) -> Option<&Destination> {
        let (known, removals, destination) = self.copies[index.0 as usize % COPIES].as_ref()?;
        (*known == index && *removals == self.vector.removals()).then_some(destination)
    }

    #[inline(always)]
    pub(super) fn destination(&mut self, index: FabricAddress) -> Result<&Destination> {
        let is_known = self.copy_of(index).is_some();
        match (&mut self.copies[index.0 as usize % COPIES], is_known) {
            (Some((.., destination)), true) => Ok(destination),
            (copy, _) => {
                let removals = self.vector.removals();
                Ok(&copy.insert((index, removals, self.vector.destination(index)?)).2)
            }
        }
    }
}
