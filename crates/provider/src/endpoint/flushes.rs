//! The extension's operations on a range of a peer's region.

use huygens::{Digest, Level, Operation, RemoteRange};

use super::ledger::Detail;
use super::ordering::Kinds;
use super::{Endpoint, Request, Target};
use crate::abi::{Code, Context, FabricAddress, Flags, TO_THE_END};
use crate::error::{Error, Result};

/// Part of a peer's region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) peer: FabricAddress,
    pub(crate) start: Target,
    /// It may be [`TO_THE_END`].
    pub(crate) length: u64,
}

impl Endpoint {
    pub(crate) fn flush(&self, extent: Extent, flags: Flags, context: Context) -> Result {
        let levels = Flags::DELIVERY_COMPLETE | Flags::COMMIT_COMPLETE;
        if !flags.only(levels | Flags::COMPLETION, "a flush")?.intersects(levels) {
            let reason = "flush with FI_DELIVERY_COMPLETE or FI_COMMIT_COMPLETE";
            return Err(Error::new(Code::EBADFLAGS, reason));
        }
        self.post_on(extent, flags | Flags::WRITE, context, |range| Operation::flush(range))
    }

    pub(crate) fn verify(&self, extent: Extent, expected: Digest, context: Context) -> Result {
        let flags = Flags::DELIVERY_COMPLETE | Flags::READ;
        self.post_on(extent, flags, context, |range| Operation::verify(range, expected))
    }

    /// Both travel in the lane of writes. `flags` have the level, and the direction to report.
    fn post_on(
        &self,
        Extent { peer, start, length }: Extent,
        flags: Flags,
        context: Context,
        operation: impl Fn(RemoteRange<'_>) -> Operation<'_>,
    ) -> Result {
        let call =
            self.transmit_call(Request::flagged(peer, context, flags | Flags::COMPLETION, 0))?;
        let (level, reported): (Level, _) =
            (call.level(), Flags::RMA | flags & (Flags::READ | Flags::WRITE));
        self.attempt(|active| {
            let region = active.remote_region(peer, start, level)?;
            let place = region.at_address(start.address)?;
            let range = if length == TO_THE_END { place.onwards() } else { place.range(length) };
            if active.sequencer.puts_with_data > 0 {
                return Err(Error::AGAIN);
            }
            let pending = active.ledger.describe(&call, reported, Detail::Access)?;
            if !active.admit(&call, Kinds::PUT, &pending)? {
                return Ok(());
            }
            active.post_access(operation(range).until(level), &call, pending)
        })
    }
}
