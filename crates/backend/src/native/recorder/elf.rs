//! Which loader the kernel must open to run a program. The layout is that of elf(5).

use std::ffi::CStr;

const PT_INTERP: u64 = 3;
const PROGRAM_HEADER: usize = 56;
#[cfg(target_arch = "x86_64")]
const MACHINE: u64 = libc::EM_X86_64 as u64;
#[cfg(target_arch = "aarch64")]
const MACHINE: u64 = libc::EM_AARCH64 as u64;

/// The loader's absolute path, from the `start` of the file. `None` when in doubt.
pub(super) fn loader(start: &[u8]) -> Option<&CStr> {
    // Any other machine's, or a mark in the padding, could mean a handler of binfmt_misc.
    let is_64_bit_little_endian = start.starts_with(b"\x7fELF\x02\x01\x01");
    let is_for_linux = matches!(start.get(7)?, 0 | 3);
    let is_native = is_64_bit_little_endian
        && is_for_linux
        && start.get(8..16)? == [0; 8]
        && number(start, 18, 2)? == MACHINE
        && number(start, 54, 2)? == PROGRAM_HEADER as u64;
    let table = part(
        start,
        number(start, 32, 8)?,
        number(start, 56, 2)? * PROGRAM_HEADER as u64,
    )?;
    let mut headers = table.chunks(PROGRAM_HEADER).filter(|_| is_native);
    let header = headers.find(|header| number(header, 0, 4) == Some(PT_INTERP))?;
    let path = part(start, number(header, 8, 8)?, number(header, 32, 8)?)?;
    CStr::from_bytes_with_nul(path)
        .ok()
        .filter(|_| path[0] == b'/')
}

fn part(bytes: &[u8], offset: u64, length: u64) -> Option<&[u8]> {
    bytes
        .get(offset.try_into().ok()?..)?
        .get(..length.try_into().ok()?)
}

fn number(bytes: &[u8], offset: u64, length: u64) -> Option<u64> {
    let digits = part(bytes, offset, length)?.iter().rev();
    Some(digits.fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_native_program_with_an_absolute_loader_counts() {
        let shell = &std::fs::read("/bin/sh").unwrap()[..4096];
        let path = loader(shell).unwrap();
        assert_eq!(
            loader(&std::fs::read(path.to_str().unwrap()).unwrap()),
            None
        );

        let path = path.as_ptr().addr() - shell.as_ptr().addr();
        // The magic, the padding, the machine, the table's place and length, the path.
        for (offset, byte) in [
            (0, b'#'),
            (8, b'A'),
            (18, 3),
            (39, 0xff),
            (56, 0),
            (path, b'.'),
        ] {
            let mut changed = shell.to_vec();
            changed[offset] = byte;
            assert_eq!(loader(&changed), None, "{offset}");
        }
        assert!((0..path).all(|length| loader(&shell[..length]).is_none()));
    }
}
