//! Threads, processes, and what they use to reach each other.

use crate::work;

#[test]
fn python_threads_pools_and_managers_finish() {
    let program = "
import asyncio, multiprocessing, time
if __name__ == '__main__':
    asyncio.run(asyncio.to_thread(time.sleep, 0.1))
    for method in 'fork', 'spawn', 'forkserver':
        context = multiprocessing.get_context(method)
        with context.Pool(2) as pool, context.Manager() as manager:
            print(method, *manager.list(pool.map(abs, [-1, -2])))
";
    let seen = work(&[("main.py", program)], "python3 main.py");
    assert_eq!(seen, "fork 1 2\nspawn 1 2\nforkserver 1 2");
}

#[test]
fn node_starts_a_worker_and_lists_loopback() {
    let program = "
const { Worker } = require('worker_threads');
const worker = new Worker(`require('worker_threads').parentPort.postMessage('worker')`, { eval: true });
worker.on('message', (text) => console.log(text, ...Object.keys(require('os').networkInterfaces())));
";
    assert_eq!(work(&[("main.js", program)], "node main.js"), "worker lo");
}

#[test]
fn go_builds_and_runs_goroutines() {
    let program = r#"package main
func main() { done := make(chan string); go func() { done <- "goroutine" }(); println(<-done) }
"#;
    assert_eq!(
        work(&[("main.go", program)], "go run main.go 2>&1"),
        "goroutine"
    );
}

#[test]
fn java_starts_a_thread_and_knows_its_host_and_user() {
    let program = r#"public class Main {
    public static void main(String[] args) throws Exception {
        var host = java.net.InetAddress.getLocalHost();
        var home = System.getProperty("user.home");
        new Thread(() -> System.out.println(host.isLoopbackAddress() + " " + home)).start();
    }
}"#;
    assert_eq!(
        work(&[("Main.java", program)], "java Main.java"),
        "true /root"
    );
}

#[test]
fn a_child_reads_its_own_proc_entries() {
    let script =
        "bash -c 'cat /proc/self/comm; ls /proc/self/fd >/dev/null; readlink /proc/self/cwd'";
    assert_eq!(work(&[], script), "cat\n/work");
}

#[test]
fn renames_and_links_cross_directories() {
    let program = "
import os
for top in '/work', '/tmp', os.environ['HOME']:
    os.chdir(top)
    os.makedirs('from', exist_ok=True); os.mkdir('to'); open('from/new', 'w').close()
    os.link('from/new', 'to/link'); os.rename('from/new', 'to/new'); os.rename('from', 'to/from')
print(*sorted(os.listdir('/work/to')), *os.listdir('/work/to/from'))
";
    let files = [("main.py", program), ("from/old", "")];
    assert_eq!(work(&files, "python3 main.py"), "from link new old");
}

#[test]
fn a_server_on_localhost_is_reached_past_the_proxy() {
    let script = "for port in 80 8000; do python3 -m http.server $port >/dev/null 2>&1 & done
        for host in localhost 127.0.0.1:8000 $HOSTNAME:8000; do
            curl -4 -fsS --retry 60 --retry-delay 1 --retry-connrefused http://$host/page 2>/dev/null
        done
        python3 -c 'import httpx; print(httpx.get(\"http://localhost/page\").text)'";
    assert_eq!(
        work(&[("page", "served ")], script),
        "served served served served"
    );
}
