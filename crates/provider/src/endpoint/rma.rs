//! Reads and writes of peers' regions.

use huygens::{
    Access, Level, LocatingKey, Operation, Outgoing, RemoteKey, RemotePlace, RemoteRegion, Slice,
};

use super::ledger::{Detail, Ledger, Pending};
use super::ordering::Kinds;
use super::progress::UNTRACKED;
use super::request::Call;
use super::{Active, Endpoint, Request, Target};
use crate::abi::{Code, FabricAddress, Flags};
use crate::domain::Addressing;
use crate::error::{Error, Result};
use crate::reader::Reader;
use crate::region::{Part, Usage, length_of, with_bytes, with_slices};

pub(super) const WRITE: Flags = Flags::RMA.union(Flags::WRITE);
pub(super) const READ: Flags = Flags::RMA.union(Flags::READ);

impl Endpoint {
    /// Starts what `FI_MORE` has held back. It does not go by `has_deferred`, which a call that then
    /// failed may have cleared.
    pub(crate) fn start_held_back(&self) {
        if let Some(active) = self.active.lock().as_mut().filter(|it| it.rma.in_flight() > 0) {
            active.progress(&mut Reader::default());
        }
    }

    #[inline(never)]
    pub(super) fn write_any(&self, parts: &[Part<'_>], target: Target, request: Request) -> Result {
        let (call, length) = (self.transmit_call(request)?, length_of(parts)?);
        self.attempt(|active| {
            match call.data {
                None => active.write(parts, length, target, &call),
                Some(data) => active.write_with_data(parts, length, target, &call, data),
            }?;
            active.note_write(&call, target, length);
            Ok(())
        })
    }

    #[inline(never)]
    pub(super) fn read_any(&self, parts: &[Part<'_>], target: Target, request: Request) -> Result {
        let call = self.transmit_call(request)?;
        length_of(parts)?;
        self.attempt(|active| active.read(parts, target, &call))
    }
}

impl Active {
    /// The peer checks its rights and bounds. Only what is to persist claims the right to, since
    /// the library keeps a record of every other write to such a region.
    #[inline(always)]
    pub(super) fn remote_region(
        &mut self,
        peer: FabricAddress,
        target: Target,
        level: Level,
    ) -> Result<RemoteRegion> {
        let domain = &self.addresses.destination(peer)?.domain;
        let claims = if level == Level::Commit { Access::all() } else { Access::VOLATILE };
        Ok(match self.domain.addressing {
            Addressing::Basic => domain.locate(LocatingKey(target.key), target.address, claims)?,
            Addressing::Scalable => domain.scalable(RemoteKey(target.key), claims),
        })
    }

    #[inline]
    fn write(&mut self, parts: &[Part<'_>], length: usize, target: Target, call: &Call) -> Result {
        let region = self.remote_region(call.peer, target, call.level())?;
        let (place, must_copy) = (region.at_address(target.address)?, call.must_copy(length)?);
        let pending = self.ledger.describe(call, WRITE, Detail::Access)?;
        if !self.admit(call, Kinds::PUT, &pending)? {
            return Ok(());
        }
        let post = |operation: Operation<'_>| {
            let operation = paced(operation.until(call.level()), call, &mut self.has_deferred);
            post_access(&mut self.rma, &mut self.ledger, operation, pending)
        };
        let is_small = length <= huygens::Endpoint::MAX_INJECT_BYTES;
        if must_copy || is_small && parts.iter().all(|part| part.region.is_none()) {
            return with_bytes(parts, |bytes| post(Operation::inject(bytes, place)));
        }
        with_slices(parts, &self.domain, Usage::Source, |slices| match *slices {
            [slice] => post(Operation::put(slice, place)),
            _ => post(Operation::put_vectored(slices, &region, &[span(place, length)])),
        })
    }

    #[inline]
    fn read(&mut self, parts: &[Part<'_>], target: Target, call: &Call) -> Result {
        let region = self.remote_region(call.peer, target, Level::Transmit)?;
        let (place, length) = (region.at_address(target.address)?, length_of(parts)?);
        let pending = self.ledger.describe(call, READ, Detail::Access)?;
        if !self.admit(call, Kinds::GET, &pending)? {
            return Ok(());
        }
        let post = |operation: Operation<'_>| {
            let operation = paced(operation, call, &mut self.has_deferred);
            post_access(&mut self.rma, &mut self.ledger, operation, pending)
        };
        with_slices(parts, &self.domain, Usage::Sink, |slices| match *slices {
            [slice] => post(Operation::get(slice, place)),
            _ => post(Operation::get_vectored(slices, &region, &[span(place, length)])),
        })
    }

    /// The messenger does it, always to the level of delivery, and from one part of a region.
    #[inline(never)]
    fn write_with_data(
        &mut self,
        parts: &[Part<'_>],
        length: usize,
        target: Target,
        call: &Call,
        data: u64,
    ) -> Result {
        if call.level() == Level::Commit {
            let reason =
                "a write with data cannot commit; follow it with FI_FENCE | FI_COMMIT_COMPLETE";
            return Err(Error::new(Code::EOPNOTSUPP, reason));
        }
        let peer = self.addresses.destination(call.peer)?.peer;
        let region = self.remote_region(call.peer, target, Level::Delivery)?;
        let (place, must_copy) = (region.at_address(target.address)?, call.must_copy(length)?);
        let pending = self.ledger.describe(call, WRITE, Detail::Outgoing(call.peer))?;
        if !self.admit(call, Kinds::PUT_WITH_DATA, &pending)? {
            return Ok(());
        }
        let post = |source: Slice<'_>| {
            let outgoing = Outgoing::write(source, place, peer).with_data(data);
            let post = |number| self.messenger.post_send(outgoing.with_context(number));
            self.ledger.enter(pending, post)
        };
        if must_copy && length > 0 || parts.len() > 1 {
            let copy =
                with_bytes(parts, |bytes| Ok(self.domain.nic.register(bytes, Access::NONE)?))?;
            post((&copy).into())
        } else {
            with_slices(parts, &self.domain, Usage::Source, |slices| post(slices[0]))
        }?;
        self.sequencer.puts_with_data += 1;
        self.start_deferred();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn post_access(
        &mut self,
        operation: Operation<'_>,
        call: &Call,
        pending: Pending,
    ) -> Result {
        post_access(
            &mut self.rma,
            &mut self.ledger,
            paced(operation, call, &mut self.has_deferred),
            pending,
        )
    }

    /// Call with each transmission that is not RMA, since it too ends a run of `FI_MORE`.
    #[inline(always)]
    pub(super) fn start_deferred(&mut self) {
        if std::mem::take(&mut self.has_deferred) {
            self.progress(&mut Reader::default());
        }
    }
}

/// With `FI_MORE`, it shares its doorbell with those that follow.
#[inline(always)]
pub(super) fn paced<'memory>(
    operation: Operation<'memory>,
    call: &Call,
    has_deferred: &mut bool,
) -> Operation<'memory> {
    *has_deferred = call.flags.contains(Flags::MORE);
    if *has_deferred { operation.deferred() } else { operation }
}

/// Posts an operation of one step. If only its failure is of interest, and that needs no context,
/// it costs neither a completion nor a place in the ledger.
#[inline]
fn post_access(
    rma: &mut huygens::Endpoint,
    ledger: &mut Ledger,
    operation: Operation<'_>,
    pending: Pending,
) -> Result {
    let Pending { context, flags, is_reported, .. } = pending;
    if !is_reported && !ledger.must_track(context, flags) {
        rma.post(operation.quiet().with_context(UNTRACKED | flags.bits()))?;
        return Ok(());
    }
    ledger.enter(pending, |number| rma.post(operation.with_context(number))).map(drop)
}

fn span(start: RemotePlace<'_>, length: usize) -> std::ops::Range<u64> {
    start.offset()..start.offset().saturating_add(length as u64)
}
