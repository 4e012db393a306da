//! Formats text without allocating.

use core::ffi::CStr;
use core::fmt::{self, Write};

/// Formats into `buffer` as a C string. Text too long for it is cut between two characters.
#[inline(never)]
pub fn format<'a>(buffer: &'a mut [u8], text: fmt::Arguments) -> &'a CStr {
    let mut writer = Writer { buffer, length: 0 };
    let _ = writer.write_fmt(text);
    writer.buffer[writer.length] = 0;
    CStr::from_bytes_until_nul(writer.buffer).unwrap_or_default()
}

struct Writer<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl Write for Writer<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.floor_char_boundary(self.buffer.len() - 1 - self.length);
        self.buffer[self.length..][..fits].copy_from_slice(&text.as_bytes()[..fits]);
        self.length += fits;
        if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

#[test]
fn long_text_is_cut_between_characters() {
    assert_eq!(format(&mut [1; 8], format_args!("{}", 42)), c"42");
    assert_eq!(format(&mut [1; 5], format_args!("a{}!", "éé".to_owned())), c"aé");
}
