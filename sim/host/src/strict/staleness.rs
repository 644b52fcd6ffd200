//! Telling from the bytes of a DMA whether its pages are still the ones at their addresses.

use std::io;

use huygens_bus::{Finding, FindingKind, Memory, PAGE_BYTES};
use nix::errno::Errno;

use super::pins::{Pins, Place};

/// A program that writes its memory during a DMA makes the pin and the address differ for a
/// moment. Only a byte that differs this many times running, and never changes in the pin, counts.
const CONFIRMATIONS: usize = 64;

const REPLACED: &str = "the process now has other bytes at that address";
const UNMAPPED: &str = "that address is no longer mapped";

/// Where a DMA first met a page that the program no longer has, and how that shows.
pub(super) struct StalePage {
    offset: usize,
    symptom: &'static str,
}

impl StalePage {
    /// `verb` is what the NIC did to it.
    pub(super) fn finding(self, memory: &Memory, verb: &str) -> Finding {
        let Self { offset, symptom } = self;
        let detail = format!(
            "the NIC {verb} an old page at offset {offset}: {symptom}; close a region before its memory is freed, unmapped or replaced"
        );
        Finding::new(FindingKind::StaleMapping, memory, detail)
    }
}

/// Judges a copy of `bytes` to or from `place`, whose outcome was `moved`.
pub(super) fn find_stale_page(
    pins: &mut Pins,
    mut place: Place<'_>,
    mut bytes: &[u8],
    moved: &io::Result<()>,
) -> Option<StalePage> {
    if let Err(error) = moved {
        return is_fault(error).then_some(StalePage { offset: place.offset, symptom: UNMAPPED });
    }
    if place.pin.is_none() || pins.view(place, bytes.len()).is_ok_and(|seen| seen == bytes) {
        return None;
    }
    while !bytes.is_empty() {
        let (page, rest) = bytes.split_at(bytes.len().min(place.rest_of_page()));
        let symptom = match differs_from_address(pins, place, page) {
            Ok(differs) => differs.then_some(REPLACED),
            Err(error) => is_fault(&error).then_some(UNMAPPED),
        };
        if let Some(symptom) = symptom {
            return Some(StalePage { offset: place.offset, symptom });
        }
        (place.offset, bytes) = (place.offset + page.len(), rest);
    }
    None
}

fn is_fault(error: &io::Error) -> bool {
    error.raw_os_error() == Some(Errno::EFAULT as i32)
}

/// Whether the pin, which has just held `pinned`, and the address show different pages.
fn differs_from_address(pins: &mut Pins, place: Place<'_>, pinned: &[u8]) -> io::Result<bool> {
    let mut suspects: Vec<usize> = (0..pinned.len()).collect();
    let in_pin = &mut [0; PAGE_BYTES][..pinned.len()];
    for _ in 0..CONFIRMATIONS {
        let at_address = pins.view(place, pinned.len())?;
        suspects.retain(|&index| at_address[index] != pinned[index]);
        if !suspects.is_empty() {
            pins.read(place, in_pin)?;
            suspects.retain(|&index| in_pin[index] == pinned[index]);
        }
        if suspects.is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}
