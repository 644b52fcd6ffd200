//! What only a real kernel can show. The harness runs these in the guest, one after another.

#![expect(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]

mod card;
mod mapping;
mod opening;
mod peer;
mod transfer;
