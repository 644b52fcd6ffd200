//! The ways in which pages leave their addresses. Each gets some memory, has it sent, changes it,
//! and leaves usable memory at the same addresses.

use std::ffi::CString;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Read, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::ptr;

use nix::libc::{self, MADV_DONTNEED, MAP_PRIVATE, MAP_SHARED};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::memory::{PAGES, Span, call, page_bytes};
use crate::rig::fork;
use crate::table::Run;

const MADV_GUARD_INSTALL: libc::c_int = 102;
const MADV_GUARD_REMOVE: libc::c_int = 103;
/// Room for an aligned span, with pages of up to 64 KiB.
const ROOM: usize = (PAGES + 1) << 16;

fn memfd() -> File {
    memfd_create("test", MFdFlags::empty()).unwrap().into()
}

/// Keeps glibc's allocator from moving the break or mapping memory for a while.
fn settle_heap() {
    call!(mallopt(libc::M_TRIM_THRESHOLD, 1 << 30));
    call!(mallopt(libc::M_MMAP_THRESHOLD, 16 << 20));
    drop(black_box(Vec::<u8>::with_capacity(8 << 20)));
}

fn punch_hole(file: &File) {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    call!(fallocate(file.as_raw_fd(), mode, 0, 1 << 20));
}

pub(crate) fn munmap(run: &mut Run) {
    run.around(Span::anonymous(), |span| {
        span.unmap();
        span.refill();
    });
}

pub(crate) fn munmap_of_a_middle_page(run: &mut Run) {
    run.around(Span::anonymous(), |span| {
        span.page(1).unmap();
        span.page(1).refill();
    });
}

pub(crate) fn mmap_fixed(run: &mut Run) {
    run.around(Span::anonymous(), Span::map_over);
}

pub(crate) fn brk_shrink(run: &mut Run) {
    settle_heap();
    let room = ROOM.cast_signed();
    let start = call!(sbrk(room));
    run.around(Span::aligned(start.cast()), |_| {
        call!(sbrk(-room));
        assert_eq!(call!(sbrk(room)), start);
    });
}

pub(crate) fn mremap_move(run: &mut Run) {
    run.around(Span::anonymous(), |span| {
        span.move_to(Span::anonymous(), 0);
        span.refill();
    });
}

pub(crate) fn mremap_shrink(run: &mut Run) {
    run.around(Span::anonymous(), |span| {
        call!(mremap(span.start, span.length, span.length - page_bytes(), 0));
        span.page(PAGES - 1).refill();
    });
}

pub(crate) fn mremap_fixed_target(run: &mut Run) {
    run.around(Span::anonymous(), |span| Span::anonymous().move_to(span, 0));
}

pub(crate) fn mremap_dontunmap(run: &mut Run) {
    run.around(Span::anonymous(), |span| span.move_to(Span::anonymous(), libc::MREMAP_DONTUNMAP));
}

pub(crate) fn madv_dontneed(run: &mut Run) {
    run.around(Span::anonymous(), |span| span.advise(MADV_DONTNEED));
}

pub(crate) fn madv_free(run: &mut Run) {
    run.around(Span::anonymous(), |span| span.advise(libc::MADV_FREE));
}

pub(crate) fn madv_remove(run: &mut Run) {
    run.around(Span::of_file(&memfd(), MAP_SHARED), |span| span.advise(libc::MADV_REMOVE));
}

pub(crate) fn madv_dontneed_locked(run: &mut Run) {
    let span = Span::anonymous();
    call!(mlock(span.start, span.length));
    run.around(span, |span| span.advise(libc::MADV_DONTNEED_LOCKED));
}

pub(crate) fn madv_guard_install(run: &mut Run) {
    run.around(Span::anonymous(), |span| {
        span.advise(MADV_GUARD_INSTALL);
        span.advise(MADV_GUARD_REMOVE);
    });
}

pub(crate) fn free(run: &mut Run) {
    call!(mallopt(libc::M_MMAP_THRESHOLD, 1 << 20));
    let block = call!(malloc(8 << 20));
    run.around(Span::aligned(block.cast()), |_| {
        // SAFETY: the block is ours.
        unsafe { libc::free(black_box(block)) };
        assert_eq!(black_box(call!(malloc(8 << 20))), block);
    });
}

