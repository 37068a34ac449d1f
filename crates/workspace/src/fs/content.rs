//! Copying and comparing files, at a cost that follows their data and not their holes.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

const CHUNK: u64 = 64 * 1024;

/// The first run of data at or after `offset`.
fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    match seek(file, SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start..seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// Gives `to`, which holds no data yet, the content of `from`, holes included.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let size = from.metadata()?.len();
    if size <= CHUNK {
        // Most files are this small, and looking for their holes would treble the system calls.
        let mut bytes = vec![0; size as usize];
        from.read_exact_at(&mut bytes, 0)?;
        return to.write_all_at(&bytes, 0);
    }
    let mut offset = 0;
    while let Some(run) = next_data(from, offset)? {
        from.seek(io::SeekFrom::Start(run.start))?;
        to.seek(io::SeekFrom::Start(run.start))?;
        io::copy(&mut from.take(run.end - run.start), &mut to)?;
        offset = run.end;
    }
    to.set_len(size)
}

/// Whether two files hold the same bytes.
pub fn equal(one: &File, other: &File) -> io::Result<bool> {
    let size = one.metadata()?.len();
    if size != other.metadata()?.len() {
        return Ok(false);
    }
    let mut buffers = [(); 2].map(|()| vec![0; size.min(CHUNK) as usize]);
    let mut offset = 0;
    while offset < size {
        let runs = [next_data(one, offset)?, next_data(other, offset)?];
        let Some(run) = runs.into_iter().flatten().min_by_key(|run| run.start) else {
            break;
        };
        for start in (run.start..run.end.min(size)).step_by(CHUNK as usize) {
            let length = (size - start).min(CHUNK) as usize;
            for (file, buffer) in [one, other].into_iter().zip(&mut buffers) {
                match file.read_exact_at(&mut buffer[..length], start) {
                    Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                    result => result?,
                }
            }
            if buffers[0][..length] != buffers[1][..length] {
                return Ok(false);
            }
        }
        offset = run.end;
    }
    Ok(true)
}

/// All of `file`, unless it is longer than `limit`.
pub fn read_bounded(mut file: &File, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let size = file.metadata()?.len();
    if size > limit {
        return Ok(None);
    }
    let mut content = Vec::with_capacity(size as usize);
    file.rewind()?;
    file.take(limit).read_to_end(&mut content)?;
    Ok(Some(content))
}

/// All of `file`. That it is longer than `limit` is an error.
pub fn read_whole(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let too_long = || io::Error::other(format!("it is past the limit of {} MiB", limit >> 20));
    read_bounded(file, limit)?.ok_or_else(too_long)
}
