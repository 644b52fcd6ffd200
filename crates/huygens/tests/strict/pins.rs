//! DMA follows pages and not addresses, and a stale mapping is a finding.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{fs, thread};

use huygens::{Access, Domain, ErrorKind, Finding, FindingKind, Registration};
use nix::libc;
use nix::sys::mman::ProtFlags;

use crate::rig::{PAGE, Pages, open, send};

crate::cases![PINNING:
    after_munmap_a_put_sends_the_old_page_and_its_region_and_caller_are_named,
    a_peers_write_goes_to_the_old_page_and_leaves_the_new_one_alone,
    one_stale_page_among_many_is_found,
    one_unmapped_page_among_many_is_found_and_its_neighbours_are_written,
    registering_again_ends_the_staleness,
    a_program_that_races_with_dma_is_not_taken_for_a_stale_mapping,
    closing_a_region_releases_its_pin,
];
crate::cases![PINNING_MUCH: more_regions_are_pinned_than_one_ring_holds];
crate::cases![ANYWHERE:
    read_only_memory_is_a_source_and_is_refused_for_more,
    without_io_uring_it_says_so_once_and_does_the_rest,
];

#[track_caller]
fn only_finding(domain: &Domain) -> Finding {
    let [finding] = domain.findings().unwrap().try_into().unwrap();
    assert_eq!(finding.kind, FindingKind::StaleMapping);
    finding
}

fn after_munmap_a_put_sends_the_old_page_and_its_region_and_caller_are_named() {
    let (domain, pages) = (open(), Pages::filled(3 * PAGE, 1));
    let how = Registration::default().name("halo");
    let (region, line) = (pages.register(&domain, how).unwrap(), line!());
    let window = domain.allocate(3 * PAGE, Access::REMOTE_WRITE).unwrap();
    let remote = domain.connect(&window.descriptor()).unwrap();
    let (mut endpoint, address) = (domain.endpoint().unwrap(), pages.start().addr().get() as u64);
    pages.fill(2);
    endpoint.put(&region, remote.at(0)).unwrap();
    assert_eq!(domain.findings().unwrap(), []);

    window.store_u64(0, 0).unwrap();
    drop(pages);
    for _ in 0..2 {
        endpoint.put(&region, remote.at(0)).unwrap();
        assert_eq!(window.load_u64(0).unwrap().to_le_bytes(), [2; 8]);
    }
    let finding = only_finding(&domain);
    assert_eq!((&*finding.region, finding.address, finding.bytes), ("halo", address, 12288));
    assert!(finding.caller.starts_with(&format!("{}:{line}:", file!())), "{finding}");
    assert_eq!(domain.unchecked().unwrap(), [""; 0]);
}

fn a_peers_write_goes_to_the_old_page_and_leaves_the_new_one_alone() {
    let changes: [fn(&Pages); 2] = [|pages| pages.replace(0), Pages::discard];
    for change in changes {
        let (domain, pages) = (open(), Pages::filled(PAGE, 0));
        let how = Registration::new(Access::REMOTE_WRITE).caller("halo_exchange+0x2f in app");
        let region = pages.register(&domain, how).unwrap();
        let remote = domain.connect(&region.descriptor()).unwrap();
        change(&pages);
        domain.endpoint().unwrap().inject(&[7; 9], remote.at(100)).unwrap();

        assert_eq!(pages.contents(), [0; PAGE]);
        let finding = only_finding(&domain);
        assert_eq!(finding.caller, "halo_exchange+0x2f in app");
        assert!(finding.detail.contains("wrote an old page at offset 100"), "{finding}");
        assert_eq!(send(&domain, &region).unwrap()[100..109], [7; 9]);
    }
}

fn one_stale_page_among_many_is_found() {
    let (domain, pages) = (open(), Pages::filled(64 * PAGE, 5));
    let region = pages.register(&domain, Access::NONE).unwrap();
    // SAFETY: the page is one of ours.
    unsafe {
        libc::madvise(pages.start().as_ptr().add(41 * PAGE).cast(), PAGE, libc::MADV_DONTNEED)
    };
    assert!(send(&domain, &region).unwrap() == vec![5; 64 * PAGE]);
    let finding = only_finding(&domain);
    assert!(finding.detail.contains(&format!("offset {}:", 41 * PAGE)), "{finding}");
}

fn one_unmapped_page_among_many_is_found_and_its_neighbours_are_written() {
    let (domain, pages) = (open(), Pages::filled(16 * PAGE, 0));
    let region = pages.register(&domain, Access::REMOTE_WRITE).unwrap();
    let remote = domain.connect(&region.descriptor()).unwrap();
    let source = domain.register(vec![9; 16 * PAGE - 100], Access::NONE).unwrap();
    // SAFETY: the page is one of ours. Unlike a hole, it cannot go to another thread meanwhile.
    let protect = |access| unsafe {
        assert_eq!(libc::mprotect(pages.start().as_ptr().add(5 * PAGE).cast(), PAGE, access), 0);
    };
    protect(libc::PROT_NONE);
    domain.endpoint().unwrap().put(&source, remote.at(100)).unwrap();
    protect(libc::PROT_READ | libc::PROT_WRITE);

    assert!(pages.contents()[100..].iter().all(|&byte| byte == 9));
    let finding = only_finding(&domain);
    let expected = format!("offset {}: that address is no longer mapped", 5 * PAGE);
    assert!(finding.detail.contains(&expected), "{finding}");
}

