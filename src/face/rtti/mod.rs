//! A `DLAllocator` with type information for the user's own declaration of the class.
//!
//! Each declaration gets a record in the allocator's attachments. The first for a layout takes over the
//! allocator's own object, by a copy of its table with that information in front, and so costs nothing
//! per call. Any later one is an object of its own, whose slots jump to the first's.
//!
//! The information is copied, so it outlives the module that supplied it, and modules that declare the
//! same class share one object.

mod forward;
mod itanium;
mod msvc;
mod space;

use core::ffi::c_void;
use core::ptr::{self, NonNull};

use super::dl::{self, Prefixed};
use crate::abi::{VTH_DL_ITANIUM, VTH_DL_MSVC, vth_dl_itanium_vtable, vth_dl_layout, vth_dl_msvc_vtable};
use crate::base::sync::Field;
use crate::handle::Handle;
use forward::Forwarder;
pub use forward::target_of;
use space::Space;

/// A `std::type_info*`, in the ABI that goes with the layout.
pub type TypeInfo = *const c_void;

#[repr(C)]
union Vtable {
    msvc: vth_dl_msvc_vtable,
    itanium: vth_dl_itanium_vtable,
}

#[repr(C)]
struct View {
    layout: vth_dl_layout,
    /// The declaration's `std::type_info`, and how many classes came with it.
    class: TypeInfo,
    classes: usize,
    direct: Prefixed<Vtable>,
    forwarding: Prefixed<Vtable>,
    forwarder: Forwarder,
    space: Space,
}

// SAFETY: a view does not change once it is shared.
unsafe impl Sync for View {}

impl Default for View {
    fn default() -> Self {
        Self {
            layout: 0,
            class: ptr::null(),
            classes: 0,
            direct: Prefixed::new(forward::MSVC),
            forwarding: Prefixed::new(forward::MSVC),
            forwarder: Forwarder { table: ptr::null(), target: ptr::null_mut() },
            space: Space::default(),
        }
    }
}

/// `None` for an unknown layout, no classes, no memory, or names too long to copy.
///
/// # Safety
/// `classes` are the declaration and its bases, most derived first. If `borrow` is set, they outlive
/// every use of the result's type information.
pub unsafe fn view(
    handle: Handle,
    layout: vth_dl_layout,
    classes: &[TypeInfo],
    borrow: bool,
) -> Option<NonNull<c_void>> {
    let (object, &class) = (dl::view(handle, layout)?, classes.first()?);
    // SAFETY: an object is only its table pointer, in this type.
    let table = unsafe { object.cast::<Field<*mut Vtable>>().as_ref() };
    let is_itanium = layout == VTH_DL_ITANIUM;

    // SAFETY: both are `type_info`s of the layout's ABI. A borrowed one may be gone, so it is not read.
    let matches = |view: &View| unsafe {
        view.layout == layout
            && match (is_itanium, borrow) {
                (true, true) => view.class == class,
                (true, false) => view.space.holds(view.class) && itanium::same(view.class, class),
                (false, _) => view.classes == classes.len() && msvc::same(view.class, class),
            }
    };
    // SAFETY: `intern` lends a new view to this thread alone. The object's table is of its layout.
    let fill = |mut view: NonNull<View>| unsafe {
        let (view, slots) = (view.as_mut(), table.acquire());
        let type_information;
        if is_itanium {
            view.class = if borrow { class } else { itanium::copy(class, &mut view.space)? };
            type_information = view.class;
            (view.direct.table.itanium, view.forwarding.table) = ((*slots).itanium, forward::ITANIUM);
        } else {
            (type_information, view.class) = msvc::locator(classes, &mut view.space)?;
            view.direct.table.msvc = slots.cast::<vth_dl_msvc_vtable>().read();
        }
        (view.layout, view.classes) = (layout, classes.len());
        view.direct.type_information = type_information;
        view.forwarding.type_information = type_information;
        view.forwarder = Forwarder { table: view.forwarding.entry(), target: object.as_ptr() };
        Some(())
    };

    let attachments = &handle.header().attachments;
    let view = attachments.intern(matches, fill)?;
    if attachments.is_first((layout - VTH_DL_MSVC) as usize, view) {
        // A call in flight on another thread finds the same slots in either table.
        if table.acquire() != view.direct.entry() {
            table.publish(view.direct.entry());
        }
        return Some(object);
    }
    Some(NonNull::from(&view.forwarder).cast())
}
