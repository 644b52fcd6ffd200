//! Carries out a client's commands. Each gives the payload of its reply, or an error number.

use huygens_cassini::InterruptVector;
use huygens_cassini::bar::{self, BarOffset};
use huygens_cassini::pci::ConfigOffset;
use huygens_sim_host::Host;
use huygens_sim_nic::Nic;
use huygens_vfio::user::Message;
use huygens_vfio::user::protocol::{
    Capabilities, Command, DeviceInfo, DmaUnmap, IrqInfo, IrqSet, MAX_TRANSFER_BYTES, RegionAccess,
    RegionInfo, ShortWrite, Version, argsz,
};
use nix::errno::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::host::ClientHost;

type Reply = Result<Vec<u8>, Errno>;

pub(super) fn carry_out(nic: &mut Nic, host: &mut ClientHost, message: Message) -> Reply {
    let client = host.client.as_mut().ok_or(Errno::ENOTCONN)?;
    let command = message.header.command;
    // The version comes first, and only once.
    require(client.max_transfer_bytes.is_none() == (command == Command::VERSION))?;
    let nothing = |()| Vec::new();
    match command {
        Command::VERSION => negotiate(&message, &mut client.max_transfer_bytes),
        Command::DMA_MAP => {
            require(message.descriptors.len() <= 1)?;
            host.map(message.parse()?.0, message.descriptors.first()).map(nothing)
        }
        Command::DMA_UNMAP => unmap(host, message.parse()?.0),
        Command::DEVICE_GET_INFO => describe_device(message.parse()?.0),
        Command::DEVICE_GET_REGION_INFO => describe_region(message.parse()?.0),
        Command::DEVICE_GET_IRQ_INFO => describe_interrupts(message.parse()?.0),
        Command::DEVICE_SET_IRQS => set_interrupts(host, message).map(nothing),
        Command::REGION_READ => read(nic, message.parse()?.0),
        Command::REGION_WRITE => {
            let (access, data) = message.parse()?;
            write(nic, access, data).map(|()| access.as_bytes().to_vec())
        }
        Command::REGION_WRITE_MULTI => write_many(nic, &message),
        Command::DEVICE_RESET => {
            nic.reset_function();
            Ok(Vec::new())
        }
        _ => Err(Errno::ENOTSUP),
    }
}

fn require(condition: bool) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(Errno::EINVAL) }
}

fn negotiate(message: &Message, max_transfer_bytes: &mut Option<usize>) -> Reply {
    let (proposed, data) = message.parse::<Version>()?;
    if proposed.major != Version::OURS.major {
        return Err(Errno::ENOTSUP);
    }
    let theirs = Capabilities::parse(data).ok_or(Errno::EINVAL)?;
    *max_transfer_bytes = Some(theirs.max_transfer_bytes());
    let agreed = Version { minor: proposed.minor.min(Version::OURS.minor), ..proposed };
    Ok([agreed.as_bytes(), &Capabilities::ours().among(&theirs).to_bytes()].concat())
}

fn unmap(host: &mut ClientHost, request: DmaUnmap) -> Reply {
    match request {
        DmaUnmap { flags: 0, address, size, .. } => host.unmap(address, size)?,
        DmaUnmap { flags: DmaUnmap::ALL, address: 0, size: 0, .. } => host.unmap_all(),
        _ => return Err(Errno::EINVAL),
    }
    Ok(request.as_bytes().to_vec())
}

fn describe_device(request: DeviceInfo) -> Reply {
    let info = DeviceInfo {
        argsz: argsz::<DeviceInfo>(),
        flags: DeviceInfo::PCI | DeviceInfo::RESET,
        num_regions: RegionInfo::INDICES,
        num_irqs: IrqInfo::INDICES,
    };
    require(request.argsz >= info.argsz).map(|()| info.as_bytes().to_vec())
}

fn region_size(index: u32) -> u64 {
    match index {
        RegionInfo::BAR_0 => bar::SIZE,
        RegionInfo::CONFIG => Nic::CONFIG_BYTES as u64,
        _ => 0,
    }
}

