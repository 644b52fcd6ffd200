//! A NIC in a QEMU 7.2 guest, behind `x-pci-proxy-dev`.
//!
//! The proxy forwards configuration and BAR accesses and shares the guest's memory. It knows
//! nothing of the IOMMU or MSI-X, so this side walks the guest's VT-d tables and injects the
//! interrupts itself.
//!
//! QEMU keeps its own copy of each BAR, and cannot hold one of 2 GiB. So its probe is shown three
//! that add up to that, and the guest is shown one fixed BAR over the same addresses.

mod host;
mod qtest;
mod ram;
mod vtd;
mod wire;

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use host::GuestHost;
use huygens_bus::BusError;
use huygens_cassini::Chip;
use huygens_cassini::bar::{self, BarOffset};
use huygens_cassini::pci::ConfigOffset;
use huygens_sim_fabric::shared_memory::FabricId;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use qtest::Qtest;
use ram::GuestRam;
use wire::{Access, Message, Proxy};

use crate::served::ServedNic;

/// The NIC's device number on the root bus.
const SLOT: u8 = 4;
/// Guest memory ends here.
const BAR_BASE: u32 = 512 << 20;
const FIRST_BAR_REGISTER: u16 = 0x10;
/// Laid end to end from [`BAR_BASE`], each is aligned to its size.
const BAR_PIECE_BYTES: [u32; 3] = [512 << 20, 1 << 30, 512 << 20];
/// For the rest of a message, and for an answer on the test channel.
const PATIENCE: Duration = Duration::from_secs(30);

/// A NIC that serves one QEMU process, and is cabled to a fabric of this host.
#[derive(Debug)]
pub struct QemuNic {
    served: ServedNic<GuestHost>,
    proxy: Proxy,
    /// QEMU probes the device before it first resets the machine.
    is_being_probed: bool,
}

impl QemuNic {
    /// The only version of QEMU whose proxy is known to work without KVM.
    pub const QEMU_VERSION: &str = "7.2";
    /// Where the guest finds the NIC.
    pub const PCI_ADDRESS: &str = "0000:00:04.0";
    /// Before it uses the NIC, the guest must store these to the first three BAR registers. They
    /// tell QEMU where its pieces of the BAR lie.
    pub const BAR_PIECES: [u32; 3] = [
        BAR_BASE,
        BAR_BASE + BAR_PIECE_BYTES[0],
        BAR_BASE + BAR_PIECE_BYTES[0] + BAR_PIECE_BYTES[1],
    ];

    /// Adds a machine of 512 MiB with an IOMMU and the NIC to `qemu`, and starts it. QEMU then
    /// waits for [`Self::serve`]. No other thread should start a process meanwhile.
    ///
    /// # Errors
    /// If QEMU cannot be started, or the fabric cannot be joined.
    pub fn spawn(
        qemu: &mut Command,
        chip: Chip,
        fabric: FabricId,
    ) -> Result<(Self, Child), BusError> {
        let (proxy, their_proxy) = channel().map_err(BusError::during("make QEMU's socket"))?;
        let (qtest, their_qtest) = channel().map_err(BusError::during("make QEMU's socket"))?;
        let mut served = ServedNic::join(chip, fabric, None, GuestHost::new(Qtest::new(qtest)))?;
        served.nic.fix_bar_at(BAR_BASE);
        let (proxy_fd, qtest_fd) = (their_proxy.as_raw_fd(), their_qtest.as_raw_fd());
        qemu.args(["-machine", "q35,memory-backend=ram", "-m", &format!("{BAR_BASE}B")])
            .args(["-object", &format!("memory-backend-memfd,id=ram,size={BAR_BASE},share=on")])
            .args(["-device", "intel-iommu,intremap=on,aw-bits=48"])
            .args(["-device", &format!("x-pci-proxy-dev,id=nic,fd={proxy_fd},addr={SLOT}")])
            .args(["-chardev", &format!("socket,id=qtest-socket,fd={qtest_fd}")])
            .args(["-object", "qtest,id=qtest-server,chardev=qtest-socket,log=none"]);
        let child = qemu.spawn().map_err(BusError::during("start QEMU"))?;
        Ok((Self { served, proxy: Proxy(proxy), is_being_probed: true }, child))
    }

    /// Runs the NIC until QEMU exits.
    ///
    /// # Errors
    /// If QEMU breaks the protocol, or stops answering.
    pub fn serve(mut self) -> Result<(), BusError> {
        let error = loop {
            if let Err(error) = self.turn() {
                break error;
            }
        };
        match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(()),
            _ => Err(BusError::during("serve QEMU")(error)),
        }
    }

    fn turn(&mut self) -> io::Result<()> {
        let has_message = self.served.turn(self.proxy.as_fd());
        self.served.host.finish_step(&self.served.nic)?;
        if !has_message {
            return Ok(());
        }
        let reply = match self.proxy.receive()? {
            Message::Ram(slots) => {
                self.served.host.ram = GuestRam::map(slots)?;
                return Ok(());
            }
            Message::LegacyInterrupt => return Ok(()),
            Message::Config(offset, access) => self.access_config(offset, access),
            Message::Bar(address, access) => self.access_bar(address, access),
            Message::MachineReset => {
                self.is_being_probed = false;
                self.served.nic.reset_function();
                self.served.host.follow_machine_reset();
                0
            }
        };
        self.proxy.reply(reply)
    }

    fn access_config(&mut self, offset: ConfigOffset, access: Access) -> u64 {
        let (nic, mut loaded) = (&mut self.served.nic, [0; 8]);
        let piece = usize::from(offset.0.wrapping_sub(FIRST_BAR_REGISTER) / 4);
        match (access.stored, BAR_PIECE_BYTES.get(piece)) {
            (Some(value), _) => {
                nic.write_config_bytes(offset, &value.to_le_bytes()[..access.width]);
            }
            (None, Some(bytes)) if self.is_being_probed => return bytes.wrapping_neg().into(),
            (None, _) => nic.read_config_bytes(offset, &mut loaded[..access.width]),
        }
        u64::from_le_bytes(loaded)
    }

    fn access_bar(&mut self, address: u64, access: Access) -> u64 {
        let (nic, mut loaded) = (&mut self.served.nic, [0; 8]);
        let offset = address.checked_sub(BAR_BASE.into()).filter(|&offset| offset < bar::SIZE);
        let Some(offset) = offset.map(|offset| BarOffset(offset as u32)) else { return u64::MAX };
        match access.stored {
            Some(value) => nic.write_bytes(offset, &value.to_le_bytes()[..access.width]),
            None => nic.read_bytes(offset, &mut loaded[..access.width]),
        }
        u64::from_le_bytes(loaded)
    }
}

/// Our end, and one that a child inherits.
fn channel() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    ours.set_write_timeout(Some(PATIENCE))?;
    fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok((ours, theirs))
}
