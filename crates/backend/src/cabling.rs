//! How a simulated NIC is cabled: keys of the simulator's file, and variables that override them.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::Path;

use huygens_cassini::NodeId;
use huygens_config::{BadValue, Error, Table, value, variable};
use huygens_sim_attach::InProcess;
use huygens_sim_fabric::tcp;
use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cable {
    SharedMemory,
    Tcp,
    /// Shared memory on this host, and TCP to others.
    Both,
}

/// What has been said about a NIC's cables.
#[derive(Debug, Default)]
pub(crate) struct Cabling {
    cable: Option<Cable>,
    listen: Option<IpAddr>,
    ports: Option<RangeInclusive<u16>>,
    secret: Option<tcp::Secret>,
    node: Option<NodeId>,
}

impl Cabling {
    /// Takes its keys from `table`, which is of the file at `path`.
    pub(crate) fn take_from(table: &mut Table<'_>, path: &Path) -> Result<Self, Error> {
        let folder = path.parent().unwrap_or(path);
        Ok(Self {
            cable: table.take("cable", cable)?,
            listen: table.take("listen", listen)?,
            ports: table.take("ports", ports)?,
            secret: table.take("secret_file", |name| secret_file(folder, name))?,
            node: table.take("node", node)?,
        })
    }

    /// Adds what the environment says, and cables `nic` so.
    pub(crate) fn apply_to(self, nic: &mut InProcess) -> Result<(), Error> {
        nic.node = variable("HUYGENS_NODE", node)?.or(self.node);
        let listen = variable("HUYGENS_LISTEN", listen)?.or(self.listen);
        let implied = if listen.is_some() { Cable::Both } else { Cable::SharedMemory };
        let cable = variable("HUYGENS_CABLE", cable)?.or(self.cable).unwrap_or(implied);
        if cable == Cable::SharedMemory {
            return Ok(());
        }
        let tcp = nic.tcp.insert(tcp::Settings::default());
        tcp.shares_memory = cable == Cable::Both;
        tcp.address = listen.unwrap_or(tcp.address);
        if let Some(ports) = variable("HUYGENS_PORTS", ports)?.or(self.ports) {
            tcp.ports = ports;
        }
        let given = variable("HUYGENS_SECRET", |text| {
            secret(text.as_bytes()).map_err(|wanted| BadValue::new("(hidden)", wanted))
        })?;
        let filed = variable("HUYGENS_SECRET_FILE", |name| secret_file(Path::new(""), name))?;
        tcp.secret = given.or(filed).or(self.secret);
        Ok(())
    }
}

fn cable(text: &str) -> Result<Cable, BadValue> {
    value::choice(text, &[("shm", Cable::SharedMemory), ("tcp", Cable::Tcp), ("both", Cable::Both)])
}

