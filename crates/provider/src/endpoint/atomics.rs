//! Atomics, on one element at a time.

use huygens::{
    Atomic, AtomicValue, Comparison, Completion, Complex, Level, Operation, RemotePlace,
};

use super::ledger::{Detail, Pending};
use super::ordering::Kinds;
use super::request::Call;
use super::{Active, Endpoint, Request, Target};
use crate::abi::{Code, Datatype, Flags, Operator};
use crate::error::{Error, Result};
use crate::ffi::Buffer;
use crate::reader::Reader;

/// libfabric's three sets of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Plain,
    Fetch,
    Compare,
}

/// An atomic that [`element_bytes`] allows, with buffers of that size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AtomicCall {
    pub(crate) datatype: Datatype,
    pub(crate) operator: Operator,
    pub(crate) bytes: usize,
    pub(crate) operand: Option<Buffer>,
    pub(crate) compare: Option<Buffer>,
    pub(crate) result: Option<Buffer>,
}

/// The size of an element, if the NIC can do that to it.
#[inline(always)]
pub(crate) fn element_bytes(
    family: Family,
    datatype: Datatype,
    operator: Operator,
) -> Option<usize> {
    use {Datatype as Type, Operator as Op};
    let bytes = match datatype {
        Type::INT8 | Type::UINT8 => 1,
        Type::INT16 | Type::UINT16 => 2,
        Type::INT32 | Type::UINT32 | Type::FLOAT => 4,
        Type::INT64 | Type::UINT64 | Type::DOUBLE | Type::FLOAT_COMPLEX => 8,
        Type::INT128 | Type::UINT128 | Type::DOUBLE_COMPLEX => 16,
        _ => return None,
    };
    let is_word = datatype.0 <= Type::UINT64.0;
    let is_ordered = is_word || matches!(datatype, Type::FLOAT | Type::DOUBLE);
    let is_number = !matches!(datatype, Type::INT128 | Type::UINT128);
    let (is_possible, compares) = match operator {
        Op::MIN | Op::MAX => (is_ordered, false),
        Op::SUM => (is_number, false),
        Op::LOR | Op::LAND | Op::LXOR | Op::BOR | Op::BAND | Op::BXOR => (is_word, false),
        Op::ATOMIC_READ => (family == Family::Fetch, false),
        Op::ATOMIC_WRITE => (true, false),
        Op::CSWAP => (true, true),
        Op::CSWAP_NE => (is_number, true),
        Op::CSWAP_LE | Op::CSWAP_LT | Op::CSWAP_GE | Op::CSWAP_GT => (is_ordered, true),
        Op::MSWAP => (is_word, true),
        _ => return None,
    };
    (is_possible && compares == (family == Family::Compare)).then_some(bytes)
}

/// A value as it lies in memory, in the low bytes of a `u128`.
trait Element: AtomicValue {
    fn from_memory(bits: u128) -> Self;
    fn to_memory(self) -> u128;
}

macro_rules! elements {
    ($($scalar:ty),*; $($part:ty),*) => {
        $(impl Element for $scalar {
            fn from_memory(bits: u128) -> Self {
                Self::from_le_bytes(std::array::from_fn(|byte| bits.to_le_bytes()[byte]))
            }

            fn to_memory(self) -> u128 {
                widen(&self.to_le_bytes())
            }
        })*

        $(impl Element for Complex<$part> {
            fn from_memory(bits: u128) -> Self {
                let imaginary = Element::from_memory(bits >> (8 * size_of::<$part>()));
                Self { real: Element::from_memory(bits), imaginary }
            }

            fn to_memory(self) -> u128 {
                self.imaginary.to_memory() << (8 * size_of::<$part>()) | self.real.to_memory()
            }
        })*
    };
}
elements!(i8, u8, i16, u16, i32, u32, i64, u64, u128, f32, f64; f32, f64);

#[inline]
fn widen(bytes: &[u8]) -> u128 {
    let mut wide = [0; 16];
    wide[..bytes.len()].copy_from_slice(bytes);
    u128::from_le_bytes(wide)
}

/// Copies what a completion has fetched, if anything, to a buffer.
type Store = fn(&Completion, Buffer);

