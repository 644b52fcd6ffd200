//! Digests, by which a peer's stored bytes are checked without fetching them.

use std::fmt;

use sha2::{Digest as _, Sha256};

/// How a [`Digest`] is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// The Castagnoli CRC, as in iSCSI and ext4. It is quick, and catches accidents.
    Crc32c,
    /// SHA-256.
    Sha256,
}

/// The digest of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Digest {
    /// By [`Algorithm::Crc32c`].
    Crc32c(u32),
    /// By [`Algorithm::Sha256`].
    Sha256([u8; 32]),
}

/// Computes a [`Digest`] of bytes that come in pieces.
#[derive(Clone, Debug)]
pub struct Hasher(State);

#[derive(Clone, Debug)]
enum State {
    Crc32c(u32),
    Sha256(Sha256),
}

impl Algorithm {
    /// The digest of `bytes`.
    pub fn digest(self, bytes: &[u8]) -> Digest {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        hasher.finish()
    }

    /// A hasher that has seen nothing.
    pub fn hasher(self) -> Hasher {
        Hasher(match self {
            Self::Crc32c => State::Crc32c(0),
            Self::Sha256 => State::Sha256(Sha256::new()),
        })
    }
}

impl Digest {
    /// How it was computed.
    pub fn algorithm(&self) -> Algorithm {
        match self {
            Self::Crc32c(_) => Algorithm::Crc32c,
            Self::Sha256(_) => Algorithm::Sha256,
        }
    }
}

impl Hasher {
    /// Takes the next piece.
    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            State::Crc32c(crc) => *crc = crc32c::crc32c_append(*crc, bytes),
            State::Sha256(hasher) => hasher.update(bytes),
        }
    }

    /// The digest of all the pieces.
    pub fn finish(self) -> Digest {
        match self.0 {
            State::Crc32c(crc) => Digest::Crc32c(crc),
            State::Sha256(hasher) => Digest::Sha256(hasher.finalize().into()),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crc32c(crc) => write!(formatter, "crc32c:{crc:08x}"),
            Self::Sha256(hash) => write!(formatter, "sha256:{}", hex::encode(hash)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_algorithms_give_their_published_check_values() {
        assert_eq!(Algorithm::Crc32c.digest(b"123456789").to_string(), "crc32c:e3069283");
        assert_eq!(
            Algorithm::Sha256.digest(b"abc").to_string(),
            "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        );
    }
}
