//! The calls of `include/fi_ext_huygens.h`. C reaches them through no object's own table, so each
//! checks that its handle is one of ours.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use huygens::{Digest, PeerMemory};

use super::object::{AnyHandle, Class, Handle, close};
use super::{
    Out, array, copy_text_out, counted, posted, posted_on, region, required, sets, status,
};
use crate::abi::{
    Code, Context, DigestKind, ExtensionTable, FabricAddress, Fid, FidFile, FileFlags, Flags,
    ObjectClass, ObjectTable, RegionAttributes, Reservation,
};
use crate::domain::{Domain, Fabric};
use crate::endpoint::{Endpoint, Extent, Membership, Target};
use crate::error::{Error, Result};
use crate::persistent::File;
use crate::region::MemoryRegion;

const NAME: &CStr = c"huygens_ops";
/// A structure that claims to be larger was not given its size.
const MAX_STRUCTURE_BYTES: usize = 4096;

const TABLE: &ExtensionTable = table!(ExtensionTable {
    open_file,
    persist,
    flush,
    verify,
    register_peer,
    revoke,
    reserve,
    switch_bytes,
    use_topology,
});

impl Class for File {
    type Header = FidFile;
    const CLASS: ObjectClass = ObjectClass::UNSPEC;
    const OPERATIONS: &ObjectTable = table!(ObjectTable { close: close::<File> });

    fn header(fid: Fid) -> FidFile {
        FidFile { fid, size: size_of::<FidFile>(), ..FidFile::default() }
    }
}

/// `fi_open_ops`.
pub(super) extern "C" fn open(
    _: AnyHandle,
    name: *const c_char,
    flags: Flags,
    out: Out<'_, &'static ExtensionTable>,
) -> c_int {
    status(|| {
        // SAFETY: libfabric's contract.
        if unsafe { text(name, "name") }? != NAME {
            return Err(Error::routine(Code::ENOSYS));
        }
        flags.only(Flags::empty(), "opening the extension")?;
        required(out, "ops")?.write(TABLE);
        Ok(())
    })
}

fn ours<T: Class>(handle: Option<AnyHandle>, name: &str) -> Result<Handle<T>> {
    let handle = required(handle, name)?.downcast();
    handle
        .ok_or_else(|| Error::invalid(format_args!("{name} is not an open one of this provider's")))
}

