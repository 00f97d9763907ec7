//! `[tuning]`, as the kernel reports it.

use crate::support::*;
use rustix::thread::{CpuSet, sched_getaffinity};
use std::fs;

fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}

fn site(tuning: &str) -> Site {
    Site::new(&format!("{}[tuning]\n{tuning}\n", source("billing", "stripe")))
}

fn read_all(server: &Server, folder: &str, file: &str) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{}/{folder}", server.process.id())).unwrap();
    entries.filter_map(|entry| fs::read_to_string(format!("{}{file}", entry.unwrap().path().display())).ok()).collect()
}

/// For each thread whose name starts so, the cores that it may run on.
fn cores_of(server: &Server, name: &str) -> Vec<String> {
    let threads = read_all(server, "task", "/status");
    let named = threads.iter().filter(|status| status.starts_with(&format!("Name:\t{name}")));
    named
        .flat_map(|status| status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")))
        .map(Into::into)
        .collect()
}

/// Several connections at once, each with a pipeline of small deliveries and one upload.
fn assert_stores_and_drains(mut server: Server) {
    let delivery = |lane, id| {
        stripe("/hooks/billing", event(&format!("{lane}-{id}")) + &" ".repeat(if id == 25 { 1 << 20 } else { 0 }))
    };
    std::thread::scope(|scope| {
        for lane in 0..8 {
            let mut connection = server.connect();
            let requests = Vec::from_iter((0..50).map(|id| delivery(lane, id)));
            scope.spawn(move || assert_eq!(connection.verdicts(&requests), ["accepted"; 50]));
        }
    });
    let mut idle = server.connect();
    assert_eq!(idle.send(&delivery(0, 0)).verdict(), "duplicate");
    server.stop();
    assert!(idle.is_closed());
    assert_eq!(server.events().len(), 400);
}

#[test]
fn shards_run_on_the_chosen_core_and_other_threads_leave_it() {
    let cores = allowed_cores();
    let last = cores.last().unwrap().to_string();
    let server = Server::start_in(site(&format!("cores = \"{last}-{last}\"")));
    assert_eq!(cores_of(&server, "shard-"), [last.as_str(); 2]);
    let main_thread = sched_getaffinity(rustix::process::Pid::from_raw(server.process.id() as i32)).unwrap();
    assert_eq!(main_thread.count() as usize, (cores.len() - 1).max(1));
    assert_stores_and_drains(server);
}

#[test]
fn sqpoll_gives_each_shard_a_kernel_thread() {
    let core = allowed_cores()[0].to_string();
    let server = Server::start_in(site(&format!("sqpoll_cores = [{core}]")));
    wait_until("they run", || cores_of(&server, "iou-sqp") == [core.as_str(); 2]);
    assert_stores_and_drains(server);
}

#[test]
fn busy_polling_is_registered_with_each_ring() {
    let server = Server::start_in(site("busy_poll = \"50us\""));
    wait_until("the rings show it", || {
        read_all(&server, "fdinfo", "").iter().filter(|ring| ring.contains("napi_busy_poll_dt:\t50000\n")).count() == 2
    });
    assert_stores_and_drains(server);
}

#[test]
fn a_core_that_is_not_there_stops_the_start() {
    assert_contains(site("cores = [1023]").run(&["serve"]).failure(), "may not use core 1023");
    assert_contains(site("sqpoll_cores = [1023]").run(&["serve"]).failure(), "`sqpoll_cores` must be cores");
    assert_contains(site("cores = \"3-2\"").run(&["serve"]).failure(), "expected the numbers of cores");
}

#[test]
fn a_refused_buffer_ring_is_registered_again_as_some_ubuntu_kernels_want_it() {
    let site = site("");
    let refusing = ["strace", "-e", "trace=io_uring_register", "-e", "inject=io_uring_register:error=EINVAL"];
    let trace = Process::run(&mut site.command_under(&refusing, &["serve"])).stderr;
    let attempts = Vec::from_iter(trace.lines().filter(|line| line.contains("IORING_REGISTER_PBUF_RING")));
    assert!(attempts.len() == 2 && attempts[1].contains("resv=[0x1, 0, 0]"), "{trace}");
}

/// Direct writes from small pages are slower on virtual disks.
#[test]
fn huge_pages_are_left_as_the_host_has_them() {
    let setting = |process: &str| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        status.lines().find(|line| line.starts_with("THP_enabled:")).unwrap().to_owned()
    };
    let server = Server::start_in(site(""));
    assert_eq!(setting(&server.process.id().to_string()), setting("self"));
}
