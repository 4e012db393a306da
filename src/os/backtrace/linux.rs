//! Loaded modules, their files, and the environment on Linux.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::{mem, ptr, slice};

use super::file::{File, without_cancelling};
use super::rule::{Registers, Rule};
use super::{Identity, PathBuffer, dwarf, fingerprint};
use crate::os::quietly;
use crate::os::system::weak::weak_function;

const PAGE: usize = 4096;

/// A loaded program or shared object.
pub struct Module<'a> {
    addresses: Range<usize>,
    base: usize,
    /// Empty for the main program.
    path: &'a CStr,
    /// Its `.eh_frame_hdr`, or 0.
    unwind_index: usize,
}

impl Module<'_> {
    /// The module that holds an address. From glibc 2.35 this takes no lock. Before that it takes one that a
    /// forked child never gets if another thread held it. `dladdr` would even wait for modules' constructors.
    ///
    /// # Safety
    /// The module stays loaded while the result is used, as one on this thread's stack does.
    pub unsafe fn at(address: usize) -> Option<Self> {
        #[repr(C)]
        struct Found {
            flags: u64,
            addresses: [usize; 2],
            link_map: *const [*const c_char; 2],
            unwind_index: usize,
            reserved: [u64; 7],
        }
        type Find = unsafe extern "C" fn(usize, *mut Found) -> c_int;

        let find = weak_function!("_dl_find_object");
        // SAFETY: the function has this type and fills these fields. A `link_map` opens with the base and the
        // path, which lasts as long as the module.
        unsafe {
            let Some(find) = mem::transmute::<*const (), Option<Find>>(find) else {
                return Self::search(address);
            };
            let mut found: Found = mem::zeroed();
            (find(address, &mut found) == 0).then(|| {
                let [base, path] = found.link_map.read();
                Self {
                    addresses: found.addresses[0]..found.addresses[1],
                    base: base.addr(),
                    path: CStr::from_ptr(path),
                    unwind_index: found.unwind_index,
                }
            })
        }
    }

    /// # Safety
    /// As for [`Module::at`].
    unsafe fn search(address: usize) -> Option<Self> {
        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader describes a module with `dlpi_phnum` headers, and passes the search on.
            let (base, path, segments, (address, found)) = unsafe {
                let segments = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                let search = &mut *search.cast::<(usize, Option<Module>)>();
                ((*info).dlpi_addr as usize, CStr::from_ptr((*info).dlpi_name), segments, search)
            };
            let of_type = |kind| {
                let chosen = segments.iter().filter(move |segment| segment.p_type == kind);
                chosen.map(|segment| (base + segment.p_vaddr as usize, segment.p_memsz as usize))
            };
            let ends = of_type(libc::PT_LOAD).next().zip(of_type(libc::PT_LOAD).next_back());
            let addresses = ends.map_or(0..0, |(first, last)| first.0..last.0 + last.1);
            let unwind_index = of_type(libc::PT_GNU_EH_FRAME).next().map_or(0, |segment| segment.0);
            *found = addresses.contains(address).then_some(Module { addresses, base, path, unwind_index });
            found.is_some().into()
        }

        let mut search = (address, None);
        // SAFETY: `visit` is given the search that it expects.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// The address that [`super::describe`] counts from.
    pub fn base(&self) -> usize {
        self.base
    }

    pub fn path<'a>(&'a self, buffer: &'a mut PathBuffer) -> &'a [u8] {
        if !self.path.is_empty() {
            return self.path.to_bytes();
        }
        // SAFETY: the buffer is writable for its length.
        let length = quietly(|| unsafe {
            libc::readlink(c"/proc/self/exe".as_ptr(), buffer.as_mut_ptr().cast(), buffer.len())
        });
        &buffer[..length.try_into().unwrap_or(0)]
    }

    /// Whether it is the program, the C library or the module that this code is in.
    pub(super) fn is_permanent(&self) -> bool {
        let needed = [libc::getauxval as *const (), Self::is_permanent as *const ()];
        self.path.is_empty() || needed.iter().any(|function| self.addresses.contains(&function.addr()))
    }

    pub fn identity(&self) -> Identity {
        // SAFETY: a shared object's first page is readable, and never written. A program's need not be mapped.
        let page = (!self.path.is_empty())
            .then(|| unsafe { &*ptr::with_exposed_provenance(self.addresses.start & !(PAGE - 1)) });
        let build = page.map(build_of);
        Identity {
            fingerprint: fingerprint((self.base, self.path, build)),
            build,
            is_exact: page.and_then(build_id).is_some(),
        }
    }

    /// The start of the function that holds an address.
    pub fn function_of(&self, address: usize) -> Option<usize> {
        self.unwind_table()?.function_of(address)
    }

    /// # Safety
    /// The frame is on this thread's stack, and its code is in this module.
    pub(super) unsafe fn rule(&self, frame: Registers) -> Option<Rule> {
        self.unwind_table()?.rule(frame.ip - 1)
    }

    fn unwind_table(&self) -> Option<dwarf::UnwindTable<'_>> {
        // SAFETY: the index is this module's, which stays loaded while it is borrowed.
        (self.unwind_index != 0).then(|| unsafe { dwarf::UnwindTable::new(self.unwind_index) })?
    }
}

