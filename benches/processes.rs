//! What a process agent pays for its sandbox.

use std::process::{Command, Stdio};

use futures_util::future::join_all;
use serde_json::json;
use surety_client::RunStatus;

use crate::figures::{Figures, median, timed};
use crate::fleet::run_request;
use crate::harness::programs::System;
use crate::harness::{Dev, Folder, block_on, eventually};
use crate::runs::settle;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/script.py");
const AT_ONCE: usize = 50;
/// Prints the median time of a read on a connection that stays open, in milliseconds.
const READS: &str = "import http.client, statistics\nc, times = http.client.HTTPConnection('ADDRESS'), []\nfor _ in range(190):\n \
    t = time.perf_counter()\n c.request('GET', '/payments/pay_1')\n assert b'amount' in c.getresponse().read()\n \
    times.append(time.perf_counter() - t)\nshow(statistics.median(times) * 1000)";

pub(crate) fn beside_a_bare_program(figures: &mut Figures) {
    let folder = Folder::for_processes().unwrap();
    folder.program("script", System::Plain, "script.py");
    let dev = Dev::with(folder, "");
    let client = dev.client("requester");
    let inside = |script: &str| {
        block_on(settle(&client, &run_request("script", json!(script)), RunStatus::Completed))
    };
    // The interpreter itself, and not a version manager's script that starts it.
    let python = Command::new("python3")
        .args(["-c", "import sys; print(sys.executable, end='')"])
        .output()
        .unwrap()
        .stdout;
    let python = String::from_utf8(python).unwrap();
    let outside = |script: &str| {
        dev.write("input.json", json!(script).to_string());
        let input = Stdio::from(std::fs::File::open(dev.path("input.json")).unwrap());
        // With `-S` it loads none of this machine's packages, which the sandbox does not have either.
        let ran = Command::new(&python).args(["-S", PROGRAM]).stdin(input).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap()
    };

    figures.note("process_first_start_ms", timed(|| inside("")));
    let bare = median((0..41).map(|_| timed(|| outside(""))));
    figures.note("process_bare_start_ms", bare);
    figures.note("process_start_added_ms", median((0..41).map(|_| timed(|| inside("")))) - bare);

    let reads = READS.replace("ADDRESS", dev.tool.url.trim_start_matches("http://"));
    let direct = median((0..5).map(|_| outside(&reads).trim().parse().unwrap()));
    figures.note(
        "process_call_added_ms",
        median((0..5).map(|_| inside(&reads).output.unwrap().as_f64().unwrap())) - direct,
    );

    let with_one_copy = shared_memory_mb();
    let requests: Vec<_> =
        (0..AT_ONCE).map(|_| run_request("script", json!("log('up')\nwait()"))).collect();
    block_on(join_all(requests.iter().map(|it| client.start_run(it))));
    eventually("every start", || {
        (dev.process.log().matches("script> up").count() == AT_ONCE).then_some(())
    });
    figures.note("process_files_added_by_50_runs_mb", shared_memory_mb() - with_one_copy);
    let launcher = dev.launcher();
    let files = Command::new("du")
        .args(["-sk", &format!("/proc/{launcher}/root/dev/trees")])
        .output()
        .unwrap()
        .stdout;
    figures.note(
        "process_files_mb",
        String::from_utf8(files)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            * 1.024e-3,
    );
}

/// All that the machine holds in file systems in memory.
fn shared_memory_mb() -> f64 {
    let all = std::fs::read_to_string("/proc/meminfo").unwrap();
    let line = all.lines().find_map(|it| it.strip_prefix("Shmem:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1.024e-3
}
