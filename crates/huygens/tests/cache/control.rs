//! Settings, heap control and the socket. The command's tests have its output and its errors.

use std::hint::black_box;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Barrier;
use std::time::Duration;
use std::{env, fs, process, thread};

use huygens::{Access, Domain, MonitorChoice};
use huygens_ctl::{Error, Request, Statistics, TrimAction, TrimStatus, ask};
use nix::libc;

use crate::memhooks::allocations_in;
use crate::memory::{Span, call};
use crate::rig::{Rig, become_nobody, builder, fork, open_strict};
use crate::{Need, Test};

pub(crate) fn tests() -> Vec<Test> {
    crate::tests! {
        by_default_there_is_no_socket_and_no_trimming: [],
        variables_count_for_more_than_the_file_and_open_on_reads_neither: [],
        a_monitor_that_cannot_start_is_replaced_and_status_says_why: [Need::Userfaultfd],
        a_hit_allocates_nothing: [Need::Userfaultfd],
        trim_call_lowers_resident_and_pinned_memory_after_a_burst: [Need::Userfaultfd, Need::Glibc],
        trimming_at_intervals_is_set_by_the_file_and_switched_by_the_socket: [],
        the_file_limits_the_arenas: [Need::Glibc],
        malloc_arena_max_counts_for_more_than_the_file: [Need::Glibc],
        only_the_same_user_is_answered: [Need::Root],
        a_bad_request_is_refused_and_the_next_is_answered: [],
        a_child_answers_for_itself: [],
    }
}

fn set(variable: &str, value: &str) {
    // SAFETY: no other thread reads the environment.
    unsafe { env::set_var(variable, value) };
}

fn open_with_file(text: &str) -> Domain {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    set("HUYGENS_CONFIG", file.path().to_str().unwrap());
    set("HUYGENS_CTL", "1");
    let domain = builder().open().unwrap();
    set("HUYGENS_CONFIG", "");
    domain
}

fn statistics() -> Statistics {
    ask(process::id(), Request::Stats).unwrap()
}

fn trim(action: TrimAction) -> TrimStatus {
    ask(process::id(), Request::Trim(action)).unwrap()
}

fn connect_to(process: u32) -> UnixStream {
    let name = SocketAddr::from_abstract_name(format!("huygens/ctl/{process}")).unwrap();
    UnixStream::connect_addr(&name).unwrap()
}

fn by_default_there_is_no_socket_and_no_trimming() {
    let _quiet = builder().open().unwrap();
    let refused = ask::<Statistics>(process::id(), Request::Stats);
    assert!(matches!(refused, Err(Error::NotListening(_))), "{refused:?}");
    let _asking = builder().control_socket(true).open().unwrap();
    let status = trim(TrimAction::Status);
    assert_eq!((status.enabled, status.calls, status.arena_max), (false, 0, None));

    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    let memory: usize = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    let cpus = call!(sysconf(libc::_SC_NPROCESSORS_ONLN)).cast_unsigned() as usize;
    let domain = &statistics().domains[1];
    assert_eq!((domain.max_count, domain.max_size), (Some(1024), Some(memory * 1024 / cpus / 2)));
    assert!(domain.monitor_reason.starts_with("the default"), "{domain:?}");
}

fn variables_count_for_more_than_the_file_and_open_on_reads_neither() {
    let file = "\u{feff}mr_cache_max_count = '2K'\r\nmr_cache_max_size = \"4 GiB\"\r\nmr_cache_monitor = 'Disabled'\r\n";
    let first = open_with_file(file);
    set("FI_MR_CACHE_MAX_COUNT", " 0X80000 ");
    set("FI_MR_CACHE_MAX_SIZE", "-1");
    let second = open_with_file(file);
    let domains = statistics().domains;
    let limits: Vec<_> =
        domains.iter().map(|it| (it.max_count, it.max_size, &*it.monitor)).collect();
    assert_eq!(
        limits,
        [(Some(2048), Some(4 << 30), "disabled"), (Some(524_288), None, "disabled")]
    );
    drop((first, second));

    set("FI_MR_CACHE_MAX_COUNT", "nonsense");
    set("HUYGENS_CONFIG", "/no/such/file");
    let _unlisted = open_strict(huygens::CacheSettings::default(), |_| {});
    assert_eq!(statistics().domains, []);
}

fn a_monitor_that_cannot_start_is_replaced_and_status_says_why() {
    set("FI_MR_CACHE_MONITOR", "KDREG2");
    let monitor = builder().open().unwrap().cache_monitor();
    if fs::File::options().read(true).write(true).open("/dev/kdreg2").is_ok() {
        assert_eq!((monitor.name, &*monitor.reason), ("kdreg2", "asked for"));
    } else {
        assert_eq!(monitor.name, "userfaultfd");
        assert!(monitor.reason.starts_with("a fallback; not kdreg2, as cannot open /dev/kdreg2"));
    }
}

/// With the socket open too.
fn a_hit_allocates_nothing() {
    let settings = huygens::CacheSettings::with_monitor(MonitorChoice::Userfaultfd);
    let domain = builder().cache(settings).control_socket(true).open().unwrap();
    let span = Span::anonymous();
    let start = std::ptr::NonNull::new(span.start.cast()).unwrap();
    // SAFETY: the memory is never unmapped.
    let register = || drop(unsafe { domain.register_cached(start, span.length, Access::NONE) });
    assert_ne!(allocations_in(register), 0);
    assert_eq!(allocations_in(register), 0);
}