fn build_of(page: &[u8; PAGE]) -> u64 {
    fingerprint((&page[..size_of::<libc::Elf64_Ehdr>()], build_id(page)))
}

/// The hash of a module's contents that linkers put in a note, in its first page.
fn build_id(page: &[u8; PAGE]) -> Option<&[u8]> {
    const BUILD_ID: &[u8] = b"\x03\0\0\0GNU\0";
    let number = |at: usize| Some(u32::from_le_bytes(*page.get(at..)?.first_chunk()?) as usize);
    page.starts_with(b"\x7fELF").then_some(())?;
    let first = number(mem::offset_of!(libc::Elf64_Ehdr, e_phoff))?;
    let count = usize::from(page[mem::offset_of!(libc::Elf64_Ehdr, e_phnum)]);
    let segments = (0..count).map(|index| first + index * size_of::<libc::Elf64_Phdr>());
    segments.filter(|&segment| number(segment) == Some(libc::PT_NOTE as usize)).find_map(|segment| {
        let mut note = number(segment + mem::offset_of!(libc::Elf64_Phdr, p_offset))?;
        let end = note + number(segment + mem::offset_of!(libc::Elf64_Phdr, p_filesz))?;
        // A note is the lengths of its name and contents, its type, and then those two.
        while note < end {
            let (contents, length) = (note + 12 + number(note)?.next_multiple_of(4), number(note + 4)?);
            if page.get(note + 8..contents)? == BUILD_ID {
                return page.get(contents..contents + length);
            }
            note = contents + length.next_multiple_of(4);
        }
        None
    })
}

/// What [`Identity::build`] would be for a module in this file.
pub fn build_of_file(path: &CStr) -> Option<u64> {
    // SAFETY: any bytes are a page.
    without_cancelling(|| unsafe { File::open(path, libc::O_RDONLY)?.read_at(0) }).as_ref().map(build_of)
}

/// A program with raised privileges heeds no variable.
fn with_variable<T>(name: &CStr, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    // SAFETY: the name is a C string, and so is a value that is found.
    read(unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null() && libc::getauxval(libc::AT_SECURE) == 0).then(|| CStr::from_ptr(value))?.to_bytes()
    })
}

/// Whether an environment variable has a value that is not empty, however long. Never allocates.
pub fn is_set(name: &CStr) -> bool {
    with_variable(name, |value| value.first().copied()).is_some()
}

/// An environment variable, if it is set and fits. Never allocates.
pub fn variable<'a>(name: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    with_variable(name, |value| {
        let copy = buffer.get_mut(..value.len())?;
        copy.copy_from_slice(value);
        Some(&*copy)
    })
}

/// What makes a relative path absolute: the current folder and a separator. `None` for any other path, or if
/// the folder has no name that fits.
pub fn folder_of<'a>(path: &[u8], buffer: &'a mut PathBuffer) -> Option<&'a [u8]> {
    (!path.starts_with(b"/")).then_some(())?;
    // SAFETY: the buffer is writable for its length. Unlike the C library's function, this never allocates.
    let length = quietly(|| unsafe { libc::syscall(libc::SYS_getcwd, buffer.as_mut_ptr(), buffer.len()) });
    let folder = buffer.get_mut(..length.try_into().ok()?)?;
    *folder.last_mut()? = b'/';
    folder.starts_with(b"/").then_some(folder)
}

/// Creates or replaces a file. On Windows the path is UTF-8.
pub fn write_file(path: &CStr, contents: &[u8]) -> Option<()> {
    without_cancelling(|| File::open(path, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC)?.write(contents))
}

#[test]
fn the_search_of_an_old_c_library_finds_the_same_module() {
    for function in [libc::getauxval as *const (), build_of as *const ()] {
        // SAFETY: neither module is ever unloaded.
        let found = unsafe { [Module::at(function.addr()), Module::search(function.addr())] };
        let [one, other] = found.map(|module| module.map(|it| (it.base, it.path, it.unwind_index)).unwrap());
        assert_eq!(one, other);
    }
}
