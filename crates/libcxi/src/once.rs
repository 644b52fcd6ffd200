//! Making something once, where an attempt that fails must not be the last.

use std::sync::{Mutex, OnceLock};

use huygens_bus::lock;

use crate::error::Result;

/// A value that is made when first needed. A lack of descriptors or memory may pass.
#[derive(Debug)]
pub(crate) struct Once<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), making: Mutex::default() }
    }
}

impl<T> Once<T> {
    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Once there is a value this takes no lock, so a forked child may call it.
    pub(crate) fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let _making = self.get().is_none().then(|| lock(&self.making));
        self.get().map_or_else(|| make().map(|made| self.value.get_or_init(|| made)), Ok)
    }
}
