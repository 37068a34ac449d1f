//! Reading a session's records, with a line of progress.

use agentrt_session::text::counted;
use agentrt_session::{Entry, Record, Records, Session};
use anyhow::Result;

use crate::output::Output;
use crate::output::progress::{Progress, showing};

/// Hands every record of a session to `each`.
pub fn scan(
    session: &Session,
    out: &mut Output,
    mut each: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let mut records = session.records();
    showing("reading", |progress| {
        tracked(&mut records, progress).try_for_each(|entry| each(entry?.record))
    })?;
    note_unreadable(&records, out);
    Ok(())
}

pub fn note_unreadable(records: &Records, out: &mut Output) {
    if records.unreadable() > 0 {
        let lines = counted(records.unreadable(), "line");
        out.note(&format!(
            "passed over {lines} that cannot be read; `agentrt log --check` says which"
        ));
    }
}

/// What `records` has for now, with `progress` kept up to date.
pub fn tracked<'a>(
    records: &'a mut Records,
    progress: &'a Progress,
) -> impl Iterator<Item = agentrt_session::Result<Entry>> + 'a {
    (0_u64..).map_while(|count| {
        if count % 1024 == 0 {
            let (done, total) = records.progress();
            progress.set(done, total);
        }
        records.next()
    })
}
