//! What the provider offers, and how a program's hints narrow that.

use huygens::Messenger;
use huygens_backend::DeviceName;

use crate::abi::{
    Code, DomainAttributes, EndpointAttributes, EndpointType, Flags, Order, Progress,
    ReceiveAttributes, RegistrationMode, ResourceManagement, Threading, TransmitAttributes,
    VectorType,
};
use crate::error::{Error, Result};

/// Of the provider, and of its one fabric.
pub(crate) const NAME: &std::ffi::CStr = c"huygens";
pub(crate) const MAX_INJECT_BYTES: usize = Messenger::MAX_INJECT_BYTES;
pub(crate) const MAX_MESSAGE_BYTES: usize = u32::MAX as usize;
/// How many local buffers one operation can have.
pub(crate) const MAX_PARTS: usize = 4;
pub(crate) const MAX_ERROR_BYTES: usize = 512;

const DEFAULT_TRANSMITS: usize = 1024;
const MAX_TRANSMITS: usize = 4096;
/// The depth of every messenger.
pub(crate) const MAX_RECEIVES: usize = 8192;
/// Each takes a port. Under HPE's driver, 16 domains on one NIC have this many each.
const MAX_ENDPOINTS: usize = 30;
const MAX_QUEUES: usize = 512;
const MAX_COUNTERS: usize = 1 << 16;
const MAX_REGIONS: usize = 16_384;
/// Alternating bits say that each can be ignored by itself.
const TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa & Messenger::MAX_TAG;

const MESSAGES: Flags = Flags::MSG.union(Flags::TAGGED);
const MESSAGE_ROLES: Flags = Flags::SEND.union(Flags::RECV);
const ACCESSES: Flags = Flags::RMA.union(Flags::ATOMIC);
const ACCESS_ROLES: Flags =
    Flags::READ.union(Flags::WRITE).union(Flags::REMOTE_READ).union(Flags::REMOTE_WRITE);
const PRIMARY: Flags = MESSAGES.union(ACCESSES);
const REACH: Flags = Flags::LOCAL_COMM.union(Flags::REMOTE_COMM);
/// These cost nothing until they are used.
const ALWAYS: Flags = REACH.union(Flags::MULTI_RECV).union(Flags::FENCE);
/// For a program that names no primary capability.
const USUAL: Flags =
    PRIMARY.union(Flags::DIRECTED_RECV).union(Flags::SOURCE).union(Flags::RMA_EVENT);
/// `FI_RMA_PMEM` makes an endpoint remember what it writes, so it must be asked for.
const CAPABILITIES: Flags = (USUAL.union(ALWAYS).union(MESSAGE_ROLES).union(ACCESS_ROLES))
    .union(Flags::RMA_PMEM)
    .union(Flags::COLLECTIVE)
    .union(Flags::REMOTE_CQ_DATA);
const ONLY_TRANSMIT: Flags = Flags::SEND.union(Flags::READ).union(Flags::WRITE).union(Flags::FENCE);
const ONLY_RECEIVE: Flags = (Flags::RECV.union(Flags::REMOTE_READ).union(Flags::REMOTE_WRITE))
    .union(Flags::MULTI_RECV)
    .union(Flags::DIRECTED_RECV)
    .union(Flags::SOURCE)
    .union(Flags::RMA_EVENT);

pub(crate) const LEVELS: Flags = (Flags::INJECT_COMPLETE.union(Flags::TRANSMIT_COMPLETE))
    .union(Flags::DELIVERY_COMPLETE)
    .union(Flags::COMMIT_COMPLETE);
pub(crate) const TRANSMIT_DEFAULTS: Flags = LEVELS.union(Flags::COMPLETION).union(Flags::INJECT);
pub(crate) const RECEIVE_DEFAULTS: Flags = Flags::COMPLETION.union(Flags::MULTI_RECV);
/// The NIC keeps these by itself. The others may take a fence, so they must be asked for.
const FREE_ORDERS: Order =
    Order::SAS.union(Order::RAR).union(Order::RMA_RAR).union(Order::ATOMIC_RAR);

