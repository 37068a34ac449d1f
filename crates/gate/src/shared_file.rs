//! Files that reached the gate as descriptors, and that other processes have open too.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Reads from the start, without moving the offset that other processes share.
pub fn read_whole(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut piece = [0; 8192];
    loop {
        match file.read_at(&mut piece, bytes.len() as u64)? {
            0 => return Ok(bytes),
            count => bytes.extend_from_slice(&piece[..count]),
        }
    }
}
