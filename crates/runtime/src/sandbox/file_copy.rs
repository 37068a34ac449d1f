//! A redirected file, as a command can seek in it.
//!
//! `head` and a shell's `read` take a whole block, and seek back to the end of what they wanted. Through a
//! pipe the rest would be lost. The command gets a copy, as with the file itself it could change its mode.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;

use agentrt_protocol::Fd;
use rustix::fs::{MemfdFlags, SealFlags, SeekFrom, fcntl_add_seals, memfd_create, seek, tell};
use rustix::stdio::stdin;

/// The copy is in memory, so a longer file goes through a pipe.
const LARGEST: u64 = 64 << 20;

pub(super) struct FileCopy {
    /// What was left to read of the file. The command shares its position with us.
    copy: Fd,
    /// Where in the file that starts.
    start: u64,
}

impl FileCopy {
    /// `None` unless our standard input is a file that can be read, and is small enough.
    pub fn of_stdin() -> io::Result<Option<Self>> {
        let file = File::from(stdin().try_clone_to_owned()?);
        let status = file.metadata()?;
        // The kernel's own files give no length, and reading one can wait for ever.
        if !status.is_file() || !(1..=LARGEST).contains(&status.len()) {
            return Ok(None);
        }
        let start = tell(&file)?;
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut copy = File::from(memfd_create(c"stdin", flags)?);
        let copied = io::copy(&mut (&file).take(status.len()), &mut copy);
        seek(&file, SeekFrom::Start(start))?;
        if copied.is_err() {
            return Ok(None);
        }
        fcntl_add_seals(
            &copy,
            SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
        )?;
        seek(&copy, SeekFrom::Start(0))?;
        let copy = Fd::new(copy);
        Ok(Some(Self { copy, start }))
    }

    pub fn for_the_command(&self) -> Fd {
        self.copy.clone()
    }

    pub fn move_to(&self, position: u64) -> io::Result<()> {
        seek(&self.copy, SeekFrom::Start(position.min(LARGEST)))?;
        Ok(())
    }

    /// Leaves our standard input where the command left its own, for the next reader.
    pub fn advance_stdin(self) -> io::Result<()> {
        let taken = tell(self.copy.as_fd())?.min(LARGEST);
        seek(stdin(), SeekFrom::Start(self.start + taken))?;
        Ok(())
    }
}