/// The parts of an `fi_info` that are negotiated. In hints, zero means no preference.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    pub(crate) capabilities: Flags,
    pub(crate) address_format: u32,
    pub(crate) transmit: TransmitAttributes,
    pub(crate) receive: ReceiveAttributes,
    pub(crate) endpoint: EndpointAttributes,
    pub(crate) domain: DomainAttributes,
    pub(crate) device: Option<DeviceName>,
}

impl Terms {
    /// The hints that stand for a program that gives none. MPICH takes the first and asks for all
    /// that it has, so what costs something even unused is only in the second.
    pub(crate) fn widest() -> [Self; 2] {
        let mut hints = Self::default();
        hints.transmit.msg_order = Order::all();
        hints.domain.mr_mode = RegistrationMode::ALLOCATED;
        [hints.clone(), Self { capabilities: CAPABILITIES - Flags::REMOTE_CQ_DATA, ..hints }]
    }

    /// What these hints are offered. An offer, taken as hints, is offered itself.
    pub(crate) fn offer(&self) -> Result<Self> {
        let (transmit, receive) = (&self.transmit, &self.receive);
        let wanted = self.capabilities | transmit.caps | receive.caps | self.domain.caps;
        let capabilities = capabilities(within("caps", wanted, CAPABILITIES)?);
        let order = within("msg_order", transmit.msg_order | receive.msg_order, Order::all())?;
        within("comp_order", transmit.comp_order | receive.comp_order, Order::empty())?;
        at_most("addr_format", self.address_format as usize, 0)?;
        let (msg_order, shared) = (order | FREE_ORDERS, capabilities - REACH);
        at_most("tx_attr->size", transmit.size, MAX_TRANSMITS)?;
        Ok(Self {
            capabilities,
            address_format: 0,
            transmit: TransmitAttributes {
                caps: shared - ONLY_RECEIVE,
                op_flags: within("tx_attr->op_flags", transmit.op_flags, TRANSMIT_DEFAULTS)?,
                msg_order,
                inject_size: at_most("inject_size", transmit.inject_size, MAX_INJECT_BYTES)?,
                size: transmit.size.max(DEFAULT_TRANSMITS),
                iov_limit: at_most("tx_attr->iov_limit", transmit.iov_limit, MAX_PARTS)?,
                rma_iov_limit: at_most("rma_iov_limit", transmit.rma_iov_limit, 1)?,
                ..TransmitAttributes::default()
            },
            receive: ReceiveAttributes {
                caps: shared - ONLY_TRANSMIT,
                op_flags: within("rx_attr->op_flags", receive.op_flags, RECEIVE_DEFAULTS)?,
                msg_order,
                size: at_most("rx_attr->size", receive.size, MAX_RECEIVES)?,
                iov_limit: at_most("rx_attr->iov_limit", receive.iov_limit, MAX_PARTS)?,
                ..ReceiveAttributes::default()
            },
            endpoint: endpoint(&self.endpoint)?,
            domain: domain(&self.domain)?,
            device: self.device.clone(),
        })
    }
}

fn capabilities(mut wanted: Flags) -> Flags {
    if !wanted.intersects(PRIMARY | Flags::COLLECTIVE) {
        wanted |= USUAL;
    }
    for (kinds, roles) in [(MESSAGES | Flags::COLLECTIVE, MESSAGE_ROLES), (ACCESSES, ACCESS_ROLES)]
    {
        if wanted.intersects(kinds) && !wanted.intersects(roles) {
            wanted |= roles;
        }
    }
    wanted | ALWAYS
}

