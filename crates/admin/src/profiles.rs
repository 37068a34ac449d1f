//! Loading profiles as a container would, to see what is wrong with them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use agentrt_harden::Engine;
use agentrt_policy::{Error, Kind, Library, Listing, Profile};
use agentrt_runtime::Settings;

/// The profile that the global flags give, or that they make of `name`.
pub fn flagged(settings: &Settings, name: Option<&str>) -> Result<Profile, Error> {
    let mut settings = settings.clone();
    if let Some(name) = name {
        settings.profile = Some(name.into());
    }
    settings.profile(Engine::None, &BTreeMap::new())
}

/// How an agent's name is told from a profile's.
const AGENT: &str = "agent:";

/// The profiles, then the presets with their `@`, then the agents.
pub fn everything(library: Library) -> impl Iterator<Item = Listing> {
    let kinds = [
        (Kind::Profile, ""),
        (Kind::Preset, "@"),
        (Kind::Agent, AGENT),
    ];
    kinds.into_iter().flat_map(move |(kind, mark)| {
        library.list(kind).into_iter().map(move |entry| Listing {
            name: format!("{mark}{}", entry.name),
            ..entry
        })
    })
}

/// Loads the profile, `@preset` or `agent:NAME` of this name, and returns the warnings about it.
pub fn check(library: Library, name: &str) -> Result<Vec<String>, Error> {
    match (name.strip_prefix('@'), name.strip_prefix(AGENT)) {
        (Some(preset), _) => library.check_preset(preset).map(|()| Vec::new()),
        (_, Some(agent)) => library.agent(agent).map(|_| Vec::new()),
        _ => library.profile(name).map(|profile| doubts(&profile)),
    }
}

/// What loads, yet is probably not meant, or will fail on this host.
fn doubts(profile: &Profile) -> Vec<String> {
    let Profile {
        network,
        secrets,
        hooks,
        ..
    } = profile;
    let programs = [&hooks.on_deny, &hooks.on_exit]
        .into_iter()
        .filter_map(|argv| argv.first().map(Path::new));
    let vm = &profile.vm;
    let for_isolation = [&profile.gvisor.runsc, &vm.qemu, &vm.virtiofsd, &vm.kernel];
    let missing = secrets
        .iter()
        .filter_map(|secret| secret.from_file.as_deref())
        .chain(network.ca_file.as_deref())
        .chain(for_isolation.into_iter().filter_map(Option::as_deref))
        .chain(programs.clone())
        .filter(|path| matches!(path.try_exists(), Ok(false)))
        .map(|path| format!("there is no {} on this host", path.display()));
    let inert = programs
        .filter(|path| path.metadata().is_ok_and(|it| it.mode() & 0o111 == 0))
        .map(|path| format!("the hook {} is not executable", path.display()));
    profile
        .doubts()
        .into_iter()
        .chain(missing)
        .chain(inert)
        .collect()
}
