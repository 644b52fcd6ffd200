//! Servers and clients that come and go.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use huygens::{Access, Atomic, Chip, RegionDescriptor};
use huygens_cassini::csr::management;
use huygens_cassini::pci;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::bad_clients::RawClient;
use crate::{PATIENCE, Process, Site};

fn assert_fails(mut command: Command, status: i32, advice: &str) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
}

#[test]
fn the_demo_runs_on_a_served_nic() {
    let site = Site::new();
    let _server = site.serve();
    let output = site.huygens(&["demo", "--json"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["verified"], true);
}

fn serving_a_file(site: &Site, description: &str) -> Command {
    let file = site.socket.with_file_name("nic.toml");
    fs::write(&file, description).unwrap();
    let mut command = site.serve_command();
    command.arg("--device").arg(format!("sim:{}", file.display()));
    command
}

#[test]
fn a_served_nic_has_the_chip_node_id_and_faults_of_its_file() {
    let site = Site::new();
    let description = "chip = 'cassini2'\nnode = 7\nduplication = '100%'\ndelay = '1ms'";
    let _server = site.serve_by(serving_a_file(&site, description));
    let (domain, peer) = (site.open(&site.device()).unwrap(), site.open("sim").unwrap());
    assert_eq!((domain.chip(), domain.address().node().get()), (Chip::Cassini2, 7));
    let counter = peer.allocate(8, Access::VOLATILE).unwrap();
    let remote = domain.connect(&counter.descriptor()).unwrap();
    let mut endpoint = domain.endpoint().unwrap();
    for count in 0..10_u64 {
        assert_eq!(endpoint.fetch_atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap(), count);
    }
    assert!(peer.telemetry().unwrap()["trs_hit_on_req"] >= 9);
}

#[test]
fn what_a_served_nic_cannot_have_is_refused() {
    let site = Site::new();
    assert_fails(serving_a_file(&site, "strict = true"), 2, "not strict");
    assert_fails(serving_a_file(&site, "cable = 'tcp'"), 2, "no TCP cable");
    assert!(!site.socket.exists());
}

#[test]
fn the_socket_is_private_and_goes_with_a_signal() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let site = Site::new();
        let mut server = site.serve();
        assert_eq!(fs::metadata(&site.socket).unwrap().permissions().mode() & 0o777, 0o600);
        let _client = site.bus();
        assert!(server.process.end_with(signal).success());
        assert!(!site.socket.exists());
    }
}

#[test]
fn only_a_stale_socket_is_replaced() {
    let site = Site::new();
    fs::write(&site.socket, "precious").unwrap();
    assert_fails(site.serve_command(), 1, "not a socket");
    assert_eq!(fs::read(&site.socket).unwrap(), b"precious");
    fs::remove_file(&site.socket).unwrap();

    let mut first = site.serve();
    assert_fails(site.serve_command(), 1, "in use");
    first.process.end_with(Signal::SIGKILL);
    assert!(site.socket.exists());
    assert_fails(site.huygens(&["demo"]), 1, "huygens sim serve");
    assert_fails(site.huygens(&["demo", "--device", "vfio-user:"]), 2, "path of a socket");

    let second = site.serve();
    let node = site.open(&site.device()).unwrap().address().node();
    assert_eq!(u64::from(node.get()), second.node);
}

#[test]
fn a_second_client_is_told_why_and_disturbs_nothing() {
    let site = Site::new();
    let (_server, first, scratch) = (site.serve(), site.bus(), management::SCRATCH.offset());
    first.bar.write(scratch, 7);
    let error = site.open(&site.device()).unwrap_err();
    assert!(error.to_string().contains("one client at a time"), "{error}");
    assert_eq!(first.bar.read(scratch), 7);
}

#[test]
fn after_a_client_is_killed_the_next_finds_a_reset_device() {
    let site = Site::new();
    let (_server, (ours, theirs)) = (site.serve(), UnixStream::pair().unwrap());
    let mut client = site.huygens(&["bench-target", "4096"]);
    let mut client = Process(client.stdin(OwnedFd::from(theirs)).spawn().unwrap());
    let mut line = String::new();
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    BufReader::new(&ours).read_line(&mut line).unwrap();
    let peer = site.open("sim").unwrap();
    let remote = peer.connect(&line.parse::<RegionDescriptor>().unwrap()).unwrap();
    peer.endpoint().unwrap().inject(b"alive", remote.at(0)).unwrap();
    client.end_with(Signal::SIGKILL);

    // Our own client would reset the device itself.
    let next = RawClient::greeted(&site);
    assert_eq!(next.read_bar(management::RESET.offset()) & 0x3ff, 0x3ff, "held in reset");
    assert_eq!(next.read_config(pci::COMMAND) & pci::COMMAND_BUS_MASTER, 0);
    next.map(0x1000, 1 << 30, None).expect("the dead client's mappings are gone");
    drop(next);

    let domain = site.open(&site.device()).unwrap();
    let window = domain.allocate(8, Access::VOLATILE).unwrap();
    let remote = peer.connect(&window.descriptor()).unwrap();
    peer.endpoint().unwrap().atomic_write(9, remote.at(0)).unwrap();
    assert_eq!(window.load_u64(0).unwrap(), 9);
}

#[test]
fn a_dead_server_reads_as_all_ones() {
    let site = Site::new();
    let (mut server, bus) = (site.serve(), site.bus());
    let domain = huygens::Domain::builder().open_on(bus.clone()).unwrap();
    let _region = domain.allocate(4096, Access::VOLATILE).unwrap();
    server.process.end_with(Signal::SIGKILL);
    bus.bar.write(management::SCRATCH.offset(), 1);
    assert_eq!(bus.bar.read(management::REVISION.offset()), u64::MAX);
    assert_eq!(bus.config.read_config(pci::VENDOR_ID).unwrap(), u16::MAX);
    let error = domain.allocate(4096, Access::VOLATILE).unwrap_err();
    assert!(error.to_string().contains("no longer answers"), "{error}");
}

/// Register reads, and the DMA messages of heap memory, cross on the socket all the while.
#[test]
fn register_reads_and_dma_messages_do_not_block_each_other() {
    let site = Site::new();
    let _server = site.serve();
    let (domain, peer) = (site.open(&site.device()).unwrap(), site.open("sim").unwrap());
    let window = domain.register(vec![0; 1 << 20], Access::VOLATILE).unwrap();
    let remote = peer.connect(&window.descriptor()).unwrap();
    let source = peer.register(vec![5; 1 << 20], Access::NONE).unwrap();
    let mut endpoint = peer.endpoint().unwrap();
    std::thread::scope(|scope| {
        let puts = scope.spawn(|| (0..8).try_for_each(|_| endpoint.put(&source, remote.at(0))));
        while !puts.is_finished() {
            domain.register(vec![0; 64], Access::VOLATILE).unwrap().close().unwrap();
        }
        puts.join().unwrap().unwrap();
    });
    let mut found = vec![0; 1 << 20];
    window.read(0, &mut found).unwrap();
    assert!(found.iter().all(|&byte| byte == 5));
}
