//! The provider's variables, which `fi_info -e` lists. The library reads its own as well.

use std::ffi::CStr;
use std::time::Duration;

use huygens::{DomainBuilder, MessengerOptions};
use huygens_backend::{DEVICE_VARIABLE, DeviceName};
use huygens_config::{BadValue, value, variable};

use crate::error::{Error, Result};

/// Each name after `FI_HUYGENS_`, and its help.
pub(crate) const PARAMETERS: [(&CStr, &CStr); 5] = [
    (
        c"device",
        c"The device to open, such as sim:strict or vfio:0000:41:00.0 (default: HUYGENS_DEVICE, or sim)",
    ),
    (c"fabric", c"The fabric that a simulated NIC joins (default: HUYGENS_FABRIC, or the user's own)"),
    (c"virtual_network", c"The virtual network that peers share, from 1 to 65535 (default: 1)"),
    (c"peer_timeout", c"How long a silent peer is waited for, such as 500ms (default: HUYGENS_PEER_TIMEOUT, or 10s)"),
    (
        c"unexpected_bytes",
        c"The memory of each endpoint for messages that have no receive yet (default: 64MiB)",
    ),
];

#[derive(Debug)]
pub(crate) struct Settings {
    device: Option<String>,
    fabric: Option<String>,
    virtual_network: Option<u16>,
    peer_timeout: Option<Duration>,
    unexpected_bytes: Option<usize>,
}

impl Settings {
    pub(crate) fn of_process() -> Result<Self> {
        let text = |text: &str| Ok(text.to_owned());
        let read = || {
            Ok::<_, huygens_config::Error>(Self {
                device: variable("FI_HUYGENS_DEVICE", text)?,
                fabric: variable("FI_HUYGENS_FABRIC", text)?,
                virtual_network: variable("FI_HUYGENS_VIRTUAL_NETWORK", virtual_network)?,
                peer_timeout: variable("FI_HUYGENS_PEER_TIMEOUT", value::duration)?,
                unexpected_bytes: variable("FI_HUYGENS_UNEXPECTED_BYTES", value::size)?,
            })
        };
        read().map_err(Error::invalid)
    }

    pub(crate) fn names_a_device(&self) -> bool {
        self.device.is_some() || std::env::var_os(DEVICE_VARIABLE).is_some_and(|it| !it.is_empty())
    }

    /// The device for a program that names none.
    pub(crate) fn device(&self) -> Result<DeviceName> {
        DeviceName::resolve(self.device.as_deref()).map_err(Error::invalid)
    }

    pub(crate) fn domain(&self, device: &DeviceName) -> DomainBuilder {
        let mut builder = huygens::Domain::builder().device(device.to_string());
        if let Some(fabric) = &self.fabric {
            builder = builder.fabric(fabric);
        }
        if let Some(network) = self.virtual_network {
            builder = builder.virtual_network(network);
        }
        if let Some(timeout) = self.peer_timeout {
            builder = builder.peer_timeout(timeout);
        }
        builder
    }

    pub(crate) fn messenger(&self) -> MessengerOptions {
        let options = MessengerOptions::default();
        self.unexpected_bytes.map_or(options, |bytes| options.unexpected_bytes(bytes))
    }
}

fn virtual_network(text: &str) -> std::result::Result<u16, BadValue> {
    let number = value::size(text).ok().and_then(|number| u16::try_from(number).ok());
    number
        .filter(|&number| number > 0)
        .ok_or_else(|| BadValue::new(text, "a virtual network; write one from 1 to 65535"))
}
