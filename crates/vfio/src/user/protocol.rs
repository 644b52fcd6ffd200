//! The messages of vfio-user 0.1, as QEMU's specification gives them. Our server shares them.

#![expect(missing_docs, reason = "fields and commands keep the names of the specification")]
#![allow(missing_debug_implementations, reason = "the derives make helper types of their own")]

use std::time::Duration;

use serde_json::{Value, json};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most data that either side takes in one access.
pub const MAX_TRANSFER_BYTES: usize = 1 << 20;
/// The most that may follow a header: the largest access, and its description.
pub const MAX_PAYLOAD_BYTES: usize = MAX_TRANSFER_BYTES + size_of::<DmaTransfer>();
/// The most descriptors that either side takes with one message.
pub(crate) const MAX_DESCRIPTORS: usize = 64;
/// The most DMA mappings that our server holds, which is also the protocol's default.
pub const MAX_MAPPINGS: usize = 65535;
/// How long the other side may take to finish a message, to accept one, or to answer a DMA.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// What a message asks for, or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Command(pub u16);

impl Command {
    pub const VERSION: Self = Self(1);
    pub const DMA_MAP: Self = Self(2);
    pub const DMA_UNMAP: Self = Self(3);
    pub const DEVICE_GET_INFO: Self = Self(4);
    pub const DEVICE_GET_REGION_INFO: Self = Self(5);
    pub const DEVICE_GET_IRQ_INFO: Self = Self(7);
    pub const DEVICE_SET_IRQS: Self = Self(8);
    pub const REGION_READ: Self = Self(9);
    pub const REGION_WRITE: Self = Self(10);
    pub const DMA_READ: Self = Self(11);
    pub const DMA_WRITE: Self = Self(12);
    pub const DEVICE_RESET: Self = Self(13);
    pub const REGION_WRITE_MULTI: Self = Self(15);
}

macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type),*
        }
    )*};
}

structures! {
    /// Starts every message. The size includes it.
    Header { id: u16, command: Command, size: u32, flags: u32, error: u32 }
    /// Followed by [`Capabilities`] as JSON.
    Version { major: u16, minor: u16 }
    /// Comes with a descriptor if the server may map the memory.
    DmaMap { argsz: u32, flags: u32, offset: u64, address: u64, size: u64 }
    /// Must match a mapping exactly.
    DmaUnmap { argsz: u32, flags: u32, address: u64, size: u64 }
    DeviceInfo { argsz: u32, flags: u32, num_regions: u32, num_irqs: u32 }
    RegionInfo { argsz: u32, flags: u32, index: u32, cap_offset: u32, size: u64, offset: u64 }
    IrqInfo { argsz: u32, flags: u32, index: u32, count: u32 }
    /// Followed by a byte for each vector, or comes with an eventfd for each, as its flags say.
    IrqSet { argsz: u32, flags: u32, index: u32, start: u32, count: u32 }
    /// Followed by the data in a write, and in the reply to a read.
    RegionAccess { offset: u64, region: u32, count: u32 }
    /// One of the stores that follow the 64-bit count of [`Command::REGION_WRITE_MULTI`].
    ShortWrite { access: RegionAccess, data: [u8; 8] }
    /// Followed by the data in a write, and in the reply to a read.
    DmaTransfer { address: u64, count: u64 }
}

impl Header {
    pub(crate) const TYPE_MASK: u32 = 0xf;
    pub(crate) const TYPE_COMMAND: u32 = 0;
    pub const TYPE_REPLY: u32 = 1;
    pub const NO_REPLY: u32 = 1 << 4;
    pub(crate) const ERROR: u32 = 1 << 5;

    /// The header of a command. Sending fills its size in.
    pub fn command(id: u16, command: Command) -> Self {
        Self { id, command, size: 0, flags: Self::TYPE_COMMAND, error: 0 }
    }

    /// The same command, asking for no reply.
    #[must_use]
    pub(crate) fn posted(self) -> Self {
        Self { flags: self.flags | Self::NO_REPLY, ..self }
    }