fn trim_call_lowers_resident_and_pinned_memory_after_a_burst() {
    const MIB: usize = 1 << 20;
    set("FI_MR_CACHE_MONITOR", "userfaultfd");
    set("HUYGENS_MEMLOCK", "unlimited");
    let domain = builder().device("sim:strict").control_socket(true).open().unwrap();
    let (peer, all_are_full) = (builder().open().unwrap(), Barrier::new(8));
    let burst = || {
        let mut rig = Rig::between(&domain, &peer);
        // A block that stays in use after each keeps `free` from giving anything back.
        let blocks = (0..128).map(|_| (vec![1_u8; 64 << 10], black_box(vec![0_u8; 2048])));
        let (blocks, survivors): (Vec<_>, Vec<_>) = blocks.unzip();
        let are_right = blocks.iter().step_by(16).all(|block| rig.delivers(block));
        all_are_full.wait();
        assert!(are_right);
        survivors
    };
    let _survivors =
        thread::scope(|scope| [(); 8].map(|()| scope.spawn(burst)).map(|it| it.join().unwrap()));

    let status = trim(TrimAction::Call);
    let (before, after) = (status.before.unwrap(), status.usage);
    assert!(after.resident_bytes + 32 * MIB < before.resident_bytes, "{status:?}");
    assert!(before.pinned_bytes > 2 * MIB && after.pinned_bytes == 0, "{status:?}");
    assert_eq!((status.calls, status.enabled), (1, false));
    assert_eq!(real_pins(), 0);
    if env::var_os(crate::soak::VARIABLE).is_some() {
        println!("{before:?} became {after:?}");
    }
}

/// The buffers that strict mode has the kernel hold.
fn real_pins() -> usize {
    let descriptors = fs::read_dir("/proc/self/fdinfo").unwrap();
    let texts = descriptors.filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
    texts
        .map(|text| text.lines().filter(|line| line.contains(": 0x") && line.contains('/')).count())
        .sum()
}

fn trimming_at_intervals_is_set_by_the_file_and_switched_by_the_socket() {
    let wait_for_calls = |calls| {
        while trim(TrimAction::Status).calls < calls {
            thread::sleep(Duration::from_millis(2));
        }
    };
    drop(open_with_file("enable_trim = true\ntrim_interval = '2 ms'"));
    wait_for_calls(3);
    let disabled = trim(TrimAction::Disable);
    assert!(!disabled.enabled && (disabled.interval_seconds - 0.002).abs() < 1e-9);
    let _later = open_with_file("enable_trim = true");
    thread::sleep(Duration::from_millis(100));
    let status = trim(TrimAction::Status);
    assert!(!status.enabled && status.calls <= disabled.calls + 1, "{status:?}");
    assert!(trim(TrimAction::Enable).enabled);
    wait_for_calls(status.calls + 3);
}

/// How many arenas glibc has, once six threads have allocated at once.
fn arenas_after_six_threads() -> usize {
    let all_have_allocated = Barrier::new(6);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (black_box(vec![0_u8; 4096]), all_have_allocated.wait()));
        }
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = std::ffi::CString::new(file.path().to_str().unwrap()).unwrap();
    let stream = call!(fopen(path.as_ptr(), c"w".as_ptr()));
    call!(malloc_info(0, stream));
    call!(fclose(stream));
    fs::read_to_string(file).unwrap().matches("<heap nr=").count()
}

fn the_file_limits_the_arenas() {
    let _domain = open_with_file("arena_max = 2");
    assert_eq!((trim(TrimAction::Status).arena_max, arenas_after_six_threads()), (Some(2), 2));
}

/// glibc reads the variable as a program starts, so this starts again with it.
fn malloc_arena_max_counts_for_more_than_the_file() {
    if env::var_os("MALLOC_ARENA_MAX").is_none() {
        let again = process::Command::new(env::current_exe().unwrap())
            .env("MALLOC_ARENA_MAX", "3")
            .status();
        return assert!(again.unwrap().success());
    }
    let _domain = open_with_file("arena_max = 2");
    assert_eq!((trim(TrimAction::Status).arena_max, arenas_after_six_threads()), (Some(3), 3));
}

fn only_the_same_user_is_answered() {
    let (_domain, parent) = (open_with_file(""), process::id());
    fork(|| {
        become_nobody().unwrap();
        let refused = ask::<Statistics>(parent, Request::Stats);
        assert!(matches!(refused, Err(Error::OtherUser { user: 0, .. })), "{refused:?}");
        // The process checks too. It may hang up before the request is written.
        let (mut socket, mut reply) = (connect_to(parent), Vec::new());
        let _ = socket
            .write_all(b"{\"trim\":\"call\"}\n")
            .and_then(|()| socket.read_to_end(&mut reply));
        assert_eq!(reply, b"");
    })();
    assert_eq!(trim(TrimAction::Status).calls, 0);
}

fn a_bad_request_is_refused_and_the_next_is_answered() {
    let _domain = open_with_file("");
    let reply_to = |request: &[u8]| {
        let (mut socket, mut reply) = (connect_to(process::id()), String::new());
        socket.write_all(request).and_then(|()| socket.read_to_string(&mut reply)).unwrap();
        reply
    };
    for request in [&b"\"dance\"\n"[..], b"\xff\n", &[b'['; 4096]] {
        assert!(reply_to(request).contains("does not know that request"));
    }
    connect_to(process::id()).write_all(b"\"stats\"\n").unwrap();
    assert!(reply_to(b"{\"trim\":\"call\"}\n").contains("\"calls\":1"));
}

fn a_child_answers_for_itself() {
    let domain = open_with_file("");
    let mut region = Some(domain.allocate(8192, Access::NONE).unwrap());
    fork(|| {
        drop(region.take());
        let _own = open_with_file("");
        let own = statistics();
        assert_eq!((own.domains.len(), own.usage.pinned_bytes), (1, 0));
    })();
    assert_eq!(statistics().domains[0].regions, 1);
}
