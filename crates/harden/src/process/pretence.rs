//! Which processes take themselves for root. See `agentrt_inside` for how they do.

use agentrt_inside::ROOTS_LIMIT;
use agentrt_policy::PretendRoot;
use oci_spec::runtime::{PosixRlimitBuilder, PosixRlimitType, Process};

use super::Context;
use crate::change::Changes;

/// Linux enforces neither, so they are free to hold the pretended ids.
const HOLDERS: [PosixRlimitType; 2] = [PosixRlimitType::RlimitLocks, PosixRlimitType::RlimitRss];

/// Whether `process` has the limits of a pretended root.
pub(crate) fn is_pretending(process: &Process) -> bool {
    let mut limits = process.rlimits().iter().flatten();
    limits.any(|limit| limit.typ() == HOLDERS[0] && limit.soft() == ROOTS_LIMIT)
}

/// Call it while `process` still has the user that the engine asked for.
pub(super) fn decide(process: &mut Process, context: &Context, changes: &mut Changes) {
    let uid = process.user().uid();
    let is_hardened_root = uid == context.user.uid && is_pretending(process);
    let pretends =
        context.pretend_root == Some(PretendRoot::Always) && (uid == 0 || is_hardened_root);
    if context.pretend_root.is_none() && !is_pretending(process) || pretends && is_hardened_root {
        return;
    }

    let mut limits = process.rlimits().clone().unwrap_or_default();
    limits.retain(|limit| !HOLDERS.contains(&limit.typ()));
    if pretends {
        limits.extend(HOLDERS.into_iter().flat_map(|holder| {
            let limit = PosixRlimitBuilder::default().typ(holder);
            limit.soft(ROOTS_LIMIT).hard(u64::MAX).build()
        }));
    }
    if limits != process.rlimits().clone().unwrap_or_default() {
        let reason = "the limits on locks and resident memory hold the ids of process.pretend_root";
        process.set_rlimits(changes.set(
            "process.rlimits",
            process.rlimits(),
            Some(limits),
            reason,
        ));
    }
}
