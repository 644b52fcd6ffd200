//! `fi_cq` and `fi_eq`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use huygens_bus::lock;

use super::object::{Class, Handle, close};
use super::{Out, array, copy_out, copy_text_out, counted, required, status, timeout};
use crate::abi::{
    Code, Command, CompletionQueueAttributes, CompletionQueueTable, Context, EntryFormat,
    ErrorEntry, EventEntry, EventErrorEntry, EventKind, EventQueueAttributes, EventQueueTable,
    FabricAddress, Fid, FidCompletionQueue, FidEventQueue, Flags, ObjectClass, ObjectTable,
    TaggedEntry, WaitObject,
};
use crate::completion_queue::{CompletionQueue, Failure};
use crate::domain::{Domain, Fabric};
use crate::error::{Error, LastExplanation, Result};
use crate::event_queue::EventQueue;
use crate::offer::MAX_ERROR_BYTES;
use crate::reader::Reader;
use crate::waiter::Waiter;

/// So that no count makes a size overflow.
const MOST_ENTRIES_AT_ONCE: usize = 1 << 24;

impl Class for CompletionQueue {
    type Header = FidCompletionQueue;
    const CLASS: ObjectClass = ObjectClass::CQ;
    const OPERATIONS: &ObjectTable =
        table!(ObjectTable { close: close::<CompletionQueue>, control: control_completions });

    fn header(fid: Fid) -> FidCompletionQueue {
        let ops = table!(CompletionQueueTable {
            read,
            readfrom: read_from,
            readerr: read_failure,
            sread: wait,
            sreadfrom: wait_from,
            signal,
            strerror: explain,
        });
        FidCompletionQueue { fid, ops }
    }
}

impl Class for EventQueue {
    type Header = FidEventQueue;
    const CLASS: ObjectClass = ObjectClass::EQ;
    const OPERATIONS: &ObjectTable =
        table!(ObjectTable { close: close::<EventQueue>, control: control_events });

    fn header(fid: Fid) -> FidEventQueue {
        let ops = table!(EventQueueTable {
            read: read_event,
            readerr: read_failed_event,
            write: write_event,
            sread: wait_for_event,
            strerror: explain,
        });
        FidEventQueue { fid, ops }
    }
}

pub(super) extern "C" fn open_completion_queue(
    domain: Handle<Domain>,
    attributes: Option<&mut CompletionQueueAttributes>,
    out: Out<'_, Handle<CompletionQueue>>,
    context: Context,
) -> c_int {
    status(|| {
        let attributes = required(attributes, "attr")?;
        if attributes.format == EntryFormat::UNSPEC {
            attributes.format = EntryFormat::CONTEXT;
        }
        let open = || CompletionQueue::new(domain.share(), attributes).map(Arc::new);
        Handle::open(out, context, open).map(drop)
    })
}

pub(super) extern "C" fn open_event_queue(
    fabric: Handle<Fabric>,
    attributes: Option<&EventQueueAttributes>,
    out: Out<'_, Handle<EventQueue>>,
    context: Context,
) -> c_int {
    let open = || EventQueue::new(fabric.share(), required(attributes, "attr")?).map(Arc::new);
    status(|| Handle::open(out, context, open).map(drop))
}

/// What `fi_control` can ask of anything that can be waited for. Both answers are an `int`.
pub(super) fn control(waiter: &Waiter, command: Command, out: Out<'_, c_int>) -> Result {
    let answer = match command {
        Command::GETWAIT => waiter.descriptor()?,
        Command::GETWAITOBJ if waiter.can_sleep() => WaitObject::FD.0.cast_signed(),
        Command::GETWAITOBJ => WaitObject::NONE.0.cast_signed(),
        _ => return Err(Error::routine(Code::ENOSYS)),
    };
    required(out, "arg")?.write(answer);
    Ok(())
}