impl AtomicCall {
    #[inline(always)]
    fn operation<'place>(&self, place: RemotePlace<'place>) -> (Operation<'place>, Store) {
        if self.datatype == Datatype::UINT64 { self.on::<u64>(place) } else { self.on_any(place) }
    }

    #[inline(never)]
    fn on_any<'place>(&self, place: RemotePlace<'place>) -> (Operation<'place>, Store) {
        use Datatype as Type;
        // Reading and writing are done on the bits, which spares NaNs and negative zeros.
        let moves = matches!(self.operator, Operator::ATOMIC_READ | Operator::ATOMIC_WRITE);
        let datatype = match self.bytes {
            4 if moves => Type::UINT32,
            8 if moves => Type::UINT64,
            16 if self.operator == Operator::ATOMIC_READ => Type::UINT128,
            16 if moves => Type::DOUBLE_COMPLEX,
            _ => self.datatype,
        };
        match datatype {
            Type::INT8 => self.on::<i8>(place),
            Type::UINT8 => self.on::<u8>(place),
            Type::INT16 => self.on::<i16>(place),
            Type::UINT16 => self.on::<u16>(place),
            Type::INT32 => self.on::<i32>(place),
            Type::UINT32 => self.on::<u32>(place),
            Type::INT64 => self.on::<i64>(place),
            Type::UINT64 => self.on::<u64>(place),
            Type::FLOAT => self.on::<f32>(place),
            Type::DOUBLE => self.on::<f64>(place),
            Type::FLOAT_COMPLEX => self.on::<Complex<f32>>(place),
            Type::DOUBLE_COMPLEX => self.on::<Complex<f64>>(place),
            _ => self.on::<u128>(place),
        }
    }

    #[inline(always)]
    fn on<'place, T: Element>(&self, place: RemotePlace<'place>) -> (Operation<'place>, Store) {
        use Operator as Op;
        let bits = |it: Option<Buffer>| it.map_or(0, |it| widen(&it.bytes()[..size_of::<T>()]));
        let (value_bits, compare_bits) = (bits(self.operand), bits(self.compare));
        let (value, compare) = (T::from_memory(value_bits), T::from_memory(compare_bits));
        let swap_if = |operand, comparison| Atomic::CompareSwap { operand, comparison, new: value };
        let atomic = match self.operator {
            Op::MIN => Atomic::Min(value),
            Op::MAX => Atomic::Max(value),
            Op::SUM => Atomic::Sum(value),
            Op::LOR => Atomic::LogicalOr(value),
            Op::LAND => Atomic::LogicalAnd(value),
            Op::LXOR => Atomic::LogicalXor(value),
            Op::BOR => Atomic::BitwiseOr(value),
            Op::BAND => Atomic::BitwiseAnd(value),
            Op::BXOR => Atomic::BitwiseXor(value),
            // Replacing a value by itself changes nothing.
            Op::ATOMIC_READ => swap_if(value, Comparison::Equal),
            Op::ATOMIC_WRITE if size_of::<T>() == 16 => Atomic::Swap(value),
            // As for `Operation::atomic_write`, not a swap.
            Op::ATOMIC_WRITE => swap_if(value, Comparison::NotEqual),
            Op::CSWAP => swap_if(compare, Comparison::Equal),
            Op::CSWAP_NE => swap_if(compare, Comparison::NotEqual),
            Op::CSWAP_LE => swap_if(compare, Comparison::LessOrEqual),
            Op::CSWAP_LT => swap_if(compare, Comparison::Less),
            Op::CSWAP_GE => swap_if(compare, Comparison::GreaterOrEqual),
            Op::CSWAP_GT => swap_if(compare, Comparison::Greater),
            _ => {
                let toggle = T::from_memory(value_bits & compare_bits);
                Atomic::ClearAndToggle { clear: compare, toggle }
            }
        };
        let store: Store = |completion, result| {
            if let Some(old) = completion.fetched::<T>() {
                result.fill_from(&old.to_memory().to_le_bytes()[..size_of::<T>()]);
            }
        };
        if self.result.is_some() {
            (Operation::fetch_atomic(atomic, place), store)
        } else {
            (Operation::atomic(atomic, place), store)
        }
    }
}

