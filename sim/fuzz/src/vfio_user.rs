//! vfio-user messages, into our server and into our client.

use std::io::{self, Write};
use std::net::Shutdown;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::Instant;

use huygens_bus::{BusAddress, DmaAccess, Memory, Signal, sealed_file};
use huygens_cassini::bar::{self, BarOffset};
use huygens_cassini::{csr, pci};
use huygens_sim_attach::VfioUserServer;
use huygens_vfio::user::Channel;
use huygens_vfio::user::protocol::{
    Capabilities, Command, DeviceInfo, DmaMap, DmaTransfer, DmaUnmap, Header, IrqInfo, IrqSet,
    PATIENCE, RegionAccess, RegionInfo, ShortWrite, Version,
};
use zerocopy::IntoBytes;

use crate::script::Script;

const MAPPED: u64 = 0x1000;

/// Plays a client to our server, which must then serve another, or a server to our client.
pub fn vfio_user(data: &[u8]) {
    let (directory, mut script) = (tempfile::tempdir().unwrap(), Script(data));
    let socket = directory.path().join("nic");
    if script.below(2) == 0 {
        try_server(&socket, &mut script);
    } else {
        try_client(&socket, &mut script);
    }
}

/// The payload of a valid command, which for the first few is also that of its reply.
fn sample(command: Command, script: &mut Script<'_>) -> Vec<u8> {
    let register = script.pick(csr::all()).entry_offset(0).0.into();
    let (region, offset) = *script.pick(&[(RegionInfo::BAR_0, register), (RegionInfo::CONFIG, 4)]);
    let (access, data) = (RegionAccess { offset, region, count: 8 }, script.word().to_le_bytes());
    let transfer = DmaTransfer { address: MAPPED, count: 8 };
    let (address, size) = (MAPPED, 4096);
    let parts: [&[u8]; 2] = match command {
        Command::VERSION => [Version::OURS.as_bytes(), &Capabilities::ours().to_bytes()],
        Command::DEVICE_GET_INFO => {
            [DeviceInfo { argsz: 16, flags: 3, num_regions: 9, num_irqs: 5 }.as_bytes(), &[]]
        }
        Command::DEVICE_GET_REGION_INFO => {
            const SIZE: u64 = bar::SIZE;
            [
                RegionInfo { argsz: 32, flags: 3, index: 0, cap_offset: 0, size: SIZE, offset: 0 }
                    .as_bytes(),
                &[],
            ]
        }
        Command::DEVICE_GET_IRQ_INFO => {
            [IrqInfo { argsz: 16, flags: 1, index: 2, count: 64 }.as_bytes(), &[]]
        }
        Command::DMA_MAP => {
            return DmaMap { argsz: 32, flags: 3, offset: 0, address, size }.as_bytes().into();
        }
        Command::DMA_UNMAP => {
            return DmaUnmap { argsz: 24, flags: 0, address, size }.as_bytes().into();
        }
        Command::DEVICE_SET_IRQS => {
            let flags = IrqSet::ACTION_TRIGGER | 1 << script.below(3);
            return IrqSet { argsz: 20, flags, index: 2, start: 0, count: 1 }.as_bytes().into();
        }
        Command::REGION_WRITE_MULTI => {
            return [1_u64.as_bytes(), ShortWrite { access, data }.as_bytes()].concat();
        }
        Command::REGION_READ => [access.as_bytes(), &[]],
        Command::REGION_WRITE => [access.as_bytes(), &data],
        Command::DMA_READ => [transfer.as_bytes(), &[]],
        Command::DMA_WRITE => [transfer.as_bytes(), &data],
        _ => [&[], &[]],
    };
    parts.concat()
}

/// Sends a damaged command, perhaps with a descriptor. Returns false if the other side has left.
fn send_any(channel: &Channel, script: &mut Script<'_>) -> bool {
    let mut header = Header::command(1, Command(script.below(16) as u16));
    let mut payload = sample(header.command, script);
    script.damage(&mut payload);
    let descriptor = match script.below(16) {
        0..3 => Some(sealed_file(NonZeroUsize::new(4096).unwrap()).unwrap()),
        3 => Some(Signal::new().unwrap().as_fd().try_clone_to_owned().unwrap()),
        4 => {
            header.flags = script.word() as u32;
            None
        }
        _ => None,
    };
    channel.send(header, &[&payload], descriptor.as_ref().map(AsFd::as_fd)).is_ok()
}

fn greet(socket: &Path) -> (UnixStream, Channel) {
    let stream = UnixStream::connect(socket).unwrap();
    let channel = Channel::new(stream.try_clone().unwrap().into()).unwrap();
    channel.send(Header::command(0, Command::VERSION), &[Version::OURS.as_bytes()], None).unwrap();
    assert_eq!(channel.receive(Instant::now() + PATIENCE).unwrap().error(), None);
    (stream, channel)
}

fn try_server(socket: &Path, script: &mut Script<'_>) {
    let server = VfioUserServer::bind(socket, socket.as_os_str().as_encoded_bytes()).unwrap();
    // Dropping one end stops the server, even if we panic.
    let (stop, keep_going) = UnixStream::pair().unwrap();
    let server = thread::spawn(move || server.run(stop.as_fd()));
    let (stream, channel) = greet(socket);
    let ending = script.bytes();
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &stream, &mut io::sink()));
        while !script.is_over() && send_any(&channel, script) {}
        let _ = (&stream).write_all(ending);
        let _ = stream.shutdown(Shutdown::Write);
    });
    greet(socket);
    drop(keep_going);
    server.join().unwrap().unwrap();
}

fn try_client(socket: &Path, script: &mut Script<'_>) {
    let listener = UnixListener::bind(socket).unwrap();
    let client = || {
        let Ok(bus) = huygens_vfio::user::open(socket) else { return };
        let page = Memory::zeroed(4096).unwrap();
        let _ = bus.iommu.map(BusAddress(MAPPED), &page.part(0, 64).unwrap(), DmaAccess::ReadWrite);
        for _ in 0..4 {
            bus.bar.write_all(&[(BarOffset(8), 1), (BarOffset(16), bus.bar.read(BarOffset(8)))]);
            let _ = bus.config.read_config(pci::COMMAND);
        }
        let _ = bus.iommu.unmap(BusAddress(MAPPED), 4096);
        let mut rest = [0; 4096 - 64];
        page.bytes(64, rest.len()).unwrap().copy_to(&mut rest);
        assert!(rest == [0; 4096 - 64], "a server wrote beyond what was mapped");
    };
    thread::scope(|scope| {
        scope.spawn(client);
        let channel = Channel::new(listener.accept().unwrap().0.into()).unwrap();
        // A client that is hung up on dials again, and would wait out its patience in the backlog.
        drop(listener);
        while !script.is_over()
            && let Ok(request) = channel.receive(Instant::now() + PATIENCE)
        {
            let (header, choice) = (request.header, script.byte());
            if header.is_reply() {
                continue;
            }
            if choice % 4 == 3 {
                send_any(&channel, script);
            }
            let mut reply = match header.command {
                Command::REGION_READ => {
                    let count = request.parse::<RegionAccess>().unwrap().0.count as usize;
                    [request.payload, vec![0; count]].concat()
                }
                command => sample(command, &mut Script(&[])),
            };
            if choice >= 224 {
                script.damage(&mut reply);
            }
            let _ = channel.reply(header, Ok(reply));
        }
        channel.close();
    });
}
