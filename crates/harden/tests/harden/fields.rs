//! Every field of the spec is honoured, rewritten with a record, or refused. A field that a later oci-spec brings fails
//! here until someone has decided which.

use std::collections::BTreeSet;

use oci_spec::runtime as oci;
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use serde_json::{Value, json};

use crate::host::{Host, spec};

enum Fate {
    /// Its own fields are decided one by one. These are their names.
    Section(&'static [&'static str]),
    /// This value comes through as it is, for the runtime to act on.
    Honoured(Value),
    /// This value is changed, with a record.
    Rewritten(Value),
    Refused(Value),
}
use Fate::{Honoured, Refused, Rewritten, Section};

/// The names of `T`'s fields, which serde tells whatever is about to read one.
fn section<T: DeserializeOwned>() -> Fate {
    struct Listener<'a>(&'a mut &'static [&'static str]);
    impl<'de> Deserializer<'de> for Listener<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only the names are wanted"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            names: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = names;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }
    let mut names = &[][..];
    assert!(T::deserialize(Listener(&mut names)).is_err() && !names.is_empty());
    Section(names)
}

/// By JSON pointer, on a host with SELinux and cgroup v1. A field that is no section is decided with all that is in it.
#[rustfmt::skip]
fn decisions() -> Vec<(&'static str, Fate)> {
    let ids = || json!([{"containerID": 0, "hostID": 100_000, "size": 65536}]);
    let hook = || json!([{"path": "/bin/true", "args": ["true"], "env": ["A=b"], "timeout": 1}]);
    let throttle = || json!([{"major": 8, "minor": 0, "rate": 1}]);
    vec![
        ("", section::<oci::Spec>()),
        ("/ociVersion", Honoured(json!("1.0.2"))),
        ("/hostname", Honoured(json!("name"))),
        ("/domainname", Honoured(json!("example"))),
        ("/annotations", Honoured(json!({"key": "value"}))),
        ("/solaris", Rewritten(json!({"milestone": "m"}))),
        ("/windows", Rewritten(json!({"layerFolders": ["C:"]}))),
        ("/zos", Rewritten(json!({}))),
        ("/vm", Rewritten(json!({"kernel": {"path": "/k"}}))),
        ("/uidMappings", Rewritten(ids())),
        ("/gidMappings", Rewritten(ids())),

        ("/root", section::<oci::Root>()),
        ("/root/path", Honoured(json!("/elsewhere"))),
        ("/root/readonly", Rewritten(json!(false))),

        ("/mounts", Section(&["0"])),
        ("/mounts/0", section::<oci::Mount>()),
        ("/mounts/0/destination", Honoured(json!("/a"))),
        ("/mounts/0/type", Rewritten(json!("none"))),
        ("/mounts/0/source", Refused(json!("/proc"))),
        ("/mounts/0/options", Rewritten(json!(["rbind", "rw", "suid", "rshared"]))),
        ("/mounts/0/uidMappings", Honoured(ids())),
        ("/mounts/0/gidMappings", Honoured(ids())),

        ("/hooks", section::<oci::Hooks>()),
        ("/hooks/prestart", Honoured(hook())),
        ("/hooks/createRuntime", Honoured(hook())),
        ("/hooks/createContainer", Honoured(hook())),
        ("/hooks/startContainer", Rewritten(hook())),
        ("/hooks/poststart", Honoured(hook())),
        ("/hooks/poststop", Honoured(hook())),

        ("/process", section::<oci::Process>()),
        ("/process/terminal", Honoured(json!(true))),
        ("/process/consoleSize", Honoured(json!({"height": 1, "width": 2}))),
        ("/process/args", Honoured(json!(["true"]))),
        ("/process/commandLine", Rewritten(json!("true"))),
        ("/process/env", Rewritten(json!(["DATABASE_PASSWORD=hunter2"]))),
        ("/process/cwd", Honoured(json!("/srv"))),
        ("/process/capabilities", Rewritten(json!({"bounding": ["CAP_KILL"]}))),
        ("/process/rlimits", Honoured(json!([{"type": "RLIMIT_CORE", "soft": 1, "hard": 2}]))),
        ("/process/noNewPrivileges", Rewritten(json!(false))),
        ("/process/apparmorProfile", Honoured(json!("docker-default"))),
        ("/process/oomScoreAdj", Honoured(json!(100))),
        ("/process/selinuxLabel", Honoured(json!("system_u:system_r:container_t:s0:c1,c2"))),
        ("/process/ioPriority", Honoured(json!({"class": "IOPRIO_CLASS_IDLE", "priority": 1}))),
        ("/process/scheduler", Honoured(json!({"policy": "SCHED_BATCH", "nice": 1}))),
        ("/process/execCPUAffinity", Honoured(json!({"initial": "0", "final": "1"}))),
        ("/process/user", section::<oci::User>()),
        ("/process/user/uid", Rewritten(json!(0))),
        ("/process/user/gid", Rewritten(json!(0))),
        ("/process/user/umask", Honoured(json!(0o27))),
        ("/process/user/additionalGids", Rewritten(json!([0]))),
        ("/process/user/username", Rewritten(json!("name"))),

        ("/linux", section::<oci::Linux>()),
        ("/linux/namespaces", Rewritten(json!([{"type": "user"}, {"type": "uts", "path": "/proc/1/ns/uts"}]))),
        ("/linux/uidMappings", Honoured(ids())),
        ("/linux/gidMappings", Honoured(ids())),
        ("/linux/timeOffsets", Honoured(json!({"monotonic": {"secs": 1, "nanosecs": 2}}))),
        ("/linux/sysctl", Honoured(json!({"kernel.shmmax": "1"}))),
        ("/linux/cgroupsPath", Honoured(json!("/c"))),
        ("/linux/devices", Rewritten(json!([{"path": "/dev/kvm", "type": "c", "major": 10, "minor": 232}]))),
        ("/linux/netDevices", Rewritten(json!({"eth1": {}}))),
        ("/linux/seccomp", Rewritten(json!({"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "/agent"}))),
        ("/linux/rootfsPropagation", Rewritten(json!("shared"))),
        ("/linux/maskedPaths", Rewritten(json!([]))),
        ("/linux/readonlyPaths", Rewritten(json!([]))),
        ("/linux/mountLabel", Honoured(json!("system_u:object_r:container_file_t:s0:c1,c2"))),
        ("/linux/intelRdt", Rewritten(json!({"closID": "a"}))),
        ("/linux/memoryPolicy", Honoured(json!({"mode": "MPOL_BIND", "nodes": "0"}))),
        ("/linux/personality", Honoured(json!({"domain": "LINUX32"}))),

        ("/linux/resources", section::<oci::LinuxResources>()),
        ("/linux/resources/devices", Rewritten(json!([{"allow": true, "access": "rwm"}]))),
        ("/linux/resources/pids", Honoured(json!({"limit": 9}))),
        ("/linux/resources/hugepageLimits", Honoured(json!([{"pageSize": "2MB", "limit": 0}]))),
        ("/linux/resources/network", Rewritten(json!({"classID": 1}))),
        ("/linux/resources/rdma", Rewritten(json!({"mlx5": {"hcaHandles": 1}}))),
        ("/linux/resources/unified", Refused(json!({"memory.high": "1"}))),
        ("/linux/resources/memory", section::<oci::LinuxMemory>()),
        ("/linux/resources/memory/limit", Honoured(json!(1 << 30))),
        ("/linux/resources/memory/reservation", Honoured(json!(1 << 20))),
        ("/linux/resources/memory/swap", Honoured(json!(1 << 30))),
        ("/linux/resources/memory/kernel", Rewritten(json!(1))),
        ("/linux/resources/memory/kernelTCP", Honoured(json!(1))),
        ("/linux/resources/memory/swappiness", Honoured(json!(1))),
        ("/linux/resources/memory/disableOOMKiller", Rewritten(json!(true))),
        ("/linux/resources/memory/useHierarchy", Rewritten(json!(false))),
        ("/linux/resources/memory/checkBeforeUpdate", Honoured(json!(true))),
        ("/linux/resources/cpu", section::<oci::LinuxCpu>()),
        ("/linux/resources/cpu/shares", Honoured(json!(2))),
        ("/linux/resources/cpu/quota", Honoured(json!(1000))),
        ("/linux/resources/cpu/period", Honoured(json!(1000))),
        ("/linux/resources/cpu/burst", Honoured(json!(1000))),
        ("/linux/resources/cpu/idle", Honoured(json!(1))),
        ("/linux/resources/cpu/realtimeRuntime", Honoured(json!(1))),
        ("/linux/resources/cpu/realtimePeriod", Honoured(json!(1))),
        ("/linux/resources/cpu/cpus", Honoured(json!("0"))),
        ("/linux/resources/cpu/mems", Honoured(json!("0"))),
        ("/linux/resources/blockIO", section::<oci::LinuxBlockIo>()),
        ("/linux/resources/blockIO/weight", Honoured(json!(10))),
        ("/linux/resources/blockIO/leafWeight", Rewritten(json!(10))),
        ("/linux/resources/blockIO/weightDevice", Rewritten(json!([{"major": 8, "minor": 0, "weight": 10}]))),
        ("/linux/resources/blockIO/throttleReadBpsDevice", Honoured(throttle())),
        ("/linux/resources/blockIO/throttleWriteBpsDevice", Honoured(throttle())),
        ("/linux/resources/blockIO/throttleReadIOPSDevice", Honoured(throttle())),
        ("/linux/resources/blockIO/throttleWriteIOPSDevice", Honoured(throttle())),
    ]
}

#[test]
fn every_field_has_been_decided() {
    let decisions = decisions();
    let mut fields = BTreeSet::from([String::new()]);
    for (pointer, fate) in &decisions {
        if let Section(names) = fate {
            fields.extend(names.iter().map(|name| format!("{pointer}/{name}")));
        }
    }
    let decided = BTreeSet::from_iter(decisions.iter().map(|it| it.0.to_owned()));
    assert_eq!(
        Vec::from_iter(fields.symmetric_difference(&decided)),
        [""; 0]
    );
}

/// A spec in which each field can have an effect, with `value` at `pointer`.
fn spec_with(pointer: &str, value: &Value) -> Value {
    let ids = json!([{"containerID": 0, "hostID": 200_000, "size": 65536}]);
    let mut mount = json!({"type": "bind", "source": "/srv/a", "destination": "/a", "options": ["rbind"], "uidMappings": ids, "gidMappings": ids});
    let mut edits = vec![
        ("/process/selinuxLabel", json!("a:b:c")),
        (
            "/linux/namespaces",
            json!([{"type": "user"}, {"type": "time"}]),
        ),
        ("/linux/uidMappings", ids.clone()),
        ("/linux/gidMappings", ids),
    ];
    match pointer.strip_prefix("/mounts/0/") {
        Some(field) => mount[field] = value.clone(),
        None => edits.push((pointer, value.clone())),
    }
    edits.push(("/mounts", json!([mount])));
    spec(&edits)
}

#[test]
fn each_field_meets_the_fate_that_was_decided() {
    let host = Host {
        has_selinux: true,
        ..Host::default()
    };
    for (pointer, fate) in decisions() {
        let (Honoured(value) | Rewritten(value) | Refused(value)) = &fate else {
            continue;
        };
        let asked = spec_with(pointer, value);
        if matches!(fate, Refused(_)) {
            assert!(
                host.harden(&asked)
                    .unwrap_err()
                    .to_string()
                    .starts_with("refused"),
                "{pointer}"
            );
            continue;
        }
        let is_kept = host.checked(&asked).expect(pointer).pointer(pointer) == Some(value);
        assert_eq!(is_kept, matches!(fate, Honoured(_)), "{pointer}");

        let place = match pointer.starts_with("/mounts") {
            true => "mounts[/a]".into(),
            false => pointer[1..].replace('/', "."),
        };
        let hardened = host.harden(&asked).unwrap();
        let mut records = hardened.process().changes().iter();
        assert!(
            is_kept || records.any(|it| it.path.starts_with(&place)),
            "{pointer}"
        );
    }
}

#[test]
fn what_cgroup_v2_lacks_is_recorded_and_none_of_its_files_lifts_a_limit() {
    let host = Host {
        has_cgroup_v2: true,
        ..Host::default()
    };
    let resources = json!({
        "memory": {"swappiness": 1, "kernelTCP": 1}, "cpu": {"realtimePeriod": 1},
        "unified": {"memory.max": "max", "pids.max": "max\n", "memory.high": "1"},
    });
    let asked = spec(&[("/linux/resources", resources)]);
    let kept = &host.checked(&asked).unwrap()["linux"]["resources"];
    assert_eq!(kept["unified"], json!({"memory.high": "1"}));
    let records = json!(host.harden(&asked).unwrap().process().changes()).to_string();
    for name in [
        "swappiness",
        "kernelTCP",
        "realtimePeriod",
        "memory.max",
        "pids.max",
    ] {
        assert!(
            records.contains(name) && !kept.to_string().contains(name),
            "{name}"
        );
    }
}

#[test]
fn a_user_namespace_is_joined_only_if_it_has_the_ids_that_are_asked_for() {
    let mapping = || agentrt_harden::Mapping(vec![(0, 200_000, 65536)]);
    let host = Host {
        joined_ids: Some(agentrt_harden::IdMap {
            uids: mapping(),
            gids: mapping(),
        }),
        ..Host::default()
    };
    for (outside, is_joined) in [(200_000, true), (300_000, false)] {
        let ids = json!([{"containerID": 0, "hostID": outside, "size": 65536}]);
        let asked = spec(&[
            (
                "/linux/namespaces",
                json!([{"type": "user", "path": "/proc/7/ns/user"}]),
            ),
            ("/linux/uidMappings", ids.clone()),
            ("/linux/gidMappings", ids),
        ]);
        assert_eq!(
            host.checked(&asked).unwrap()["linux"]["namespaces"][0]["path"].is_string(),
            is_joined
        );
    }
}
