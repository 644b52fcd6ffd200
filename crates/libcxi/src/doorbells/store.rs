//! Decoding the x86-64 instructions that compilers use to store 64 bits.

const LONGEST_INSTRUCTION: usize = 15;

/// What an instruction stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// A general register, by its number in the encoding.
    Register(usize),
    /// The same, and the register gets the word's old value.
    Exchanged(usize),
    /// The low half of a vector register.
    Vector(usize),
    Constant(u64),
}

/// The source and the length of the instruction whose bytes `byte_at` gives, if it is such a store.
/// No byte beyond its end is asked for.
pub(super) fn decode(byte_at: impl Fn(usize) -> u8) -> Option<(Source, usize)> {
    // Assemblers align branches by padding what comes before with segment prefixes that do nothing.
    let is_padding = |&at: &usize| matches!(byte_at(at), 0x26 | 0x2e | 0x36 | 0x3e);
    let padding = (0..LONGEST_INSTRUCTION).take_while(is_padding).count();
    let (source, length) = decode_unpadded(|at| byte_at(padding + at))?;
    Some((source, padding + length))
}

fn decode_unpadded(byte_at: impl Fn(usize) -> u8) -> Option<(Source, usize)> {
    // The top bit of a register's number is in a prefix, and is inverted in VEX.
    let (plain, inverted) = (|at| byte_at(at) >> 2 & 1, |at| !byte_at(at) >> 7);
    let is_at = |at: usize, bytes: &[u8]| (at..).zip(bytes).all(|(at, &byte)| byte_at(at) == byte);
    let (source, top_bit, operands): (fn(usize) -> Source, u8, usize) = match byte_at(0) {
        0x48..=0x4f => match byte_at(1) {
            0x89 => (Source::Register, plain(0), 2),
            0x87 => (Source::Exchanged, plain(0), 2),
            0x0f if byte_at(2) == 0xc3 => (Source::Register, plain(0), 3),
            0xc7 => {
                let start = 2 + operand_bytes(&byte_at, 2)?;
                let value = i32::from_le_bytes(std::array::from_fn(|at| byte_at(start + at)));
                return Some((Source::Constant(i64::from(value).cast_unsigned()), start + 4));
            }
            _ => return None,
        },
        0x66 if is_at(1, &[0x0f, 0xd6]) => (Source::Vector, 0, 3),
        0x66 if byte_at(1) >> 4 == 4 && is_at(2, &[0x0f, 0xd6]) => (Source::Vector, plain(1), 4),
        0xc5 if byte_at(1) & 0x7f == 0x79 && byte_at(2) == 0xd6 => (Source::Vector, inverted(1), 3),
        0xc4 if byte_at(1) & 0x1f == 1 && byte_at(2) & 0x7f == 0x79 && byte_at(3) == 0xd6 => {
            (Source::Vector, inverted(1), 4)
        }
        _ => return None,
    };
    let register = top_bit << 3 | byte_at(operands) >> 3 & 7;
    Some((source(register.into()), operands + operand_bytes(&byte_at, operands)?))
}

/// The length of the memory operand that starts at `at`, with its index and displacement.
fn operand_bytes(byte_at: &impl Fn(usize) -> u8, at: usize) -> Option<usize> {
    let (mode, has_index) = (byte_at(at) >> 6, byte_at(at) & 7 == 4);
    let base = byte_at(at + usize::from(has_index)) & 7;
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (0, _) => 0,
        (1, _) => 1,
        _ => return None,
    };
    Some(1 + usize::from(has_index) + displacement)
}

#[cfg(test)]
mod tests {
    use super::Source::{Constant, Exchanged, Register, Vector};
    use super::*;

    #[test]
    fn each_form_of_store_gives_its_source_and_its_length() {
        let stores: [(&str, &[u8], Source); 13] = [
            ("mov [rax], rdx", &[0x48, 0x89, 0x10], Register(2)),
            ("mov [r12], r9", &[0x4d, 0x89, 0x0c, 0x24], Register(9)),
            ("mov [r13+64], rsi", &[0x49, 0x89, 0x75, 0x40], Register(6)),
            ("mov [rax*8+1], rcx", &[0x48, 0x89, 0x0c, 0xc5, 1, 0, 0, 0], Register(1)),
            ("mov [rax+128], 0", &[0x48, 0xc7, 0x80, 0x80, 0, 0, 0, 0, 0, 0, 0], Constant(0)),
            ("mov [rdi], -2", &[0x48, 0xc7, 0x07, 0xfe, 0xff, 0xff, 0xff], Constant(!1)),
            ("cs cs mov [rax], rdx", &[0x2e, 0x2e, 0x48, 0x89, 0x10], Register(2)),
            ("xchg [rdi], rsi", &[0x48, 0x87, 0x37], Exchanged(6)),
            ("movnti [rdi], r8", &[0x4c, 0x0f, 0xc3, 0x07], Register(8)),
            ("movq [rax], xmm1", &[0x66, 0x0f, 0xd6, 0x08], Vector(1)),
            ("movq [rax], xmm9", &[0x66, 0x44, 0x0f, 0xd6, 0x08], Vector(9)),
            ("vmovq [rax], xmm9", &[0xc5, 0x79, 0xd6, 0x08], Vector(9)),
            ("vmovq [r8], xmm1", &[0xc4, 0xc1, 0x79, 0xd6, 0x08], Vector(1)),
        ];
        for (name, bytes, source) in stores {
            assert_eq!(decode(|at| bytes[at]), Some((source, bytes.len())), "{name}");
        }
    }

    #[test]
    fn a_narrower_store_or_an_addition_is_not_taken_for_one() {
        for bytes in
            [&[0x89, 0x10][..], &[0x44, 0x89, 0x00], &[0x48, 0x01, 0x10], &[0x66, 0x89, 0x10]]
        {
            assert_eq!(decode(|at| bytes[at]), None);
        }
    }
}
