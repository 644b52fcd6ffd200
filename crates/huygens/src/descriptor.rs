//! What a peer needs in order to reach a region, and its two encodings.

use std::fmt;
use std::str::FromStr;

use huygens_cassini::command::MAX_REMOTE_OFFSET;

use crate::address::take;
use crate::{Access, Address, Error};

const FORMAT_VERSION: u8 = 1;
const TEXT_PREFIX: &str = "huygens:";

/// What picks a region in its domain. In basic mode it is a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RemoteKey(pub u64);

impl RemoteKey {
    /// A key that no caller who counts upwards will choose.
    pub(crate) fn unguessable(random: u64) -> Self {
        Self(random | 1 << 63)
    }
}

/// All that a peer needs in order to reach a region. Whoever has it has the region's rights.
///
/// It travels as [bytes](Self::to_bytes), or as one line of text through [`Display`](fmt::Display)
/// and [`FromStr`]. Its length and rights only let the initiator refuse an operation early: the
/// target's NIC enforces its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionDescriptor {
    pub(crate) address: Address,
    pub(crate) key: RemoteKey,
    pub(crate) base: u64,
    pub(crate) length: u64,
    pub(crate) access: Access,
    pub(crate) traits: Traits,
}

/// What an initiator may count on when it flushes. The default counts on nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Traits {
    /// What is visible is persistent.
    pub(crate) is_steered: bool,
    /// Writes may become visible out of order. It matters only with the former.
    pub(crate) is_relaxed: bool,
}

impl RegionDescriptor {
    /// The scalable region that has `key` in the domain at `address`, for a peer that was told
    /// nothing else. It claims every right and any size, and so leaves the checks to the target.
    pub fn scalable(address: Address, key: RemoteKey) -> Self {
        let (access, traits) = (Access::all(), Traits::default());
        Self { address, key, base: 0, length: MAX_REMOTE_OFFSET, access, traits }
    }

    /// The domain that the region is in.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The region's key.
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// The address by which peers know the region's first byte: its virtual address in basic
    /// mode, and 0 in scalable mode.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The region's size in bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The rights that the region gives.
    pub fn access(&self) -> Access {
        self.access
    }

    /// The descriptor in a versioned form that is the same on every host.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT_VERSION];
        self.address.encode_into(&mut bytes);
        bytes.extend([self.key.0, self.base, self.length].map(u64::to_le_bytes).as_flattened());
        bytes.extend(self.access.bits().to_le_bytes());
        bytes.push(u8::from(self.traits.is_steered) | u8::from(self.traits.is_relaxed) << 1);
        bytes
    }

    /// The inverse of [`Self::to_bytes`].
    ///
    /// # Errors
    /// If `bytes` are not exactly one descriptor, or are from a newer version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        match bytes.split_first() {
            Some((&FORMAT_VERSION, fields)) => Self::decode(fields).ok_or_else(damaged),
            Some((&version, _)) if version > FORMAT_VERSION => Err(Error::invalid(format_args!(
                "the region descriptor has format {version}, and this Huygens reads up to {FORMAT_VERSION}; upgrade it, or check that this is a descriptor"
            ))),
            _ => Err(damaged()),
        }
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let descriptor = Self {
            address: Address::decode(bytes)?,
            key: RemoteKey(u64::from_le_bytes(take(bytes)?)),
            base: u64::from_le_bytes(take(bytes)?),
            length: u64::from_le_bytes(take(bytes)?),
            access: Access::from_bits_retain(u32::from_le_bytes(take(bytes)?)),
            traits: take(bytes)
                .map(|[bits]| Traits { is_steered: bits & 1 != 0, is_relaxed: bits & 2 != 0 })?,
        };
        bytes.is_empty().then_some(descriptor)
    }

    /// What picks the region's list entry. The incarnation is mixed in, so that a descriptor
    /// from a domain's earlier life misses a region that has the same chosen key.
    pub(crate) fn match_bits(&self) -> u64 {
        self.key.0 ^ self.address.incarnation
    }

    /// Whether its values fit the hardware's fields, which would otherwise cut them short.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !self.address.can_exist() {
            return Err(Error::invalid(format_args!(
                "no domain can be at {}; get the descriptor again",
                self.address
            )));
        }
        if self.length > MAX_REMOTE_OFFSET {
            return Err(Error::invalid(format_args!(
                "no region can have {} bytes; get the descriptor again",
                self.length
            )));
        }
        Ok(())
    }
}

