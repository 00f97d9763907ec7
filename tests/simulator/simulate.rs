//! Drives the real commit, index, recovery and upkeep code over a seeded fake disk and clock, and holds what it
//! answers and stores against a model. A seed decides everything, so any failure can be replayed.

mod compactor;
pub mod compressed;
pub mod disk;
mod lifecycle;
mod model;
mod operator;
pub mod store;
mod world;

use anyhow::Context;
use clap::Parser;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use world::World;

/// A deliberate fault in the wiring around the real code, which the model must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mutation {
    NoWriteSync,
    NoFileSync,
    NoFolderSync,
    /// A new event's verdict leaves while its write is under way.
    EarlyAcceptance,
    /// Only a duplicate's does.
    EarlyDuplicate,
    /// The committer hears that the index has its keys as soon as it sends them.
    EarlyKeyDrop,
    /// A recycled file keeps its old frames.
    NoZeroes,
    /// Zeroes for a spare file land after the first frame has been written to it.
    LateZeroes,
    /// When a write fails, the committer hears that it succeeded, and goes on with the frame behind it.
    IgnoredFailure,
}

/// How often each thing happened.
pub type Counts = BTreeMap<&'static str, u64>;

#[derive(Default)]
pub struct History {
    pub trace: Vec<String>,
    pub counts: Counts,
}

/// Run the simulator. It exits 1 at the first seed that breaks a promise.
#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 100_000)]
    seeds: u64,
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Run this seed alone, and print every step
    #[arg(long, value_name = "SEED")]
    replay: Option<u64>,
    /// Break the system on purpose
    #[arg(long)]
    mutation: Option<Mutation>,
}

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
    /// A replay prints each step as it comes, so that a panic does not take the steps with it.
    static IS_REPLAY: Cell<bool> = const { Cell::new(false) };
}

fn main() -> ExitCode {
    let args = Args::parse();
    let started = Instant::now();
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("seed {} panicked", SEED.get());
        report_panic(panic);
    }));
    let outcome = match args.replay {
        Some(seed) => {
            IS_REPLAY.set(true);
            run_seed(seed, args.mutation).1
        }
        None => run_seeds(args.first..args.first + args.seeds, args.mutation).map(|counts| {
            counts.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
            println!("{} seeds kept every promise, in {:.1?}", args.seeds, started.elapsed());
        }),
    };
    outcome.map_or_else(|failure| (eprintln!("{failure:#}"), ExitCode::FAILURE).1, |()| ExitCode::SUCCESS)
}

pub fn run_seed(seed: u64, mutation: Option<Mutation>) -> (History, anyhow::Result<()>) {
    SEED.set(seed);
    let mut world = World::new(seed, mutation);
    let outcome = world.run().with_context(|| format!("seed {seed} broke a promise (make simulate REPLAY={seed})"));
    (std::mem::take(&mut world.disk.state().history), outcome)
}

/// On every core.
pub fn run_seeds(seeds: Range<u64>, mutation: Option<Mutation>) -> anyhow::Result<Counts> {
    let next = AtomicU64::new(seeds.start);
    let counts = parking_lot::Mutex::new(Counts::new());
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed)) {
            let (history, outcome) = run_seed(seed, mutation);
            outcome.inspect_err(|_| next.store(seeds.end, Ordering::Relaxed))?;
            history.counts.into_iter().for_each(|(what, count)| *counts.lock().entry(what).or_default() += count);
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Vec::from_iter((0..cores).map(|_| scope.spawn(work))).into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    Ok(counts.into_inner())
}
