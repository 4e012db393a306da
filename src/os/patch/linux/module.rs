//! A loaded ELF module, and the definitions that the loader binds its symbols to.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use crate::os::patch::{Address, Provider};

/// The public part of the loader's record of a module.
#[repr(C)]
pub(super) struct LinkMap {
    /// What is added to each address in the file.
    pub bias: usize,
    path: *const c_char,
    dynamic: *const c_void,
    next: *const LinkMap,
}

/// It stays loaded while this exists. The C library may allocate in any method but the ones on its imports.
pub struct Module {
    /// In glibc a handle is the module's record.
    handle: NonNull<LinkMap>,
}

impl Module {
    /// The module whose code or data holds the address. A function's stub counts as the function.
    pub fn at(address: Address) -> Option<Self> {
        let record = locate::<LinkMap>(past_stub(address)?, RTLD_DL_LINKMAP)?.1;
        // SAFETY: the caller's address keeps its module loaded.
        unsafe { Self::of(record.as_ref()?) }
    }

    /// `None` for a module of another namespace, which has a C library of its own.
    fn of(record: &LinkMap) -> Option<Self> {
        // SAFETY: a record's path is a C string.
        Self::named(unsafe { CStr::from_ptr(record.path) }).filter(|module| ptr::eq(module.record(), record))
    }

    /// The module that is loaded under this name. The main program's name is empty.
    pub fn named(name: &CStr) -> Option<Self> {
        let name = if name.is_empty() { ptr::null() } else { name.as_ptr() };
        // SAFETY: the name is null or a C string, and nothing is loaded.
        let handle = unsafe { found(libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD)) }?;
        Some(Self { handle: handle.cast() })
    }

    pub(super) fn record(&self) -> &LinkMap {
        // SAFETY: the record lasts while the module is loaded.
        unsafe { self.handle.as_ref() }
    }

    /// Where its file header is mapped.
    pub(super) fn start(&self) -> Option<Address> {
        Some(
            locate::<LinkMap>(self.record().dynamic.addr(), RTLD_DL_LINKMAP)?.0.dli_fbase.expose_provenance(),
        )
    }

    pub fn contains(&self, address: Address) -> bool {
        locate(address, RTLD_DL_LINKMAP).is_some_and(|(_, record)| ptr::eq(record, self.record()))
    }

    /// A function that it or one of its dependencies exports. For the main program, that is the whole
    /// global scope.
    pub fn symbol(&self, name: &CStr) -> Option<Address> {
        // SAFETY: the handle is open, and the name is a C string.
        unsafe { found(libc::dlsym(self.handle.as_ptr().cast(), name.as_ptr())) }.map(|it| it.addr().get())
    }

    /// The first definition in a module that was loaded after this one. That module stays loaded for good.
    pub fn next_definition(&self, name: &CStr) -> Option<Address> {
        // SAFETY: the loader keeps the list whole, and each module is held while its record is read.
        let next = |module: &Self| Self::of(unsafe { module.record().next.as_ref() }?);
        core::iter::successors(next(self), next).find_map(|module| {
            let definition = module.symbol(name).filter(|&address| module.contains(address))?;
            core::mem::forget(module);
            Some(definition)
        })
    }

    /// The address that this module gets for a function: the global scope's, or else its own dependencies'.
    pub(super) fn address_of(&self, name: &CStr) -> Option<Address> {
        Self::named(c"")?.symbol(name).or_else(|| self.symbol(name))
    }

    /// Where this module's calls to a function end up, unless its import has been changed.
    pub fn provider_of(&self, name: &CStr, _library: Option<&CStr>) -> Provider {
        const RUNTIMES: [&CStr; 4] = [c"libc.so.6", c"libstdc++.so.6", c"libc++abi.so.1", c"libc++.so.1"];
        match self.address_of(name).and_then(past_stub) {
            Some(address) if self.contains(address) => Provider::Private,
            Some(address) if RUNTIMES.into_iter().filter_map(Self::named).any(|it| it.contains(address)) => {
                Provider::Runtime(address)
            }
            Some(_) => Provider::Foreign,
            None => Provider::Absent,
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: this balances the `dlopen` in `named`.
        unsafe { libc::dlclose(self.handle.as_ptr().cast()) };
    }
}

/// A result of the loader's. A failure's message is cleared, since the host may ask for its own next.
fn found(result: *mut c_void) -> Option<NonNull<c_void>> {
    if result.is_null() {
        // SAFETY: the message belongs to this thread.
        unsafe { libc::dlerror() };
    }
    NonNull::new(result)
}

const RTLD_DL_SYMENT: c_int = 1;
const RTLD_DL_LINKMAP: c_int = 2;

/// What the loader knows of an address, with the record that `kind` asks for.
fn locate<T>(address: Address, kind: c_int) -> Option<(libc::Dl_info, *const T)> {
    let (mut about, mut record) = (MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: any address may be asked about, and success fills both outputs.
    unsafe {
        let is_known =
            libc::dladdr1(ptr::without_provenance(address), about.as_mut_ptr(), &mut record, kind) != 0;
        is_known.then(|| (about.assume_init(), record.cast_const().cast()))
    }
}

/// A program that is not position-independent gives a library's function the address of a stub of its own.
/// This gives the function for such an address, and any other address as it is.
fn past_stub(address: Address) -> Option<Address> {
    // SAFETY: the symbol is null or in a loaded module's table, and then its name is a C string.
    unsafe {
        match locate::<libc::Elf64_Sym>(address, RTLD_DL_SYMENT).map(|(about, it)| (about, it.as_ref())) {
            Some((about, Some(symbol))) if symbol.st_shndx == object::elf::SHN_UNDEF => {
                Module::named(c"")?.next_definition(CStr::from_ptr(about.dli_sname))
            }
            _ => Some(address),
        }
    }
}
