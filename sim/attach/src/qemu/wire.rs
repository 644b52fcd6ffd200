//! The messages of QEMU 7.2's `x-pci-proxy-dev`. QEMU starts every exchange.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use huygens_bus::descriptors::receive_with_descriptors;
use huygens_cassini::pci::ConfigOffset;

/// A command, padding, and the length of the payload.
const HEADER_BYTES: usize = 16;
const REPLY: u64 = 1;
const RAM_SLOTS: usize = 8;
const MAX_PAYLOAD_BYTES: usize = 3 * 8 * RAM_SLOTS;

/// A run of guest memory, and where it lies in a file.
#[derive(Debug)]
pub(super) struct RamSlot {
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) file_offset: u64,
    pub(super) file: OwnedFd,
}

/// A load, or a store of `stored`, of at most 8 bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub(super) width: usize,
    pub(super) stored: Option<u64>,
}

#[derive(Debug)]
pub(super) enum Message {
    /// Replaces all of guest memory. It takes no reply.
    Ram(Vec<RamSlot>),
    /// The eventfds of the legacy interrupt, which the NIC does not use. It takes no reply.
    LegacyInterrupt,
    Config(ConfigOffset, Access),
    /// By guest-physical address.
    Bar(u64, Access),
    MachineReset,
}

#[derive(Debug)]
pub(super) struct Proxy(pub(super) UnixStream);

impl Proxy {
    /// Call it when the socket is readable. `UnexpectedEof` means that QEMU has gone.
    pub(super) fn receive(&mut self) -> io::Result<Message> {
        let mut header = [0; HEADER_BYTES];
        let (received, files) = receive_with_descriptors(self.0.as_fd(), &mut header)?;
        self.0.read_exact(&mut header[received..])?;
        let (command, length) = (number(&header[..4]), number(&header[8..]) as usize);
        let unknown = || {
            io::Error::other(format!("command {command} of {length} bytes is not one of QEMU 7.2"))
        };
        let mut payload = [0; MAX_PAYLOAD_BYTES];
        self.0.read_exact(payload.get_mut(..length).ok_or_else(unknown)?)?;
        let field = |offset: usize, bytes: usize| number(&payload[offset..][..bytes]);
        let access = |is_store: bool, value, width| match width {
            1..=8 => Ok(Access { width: width as usize, stored: is_store.then_some(value) }),
            _ => Err(unknown()),
        };
        Ok(match (command, length) {
            (0, MAX_PAYLOAD_BYTES) => {
                let slots = files.into_iter().zip(0..RAM_SLOTS).map(|(file, slot)| {
                    let [address, bytes, file_offset] =
                        [0, 1, 2].map(|column| field(8 * (column * RAM_SLOTS + slot), 8));
                    RamSlot { address, bytes, file_offset, file }
                });
                Message::Ram(slots.collect())
            }
            (2 | 3, 12) => Message::Config(
                ConfigOffset(field(0, 4) as u16),
                access(command == 2, field(4, 4), field(8, 4))?,
            ),
            (4 | 5, 24) => {
                Message::Bar(field(0, 8), access(command == 4, field(8, 8), field(16, 4))?)
            }
            (6, 0) => Message::LegacyInterrupt,
            (7, 0) => Message::MachineReset,
            _ => return Err(unknown()),
        })
    }

    pub(super) fn reply(&mut self, value: u64) -> io::Result<()> {
        self.0.write_all([REPLY, 8, value].map(u64::to_le_bytes).as_flattened())
    }
}

impl AsFd for Proxy {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
