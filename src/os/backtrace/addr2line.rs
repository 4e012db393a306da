//! Names come from binutils' `addr2line`, run as a child process. A DWARF reader and a C++ demangler would
//! double the library's size, and would have to allocate in a process whose memory is known to be damaged.

use core::ffi::{CStr, c_char};
use core::{mem, ptr};

use super::Symbol;
use super::file::{File, retrying, without_cancelling};

/// Whether this thread may call [`describe`] now.
pub fn can_describe() -> bool {
    true
}

/// Whether [`describe`] needs a lock of the loader's that some thread holds just now.
pub fn needs_busy_loader() -> bool {
    false
}

/// Tells what is known of the code at some offsets in a module's file. The C library may allocate.
pub fn describe(module: &CStr, offsets: &[usize], found: &mut dyn FnMut(Symbol)) -> Option<()> {
    without_cancelling(|| {
        // Without a symbol table, `addr2line` names the nearest export, which is some other function.
        let trust_names = has_symbol_table(&File::open(module, libc::O_RDONLY)?)?;
        // Files, because a process that another thread forks meanwhile would hold a pipe open.
        let (input, output) = (File::scratch()?, File::scratch()?);
        // The first time that binutils meets an inlined static function, it gives the caller's name.
        for offset in offsets.iter().flat_map(|offset| [offset; 2]) {
            let digit = |place: usize| b"0123456789abcdef"[offset >> (60 - 4 * place) & 15];
            input.write(&core::array::from_fn::<_, 17, _>(
                |place| if place < 16 { digit(place) } else { b'\n' },
            ))?;
        }
        input.seek(libc::SEEK_SET)?;
        run(module, &input, &output)?;
        // SAFETY: the child has ended, and nothing else knows of the file.
        unsafe { output.with_contents(|text| parse(text, trust_names, found)) }
    })
}

fn has_symbol_table(file: &File) -> Option<bool> {
    const SHT_SYMTAB: u32 = 2;
    // SAFETY: both kinds of header are integers alone.
    unsafe {
        let header: libc::Elf64_Ehdr = file.read_at(0)?;
        let offset_of =
            |index| header.e_shoff.saturating_add(u64::from(index) * u64::from(header.e_shentsize));
        let mut sections =
            (0..header.e_shnum).map_while(|index| file.read_at::<libc::Elf64_Shdr>(offset_of(index)));
        Some(sections.any(|section| section.sh_type == SHT_SYMTAB))
    }
}

fn run(module: &CStr, input: &File, output: &File) -> Option<()> {
    // Addresses, demangled names, functions, inlined ones too.
    let arguments = [c"addr2line".as_ptr(), c"-aCfie".as_ptr(), module.as_ptr(), ptr::null()];
    // An empty environment, so that the child preloads nothing and asks no debuginfod server.
    let environment = [ptr::null_mut::<c_char>()];
    let mut child = 0;
    // SAFETY: both lists end in null, and the actions are set up before use and destroyed after it.
    unsafe {
        let actions = &mut mem::zeroed();
        libc::posix_spawn_file_actions_init(actions);
        let started = libc::posix_spawn_file_actions_adddup2(actions, input.0, 0) == 0
            && libc::posix_spawn_file_actions_adddup2(actions, output.0, 1) == 0
            && libc::posix_spawn_file_actions_addopen(actions, 2, c"/dev/null".as_ptr(), libc::O_WRONLY, 0)
                == 0
            && libc::posix_spawnp(
                &mut child,
                arguments[0],
                actions,
                ptr::null(),
                arguments.as_ptr().cast(),
                environment.as_ptr(),
            ) == 0;
        libc::posix_spawn_file_actions_destroy(actions);
        // If the host reaps the child instead, the wait fails, but not before the child has ended.
        started.then(|| _ = retrying(|| libc::waitpid(child, ptr::null_mut(), 0) as isize))
    }
}

/// Each offset is echoed, and followed by two lines for each function: its name, then `file:line`.
/// Only the second answer for each counts.
fn parse(text: &[u8], trust_names: bool, found: &mut dyn FnMut(Symbol)) {
    let mut lines = text.split(|&byte| byte == b'\n');
    let mut answer = usize::MAX;
    while let Some(function) = lines.next() {
        if function.starts_with(b"0x") {
            answer = answer.wrapping_add(1);
        } else if let Some(source) = lines.next().map(parse_source)
            && answer % 2 == 1
            && function != b"??"
            && (trust_names || source.is_some())
        {
            found(Symbol { index: answer / 2, function, source });
        }
    }
}

/// The line may be `?` or 0, and may be followed by a remark.
fn parse_source(text: &[u8]) -> Option<(&[u8], u32)> {
    let colon = text.iter().rposition(|&byte| byte == b':')?;
    let line = str::from_utf8(&text[colon + 1..]).ok()?.split(' ').next()?.parse().ok()?;
    (line > 0).then_some((&text[..colon], line))
}