/// Forgeries, with which our own tests show that the target's NIC does its own checks.
#[doc(hidden)]
impl RegionDescriptor {
    /// Claims another address.
    #[must_use]
    pub fn with_address(self, address: Address) -> Self {
        Self { address, ..self }
    }

    /// Claims another key.
    #[must_use]
    pub fn with_key(self, key: RemoteKey) -> Self {
        Self { key, ..self }
    }

    /// Claims another size.
    #[must_use]
    pub fn with_length(self, length: u64) -> Self {
        Self { length, ..self }
    }

    /// Claims other rights.
    #[must_use]
    pub fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}

fn damaged() -> Error {
    Error::invalid(
        "the region descriptor is cut short or damaged; pass on all that the region's owner gave",
    )
}

impl fmt::Display for RegionDescriptor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{TEXT_PREFIX}{}", hex::encode(self.to_bytes()))
    }
}

/// Ignores white space around the descriptor, such as the end of its line.
impl FromStr for RegionDescriptor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = text.trim().strip_prefix(TEXT_PREFIX).ok_or_else(|| {
            Error::invalid(format_args!(
                "that is not a region descriptor, which starts with {TEXT_PREFIX:?}"
            ))
        })?;
        Self::from_bytes(&hex::decode(digits).map_err(|_| damaged())?)
    }
}

#[cfg(test)]
mod tests {
    use huygens_bus::Route;
    use huygens_cassini::{NodeId, ProcessId};

    use super::*;
    use crate::ErrorKind;

    /// Format 1, which every later version must read.
    const SAMPLE: &str = "huygens:0123010000050088776655443322110\
                          2abcd0807060504030201403020007f00000000100000000000000300000001";

    #[test]
    fn format_1_reads_and_writes_as_it_always_has() {
        let descriptor: RegionDescriptor = format!(" {SAMPLE}\r\n").parse().unwrap();
        let address = Address {
            node: NodeId::wrapping(0x123),
            process: ProcessId::wrapping(5),
            incarnation: 0x1122_3344_5566_7788,
            route: Route::new(&[0xab, 0xcd]).unwrap(),
        };
        let (key, access) =
            (RemoteKey(0x0102_0304_0506_0708), Access::REMOTE_READ | Access::REMOTE_WRITE);
        let base = 0x7f_0020_3040;
        let (length, traits) = (4096, Traits { is_steered: true, is_relaxed: false });
        assert_eq!(descriptor, RegionDescriptor { address, key, base, length, access, traits });
        assert_eq!(descriptor.to_string(), SAMPLE);
        assert_eq!(address.to_bytes(), descriptor.to_bytes()[..18]);
        assert_eq!(Address::from_bytes(&address.to_bytes()).unwrap(), address);
        assert!(Address::from_bytes(&descriptor.to_bytes()).is_err());
    }

    #[test]
    fn anything_cut_short_or_padded_is_refused() {
        let texts = (0..SAMPLE.len()).map(|length| SAMPLE[..length].to_owned());
        for text in texts.chain([format!("{SAMPLE}00"), SAMPLE.replace("ab", "xy")]) {
            assert_eq!(
                text.parse::<RegionDescriptor>().unwrap_err().kind(),
                ErrorKind::InvalidInput
            );
        }
    }

    #[test]
    fn a_newer_format_asks_for_an_upgrade() {
        let error = SAMPLE.replace(":01", ":02").parse::<RegionDescriptor>().unwrap_err();
        assert!(error.to_string().contains("upgrade"), "{error}");
    }
}
