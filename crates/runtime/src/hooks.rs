//! The engine's OCI hooks, which libcontainer runs.

use std::collections::BTreeMap;
use std::path::Path;

use libcontainer::container::{ContainerStatus, State};
use oci_spec::runtime::Hook;

use crate::error::{Context, Result};

/// What a hook reads on its standard input.
pub(crate) fn state(
    id: &str,
    status: ContainerStatus,
    pid: Option<i32>,
    bundle: &Path,
    annotations: &BTreeMap<String, String>,
) -> State {
    let mut state = State::new(id, status, pid, bundle.into());
    state.annotations = Some(annotations.clone().into_iter().collect());
    state
}

pub(crate) fn run(stage: &str, hooks: &[Hook], state: &State) -> Result<()> {
    hooks.iter().try_for_each(|hook| {
        let ran = libcontainer::hooks::run_hooks(
            Some(&vec![hook.clone()]),
            Some(state),
            None,
            None,
            None,
        );
        ran.at(&format!("run the {stage} hook"), hook.path())
    })
}