extern "C" fn control_completions(
    this: Handle<CompletionQueue>,
    command: Command,
    out: Out<'_, c_int>,
) -> c_int {
    status(|| control(&this.waiter, command, out))
}

extern "C" fn control_events(
    this: Handle<EventQueue>,
    command: Command,
    out: Out<'_, c_int>,
) -> c_int {
    status(|| control(&this.waiter, command, out))
}

/// # Safety
/// Unless they are null, `entries` and `sources` must have room for `count` while it lasts.
#[inline]
unsafe fn reader(
    queue: &CompletionQueue,
    entries: *mut u64,
    count: usize,
    sources: *mut FabricAddress,
) -> Reader<'_> {
    let count = count.min(MOST_ENTRIES_AT_ONCE);
    // SAFETY: the caller's promise.
    unsafe { Reader::new(queue, room(entries, count * queue.entry_words), room(sources, count)) }
}

/// # Safety
/// Unless it is null, `start` must have room for `count` values, and be ours during `'call`.
#[inline]
unsafe fn room<'call, T>(start: *mut T, count: usize) -> &'call mut [MaybeUninit<T>] {
    if start.is_null() {
        return &mut [];
    }
    // SAFETY: the caller's promise, and it is not null.
    unsafe { std::slice::from_raw_parts_mut(start.cast(), count) }
}

extern "C" fn read(this: Handle<CompletionQueue>, entries: *mut u64, count: usize) -> isize {
    read_from(this, entries, count, ptr::null_mut())
}

#[inline(always)]
extern "C" fn read_from(
    this: Handle<CompletionQueue>,
    entries: *mut u64,
    count: usize,
    sources: *mut FabricAddress,
) -> isize {
    counted(|| {
        required((count == 0 || !entries.is_null()).then_some(()), "buf")?;
        // SAFETY: by libfabric's contract the arrays have room for `count`.
        this.read(&mut unsafe { reader(&this, entries, count, sources) })
    })
}

/// A threshold is only a hint, and is not waited for.
extern "C" fn wait(
    this: Handle<CompletionQueue>,
    entries: *mut u64,
    count: usize,
    threshold: *const c_void,
    milliseconds: c_int,
) -> isize {
    wait_from(this, entries, count, ptr::null_mut(), threshold, milliseconds)
}

extern "C" fn wait_from(
    this: Handle<CompletionQueue>,
    entries: *mut u64,
    count: usize,
    sources: *mut FabricAddress,
    _threshold: *const c_void,
    milliseconds: c_int,
) -> isize {
    counted(|| {
        required((count == 0 || !entries.is_null()).then_some(()), "buf")?;
        // SAFETY: by libfabric's contract the arrays have room for `count`.
        let mut reader = unsafe { reader(&this, entries, count, sources) };
        this.read_blocking(&mut reader, timeout(milliseconds))
    })
}

extern "C" fn signal(this: Handle<CompletionQueue>) -> c_int {
    this.signal();
    0
}

/// Gives an error entry its `err_data`, which is the explanation as a C string: in the reader's
/// room if there is any, and else in `own`.
///
/// # Safety
/// Unless it is null, `data` must have `room` bytes.
unsafe fn error_data(
    error: &Error,
    (data, room): (*mut c_char, usize),
    own: &LastExplanation,
) -> (*mut c_char, usize) {
    let text = error.explanation.as_deref().unwrap_or_default().as_bytes();
    let text = &text[..text.len().min(MAX_ERROR_BYTES - 1)];
    let mut own = lock(&own.0);
    let own = own.as_mut_ptr().cast();
    let has_room = !data.is_null() && room > 0 && data != own;
    let (data, room) = if has_room { (data, room) } else { (own, MAX_ERROR_BYTES) };
    // SAFETY: it is the caller's room, or else ours, which is locked.
    (data, unsafe { copy_text_out(text, data, room) })
}

