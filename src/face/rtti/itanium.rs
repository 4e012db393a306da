//! Type information for classes in the Itanium C++ ABI, section 2.9.5.

use core::ffi::{CStr, c_char};

use super::{Space, TypeInfo};

/// `__class_type_info`, with which the records of classes that have bases open too.
#[repr(C)]
struct Class {
    /// In the C++ runtime. The word before it describes the kind of record that this is.
    table: *const *const Class,
    name: *const c_char,
}

#[repr(C)]
struct SingleInheritance {
    class: Class,
    base: TypeInfo,
}

#[repr(C)]
struct OtherInheritance {
    class: Class,
    flags: u32,
    count: u32,
    bases: [Base; 0],
}

#[repr(C)]
struct Base {
    class: TypeInfo,
    offset_and_flags: isize,
}

/// Modules that each have a C++ runtime of their own must not share a copy, which points into one.
///
/// # Safety
/// Both are readable records of classes.
pub unsafe fn same(left: TypeInfo, right: TypeInfo) -> bool {
    // SAFETY: the contract says so.
    unsafe {
        let (left, right) = (&*left.cast::<Class>(), &*right.cast::<Class>());
        left.table == right.table && CStr::from_ptr(left.name) == CStr::from_ptr(right.name)
    }
}

/// Copies a class's record with its name and bases. libstdc++ and the sanitizers compare types by name.
///
/// # Safety
/// It is a class's `std::type_info`.
pub unsafe fn copy(original: TypeInfo, space: &mut Space) -> Option<TypeInfo> {
    // SAFETY: the name of a record's own dynamic type says which of the three layouts it has.
    unsafe {
        let Class { table, name } = original.cast::<Class>().read();
        let class = Class { table, name: space.put_text(CStr::from_ptr(name))? };
        Some(match CStr::from_ptr((**table.sub(1)).name).to_bytes() {
            b"N10__cxxabiv117__class_type_infoE" => space.put(class)?.cast(),
            b"N10__cxxabiv120__si_class_type_infoE" => {
                let base = copy((*original.cast::<SingleInheritance>()).base, space)?;
                space.put(SingleInheritance { class, base })?.cast()
            }
            b"N10__cxxabiv121__vmi_class_type_infoE" => {
                let original = original.cast::<OtherInheritance>();
                let record = space.put(OtherInheritance { class, ..original.read() })?;
                let count = (*original).count as usize;
                let bases = space.reserve::<Base>(count)?;
                for index in 0..count {
                    let base = original.add(1).cast::<Base>().add(index).read();
                    bases.add(index).write(Base { class: copy(base.class, space)?, ..base });
                }
                record.cast()
            }
            _ => return None,
        })
    }
}
