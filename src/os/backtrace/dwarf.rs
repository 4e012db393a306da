//! Reads a loaded module's `.eh_frame`, the unwind table of C++ exceptions.

use core::{ptr, slice};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    ParsedEhFrameHdr, Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindSection,
    UnwindTableRow, X86_64,
};

use super::rule::{Base, Rule};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Room for every register that a function of either calling convention saves, and for nested states.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

pub struct UnwindTable<'a> {
    index_address: usize,
    index: ParsedEhFrameHdr<Bytes<'a>>,
}

/// # Safety
/// The bytes are in a read-only part of a loaded module.
unsafe fn bytes<'a>(start: usize, length: usize) -> &'a [u8] {
    // SAFETY: the contract is the same.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), length) }
}

/// # Safety
/// As for [`bytes`].
unsafe fn number_at(address: usize) -> usize {
    // SAFETY: the contract is the same.
    unsafe { ptr::with_exposed_provenance::<u32>(address).read_unaligned() as usize }
}

impl<'a> UnwindTable<'a> {
    /// # Safety
    /// The address is that of the `.eh_frame_hdr` of a module that stays loaded for `'a`.
    pub unsafe fn new(index_address: usize) -> Option<Self> {
        // The version and encodings that every linker writes. A count of 8-byte entries ends the header.
        const USUAL: &[u8] = &[1, 0x1B, 0x03, 0x3B];
        // SAFETY: the index opens with those four bytes, and is as long as they and the count say.
        let index = unsafe {
            (bytes(index_address, 4) == USUAL)
                .then(|| bytes(index_address, 12 + 8 * number_at(index_address + 8)))?
        };
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address as u64);
        Some(Self { index_address, index: EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()? })
    }

    /// The entry for the function at an address, and the section up to that entry's end.
    fn entry(
        &self,
        address: usize,
    ) -> Option<(FrameDescriptionEntry<Bytes<'a>>, EhFrame<Bytes<'a>>, BaseAddresses)> {
        let start = self.index.eh_frame_ptr().direct().ok()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(self.index_address as u64).set_eh_frame(start);
        let entry = self.index.table()?.lookup(address as u64, &bases).ok()?.direct().ok()?;
        let offset = entry.checked_sub(start)? as usize;
        // SAFETY: the index leads to an entry of the section, which opens with its length.
        let section = unsafe { bytes(start as usize, offset + 4 + number_at(entry as usize)) };
        let section = EhFrame::new(section, LittleEndian);
        let entry = section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset).ok()?;
        entry.contains(address as u64).then_some((entry, section, bases))
    }

    pub fn function_of(&self, address: usize) -> Option<usize> {
        self.entry(address).map(|(entry, ..)| entry.initial_address() as usize)
    }

    /// The rule for the instruction at an address, if it has a caller and one of the forms that compilers use.
    pub fn rule(&self, address: usize) -> Option<Rule> {
        const DW_OP_BREG6: u8 = 0x76;
        const DW_OP_DEREF: u8 = 0x06;
        let (entry, section, bases) = self.entry(address)?;
        let mut context = UnwindContext::<usize, OnStack>::new_in();
        let row = entry.unwind_info_for_address(&section, &bases, &mut context, address as u64).ok()?;
        matches!(row.register(X86_64::RA), Some(RegisterRule::Offset(-8))).then_some(())?;
        let saved_bp = || match row.register(X86_64::RBP) {
            None | Some(RegisterRule::SameValue) => Some(None),
            Some(RegisterRule::Offset(offset)) => Some(Some(offset)),
            _ => None,
        };
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                Rule::new(Base::Sp, offset, saved_bp()?)
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                Rule::new(Base::Bp, offset, saved_bp()?)
            }
            CfaRule::RegisterAndOffset { .. } => None,
            CfaRule::Expression(expression) => match *expression.get(&section).ok()?.0.slice() {
                // The offset is a negative number of seven bits.
                [DW_OP_BREG6, offset @ 0x40..0x80, DW_OP_DEREF] => {
                    Rule::new(Base::Stored, 0x80 - i64::from(offset), None)
                }
                _ => None,
            },
        }
    }
}