fn describe_region(request: RegionInfo) -> Reply {
    let (index, size, argsz) = (request.index, region_size(request.index), argsz::<RegionInfo>());
    require(request.argsz >= argsz && index < RegionInfo::INDICES)?;
    let flags = if size == 0 { 0 } else { RegionInfo::READABLE | RegionInfo::WRITABLE };
    Ok(RegionInfo { argsz, flags, index, cap_offset: 0, size, offset: 0 }.as_bytes().to_vec())
}

fn vector_count(index: u32) -> usize {
    if index == IrqInfo::MSIX { Nic::VECTOR_COUNT } else { 0 }
}

fn describe_interrupts(request: IrqInfo) -> Reply {
    let (index, argsz) = (request.index, argsz::<IrqInfo>());
    require(request.argsz >= argsz && index < IrqInfo::INDICES)?;
    let count = vector_count(index) as u32;
    Ok(IrqInfo { argsz, flags: IrqInfo::EVENTFD, index, count }.as_bytes().to_vec())
}

fn set_interrupts(host: &mut ClientHost, mut message: Message) -> Result<(), Errno> {
    let eventfds = std::mem::take(&mut message.descriptors);
    let (request, data) = message.parse::<IrqSet>()?;
    let vectors = request.start as usize..request.start as usize + request.count as usize;
    require(request.index < IrqInfo::INDICES && vectors.end <= vector_count(request.index))?;
    let mut raise = |vector| host.interrupt(InterruptVector::wrapping(vector));
    match request.flags ^ IrqSet::ACTION_TRIGGER {
        IrqSet::DATA_NONE if vectors.end == 0 && request.index == IrqInfo::MSIX => {
            host.triggers.clear();
        }
        IrqSet::DATA_NONE => vectors.for_each(raise),
        IrqSet::DATA_BOOL if data.len() == vectors.len() => {
            vectors.zip(data).filter(|(_, is_set)| **is_set != 0).for_each(|(at, _)| raise(at));
        }
        IrqSet::DATA_EVENTFD if eventfds.is_empty() => {
            host.triggers.retain(|vector, _| !vectors.contains(vector));
        }
        IrqSet::DATA_EVENTFD if eventfds.len() == vectors.len() => {
            host.triggers.extend(vectors.zip(eventfds));
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(())
}

fn check_bounds(access: RegionAccess) -> Result<(), Errno> {
    let end = access.offset.checked_add(access.count.into());
    require((1..=MAX_TRANSFER_BYTES).contains(&(access.count as usize)))?;
    require(end.is_some_and(|end| end <= region_size(access.region)))
}

fn read(nic: &mut Nic, access: RegionAccess) -> Reply {
    check_bounds(access)?;
    let mut data = vec![0; access.count as usize];
    match access.region {
        RegionInfo::CONFIG => nic.read_config_bytes(ConfigOffset(access.offset as u16), &mut data),
        _ => nic.read_bytes(BarOffset(access.offset as u32), &mut data),
    }
    Ok([access.as_bytes(), &data].concat())
}

fn write(nic: &mut Nic, access: RegionAccess, data: &[u8]) -> Result<(), Errno> {
    check_bounds(access)?;
    require(data.len() == access.count as usize)?;
    match access.region {
        RegionInfo::CONFIG => nic.write_config_bytes(ConfigOffset(access.offset as u16), data),
        _ => nic.write_bytes(BarOffset(access.offset as u32), data),
    }
    Ok(())
}

fn write_many(nic: &mut Nic, message: &Message) -> Reply {
    let (count, rest) = message.parse::<u64>()?;
    require(count.checked_mul(size_of::<ShortWrite>() as u64) == Some(rest.len() as u64))?;
    let stores = rest.chunks_exact(size_of::<ShortWrite>()).flat_map(ShortWrite::read_from_bytes);
    let as_bar_word = |ShortWrite { access, data }| {
        let is_word = (access.region, access.count, access.offset % 8) == (RegionInfo::BAR_0, 8, 0);
        (is_word && access.offset < bar::SIZE)
            .then(|| (BarOffset(access.offset as u32), u64::from_le_bytes(data)))
    };
    if let Some(words) = stores.clone().map(as_bar_word).collect::<Option<Vec<_>>>() {
        nic.write_all(&words);
    } else {
        for ShortWrite { access, data } in stores {
            write(nic, access, data.get(..access.count as usize).ok_or(Errno::EINVAL)?)?;
        }
    }
    Ok(count.as_bytes().to_vec())
}
