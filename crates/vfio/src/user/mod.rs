//! A PCI function that another process serves by the vfio-user protocol.

mod channel;
mod connection;
mod function;
mod lent_memory;
pub mod protocol;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

pub use channel::{Channel, Message};
use connection::{Connection, Failure};
use function::Function;
use huygens_bus::{Bus, BusError, ForkGuard};
use huygens_cassini::bar;
use nix::errno::Errno;
use protocol::{Capabilities, Command, DeviceInfo, IrqInfo, RegionInfo, Version, argsz};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// How long a server that turns us away is given to notice that its last client has left.
const HANDOVER_TIME: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(20);

/// Connects to the server at `socket`, and resets its device.
///
/// # Errors
/// If no server of this user is there, it has another client, or its device is not a PCI function
/// with a Cassini's BAR.
pub fn open(socket: &Path) -> Result<Bus, BusError> {
    let fork_guard = ForkGuard::new()?;
    let (connection, capabilities) = connect(socket, &fork_guard)?;
    let vector_count = inspect(&connection).map_err(|failure| failure.at(socket))?;
    let vector_count = vector_count.filter(|_| capabilities.maps_small_pages()).ok_or_else(|| {
        let advice = "its device is not a Cassini, which is a PCI function with a reset, a BAR 0 \
                      of 2 GiB and DMA in pages of 4 KiB; name another socket";
        problem(socket, advice)
    })?;
    let reset = connection.call(Command::DEVICE_RESET, &[], None, |_| Some(()));
    reset.map_err(|failure| failure.at(socket))?;
    let function = Function::new(socket, connection, &capabilities, vector_count);
    crate::assemble(function, fork_guard)
}

fn connect(socket: &Path, fork_guard: &ForkGuard) -> Result<(Connection, Capabilities), BusError> {
    let deadline = Instant::now() + HANDOVER_TIME;
    loop {
        let channel = Channel::connect(socket).map_err(|cause| {
            let advice = match cause {
                Errno::EACCES => "run the client and the server as the same user",
                Errno::ENAMETOOLONG => "use a path of at most 107 bytes",
                _ => "start a server there with `huygens sim serve --vfio-user SOCKET`",
            };
            problem(socket, format!("cannot connect: {}; {advice}", cause.desc()))
        })?;
        let connection = Connection::start(channel, fork_guard)?;
        match negotiate(&connection) {
            Ok(capabilities) => return Ok((connection, capabilities)),
            Err(Failure::Lost) if Instant::now() < deadline => thread::sleep(RETRY_PERIOD),
            Err(Failure::Lost) => {
                let advice = "the server gave no valid greeting; it serves one client at a time, \
                              so close the program that has the device open";
                return Err(problem(socket, advice));
            }
            Err(failure) => return Err(failure.at(socket)),
        }
    }
}

fn negotiate(connection: &Connection) -> Result<Capabilities, Failure> {
    let parts = [Version::OURS.as_bytes(), &Capabilities::ours().to_bytes()];
    connection.call(Command::VERSION, &parts, None, |reply| {
        let (version, data) = reply.parse::<Version>().ok()?;
        let is_spoken =
            version.major == Version::OURS.major && version.minor <= Version::OURS.minor;
        Capabilities::parse(data).filter(|_| is_spoken)
    })
}

/// The number of MSI-X vectors, if the function has the shape of a Cassini.
fn inspect(connection: &Connection) -> Result<Option<usize>, Failure> {
    fn ask<T: FromBytes + IntoBytes + Immutable>(
        connection: &Connection,
        command: Command,
        question: &T,
    ) -> Result<T, Failure> {
        connection.call(command, &[question.as_bytes()], None, |reply| Some(reply.parse().ok()?.0))
    }
    let device = DeviceInfo { argsz: argsz::<DeviceInfo>(), ..FromZeros::new_zeroed() };
    let device = ask(connection, Command::DEVICE_GET_INFO, &device)?;
    let needed = DeviceInfo::PCI | DeviceInfo::RESET;
    if device.flags & needed != needed {
        return Ok(None);
    }
    let (size, index) = (argsz::<RegionInfo>(), RegionInfo::BAR_0);
    let region = RegionInfo { argsz: size, index, ..FromZeros::new_zeroed() };
    let region = ask(connection, Command::DEVICE_GET_REGION_INFO, &region)?;
    let vectors = IrqInfo { argsz: argsz::<IrqInfo>(), flags: 0, index: IrqInfo::MSIX, count: 0 };
    let vectors = ask(connection, Command::DEVICE_GET_IRQ_INFO, &vectors)?;
    Ok((region.size == bar::SIZE).then_some(vectors.count as usize))
}

fn problem(socket: &Path, problem: impl Into<String>) -> BusError {
    BusError::Socket { path: socket.into(), problem: problem.into() }
}

impl Failure {
    fn at(self, socket: &Path) -> BusError {
        match self {
            Self::Inherited => BusError::Inherited,
            Self::Lost => {
                problem(socket, "the server has gone; start it and open the device again")
            }
            Self::Refused(cause) => problem(
                socket,
                format!("the server refused a request: {}; see its log", cause.desc()),
            ),
        }
    }
}
