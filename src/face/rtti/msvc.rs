//! Type information for classes in Microsoft's x64 ABI. A compiler emits a locator only with a class's
//! own table, so this builds one. Its references are offsets from a base, which readers find through the
//! locator's offset of itself, so the base need not be a module's. Types are compared by name.

use core::ffi::{CStr, c_char, c_void};
use core::ptr;

use super::{Space, TypeInfo};

/// `std::type_info`, which its decorated name follows.
#[repr(C)]
struct Descriptor {
    table: *const c_void,
    /// What `name()` returns. Left null, it would be filled in with memory that ends with the caller's module.
    readable_name: *const c_char,
}

#[repr(C)]
struct Locator {
    is_relative: u32,
    offset_in_object: u32,
    constructor_displacement: u32,
    descriptor: u32,
    hierarchy: u32,
    itself: u32,
}

#[repr(C)]
struct Hierarchy {
    signature: u32,
    /// 0 for single inheritance.
    attributes: u32,
    count: u32,
    bases: u32,
}

#[repr(C)]
struct Base {
    descriptor: u32,
    bases_above: u32,
    offset: i32,
    /// -1 for a base that is not virtual.
    virtual_base_table: i32,
    virtual_base_index: i32,
    attributes: u32,
    /// Read only if `attributes` says that it is there.
    hierarchy: u32,
}

unsafe fn decorated_name<'a>(class: TypeInfo) -> &'a CStr {
    // SAFETY: the caller passes a descriptor.
    unsafe { CStr::from_ptr(class.cast::<Descriptor>().add(1).cast()) }
}

/// # Safety
/// Both are `std::type_info`s.
pub unsafe fn same(left: TypeInfo, right: TypeInfo) -> bool {
    // SAFETY: the contract says so.
    unsafe { decorated_name(left) == decorated_name(right) }
}

unsafe fn copy(class: TypeInfo, space: &mut Space) -> Option<TypeInfo> {
    // SAFETY: the caller passes a descriptor, whose readable name is null or a string.
    unsafe {
        let Descriptor { table, readable_name: name } = class.cast::<Descriptor>().read();
        let readable_name =
            if name.is_null() { ptr::null() } else { space.put_text(CStr::from_ptr(name))? };
        let descriptor = space.put(Descriptor { table, readable_name })?;
        space.put_text(decorated_name(class))?;
        Some(descriptor.cast())
    }
}

/// A locator for a class, and the copy of the class's descriptor that it names.
///
/// # Safety
/// `classes` are the `std::type_info`s of a class and its chain of bases.
pub unsafe fn locator(classes: &[TypeInfo], space: &mut Space) -> Option<(*const c_void, TypeInfo)> {
    // Offset 0 means "none", so nothing lies there.
    let origin = space.reserve::<usize>(1)?.addr();
    let offset = |address: usize| (address - origin) as u32;
    let (count, bases) = (classes.len() as u32, space.reserve::<u32>(classes.len())?);
    let mut most_derived = ptr::null();
    for (bases_above, &class) in (0..).zip(classes.iter().rev()) {
        // SAFETY: it is a descriptor.
        most_derived = unsafe { copy(class, space) }?;
        let base = space.put(Base {
            descriptor: offset(most_derived.addr()),
            bases_above,
            offset: 0,
            virtual_base_table: -1,
            virtual_base_index: 0,
            attributes: 0,
            hierarchy: 0,
        })?;
        // SAFETY: `bases` has room for `count`.
        unsafe { bases.add((count - 1 - bases_above) as usize).write(offset(base.addr())) };
    }
    let hierarchy =
        space.put(Hierarchy { signature: 0, attributes: 0, count, bases: offset(bases.addr()) })?;
    let itself = offset(space.reserve::<Locator>(0)?.addr());
    let locator = space.put(Locator {
        is_relative: 1,
        offset_in_object: 0,
        constructor_displacement: 0,
        descriptor: offset(most_derived.addr()),
        hierarchy: offset(hierarchy.addr()),
        itself,
    })?;
    Some((locator.cast(), most_derived))
}
