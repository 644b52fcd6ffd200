//! Telemetry counters and registers, by HPE's numbers.

use std::sync::atomic::Ordering::Relaxed;

use huygens_bus::{Bus, Memory};
use huygens_cassini::bar::{BarOffset, REGISTER_BASE, Window};
use huygens_cassini::csr::telemetry::{self, COUNT_MASK};
use nix::libc::timespec;
use nix::time::{ClockId, clock_gettime};

use crate::device::OpenDevice;
use crate::error::{Error, Result, Status};
use crate::handle::{Given, Out, callers_memory};
use crate::system;

pub(crate) extern "C" fn read_counter(
    device: Given<'_, OpenDevice>,
    number: u32,
    value: Out<'_, u64>,
    time: Out<'_, timespec>,
) -> Status {
    value.fill(|| {
        let offset = telemetry::offset_of_number(number).ok_or(Error::INVALID)?;
        let count = device.get()?.1.device.bus().bar.read(offset) & COUNT_MASK;
        time.offer(*clock_gettime(ClockId::CLOCK_REALTIME).map_err(Error)?.as_ref());
        Ok(count)
    })
}

pub(crate) extern "C" fn map(device: Given<'_, OpenDevice>) -> Status {
    Status::of(|| {
        let (device, _) = device.get()?;
        system::check_privileged()?;
        Error::INVALID.unless(!device.has_mapped_registers.swap(true, Relaxed))
    })
}

pub(crate) extern "C" fn read(
    device: Given<'_, OpenDevice>,
    offset: u32,
    into: *mut u8,
    bytes: usize,
) -> Status {
    Status::of(|| {
        let (bus, first, into) = prepare(&device, offset, into, bytes)?;
        let words: Vec<_> = (0..bytes / 8).map(|word| bus.bar.read(first.word(word))).collect();
        into.bytes(0, bytes).ok_or(Error::INVALID)?.copy_from(&words);
        Ok(())
    })
}

pub(crate) extern "C" fn write(
    device: Given<'_, OpenDevice>,
    offset: u32,
    from: *mut u8,
    bytes: usize,
) -> Status {
    Status::of(|| {
        let (bus, first, from) = prepare(&device, offset, from, bytes)?;
        let mut words = vec![0_u64; bytes / 8];
        from.bytes(0, bytes).ok_or(Error::INVALID)?.copy_to(&mut words);
        words.iter().enumerate().for_each(|(word, &value)| bus.bar.write(first.word(word), value));
        Ok(())
    })
}

fn prepare(
    device: &Given<'_, OpenDevice>,
    offset: u32,
    buffer: *mut u8,
    bytes: usize,
) -> Result<(&'static Bus, BarOffset, Memory)> {
    let (device, nic) = device.get()?;
    let register_at = |within: usize| {
        let offset = REGISTER_BASE.checked_add(offset)?.checked_add(within.try_into().ok()?)?;
        Some(BarOffset(offset)).filter(|it| it.0 % 8 == 0 && it.window() == Window::Registers)
    };
    let last = bytes.checked_sub(8).and_then(register_at);
    Error::INVALID.unless(device.has_mapped_registers.load(Relaxed) && last.is_some())?;
    Ok((
        nic.nic().device.bus(),
        register_at(0).ok_or(Error::INVALID)?,
        callers_memory(buffer, bytes)?,
    ))
}