fn registering_again_ends_the_staleness() {
    let (domain, pages) = (open(), Pages::filled(PAGE, 1));
    let _stale_but_idle = pages.register(&domain, Access::NONE).unwrap();
    pages.replace(2);
    assert_eq!(send(&domain, &pages.register(&domain, Access::NONE).unwrap()).unwrap(), [2; PAGE]);
    assert_eq!(domain.findings().unwrap(), []);
}

/// Like a target that clears a flag as soon as it sees it.
fn a_program_that_races_with_dma_is_not_taken_for_a_stale_mapping() {
    let (domain, pages) = (open(), Pages::filled(PAGE, 0));
    let region = pages.register(&domain, Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
    let remote = domain.connect(&region.descriptor()).unwrap();
    let (sink, mut endpoint) =
        (domain.allocate(16, Access::NONE).unwrap(), domain.endpoint().unwrap());
    // SAFETY: the page outlives the borrow, and is aligned.
    let [flag, toggle] = unsafe { pages.start().cast::<[AtomicU64; 2]>().as_ref() };
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                flag.store(0, Relaxed);
                toggle.fetch_xor(1, Relaxed);
            }
        });
        let outcome = (0..5000).try_for_each(|_| {
            endpoint.atomic_write(1, remote.at(0))?;
            endpoint.get(&sink, remote.at(0))
        });
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });
    assert_eq!(domain.findings().unwrap(), []);
}

/// Whether any `io_uring` of this process has a fixed buffer of exactly these pages.
fn is_pinned(pages: &Pages, bytes: usize) -> bool {
    let buffer = format!("{:p}/{bytes}\n", pages.start());
    let mut descriptors = fs::read_dir("/proc/self/fdinfo").unwrap();
    descriptors.any(|entry| {
        fs::read_to_string(entry.unwrap().path()).is_ok_and(|text| text.contains(&buffer))
    })
}

fn closing_a_region_releases_its_pin() {
    let (domain, pages) = (open(), Pages::filled(8 * PAGE, 1));
    let region = pages.register(&domain, Access::NONE).unwrap();
    assert!(is_pinned(&pages, 8 * PAGE));
    drop(region);
    assert!(!is_pinned(&pages, 8 * PAGE));
}

const MANY_REGIONS: usize = 16_400;

pub(crate) fn can_pin_much() -> bool {
    let (domain, pages) = (open(), Pages::filled(2 * MANY_REGIONS * PAGE, 0));
    pages.register(&domain, Access::NONE).is_ok() && domain.unchecked().unwrap().is_empty()
}

fn more_regions_are_pinned_than_one_ring_holds() {
    let (domain, pages) = (open(), Pages::filled(PAGE, 1));
    let register = |_| pages.register(&domain, Access::NONE).unwrap();
    let regions: Vec<_> = (0..MANY_REGIONS).map(register).collect();
    pages.replace(2);
    for region in [&regions[0], &regions[MANY_REGIONS - 1]] {
        assert_eq!(send(&domain, region).unwrap(), [1; PAGE]);
    }
    assert_eq!((domain.findings().unwrap().len(), domain.unchecked().unwrap().len()), (2, 0));
}

fn read_only_memory_is_a_source_and_is_refused_for_more() {
    let (domain, pages) = (open(), Pages::filled(2 * PAGE, 3));
    pages.protect(ProtFlags::PROT_READ);
    let error = pages.register(&domain, Access::NONE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("register such memory read-only"), "{error}");

    let how = Registration::default().read_only();
    for _ in 0..2 {
        let region = pages.register(&domain, how.clone()).unwrap();
        assert_eq!(send(&domain, &region).unwrap(), [3; 2 * PAGE]);
    }
    assert_eq!((domain.findings().unwrap().len(), domain.unchecked().unwrap().len()), (0, 1));
    pages.take_away();
    assert_eq!(pages.register(&domain, how).unwrap_err().kind(), ErrorKind::InvalidInput);
}

/// As a container's seccomp profile does, but only for this thread and those that it starts.
fn deny_io_uring() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, u32::try_from(libc::SYS_io_uring_setup).unwrap()),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned()),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel only reads the program.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program);
    }
}

fn without_io_uring_it_says_so_once_and_does_the_rest() {
    let denied = thread::spawn(|| {
        deny_io_uring();
        let (domain, pages) = (open(), Pages::filled(PAGE + 1, 1));
        let regions = [(); 2].map(|()| pages.register(&domain, Access::REMOTE_WRITE).unwrap());
        let [reason] = domain.unchecked().unwrap().try_into().unwrap();
        assert!(reason.contains("io_uring is not available"), "{reason}");

        let remote = domain.connect(&regions[0].descriptor()).unwrap();
        domain.endpoint().unwrap().inject(&[9, 9], remote.at(PAGE as u64 - 1)).unwrap();
        assert_eq!(send(&domain, &regions[1]).unwrap()[PAGE - 2..], [1, 9, 9]);
        assert_eq!(domain.findings().unwrap(), []);

        pages.take_away();
        assert!(send(&domain, &regions[1]).is_err());
        assert!(only_finding(&domain).detail.contains("no longer mapped"));
        assert_eq!(
            pages.register(&domain, Access::NONE).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    });
    denied.join().unwrap();
}