impl Endpoint {
    #[inline(always)]
    pub(crate) fn atomic(&self, atomic: &AtomicCall, target: Target, request: Request) -> Result {
        let call = self.transmit_call(request)?;
        if call.data.is_some() {
            return Err(Error::new(Code::EOPNOTSUPP, "an atomic cannot carry FI_REMOTE_CQ_DATA"));
        }
        self.attempt(
            #[inline(always)]
            move |active| active.atomic(atomic, target, &call),
        )
    }
}

impl Active {
    #[inline(always)]
    fn atomic(&mut self, atomic: &AtomicCall, target: Target, call: &Call) -> Result {
        let writes = atomic.operator != Operator::ATOMIC_READ;
        let level = if writes { call.level() } else { Level::Transmit };
        let claimed = if atomic.result.is_some() { Level::Transmit } else { level };
        let region = self.remote_region(call.peer, target, claimed)?;
        let (operation, store) = atomic.operation(region.at_address(target.address)?);
        let (kind, flags, detail) = match atomic.result {
            None => (Kinds::ATOMIC, Flags::WRITE, Detail::Access),
            Some(result) => (Kinds::FETCH, Flags::READ, Detail::Fetch(result, store)),
        };
        let pending = self.ledger.describe(call, Flags::ATOMIC | flags, detail)?;
        if !self.admit(call, kind, &pending)? {
            return Ok(());
        }
        if kind == Kinds::ATOMIC {
            self.post_access(operation.until(level), call, pending)?;
        } else {
            // The NIC cannot flush as part of a fetch, so that is a second step.
            let pending = Pending { steps: 1 + u8::from(level > Level::Transmit), ..pending };
            let post = |number| self.rma.post(operation.with_context(number));
            let (number, _) = self.ledger.enter(pending, post)?;
            if level > Level::Transmit
                && let Err(error) = self.flush_after_fetch(number, call, target, atomic.bytes)
            {
                self.end_step(number, Err(error));
            }
        }
        if writes {
            self.note_write(call, target, atomic.bytes);
        }
        Ok(())
    }

    /// It cannot be refused for lack of room, so it waits. What holds the room ends by itself,
    /// within the peer timeout, or else the device has failed and that is the error.
    #[inline(never)]
    fn flush_after_fetch(
        &mut self,
        number: usize,
        call: &Call,
        target: Target,
        bytes: usize,
    ) -> Result {
        let region = self.remote_region(call.peer, target, call.level())?;
        let range = region.at_address(target.address)?.range(bytes as u64);
        let flush = Operation::flush(range).until(call.level()).with_context(number as u64);
        // With nothing else under way, the library sends a plain flush right behind the fetch.
        if call.level() == Level::Commit || self.rma.in_flight() > 1 {
            self.rma.fence();
        }
        loop {
            match self.rma.post(flush).map_err(Error::from) {
                Err(error) if error.is_again() => self.rma.wait_until_idle()?,
                outcome => return outcome.map(drop),
            }
            self.progress(&mut Reader::default());
            self.has_accesses = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use huygens::{Access, Domain};

    use super::*;

    /// The table is the provider's own, so each entry is held to what the library and NIC do.
    #[test]
    fn every_atomic_that_is_offered_runs() {
        let domain = Domain::builder().device("sim").fabric("atomics").open().unwrap();
        let region = domain.allocate(16, Access::VOLATILE).unwrap();
        let remote = domain.connect(&region.descriptor()).unwrap();
        let (mut endpoint, mut offered) = (domain.endpoint().unwrap(), 0);
        let buffer = Buffer::leaked(&[1; 16]);
        for family in [Family::Plain, Family::Fetch, Family::Compare] {
            for (datatype, operator) in (0..20).flat_map(|it| (0..20).map(move |op| (it, op))) {
                let (datatype, operator) = (Datatype(datatype), Operator(operator));
                let Some(bytes) = element_bytes(family, datatype, operator) else { continue };
                let (operand, compare) = (Some(buffer), Some(buffer));
                let result = (family != Family::Plain).then_some(buffer);
                let call = AtomicCall { datatype, operator, bytes, operand, compare, result };
                let outcome = endpoint.run(call.operation(remote.at(0)).0);
                assert!(outcome.is_ok(), "{family:?} {datatype:?} {operator:?}: {outcome:?}");
                offered += 1;
            }
        }
        assert_eq!(offered, 94 + 108 + 74);
    }
}