extern "C" fn read_failure(this: Handle<CompletionQueue>, entry: *mut ErrorEntry) -> isize {
    counted(|| {
        required((!entry.is_null()).then_some(()), "buf")?;
        let (fields, Failure { error, overflow: olen }) = this.read_failure()?;
        let TaggedEntry { op_context, flags, len, buf, data, tag } = fields;
        let (err, prov_errno) = (error.code, error.provider_code);
        // SAFETY: by libfabric's contract the entry says what room its reader has for the data.
        unsafe {
            let room = ((*entry).err_data, (*entry).err_data_size);
            let (err_data, err_data_size) = error_data(&error, room, &this.last_explanation);
            let known = ErrorEntry { op_context, flags, len, buf, data, tag, ..Default::default() };
            entry.write(ErrorEntry { olen, err, prov_errno, err_data, err_data_size, ..known });
        }
        Ok(1)
    })
}

extern "C" fn explain(
    _queue: *const Fid,
    _provider_code: c_int,
    data: *const c_char,
    into: *mut c_char,
    room: usize,
) -> *const c_char {
    let text =
        if data.is_null() { c"pass the entry's err_data to learn more".as_ptr() } else { data };
    // SAFETY: by libfabric's contract `data` is from an error entry, and `into` has that room.
    let copied = unsafe { copy_text_out(CStr::from_ptr(text).to_bytes(), into, room) };
    if copied > 0 { into } else { text }
}

/// # Safety
/// Unless it is null, `into` must have `room` bytes.
unsafe fn take_event(
    queue: &EventQueue,
    kind: Out<'_, EventKind>,
    (into, room): (*mut u8, usize),
    flags: Flags,
    timeout: Option<Duration>,
) -> Result<usize> {
    let (kind, room) = (required(kind, "event")?, if into.is_null() { 0 } else { room });
    let (found, bytes) = queue.read(room, flags, timeout)?;
    kind.write(found);
    // SAFETY: the caller's promise.
    Ok(unsafe { copy_out(&bytes, into, room) })
}

extern "C" fn read_event(
    this: Handle<EventQueue>,
    kind: Out<'_, EventKind>,
    into: *mut u8,
    room: usize,
    flags: Flags,
) -> isize {
    wait_for_event(this, kind, into, room, 0, flags)
}

extern "C" fn wait_for_event(
    this: Handle<EventQueue>,
    kind: Out<'_, EventKind>,
    into: *mut u8,
    room: usize,
    milliseconds: c_int,
    flags: Flags,
) -> isize {
    // SAFETY: libfabric's contract.
    counted(|| unsafe { take_event(&this, kind, (into, room), flags, timeout(milliseconds)) })
}

extern "C" fn write_event(
    this: Handle<EventQueue>,
    kind: EventKind,
    bytes: *const u8,
    length: usize,
    flags: Flags,
) -> isize {
    counted(|| {
        flags.only(Flags::empty(), "writing an event")?;
        // SAFETY: libfabric's contract.
        this.write(kind, unsafe { array(bytes, length, "buf") }?);
        Ok(length)
    })
}

extern "C" fn read_failed_event(
    this: Handle<EventQueue>,
    entry: *mut EventErrorEntry,
    flags: Flags,
) -> isize {
    counted(|| {
        required((!entry.is_null()).then_some(()), "buf")?;
        let (EventEntry { fid, context, data }, error) = this.read_failure(flags)?;
        let (err, prov_errno) = (error.code, error.provider_code);
        // SAFETY: by libfabric's contract the entry says what room its reader has for the data.
        unsafe {
            let room = ((*entry).err_data, (*entry).err_data_size);
            let (err_data, err_data_size) = error_data(&error, room, &this.last_explanation);
            entry.write(EventErrorEntry {
                fid,
                context,
                data,
                err,
                prov_errno,
                err_data,
                err_data_size,
            });
        }
        Ok(size_of::<EventErrorEntry>())
    })
}