fn endpoint(hints: &EndpointAttributes) -> Result<EndpointAttributes> {
    if ![EndpointType::UNSPEC, EndpointType::RDM].contains(&hints.r#type) {
        return Err(refusal("the only type of endpoint is FI_EP_RDM"));
    }
    if hints.mem_tag_format > Messenger::MAX_TAG {
        return Err(refusal("a tag has 56 bits; clear the top 8 of mem_tag_format"));
    }
    at_most("protocol", hints.protocol as usize, 0)?;
    Ok(EndpointAttributes {
        r#type: EndpointType::RDM,
        protocol_version: at_most("protocol_version", hints.protocol_version as usize, 1)? as u32,
        max_msg_size: at_most("max_msg_size", hints.max_msg_size, MAX_MESSAGE_BYTES)?,
        max_order_raw_size: usize::MAX,
        max_order_war_size: usize::MAX,
        max_order_waw_size: usize::MAX,
        mem_tag_format: TAG_FORMAT,
        tx_ctx_cnt: at_most("ep_attr->tx_ctx_cnt", hints.tx_ctx_cnt, 1)?,
        rx_ctx_cnt: at_most("ep_attr->rx_ctx_cnt", hints.rx_ctx_cnt, 1)?,
        auth_key_size: at_most("ep_attr->auth_key_size", hints.auth_key_size, 0)?,
        ..EndpointAttributes::default()
    })
}

/// Any model of threading or progress is met by the strongest, which is what there is.
fn domain(hints: &DomainAttributes) -> Result<DomainAttributes> {
    Ok(DomainAttributes {
        threading: or(hints.threading, Threading::SAFE),
        control_progress: or(hints.control_progress, Progress::AUTO),
        data_progress: or(hints.data_progress, Progress::AUTO),
        resource_mgmt: or(hints.resource_mgmt, ResourceManagement::ENABLED),
        av_type: or(hints.av_type, VectorType::TABLE),
        mr_mode: registration_mode(hints.mr_mode),
        mr_key_size: at_most("mr_key_size", hints.mr_key_size, size_of::<u64>())?,
        cq_data_size: at_most("cq_data_size", hints.cq_data_size, size_of::<u64>())?,
        cq_cnt: at_most("cq_cnt", hints.cq_cnt, MAX_QUEUES)?,
        ep_cnt: at_most("ep_cnt", hints.ep_cnt, MAX_ENDPOINTS)?,
        tx_ctx_cnt: at_most("domain_attr->tx_ctx_cnt", hints.tx_ctx_cnt, MAX_ENDPOINTS)?,
        rx_ctx_cnt: at_most("domain_attr->rx_ctx_cnt", hints.rx_ctx_cnt, MAX_ENDPOINTS)?,
        max_ep_tx_ctx: at_most("max_ep_tx_ctx", hints.max_ep_tx_ctx, 1)?,
        max_ep_rx_ctx: at_most("max_ep_rx_ctx", hints.max_ep_rx_ctx, 1)?,
        max_ep_stx_ctx: at_most("max_ep_stx_ctx", hints.max_ep_stx_ctx, 0)?,
        max_ep_srx_ctx: at_most("max_ep_srx_ctx", hints.max_ep_srx_ctx, 0)?,
        cntr_cnt: at_most("cntr_cnt", hints.cntr_cnt, MAX_COUNTERS)?,
        mr_iov_limit: at_most("mr_iov_limit", hints.mr_iov_limit, 1)?,
        caps: REACH,
        auth_key_size: at_most("domain_attr->auth_key_size", hints.auth_key_size, 0)?,
        max_err_data: MAX_ERROR_BYTES,
        mr_cnt: at_most("mr_cnt", hints.mr_cnt, MAX_REGIONS)?,
        ..DomainAttributes::default()
    })
}

/// Basic for whoever can take it, since its keys cannot be guessed, and scalable for the rest.
fn registration_mode(accepted: RegistrationMode) -> RegistrationMode {
    let basic = RegistrationMode::VIRT_ADDR | RegistrationMode::PROV_KEY;
    if accepted == RegistrationMode::BASIC || accepted == RegistrationMode::SCALABLE {
        accepted
    } else if accepted.contains(basic) {
        accepted & (basic | RegistrationMode::ALLOCATED)
    } else {
        accepted & RegistrationMode::ALLOCATED
    }
}

