//! Decodes the few kinds of x86-64 instruction with which compilers open a function.
//!
//! It is a list of what is known to be safe to move, so anything else is refused rather than measured.

/// How an instruction depends on its own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    /// It has a 32-bit distance from its end, which starts at this one of its bytes.
    Distance(usize),
    /// It is a branch on this condition code, with an 8-bit distance in its last byte.
    ShortBranch(u8),
}

/// The length of the first instruction, and its reach.
pub fn decode(code: &[u8; 16]) -> Option<(usize, Reach)> {
    const FS: u8 = 0x64;
    let segment = usize::from(code[0] == FS);
    let rex = Some(code[segment]).filter(|byte| byte & 0xF0 == 0x40);
    let at = segment + usize::from(rex.is_some());
    match code[at..] {
        // push and nop
        [0x50..=0x57 | 0x90, ..] => Some((at + 1, Reach::Nothing)),
        // mov of a constant to a register
        [0xB8..=0xBF, ..] => {
            Some((at + if rex.is_some_and(|rex| rex & 8 != 0) { 9 } else { 5 }, Reach::Nothing))
        }
        // Branches, and the two jumps that another hook may have left.
        [opcode @ 0x70..=0x7F, ..] => Some((at + 2, Reach::ShortBranch(opcode & 0xF))),
        [0x0F, 0x80..=0x8F, ..] | [0xFF, 0x25, ..] => Some((at + 6, Reach::Distance(at + 2))),
        [0xE9, ..] => Some((at + 5, Reach::Distance(at + 1))),
        // add, or, and, sub, xor, cmp, test, mov and lea
        [0x01 | 0x03 | 0x09 | 0x0B | 0x21 | 0x23 | 0x29 | 0x2B, ..]
        | [0x31 | 0x33 | 0x39 | 0x3B | 0x85 | 0x89 | 0x8B | 0x8D, ..] => Some(with_operand(code, at + 1, 0)),
        // test and mov of a byte, and mov with widening
        [0x63 | 0x84 | 0x88 | 0x8A, ..] => Some(with_operand(code, at + 1, 0)),
        [0x0F, 0xB6 | 0xB7, ..] => Some(with_operand(code, at + 2, 0)),
        // arithmetic with a constant
        [0x80 | 0x83, ..] => Some(with_operand(code, at + 1, 1)),
        [0x81, ..] => Some(with_operand(code, at + 1, 4)),
        // a long nop
        [0x0F, 0x1F, ..] => Some(with_operand(code, at + 2, 0)),
        _ => None,
    }
}

/// An instruction that has a ModR/M byte at `at`, and ends with a constant of `constant` bytes.
fn with_operand(code: &[u8; 16], at: usize, constant: usize) -> (usize, Reach) {
    let (mode, operand) = (code[at] >> 6, code[at] & 7);
    let has_index = mode != 3 && operand == 4;
    let base = if has_index { code[at + 1] & 7 } else { operand };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    let reach = if (mode, operand) == (0, 5) { Reach::Distance(at + 1) } else { Reach::Nothing };
    (at + 1 + usize::from(has_index) + displacement + constant, reach)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: &[u8]) -> Option<(usize, Reach)> {
        decode(&core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0xCC)))
    }

    #[test]
    fn measures_what_gcc_and_msvc_begin_with() {
        let cases: [(&[u8], Reach); 15] = [
            (&[0x41, 0x57], Reach::Nothing),                                // push r15
            (&[0x40, 0x53], Reach::Nothing),                                // push rbx
            (&[0x48, 0x85, 0xFF], Reach::Nothing),                          // test rdi, rdi
            (&[0x4C, 0x8B, 0xDC], Reach::Nothing),                          // mov r11, rsp
            (&[0x48, 0x89, 0x5C, 0x24, 0x08], Reach::Nothing),              // mov [rsp+8], rbx
            (&[0x48, 0x89, 0x58, 0x08], Reach::Nothing),                    // mov [rax+8], rbx
            (&[0x48, 0x83, 0xEC, 0x18], Reach::Nothing),                    // sub rsp, 24
            (&[0x48, 0x81, 0xEC, 0, 1, 0, 0], Reach::Nothing),              // sub rsp, 256
            (&[0x48, 0x8D, 0xA4, 0x24, 0, 0, 0, 0], Reach::Nothing),        // lea rsp, [rsp+0]
            (&[0x64, 0x48, 0x8B, 0x04, 0x25, 40, 0, 0, 0], Reach::Nothing), // mov rax, fs:[40]
            (&[0x48, 0x8B, 0x05, 1, 2, 3, 4], Reach::Distance(3)),          // mov rax, [rip+...]
            (&[0x80, 0x3D, 1, 2, 3, 4, 0], Reach::Distance(2)),             // cmp byte [rip+...], 0
            (&[0x0F, 0x84, 1, 2, 3, 4], Reach::Distance(2)),                // je
            (&[0x0F, 0xB6, 0x41, 0x10], Reach::Nothing),                    // movzx eax, byte [rcx+16]
            (&[0x74, 0x2B], Reach::ShortBranch(4)),                         // je
        ];
        for (bytes, reach) in cases {
            assert_eq!(decoded(bytes), Some((bytes.len(), reach)), "{bytes:02x?}");
        }
    }

    #[test]
    fn refuses_returns_calls_breakpoints_and_short_jumps() {
        for bytes in [&[0xC3][..], &[0xE8, 0, 0, 0, 0], &[0xCC], &[0xEB, 0xF9]] {
            assert_eq!(decoded(bytes), None, "{bytes:02x?}");
        }
    }
}
