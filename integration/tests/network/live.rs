//! `allow`, `revoke` and `watch`.

use agentrt_integration::mock::{self, Site, Tcp, dns, trusting_toolbox};
use agentrt_integration::{Profile, Run, agentrt, json};

use crate::connect;

#[test]
fn revoke_cuts_open_connections_to_that_host_alone() {
    let [doomed, spared] = [(); 2].map(|()| Tcp::start(7000, Tcp::echo));
    let sealed = Run::busybox()
        .profile(&Profile::allowing(&[&spared.rule()]))
        .start();
    agentrt(["allow", sealed.id(), &doomed.rule()])
        .run()
        .exits(0)
        .says("allowed");
    let [mut cut, mut kept] = [&doomed, &spared].map(|server| {
        let script = format!("nc {} 7000; echo over", server.name);
        sealed.exec_with(&["-i"], &["sh", "-c", &script]).spawn()
    });
    cut.wait_for(Tcp::BANNER);
    kept.wait_for(Tcp::BANNER);

    agentrt(["revoke", sealed.id(), &doomed.rule()]).ok();
    cut.wait_for("over");
    kept.send("still here\n");
    kept.wait_for("still here");
    sealed
        .exec(&format!("nc {} 7000", doomed.name))
        .never_says(Tcp::BANNER);
    assert_eq!(doomed.connections(), 1);
    for verdict in ["allow", "deny"] {
        sealed
            .log()
            .has(json!({"kind": "policy", "verdict": verdict, "rule": doomed.rule()}));
    }
}

#[test]
fn revoke_cuts_a_response_under_way_even_below_a_wildcard() {
    let wild = mock::name();
    let feeds = std::sync::Mutex::new(Vec::new());
    let site = Site::at(&format!("a.{wild}"), mock::public_address().into()).answering(move |_| {
        let (response, feed) = mock::reply::streamed(&[]);
        feed.send("begun\n");
        feeds.lock().unwrap().push(feed);
        response
    });
    let sealed = trusting_toolbox()
        .profile(&Profile::allowing(&[&format!("*.{wild}")]))
        .start();
    let mut clients = ["http", "https"].map(|scheme| {
        let url = format!("{scheme}://{}/", site.name);
        sealed.exec_with(&[], &["curl", "-sSN", &url]).spawn()
    });
    clients
        .iter_mut()
        .for_each(|client| client.wait_for("begun"));
    agentrt(["revoke", sealed.id(), &site.name]).ok();
    for client in clients {
        client.finish().fails();
    }
}

#[test]
fn a_change_that_cannot_be_made_says_why() {
    let sealed = Run::busybox()
        .profile(&Profile::new("[network]\ndeny = ['no.test']"))
        .start();
    let change = |verb, rule| agentrt([verb, sealed.id(), rule]).run();
    change("allow", "no.test").fails().says("deny beats allow");
    change("revoke", "other.test")
        .fails()
        .says("not on the allowlist");
    change("allow", "https://other.test/")
        .fails()
        .says("not a URL");
    change("allow", "@github-read").fails().says("HTTP rules");
    sealed.log().lacks(json!({"kind": "policy"}));
    change("allow", "@github")
        .exits(0)
        .says("allowed api.github.com");
    change("revoke", "@github")
        .exits(0)
        .says("revoked api.github.com");
    sealed.docker(&["kill"]).ok();
    agentrt_integration::eventually("it has ended", || {
        change("allow", "a.test").contains("is not running")
    });
}

#[test]
fn a_member_of_a_shared_network_changes_the_one_policy() {
    let site = Site::start();
    let owner = Run::busybox().start();
    let member = Run::busybox()
        .flags([format!("--network=container:{}", owner.name)])
        .start();
    let fetch = format!("wget -qO- http://{}/", site.name);
    member.exec(&fetch).fails();
    agentrt(["allow", member.id(), &site.name]).ok();
    for container in [&owner, &member] {
        container.exec(&fetch).says(Site::GREETING);
    }
}

#[test]
fn watch_holds_a_denied_connection_for_one_key() {
    let (site, database, unwanted) = (Site::start(), Tcp::start(5432, Tcp::echo), Site::start());
    let sealed = Run::busybox().start();
    let mut watch = agentrt(["watch", sealed.id()]).tty().spawn();
    watch.wait_for("watching");
    let attempt = |script: &str| sealed.exec_with(&[], &["sh", "-c", script]).spawn();

    // One comes by the proxy; the other has to look its name up first.
    let proxied = (
        format!("wget -qO- http://{}/", site.name),
        site.name.clone(),
        Site::GREETING,
    );
    let captured = (
        format!("nc {} 5432", database.name),
        database.rule(),
        Tcp::BANNER,
    );
    for (script, rule, success) in [proxied, captured] {
        let client = attempt(&script);
        watch.wait_for(&format!("allow {rule}? [y/n]"));
        watch.send("y");
        client.finish().says(success);
        sealed
            .log()
            .has(json!({"kind": "policy", "verdict": "allow", "rule": rule}));
    }

    let client = attempt(&format!("wget -qO- http://{}/", unwanted.name));
    watch.wait_for(&format!("allow {}? [y/n]", unwanted.name));
    watch.send("n");
    watch.wait_for("stays refused");
    watch.send("q");
    watch
        .finish()
        .exits(0)
        .says("connect")
        .says("not on the allowlist");
    client.finish().fails().says("403");
    sealed.log().has(connect("deny", &unwanted.name));
    assert!(!dns::was_asked(&unwanted.name));
}

#[test]
fn what_learn_prints_lets_the_same_work_through() {
    let (site, database) = (Site::start(), Tcp::start(5432, Tcp::echo));
    let work = format!("wget -qO- http://{}/; nc {} 5432", site.name, database.name);
    let first = Run::busybox()
        .profile(&Profile::allowing(&[&database.name]))
        .sh(&work);
    first.never_says(Site::GREETING).never_says(Tcp::BANNER);
    first.log().has(json!({"kind": "exit"}));
    let learnt = Profile::new(agentrt(["learn", first.id()]).ok());
    Run::busybox()
        .profile(&learnt)
        .sh(&work)
        .says(Site::GREETING)
        .says(Tcp::BANNER);
}