fn or<T: Copy + Default + PartialEq>(hint: T, default: T) -> T {
    if hint == T::default() { default } else { hint }
}

/// Gives the limit, unless more is wanted.
fn at_most(name: &str, wanted: usize, limit: usize) -> Result<usize> {
    (wanted <= limit)
        .then_some(limit)
        .ok_or_else(|| refusal(format_args!("{name} can be at most {limit}, not {wanted}")))
}

/// Gives what is wanted, unless some of that is not possible.
fn within<F: bitflags::Flags<Bits = u64> + Copy>(name: &str, wanted: F, possible: F) -> Result<F> {
    match wanted.bits() & !possible.bits() {
        0 => Ok(wanted),
        rest => Err(refusal(format_args!("{name} cannot have the bits {rest:#x}"))),
    }
}

pub(crate) fn refusal(reason: impl std::fmt::Display) -> Error {
    Error::new(Code::ENODATA, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer_for(change: impl FnOnce(&mut Terms)) -> Result<Terms> {
        let mut hints = Terms::default();
        change(&mut hints);
        hints.offer()
    }

    #[test]
    fn an_offer_is_offered_itself() {
        let narrow = Terms { capabilities: Flags::TAGGED | Flags::SEND, ..Terms::default() };
        for hints in Terms::widest().into_iter().chain([Terms::default(), narrow]) {
            let offer = hints.offer().unwrap();
            assert_eq!(format!("{:?}", offer.offer().unwrap()), format!("{offer:?}"));
        }
    }

    #[test]
    fn only_the_primary_capabilities_that_are_named_are_given() {
        let given =
            |wanted| offer_for(|it| it.capabilities = wanted).unwrap().capabilities - ALWAYS;
        assert_eq!(given(Flags::MSG), Flags::MSG | MESSAGE_ROLES);
        assert_eq!(given(Flags::RMA | Flags::WRITE), Flags::RMA | Flags::WRITE);
        assert!(given(Flags::empty()).contains(PRIMARY));
        assert!(!given(Flags::empty()).contains(Flags::RMA_PMEM));
    }

    #[test]
    fn what_would_not_work_is_refused_by_name() {
        let cases: [(fn(&mut Terms), _); 8] = [
            (|it| it.capabilities = Flags::MSG | Flags::HMEM, "caps"),
            (|it| it.transmit.caps = Flags::TRIGGER, "caps"),
            (|it| it.endpoint.r#type = EndpointType::MSG, "FI_EP_RDM"),
            (|it| it.endpoint.mem_tag_format = 1 << 56, "mem_tag_format"),
            (|it| it.endpoint.rx_ctx_cnt = usize::MAX, "rx_ctx_cnt"),
            (|it| it.transmit.inject_size = MAX_INJECT_BYTES + 1, "inject_size"),
            (|it| it.transmit.msg_order = Order::from_bits_retain(1 << 7), "msg_order"),
            (|it| it.receive.comp_order = Order::SAS, "comp_order"),
        ];
        for (change, name) in cases {
            let error = offer_for(change).unwrap_err();
            assert_eq!(error.code, Code::ENODATA);
            assert!(error.explanation.unwrap().contains(name), "{name}");
        }
    }

    #[test]
    fn virtual_addresses_come_only_with_the_providers_keys() {
        use RegistrationMode as Mode;
        let basic = Mode::VIRT_ADDR | Mode::PROV_KEY | Mode::ALLOCATED;
        assert_eq!(registration_mode(basic | Mode::from_bits_retain(1 << 2)), basic);
        assert_eq!(registration_mode(Mode::VIRT_ADDR | Mode::ALLOCATED), Mode::ALLOCATED);
        assert_eq!(registration_mode(Mode::PROV_KEY), Mode::empty());
        assert_eq!(registration_mode(Mode::BASIC), Mode::BASIC);
    }
}
