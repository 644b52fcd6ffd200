//! What every operation says besides its buffers, and how an endpoint's defaults fill that in.

use std::sync::atomic::Ordering::Relaxed;

use huygens::Level;

use super::Endpoint;
use crate::abi::{Code, Context, FabricAddress, Flags};
use crate::error::{Error, Result};
use crate::offer::{LEVELS, MAX_INJECT_BYTES, RECEIVE_DEFAULTS, TRANSMIT_DEFAULTS};

const TRANSMIT_FLAGS: Flags = (TRANSMIT_DEFAULTS.union(Flags::MORE).union(Flags::FENCE))
    .union(Flags::REMOTE_CQ_DATA)
    .union(Flags::MATCH_COMPLETE);
const SEARCH_FLAGS: Flags = Flags::PEEK.union(Flags::CLAIM).union(Flags::DISCARD);
/// Programs pass a receive their sends' flags too, which mean nothing to it.
const RECEIVE_FLAGS: Flags = (RECEIVE_DEFAULTS.union(SEARCH_FLAGS).union(Flags::MORE))
    .union(LEVELS)
    .union(Flags::REMOTE_CQ_DATA);
/// Programs also repeat what kind of call it is.
const KINDS: Flags = (Flags::MSG.union(Flags::TAGGED).union(Flags::RMA).union(Flags::ATOMIC))
    .union(Flags::SEND.union(Flags::RECV).union(Flags::READ).union(Flags::WRITE));

/// Those of a transmission that call for more than posting it.
const DEMANDING: Flags = Flags::FENCE
    .union(Flags::COMMIT_COMPLETE)
    .union(Flags::REMOTE_CQ_DATA)
    .union(Flags::MATCH_COMPLETE);

/// Where a call's flags come from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Style {
    /// The endpoint's defaults.
    Plain,
    /// The same, but it is copied at once, and has a completion only if it fails.
    Inject,
    /// Its own.
    Flagged(Flags),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) peer: FabricAddress,
    pub(crate) context: Context,
    pub(crate) style: Style,
    /// For the peer's completion.
    pub(crate) data: Option<u64>,
}

/// A place in a peer's region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

/// A request with the endpoint's defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) peer: FabricAddress,
    pub(super) context: Context,
    pub(super) flags: Flags,
    pub(super) data: Option<u64>,
    pub(super) is_silent: bool,
}

impl Request {
    #[inline(always)]
    pub(crate) fn plain(peer: FabricAddress, context: Context) -> Self {
        Self { peer, context, style: Style::Plain, data: None }
    }

    #[inline(always)]
    pub(crate) fn inject(peer: FabricAddress) -> Self {
        Self { style: Style::Inject, ..Self::plain(peer, Context::default()) }
    }

    /// `data` counts only if the flags say so.
    #[inline(always)]
    pub(crate) fn flagged(peer: FabricAddress, context: Context, flags: Flags, data: u64) -> Self {
        let data = flags.contains(Flags::REMOTE_CQ_DATA).then_some(data);
        Self { peer, context, style: Style::Flagged(flags), data }
    }

    #[inline(always)]
    pub(crate) fn with_data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    #[inline(always)]
    fn with_flags(self, flags: Flags) -> Call {
        let Self { peer, context, style, data } = self;
        Call { peer, context, flags, data, is_silent: matches!(style, Style::Inject) }
    }
}

impl Endpoint {
    #[inline(always)]
    pub(super) fn transmit_call(&self, request: Request) -> Result<Call> {
        let flags = self.transmit_flags(request).only(TRANSMIT_FLAGS | KINDS, "a transmission")?;
        Ok(request.with_flags(flags))
    }

    /// The same, if it is valid and not demanding.
    #[inline(always)]
    pub(super) fn plain_call(&self, request: Request) -> Option<Call> {
        let flags = self.transmit_flags(request);
        let is_plain =
            ((TRANSMIT_FLAGS | KINDS) - DEMANDING).contains(flags) && request.data.is_none();
        is_plain.then(|| request.with_flags(flags))
    }

    /// A call that names no completion level keeps the endpoint's.
    #[inline(always)]
    fn transmit_flags(&self, request: Request) -> Flags {
        let defaults = Flags::from_bits_retain(self.transmit_defaults.load(Relaxed));
        match request.style {
            Style::Plain => defaults,
            Style::Inject => defaults | Flags::INJECT,
            Style::Flagged(flags) if flags.intersects(LEVELS) => flags,
            Style::Flagged(flags) => flags | defaults & LEVELS,
        }
    }

    #[inline(always)]
    pub(super) fn receive_call(&self, request: Request) -> Result<Call> {
        Ok(request.with_flags(match request.style {
            Style::Flagged(flags) => flags.only(RECEIVE_FLAGS | KINDS, "a receive")?,
            _ => Flags::from_bits_retain(self.receive_defaults.load(Relaxed)),
        }))
    }
}

impl Call {
    /// `FI_INJECT_COMPLETE` gets more than it asks for, so that a success is never followed by a
    /// failure.
    #[inline(always)]
    pub(super) fn level(&self) -> Level {
        if self.flags.contains(Flags::COMMIT_COMPLETE) {
            Level::Commit
        } else if self.flags.intersects(Flags::DELIVERY_COMPLETE | Flags::MATCH_COMPLETE) {
            Level::Delivery
        } else {
            Level::Transmit
        }
    }

    /// Whether its `length` bytes must be copied before it returns.
    #[inline(always)]
    pub(super) fn must_copy(&self, length: usize) -> Result<bool> {
        let must_copy = self.flags.contains(Flags::INJECT);
        if must_copy && length > MAX_INJECT_BYTES {
            let reason = format_args!("cannot inject {length} bytes, only {MAX_INJECT_BYTES}");
            return Err(Error::new(Code::EMSGSIZE, reason));
        }
        Ok(must_copy)
    }
}