pub(crate) fn malloc_trim(run: &mut Run) {
    settle_heap();
    // The second block keeps the first from joining the top of the heap.
    let [block, _] = [(); 2].map(|()| black_box(call!(malloc(2 * ROOM))));
    run.around(Span::aligned(block.wrapping_byte_add(ROOM / 2).cast()), |span| {
        // SAFETY: the block is ours.
        unsafe { libc::free(black_box(block)) };
        call!(malloc_trim(0));
        // It may have merged with a free block before it.
        let again = black_box(call!(malloc(2 * ROOM)));
        assert!((again..again.wrapping_byte_add(ROOM)).contains(&span.start));
    });
}

pub(crate) fn process_madvise(run: &mut Run) {
    let own = call!(syscall(libc::SYS_pidfd_open, std::process::id(), 0));
    run.around(Span::anonymous(), |span| {
        let range = libc::iovec { iov_base: span.start, iov_len: span.length };
        call!(syscall(libc::SYS_process_madvise, own, &raw const range, 1_usize, MADV_DONTNEED, 0));
    });
}

pub(crate) fn raw_system_call(run: &mut Run) {
    run.around(Span::anonymous(), |span| {
        call!(syscall(libc::SYS_munmap, span.start, span.length));
        span.refill();
    });
}

pub(crate) fn dlclose(run: &mut Run) {
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("room.s"), folder.path().join("room.so"));
    fs::write(&source, format!(".bss\n.globl room\nroom: .zero {ROOM}\n")).unwrap();
    let built = Command::new("cc").args(["-shared", "-o"]).args([&library, &source]).status();
    assert!(built.unwrap().success());
    let library = CString::new(library.as_os_str().as_bytes()).unwrap();
    let handle = call!(dlopen(library.as_ptr(), libc::RTLD_NOW));
    run.around(Span::aligned(call!(dlsym(handle, c"room".as_ptr())).cast()), |span| {
        call!(dlclose(handle));
        span.refill();
    });
}

pub(crate) fn shmdt(run: &mut Run) {
    let anywhere = Span { start: ptr::null_mut(), length: PAGES * page_bytes() };
    run.around(anywhere.attach_segment(0), |span| {
        call!(shmdt(span.start));
        span.refill();
    });
}

pub(crate) fn shmat_remap_of_a_middle_page(run: &mut Run) {
    run.around(Span::anonymous(), |span| {
        span.page(1).attach_segment(libc::SHM_REMAP);
    });
}

pub(crate) fn hole_punch(run: &mut Run) {
    let file = memfd();
    run.around(Span::of_file(&file, MAP_SHARED), |_| punch_hole(&file));
}

pub(crate) fn hole_punch_by_another_process(run: &mut Run) {
    let file = memfd();
    run.is_unseen_by_kdreg2 = true;
    run.around(Span::of_file(&file, MAP_SHARED), |_| fork(|| punch_hole(&file))());
}

pub(crate) fn ftruncate_of_a_disk_file(run: &mut Run) {
    let file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    run.around(Span::of_file(&file, MAP_PRIVATE), |span| {
        file.set_len(0).and_then(|()| file.set_len(span.length as u64)).unwrap();
    });
}

/// The child lives on, sharing what it can, while the parent writes and sends.
pub(crate) fn fork_and_write(run: &mut Run) {
    let mut child = None;
    run.is_unseen_by_kdreg2 = true;
    run.around(Span::anonymous(), |_| {
        let (mut reader, writer) = pipe().unwrap();
        let ours = writer.as_raw_fd();
        let wait = fork(move || {
            call!(close(ours));
            assert_eq!(reader.read(&mut [0]).unwrap(), 0);
        });
        child = Some((writer, wait));
    });
    let (writer, wait) = child.unwrap();
    drop(writer);
    wait();
}

pub(crate) fn stack(run: &mut Run) {
    #[expect(clippy::large_stack_arrays, reason = "that is the point")]
    let mut room = [0_u8; ROOM];
    run.around(Span::aligned(black_box(room.as_mut_ptr())), |span| span.advise(MADV_DONTNEED));
}

pub(crate) fn bss(run: &mut Run) {
    static mut ZEROS: [u8; 2 * ROOM] = [0; 2 * ROOM];
    // The first page of `.bss` may be the last of the file's.
    let start = (&raw mut ZEROS).cast::<u8>().wrapping_add(ROOM);
    run.around(Span::aligned(start), |span| span.advise(MADV_DONTNEED));
}

pub(crate) fn data(run: &mut Run) {
    static mut NINES: [u8; ROOM] = [9; ROOM];
    run.around(Span::aligned((&raw mut NINES).cast()), |span| span.advise(MADV_DONTNEED));
}
