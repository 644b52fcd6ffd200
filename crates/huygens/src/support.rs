//! What each operation is made of: the hardware's own, or filled in by the library.

use std::fmt;

use crate::{Access, Domain, ElementType, Reduction, RemoteRegion};

/// How an operation is provided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Support {
    /// The NIC does it, or the switch.
    Native,
    /// The library makes it of other operations. It means the same, and may cost more.
    FilledIn,
    /// It is refused.
    Absent,
}

macro_rules! operation_kinds {
    ($($kind:ident = $name:literal,)*) => {
        /// What an operation is, for [hooks](crate::Hook) and for [queries](Domain::support).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum OperationKind {
            $(#[doc = concat!("`", $name, "`")] $kind,)*
        }

        impl OperationKind {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// Its name in tables and traces.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

operation_kinds! {
    Put = "put",
    Inject = "inject",
    Get = "get",
    Atomic = "atomic",
    FetchAtomic = "fetch-atomic",
    AtomicWrite = "atomic-write",
    Flush = "flush",
    Persist = "persist",
    Verify = "verify",
    Chain = "chain",
    PutVectored = "put-vectored",
    GetVectored = "get-vectored",
    Batch = "batch",
    Send = "send",
    Receive = "receive",
    SendVectored = "send-vectored",
    ReceiveVectored = "receive-vectored",
    Barrier = "barrier",
    Broadcast = "broadcast",
    Reduce = "reduce",
    Allreduce = "allreduce",
    Gather = "gather",
    Allgather = "allgather",
    Scatter = "scatter",
    ReduceScatter = "reduce-scatter",
    AllToAll = "all-to-all",
}

impl fmt::Display for OperationKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl Domain {
    /// How this device provides a kind of operation. For one peer's region, ask
    /// [that](RemoteRegion::support). A reduction is native if [any](Self::collective_support) is.
    pub fn support(&self, kind: OperationKind) -> Support {
        if kind.is_collective() {
            let reduction = kind.reduces().then_some(Reduction::Sum);
            return self.collective_support(kind, reduction, ElementType::I64);
        }
        kind.on_any_nic()
    }
}

impl RemoteRegion {
    /// How a kind of operation is provided on this region, going by its rights and its platform.
    pub fn support(&self, kind: OperationKind) -> Support {
        use OperationKind as Kind;
        let gives = |rights| self.access.contains(rights);
        let is_possible = match kind {
            Kind::Put | Kind::Inject | Kind::Atomic | Kind::AtomicWrite | Kind::PutVectored => {
                gives(Access::REMOTE_WRITE)
            }
            Kind::Get | Kind::GetVectored => gives(Access::REMOTE_READ),
            Kind::FetchAtomic => gives(Access::REMOTE_READ | Access::REMOTE_WRITE),
            Kind::Flush => gives(Access::REMOTE_WRITE | Access::REMOTE_FLUSH),
            Kind::Persist => gives(Access::REMOTE_WRITE | Access::REMOTE_PERSIST),
            Kind::Verify => gives(Access::REMOTE_VERIFY),
            Kind::Chain => self.access.intersects(Access::SERVED_BY_AGENT),
            Kind::Batch => gives(Access::REMOTE_READ) || gives(Access::REMOTE_WRITE),
            _ => false,
        };
        match kind {
            _ if !is_possible => Support::Absent,
            Kind::Persist if self.traits.is_steered => Support::Native,
            _ => kind.on_any_nic(),
        }
    }
}

impl OperationKind {
    pub(crate) fn is_collective(self) -> bool {
        (Self::Barrier..=Self::AllToAll).contains(&self)
    }

    pub(crate) fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter)
    }

    fn on_any_nic(self) -> Support {
        match self {
            Self::Put
            | Self::Inject
            | Self::Get
            | Self::Atomic
            | Self::FetchAtomic
            | Self::AtomicWrite
            | Self::Send
            | Self::Receive
            | Self::Flush => Support::Native,
            _ => Support::FilledIn,
        }
    }
}
