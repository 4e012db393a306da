//! The `#[repr(C)]` tables and their offsets: data, no behaviour.
#![allow(non_camel_case_types)]

mod dl;
mod mt;
pub(crate) mod status;

pub use dl::*;
pub use mt::*;