    pub fn is_reply(self) -> bool {
        self.flags & Self::TYPE_MASK == Self::TYPE_REPLY
    }

    /// Whether this is the reply to `request`.
    pub fn answers(self, request: Self) -> bool {
        self.is_reply() && (self.id, self.command) == (request.id, request.command)
    }
}

impl Version {
    pub const OURS: Self = Self { major: 0, minor: 1 };
}

impl DmaMap {
    pub const READABLE: u32 = 1;
    pub const WRITABLE: u32 = 1 << 1;
}

impl DmaUnmap {
    /// VFIO's flag for every mapping, with an address and a size of zero.
    pub const ALL: u32 = 1 << 1;
}

impl DeviceInfo {
    pub const RESET: u32 = 1;
    pub const PCI: u32 = 1 << 1;
}

impl RegionInfo {
    pub const READABLE: u32 = 1;
    pub const WRITABLE: u32 = 1 << 1;
    pub const BAR_0: u32 = 0;
    pub const CONFIG: u32 = 7;
    /// How many indices a PCI function has.
    pub const INDICES: u32 = 9;
}

impl IrqInfo {
    pub const EVENTFD: u32 = 1;
    pub const MSIX: u32 = 2;
    /// How many indices a PCI function has.
    pub const INDICES: u32 = 5;
}

impl IrqSet {
    pub const DATA_NONE: u32 = 1;
    pub const DATA_BOOL: u32 = 1 << 1;
    pub const DATA_EVENTFD: u32 = 1 << 2;
    pub const ACTION_TRIGGER: u32 = 1 << 5;
}

/// The `argsz` of a request or reply that is just a `T`.
pub const fn argsz<T>() -> u32 {
    size_of::<T>() as u32
}

/// What one side says of itself after its [`Version`]. What it leaves out has a default.
#[derive(Clone, Debug)]
pub struct Capabilities(Value);

impl Capabilities {
    /// Those of both our client and our server.
    pub fn ours() -> Self {
        Self(json!({
            "max_msg_fds": MAX_DESCRIPTORS,
            "max_data_xfer_size": MAX_TRANSFER_BYTES,
            "max_dma_maps": MAX_MAPPINGS,
            "pgsizes": huygens_bus::PAGE_BYTES,
            "write_multiple": true,
        }))
    }

    /// Gives `None` unless `bytes` are empty, or JSON and a NUL with limits that can be met.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self(Value::Null));
        }
        let data: Value = serde_json::from_slice(bytes.strip_suffix(&[0])?).ok()?;
        let capabilities = Self(data.get("capabilities").cloned().unwrap_or_default());
        (capabilities.max_transfer_bytes() >= size_of::<u64>()).then_some(capabilities)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{}\0", json!({ "capabilities": self.0 })).into_bytes()
    }

    /// Only those that `proposed` names too, which is all that a server may reply with.
    #[must_use]
    pub fn among(mut self, proposed: &Self) -> Self {
        if let Some(ours) = self.0.as_object_mut() {
            ours.retain(|name, _| proposed.0.get(name).is_some());
        }
        self
    }

    /// The most data that may go to or come from that side in one access.
    pub fn max_transfer_bytes(&self) -> usize {
        self.number("max_data_xfer_size", MAX_TRANSFER_BYTES).min(MAX_TRANSFER_BYTES)
    }

    pub(super) fn max_mappings(&self) -> usize {
        self.number("max_dma_maps", MAX_MAPPINGS)
    }

    pub(super) fn maps_small_pages(&self) -> bool {
        self.number("pgsizes", huygens_bus::PAGE_BYTES) & huygens_bus::PAGE_BYTES != 0
    }

    pub(super) fn takes_multiple_writes(&self) -> bool {
        self.0["write_multiple"] == true
    }

    fn number(&self, name: &str, default: usize) -> usize {
        self.0[name].as_u64().map_or(default, |number| number as usize)
    }
}

const _: () = assert!(size_of::<Header>() == 16 && size_of::<DmaMap>() == 32);
const _: () = assert!(size_of::<IrqSet>() == 20 && size_of::<ShortWrite>() == 24);
