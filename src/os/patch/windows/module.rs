//! A loaded PE module and its imports. Each function's contract is on its twin in `linux/`.

use core::ffi::{CStr, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::{iter, slice};

use object::LittleEndian as LE;
use object::ReadRef;
use object::pe::{self, ImageDosHeader, ImageExportDirectory, ImageImportDescriptor, ImageNtHeaders64};
use object::read::pe::{DataDirectories, ImageNtHeaders, ImageThunkData, ImportTable};
use windows_sys::Win32::Foundation::FreeLibrary;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GetModuleHandleExA, GetProcAddress,
};
use windows_sys::Win32::System::Memory::HeapValidate;

use super::while_writable;
use crate::os::patch::{Address, Import, ImportKind, Provider, is_thunk};

#[derive(PartialEq, Eq)]
pub struct Module(NonNull<c_void>);

pub struct Image<'a> {
    bytes: &'a [u8],
    directories: DataDirectories<'a>,
}

impl Module {
    pub fn at(address: Address) -> Option<Self> {
        // A null name would mean the program.
        (address != 0)
            .then(|| Self::open(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, ptr::without_provenance(address)))?
    }

    pub fn named(name: &CStr) -> Option<Self> {
        Self::open(0, name.as_ptr().cast())
    }

    fn open(flags: u32, name: *const u8) -> Option<Self> {
        let mut module = ptr::null_mut();
        // SAFETY: the name is a C string, or by the flag only an address to look up.
        unsafe { GetModuleHandleExA(flags, name, &mut module) };
        NonNull::new(module).map(Self)
    }

    pub fn contains(&self, address: Address) -> bool {
        Self::at(address).as_ref() == Some(self)
    }

    pub fn symbol(&self, name: &CStr) -> Option<Address> {
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { GetProcAddress(self.0.as_ptr(), name.as_ptr().cast()) }.map(|function| function as Address)
    }

    pub fn image(&self) -> Option<Image<'_>> {
        // SAFETY: a module's handle is where its headers are mapped, and they say how far the rest reaches.
        // Only the loader's tables are read, which do not change.
        let mapped = |size| unsafe { slice::from_raw_parts(self.0.as_ptr().cast::<u8>(), size) };
        let mut offset = ImageDosHeader::parse(mapped(4096)).ok()?.nt_headers_offset().into();
        let (headers, directories) = ImageNtHeaders64::parse(mapped(4096), &mut offset).ok()?;
        Some(Image { bytes: mapped(headers.optional_header.size_of_image.get(LE) as usize), directories })
    }

    /// Each import names its library, so there is no answer without one.
    pub fn provider_of(&self, name: &CStr, library: Option<&CStr>) -> Provider {
        let Some(library) = library else { return Provider::Absent };
        let definition = Self::named(library).and_then(|library| library.symbol(name));
        definition
            .filter(|&it| Self::at(it).is_some_and(|it| it.is_runtime()))
            .map_or(Provider::Foreign, Provider::Runtime)
    }

    pub fn provider(&self, import: &Import) -> Provider {
        let (provider, bound) = (self.provider_of(import.name, import.library), import.value());
        // SAFETY: the word has a function's address.
        if provider == Provider::Runtime(bound) || unsafe { is_thunk(bound) } {
            provider
        } else {
            Provider::Foreign
        }
    }

    /// Whether it is part of the system, or a runtime whose `free` and `delete` end in the system's heap.
    fn is_runtime(&self) -> bool {
        const OTHERS: [&[u8]; 5] =
            [b"ntdll.dll", b"kernel32.dll", b"kernelbase.dll", b"libstdc++-6.dll", b"libc++.dll"];
        let Some(name) = self.image().and_then(|image| image.name()).map(CStr::to_bytes) else {
            return false;
        };
        // A debug runtime puts a header before each block.
        let is_debug = name.last_chunk::<5>().is_some_and(|end| end.eq_ignore_ascii_case(b"d.dll"));
        OTHERS.iter().any(|other| other.eq_ignore_ascii_case(name))
            || !is_debug && self.hands_out_system_blocks()
    }

    /// Whether it is a C runtime whose `malloc` gives the very blocks of a system heap, as it does unless a tool
    /// has patched it.
    fn hands_out_system_blocks(&self) -> bool {
        let [Some(heap), Some(malloc), Some(free)] =
            [c"_get_heap_handle", c"malloc", c"free"].map(|it| self.symbol(it))
        else {
            return false;
        };
        let call = |function: Address, argument| {
            // SAFETY: each of the three takes at most one word, which is valid for it.
            unsafe { crate::os::foreign::call(ptr::with_exposed_provenance(function), [argument]) }
        };
        let [heap, block] = [call(heap, 0), call(malloc, 1)].map(ptr::with_exposed_provenance_mut::<c_void>);
        // SAFETY: the heap exists, and any address may be asked about.
        let is_system_block = !block.is_null() && unsafe { HeapValidate(heap, 0, block) } != 0;
        call(free, block.addr());
        is_system_block
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: this balances the reference taken in `open`.
        unsafe { FreeLibrary(self.0.as_ptr()) };
    }
}

