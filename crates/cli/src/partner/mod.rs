//! The two processes of `demo` and `bench`. The first drives, and the second only holds a region.
//!
//! The second is a child of the first, or is started by the user on a device of its own.

mod child;
mod listener;

use std::time::Duration;

use anyhow::bail;
pub(crate) use child::Child;
use huygens::{Domain, Region, RegionDescriptor};
use huygens_backend::DeviceName;
pub(crate) use listener::Listener;

use crate::Common;
use crate::input::BadInput;

/// How long the other process may take over any one thing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// How long a listener stays after the write that ends its run. It sees that write before its NIC
/// has answered, and closing would drop the answer.
pub(crate) const LAST_ANSWER: Duration = Duration::from_millis(250);

/// Which process this is, when the user starts both.
#[derive(Debug, clap::Args)]
pub(crate) struct Side {
    /// Be the second process: print an address, and wait for a --peer that is given it
    #[arg(long)]
    pub(crate) listen: bool,
    /// Use the --listen process that printed this address, in place of starting a second one
    #[arg(long, value_name = "ADDRESS", conflicts_with = "listen")]
    pub(crate) peer: Option<RegionDescriptor>,
}

impl Side {
    /// Call it before opening the device, since that resets a card.
    pub(crate) fn check_devices(&self, common: &Common) -> anyhow::Result<()> {
        let device = common.device()?;
        if self.listen || self.peer.is_some() { Ok(()) } else { second_device(&device).map(drop) }
    }
}

/// A device is held by one process, so a child needs another that the first can reach.
pub(crate) fn second_device(first: &DeviceName) -> anyhow::Result<DeviceName> {
    match first {
        DeviceName::VfioUser(_) => Ok(DeviceName::Simulator),
        card if card.is_card() => bail!(BadInput(format!(
            "this command runs two processes, and only one can hold {first}; \
             run it with --listen on another device, and here with --peer ADDRESS"
        ))),
        simulator => Ok(simulator.clone()),
    }
}

/// The first process's handle on the second.
#[derive(Debug)]
pub(crate) enum Partner {
    Child(Child),
    Listener(Listener),
}

impl Partner {
    /// Waits until it has registered its memory.
    pub(crate) fn descriptor(&mut self) -> anyhow::Result<RegionDescriptor> {
        match self {
            Self::Child(child) => child.descriptor(),
            Self::Listener(listener) => Ok(listener.descriptor),
        }
    }

    pub(crate) fn check_running(&mut self) -> anyhow::Result<()> {
        match self {
            Self::Child(child) => child.check_running(),
            Self::Listener(listener) => listener.check_running(),
        }
    }

    /// Tells it that all went well, and to finish.
    pub(crate) fn finish(self) -> anyhow::Result<()> {
        match self {
            Self::Child(child) => child.finish(),
            Self::Listener(listener) => listener.finish(),
        }
    }
}

/// The second process's handle on the first.
#[derive(Debug)]
pub(crate) enum Leader {
    Parent(child::Parent),
    Peer(Box<listener::Peer>),
}

impl Leader {
    /// Gives `region` to the parent or, with a `role`, to the first peer that asks for that role.
    pub(crate) fn share(
        common: &Common,
        domain: &Domain,
        region: &Region,
        role: Option<&str>,
    ) -> anyhow::Result<Self> {
        Ok(match role {
            None => Self::Parent(child::Parent::share(region)?),
            Some(role) => Self::Peer(listener::Peer::invite(common, domain, region, role)?.into()),
        })
    }

    /// Whether the first process has said to finish, or is a parent that has died.
    pub(crate) fn is_done(&mut self) -> anyhow::Result<bool> {
        match self {
            Self::Parent(parent) => Ok(parent.is_done()),
            Self::Peer(peer) => peer.is_done(),
        }
    }
}
