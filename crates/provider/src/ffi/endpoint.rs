//! `fi_endpoint` and `fi_cm`.

use std::ffi::c_int;
use std::sync::Arc;

use super::object::{AnyHandle, Class, Handle, close};
use super::{
    Out, atomics, collectives, copy_out, info, messages, posted, required, rma, sets, status,
};
use crate::abi::{
    Code, Command, ConnectionTable, Context, EndpointOption, EndpointTable, Fid, FidEndpoint,
    Flags, Info, ObjectClass, ObjectTable,
};
use crate::addresses::NAME_BYTES;
use crate::domain::Domain;
use crate::endpoint::{Binding, Endpoint};
use crate::error::{Error, Result};

/// `FI_OPT_ENDPOINT`.
const OPTION_LEVEL: c_int = 0;

impl Class for Endpoint {
    type Header = FidEndpoint;
    const CLASS: ObjectClass = ObjectClass::EP;
    const OPERATIONS: &ObjectTable =
        table!(ObjectTable { close: close::<Endpoint>, bind, control });

    fn header(fid: Fid) -> FidEndpoint {
        FidEndpoint {
            fid,
            ops: table!(EndpointTable { cancel, getopt: option, setopt: set_option }),
            cm: table!(ConnectionTable { getname: name, join: sets::join }),
            msg: messages::PLAIN,
            rma: rma::TABLE,
            tagged: messages::TAGGED,
            atomic: atomics::TABLE,
            collective: collectives::TABLE,
        }
    }

    fn close(this: &Arc<Self>) -> Result {
        Self::close(this);
        Ok(())
    }
}

pub(super) extern "C" fn open(
    domain: Handle<Domain>,
    info: Option<&Info>,
    out: Out<'_, Handle<Endpoint>>,
    context: Context,
) -> c_int {
    let open = || Endpoint::new(domain.share(), &info::terms_of(info)?).map(Arc::new);
    status(|| Handle::open(out, context, open).map(drop))
}

extern "C" fn bind(this: Handle<Endpoint>, other: Option<AnyHandle>, flags: Flags) -> c_int {
    status(|| {
        let other = required(other, "the object to bind")?;
        let binding = (other.downcast().map(Handle::share).map(Binding::Addresses))
            .or_else(|| other.downcast().map(Handle::share).map(Binding::Completions))
            .or_else(|| other.downcast().map(Handle::share).map(Binding::Counter))
            .or_else(|| other.downcast().map(Handle::share).map(Binding::Events));
        let reason =
            "an endpoint binds only to this provider's address vectors, queues and counters";
        this.bind(binding.ok_or_else(|| Error::invalid(reason))?, flags)
    })
}

extern "C" fn control(this: Handle<Endpoint>, command: Command, argument: *mut Flags) -> c_int {
    // SAFETY: by libfabric's contract, the commands for which this is called take flags.
    let flags = || required(unsafe { argument.as_mut() }, "arg");
    status(|| match command {
        Command::ENABLE => this.enable(),
        Command::GETOPSFLAG => flags().and_then(|it| this.defaults(*it).map(|found| *it = found)),
        Command::SETOPSFLAG => this.set_defaults(*flags()?),
        _ => Err(Error::routine(Code::ENOSYS)),
    })
}

extern "C" fn cancel(this: Handle<Endpoint>, context: Context) -> isize {
    posted(|| this.cancel(context))
}

extern "C" fn name(this: Handle<Endpoint>, into: *mut u8, room: Option<&mut usize>) -> c_int {
    status(|| {
        let room = std::mem::replace(required(room, "addrlen")?, NAME_BYTES);
        // SAFETY: libfabric's contract.
        let copied = unsafe { copy_out(&this.name()?.0, into, room) };
        (copied == NAME_BYTES).then_some(()).ok_or(Error::routine(Code::ETOOSMALL))
    })
}

/// The only option is `FI_OPT_MIN_MULTI_RECV`, which is a `size_t`.
fn check_option(level: c_int, option: EndpointOption) -> Result {
    let is_known = level == OPTION_LEVEL && option == EndpointOption::MIN_MULTI_RECV;
    is_known.then_some(()).ok_or(Error::routine(Code::ENOPROTOOPT))
}

extern "C" fn option(
    this: Handle<Endpoint>,
    level: c_int,
    option: EndpointOption,
    into: *mut u8,
    room: Option<&mut usize>,
) -> c_int {
    status(|| {
        check_option(level, option)?;
        let value = this.min_multi_recv().to_ne_bytes();
        let room = std::mem::replace(required(room, "optlen")?, value.len());
        // SAFETY: libfabric's contract.
        let copied = unsafe { copy_out(&value, into, room) };
        (copied == value.len()).then_some(()).ok_or(Error::routine(Code::ETOOSMALL))
    })
}

extern "C" fn set_option(
    this: Handle<Endpoint>,
    level: c_int,
    option: EndpointOption,
    value: *const u8,
    length: usize,
) -> c_int {
    status(|| {
        check_option(level, option)?;
        // SAFETY: libfabric's contract.
        let value = unsafe { super::array(value, length, "optval") }?.try_into();
        let value = value.map_err(|_| Error::invalid("FI_OPT_MIN_MULTI_RECV is a size_t"))?;
        this.set_min_multi_recv(usize::from_ne_bytes(value))
    })
}
