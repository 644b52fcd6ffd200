//! What peers may do to a region.

bitflags::bitflags! {
    /// The rights that a region gives to peers. Its owner can always use it as a local buffer.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Gets. With [`Self::REMOTE_WRITE`], also atomics that fetch.
        const REMOTE_READ = 1;
        /// Puts, atomic writes, and atomics that do not fetch.
        const REMOTE_WRITE = 1 << 1;
        /// With [`Self::REMOTE_WRITE`], flushes to visibility. The NIC has no such right, so only
        /// the initiator's library checks this one.
        const REMOTE_FLUSH = 1 << 2;
        /// With [`Self::REMOTE_WRITE`], flushes to persistence. Only persistent memory can give it.
        const REMOTE_PERSIST = 1 << 3;
        /// Digests of a range, from which a peer can work out the bytes.
        const REMOTE_VERIFY = 1 << 4;
    }
}

impl Access {
    /// No rights: the region is only a local buffer.
    pub const NONE: Self = Self::empty();
    /// Every right that ordinary memory can give, which is all but [`Self::REMOTE_PERSIST`].
    pub const VOLATILE: Self = Self::all().difference(Self::REMOTE_PERSIST);

    /// The rights that give a region an agent, which chains need.
    pub(crate) const SERVED_BY_AGENT: Self =
        Self::REMOTE_FLUSH.union(Self::REMOTE_PERSIST).union(Self::REMOTE_VERIFY);

    /// The rights as a program would write them.
    pub(crate) fn describe(self) -> String {
        let names: Vec<_> = self.iter_names().map(|(name, _)| name).collect();
        if names.is_empty() { "NONE".into() } else { names.join(" | ") }
    }
}
