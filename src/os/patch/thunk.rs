//! Thunks: a few instructions that call a function with one more argument than they were given.

use core::ptr;

use super::code::{Code, JUMP};
use super::{Address, system};

/// Each thunk starts at a multiple of this.
const ALIGNMENT: usize = 32;
/// Ends every thunk, so that any copy of the library knows one.
const SIGNATURE: [u8; 8] = *b"vtheap\xCC\xCC";

/// How many of the caller's arguments a thunk passes on, before it adds its own. Any that the caller did not
/// give are arbitrary.
#[derive(Clone, Copy)]
pub enum Arity {
    Three,
    /// Slower on Windows, where the thunk has to build a frame.
    Five,
}

pub struct Thunks(Code);

impl Thunks {
    /// The one function that may have a frame between a thunk's caller and the function that it calls.
    pub const FRAME: *const () = system::call_r11_with_rax as _;

    /// Room for the thunks of every function that a module can import.
    pub fn new() -> Option<Self> {
        Code::near((Self::new as *const ()).addr(), 16 << 10).map(Self)
    }

    /// A thunk that calls one of this library's functions with a reference to the context.
    pub fn add<T>(&mut self, function: Address, arity: Arity, context: T) -> Option<Address> {
        let code = &mut self.0;
        let context = code.place(context)?;
        code.align(ALIGNMENT)?;
        let thunk = code.here();
        match arity {
            Arity::Three => {
                code.emit_reaching(&system::LOAD_FOURTH_ARGUMENT, context.addr().get())?;
                code.emit_reaching(&[JUMP], function)?;
            }
            Arity::Five => {
                code.emit_reaching(&[0x48, 0x8D, 0x05], context.addr().get())?; // lea rax
                code.emit_reaching(&[0x4C, 0x8D, 0x1D], function)?; // lea r11
                code.emit_reaching(&[JUMP], Self::FRAME.addr())?;
            }
        }
        (code.here()..thunk + ALIGNMENT - SIGNATURE.len()).try_for_each(|_| code.emit(&[0xCC]))?;
        code.emit(&SIGNATURE)?;
        Some(thunk)
    }

    /// Lets the thunks run. None can be added after this.
    pub fn seal(&mut self) -> Option<()> {
        self.0.seal()
    }

    /// Keeps them until the process ends.
    pub fn keep(self) {
        self.0.keep();
    }
}

/// Whether any copy of the library made this function.
///
/// # Safety
/// The address is null or a function's.
pub unsafe fn is_thunk(function: Address) -> bool {
    let start = ptr::with_exposed_provenance::<[u8; ALIGNMENT]>(function);
    // SAFETY: aligned, the bytes lie in the page of the function's first.
    function.is_multiple_of(ALIGNMENT) && unsafe { start.as_ref() }.is_some_and(|it| it.ends_with(&SIGNATURE))
}
