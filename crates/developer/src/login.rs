//! A login that the agent's own program keeps on the host.
//!
//! Only its access token is read, and only the gate gets that. The refresh token often works once, so
//! spending it would log the host out. Renewing is therefore left to the host's program.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use agentrt_linux::fd;
use agentrt_policy::agent::{Login, Part};
use agentrt_protocol::gate::Loan;
use agentrt_runtime::sandbox::Lender;
use agentrt_session::text::shown;
use anyhow::{Result, bail};
use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags};
use serde_json::Value;

use crate::settings::read_json;
use crate::template::look_up;
use crate::user::User;

/// How often the host's file is looked at. A watch would miss a file that is reached through a link, or over NFS.
const INTERVAL: Duration = Duration::from_millis(100);
/// What the gate sends once the user has logged out.
const NO_TOKEN: &str = "agentrt-logged-out";
/// As seconds this is thousands of years away, so a larger number counts milliseconds.
const MOST_SECONDS: i64 = 100_000_000_000;

#[derive(Clone)]
pub(crate) struct HostLogin {
    path: PathBuf,
    token: String,
    expires: Option<String>,
    renew: String,
    /// The file, as it was last read.
    pub document: Value,
}

impl HostLogin {
    /// `None` if the user has not logged in.
    pub fn open(user: &User, part: &Part, login: &Login) -> Result<Option<Self>> {
        let path = user.file(&part.path);
        let Some(document) = read_json(&path) else {
            if path.exists() {
                bail!(
                    "cannot read the login in {} as JSON; {}",
                    shown(&path),
                    login.renew
                );
            }
            return Ok(None);
        };
        let login = Self {
            path,
            token: part.key.clone().unwrap_or_default(),
            expires: login.expires.clone(),
            renew: login.renew.clone(),
            document,
        };
        match (login.token(), login.expiry()) {
            (None, _) => Ok(None),
            (_, Some(expiry)) => bail!(expiry),
            _ => Ok(Some(login)),
        }
    }

    pub fn token(&self) -> Option<String> {
        let token = look_up(&self.document, &self.token)?;
        Some(token.as_str().filter(|it| !it.is_empty())?.into())
    }

    /// If it has expired: that, and the cure.
    fn expiry(&self) -> Option<String> {
        let when = match look_up(&self.document, self.expires.as_ref()?)?.as_f64()? as i64 {
            seconds @ ..MOST_SECONDS => Timestamp::from_second(seconds),
            milliseconds => Timestamp::from_millisecond(milliseconds),
        };
        let when = when.ok().filter(|it| *it <= Timestamp::now())?;
        Some(format!(
            "the login in {} expired at {when:.0}; {}",
            shown(&self.path),
            self.renew
        ))
    }

    /// The same, of the file as it is now.
    pub fn expiry_now(mut self) -> Option<String> {
        self.document = read_json(&self.path)?;
        self.expiry()
    }

    /// Lends each new token in the place of that of `loan`, until `ended` turns readable.
    pub fn follow(mut self, mut loan: Loan, lender: &Lender, ended: &OwnedFd) {
        let mut seen = None;
        loop {
            let mut fds = [PollFd::from_borrowed_fd(ended.as_fd(), PollFlags::IN)];
            if fd::wait(&mut fds, Some(Instant::now() + INTERVAL)).is_err()
                || !fds[0].revents().is_empty()
            {
                return;
            }
            let status = self.path.metadata().ok();
            let stamp = status.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
            if seen == Some(stamp) {
                continue;
            }
            match read_json(&self.path) {
                Some(document) => self.document = document,
                None if stamp.is_none() => self.document = Value::Null,
                // It is half written.
                None => continue,
            }
            loan.value = self.token().unwrap_or(NO_TOKEN.into());
            // After a failure, the next round tries again.
            seen = lender.lend(loan.clone()).is_ok().then_some(stamp);
        }
    }
}
