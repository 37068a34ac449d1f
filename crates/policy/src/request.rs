//! The profile of one container: the starting profile, then flags, then annotations.

use std::collections::BTreeMap;
use std::path::Path;

use crate::draft::Draft;
use crate::error::Error;
use crate::isolation::Isolation;
use crate::library::Library;
use crate::profile::{Override, Profile};
use crate::rule::{Rule, parse_port};
use crate::units::parse_duration;

const PREFIX: &str = "agentrt/";
const END_TO_END: &str = "end-to-end";

/// What an annotation sets.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Setting {
    Named(Override),
    EndToEnd,
}

impl Setting {
    fn parse(name: &str) -> Result<Self, Error> {
        match name.replace('_', "-").eq_ignore_ascii_case(END_TO_END) {
            true => Ok(Self::EndToEnd),
            false => Override::among(name, &[END_TO_END]).map(Self::Named),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Named(named) => named.as_str(),
            Self::EndToEnd => END_TO_END,
        }
    }

    /// What must be in a profile's `overrides` for this to widen anything.
    fn needs(self) -> Override {
        match self {
            Self::Named(named) => named,
            Self::EndToEnd => Override::Allow,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub config_dir: &'a Path,
    /// `--profile`
    pub profile: Option<&'a str>,
    /// The profile to start from without that flag.
    pub fallback: &'a str,
    /// `--allow`
    pub allow: &'a [String],
    /// `--end-to-end`
    pub end_to_end: &'a [String],
    /// `--timeout`
    pub timeout: Option<&'a str>,
    /// `--isolation`
    pub isolation: Option<Isolation>,
    pub annotations: &'a BTreeMap<String, String>,
    /// False where the image could have written them.
    pub annotations_may_widen: bool,
}

pub fn resolve(request: &Request) -> Result<Profile, Error> {
    let library = Library::new(request.config_dir);
    let start = request.profile.unwrap_or(request.fallback).trim();
    let mut draft = library.draft(start)?;
    let start_name = draft.profile.name.clone();
    let overrides = draft.profile.overrides.clone();
    let widen = |setting: Setting| {
        if !request.annotations_may_widen {
            Err(Error::new(format!(
                "under Podman an image can set annotations, so they may only shorten the timeout; \
                 use --runtime-flag {}",
                match setting {
                    Setting::Named(Override::Ports) =>
                        "profile=NAME, with network.ports in that profile".into(),
                    _ => format!("{}=VALUE", setting.name()),
                }
            )))
        } else if !overrides.contains(&setting.needs()) {
            Err(Error::new(format!(
                "the profile `{start_name}` does not let an annotation {} this; \
                 set it in the profile, or add \"{}\" to its `overrides`",
                match setting {
                    Setting::Named(Override::Isolation) => "change",
                    _ => "widen",
                },
                setting.needs()
            )))
        } else {
            Ok(())
        }
    };

    let annotations = own_annotations(request.annotations)?;
    let place = |setting: Setting| {
        move |error: Error| error.at(format!("annotation {PREFIX}{}", setting.name()))
    };
    // Another profile replaces the first, so it is chosen before anything is added.
    for &(setting, name) in &annotations {
        if setting == Setting::Named(Override::Profile) && name != start {
            let chosen = widen(setting).and_then(|()| library.named(name, &[]));
            let at_first = std::mem::replace(&mut draft, chosen.map_err(place(setting))?).profile;
            if at_first.isolation != Isolation::Native {
                draft.profile.isolation = at_first.isolation;
            }
            let runsc = &mut draft.profile.gvisor.runsc;
            *runsc = runsc.take().or(at_first.gvisor.runsc);
            draft.profile.vm = std::mem::take(&mut draft.profile.vm).or(at_first.vm);
        }
    }
    if let Some(isolation) = request.isolation {
        draft.profile.isolation = isolation;
    }
    for rules in request.allow {
        allow(&mut draft, library, rules).map_err(|error| error.at("--allow"))?;
    }
    for rules in request.end_to_end {
        leave_closed(&mut draft, library, rules).map_err(|error| error.at("--end-to-end"))?;
    }
    if let Some(text) = request.timeout {
        let timeout = parse_duration(text).map_err(|error| error.at("--timeout"))?;
        draft.profile.limits.timeout = timeout;
    }
    for (setting, text) in annotations {
        annotate(&mut draft, library, setting, text, || widen(setting)).map_err(place(setting))?;
    }
    Ok(draft.finish())
}

fn own_annotations(all: &BTreeMap<String, String>) -> Result<Vec<(Setting, &str)>, Error> {
    let mut own = Vec::new();
    for (key, value) in all {
        if let Some((prefix, name)) = key.split_at_checked(PREFIX.len())
            && prefix.eq_ignore_ascii_case(PREFIX)
        {
            let setting =
                Setting::parse(name).map_err(|error| error.at(format!("annotation {key}")))?;
            own.push((setting, value.trim()));
        } else if let Some((front, name)) = key.rsplit_once(['.', '-', '_', ':', '/'])
            && matches!(front, "agentrt" | "agentrt.io")
            && name.parse::<Override>().is_ok()
        {
            // Passed over, `agentrt.profile=strict` would leave the container looser than meant.
            return Err(Error::new(format!("write {PREFIX}{name}")).at(format!("annotation {key}")));
        }
    }
    Ok(own)
}

fn annotate(
    draft: &mut Draft,
    library: Library,
    setting: Setting,
    text: &str,
    widen: impl Fn() -> Result<(), Error>,
) -> Result<(), Error> {
    match setting {
        Setting::Named(Override::Profile) => {}
        Setting::Named(Override::Allow) => {
            if comma_list(text).next().is_some() {
                widen()?;
            }
            allow(draft, library, text)?;
        }
        Setting::EndToEnd => {
            if comma_list(text).next().is_some() {
                widen()?;
            }
            leave_closed(draft, library, text)?;
        }
        Setting::Named(Override::Ports) => {
            for port in comma_list(text) {
                widen()?;
                draft.profile.network.ports.push(parse_port(port)?);
            }
        }
        Setting::Named(Override::Timeout) => {
            let timeout = parse_duration(text)?;
            if timeout > draft.profile.limits.timeout {
                widen()?;
            }
            draft.profile.limits.timeout = timeout;
        }
        Setting::Named(Override::Isolation) => match (draft.profile.isolation, text.parse()?) {
            (now, asked) if now == asked => {}
            (Isolation::Native, asked) => {
                widen()?;
                draft.profile.isolation = asked;
            }
            (now, _) => {
                return Err(Error::new(format!(
                    "the operator has chosen `{now}`, and an annotation can only leave `native`; leave it out"
                )));
            }
        },
    }
    Ok(())
}

fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

fn allow(draft: &mut Draft, library: Library, rules: &str) -> Result<(), Error> {
    for rule in comma_list(rules) {
        draft.allow.push(library.grant(rule)?);
    }
    Ok(())
}

fn leave_closed(draft: &mut Draft, library: Library, rules: &str) -> Result<(), Error> {
    for rule in comma_list(rules) {
        let hosts = library.grant(rule)?.rules;
        draft.profile.network.end_to_end.extend(hosts);
    }
    Ok(())
}

/// The rules to add to a running container for one rule or `@preset`. A preset with HTTP rules is
/// refused, as its hosts alone would allow more than it says.
pub fn expand_rule(config_dir: &Path, text: &str) -> Result<Vec<Rule>, Error> {
    let grant = Library::new(config_dir).grant(text)?;
    if !grant.http.is_empty() {
        return Err(Error::new(format!(
            "{text} has HTTP rules, which a running container cannot take on; \
             start one with --allow {text}"
        )));
    }
    Ok(grant.rules)
}

/// The hosts of one rule or of any `@preset`, to revoke them.
pub fn expand_hosts(config_dir: &Path, text: &str) -> Result<Vec<Rule>, Error> {
    Ok(Library::new(config_dir).grant(text)?.rules)
}

#[test]
fn an_annotation_with_another_separator_is_not_passed_over() {
    let read =
        |key: &str| own_annotations(&[(key.into(), "strict".into())].into()).map(|own| own.len());
    let message = read("agentrt.profile").unwrap_err().to_string();
    assert!(message.contains("write agentrt/profile"), "{message}");
    assert!(read("agentrt.io/timeout").is_err());
    assert_eq!(read("agentrt.example.org/team").unwrap(), 0);
    assert_eq!(read("agentrt/profile").unwrap(), 1);
}
