//! The calls that read and change services.

mod table;

use huygens_bus::lock;
use huygens_libcxi_abi::{self as abi, Resource, ServiceFlags};
use nix::errno::Errno;
pub(crate) use table::{Charge, Service, Services};

use crate::device::OpenDevice;
use crate::error::{Error, Result, Status};
use crate::handle::{Given, List, Out};
use crate::system;

type Device<'call> = Given<'call, OpenDevice>;

fn read<T>(device: &Device<'_>, id: u32, body: impl FnOnce(&Service) -> T) -> Result<T> {
    Ok(body(lock(&device.get()?.1.services).get(id)?))
}

fn change<T>(device: &Device<'_>, body: impl FnOnce(&mut Services) -> Result<T>) -> Result<T> {
    let (_, nic) = device.get()?;
    system::check_privileged()?;
    body(&mut lock(&nic.services))
}

pub(crate) extern "C" fn get(device: Device<'_>, id: u32, out: Out<'_, abi::Service>) -> Status {
    out.fill(|| read(&device, id, |service| service.description))
}

pub(crate) extern "C" fn list(device: Device<'_>, out: Out<'_, List<abi::ServiceList>>) -> Status {
    out.fill(|| {
        let all = lock(&device.get()?.1.services).descriptions();
        List::new(abi::ServiceList { count: all.len() as u32, descs: [] }, &all)
    })
}

pub(crate) extern "C" fn free_list(list: List<abi::ServiceList>) {
    list.free();
}

/// All services share one pool of triggered commands, so each is said to hold all that wait.
pub(crate) extern "C" fn usage(
    device: Device<'_>,
    id: u32,
    out: Out<'_, abi::ResourceUse>,
) -> Status {
    out.fill(|| {
        let mut in_use = read(&device, id, Service::in_use)?;
        in_use[Resource::TRIGGERS.0 as usize] = device.get()?.1.device.waiting_triggers()?;
        Ok(abi::ResourceUse { svc_id: id, tle_pool_id: 0, in_use })
    })
}

pub(crate) extern "C" fn network_range(
    device: Device<'_>,
    id: u32,
    first: Out<'_, u16>,
    last: Out<'_, u16>,
) -> Status {
    first.fill(|| {
        let range = read(&device, id, |service| service.network_range.clone())?;
        let range = range.filter(|_| !last.is_null()).ok_or(Error::INVALID)?;
        last.offer(*range.end());
        Ok(*range.start())
    })
}

/// No service here is tied to a network namespace.
pub(crate) extern "C" fn network_namespace(
    device: Device<'_>,
    id: u32,
    out: Out<'_, u32>,
) -> Status {
    out.fill(|| read(&device, id, |_| Err(Error(Errno::ENOENT)))?)
}

pub(crate) extern "C" fn has_exclusive_profiles(
    device: Device<'_>,
    id: u32,
    out: Out<'_, bool>,
) -> Status {
    out.fill(|| read(&device, id, |service| service.has_exclusive_profiles))
}

pub(crate) extern "C" fn create(
    device: Device<'_>,
    description: Option<&abi::Service>,
    shortfall: Out<'_, abi::ServiceShortfall>,
) -> Status {
    Status::of_number(|| {
        change(&device, |services| {
            let outcome = services.create(*description.ok_or(Error::INVALID)?);
            if outcome == Err(Error::EXHAUSTED) {
                let rsrc_avail = services.unreserved();
                shortfall.offer(abi::ServiceShortfall { rsrc_avail, ..Default::default() });
            }
            outcome.map(u32::cast_signed)
        })
    })
}

pub(crate) extern "C" fn update(device: Device<'_>, description: Option<&abi::Service>) -> Status {
    Status::of(|| change(&device, |services| services.update(*description.ok_or(Error::INVALID)?)))
}

pub(crate) extern "C" fn destroy(device: Device<'_>, id: u32) -> Status {
    Status::of(|| change(&device, |services| services.destroy(id)))
}

pub(crate) extern "C" fn enable(device: Device<'_>, id: u32, is_enabled: bool) -> Status {
    Status::of(|| {
        change(&device, |services| {
            services.idle(id)?.description.flags.set(ServiceFlags::ENABLED, is_enabled);
            Ok(())
        })
    })
}

pub(crate) extern "C" fn set_network_range(
    device: Device<'_>,
    id: u32,
    first: u16,
    last: u16,
) -> Status {
    Status::of(|| change(&device, |services| services.idle(id)?.set_network_range(first, last)))
}

pub(crate) extern "C" fn set_exclusive_profiles(
    device: Device<'_>,
    id: u32,
    are_exclusive: bool,
) -> Status {
    Status::of(|| {
        change(&device, |services| {
            let service = services.idle(id)?;
            Error::INVALID.unless(service.network_range.is_some())?;
            service.has_exclusive_profiles = are_exclusive;
            Ok(())
        })
    })
}