impl<'a> Image<'a> {
    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        let directory = self.directories.get(pe::IMAGE_DIRECTORY_ENTRY_IMPORT);
        let table =
            directory.map(|directory| ImportTable::new(self.bytes, 0, directory.virtual_address.get(LE)));
        table.into_iter().flat_map(move |table| {
            let libraries = table.descriptors().into_iter().flatten().map_while(Result::ok);
            libraries.filter_map(move |library| self.imports_from(&table, library)).flatten()
        })
    }

    fn imports_from(
        &self,
        table: &ImportTable<'a>,
        descriptor: &ImageImportDescriptor,
    ) -> Option<impl Iterator<Item = Import<'a>> + use<'a, '_>> {
        let library = self.text(descriptor.name.get(LE));
        let mut names =
            table.thunks(Some(descriptor.original_first_thunk.get(LE)).filter(|&it| it != 0)?).ok()?;
        let slots = (descriptor.first_thunk.get(LE) as usize..).step_by(size_of::<usize>());
        let entries = iter::from_fn(move || names.next::<ImageNtHeaders64>().ok()?).zip(slots);
        Some(entries.filter(|(entry, _)| !entry.is_ordinal()).filter_map(move |(entry, offset)| {
            const HINT: u32 = 2;
            let word = ptr::with_exposed_provenance_mut::<usize>(self.bytes.get(offset..)?.as_ptr().addr());
            // SAFETY: the loader wrote this word of the module, and x86-64 reads an aligned one in one step.
            let slot = word.is_aligned().then(|| unsafe { AtomicUsize::from_ptr(word) })?;
            Some(Import {
                name: self.text(entry.address() + HINT)?,
                library,
                kind: ImportKind::Call,
                is_own: false,
                slot,
            })
        }))
    }

    pub fn is_read(&self, _import: &Import) -> bool {
        true
    }

    pub unsafe fn rebind(&self, import: &Import, new: impl Fn(Address) -> Address) -> Option<()> {
        let write = || import.update(new);
        // SAFETY: the contract is the same.
        unsafe { while_writable(import.slot.as_ptr().addr(), size_of::<usize>(), write) }
    }

    /// The name under which it was linked.
    fn name(&self) -> Option<&'a CStr> {
        let offset = self.directories.get(pe::IMAGE_DIRECTORY_ENTRY_EXPORT)?.virtual_address.get(LE);
        self.text(self.bytes.read_at::<ImageExportDirectory>(offset.into()).ok()?.name.get(LE))
    }

    fn text(&self, offset: u32) -> Option<&'a CStr> {
        CStr::from_bytes_until_nul(self.bytes.get(offset as usize..)?).ok()
    }
}