fn node(text: &str) -> Result<NodeId, BadValue> {
    let number = value::size(text).ok().and_then(|number| u32::try_from(number).ok());
    number.and_then(NodeId::new).filter(|node| node.is_unicast()).ok_or_else(|| {
        let mut ids = (0..NodeId::COUNT).rev().map(NodeId::wrapping);
        let highest = ids.find(|node| node.is_unicast()).map_or(0, NodeId::get);
        BadValue::new(text, format!("a node id; write a number from 0 to {highest}"))
    })
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, BadValue> {
    let (first, last) = text.split_once(['-', '–', ':']).unwrap_or((text, text));
    let range = || Some(first.trim().parse().ok()?..=last.trim().parse().ok()?);
    range().filter(|range| !range.is_empty()).ok_or_else(|| {
        BadValue::new(text, "a range of ports; write one such as \"7000-7063\", up to 65535")
    })
}

fn listen(text: &str) -> Result<IpAddr, BadValue> {
    pick_address(text, || {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        interfaces.into_iter().map(|interface| (interface.ip(), interface.name)).collect()
    })
}

/// An address as it is, or else this host's one on an interface or in a subnet, which lets all
/// hosts have the same setting. IPv4 comes first.
fn pick_address(
    text: &str,
    own_addresses: impl FnOnce() -> Vec<(IpAddr, String)>,
) -> Result<IpAddr, BadValue> {
    let name = text.trim().trim_start_matches('[').trim_end_matches(']');
    if ["loopback", "localhost"].iter().any(|word| word.eq_ignore_ascii_case(name)) {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    if let Some(address) = name.parse().ok().filter(|address: &IpAddr| !address.is_unspecified()) {
        return Ok(address);
    }
    let mut own = own_addresses();
    // A route has no room for the interface that a link-local address needs.
    own.retain(|(address, _)| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()));
    own.sort_by_key(|(address, _)| (address.is_loopback(), address.is_ipv6()));
    let subnet = name.parse::<IpNet>().ok();
    let found = own.iter().find(|(address, interface)| {
        interface.eq_ignore_ascii_case(name) || subnet.is_some_and(|net| net.contains(address))
    });
    found.map(|&(address, _)| address).ok_or_else(|| {
        let own: Vec<_> = own.iter().map(|(address, name)| format!("{name} ({address})")).collect();
        let wanted = "one address, interface or subnet of this host, which has";
        BadValue::new(text, format!("{wanted} {}", own.join(", ")))
    })
}

/// A byte-order mark, and white space at either end, are no part of it: editors add them.
fn secret(bytes: &[u8]) -> Result<tcp::Secret, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    let (least, most) = tcp::Secret::LENGTHS.into_inner();
    tcp::Secret::new(bytes).ok_or_else(|| {
        format!("a secret of {least} to {most} bytes; `head -c 32 /dev/urandom | base64` makes one")
    })
}

fn secret_file(folder: &Path, name: &str) -> Result<tcp::Secret, BadValue> {
    let (mut bytes, enough) = (Vec::new(), 2 * *tcp::Secret::LENGTHS.end() as u64);
    File::open(folder.join(name))
        .and_then(|file| file.take(enough).read_to_end(&mut bytes))
        .map_err(|cause| BadValue::new(name, format!("a file that can be read: {cause}")))?;
    secret(&bytes).map_err(|wanted| BadValue::new(name, format!("a file that holds {wanted}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(text: &str) -> Result<String, String> {
        let own =
            [("127.0.0.1", "lo"), ("fe80::1", "hsn0"), ("fd00::7", "hsn0"), ("10.1.2.7", "hsn0")];
        let own = || own.map(|(address, name)| (address.parse().unwrap(), name.into())).into();
        pick_address(text, own)
            .map(|address| address.to_string())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn an_address_is_picked_by_itself_its_interface_or_its_subnet() {
        for text in ["10.1.2.7", " HSN0 ", "10.1.0.0/16", "10.1.2.3/24", "0.0.0.0/0"] {
            assert_eq!(picked(text).unwrap(), "10.1.2.7", "{text}");
        }
        for (text, address) in
            [("[::1]", "::1"), ("fd00::/8", "fd00::7"), ("Localhost", "127.0.0.1")]
        {
            assert_eq!(picked(text).unwrap(), address);
        }
        for text in ["0.0.0.0", "::", "eth0", "10.2.0.0/16", "10.1.2.7:7000"] {
            assert!(picked(text).unwrap_err().contains("which has hsn0 (10.1.2.7), "), "{text}");
        }
    }

    #[test]
    fn ports_and_node_ids_have_their_limits() {
        assert_eq!(["7000", "7000 - 7063"].map(ports), [Ok(7000..=7000), Ok(7000..=7063)]);
        assert!(["7063-7000", "65536", "-1"].map(ports).iter().all(Result::is_err));
        assert_eq!(node("0xff7ff").unwrap().get(), 1_046_527);
        assert!(node("1046528").unwrap_err().to_string().ends_with("0 to 1046527"));
    }

    #[test]
    fn a_secret_file_that_is_empty_or_endless_is_refused() {
        for name in ["/dev/null", "/dev/zero"] {
            let refusal = secret_file(Path::new(""), name).unwrap_err();
            assert!(refusal.to_string().contains("16 to 4096 bytes"), "{refusal}");
        }
    }
}