/// # Safety
/// Unless it is null, `start` must be a C string that lasts for `'call`.
unsafe fn text<'call>(start: *const c_char, name: &str) -> Result<&'call CStr> {
    required((!start.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise, and it is not null.
    Ok(unsafe { CStr::from_ptr(start) })
}

fn as_path(text: &CStr) -> &Path {
    OsStr::from_bytes(text.to_bytes()).as_ref()
}

extern "C" fn open_file(
    domain: Option<AnyHandle>,
    path: *const c_char,
    length: usize,
    flags: FileFlags,
    out: Out<'_, Handle<File>>,
    context: Context,
) -> c_int {
    status(|| {
        let domain = ours::<Domain>(domain, "the domain")?;
        // SAFETY: libfabric's contract.
        let path = as_path(unsafe { text(path, "path") }?);
        let length = match (flags, length) {
            (FileFlags::CREATE, _) => Some(length as u64),
            (FileFlags(0), 0) => None,
            (FileFlags(0), _) => return Err(Error::invalid("only a new file is given a length")),
            _ => return Err(Error::new(Code::EBADFLAGS, "the only flag is FI_HUYGENS_CREATE")),
        };
        let file = Handle::open(out, context, || File::open(&domain, path, length))?;
        let (base, length) = (file.memory.as_ptr().as_ptr(), file.memory.len());
        // SAFETY: it has just been made, and its caller has not got it yet.
        let header = unsafe { &mut (*file.as_ptr()).header };
        (header.base, header.length) = (base, length);
        Ok(())
    })
}

extern "C" fn persist(file: Option<AnyHandle>, offset: usize, length: usize) -> c_int {
    status(|| ours::<File>(file, "the file")?.persist(offset, length))
}

extern "C" fn flush(
    endpoint: Option<AnyHandle>,
    peer: FabricAddress,
    address: u64,
    length: u64,
    key: u64,
    flags: Flags,
    context: Context,
) -> isize {
    let extent = Extent { peer, start: Target { address, key }, length };
    posted_on_any(endpoint, |endpoint| endpoint.flush(extent, flags, context))
}

extern "C" fn verify(
    endpoint: Option<AnyHandle>,
    peer: FabricAddress,
    address: u64,
    length: u64,
    key: u64,
    kind: DigestKind,
    expected: *const u8,
    context: Context,
) -> isize {
    let extent = Extent { peer, start: Target { address, key }, length };
    posted_on_any(endpoint, |endpoint| {
        // SAFETY: the header says how long each kind of digest is.
        let expected = unsafe {
            match kind {
                DigestKind::CRC32C => {
                    Digest::Crc32c(u32::from_ne_bytes(array(expected.cast(), 1, "expected")?[0]))
                }
                DigestKind::SHA256 => Digest::Sha256(array(expected.cast(), 1, "expected")?[0]),
                _ => {
                    return Err(Error::invalid("verify by FI_HUYGENS_CRC32C or FI_HUYGENS_SHA256"));
                }
            }
        };
        endpoint.verify(extent, expected, context)
    })
}

fn posted_on_any(endpoint: Option<AnyHandle>, body: impl FnOnce(&Endpoint) -> Result) -> isize {
    match ours::<Endpoint>(endpoint, "the endpoint") {
        Ok(endpoint) => posted_on(&endpoint, || body(&endpoint)),
        Err(error) => posted(|| Err(error)),
    }
}

extern "C" fn register_peer(
    domain: Option<AnyHandle>,
    descriptor: c_int,
    offset: u64,
    attributes: Option<&RegionAttributes>,
    flags: Flags,
    out: Out<'_, Handle<MemoryRegion>>,
) -> c_int {
    status(|| {
        let (domain, attributes) =
            (ours::<Domain>(domain, "the domain")?, required(attributes, "attr")?);
        flags.only(Flags::RMA_EVENT, "registering peer memory")?;
        let (vector, wish) = region::read_attributes(attributes)?;
        if descriptor < 0 {
            return Err(Error::invalid("fd must be an open descriptor"));
        }
        // SAFETY: it is not -1, and is the caller's to keep open until we return.
        let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let memory = PeerMemory::from_descriptor(descriptor, offset, vector.iov_len)?;
        let make = || MemoryRegion::register_peer(&domain, memory, vector.iov_base.addr(), &wish);
        region::hand_out(out, attributes.context, make)
    })
}

extern "C" fn revoke(region: Option<AnyHandle>) -> c_int {
    status(|| ours::<MemoryRegion>(region, "the region")?.revoke())
}

extern "C" fn reserve(set: Option<AnyHandle>, reservation: *const Reservation) -> c_int {
    status(|| {
        // SAFETY: the structure starts with its size, whichever version of the header it is from.
        let bytes = unsafe {
            let size = array(reservation.cast::<usize>(), 1, "reservation")?[0];
            if !(size_of::<Reservation>()..=MAX_STRUCTURE_BYTES).contains(&size) {
                return Err(Error::invalid("set a reservation's size to that of its structure"));
            }
            array(reservation.cast::<u8>(), size, "reservation")?
        };
        if bytes[size_of::<Reservation>()..].iter().any(|&byte| byte != 0) {
            let reason = "the reservation asks for something that is newer than this provider";
            return Err(Error::new(Code::ENOSYS, reason));
        }
        // SAFETY: it is at least as long as ours.
        sets::set_of(set)?.reserve(unsafe { &*reservation })
    })
}

extern "C" fn switch_bytes(group: Option<AnyHandle>) -> isize {
    counted(|| ours::<Membership>(group, "the group")?.switch_bytes())
}

extern "C" fn use_topology(
    fabric: Option<AnyHandle>,
    path: *const c_char,
    device: *mut c_char,
    room: usize,
) -> c_int {
    status(|| {
        // SAFETY: libfabric's contract.
        let path = as_path(unsafe { text(path, "path") }?);
        ours::<Fabric>(fabric, "the fabric")?.use_topology(path, |name| {
            // SAFETY: libfabric's contract.
            let copied = unsafe { copy_text_out(name.as_bytes(), device, room) };
            let fits = device.is_null() || copied > name.len();
            fits.then_some(()).ok_or(Error::routine(Code::ETOOSMALL))
        })
    })
}
