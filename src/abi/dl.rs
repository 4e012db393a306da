//! The virtual tables of `DLKR::DLAllocator`.

use core::ffi::{c_int, c_void};

use memoffset::offset_of;
use static_assertions::const_assert_eq;

/// Which C++ ABI a DLAllocator's table follows. It is the compiler's choice, not the system's.
pub type vth_dl_layout = u32;
/// MSVC and clang-cl: one destructor slot. Answers as libER documents.
pub const VTH_DL_MSVC: vth_dl_layout = 1;
/// GCC, MinGW and Clang on Linux: two destructor slots. Answers as libER documents.
pub const VTH_DL_ITANIUM: vth_dl_layout = 2;
/// The MSVC offsets, with the answers that a game's own code expects.
pub const VTH_DL_GAME: vth_dl_layout = 3;

/// Thread-safe, and usable for containers. libER reads 0x20 as the first; the games read 0x10 as the first,
/// and 0x20 as the second.
pub const VTH_DEFAULT_HEAP_FLAGS: u32 = 0x3B;

/// The methods that follow the destructor in every layout. Each takes the object first.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(non_snake_case)]
pub struct vth_dl_methods {
    /// The allocator's id: see `vth_set_id`.
    pub get_allocator_id: unsafe extern "C" fn(dl: *mut c_void) -> c_int,
    /// Returns -1.
    pub unk0x10: unsafe extern "C" fn(dl: *mut c_void) -> c_int,
    /// Writes `VTH_DEFAULT_HEAP_FLAGS`, or what `vth_set_heap_flags` set, and returns `flags`.
    pub get_heap_flags: unsafe extern "C" fn(dl: *mut c_void, flags: *mut c_int) -> *mut c_int,
    /// The limit, or `SIZE_MAX`.
    pub get_heap_capacity: unsafe extern "C" fn(dl: *mut c_void) -> usize,
    /// The sum of `msize` over live blocks. `VTH_DL_GAME`: the capacity less that sum.
    pub get_heap_size: unsafe extern "C" fn(dl: *mut c_void) -> usize,
    /// Bytes that can still be had. `VTH_DL_GAME`: the largest request that can succeed.
    pub get_heap_backing_capacity: unsafe extern "C" fn(dl: *mut c_void) -> usize,
    /// The number of live blocks.
    pub get_heap_allocation_count: unsafe extern "C" fn(dl: *mut c_void) -> usize,
    /// A block's usable bytes; 0 for null or a foreign pointer.
    pub msize: unsafe extern "C" fn(dl: *mut c_void, block: *mut c_void) -> usize,
    /// A block aligned to 16, or null.
    pub allocate: unsafe extern "C" fn(dl: *mut c_void, size: usize) -> *mut c_void,
    /// `VTH_DL_GAME` reads only the low 32 bits of an alignment, here and in the other slots.
    pub allocate_aligned: unsafe extern "C" fn(dl: *mut c_void, size: usize, alignment: usize) -> *mut c_void,
    /// Resizes a block. Size 0 frees it and returns null.
    pub reallocate: unsafe extern "C" fn(dl: *mut c_void, block: *mut c_void, size: usize) -> *mut c_void,
    /// As `reallocate`; the alignment may differ from the block's last.
    pub reallocate_aligned: unsafe extern "C" fn(
        dl: *mut c_void,
        block: *mut c_void,
        size: usize,
        alignment: usize,
    ) -> *mut c_void,
    /// Frees a block.
    pub deallocate: unsafe extern "C" fn(dl: *mut c_void, block: *mut c_void),
    /// Does nothing.
    pub unk0x70: unsafe extern "C" fn(dl: *mut c_void),
    /// `allocate` on the second allocator, if one is bound. The next four follow suit.
    pub allocate2: unsafe extern "C" fn(dl: *mut c_void, size: usize) -> *mut c_void,
    pub allocate2_aligned:
        unsafe extern "C" fn(dl: *mut c_void, size: usize, alignment: usize) -> *mut c_void,
    pub reallocate2: unsafe extern "C" fn(dl: *mut c_void, block: *mut c_void, size: usize) -> *mut c_void,
    pub reallocate2_aligned: unsafe extern "C" fn(
        dl: *mut c_void,
        block: *mut c_void,
        size: usize,
        alignment: usize,
    ) -> *mut c_void,
    pub deallocate2: unsafe extern "C" fn(dl: *mut c_void, block: *mut c_void),
    /// False. `VTH_DL_GAME`: true, for a self-diagnosis passed.
    pub unk0xA0: unsafe extern "C" fn(dl: *mut c_void) -> bool,
    /// Whether the address lies in one of this allocator's blocks.
    pub check_owned: unsafe extern "C" fn(dl: *mut c_void, address: *mut c_void) -> bool,
    /// False.
    pub unk0xB0: unsafe extern "C" fn(dl: *mut c_void, unused: *mut c_void) -> bool,
    /// Takes a recursive mutex that is there for callers. Allocation does not wait for it.
    pub lock: unsafe extern "C" fn(dl: *mut c_void),
    pub unlock: unsafe extern "C" fn(dl: *mut c_void),
    /// The start of the block that holds the address, or null. `VTH_DL_GAME`: null, for a sound block.
    pub get_block: unsafe extern "C" fn(dl: *mut c_void, address: *mut c_void) -> *mut c_void,
}

