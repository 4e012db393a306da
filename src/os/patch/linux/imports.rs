//! The imports of a loaded ELF module, which are the relocations that name a symbol.

use core::ffi::{CStr, c_int};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{ptr, slice};

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Rela64, Sym64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Sym};
use object::{LittleEndian, ReadRef};

use super::{Module, PAGE, while_writable};
use crate::os::patch::{Address, Import, ImportKind, Provider, is_thunk};

const LE: LittleEndian = LittleEndian;

/// A module as it lies in memory. Its methods do not call the loader.
pub struct Image<'a> {
    bias: usize,
    segments: &'a [ProgramHeader64<LittleEndian>],
}

impl Module {
    pub fn image(&self) -> Option<Image<'_>> {
        // SAFETY: the file's first page is mapped there, and does not change.
        let page = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.start()?), PAGE) };
        let segments = FileHeader64::<LittleEndian>::parse(page).ok()?.program_headers(LE, page).ok()?;
        Some(Image { bias: self.record().bias, segments })
    }

    /// Where the calls through one of its imports end up.
    pub fn provider(&self, import: &Import) -> Provider {
        let (provider, bound) = (self.provider_of(import.name, None), import.value());
        // Until the first call, a lazily bound import leads to the module's own linkage table.
        let is_unbound = import.kind == ImportKind::Call && self.contains(bound);
        let is_as_loaded =
            provider == Provider::Runtime(bound) || self.address_of(import.name) == Some(bound);
        // SAFETY: the word has a function's address, or null for a weak symbol.
        if bound == 0 || is_unbound || is_as_loaded || unsafe { is_thunk(bound) } {
            provider
        } else {
            Provider::Foreign
        }
    }
}

impl<'a> Image<'a> {
    /// They include the pointers among its variables, as in a table of an allocator's functions.
    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        let (symbols, names) = (self.table(elf::DT_SYMTAB), self.table(elf::DT_STRTAB));
        let tables = [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)];
        let relocations = tables.into_iter().filter_map(|(table, bytes)| {
            let count = self.dynamic(bytes)? / size_of::<Rela64<LittleEndian>>();
            self.table(table)?.read_slice_at::<Rela64<LittleEndian>>(0, count).ok()
        });
        relocations.flatten().filter_map(move |relocation| {
            let kind = match relocation.r_type(LE, false) {
                elf::R_X86_64_JUMP_SLOT => ImportKind::Call,
                elf::R_X86_64_GLOB_DAT => ImportKind::Address,
                elf::R_X86_64_64 => ImportKind::Variable,
                _ => return None,
            };
            let offset = u64::from(relocation.r_sym(LE, false)) * size_of::<Sym64<LittleEndian>>() as u64;
            let symbol: &Sym64<LittleEndian> = symbols?.read_at(offset).ok()?;
            let name = CStr::from_bytes_until_nul(names?.get(symbol.st_name(LE) as usize..)?).ok()?;
            let word = ptr::with_exposed_provenance_mut::<usize>(self.address(relocation.r_offset.get(LE)));
            // SAFETY: the loader wrote this word of the module, and x86-64 reads an aligned one in one step.
            let slot = word.is_aligned().then(|| unsafe { AtomicUsize::from_ptr(word) })?;
            let is_own = !symbol.is_undefined(LE) && slot.load(Relaxed) == self.address(symbol.st_value(LE));
            Some(Import { name, library: None, kind, is_own, slot })
        })
    }

    /// Whether any instruction may refer to an import other than as the operand of a call or a jump. It looks at
    /// every four bytes of the module's code as a distance, so it errs towards yes.
    pub fn is_read(&self, import: &Import) -> bool {
        let word = import.slot.as_ptr().addr();
        let code = self.segments(elf::PT_LOAD).filter(|(flags, _)| flags & elf::PF_X != 0);
        let mut places = code
            .flat_map(|(_, range)| self.bytes_from(range.start, elf::PT_LOAD))
            .flat_map(<[u8]>::array_windows);
        places.any(|place @ &[opcode, operand, a, b, c, d]| {
            let target = place
                .as_ptr_range()
                .end
                .addr()
                .wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize);
            target == word && !matches!([opcode, operand], [0xFF, 0x15 | 0x25])
        })
    }

    /// Gives an import a new value, in one step. Fails if the system refuses.
    ///
    /// # Safety
    /// The caller is inside [`exclusively`](super::exclusively), and the new function can stand for the old.
    pub unsafe fn rebind(&self, import: &Import, new: impl Fn(Address) -> Address) -> Option<()> {
        let word = import.slot.as_ptr().addr();
        let write = || import.update(new);
        match self.protection(word)? {
            protection if protection & libc::PROT_WRITE != 0 => write(),
            // SAFETY: that is the word's protection.
            protection => unsafe { while_writable(word, size_of::<usize>(), protection, write)? },
        }
        Some(())
    }

    fn address(&self, in_file: u64) -> Address {
        self.bias.wrapping_add(in_file as usize)
    }

    /// The segments of a kind, with the addresses that each takes up.
    fn segments(&self, kind: u32) -> impl Iterator<Item = (u32, core::ops::Range<Address>)> {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind).map(|segment| {
            let start = self.address(segment.p_vaddr(LE));
            (segment.p_flags(LE), start..start + segment.p_memsz(LE) as usize)
        })
    }

    fn protection(&self, address: Address) -> Option<c_int> {
        // The loader protects only the pages that end inside this segment.
        if self.segments(elf::PT_GNU_RELRO).any(|(_, it)| (it.start..it.end & !(PAGE - 1)).contains(&address))
        {
            return Some(libc::PROT_READ);
        }
        let (flags, _) = self.segments(elf::PT_LOAD).find(|(_, range)| range.contains(&address))?;
        let access =
            [(elf::PF_R, libc::PROT_READ), (elf::PF_W, libc::PROT_WRITE), (elf::PF_X, libc::PROT_EXEC)];
        Some(access.into_iter().filter(|(flag, _)| flags & flag != 0).map(|(_, access)| access).sum())
    }

    /// From an address to the end of its segment of this kind.
    fn bytes_from(&self, address: Address, kind: u32) -> Option<&'a [u8]> {
        let (_, segment) = self.segments(kind).find(|(_, range)| range.contains(&address))?;
        // SAFETY: the segment is mapped, and the loader's tables in it do not change once it is loaded.
        Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), segment.end - address) })
    }

    /// The value of an entry in the dynamic section.
    #[inline(never)]
    fn dynamic(&self, tag: u32) -> Option<usize> {
        let bytes = self.bytes_from(self.segments(elf::PT_DYNAMIC).next()?.1.start, elf::PT_DYNAMIC)?;
        let entries: &[Dyn64<LittleEndian>] = object::pod::slice_from_all_bytes(bytes).ok()?;
        let mut entries = entries.iter().take_while(|entry| entry.tag32(LE) != Some(elf::DT_NULL));
        entries.find(|entry| entry.tag32(LE) == Some(tag)).map(|entry| entry.d_val(LE) as usize)
    }

    /// The loader has added the bias to a table's address, unless the dynamic section is read-only.
    fn table(&self, tag: u32) -> Option<&'a [u8]> {
        let value = self.dynamic(tag)?;
        [value, self.address(value as u64)]
            .into_iter()
            .find_map(|address| self.bytes_from(address, elf::PT_LOAD))
    }
}
