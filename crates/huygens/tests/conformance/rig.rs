//! The device under test, its peer, and what the tests share.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use huygens::{Access, Domain, Endpoint, Region, RemoteRegion, Translation};
use huygens_bus::lock;
use libtest_mimic::Failed;

use crate::hosted;

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Who initiates, and who is the target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// The device reaches its own node id through the fabric.
    ToItself,
    ToPeer,
    FromPeer,
}

type Counters = BTreeMap<&'static str, u64>;

pub(crate) struct Rig {
    device: Opener,
    peer: Option<Opener>,
}

/// Keeps a device open for as long as it is wanted in the same mode.
struct Opener {
    name: String,
    fabric: Option<String>,
    open: Mutex<Option<(Translation, Domain)>>,
    first_counters: OnceLock<Counters>,
}

impl Opener {
    fn domain(&self, mode: Translation) -> Result<Domain, Failed> {
        let mut open = lock(&self.open);
        open.take_if(|(open_mode, _)| *open_mode != mode);
        if let Some((_, domain)) = &*open {
            return Ok(domain.clone());
        }
        let mut builder = Domain::builder().device(&self.name).translation(mode);
        if let Some(fabric) = &self.fabric {
            builder = builder.fabric(fabric);
        }
        let domain = builder.open()?;
        self.first_counters.get_or_init(|| domain.telemetry().unwrap());
        *open = Some((mode, domain.clone()));
        Ok(domain)
    }
}

impl Rig {
    pub(crate) fn new(device: &str, peer: Option<&str>, fabric: Option<&str>) -> Self {
        let opener = |name: &str| Opener {
            name: name.into(),
            fabric: fabric.map(Into::into),
            open: Mutex::default(),
            first_counters: OnceLock::new(),
        };
        Self { device: opener(device), peer: peer.map(opener) }
    }

    /// The device's name without its address or socket.
    pub(crate) fn backend(&self) -> &str {
        match self.device.name.as_str() {
            "sim:strict" => "strict",
            name if self.is_hosted() && self.peer.as_ref().is_some_and(|it| it.name == name) => {
                "cxi-shared"
            }
            name => name.split(':').next().unwrap(),
        }
    }

    /// Whether another driver keeps the device, so that opening does not reset it.
    pub(crate) fn is_hosted(&self) -> bool {
        self.device.name.starts_with("cxi:")
    }

    /// Only a device that is simulated in this process has ATS, and HPE's driver gives a process
    /// no pass-through.
    pub(crate) fn offers(&self, mode: Translation) -> bool {
        let mut sides = std::iter::once(&self.device).chain(&self.peer);
        match mode {
            Translation::Ats => sides.all(|side| side.name.starts_with("sim")),
            Translation::PassThrough => !sides.any(|side| side.name.starts_with("cxi:")),
            _ => true,
        }
    }

    /// Our stand-in for HPE's library can trap a counter's doorbell only on x86-64.
    pub(crate) fn has_counters(&self) -> bool {
        let is_stand_in =
            env::var_os("HUYGENS_LIBCXI").is_some_and(|path| hosted::drop_in() == Path::new(&path));
        cfg!(target_arch = "x86_64") || !(self.is_hosted() && is_stand_in)
    }

    pub(crate) fn can_go(&self, direction: Direction) -> bool {
        direction == Direction::ToItself || self.peer.is_some()
    }

    pub(crate) fn pair(&self, mode: Translation, direction: Direction) -> Result<Pair, Failed> {
        let device = self.device.domain(mode)?;
        let peer = || self.peer.as_ref().ok_or("set HUYGENS_PEER_DEVICE")?.domain(mode);
        Ok(match direction {
            Direction::ToItself => Pair { initiator: device.clone(), target: device },
            Direction::ToPeer => Pair { initiator: device, target: peer()? },
            Direction::FromPeer => Pair { initiator: peer()?, target: device },
        })
    }

    /// What the device had counted when its first open returned.
    pub(crate) fn first_counters(&self) -> &Counters {
        self.device.first_counters.get().unwrap()
    }

    /// The device closes once the test, too, has dropped all that it has of it.
    pub(crate) fn let_go_of_device(&self) {
        lock(&self.device.open).take();
    }
}

/// Two domains, which may be one.
pub(crate) struct Pair {
    pub(crate) initiator: Domain,
    pub(crate) target: Domain,
}

impl Pair {
    pub(crate) fn endpoint(&self) -> Endpoint {
        self.initiator.endpoint().unwrap()
    }

    /// A fresh region of the target's with every right, and the initiator's way to it.
    pub(crate) fn window(&self, bytes: usize) -> (Region, RemoteRegion) {
        self.connected(self.target.allocate(bytes, Access::VOLATILE).unwrap())
    }

    pub(crate) fn connected(&self, region: Region) -> (Region, RemoteRegion) {
        let remote = self.initiator.connect(&region.descriptor()).unwrap();
        (region, remote)
    }

    /// A fresh region of the initiator's that holds `bytes`.
    pub(crate) fn buffer(&self, bytes: &[u8]) -> Region {
        let region = self.initiator.allocate(bytes.len(), Access::NONE).unwrap();
        region.write(0, bytes).unwrap();
        region
    }
}

/// Bytes that are never zero, and do not repeat from one page or packet to the next.
pub(crate) fn pattern(length: usize, seed: usize) -> Vec<u8> {
    (0..length).map(|index| ((index + index / 251 + seed * 17) % 255 + 1) as u8).collect()
}

#[track_caller]
pub(crate) fn assert_holds(region: &Region, expected: &[u8]) {
    let mut found = vec![0; region.len()];
    region.read(0, &mut found).unwrap();
    assert_eq!(found.len(), expected.len());
    let first_difference = found.iter().zip(expected).position(|(found, wanted)| found != wanted);
    assert_eq!(first_difference, None, "in a region of {} bytes", found.len());
}