/// The table of `VTH_DL_MSVC` and `VTH_DL_GAME`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct vth_dl_msvc_vtable {
    /// Destroys the allocator if bit 0 of `flags` is set. Returns `dl`.
    pub destructor: unsafe extern "C" fn(dl: *mut c_void, flags: u32) -> *mut c_void,
    pub methods: vth_dl_methods,
}

/// The table of `VTH_DL_ITANIUM`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct vth_dl_itanium_vtable {
    /// Does nothing, since the storage is the library's.
    pub destructor: unsafe extern "C" fn(dl: *mut c_void),
    /// Destroys the allocator.
    pub deleting_destructor: unsafe extern "C" fn(dl: *mut c_void),
    pub methods: vth_dl_methods,
}

const_assert_eq!(offset_of!(vth_dl_msvc_vtable, destructor), 0x00);
const_assert_eq!(offset_of!(vth_dl_itanium_vtable, destructor), 0x00);
const_assert_eq!(offset_of!(vth_dl_itanium_vtable, deleting_destructor), 0x08);

macro_rules! pin_slots {
    ($($slot:ident = $msvc:literal,)*) => {$(
        const_assert_eq!(offset_of!(vth_dl_msvc_vtable, methods) + offset_of!(vth_dl_methods, $slot), $msvc);
        const_assert_eq!(offset_of!(vth_dl_itanium_vtable, methods) + offset_of!(vth_dl_methods, $slot), $msvc + 8);
    )*};
}

pin_slots! {
    get_allocator_id = 0x08,
    unk0x10 = 0x10,
    get_heap_flags = 0x18,
    get_heap_capacity = 0x20,
    get_heap_size = 0x28,
    get_heap_backing_capacity = 0x30,
    get_heap_allocation_count = 0x38,
    msize = 0x40,
    allocate = 0x48,
    allocate_aligned = 0x50,
    reallocate = 0x58,
    reallocate_aligned = 0x60,
    deallocate = 0x68,
    unk0x70 = 0x70,
    allocate2 = 0x78,
    allocate2_aligned = 0x80,
    reallocate2 = 0x88,
    reallocate2_aligned = 0x90,
    deallocate2 = 0x98,
    unk0xA0 = 0xA0,
    check_owned = 0xA8,
    unk0xB0 = 0xB0,
    lock = 0xB8,
    unlock = 0xC0,
    get_block = 0xC8,
}
