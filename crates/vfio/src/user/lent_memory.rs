//! The memory that a server may reach by DMA messages.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

use huygens_bus::{BusAddress, DmaAccess, Memory, PAGE_BYTES};
use nix::errno::Errno;
use zerocopy::IntoBytes;

use super::channel::Message;
use super::protocol::{Command, DmaTransfer, MAX_TRANSFER_BYTES};

/// A server is told of whole pages, but gets only the bytes that were mapped: the rest of a page
/// belongs to someone else in this process.
#[derive(Debug, Default)]
pub(super) struct LentMemory {
    by_first_page: BTreeMap<u64, (Memory, DmaAccess)>,
}

impl LentMemory {
    /// Says whether nothing was lent at `address` yet.
    pub(super) fn lend(&mut self, address: BusAddress, memory: &Memory, access: DmaAccess) -> bool {
        let is_free = !self.by_first_page.contains_key(&address.0);
        if is_free {
            self.by_first_page.insert(address.0, (memory.clone(), access));
        }
        is_free
    }

    pub(super) fn withdraw(&mut self, address: BusAddress) {
        self.by_first_page.remove(&address.0);
    }

    /// Carries out a server's command, and gives the payload of the reply.
    pub(super) fn serve(&self, message: &Message) -> Result<Vec<u8>, Errno> {
        let (transfer, data) = message.parse::<DmaTransfer>()?;
        let count = transfer.count as usize;
        let mut reply = transfer.as_bytes().to_vec();
        match message.header.command {
            Command::DMA_READ if data.is_empty() && count <= MAX_TRANSFER_BYTES => {
                let source = self.find(transfer, DmaAccess::Read).ok_or(Errno::EFAULT)?;
                reply.resize(size_of::<DmaTransfer>() + count, 0);
                load(&source, &mut reply[size_of::<DmaTransfer>()..]);
            }
            Command::DMA_WRITE if data.len() == count => {
                store(&self.find(transfer, DmaAccess::ReadWrite).ok_or(Errno::EFAULT)?, data);
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(reply)
    }

    fn find(&self, transfer: DmaTransfer, wanted: DmaAccess) -> Option<Memory> {
        let (page, (memory, allowed)) =
            self.by_first_page.range(..=transfer.address).next_back()?;
        let offset =
            (transfer.address - page).checked_sub(memory.page_offset(PAGE_BYTES as u64))?;
        let part = memory.part(offset as usize, transfer.count as usize);
        part.filter(|_| wanted == DmaAccess::Read || *allowed == DmaAccess::ReadWrite)
    }
}

/// Aligned words are each read indivisibly.
fn load(source: &Memory, into: &mut [u8]) {
    if size_of_val(source.words()) == into.len() {
        for (bytes, word) in into.as_chunks_mut().0.iter_mut().zip(source.words()) {
            *bytes = word.load(Acquire).to_ne_bytes();
        }
    } else if let Some(source) = source.bytes(0, into.len()) {
        source.copy_to(into);
    }
}

/// Aligned words are each written indivisibly, lowest first, and so is an aligned part of one.
fn store(target: &Memory, from: &[u8]) {
    if size_of_val(target.words()) == from.len() {
        for (&bytes, word) in from.as_chunks().0.iter().zip(target.words()) {
            word.store(u64::from_ne_bytes(bytes), Release);
        }
    } else if let Some(target) = target.bytes(0, from.len()) {
        // Pairs with the acquire load of whoever watches this memory.
        fence(Release);
        let mut aligned = 0_u64;
        match aligned.as_mut_bytes().get_mut(..from.len()) {
            Some(part) => {
                part.copy_from_slice(from);
                target.copy_from(part);
            }
            None => target.copy_from(from),
        }
    }
}
